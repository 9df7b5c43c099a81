// A graph's plan, and the weights and tasks that all its sizes share.
#pragma once

#include "backends/cpu/bands.h"

namespace dmlx::cpu {

class HostWorkspace final : public Workspace {
 public:
  // What was in it before is lost.
  void reserve(int64_t bytes, bool may_grow);
  std::byte* data() const { return data_.get(); }

 private:
  Bytes data_;
  int64_t capacity_ = -1;
};

// What a plan needs to run at one set of sizes.
struct Tasks {
  std::vector<StepRange> ranges;
  std::vector<std::shared_ptr<const Task>> tasks;  // one for each range; null if it is empty
  std::vector<int64_t> arena_offsets;              // by storage
  int64_t arena_bytes = 0;
  Builder::Needs needs;
};

class CpuCompiled final : public Compiled, public std::enable_shared_from_this<CpuCompiled> {
 public:
  CpuCompiled(Engine& engine, const Graph& graph, const CompileOptions& options,
              std::shared_ptr<HostWorkspace> workspace);

  std::unique_ptr<Executable> resize(SizeValues& values) override;

  // The plan has the sizes that were asked for last.
  const Plan& plan() const { return plan_; }
  bool is_fixed() const { return is_fixed_; }
  const Plan& plan_at(SizeValues& values);
  const Builder& builder() const { return builder_; }
  HostWorkspace& workspace() const { return *workspace_; }
  ThreadPool& pool() const { return engine_.pool; }

 private:
  struct Built {
    std::shared_ptr<const Task> task;
    Builder::Needs needs;
  };

  void choose_convolutions();
  Built build(const StepRange& range);

  Engine& engine_;
  std::shared_ptr<HostWorkspace> workspace_;
  SymbolicPlan symbolic_;
  Plan plan_;
  Builder builder_;
  std::vector<bool> varies_;  // by step, as are the next two
  std::vector<Built> fixed_tasks_;
  std::vector<uint32_t> packed_sides_;
  bool is_fixed_;
};

}  // namespace dmlx::cpu
