#include "backends/cpu/task.h"

#include <utility>

#include "plan/layout.h"

namespace dmlx::cpu {
namespace {

int64_t bump(int64_t& used, int64_t& most, int64_t bytes) {
  const int64_t offset = std::exchange(used, used + round_up(bytes, kHostAlignment));
  most = std::max(most, used);
  return offset;
}

}  // namespace

Place Builder::place(const View& view) {
  used_[view.storage] = true;
  return {view.storage, view.offset * item_size(view.dtype)};
}

Place Builder::workspace(int64_t bytes) {
  return {workspace_storage(), bump(workspace_used_, needs_.workspace_bytes, bytes)};
}

int64_t Builder::scratch(int64_t bytes) { return bump(scratch_used_, needs_.scratch_bytes, bytes); }

bool Builder::is_constant(const View& view) const {
  return plan_.storages[view.storage].kind == Storage::Kind::Constant;
}

std::shared_ptr<const Weight> Builder::packed(const View& view, const Fingerprint& layout,
                                              const std::function<Weight(const std::byte*)>& pack) {
  return keep(view_fingerprint(plan_, view).with(layout), [&] {
    const ConstBytes values = plan_.storages[view.storage].constant->load();
    return pack(values.get() + view.offset * item_size(view.dtype));
  });
}

void Builder::release_source(const View& view, std::function<void(std::byte*)> unpack) const {
  const Constant& constant = *plan_.storages[view.storage].constant;
  const int64_t size = constant.size();
  if (element_count(view.shape) * item_size(view.dtype) != size ||
      !is_packed_in_order(view, order_of(view))) {
    return;
  }
  constant.load_from([size, unpack = std::move(unpack)]() -> ConstBytes {
    Bytes values = allocate_pages(size);
    unpack(values.get());
    return values;
  });
}

const std::byte* Builder::constant_data(StorageId storage) {
  if (!used_[storage]) return nullptr;
  const Constant& constant = *plan_.storages[storage].constant;
  const auto load = [&] { return Weight{constant.load(), constant.size()}; };
  return keep(constant.fingerprint(), load)->data.get();
}

std::shared_ptr<const Weight> Builder::keep(const Fingerprint& key,
                                            const std::function<Weight()>& make) {
  const auto share = [&] { return std::make_shared<const Weight>(make()); };
  return needs_.weights.emplace_back(engine_.weights.get(key, share));
}

}  // namespace dmlx::cpu
