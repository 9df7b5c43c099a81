// Gather, resampling and scatter.
#include <array>
#include <cstring>
#include <type_traits>

#include "backends/cpu/computed_types.h"
#include "backends/cpu/scalar/scalar.h"
#include "backends/cpu/weight_reader.h"

namespace dmlx::cpu {
namespace {

// Positions along an axis of `size` slices. Each is clamped after it is read, so even indices that
// another thread is changing stay inside the tensor.
class Indices {
 public:
  Indices(Builder& builder, const View& view, int64_t size)
      : place_(builder.place(view)),
        wide_(view.dtype == DType::Int64),
        count_(element_count(view.shape)),
        size_(size) {}

  int64_t count() const { return count_; }
  int64_t size() const { return size_; }
  // Calls `visit(position)` for each index from `begin` to `end`.
  template <class Visit>
  void for_each(const Frame& frame, int64_t begin, int64_t end, Visit visit) const {
    const auto walk = [&, size = size_](const auto* indices) {
      for (int64_t which = begin; which < end; ++which) {
        const int64_t index = indices[which];
        visit(std::clamp<int64_t>(index < 0 ? index + size : index, 0, size - 1));
      }
    };
    wide_ ? walk(frame.at<int64_t>(place_)) : walk(frame.at<int32_t>(place_));
  }

 private:
  Place place_;
  bool wide_;
  int64_t count_;
  int64_t size_;
};

// Calls `body(bytes)`, with a constant for the sizes that a single move copies.
template <class Body>
void with_slice_size(int64_t bytes, const Body& body) {
  if (bytes == 4) return body(std::integral_constant<int64_t, 4>());
  if (bytes == 8) return body(std::integral_constant<int64_t, 8>());
  body(bytes);
}

class Gather final : public Task {
 public:
  Gather(Builder& builder, const Step& step)
      : source_(builder.place(step.operands[0])),
        output_(builder.place(step.output)),
        indices_(builder, step.operands[1], step.operands[0].shape[1]),
        outer_(step.output.shape[0]),
        slice_bytes_(step.output.shape[2] * item_size(step.output.dtype)) {}

  void run(const Frame& frame) const override {
    const int64_t count = indices_.count();
    const int64_t block_bytes = indices_.size() * slice_bytes_;
    const auto gather = [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      with_slice_size(slice_bytes_, [&](auto bytes) {
        for (int64_t outer = begin / count; outer * count < end; ++outer) {
          const int64_t first = std::max(begin, outer * count);
          const std::byte* block = frame.at(source_) + outer * block_bytes;
          std::byte* start = frame.at(output_) + first * bytes;
          indices_.for_each(frame, first - outer * count, std::min(count, end - outer * count),
                            [block, bytes, to = start](int64_t position) mutable {
                              std::memcpy(to, block + position * bytes, bytes);
                              to += bytes;
                            });
        }
      });
    };
    frame.parallel_ranges(outer_ * count, 8 + slice_bytes_ / 4, gather);
  }

 private:
  Place source_;
  Place output_;
  Indices indices_;
  int64_t outer_;
  int64_t slice_bytes_;
};

// From a table that a product holds packed, as with tied embeddings.
class PackedGather final : public Task {
 public:
  // Unpacking is far slower than copying, so it suits a few slices of a large table.
  static bool suits(const Step& step) {
    constexpr int64_t kLargeTable = 1 << 20;  // bytes
    const View& table = step.operands[0];
    return element_count(table.shape) * item_size(table.dtype) >= kLargeTable &&
           8 * step.output.shape[1] <= table.shape[1];
  }

  PackedGather(Builder& builder, const Step& step, std::shared_ptr<ByteSource> slices)
      : slices_(std::move(slices)),
        output_(builder.place(step.output)),
        indices_(builder, step.operands[1], step.operands[0].shape[1]),
        outer_(step.output.shape[0]),
        inner_bytes_(step.output.shape[2] * item_size(step.output.dtype)) {}

  std::string_view method() const override { return "unpacking"; }

  void run(const Frame& frame) const override {
    const int64_t count = indices_.count();
    const int64_t size = outer_ * inner_bytes_;
    for_each_part(frame, count, 2 * size, [&](int64_t which, std::byte* /*scratch*/) {
      indices_.for_each(frame, which, which + 1, [&](int64_t position) {
        const ConstBytes slice = slices_->read(position * size, size);
        with_slice_size(inner_bytes_, [&](auto bytes) {
          for (int64_t outer = 0; outer < outer_; ++outer) {
            std::memcpy(frame.at(output_) + (outer * count + which) * bytes,
                        slice.get() + outer * bytes, bytes);
          }
        });
      });
    });
  }

 private:
  std::shared_ptr<ByteSource> slices_;
  Place output_;
  Indices indices_;
  int64_t outer_;
  int64_t inner_bytes_;
};

// Float32 only. Wide slices are scaled and added whole, and narrow ones element by element.
class Resample final : public Task {
 public:
  Resample(Builder& builder, const Step& step)
      : source_(builder.place(step.operands[0])),
        weights_(builder.place(step.operands[2])),
        output_(builder.place(step.output)),
        indices_(builder, step.operands[1], step.operands[0].shape[1]),
        taps_(step.operands[1].shape[0]),
        outer_(step.output.shape[0]),
        taken_(step.output.shape[1]),
        inner_(step.output.shape[2]),
        scale_(builder.kernels().float_loop(Op::Multiply, Uniform::Second)),
        add_(builder.kernels().float_loop(Op::Add, Uniform::Neither)) {}

