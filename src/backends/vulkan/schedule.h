// A kernel set at one call's sizes: which kernels run, in what order, and where their tensors lie.
//
// Making one takes only arithmetic. It calls no driver and holds no device memory.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/vulkan/driver/commands.h"
#include "backends/vulkan/kernel_set.h"

namespace dmlx::vulkan {

// The memory of one run.
struct Places {
  std::vector<Location> inputs;
  std::vector<Location> outputs;
  Location arena;
  Location parameters = arena;  // the arena starts with room for them
};

struct Dispatch {
  size_t kernel;
  int64_t groups;
  int64_t count;
  int64_t flops;
  int64_t bytes;
  int64_t first_parameter;
  int32_t wave = 0;  // the kernels of one wave touch no memory that another of them writes
  bool joins_writers = false;  // another part of its output's storage is written no sooner
};

class Schedule {
 public:
  Schedule(std::shared_ptr<const KernelSet> kernels, const SizeValues& values);

  const KernelSet& kernels() const { return *kernels_; }
  const std::vector<Dispatch>& dispatches() const { return dispatches_; }
  const Kernel& kernel(const Dispatch& dispatch) const {
    return kernels_->kernels()[dispatch.kernel];
  }
  SizeValues& values() const { return values_; }
  // To be written to `Places::parameters` before the dispatches run.
  std::span<const int32_t> parameters() const { return parameters_; }
  int64_t arena_bytes() const { return arena_bytes_; }

  void record(Recorder& recorder, const Places& places, std::span<const Dispatch> part) const;
  // Runs the kernels one after another, and returns the seconds that each took.
  std::vector<double> time(const Places& places) const;
  std::string variant(const Dispatch& dispatch) const;
  std::string describe() const;

 private:
  void make_decisions();
  void choose_kernels();
  void gather_waves();
  void place_arena();
  Location locate(StorageId id, const Places& places) const;
  void show_accesses(Recorder& recorder, const Dispatch& dispatch, const Places& places) const;
  double estimated_cost(const Dispatch& dispatch) const;
  void record_dispatch(Recorder& recorder, const Dispatch& dispatch, const Places& places) const;

  std::shared_ptr<const KernelSet> kernels_;
  mutable SizeValues values_;  // with the decisions; it remembers the sums that it works out
  std::vector<Dispatch> dispatches_;
  std::vector<int32_t> parameters_;
  std::vector<int64_t> arena_offsets_;  // by storage
  int64_t arena_bytes_ = 0;
};

}  // namespace dmlx::vulkan
