// What the programs and Tensors of one device share: its heaps, weights and means of transfer.
#pragma once

#include <functional>
#include <variant>

#include "backends/directml/command_list.h"
#include "memory/weight_cache.h"

namespace dmlx::directml {

class Gpu {
 public:
  Gpu(const Libraries& libraries, const Adapter& adapter, bool debug);

  // Records into a list that is reused, runs it and waits.
  void submit(const std::function<void(CommandList&)>& record);
  // For ranges of `tensors`. A null `source` clears.
  void write(const Allocation& destination, const std::byte* source);
  void read(const Allocation& source, std::byte* destination);

  Context context;
  Heap tensors;
  // Temporary and persistent memory, which may not share a resource with weights (rule 50).
  Heap scratch;
  Heap uploads;
  Heap readbacks;

  // Marks the weights that some graph holds in its persistent memory.
  WeightCache<std::monostate> owned_weights;
  WeightCache<Allocation> shared_weights;

 private:
  Allocation staging(Allocation& kept, Heap& heap, int64_t bytes);

  std::unique_ptr<CommandList> spare_list_;
  Allocation upload_;
  Allocation readback_;
};

}  // namespace dmlx::directml
