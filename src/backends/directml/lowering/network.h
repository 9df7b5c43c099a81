// A graph of DirectML operators as plain data, made without a device.
#pragma once

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "backends/directml/capabilities.h"
#include "graph/graph.h"

namespace dmlx::directml {

inline constexpr size_t kMaxOperatorRank = 8;  // rule 17

using SourceId = int32_t;

// The memory at the start of an edge.
struct Source {
  enum class Kind : uint8_t { Input, Weight, Result };
  Kind kind;
  int64_t bytes;     // the total that both ends of each edge declare (rule 26)
  size_t index = 0;  // Input: its position. Result: the operator that writes it
  ConstantPtr weight = {};
};

class Network;

// A view of a source. One of a rank above kMaxOperatorRank can always be flattened without a copy.
struct Value {
  Network* network;
  SourceId source;
  DType dtype;
  Shape shape;
  Strides strides;
  bool has_nibbles = false;  // packed levels of 4 bits, signed as `dtype` is (rule 78)

  const Capabilities& capabilities() const;
};

// The descriptions of an operator's tensors. They are null for an activation that is being fused.
struct Tensors {
  std::array<const DML_TENSOR_DESC*, 4> in = {};  // the first four; JOIN reads on from `in[0]`
  std::array<const DML_TENSOR_DESC*, 2> out = {};
  const DML_OPERATOR_DESC* activation = nullptr;
};

// Any of the DML_*_OPERATOR_DESC structures.
class Description {
 public:
  template <class Desc>
  Description(const Desc& desc) {  // NOLINT(google-explicit-constructor): describers return these
    static_assert(sizeof(Desc) <= sizeof(words_));
    std::memcpy(words_.data(), &desc, sizeof(Desc));
  }
  const void* data() const { return words_.data(); }

 private:
  std::array<uint64_t, 16> words_ = {};
};

// An operator and its attributes. A description may point into the describer's captures.
struct Operation {
  DML_OPERATOR_TYPE type;
  const char* name;
  std::function<Description(const Tensors&)> describe;
};

// The first two fields of an Operation.
#define DMLX_OPERATOR(name) DML_OPERATOR_##name, #name

struct Operator {
  Operation operation;
  std::vector<std::optional<Value>> inputs;  // absent optional ones count too (rule 28)
  std::vector<Value> outputs = {};           // packed
  std::optional<Operation> activation = {};
  int64_t flops = 0;
  std::vector<NodeId> nodes = {};  // those that it stands for, never empty
};

struct ResultDesc {
  DType dtype;
  Shape shape;
};

// Each method that makes a value throws ErrorKind::Unsupported if the device cannot hold it.
class Network {
 public:
  explicit Network(const Capabilities& capabilities, bool rough_halves = false)
      : capabilities_(capabilities), rough_halves_(rough_halves) {}
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;

  Value input(size_t position, DType dtype, const Shape& shape);
  Value weight(const ConstantPtr& constant, DType dtype, const Shape& shape);
  // Returns the last of the results.
  Value add(Operator op, const std::vector<ResultDesc>& results);
  Value add(Operation operation, std::vector<std::optional<Value>> inputs, DType dtype,
            Shape shape);
  void set_node(NodeId node) { node_ = node; }  // what the operators added from now on stand for

  // Appends an output of the program: a result that is not yet one, or nothing if it is empty.
  void add_output(std::optional<SourceId> source);
  void remove_dead_operators();

  // The operator whose whole result `x` shows, in order, if there is one.
  const Operator* producer(const Value& x) const;
  const Capabilities& capabilities() const { return capabilities_; }
  // Precision::Float16 leaves it to the device how to round to float16, and what to sum it in.
  bool allows_rough_halves() const { return rough_halves_; }
  const Source& source(SourceId id) const { return sources_[id]; }
  const std::deque<Operator>& operators() const { return operators_; }
  const std::vector<std::optional<SourceId>>& outputs() const { return outputs_; }
  bool is_output(SourceId id) const { return uses_[id].output; }
  // Once the dead operators are gone: the last that reads the source, if any does.
  std::optional<size_t> last_reader(SourceId id) const { return uses_[id].last_reader; }

 private:
  struct Uses {
    bool output = false;
    std::optional<size_t> last_reader;
  };

  Value add_source(Source::Kind kind, size_t index, DType dtype, const Shape& shape);
  void check_view(const Value& x) const;

  const Capabilities& capabilities_;
  bool rough_halves_;
  std::vector<Source> sources_;
  std::vector<Uses> uses_;
  std::map<Fingerprint, SourceId> weights_;
  std::deque<Operator> operators_;
  std::vector<std::optional<SourceId>> outputs_;
  NodeId node_ = 0;
};

inline const Capabilities& Value::capabilities() const { return network->capabilities(); }

// Sizes, steps and axes as DirectML takes them.
inline std::vector<UINT> to_uints(const std::vector<int64_t>& values) {
  return {values.begin(), values.end()};
}

}  // namespace dmlx::directml
