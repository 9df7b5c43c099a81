// A compiled graph: a list of tasks and the memory that they share.
#pragma once

#include "backends/cpu/bands.h"

namespace dmlx::cpu {

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(Engine& engine, const Graph& graph, const CompileOptions& options);

  void run(HostInputs inputs, HostOutputs outputs) override;
  std::unique_ptr<Binding> bind(std::span<Buffer* const> inputs,
                                std::span<Buffer* const> outputs) override;
  std::vector<StepProfile> profile(HostInputs inputs, HostOutputs outputs) override;
  MemoryUse memory() const override { return memory_; }
  std::string describe() const override;

 private:
  void allocate(Builder& builder);
  Frame frame_for(HostInputs inputs, HostOutputs outputs);
  void run_task(size_t index, const Frame& frame) const;

  Engine& engine_;
  Plan plan_;
  std::vector<StepRange> ranges_;
  std::vector<TaskPtr> tasks_;  // one for each range
  std::vector<std::shared_ptr<const Weight>> weights_;
  std::vector<std::byte*> addresses_;  // of each storage, then of the workspace
  std::vector<StorageId> arguments_;
  Bytes arena_;  // followed by the workspace and each thread's scratch
  std::byte* scratch_ = nullptr;
  int64_t scratch_stride_ = 0;
  MemoryUse memory_;
};

struct CpuBinding final : Binding {
  CpuExecutable* executable = nullptr;
  std::vector<const std::byte*> inputs;
  std::vector<std::byte*> outputs;
};

}  // namespace dmlx::cpu
