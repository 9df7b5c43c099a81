// Depthwise convolution and pooling, a vector of channels and a run of pixels at a time.
#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

constexpr int kRun = 7;  // sums in flight; with seven weights and an input they fill 16 registers

DMLX_INLINE bool is_below(int64_t index, int64_t size) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(size);
}

// Any window: one load for each tap of each pixel.
template <Op kOp>
struct AnyWindow {
  static constexpr Op kOperator = kOp;

  static DMLX_INLINE void add_row(Vec (&sums)[kRun], const WindowRow& w, const float* x,
                                  const float* weights, int64_t left, int64_t lanes) {
    for (int64_t tap = 0; tap < w.taps && left < w.width; ++tap, left += w.dilation) {
      const Vec weight = kOp == Op::Conv2d ? load_first(weights + tap * w.channels, lanes) : Vec{};
      DMLX_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const int64_t column = left + i * w.step;
        if (!is_below(column, w.width)) continue;
        const Vec value = load_first(x + column * w.channels, lanes);
        if constexpr (kOp == Op::MaxPool2d) {
          sums[i] = maximum(sums[i], value);
        } else {
          sums[i] += kOp == Op::Conv2d ? value * weight : value;
        }
      }
    }
  }
};

// A convolution of known width and step, which loads each input once for all the pixels under it.
template <int kTaps, int kStep>
struct FixedWindow {
  static constexpr Op kOperator = Op::Conv2d;
  static constexpr int kSpan = (kRun - 1) * kStep + kTaps;
  static constexpr int kEdge = kTaps / 2;  // the usual padding; only these columns need a check

  template <bool kInside>
  static DMLX_INLINE void add_columns(Vec (&sums)[kRun], const WindowRow& w, const float* x,
                                      const Vec (&taps)[kTaps], int64_t left, int64_t lanes) {
    auto address = reinterpret_cast<uintptr_t>(x) + left * w.channels * sizeof(float);
    _Pragma("GCC unroll 32") for (int j = 0; j < kSpan; ++j) {
      if ((kInside && j >= kEdge && j < kSpan - kEdge) || is_below(left + j, w.width)) {
        Vec value = load_first(reinterpret_cast<const float*>(address), lanes);
        keep_in_register(value);
        DMLX_UNROLL
        for (int i = 0; i < kRun; ++i) {
          if (j >= i * kStep && j < i * kStep + kTaps) sums[i] += value * taps[j - i * kStep];
        }
      }
      address += w.channels * sizeof(float);
      keep_stepping(address);
    }
  }

  static DMLX_INLINE void add_row(Vec (&sums)[kRun], const WindowRow& w, const float* x,
                                  const float* weights, int64_t left, int64_t lanes) {
    Vec taps[kTaps];
    DMLX_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) taps[tap] = load_first(weights + tap * w.channels, lanes);
    if (left + kEdge >= 0 && left + kSpan - kEdge <= w.width) {
      add_columns<true>(sums, w, x, taps, left, lanes);
    } else {
      keep_stepping(left);
      add_columns<false>(sums, w, x, taps, left, lanes);
    }
  }
};

template <class Window>
DMLX_INLINE void slide_run(const WindowRow& w, int64_t first, int64_t channel, int64_t lanes) {
  constexpr Op kOp = Window::kOperator;
  const Vec start = kOp == Op::MaxPool2d ? splat(-kInfinity) : bias_of(w.finish, channel, lanes);
  Vec sums[kRun];
  DMLX_UNROLL
  for (Vec& sum : sums) sum = start;
  for (int64_t row = 0; row < w.rows; ++row) {
    const float* weights =
        kOp == Op::Conv2d ? w.weights + row * w.taps * w.channels + channel : nullptr;
    Window::add_row(sums, w, w.x + row * w.x_stride + channel, weights, first * w.step - w.pad,
                    lanes);
  }
  // Without a residual, which is rare here, clamping is cheaper than asking whether to.
  const bool plain = w.finish.residual == nullptr && first + kRun <= w.out_width;
  float* out = w.out + first * w.channels + channel;
  const auto store_each = [&](int64_t count, const auto& last_step) DMLX_LAMBDA {
    DMLX_UNROLL
    for (int i = 0; i < kRun; ++i, out += w.channels) {
      if (i >= count) break;
      keep_stepping(out);
      store_first(out, kOp == Op::AveragePool2d ? sums[i] / w.divisor : last_step(i), lanes);
    }
  };
  if (kOp != Op::Conv2d) {
    store_each(w.out_width - first, [&](int i) DMLX_LAMBDA { return sums[i]; });
  } else if (plain) {
    store_each(kRun, [&](int i) DMLX_LAMBDA { return clamped(sums[i], w.finish); });
  } else {
    store_each(w.out_width - first, [&](int i) DMLX_LAMBDA {
      return finished(sums[i], w.finish, first + i, channel, lanes);
    });
  }
}

template <class Window>
DMLX_INLINE void slide(const WindowRow& given, int64_t channel, int64_t end, int64_t lanes) {
  const WindowRow w = given;  // a local, which the stores cannot alias
  for (int64_t first = 0; first < w.out_width; first += kRun) {
    for (int64_t c = channel; c < end; c += kLanes) slide_run<Window>(w, first, c, lanes);
  }
}

template <class Window>
void slide_row(const WindowRow& w) {
  const int64_t whole = w.channels / kLanes * kLanes;
  slide<Window>(w, 0, whole, kLanes);
  if (whole == w.channels) return;
  slide<AnyWindow<Window::kOperator>>(w, whole, w.channels, w.channels - whole);
}

void depthwise(const WindowRow& w) {
  const auto is = [&](int taps, int step) {
    return w.taps == taps && w.step == step && w.dilation == 1;
  };
  if (is(3, 1)) return slide_row<FixedWindow<3, 1>>(w);
  if (is(3, 2)) return slide_row<FixedWindow<3, 2>>(w);
  if (is(5, 1)) return slide_row<FixedWindow<5, 1>>(w);
  if (is(7, 1)) return slide_row<FixedWindow<7, 1>>(w);
  slide_row<AnyWindow<Op::Conv2d>>(w);
}

}  // namespace

void add_window(Kernels& table) {
  table.depthwise = depthwise;
  table.max_pool = slide_row<AnyWindow<Op::MaxPool2d>>;
  table.average_pool = slide_row<AnyWindow<Op::AveragePool2d>>;
}

}  // namespace dmlx::cpu::DMLX_ISA
