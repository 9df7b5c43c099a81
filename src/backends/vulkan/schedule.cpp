#include "backends/vulkan/schedule.h"

#include <algorithm>

#include "memory/planner.h"

namespace dmlx::vulkan {
namespace {

bool all_hold(const Conditions& conditions, SizeValues& values) {
  return std::ranges::all_of(conditions, [&](const Condition& x) { return values.holds(x); });
}

}  // namespace

Schedule::Schedule(std::shared_ptr<const KernelSet> kernels, const SizeValues& values)
    : kernels_(std::move(kernels)), values_(values.numbers()) {
  make_decisions();
  choose_kernels();
  gather_waves();
  place_arena();
  values_ = values_.numbers();  // the sums are most of the memory, and no longer needed
}

void Schedule::make_decisions() {
  Shape inputs;
  for (const Decision& decision : kernels_->decisions()) {
    if (!all_hold(decision.conditions, values_)) continue;
    inputs.clear();
    for (const Size& input : decision.inputs) inputs.push_back(values_(input));
    values_.set(decision.symbol, decision.rule(inputs));
  }
}

void Schedule::choose_kernels() {
  const std::vector<Kernel>& kernels = kernels_->kernels();
  std::optional<size_t> counted;  // the last step whose arithmetic a kernel has taken
  for (size_t i = 0; i < kernels.size(); ++i) {
    const Kernel& kernel = kernels[i];
    if (!all_hold(kernel.conditions, values_)) continue;
    const int64_t groups = values_(kernel.groups);
    if (groups <= 0) continue;
    const int64_t flops = counted == kernel.origin ? 0 : values_(kernel.flops);
    if (flops > 0) counted = kernel.origin;
    dispatches_.push_back(
        {i, groups, values_(kernel.count), flops, values_(kernel.bytes), std::ssize(parameters_)});
    for (const Size& parameter : kernels_->parameters(i)) {
      parameters_.push_back(static_cast<int32_t>(values_(parameter)));
    }
  }
}

// Each kernel goes in the first wave after those that it conflicts with. A storage is either filled
// and then updated, or written in parts that do not overlap, and which may share a wave.
void Schedule::gather_waves() {
  std::vector<int32_t> after_write(kernels_->storages().size());
  std::vector<int32_t> after_read(after_write.size());
  std::vector<const SymbolicView*> first_writes(after_write.size());
  const auto is_whole = [&](const SymbolicView& view) {
    return element_count(values_(view.shape)) * item_size(view.dtype) ==
           values_(kernels_->storages()[view.storage].bytes);
  };
  for (Dispatch& dispatch : dispatches_) {
    const SymbolicStep& step = kernel(dispatch).step;
    const StorageId output = step.output.storage;
    int32_t wave = after_read[output];
    if (first_writes[output] == nullptr) {
      first_writes[output] = &step.output;
    } else if (is_whole(*first_writes[output])) {
      wave = std::max(wave, after_write[output]);
    }
    for_each_read(step,
                  [&](const SymbolicView& x) { wave = std::max(wave, after_write[x.storage]); });
    for_each_read(step, [&](const SymbolicView& x) {
      after_read[x.storage] = std::max(after_read[x.storage], wave + 1);
    });
    dispatch.joins_writers = wave < after_write[output];
    after_write[output] = std::max(after_write[output], wave + 1);
    dispatch.wave = wave;
  }
  std::ranges::stable_sort(dispatches_, {}, &Dispatch::wave);
}

// The parameters come first.
void Schedule::place_arena() {
  const std::vector<SymbolicStorage>& storages = kernels_->storages();
  std::vector<Lifetime> lifetimes;
  std::vector<int32_t> block_of(storages.size(), -1);
  for (const Dispatch& dispatch : dispatches_) {
    const auto touch = [&](const SymbolicView& view) {
      if (storages[view.storage].kind != StorageKind::Arena) return;
      int32_t& block = block_of[view.storage];
      if (block < 0) {
        block = static_cast<int32_t>(lifetimes.size());
        lifetimes.push_back({values_(storages[view.storage].bytes), dispatch.wave, dispatch.wave});
      }
      lifetimes[block].last = dispatch.wave;
    };
    for_each_read(kernel(dispatch).step, touch);
    touch(kernel(dispatch).step.output);
  }
  const ArenaLayout layout = plan_arena(lifetimes, kAlignment);
  const int64_t start = round_up(4 * std::ssize(parameters_), kAlignment);
  arena_offsets_.resize(storages.size());
  for (size_t id = 0; id < storages.size(); ++id) {
    if (block_of[id] >= 0) arena_offsets_[id] = start + layout.offsets[block_of[id]];
  }
  arena_bytes_ = start + layout.bytes;
}

Location Schedule::locate(StorageId id, const Places& places) const {
  const SymbolicStorage& storage = kernels_->storages()[id];
  switch (storage.kind) {
    case StorageKind::Input:
      return places.inputs[storage.position];
    case StorageKind::Output:
      return places.outputs[storage.position];
    case StorageKind::Constant:
      return kernels_->weight(id);
    case StorageKind::Arena:
      break;
  }
  return places.arena + arena_offsets_[id];
}

void Schedule::show_accesses(Recorder& recorder, const Dispatch& dispatch,
                             const Places& places) const {
  const Witness* witness = kernels_->witness();
  if (witness == nullptr) return;
  const auto show = [&](const SymbolicView& view, bool writes) {
    witness->record(recorder.reserve(0), locate(view.storage, places),
                    values_(kernels_->storages()[view.storage].bytes), writes);
  };
  // The layer sees whole storages, and would take two parts of a concatenation for a conflict.
  const SymbolicStep& step = kernel(dispatch).step;
  for_each_read(step, [&](const SymbolicView& view) {
    if (view.storage != step.output.storage) show(view, false);
  });
  if (!dispatch.joins_writers) show(step.output, true);
  if (kernels_->parameters(dispatch.kernel).empty()) return;
  witness->record(recorder.reserve(0), places.parameters, 4 * std::ssize(parameters_), false);
}

// In float32 operations, for the watchdog (driver/commands.h).
double Schedule::estimated_cost(const Dispatch& dispatch) const {
  constexpr double kFloat64Slowness = 64;    // on most consumer cards
  constexpr double kOperationsPerTerm = 16;  // a formula's float64 functions are all software
  constexpr double kTurnsPerSubmission = 65536;
  const SymbolicStep& step = kernel(dispatch).step;
  const auto is_wide = [](const auto& part) { return part.dtype == DType::Float64; };
  auto cost = static_cast<double>(dispatch.flops);
  if (std::ranges::any_of(step.operands, is_wide) || std::ranges::any_of(step.formula, is_wide)) {
    cost *= kFloat64Slowness * (step.op ? 1 : kOperationsPerTerm);
  }
  // Every index may name the same place, and its updates then take turns.
  if (step.op == Op::Scatter && step.attributes.combine) {
    const auto& updates = step.operands[1].shape;
    const auto turns = static_cast<double>(values_(updates[0]) * values_(updates[1]));
    cost +=
        turns / kTurnsPerSubmission * submission_budget(kernels_->device().context.capabilities());
  }
  return cost + kCostPerByte * static_cast<double>(dispatch.bytes);
}

void Schedule::record_dispatch(Recorder& recorder, const Dispatch& dispatch,
                               const Places& places) const {
  const SymbolicStep& step = kernel(dispatch).step;
  const auto address = [&](const SymbolicView& view) {
    return (locate(view.storage, places) + values_(view.offset) * item_size(view.dtype)).address;
  };
  Arguments arguments{.output = address(step.output),
                      .parameters = (places.parameters + 4 * dispatch.first_parameter).address,
                      .count = static_cast<int32_t>(dispatch.count)};
  std::ranges::transform(step.operands, arguments.operands.begin(), address);
  std::ranges::transform(step.loads, arguments.loads.begin(), address);
  if (step.skip_if_in_place && arguments.loads[0] == arguments.output) return;

  const Device& device = kernels_->device();
  const Context& context = device.context;
  const double cost = estimated_cost(dispatch);
  const auto pieces = static_cast<int64_t>(cost / submission_budget(context.capabilities())) + 1;
  const int64_t most_groups = context.adapter().properties.limits.maxComputeWorkGroupCount[0];
  const int64_t piece = std::min(ceil_div(dispatch.groups, pieces), most_groups);
  for (int64_t first = 0; first < dispatch.groups; first += piece) {
    const int64_t groups = std::min(piece, dispatch.groups - first);
    VkCommandBuffer commands =
        recorder.reserve(cost * static_cast<double>(groups) / static_cast<double>(dispatch.groups));
    arguments.first_group = static_cast<int32_t>(first);
    context.vk().CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                                 kernels_->pipeline(dispatch.kernel));
    context.vk().CmdPushConstants(commands, device.pipelines.layout(), VK_SHADER_STAGE_COMPUTE_BIT,
                                  0, sizeof(arguments), &arguments);
    context.vk().CmdDispatch(commands, static_cast<uint32_t>(groups), 1, 1);
  }
  show_accesses(recorder, dispatch, places);
}

