#include "backends/vulkan/driver/commands.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/interrupt.h"

namespace dmlx::vulkan {
namespace {

constexpr VkPipelineStageFlags kCompute = VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT;
constexpr VkPipelineStageFlags kTransfer = VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkPipelineStageFlags kHost = VK_PIPELINE_STAGE_HOST_BIT;

// However little it does, a command takes this share of a submission.
constexpr double kCommandsPerSubmission = 4096;

VkAccessFlags writes_of(VkPipelineStageFlags stages) {
  return ((stages & kCompute) != 0 ? VK_ACCESS_SHADER_WRITE_BIT : 0) |
         ((stages & kTransfer) != 0 ? VK_ACCESS_TRANSFER_WRITE_BIT : 0);
}

VkAccessFlags reads_of(VkPipelineStageFlags stages) {
  return ((stages & kCompute) != 0 ? VK_ACCESS_SHADER_READ_BIT : 0) |
         ((stages & kTransfer) != 0 ? VK_ACCESS_TRANSFER_READ_BIT : 0) |
         ((stages & kHost) != 0 ? VK_ACCESS_HOST_READ_BIT : 0);
}

}  // namespace

double submission_budget(const Capabilities& capabilities) {
  if (capabilities.type == DeviceType::Software) return 1e9;
  return capabilities.type == DeviceType::Discrete ? 5e11 : 5e10;
}

Recording::~Recording() {
  const std::scoped_lock lock(context_.command_mutex());
  for (const Part& part : parts_) {
    context_.vk().FreeCommandBuffers(context_.device(), context_.command_pool(), 1, &part.commands);
  }
}

Recorder::Recorder(Context& context)
    : context_(context),
      recording_(std::make_unique<Recording>(context)),
      lock_(context.command_mutex()) {
  begin_part();
  reserve(0);
  add_barrier(kCompute | kTransfer, kCompute | kTransfer);
}

void Recorder::begin_part() {
  const VkCommandBufferAllocateInfo one{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                        .commandPool = context_.command_pool(),
                                        .commandBufferCount = 1};
  VkCommandBuffer& commands = recording_->parts_.emplace_back().commands;
  context_.check(context_.vk().AllocateCommandBuffers(context_.device(), &one, &commands),
                 "vkAllocateCommandBuffers");
  const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                       .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  context_.check(context_.vk().BeginCommandBuffer(commands, &begin), "vkBeginCommandBuffer");
}

void Recorder::end_part() {
  context_.check(context_.vk().EndCommandBuffer(recording_->parts_.back().commands),
                 "vkEndCommandBuffer");
}

void Recorder::add_barrier(VkPipelineStageFlags before, VkPipelineStageFlags after) {
  const VkMemoryBarrier memory{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                               .srcAccessMask = writes_of(before),
                               .dstAccessMask = reads_of(after) | writes_of(after)};
  context_.vk().CmdPipelineBarrier(recording_->parts_.back().commands, before, after, 0, 1, &memory,
                                   0, nullptr, 0, nullptr);
}

VkCommandBuffer Recorder::reserve(double cost) {
  const double budget = submission_budget(context_.capabilities());
  cost += budget / kCommandsPerSubmission;
  const double used = recording_->parts_.back().cost;
  if (used > 0 && used + cost > budget) {
    end_part();
    begin_part();
  }
  recording_->parts_.back().cost += cost;
  return recording_->parts_.back().commands;
}

void Recorder::copy(const Location& source, const Location& destination, int64_t bytes) {
  if (bytes == 0) return;
  const VkBufferCopy range{static_cast<VkDeviceSize>(source.offset),
                           static_cast<VkDeviceSize>(destination.offset),
                           static_cast<VkDeviceSize>(bytes)};
  context_.vk().CmdCopyBuffer(reserve(kCostPerByte * static_cast<double>(bytes)), source.buffer,
                              destination.buffer, 1, &range);
}

void Recorder::write(const Location& destination, std::span<const int32_t> values) {
  constexpr size_t kMostBytes = 65536;  // of one command
  const std::span bytes = std::as_bytes(values);
  for (size_t start = 0; start < bytes.size(); start += kMostBytes) {
    context_.vk().CmdUpdateBuffer(reserve(0), destination.buffer, destination.offset + start,
                                  std::min(kMostBytes, bytes.size() - start), &bytes[start]);
  }
}

void Recorder::barrier(bool has_copies) {
  const VkPipelineStageFlags stages = has_copies ? kCompute | kTransfer : kCompute;
  add_barrier(stages, stages);
}

std::unique_ptr<Recording> Recorder::finish(bool host_reads) {
  if (host_reads) add_barrier(kCompute | kTransfer, kHost);
  end_part();
  lock_.unlock();
  return std::move(recording_);
}

Submitter::~Submitter() {
  if (ticket_ == 0) return;
  try {
    context_.wait(ticket_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): another exception is under way
  }
}

void Submitter::add(const Recording& recording) {
  for (const Recording::Part& part : recording.parts()) {
    if (!held_.empty() && held_cost_ + part.cost > submission_budget(context_.capabilities())) {
      // Staying one submission ahead keeps the device busy, and an interrupt prompt.
      const uint64_t earlier = ticket_;
      flush();
      if (earlier != 0) context_.wait(earlier);
      check_interrupt();
    }
    held_.push_back(part.commands);
    held_cost_ += part.cost;
  }
}

uint64_t Submitter::flush() {
  if (!held_.empty()) ticket_ = context_.submit(held_);
  held_.clear();
  held_cost_ = 0;
  return ticket_;
}

void Submitter::finish() {
  flush();
  if (ticket_ != 0) context_.wait(std::exchange(ticket_, 0));
}

void execute(Context& context, const Recording& recording) {
  Submitter submitter(context);
  submitter.add(recording);
  submitter.finish();
}

}  // namespace dmlx::vulkan
