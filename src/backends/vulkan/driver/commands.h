// Recording work once, and running it.
//
// Desktop systems reset a GPU whose submission takes about two seconds. So all work carries a cost,
// in floating-point operations, and is cut into submissions that a slow device finishes well
// before.
#pragma once

#include <span>
#include <vector>

#include "backends/vulkan/driver/context.h"
#include "backends/vulkan/driver/heap.h"

namespace dmlx::vulkan {

inline constexpr double kCostPerByte = 20;

// The cost that one submission should not exceed.
double submission_budget(const Capabilities& capabilities);

// Command buffers that run in order, after everything submitted before them.
class Recording {
 public:
  struct Part {
    VkCommandBuffer commands;
    double cost;
  };

  explicit Recording(Context& context) : context_(context) {}
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  std::span<const Part> parts() const { return parts_; }

 private:
  friend class Recorder;

  Context& context_;
  std::vector<Part> parts_;
};

class Recorder {
 public:
  explicit Recorder(Context& context);

  // The command buffer that takes the next work, which is a new one if the last is full.
  VkCommandBuffer reserve(double cost);
  void copy(const Location& source, const Location& destination, int64_t bytes);
  // A copy from the recording itself, which needs no memory of its own.
  void write(const Location& destination, std::span<const int32_t> values);
  // The kernels that follow see those that came before; with `has_copies`, copies count too.
  void barrier(bool has_copies);
  // With `host_reads`, the host sees the results too once it has waited.
  std::unique_ptr<Recording> finish(bool host_reads);

 private:
  void begin_part();
  void end_part();
  void add_barrier(VkPipelineStageFlags before, VkPipelineStageFlags after);

  Context& context_;
  std::unique_ptr<Recording> recording_;
  std::unique_lock<std::mutex> lock_;  // goes before the recording, whose destructor takes it
};

// Feeds recordings to the queue. However it ends, none of its work is still running afterwards.
class Submitter {
 public:
  explicit Submitter(Context& context) : context_(context) {}
  ~Submitter();
  Submitter(const Submitter&) = delete;
  Submitter& operator=(const Submitter&) = delete;

  // May hold the work back, to submit it with what follows. Checks for an interrupt.
  void add(const Recording& recording);
  // Gives the ticket of all the work so far, for Context::wait.
  uint64_t flush();
  void finish();

 private:
  Context& context_;
  std::vector<VkCommandBuffer> held_;
  double held_cost_ = 0;
  uint64_t ticket_ = 0;  // of the last submission, until it has been waited for
};

// Submits, and waits.
void execute(Context& context, const Recording& recording);

}  // namespace dmlx::vulkan
