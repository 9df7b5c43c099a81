// Places a plan's temporary storages.
#include "memory/planner.h"
#include "plan/plan.h"

namespace dmlx {

void assign_arena(Plan& plan, int64_t alignment) {
  std::vector<Lifetime> lifetimes;
  std::vector<int32_t> block_of(plan.storages.size(), -1);
  for (int32_t time = 0; time < std::ssize(plan.steps); ++time) {
    const Step& step = plan.steps[time];
    const auto touch = [&](const View& view) {
      const StorageId id = view.storage;
      if (plan.storages[id].kind != Storage::Kind::Arena) return;
      if (block_of[id] < 0) {
        block_of[id] = static_cast<int32_t>(lifetimes.size());
        lifetimes.push_back({plan.storages[id].bytes, time, time});
      }
      lifetimes[block_of[id]].last = time;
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
