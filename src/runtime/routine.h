// A graph as a sequence of stages: segments that the device runs, and between them the nodes that
// the host carries out. Tensors stay on the device from one stage to the next.
#pragma once

#include "runtime/segment.h"

namespace dmlx {

// The state of one call.
struct Run {
  SizeValues sizes;
  std::vector<StepProfile>* profile = nullptr;  // takes a row for each step, if it is set
};

// A segment that lacks only the places for its outputs.
struct Ready {
  SizedPtr sized;
  std::vector<Tensor> inputs;

  void run(Run& run, std::span<const Tensor> outputs) const;
  std::shared_ptr<Binding> bind(const Device& device, std::span<const Tensor> outputs) const;
};

// Not for two threads at once.
class Routine {
 public:
  Routine(const Graph& graph, Target& target);
  ~Routine();

  // With one segment and no host node, it is that segment, over all of the graph's inputs.
  bool is_staged() const;
  // For a routine that is not staged.
  SizedPtr resolve(SizeValues& sizes);
  // Runs every stage but the last, which is a segment that writes all the outputs.
  Ready begin(Run& run, std::vector<Tensor> inputs);
  std::vector<Tensor> run(Run& run, std::vector<Tensor> inputs);

  const Segment& last() const;
  // Whether each run has the sizes of the one before, and is one segment.
  bool is_uniform() const;
  MemoryUse memory() const;
  std::string describe() const;

 private:
  struct Stage;
  class Cutter;

  static std::vector<Tensor> run_host(Run& run, const Stage& stage, std::vector<Tensor> operands);

  Target& target_;
  std::vector<Node> inputs_;
  std::vector<Stage> stages_;
  size_t slots_ = 0;  // values that pass between stages, the inputs first
};

// Gives the names that a Parameter or Result defines their values, and checks its other axes.
void match_shape(const Node& node, const Tensor& tensor, SizeValues& sizes);

}  // namespace dmlx
