#include "backends/cpu/weight_reader.h"

#include <exception>
#include <mutex>

namespace dmlx::cpu {

WeightReader::WeightReader(const Builder& builder, const View& view) : view_(view) {
  const size_t rank = view.shape.size();
  const bool is_one_matrix = element_count(view.shape) == view.shape[rank - 2] * view.shape.back();
  if (is_one_matrix && view.strides[rank - 2] == 1 && view.strides.back() > 0) {
    source_ = builder.constant(view).in_parts();
  } else {
    whole_ = builder.values(view);
  }
}

Columns WeightReader::columns(int64_t first, int64_t count) const {
  const Strides2 strides = {view_.strides.end()[-2], view_.strides.back()};
  const int64_t size = item_size(view_.dtype);
  const int64_t start = first * strides.column;
  if (whole_) return {{whole_, whole_.get() + start * size}, strides};
  const int64_t span = (count - 1) * strides.column + view_.shape.end()[-2];
  return {source_->read((view_.offset + start) * size, span * size), strides};
}

void for_each_part(const Frame& frame, int64_t count, int64_t cost,
                   const std::function<void(int64_t, std::byte*)>& body) {
  std::mutex mutex;
  std::exception_ptr failure;
  frame.parallel_ranges(count, cost, [&](int64_t begin, int64_t end, std::byte* scratch) {
    std::unique_lock lock(mutex);
    if (failure) return;
    lock.unlock();
    try {
      for (int64_t index = begin; index < end; ++index) body(index, scratch);
    } catch (...) {
      lock.lock();
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace dmlx::cpu
