// One adapter's Direct3D 12 and DirectML devices, their queue, and what happens when they are lost.
#pragma once

#include <atomic>
#include <mutex>
#include <span>
#include <vector>

#include "backends/directml/adapters.h"
#include "backends/directml/capabilities.h"

namespace dmlx::directml {

// Hold `lock()` while using any COM object of this device (rule 65), and never while loading a
// constant or checking for an interrupt, which may wait for the Python interpreter.
class Context {
 public:
  using Lock = std::unique_lock<std::recursive_mutex>;

  Context(const Libraries& libraries, const Adapter& adapter, bool debug);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const DeviceInfo& info() const { return info_; }
  const Capabilities& capabilities() const { return capabilities_; }
  const std::string& library_path() const { return library_path_; }

  [[nodiscard]] Lock lock();  // throws ErrorKind::DeviceLost
  bool lost();

  ID3D12Device* d3d12() const { return d3d12_.get(); }
  IDMLDevice1* directml() const { return directml_.get(); }
  IDMLCommandRecorder* recorder() const { return recorder_.get(); }

  template <class Interface, class Create>
  Ref<Interface> create(std::string_view call, const Create& make) {
    Ref<Interface> object;
    check(try_create(object, make), call);
    track(object.reference);
    return object;
  }
  void check(HRESULT code, std::string_view call);
  // For the calls that return nothing, and report misuse by removing the device (rule 66).
  void check_not_removed(std::string_view call);
  // Returns or throws only once the GPU has finished with the lists, which run in order.
  void execute(std::span<ID3D12CommandList* const> lists);

 private:
  void create_devices(const Libraries& libraries, const Adapter& adapter, bool debug);
  void read_capabilities(const Adapter& adapter);
  void create_queue();
  void track(const std::shared_ptr<Reference>& reference);
  std::pair<HRESULT, std::string_view> wait_until_idle();
  HRESULT removal_reason() const;
  void lose(std::string cause, void (Reference::*let_go)() = &Reference::release);
  [[noreturn]] void throw_lost() const;

  DeviceInfo info_;
  Capabilities capabilities_;
  std::string library_path_;

  Ref<ID3D12Device> d3d12_;
  Ref<IDMLDevice1> directml_;
  Ref<IDMLCommandRecorder> recorder_;
  Ref<ID3D12CommandQueue> queue_;
  Ref<ID3D12Fence> fence_;
  uint64_t fence_value_ = 0;

  std::recursive_mutex mutex_;
  std::vector<std::weak_ptr<Reference>> objects_;  // in the order of their creation
  size_t sweep_size_ = 0;
  std::atomic<bool> lost_ = false;
  std::string loss_cause_;
};

}  // namespace dmlx::directml
