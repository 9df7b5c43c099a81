// Records copies and dispatches, with the barriers that they need (rules 55 to 64). Long work goes
// into several of Direct3D's lists, each submitted apart to stay under the watchdog (rule 69).
#pragma once

#include <unordered_map>
#include <vector>

#include "backends/directml/dispatch.h"

namespace dmlx::directml {

// Keeps alive whatever it has recorded (rule 60). Hold the context's lock for every call.
class CommandList {
 public:
  explicit CommandList(Context& context);  // open for recording

  void copy(const Allocation& source, const Allocation& destination);  // all of `source`
  void dispatch(const DispatchPtr& dispatch);
  void close();
  void run();     // and wait; a closed list runs any number of times
  void forget();  // lets go of what was recorded, after which the list can only be reopened
  void reopen();

 private:
  struct Part {
    Ref<ID3D12CommandAllocator> allocator;
    Ref<ID3D12GraphicsCommandList> list;
    double cost = 0;
  };

  void begin_part();
  ID3D12GraphicsCommandList* list() const { return parts_.back().list.get(); }
  void use(const Allocation& allocation, D3D12_RESOURCE_STATES state);
  void flush_barriers();

  Context& context_;
  std::vector<Part> parts_;
  // A buffer that is not here is in the common state, as all are between two submissions.
  std::unordered_map<ID3D12Resource*, D3D12_RESOURCE_STATES> states_;
  std::vector<D3D12_RESOURCE_BARRIER> barriers_;
  std::vector<Allocation> copied_;
  std::vector<DispatchPtr> dispatches_;
};

}  // namespace dmlx::directml