  void run(const Frame& frame) const override {
    const auto resample = [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      for (int64_t outer = begin / taken_; outer * taken_ < end; ++outer) {
        const float* x = frame.at<float>(source_) + outer * indices_.size() * inner_;
        float* out = frame.at<float>(output_) + outer * taken_ * inner_;
        const int64_t first = std::max<int64_t>(0, begin - outer * taken_);
        const int64_t last = std::min(taken_, end - outer * taken_);
        inner_ < kWideSlice ? sum_narrow(frame, x, out, first, last)
                            : sum_wide(frame, x, out, first, last);
      }
    };
    frame.parallel_ranges(outer_ * taken_, taps_ * (4 + inner_), resample);
  }

 private:
  static constexpr int64_t kWideSlice = 8;
  static constexpr int64_t kPiece = 1024;  // elements, which stay in cache from tap to tap

  void sum_narrow(const Frame& frame, const float* x, float* out, int64_t first,
                  int64_t last) const {
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const float* weight = frame.at<float>(weights_) + tap * taken_ + first;
      float* to = out + first * inner_;
      indices_.for_each(frame, tap * taken_ + first, tap * taken_ + last,
                        [=, inner = inner_](int64_t position) mutable {
                          for (int64_t i = 0; i < inner; ++i, ++to) {
                            const float term = x[position * inner + i] * *weight;
                            *to = tap == 0 ? term : *to + term;
                          }
                          ++weight;
                        });
    }
  }

  void sum_wide(const Frame& frame, const float* x, float* out, int64_t first, int64_t last) const {
    std::array<float, kPiece> terms;
    for (int64_t slice = first; slice < last; ++slice) {
      for (int64_t done = 0; done < inner_; done += kPiece) {
        const int64_t count = std::min(kPiece, inner_ - done);
        float* to = out + slice * inner_ + done;
        for (int64_t at = slice; at < taps_ * taken_; at += taken_) {
          indices_.for_each(frame, at, at + 1, [&](int64_t position) {
            scale_(at == slice ? to : terms.data(), x + position * inner_ + done,
                   frame.at<float>(weights_) + at, nullptr, count);
          });
          if (at != slice) add_(to, to, terms.data(), nullptr, count);
        }
      }
    }
  }

  Place source_;
  Place weights_;
  Place output_;
  Indices indices_;
  int64_t taps_;
  int64_t outer_;
  int64_t taken_;
  int64_t inner_;
  Loop scale_;
  Loop add_;
};

// One thread applies all the updates of a block in order, so repeated indices do not race.
class Scatter final : public Task {
 public:
  Scatter(Builder& builder, const Step& step)
      : updates_(builder.place(step.operands.back())),
        output_(builder.place(step.output)),
        indices_(builder, step.operands[step.operands.size() - 2], step.output.shape[1]),
        outer_(step.output.shape[0]),
        inner_(step.output.shape[2]),
        slice_bytes_(inner_ * item_size(step.output.dtype)) {
    const DType dtype = step.output.dtype;
    if (const auto op = step.attributes.combine) {
      combine_ = scalar::elementwise_loop(*op, computed_as(dtype));
    }
    if (is_narrow_float(dtype)) {
      widen_ = builder.kernels().cast_loop(dtype, DType::Float32);
      narrow_ = builder.kernels().cast_loop(DType::Float32, dtype);
    }
  }

  void run(const Frame& frame) const override {
    const int64_t count = indices_.count();
    const auto scatter = [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      with_slice_size(slice_bytes_, [&](auto bytes) {
        for (int64_t outer = begin; outer < end; ++outer) {
          std::byte* block = frame.at(output_) + outer * indices_.size() * bytes;
          const std::byte* start = frame.at(updates_) + outer * count * bytes;
          const bool replaces = combine_ == nullptr;
          indices_.for_each(frame, 0, count, [=, this, from = start](int64_t position) mutable {
            if (replaces) {
              std::memcpy(block + position * bytes, from, bytes);
            } else {
              merge(block + position * bytes, from);
            }
            from += bytes;
          });
        }
      });
    };
    frame.parallel_ranges(outer_, count * (8 + inner_), scatter);
  }

 private:
  void merge(std::byte* to, const std::byte* from) const {
    if (widen_ == nullptr) return combine_(to, to, from, nullptr, inner_);
    constexpr int64_t kPiece = 256;
    std::array<float, kPiece> old_values;
    std::array<float, kPiece> new_values;
    for (int64_t done = 0; done < inner_; done += kPiece) {
      const int64_t count = std::min(kPiece, inner_ - done);
      widen_(old_values.data(), to + 2 * done, nullptr, nullptr, count);
      widen_(new_values.data(), from + 2 * done, nullptr, nullptr, count);
      combine_(old_values.data(), old_values.data(), new_values.data(), nullptr, count);
      narrow_(to + 2 * done, old_values.data(), nullptr, nullptr, count);
    }
  }

  Place updates_;
  Place output_;
  Indices indices_;
  int64_t outer_;
  int64_t inner_;
  int64_t slice_bytes_;
  Loop combine_ = nullptr;
  Loop widen_ = nullptr;
  Loop narrow_ = nullptr;
};

}  // namespace

TaskPtr make_gather(Builder& builder, const Step& step) {
  if (step.op == Op::Resample) return std::make_unique<Resample>(builder, step);
  if (PackedGather::suits(step)) {
    if (auto slices = builder.sources().slices_of(step.operands[0])) {
      return std::make_unique<PackedGather>(builder, step, std::move(slices));
    }
  }
  return std::make_unique<Gather>(builder, step);
}

TaskPtr make_scatter(Builder& builder, const Step& step) {
  return std::make_unique<Scatter>(builder, step);
}

}  // namespace dmlx::cpu
