#include "backends/directml/gpu.h"

#include <algorithm>

namespace dmlx::directml {
namespace {

constexpr int64_t kLargestTransfer = int64_t{16} << 20;

}  // namespace

Gpu::Gpu(const Libraries& libraries, const Adapter& adapter, bool debug)
    : context(libraries, adapter, debug),
      tensors(context, context.capabilities().mappable_tensors ? D3D12_HEAP_TYPE_CUSTOM
                                                               : D3D12_HEAP_TYPE_DEFAULT),
      scratch(context, D3D12_HEAP_TYPE_DEFAULT),
      uploads(context, D3D12_HEAP_TYPE_UPLOAD),
      readbacks(context, D3D12_HEAP_TYPE_READBACK) {}

void Gpu::submit(const std::function<void(CommandList&)>& record) {
  const auto lock = context.lock();
  // A list that any failure leaves half recorded is dropped (rule 62).
  std::unique_ptr<CommandList> list = std::move(spare_list_);
  if (list) {
    list->reopen();
  } else {
    list = std::make_unique<CommandList>(context);
  }
  record(*list);
  list->close();
  list->run();
  list->forget();
  spare_list_ = std::move(list);
}

void Gpu::write(const Allocation& destination, const std::byte* source) {
  const auto lock = context.lock();
  for (int64_t done = 0; done < destination.bytes(); done += kLargestTransfer) {
    const Allocation part =
        destination.part(done, std::min(destination.bytes() - done, kLargestTransfer));
    const bool direct = context.capabilities().mappable_tensors;
    const Allocation stop = direct ? part : staging(upload_, uploads, part.bytes());
    stop.write(source != nullptr ? source + done : nullptr);
    if (!direct) submit([&](CommandList& list) { list.copy(stop, part); });
  }
}

void Gpu::read(const Allocation& source, std::byte* destination) {
  const auto lock = context.lock();
  for (int64_t done = 0; done < source.bytes(); done += kLargestTransfer) {
    const Allocation part = source.part(done, std::min(source.bytes() - done, kLargestTransfer));
    const bool direct = context.capabilities().mappable_tensors;
    const Allocation stop = direct ? part : staging(readback_, readbacks, part.bytes());
    if (!direct) submit([&](CommandList& list) { list.copy(part, stop); });
    stop.read(destination + done);
  }
}

Allocation Gpu::staging(Allocation& kept, Heap& heap, int64_t bytes) {
  if (kept.bytes() < bytes) {
    const int64_t doubled =
        std::min({2 * kept.bytes(), kLargestTransfer, context.capabilities().max_buffer_bytes});
    kept = {};
    kept = heap.allocate(std::max(bytes, doubled));
  }
  return kept.part(0, bytes);
}

}  // namespace dmlx::directml
