// Queues and fences. Submitted work runs only when somebody waits for it (rule 60).
#pragma once

#include <deque>

#include "api/submission.h"

namespace standin {

class Queue;

class Fence : public Object<ID3D12Fence> {
 public:
  Fence(Tracked* device, UINT64 value) : Object(device), value(value) {}

  UINT64 GetCompletedValue() override;
  HRESULT SetEventOnCompletion(UINT64 awaited, HANDLE event) override;

  UINT64 value;
  std::weak_ptr<Queue> signaller;

 private:
  bool advance_queue();
};

class Queue : public Object<ID3D12CommandQueue> {
 public:
  Queue(Tracked* device, const D3D12_COMMAND_QUEUE_DESC& desc) : Object(device), desc_(desc) {}

  void ExecuteCommandLists(UINT count, ID3D12CommandList* const* lists) override;
  HRESULT Signal(ID3D12Fence* fence, UINT64 value) override;

  // Runs everything up to the first queued signal. False when there is none.
  bool run_to_next_signal();

 private:
  struct Batch {
    std::vector<std::unique_ptr<Submission>> submissions;
    std::shared_ptr<Fence> fence;
    UINT64 value;
  };

  void run(Submission& submission);
  void on_misuse() override { remove_device(DXGI_ERROR_INVALID_CALL); }
  void on_last_release() override;

  D3D12_COMMAND_QUEUE_DESC desc_;
  std::deque<Batch> signalled_;
  std::vector<std::unique_ptr<Submission>> unsignalled_;
};

}  // namespace standin
