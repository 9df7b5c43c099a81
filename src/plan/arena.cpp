// Orders a plan's steps into waves, and places its temporary storages.
#include <algorithm>

#include "memory/planner.h"
#include "plan/plan.h"

namespace dmlx {
namespace {

// Each step goes in the first wave after the steps that it conflicts with.
void gather_waves(Plan& plan) {
  std::vector<int32_t> after_write(plan.storages.size());
  std::vector<int32_t> after_use(plan.storages.size());
  for (Step& step : plan.steps) {
    const StorageId output = step.output.storage;
    step.wave = after_use[output];
    for_each_read(step, [&](const View& view) {
      step.wave = std::max(step.wave, after_write[view.storage]);
    });
    for_each_read(step, [&](const View& view) {
      after_use[view.storage] = std::max(after_use[view.storage], step.wave + 1);
    });
    after_write[output] = after_use[output] = step.wave + 1;
  }
  std::ranges::stable_sort(plan.steps, {}, &Step::wave);
}

}  // namespace

void assign_arena(Plan& plan, int64_t alignment, Concurrency concurrency) {
  for (size_t i = 0; i < plan.steps.size(); ++i) plan.steps[i].wave = static_cast<int32_t>(i);
  if (concurrency == Concurrency::Waves) gather_waves(plan);

  std::vector<Lifetime> lifetimes;
  std::vector<int32_t> block_of(plan.storages.size(), -1);
  for (const Step& step : plan.steps) {
    const auto touch = [&](const View& view) {
      const StorageId id = view.storage;
      if (plan.storages[id].kind != Storage::Kind::Arena) return;
      if (block_of[id] < 0) {
        block_of[id] = static_cast<int32_t>(lifetimes.size());
        lifetimes.push_back({plan.storages[id].bytes, step.wave, step.wave});
      }
      lifetimes[block_of[id]].last = step.wave;
    };
    for_each_read(step, touch);
    touch(step.output);
  }

  const ArenaLayout layout = plan_arena(lifetimes, alignment);
  for (size_t id = 0; id < plan.storages.size(); ++id) {
    if (block_of[id] >= 0) plan.storages[id].arena_offset = layout.offsets[block_of[id]];
  }
  plan.arena_bytes = layout.bytes;
}

}  // namespace dmlx
