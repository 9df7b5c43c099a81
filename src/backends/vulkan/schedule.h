// A plan made ready on a device: its pipelines, weights and arena, and the order of its kernels.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/vulkan/device.h"
#include "backends/vulkan/driver/commands.h"
#include "backends/vulkan/lowering/lower.h"
#include "backends/vulkan/witness.h"

namespace dmlx::vulkan {

// Where a run's inputs and outputs lie.
struct Ports {
  std::vector<Location> inputs;
  std::vector<Location> outputs;
};

class Schedule {
 public:
  Schedule(Device& device, Lowered lowered);

  const Plan& plan() const { return plan_; }
  const Kernel& kernel(const Step& step) const { return kernels_[step.tag]; }
  int64_t weight_bytes() const { return weight_bytes_; }

  void record(Recorder& recorder, const Ports& ports) const;
  // Runs the steps one after another, and returns the seconds that each took.
  std::vector<double> time(const Ports& ports) const;
  std::string describe() const;

 private:
  void upload_weights();
  Location locate(StorageId id, const Ports& ports) const;
  void show_accesses(Recorder& recorder, const Step& step, const Ports& ports) const;
  void record_step(Recorder& recorder, const Step& step, const Ports& ports) const;

  Device& device_;
  Plan plan_;
  std::vector<Kernel> kernels_;
  std::vector<PipelinePtr> pipelines_;  // by kernel
  std::vector<Allocation> weights_;     // by storage
  int64_t weight_bytes_ = 0;
  Allocation arena_;
  std::optional<Witness> witness_;
};

}  // namespace dmlx::vulkan
