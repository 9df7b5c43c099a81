// A graph that a device runs in one go, at whatever sizes each call has.
//
// A variant is the graph compiled under guards, and serves all the sizes that meet them. Resizing a
// variant gives the Executable for one set of sizes, of which the latest are kept.
#pragma once

#include <deque>
#include <list>

#include "device.h"
#include "passes/specialize.h"
#include "runtime/background.h"
#include "runtime/tensor_pool.h"

namespace dmlx {

struct Statistics {
  int64_t compiles = 0;
  int64_t resizes = 0;
  double resize_seconds = 0;
  std::deque<std::string> reasons;  // of the latest compiles, but for each segment's first
};

// What the segments of one program share.
struct Target {
  Device device;
  CompileOptions options;
  std::shared_ptr<Workspace> workspace;
  Statistics statistics = {};
  TensorPool pool = {};
};

struct Sized {
  std::shared_ptr<Executable> executable;
  std::vector<Shape> output_shapes;
  std::vector<std::optional<size_t>> in_place_inputs;  // by output, as `in_place_input` gives them
};

using SizedPtr = std::shared_ptr<const Sized>;

// Not for two threads at once.
class Segment {
 public:
  // A graph whose sizes are fixed is compiled now.
  Segment(Graph graph, Target& target);

  SizedPtr at(SizeValues& values);
  const SizedPtr& latest() const { return latest_; }  // null before the first compile
  size_t output_count() const { return output_types_.size(); }
  Tensor allocate_output(const Sized& sized, size_t position) const;
  std::vector<Tensor> allocate_outputs(const Sized& sized) const;

 private:
  struct Variant {
    std::shared_ptr<Compiled> compiled;
    std::vector<Condition> guards;
    std::vector<Sizes> output_shapes;
    std::vector<std::optional<size_t>> in_place_inputs;
    bool is_fixed = false;
  };

  struct Entry {
    SizedPtr sized;
    int64_t first_call;
    int64_t last_call;
    int64_t calls = 0;
    bool is_special = false;  // compiled for these sizes alone, or about to be
  };

  struct Specializing {
    Shape key;
    SizeValues values;
    std::optional<Variant> result = {};
    std::optional<BackgroundWork> work = {};
  };

  Variant compile(SizeValues& values, Pinning pinning) const;
  SizedPtr resize(const Variant& variant, SizeValues& values) const;
  Entry make_entry(SizeValues& values);
  void count_compile(std::string reason);
  void specialize_if_hot(const Shape& key, Entry& entry, const SizeValues& values);
  void forget_old_entries();

  Graph graph_;
  Target& target_;
  std::vector<Symbol> symbols_;
  std::vector<DType> output_types_;
  std::list<Variant> variants_;     // the one used last comes first
  std::map<Shape, Entry> entries_;  // by the values of `symbols_`
  SizedPtr latest_;
  int64_t calls_ = 0;
  std::shared_ptr<Specializing> specializing_;
};

}  // namespace dmlx
