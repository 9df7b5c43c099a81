#include "backends/directml/command_list.h"

namespace dmlx::directml {

CommandList::CommandList(Context& context) : context_(context) { begin_part(); }

void CommandList::begin_part() {
  constexpr auto kType = D3D12_COMMAND_LIST_TYPE_COMPUTE;
  Part part;
  part.allocator = context_.create<ID3D12CommandAllocator>(
      "ID3D12Device::CreateCommandAllocator", [&](REFIID id, void** out) {
        return context_.d3d12()->CreateCommandAllocator(kType, id, out);
      });
  part.list = context_.create<ID3D12GraphicsCommandList>(
      "ID3D12Device::CreateCommandList", [&](REFIID id, void** out) {
        return context_.d3d12()->CreateCommandList(0, kType, part.allocator.get(), nullptr, id,
                                                   out);
      });
  parts_.push_back(std::move(part));
  states_.clear();
}

void CommandList::copy(const Allocation& source, const Allocation& destination) {
  use(source, D3D12_RESOURCE_STATE_COPY_SOURCE);
  use(destination, D3D12_RESOURCE_STATE_COPY_DEST);
  flush_barriers();
  list()->CopyBufferRegion(destination.resource(), destination.offset(), source.resource(),
                           source.offset(), source.bytes());
  copied_.push_back(source);
  copied_.push_back(destination);
}

void CommandList::dispatch(const DispatchPtr& dispatch) {
  const double used = parts_.back().cost;
  if (used > 0 && used + dispatch->cost > context_.capabilities().submission_budget) {
    close();
    begin_part();
  }
  parts_.back().cost += dispatch->cost;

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
  list()->SetDescriptorHeaps(1, &descriptors);
  context_.recorder()->RecordDispatch(list(), dispatch->work.get(), dispatch->table.get());
  dispatches_.push_back(dispatch);
  context_.check_not_removed("IDMLCommandRecorder::RecordDispatch");
}

void CommandList::close() { context_.check(list()->Close(), "ID3D12GraphicsCommandList::Close"); }

void CommandList::run() {
  std::vector<ID3D12CommandList*> lists;
  lists.reserve(parts_.size());
  for (const Part& part : parts_) lists.push_back(part.list.get());
  context_.execute(lists);
}

void CommandList::forget() {
  parts_.resize(1);
  parts_[0].cost = 0;
  states_.clear();
  copied_.clear();
  dispatches_.clear();
}

void CommandList::reopen() {
  ID3D12CommandAllocator* allocator = parts_[0].allocator.get();
  context_.check(allocator->Reset(), "ID3D12CommandAllocator::Reset");
  context_.check(list()->Reset(allocator, nullptr), "ID3D12GraphicsCommandList::Reset");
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
  list()->ResourceBarrier(static_cast<UINT>(barriers_.size()), barriers_.data());
  barriers_.clear();
}

}  // namespace dmlx::directml
