// A compiled graph or its initializer, bound to memory (rules 36 to 47).
#pragma once

#include <span>
#include <vector>

#include "backends/directml/heap.h"

namespace dmlx::directml {

// An empty allocation stands for a slot that is left unbound.
struct Arguments {
  std::vector<Allocation> inputs;
  std::vector<Allocation> outputs;
  Allocation temporary;
  Allocation persistent;
};

// Its descriptors are its own and never change, so it can be recorded any number of times.
struct Dispatch {
  Ref<IDMLDispatchable> work;
  Ref<ID3D12DescriptorHeap> descriptors;
  Ref<IDMLBindingTable> table;
  Arguments arguments;
  double cost;  // in floating-point operations
};

using DispatchPtr = std::shared_ptr<const Dispatch>;

DispatchPtr bind_graph(Context& context, const Ref<IDMLCompiledOperator>& graph,
                       Arguments arguments, double cost);
// `arguments.inputs` has the graph's owned inputs, and the one output is its persistent memory.
DispatchPtr bind_initializer(Context& context, const Ref<IDMLOperatorInitializer>& initializer,
                             Arguments arguments);

}  // namespace dmlx::directml
