#include "api/queue.h"

#include <chrono>
#include <thread>

namespace standin {

bool Fence::advance_queue() {
  const auto queue = signaller.lock();
  return queue && queue->run_to_next_signal();
}

UINT64 Fence::GetCompletedValue() {
  const Lock lock(state().mutex);
  return FAILED(removed_reason()) ? UINT64_MAX : value;
}

HRESULT Fence::SetEventOnCompletion(UINT64 awaited, HANDLE event) {
  return fallible("SetEventOnCompletion", [&] {
    require(event == nullptr, kReference, "the stand-in lacks events");
    if (state().waits_to_time_out > 0) {
      --state().waits_to_time_out;
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
      return E_FAIL;
    }
    // A removal ends the wait with success (rule 68).
    while (value < awaited && SUCCEEDED(removed_reason())) {
      require(advance_queue(), 61, "the wait for ", awaited, " would never end");
    }
    return S_OK;
  });
}

void Queue::ExecuteCommandLists(UINT count, ID3D12CommandList* const* lists) {
  checked("ExecuteCommandLists", [&] {
    auto submission = std::make_unique<Submission>();
    for (ID3D12CommandList* pointer : std::span(lists, count)) {
      const auto list = object_at<CommandList>(pointer, *this);
      require(list->GetType() == desc_.Type, kReference, "the list and the queue differ in type");
      submission->add(list->finished_recording());
    }
    unsignalled_.push_back(std::move(submission));
    ++pending_uses;
    ++state().counters.submissions;
  });
}

HRESULT Queue::Signal(ID3D12Fence* fence, UINT64 value) {
  return fallible("Signal", [&] {
    const auto target = object_at<Fence>(fence, *this);
    target->signaller = shared_as<Queue>();
    signalled_.push_back({std::exchange(unsignalled_, {}), target, value});
    return S_OK;
  });
}

void Queue::run(Submission& submission) {
  --pending_uses;
  if (std::exchange(state().hang_next_submission, false)) remove_device(DXGI_ERROR_DEVICE_HUNG);
  checked("ExecuteCommandLists", [&] { submission.run(); });
}

bool Queue::run_to_next_signal() {
  if (signalled_.empty()) return false;
  const Batch batch = std::move(signalled_.front());
  signalled_.pop_front();
  for (const auto& submission : batch.submissions) run(*submission);
  batch.fence->value = batch.value;
  return true;
}

void Queue::on_last_release() {
  signalled_.clear();
  unsignalled_.clear();
}

}  // namespace standin
