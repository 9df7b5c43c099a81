// Command allocators and lists. Recording checks what it can; the rest waits for submission.
#pragma once

#include <variant>

#include "api/resource.h"

namespace standin {

struct Access {
  Range range;
  D3D12_RESOURCE_STATES state;
  bool writes;
};

// One submitted command.
struct Work {
  std::string name;
  std::vector<Access> accesses;
  std::vector<std::shared_ptr<Tracked>> needs;  // besides the accessed buffers
  std::function<void()> run;
};

struct Barrier {
  std::shared_ptr<Resource> resource;  // null for a UAV barrier on all of them
  std::optional<D3D12_RESOURCE_TRANSITION_BARRIER> transition;
};

// Called at each submission of the list.
using WorkSource = std::function<Work()>;
using Command = std::variant<Barrier, WorkSource>;

class CommandAllocator : public Object<ID3D12CommandAllocator> {
 public:
  CommandAllocator(Tracked* device, D3D12_COMMAND_LIST_TYPE type) : Object(device), type(type) {}

  HRESULT Reset() override;

  const D3D12_COMMAND_LIST_TYPE type;
  bool recording = false;
  uint64_t resets = 0;
};

class CommandList : public Object<ID3D12GraphicsCommandList> {
 public:
  CommandList(Tracked* device, D3D12_COMMAND_LIST_TYPE type, ID3D12CommandAllocator* allocator);

  D3D12_COMMAND_LIST_TYPE GetType() override { return type_; }
  HRESULT Close() override;
  HRESULT Reset(ID3D12CommandAllocator* allocator, ID3D12PipelineState* initial) override;
  void SetDescriptorHeaps(UINT count, ID3D12DescriptorHeap* const* heaps) override;
  void ResourceBarrier(UINT count, const D3D12_RESOURCE_BARRIER* barriers) override;
  void CopyBufferRegion(ID3D12Resource* to, UINT64 to_offset, ID3D12Resource* from,
                        UINT64 from_offset, UINT64 bytes) override;

  // For a command that reads descriptors from `heap`.
  void record(WorkSource source, const DescriptorHeap& heap);

  // What one recording holds. Submitted work shares it, so that the list may be reset meanwhile.
  struct Recording {
    std::shared_ptr<CommandAllocator> allocator;
    uint64_t allocator_resets;
    std::vector<Command> commands;
    bool running = false;
  };
  // Throws unless the list is fit to be submitted.
  std::shared_ptr<Recording> finished_recording() const;

 private:
  void open(ID3D12CommandAllocator* allocator);
  void stop_recording();
  void append(Command command);
  Barrier read_barrier(const D3D12_RESOURCE_BARRIER& barrier);
  void on_misuse() override { broken_ = true; }
  void on_last_release() override { stop_recording(); }

  D3D12_COMMAND_LIST_TYPE type_;
  std::shared_ptr<Recording> recording_;
  std::weak_ptr<DescriptorHeap> heap_;
  bool open_ = false;
  bool broken_ = false;
};

}  // namespace standin