void Schedule::record(Recorder& recorder, const Places& places,
                      std::span<const Dispatch> part) const {
  for (size_t i = 0; i < part.size(); ++i) {
    if (i > 0 && part[i].wave != part[i - 1].wave) recorder.barrier(false);
    record_dispatch(recorder, part[i], places);
  }
}

std::vector<double> Schedule::time(const Places& places) const {
  Context& context = kernels_->device().context;
  const Api& vk = context.vk();
  const uint32_t bits = context.adapter().timestamp_bits;
  require(bits > 0, ErrorKind::Unsupported, "{} has no timestamps to time its work with",
          context.adapter().info.id);
  const auto count = static_cast<uint32_t>(dispatches_.size() + 1);
  const VkQueryPoolCreateInfo info{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                   .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                   .queryCount = count};
  const auto pool =
      context.create("vkCreateQueryPool", vk.CreateQueryPool, info, vk.DestroyQueryPool);
  Recorder recorder(context);
  recorder.write(places.parameters, parameters_);
  recorder.barrier(true);
  vk.CmdResetQueryPool(recorder.reserve(0), pool.get(), 0, count);
  for (uint32_t i = 0; i < count; ++i) {
    if (i > 0) record_dispatch(recorder, dispatches_[i - 1], places);
    vk.CmdWriteTimestamp(recorder.reserve(0), VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, pool.get(), i);
    recorder.barrier(false);
  }
  execute(context, *recorder.finish(true));

  std::vector<uint64_t> ticks(count);
  context.check(
      vk.GetQueryPoolResults(context.device(), pool.get(), 0, count, std::span(ticks).size_bytes(),
                             ticks.data(), sizeof(uint64_t),
                             VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
      "vkGetQueryPoolResults");
  const double period = context.adapter().properties.limits.timestampPeriod * 1e-9;
  std::vector<double> seconds(count - 1);
  for (size_t i = 0; i < seconds.size(); ++i) {
    seconds[i] =
        static_cast<double>((ticks[i + 1] - ticks[i]) & (UINT64_MAX >> (64 - bits))) * period;
  }
  return seconds;
}

std::string Schedule::variant(const Dispatch& dispatch) const {
  const Kernel& work = kernel(dispatch);
  std::string variant = work.variant;
  for (const Size& figure : work.figures)
    variant.replace(variant.find("{}"), 2, to_text(values_(figure)));
  return is_fixed(work.step) ? variant : variant + ", any size";
}

std::string Schedule::describe() const {
  std::string lines;
  for (const Dispatch& dispatch : dispatches_) {
    const Kernel& work = kernel(dispatch);
    lines += text("wave {}: {} -> {}{} [{}, {} groups]\n", dispatch.wave, work.name,
                  work.step.output.dtype, values_(work.step.output.shape), variant(dispatch),
                  dispatch.groups);
  }
  return lines;
}

}  // namespace dmlx::vulkan
