#include "backends/cpu/task.h"

#include <utility>

#include "backends/cpu/hardware.h"

namespace dmlx::cpu {
namespace {

int64_t bump(int64_t& used, int64_t bytes) {
  return std::exchange(used, used + round_up(bytes, kHostAlignment));
}

}  // namespace

Builder::Builder(Engine& engine, const Plan& plan, const CompileOptions& options)
    : engine_(engine), plan_(plan), options_(options), constants_(plan.storages.size()) {
  int64_t bytes = 0;
  for (const Storage& storage : plan.storages) bytes += storage.constant ? storage.bytes : 0;
  weights_stay_cached_ = bytes <= engine.cache_bytes * threads() * 3 / 4;
}

const AmxKernels* Builder::amx() const {
  return engine_.amx != nullptr && claim_amx() ? engine_.amx : nullptr;
}

Place Builder::place(const View& view) {
  if (is_constant(view) && constants_[view.storage] == nullptr) unloaded_.push_back(view.storage);
  return {view.storage, view.offset * item_size(view.dtype)};
}

Place Builder::workspace(int64_t bytes) {
  return {workspace_storage(), bump(needs_.workspace_bytes, bytes)};
}

int64_t Builder::scratch(int64_t bytes) { return bump(needs_.scratch_bytes, bytes); }

bool Builder::is_constant(const View& view) const {
  return plan_.storages[view.storage].kind == Storage::Kind::Constant;
}

std::shared_ptr<const Weight> Builder::packed(const View& view, const Fingerprint& layout,
                                              const std::function<Weight(const std::byte*)>& pack) {
  return keep(fingerprint(view).with(layout), [&] { return pack(values(view).get()); });
}

ConstBytes Builder::values(const View& view) const {
  ConstBytes all = plan_.storages[view.storage].constant->load();
  const std::byte* first = all.get() + view.offset * item_size(view.dtype);
  return {std::move(all), first};
}

void Builder::load_constants() {
  for (; !unloaded_.empty(); unloaded_.pop_back()) {
    const Constant& constant = *plan_.storages[unloaded_.back()].constant;
    const auto load = [&] { return Weight{constant.load(), constant.size()}; };
    constants_[unloaded_.back()] = keep(constant.fingerprint(), load)->data.get();
  }
}

std::shared_ptr<const Weight> Builder::keep(const Fingerprint& key,
                                            const std::function<Weight()>& make) {
  std::shared_ptr<const Weight>& weight = weights_[key];
  if (!weight) {
    weight = engine_.weights.get(key, [&] { return std::make_shared<const Weight>(make()); });
    weight_bytes_ += weight->bytes;
  }
  return weight;
}

}  // namespace dmlx::cpu
