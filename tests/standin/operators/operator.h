// Turns an operator description into a kernel, after checking it as its reference page says.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "breach.h"
#include "operators/tensor.h"

namespace standin {

using Views = std::vector<View>;
using Activation = std::function<double(double)>;
using Kernel = std::function<void(const Views& in, const Views& out)>;

struct Operator {
  std::string name;
  std::vector<std::optional<Tensor>> inputs;
  std::vector<Tensor> outputs;
  Kernel kernel;
};

Operator make_operator(const DML_OPERATOR_DESC& desc, DML_FEATURE_LEVEL level);

// Collects an operator's tensors, in the order of its description's fields.
class Builder {
 public:
  Builder(const DML_OPERATOR_DESC& desc, DML_FEATURE_LEVEL level)
      : type(desc.Type), level(level), fields_(desc.Desc) {}

  template <class Desc>
  const Desc& fields() const {
    return *static_cast<const Desc*>(fields_);
  }

  Tensor input(const DML_TENSOR_DESC* desc, Types types);
  std::optional<Tensor> optional_input(const DML_TENSOR_DESC* desc, Types types);
  Tensor output(const DML_TENSOR_DESC* desc, Types types, const Sizes& sizes);

  void needs(DML_FEATURE_LEVEL first) const;
  Types from(DML_FEATURE_LEVEL first, Types types) const { return level >= first ? types : 0; }

  const DML_OPERATOR_TYPE type;
  const DML_FEATURE_LEVEL level;
  Operator result;

 private:
  Tensor typed(const DML_TENSOR_DESC* desc, Types types) const;

  const void* fields_;
};

// Each family returns an empty Kernel for an operator that is not its own.
Kernel elementwise_kernel(Builder& op);
Kernel movement_kernel(Builder& op);
Kernel reduction_kernel(Builder& op);
Kernel product_kernel(Builder& op);
Kernel quantized_kernel(Builder& op);
Kernel window_kernel(Builder& op);

// The identity when `desc` is null.
Activation fused_activation(const Builder& op, const DML_OPERATOR_DESC* desc);

// The sizes that a description declares, for operators that leave the caller a choice.
Sizes declared_sizes(const DML_TENSOR_DESC* desc);
Sizes read_array(const UINT* values, size_t count);

// c [m, n] = a [m, k] by b [k, n], all packed.
std::vector<float> multiply(const std::vector<float>& a, const std::vector<float>& b, uint64_t k);
std::vector<uint32_t> multiply_integers(std::span<const int32_t> a, std::span<const int32_t> b,
                                        uint64_t k);

// An optional input with one zero point, or one for each slice.
void zero_point_input(Builder& op, const DML_TENSOR_DESC* desc, Type type, const Sizes& per_slice);
// The levels less their zero points, each of which serves `run` in a row.
std::vector<int32_t> centred(const View& levels, const View& zeros, uint64_t run);

}  // namespace standin
