#include "backends/directml/command_list.h"

namespace dmlx::directml {

CommandList::CommandList(Context& context) : context_(context) {
  constexpr auto kType = D3D12_COMMAND_LIST_TYPE_COMPUTE;
  allocator_ = context.create<ID3D12CommandAllocator>(
      "ID3D12Device::CreateCommandAllocator", [&](REFIID id, void** out) {
        return context.d3d12()->CreateCommandAllocator(kType, id, out);
      });
  list_ = context.create<ID3D12GraphicsCommandList>(
      "ID3D12Device::CreateCommandList", [&](REFIID id, void** out) {
        return context.d3d12()->CreateCommandList(0, kType, allocator_.get(), nullptr, id, out);
      });
}

void CommandList::copy(const Allocation& source, const Allocation& destination) {
  use(source, D3D12_RESOURCE_STATE_COPY_SOURCE);
  use(destination, D3D12_RESOURCE_STATE_COPY_DEST);
  flush_barriers();
  list_->CopyBufferRegion(destination.resource(), destination.offset(), source.resource(),
                          source.offset(), source.bytes());
  copied_.push_back(source);
  copied_.push_back(destination);
}

void CommandList::dispatch(const DispatchPtr& dispatch) {
  constexpr auto kState = D3D12_RESOURCE_STATE_UNORDERED_ACCESS;
  const Arguments& arguments = dispatch->arguments;
  for (const Allocation& input : arguments.inputs) use(input, kState);
  for (const Allocation& output : arguments.outputs) use(output, kState);
  use(arguments.temporary, kState);
  use(arguments.persistent, kState);
  if (!dispatches_.empty()) {
    // Dispatches share temporary memory even where they share no tensor.
    D3D12_RESOURCE_BARRIER everything = {};
    everything.Type = D3D12_RESOURCE_BARRIER_TYPE_UAV;
    barriers_.push_back(everything);
  }
  flush_barriers();

  ID3D12DescriptorHeap* descriptors = dispatch->descriptors.get();
  list_->SetDescriptorHeaps(1, &descriptors);
  context_.recorder()->RecordDispatch(list_.get(), dispatch->work.get(), dispatch->table.get());
  dispatches_.push_back(dispatch);
  context_.check_not_removed("IDMLCommandRecorder::RecordDispatch");
}

void CommandList::close() { context_.check(list_->Close(), "ID3D12GraphicsCommandList::Close"); }

void CommandList::run() { context_.execute(list_.get()); }

void CommandList::forget() {
  states_.clear();
  copied_.clear();
  dispatches_.clear();
}

void CommandList::reopen() {
  context_.check(allocator_->Reset(), "ID3D12CommandAllocator::Reset");
  context_.check(list_->Reset(allocator_.get(), nullptr), "ID3D12GraphicsCommandList::Reset");
}

void CommandList::use(const Allocation& allocation, D3D12_RESOURCE_STATES state) {
  if (allocation.bytes() == 0) return;
  const D3D12_HEAP_TYPE heap = allocation.heap_type();
  if (heap == D3D12_HEAP_TYPE_UPLOAD || heap == D3D12_HEAP_TYPE_READBACK) return;  // rule 53
  // The first use promotes a buffer from the common state by itself.
  D3D12_RESOURCE_STATES& current = states_.try_emplace(allocation.resource(), state).first->second;
  if (current == state) return;
  D3D12_RESOURCE_BARRIER barrier = {};
  barrier.Type = D3D12_RESOURCE_BARRIER_TYPE_TRANSITION;
  barrier.Transition = {allocation.resource(), D3D12_RESOURCE_BARRIER_ALL_SUBRESOURCES, current,
                        state};
  barriers_.push_back(barrier);
  current = state;
}

void CommandList::flush_barriers() {
  if (barriers_.empty()) return;
  list_->ResourceBarrier(static_cast<UINT>(barriers_.size()), barriers_.data());
  barriers_.clear();
}

}  // namespace dmlx::directml
