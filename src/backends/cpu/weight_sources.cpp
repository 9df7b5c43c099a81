#include "backends/cpu/weight_sources.h"

#include "graph/streamed_constants.h"
#include "plan/layout.h"

namespace dmlx::cpu {
namespace {

constexpr int64_t kLeastReleased = 1 << 14;  // bytes

// With one block, the slices lie in the constant's own order, whatever their size.
Fingerprint slices_key(const Constant& constant, int64_t outer, int64_t slice_bytes) {
  return outer == 1 ? constant.fingerprint() : constant.fingerprint().with(outer).with(slice_bytes);
}

bool shows_all(const View& view, const Constant& constant) {
  return element_count(view.shape) * item_size(view.dtype) == constant.size() &&
         is_packed_in_order(view, order_of(view));
}

}  // namespace

bool WeightSources::can_release(const View& view) const {
  return !released_.contains(view.storage) && constant(view)->size() >= kLeastReleased &&
         shows_all(view, *constant(view));
}

void WeightSources::defer(const View& view, std::shared_ptr<ByteSource> restored) {
  released_.insert(view.storage);
  for (const Origin& origin : all_origins(constant(view), std::move(restored))) {
    origin.constant->source()->defer_to(origin.restored);
    if (origin.restored->reads_parts()) slices_[origin.constant->fingerprint()] = origin.restored;
  }
}

void WeightSources::release(const View& view, Unpack unpack) {
  const int64_t size = constant(view)->size();
  defer(view, computed_bytes([size, unpack = std::move(unpack)]() -> ConstBytes {
          Bytes values = allocate_pages(size);
          unpack(values.get());
          return values;
        }));
}

void WeightSources::release_matrix(const View& view, const UnpackColumns& unpack) {
  const int64_t depth = view.shape.end()[-2];
  const int64_t columns = view.shape.back();
  const int64_t item = item_size(view.dtype);
  auto by_columns = bytes_in_units(depth * item, [=](int64_t first, int64_t count, std::byte* to) {
    unpack(first, count, to, {1, depth});
  });
  if (depth == 1 || view.strides.end()[-2] == 1) return defer(view, std::move(by_columns));
  slices_[slices_key(*constant(view), depth, item)] = std::move(by_columns);
  release(view, [=](std::byte* to) { unpack(0, columns, to, {columns, 1}); });
}

std::shared_ptr<ByteSource> WeightSources::slices_of(const View& view) const {
  if (!constant(view) || !shows_all(view, *constant(view))) return nullptr;
  const auto found = slices_.find(
      slices_key(*constant(view), view.shape[0], view.shape[2] * item_size(view.dtype)));
  return found == slices_.end() ? nullptr : found->second;
}

}  // namespace dmlx::cpu
