// A compiled graph at one set of sizes: a list of tasks, and where they find their memory.
#pragma once

#include "backends/cpu/compiled.h"

namespace dmlx::cpu {

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(std::shared_ptr<CpuCompiled> compiled, Tasks tasks, SizeValues values);

  void run(HostInputs inputs, HostOutputs outputs) override;
  std::unique_ptr<Binding> bind(std::span<Buffer* const> inputs,
                                std::span<Buffer* const> outputs) override;
  std::vector<StepProfile> profile(HostInputs inputs, HostOutputs outputs) override;
  MemoryUse memory() const override;
  std::string describe() const override;

 private:
  void place_storages();
  Frame frame_for(HostInputs inputs, HostOutputs outputs);
  void run_task(size_t index, Frame& frame) const;

  std::shared_ptr<CpuCompiled> compiled_;
  Tasks tasks_;
  std::vector<Upcoming> upcoming_;  // after each task
  SizeValues values_;
  // The workspace holds the arena, then what the threads share, then each thread's scratch.
  int64_t shared_offset_;
  int64_t scratch_offset_;
  int64_t bytes_;
  std::byte* base_ = nullptr;          // where it lay when `addresses_` was made
  std::vector<std::byte*> addresses_;  // of each storage, then of what the threads share
  std::vector<StorageId> arguments_;
};

struct CpuBinding final : Binding {
  CpuExecutable* executable = nullptr;
  std::vector<const std::byte*> inputs;
  std::vector<std::byte*> outputs;
};

}  // namespace dmlx::cpu
