#include "backends/cpu/kernels/requantize.h"

#include "backends/cpu/kernels/bytes.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

enum class Mode : uint8_t { Integers, Floats, Bytes, ScaledBytes };  // the last has no other step

// Kept from a fused multiply-add, a product rounds as the graph has it.
DMLX_INLINE Vec times(Vec a, Vec b) {
  Vec product = a * b;
  keep_in_register(product);
  return product;
}

DMLX_INLINE Vec to_floats(Ints x) { return __builtin_convertvector(x, Vec); }

// A zero is positive, as if it had been a byte.
DMLX_INLINE Vec nearest_level(Vec x) { return x + 0x1.8p23F - 0x1.8p23F; }

// Narrowing to bytes saturates, which serves as their usual lower bound.
DMLX_INLINE bool needs_clamp(const Requantization& finish) {
  if (finish.output_type == DType::Int32) return false;
  if (finish.output_type == DType::Float32) {
    return finish.last.low > -kInfinity || finish.last.high < kInfinity;
  }
  const int32_t lowest = finish.output_type == DType::Int8 ? -128 : 0;
  return finish.last.low > static_cast<float>(lowest - finish.zero);
}

// One row of a panel at a time, with what its columns share held in registers.
template <int kVectors, Mode kMode>
class Finisher {
 public:
  DMLX_INLINE Finisher(const Requantization& finish, int64_t column, int64_t columns)
      : f_(finish),
        columns_(columns),
        clamps_(needs_clamp(finish)),
        grid_(quotient_of(finish.grid)),
        last_(quotient_of(finish.last)) {
    for_each([&](int j) DMLX_LAMBDA {
      const int64_t at = column + j * kLanes;
      factors_[j] = f_.factors ? load_first(f_.factors + at, lanes(j)) : splat(f_.factor);
      biases_[j] = f_.bias ? load_first(f_.bias + at, lanes(j)) : Vec{};
    });
  }

  DMLX_INLINE void finish(const Bits* sums, int64_t row, int64_t column) const {
    Vec x[kVectors];
    for_each([&](int j) DMLX_LAMBDA {
      x[j] = kMode == Mode::Integers ? bit_cast<Vec>(sums[j])
                                     : times(to_floats(bit_cast<Ints>(sums[j])), factors_[j]);
    });
    if (f_.bias != nullptr) for_each([&](int j) DMLX_LAMBDA { x[j] += biases_[j]; });
    if (kMode == Mode::Floats || kMode == Mode::Bytes) {
      if (f_.regrids) regrid(x);
      if (f_.residual != nullptr) add_residual(x, row * f_.residual_stride + column);
    }
    if (kMode == Mode::Bytes) {
      last_.apply(x);
    } else if (clamps_) {
      clamp(x, f_.last);
    } else if (kMode == Mode::ScaledBytes) {
      for_each([&](int j) DMLX_LAMBDA { x[j] = at_most(x[j], splat(f_.last.high)); });
    }
    const int64_t at = row * f_.output_stride + column;
    if (kMode == Mode::Integers || kMode == Mode::Floats) {
      for_each([&](int j) DMLX_LAMBDA {
        store_first(static_cast<float*>(f_.output) + at + j * kLanes, x[j], lanes(j));
      });
    } else {
      store_first_bytes(static_cast<uint8_t*>(f_.output) + at,
                        to_levels(x, f_.zero, f_.output_type == DType::Int8), columns_);
    }
  }

 private:
  template <class Visit>
  static DMLX_INLINE void for_each(const Visit& visit) {
    DMLX_UNROLL
    for (int j = 0; j < kVectors; ++j) visit(j);
  }

  DMLX_INLINE int64_t lanes(int j) const {
    return j + 1 < kVectors ? kLanes : columns_ - j * kLanes;
  }

  static DMLX_INLINE Quotient quotient_of(const Rounding& rounding) {
    return {rounding.divisor, rounding.low, rounding.high};
  }

  // Rounding may follow this, as its bounds are whole.
  static DMLX_INLINE void clamp(Vec (&x)[kVectors], const Rounding& bounds) {
    for_each([&](int j) DMLX_LAMBDA {
      x[j] = at_most(at_least(x[j], splat(bounds.low)), splat(bounds.high));
    });
  }

  DMLX_INLINE void regrid(Vec (&x)[kVectors]) const {
    grid_.apply(x);
    for_each([&](int j) DMLX_LAMBDA { x[j] = times(nearest_level(x[j]), splat(f_.grid_scale)); });
  }

  DMLX_INLINE void add_residual(Vec (&x)[kVectors], int64_t at) const {
    const auto add_bytes = [&](const auto* from) DMLX_LAMBDA {
      for_each([&](int j) DMLX_LAMBDA {
        const Ints levels = load_bytes(from + at + j * kLanes, lanes(j)) - f_.residual_zero;
        x[j] += times(to_floats(levels), splat(f_.residual_scale));
      });
    };
    if (f_.residual_type == DType::UInt8)
      return add_bytes(static_cast<const uint8_t*>(f_.residual));
    if (f_.residual_type == DType::Int8) return add_bytes(static_cast<const int8_t*>(f_.residual));
    for_each([&](int j) DMLX_LAMBDA {
      x[j] += load_first(static_cast<const float*>(f_.residual) + at + j * kLanes, lanes(j));
    });
  }

  const Requantization f_;  // a copy, which the stores cannot alias
  int64_t columns_;
  bool clamps_;
  Quotient grid_;
  Quotient last_;
  Vec factors_[kVectors];
  Vec biases_[kVectors];
};

template <int kVectors, Mode kMode>
void finish_rows(const Sums& sums, const Requantization& finish, int64_t row, int64_t rows,
                 int64_t column, int64_t columns) {
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * kLanes) {
      return finish_rows<kVectors - 1, kMode>(sums, finish, row, rows, column, columns);
    }
  }
  const Finisher<kVectors, kMode> finisher(finish, column, columns);
  for (int64_t i = 0; i < rows; ++i) finisher.finish(sums.values[i], row + i, column);
}

}  // namespace

void requantize(const Sums& sums, const Requantization& finish, int64_t row, int64_t rows,
                int64_t column, int64_t columns) {
  const bool only_scales =
      !finish.regrids && finish.residual == nullptr && finish.last.divisor == 1;
  const auto kernel =
      finish.output_type == DType::Int32     ? finish_rows<kPanelVectors, Mode::Integers>
      : finish.output_type == DType::Float32 ? finish_rows<kPanelVectors, Mode::Floats>
      : only_scales                          ? finish_rows<kPanelVectors, Mode::ScaledBytes>
                                             : finish_rows<kPanelVectors, Mode::Bytes>;
  kernel(sums, finish, row, rows, column, columns);
}

}  // namespace dmlx::cpu::DMLX_ISA
