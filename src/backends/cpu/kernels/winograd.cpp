// The data transforms of Winograd's F(m x m, 3 x 3), each applied down the columns of a tile and
// then along its rows. The input's point for one of kWinogradPlaces takes the coefficients of the
// monic polynomial whose roots are the other places. ../winograd.cpp transforms the weights.
#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

constexpr float kInner = kWinogradPlaces[2][1];
constexpr float kOuter = kWinogradPlaces[2][3];
constexpr float kInner2 = kInner * kInner;
constexpr float kOuter2 = kOuter * kOuter;

DMLX_INLINE void to_points(const Vec (&d)[4], Vec (&p)[4]) {
  p[0] = d[2] - d[0];
  p[1] = d[1] + d[2];
  p[2] = d[2] - d[1];
  p[3] = d[3] - d[1];
}

DMLX_INLINE void to_points(const Vec (&d)[5], Vec (&p)[5]) {
  p[3] = d[3] - d[1];
  p[0] = 2 * (d[0] - d[2]) + p[3];
  p[1] = d[3] - d[2] - 2 * d[1];
  p[2] = d[3] - 3 * d[2] + 2 * d[1];
  p[4] = d[4] - d[2] - 2 * p[3];
}

DMLX_INLINE void to_points(const Vec (&d)[6], Vec (&p)[6]) {
  const Vec even = d[4] - kOuter2 * d[2];
  const Vec odd = d[3] - kOuter2 * d[1];
  const Vec outer_even = d[4] - kInner2 * d[2];
  const Vec outer_odd = d[3] - kInner2 * d[1];
  p[0] = even - kInner2 * (d[2] - kOuter2 * d[0]);
  p[1] = even + kInner * odd;
  p[2] = even - kInner * odd;
  p[3] = outer_even + kOuter * outer_odd;
  p[4] = outer_even - kOuter * outer_odd;
  p[5] = d[5] - kOuter2 * d[3] - kInner2 * odd;
}

DMLX_INLINE void from_points(const Vec (&p)[4], Vec (&y)[2]) {
  y[0] = p[0] + p[1] + p[2];
  y[1] = p[1] - p[2] + p[3];
}

DMLX_INLINE void from_points(const Vec (&p)[5], Vec (&y)[3]) {
  const Vec sum = p[1] + p[2];
  y[0] = p[0] + sum + p[3];
  y[1] = p[1] - p[2] + 2 * p[3];
  y[2] = sum + 4 * p[3] + p[4];
}

DMLX_INLINE void from_points(const Vec (&p)[6], Vec (&y)[4]) {
  const Vec sum = p[1] + p[2];
  const Vec difference = p[1] - p[2];
  const Vec outer_sum = p[3] + p[4];
  const Vec outer_difference = p[3] - p[4];
  y[0] = p[0] + sum + outer_sum;
  y[1] = kInner * difference + kOuter * outer_difference;
  y[2] = kInner2 * sum + kOuter2 * outer_sum;
  y[3] = p[5] + kInner2 * kInner * difference + kOuter2 * kOuter * outer_difference;
}

// The transpose of the one above.
DMLX_INLINE void to_points(const Vec (&y)[4], Vec (&p)[6]) {
  const Vec even = y[0] + kInner2 * y[2];
  const Vec odd = y[1] + kInner2 * y[3];
  const Vec outer_even = y[0] + kOuter2 * y[2];
  const Vec outer_odd = y[1] + kOuter2 * y[3];
  p[0] = y[0];
  p[1] = even + kInner * odd;
  p[2] = even - kInner * odd;
  p[3] = outer_even + kOuter * outer_odd;
  p[4] = outer_even - kOuter * outer_odd;
  p[5] = y[3];
}

DMLX_INLINE bool is_inside(const WinogradTile& t, int64_t row, int64_t column) {
  return row >= t.first.row && row < t.end.row && column >= t.first.column && column < t.end.column;
}

DMLX_INLINE float* pixel(const WinogradTile& t, int64_t row, int64_t column) {
  return t.image + (t.offset + row * t.strides.row + column * t.strides.column);
}

template <int kPixels, int kSide, bool kWhole>
DMLX_INLINE void transform_input(const WinogradTile& t, int64_t channel, int64_t lanes) {
  Vec halfway[kPixels][kSide];
  for (int j = 0; j < kPixels; ++j) {
    Vec column[kPixels];
    DMLX_UNROLL
    for (int i = 0; i < kPixels; ++i) {
      column[i] =
          kWhole || is_inside(t, i, j) ? load_first(pixel(t, i, j) + channel, lanes) : Vec{};
    }
    to_points(column, halfway[j]);
  }
  float* out = t.points + channel;
  for (int i = 0; i < kSide; ++i) {
    Vec row[kPixels];
    Vec points[kSide];
    DMLX_UNROLL
    for (int j = 0; j < kPixels; ++j) row[j] = halfway[j][i];
    to_points(row, points);
    DMLX_UNROLL
    for (int j = 0; j < kSide; ++j, out += t.point_stride) store(out, points[j]);
  }
}

template <int kPixels, int kSide = kPixels>
void to_winograd(const WinogradTile& given) {
  const WinogradTile t = given;  // a local, which the stores cannot alias
  int64_t channel = 0;
  if (is_inside(t, 0, 0) && is_inside(t, kPixels - 1, kPixels - 1)) {
    for (; channel + kLanes <= t.channels; channel += kLanes) {
      transform_input<kPixels, kSide, true>(t, channel, kLanes);
    }
  }
  for (; channel < t.channels; channel += kLanes) {
    transform_input<kPixels, kSide, false>(t, channel, least(kLanes, t.channels - channel));
  }
}

template <int kOutputs>
void from_winograd(const WinogradTile& given) {
  constexpr int kSide = kOutputs + 2;
  const WinogradTile t = given;
  for_each_vector(t.channels, [&](int64_t channel, int64_t lanes) DMLX_LAMBDA {
    Vec halfway[kSide][kOutputs];
    const float* in = t.points + channel;
    for (int i = 0; i < kSide; ++i) {
      Vec row[kSide];
      DMLX_UNROLL
      for (int j = 0; j < kSide; ++j, in += t.point_stride) row[j] = load(in);
      from_points(row, halfway[i]);
    }
    const Vec bias = bias_of(t.finish, channel, lanes);
    for (int j = 0; j < t.end.column; ++j) {
      Vec column[kSide];
      Vec values[kOutputs];
      DMLX_UNROLL
      for (int i = 0; i < kSide; ++i) column[i] = halfway[i][j];
      from_points(column, values);
      DMLX_UNROLL
      for (int i = 0; i < kOutputs; ++i) {
        if (i >= t.end.row) break;
        const Vec value = finished(values[i] + bias, t.finish, i * t.width + j, channel, lanes);
        store_first(pixel(t, i, j) + channel, value, lanes);
      }
    }
  });
}

}  // namespace

void add_winograd(Kernels& table) {
  table.to_winograd[2] = to_winograd<4>;
  table.to_winograd[3] = to_winograd<5>;
  table.to_winograd[4] = to_winograd<6>;
  table.from_winograd[2] = from_winograd<2>;
  table.from_winograd[3] = from_winograd<3>;
  table.from_winograd[4] = from_winograd<4>;
  table.spread_winograd = to_winograd<4, 6>;
}

}  // namespace dmlx::cpu::DMLX_ISA
