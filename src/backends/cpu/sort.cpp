// Sorts along an axis. Short rows are shared among the threads; a long one is split until its
// parts are short, which also keeps the wait for an interrupt short.
#include <atomic>

#include "backends/cpu/scalar/sort_keys.h"
#include "backends/cpu/task.h"
#include "base/interrupt.h"

namespace dmlx::cpu {
namespace {

constexpr int64_t kShort = 1 << 16;  // keys

class Sort final : public Task {
 public:
  Sort(Builder& builder, const Step& step)
      : gives_positions_(step.op == Op::ArgSort),
        keys_((gives_positions_ ? scalar::keys_for_positions
                                : scalar::keys_for_values)(step.operands[0].dtype)),
        sorter_(keys_.key_bytes == 4 ? builder.kernels().sort32 : builder.kernels().sort64),
        x_(builder.place(step.operands[0])),
        output_(builder.place(step.output)),
        x_bytes_(item_size(step.operands[0].dtype)),
        output_bytes_(item_size(step.output.dtype)),
        rows_(step.output.shape[0] * step.output.shape[2]),
        length_(step.output.shape[1]),
        inner_(step.output.shape[2]),
        descending_(step.attributes.descending) {
    if (length_ > kShort) {
      shared_keys_ = builder.workspace(length_ * keys_.key_bytes);
    } else {
      own_keys_ = builder.scratch(length_ * keys_.key_bytes);
    }
  }

  void run(const Frame& frame) const override {
    if (length_ > kShort) {
      for (int64_t i = 0; i < rows_; ++i)
        sort_together(frame, row(frame, i, frame.at(shared_keys_)));
      return;
    }
    frame.parallel_ranges(rows_, 16 * length_ + 64,
                          [&](int64_t begin, int64_t end, std::byte* scratch) {
                            for (int64_t i = begin; i < end; ++i)
                              sort_alone(row(frame, i, scratch + own_keys_));
                          });
  }

 private:
  scalar::SortRow row(const Frame& frame, int64_t index, std::byte* keys) const {
    const int64_t first = index / inner_ * length_ * inner_ + index % inner_;
    return {frame.at(x_) + first * x_bytes_,
            keys,
            frame.at(output_) + first * output_bytes_,
            length_,
            inner_,
            descending_};
  }

  void sort_alone(const scalar::SortRow& row) const {
    const bool lossy = keys_.encode(row, 0, length_);
    sorter_.sort(row.keys, length_);
    keys_.decode(row, 0, length_);
    if (lossy) keys_.repair(row, sorter_.sort);
  }

  void sort_together(const Frame& frame, const scalar::SortRow& row) const {
    std::atomic<bool> lossy = false;
    frame.parallel_ranges(length_, 2, [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      if (keys_.encode(row, begin, end)) lossy = true;
    });
    const auto sort = [&](void* keys, int64_t count) { sort_in_parts(frame, keys, count); };
    sort(row.keys, length_);
    frame.parallel_ranges(length_, 2, [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      keys_.decode(row, begin, end);
    });
    if (lossy) keys_.repair(row, sort);
  }

  // Each round sorts the short parts and splits the others.
  void sort_in_parts(const Frame& frame, void* keys, int64_t count) const {
    struct Part {
      std::byte* keys = nullptr;
      int64_t count = 0;
    };
    check_interrupt();
    if (count <= kShort) return sorter_.sort(keys, count);
    for (std::vector<Part> parts = {{static_cast<std::byte*>(keys), count}}; !parts.empty();) {
      std::vector<Part> halves(2 * parts.size());
      frame.parallel(std::ssize(parts), [&](int64_t i, std::byte* /*scratch*/) {
        const Part part = parts[i];
        if (part.count <= kShort) return sorter_.sort(part.keys, part.count);
        const auto [low, high] = sorter_.split(part.keys, part.count);
        halves[2 * i] = {part.keys, low};
        halves[2 * i + 1] = {part.keys + high * keys_.key_bytes, part.count - high};
      });
      std::erase_if(halves, [](const Part& part) { return part.count < 2; });
      parts = std::move(halves);
      check_interrupt();
    }
  }

  bool gives_positions_;
  scalar::SortKeys keys_;
  Sorter sorter_;
  Place x_;
  Place output_;
  int64_t x_bytes_;
  int64_t output_bytes_;
  int64_t rows_;
  int64_t length_;
  int64_t inner_;
  bool descending_;
  Place shared_keys_;
  int64_t own_keys_ = 0;
};

}  // namespace

TaskPtr make_sort(Builder& builder, const Step& step) {
  return std::make_unique<Sort>(builder, step);
}

}  // namespace dmlx::cpu
