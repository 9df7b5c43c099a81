// Pooling, and convolution that is depthwise or has small groups, a vector of channels and a run of
// pixels at a time.
#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

constexpr int kRun = 7;  // sums in flight; with seven weights and an input they fill 16 registers

DMLX_INLINE bool is_below(int64_t index, int64_t size) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(size);
}

// How a vector of input channels is read. Each lane of a depthwise window sees only its own.
struct OwnChannel {
  static DMLX_INLINE int64_t turns(const WindowRow& /*w*/) { return 1; }
  DMLX_INLINE OwnChannel(int64_t /*turn*/, int64_t lanes) : lanes(lanes) {}
  DMLX_INLINE Vec operator()(const float* x) const { return load_first(x, lanes); }

  int64_t lanes;
};

// Each lane sees the channels of its group in turn. Block diagonal weights would be simpler, but
// their zeros would carry a NaN from one group to the next.
struct GroupChannel {
  static DMLX_INLINE int64_t turns(const WindowRow& w) { return w.group; }
  DMLX_INLINE GroupChannel(int64_t turn, int64_t lanes)
      : lanes(lanes), order(lane_numbers() ^ static_cast<int32_t>(turn)) {}
  DMLX_INLINE Vec operator()(const float* x) const { return permuted(load_first(x, lanes), order); }

  int64_t lanes;
  Ints order;
};

// Any window: one load for each tap of each pixel.
template <Op kOp, class Reader = OwnChannel>
struct AnyWindow {
  static constexpr Op kOperator = kOp;
  using Read = Reader;

  static DMLX_INLINE void add_row(Vec (&sums)[kRun], const WindowRow& w, const float* x,
                                  const float* weights, int64_t left, const Read& read) {
    for (int64_t tap = 0; tap < w.taps && left < w.width; ++tap, left += w.dilation) {
      const Vec weight =
          kOp == Op::Conv2d ? load_first(weights + tap * w.channels, read.lanes) : Vec{};
      DMLX_UNROLL
      for (int i = 0; i < kRun; ++i) {
        const int64_t column = left + i * w.step;
        if (!is_below(column, w.width)) continue;
        const Vec value = read(x + column * w.channels);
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
template <int kTaps, int kStep, class Reader = OwnChannel>
struct FixedWindow {
  static constexpr Op kOperator = Op::Conv2d;
  using Read = Reader;
  static constexpr int kSpan = (kRun - 1) * kStep + kTaps;
  static constexpr int kEdge = kTaps / 2;  // the usual padding; only these columns need a check

  template <bool kInside>
  static DMLX_INLINE void add_columns(Vec (&sums)[kRun], const WindowRow& w, const float* x,
                                      const Vec (&taps)[kTaps], int64_t left, const Read& read) {
    auto address = reinterpret_cast<uintptr_t>(x) + left * w.channels * sizeof(float);
    _Pragma("GCC unroll 32") for (int j = 0; j < kSpan; ++j) {
      if ((kInside && j >= kEdge && j < kSpan - kEdge) || is_below(left + j, w.width)) {
        Vec value = read(reinterpret_cast<const float*>(address));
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
                                  const float* weights, int64_t left, const Read& read) {
    Vec taps[kTaps];
    DMLX_UNROLL
    for (int tap = 0; tap < kTaps; ++tap)
      taps[tap] = load_first(weights + tap * w.channels, read.lanes);
    if (left + kEdge >= 0 && left + kSpan - kEdge <= w.width) {
      add_columns<true>(sums, w, x, taps, left, read);
    } else {
      keep_stepping(left);
      add_columns<false>(sums, w, x, taps, left, read);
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
  const int64_t turns = Window::Read::turns(w);
  for (int64_t row = 0; row < w.rows; ++row) {
    for (int64_t turn = 0; turn < turns; ++turn) {
      const int64_t line = (row * turns + turn) * w.taps * w.channels;
      Window::add_row(sums, w, w.x + row * w.x_stride + channel,
                      kOp == Op::Conv2d ? w.weights + line + channel : nullptr,
                      first * w.step - w.pad, {turn, lanes});
    }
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
  slide<AnyWindow<Window::kOperator, typename Window::Read>>(w, whole, w.channels,
                                                             w.channels - whole);
}

void depthwise(const WindowRow& w) {
  const auto is = [&](int taps, int step) {
    return w.taps == taps && w.step == step && w.dilation == 1;
  };
  if (w.group > 1) {
    if (is(3, 1)) return slide_row<FixedWindow<3, 1, GroupChannel>>(w);
    if (is(3, 2)) return slide_row<FixedWindow<3, 2, GroupChannel>>(w);
    return slide_row<AnyWindow<Op::Conv2d, GroupChannel>>(w);
  }
  if (is(3, 1)) return slide_row<FixedWindow<3, 1>>(w);
  if (is(3, 2)) return slide_row<FixedWindow<3, 2>>(w);
  if (is(5, 1)) return slide_row<FixedWindow<5, 1>>(w);
  if (is(5, 2)) return slide_row<FixedWindow<5, 2>>(w);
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
