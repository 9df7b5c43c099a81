// The work of one ExecuteCommandLists call: checked at once, and run later.
#pragma once

#include "api/command_list.h"

namespace standin {

class Submission {
 public:
  Submission() = default;
  ~Submission();
  Submission(const Submission&) = delete;
  Submission& operator=(const Submission&) = delete;

  void add(const std::shared_ptr<CommandList::Recording>& recording);
  void run();

 private:
  // Every buffer starts a submission in COMMON, with no access outstanding (rules 56 and 59).
  struct BufferUse {
    D3D12_RESOURCE_STATES state = D3D12_RESOURCE_STATE_COMMON;
    std::vector<Access> unordered;  // since the last barrier
  };

  void apply(const Barrier& barrier);
  void apply(Work work);
  void check_state(const Access& access, const std::string& name);
  void watch_for_host_writes(const Range& range);
  void hold(const std::shared_ptr<Tracked>& object);

  std::unordered_map<const Resource*, BufferUse> buffers_;
  std::vector<std::pair<Range, size_t>> host_data_;  // with its hash at submission
  std::vector<std::shared_ptr<CommandList::Recording>> recordings_;
  std::vector<std::shared_ptr<Tracked>> held_;
  std::vector<std::function<void()>> steps_;
};

}  // namespace standin
