// Holds every family of vector kernels to plain double-precision loops. It needs neither Python nor
// the rest of the core, so that scripts/test-neon.sh can run it under an emulator.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

#include "backends/cpu/kernels/kernels.h"

namespace dmlx::cpu {
namespace {

using Floats = std::vector<float>;

const Kernels& table() { return baseline::kernels(); }
int checks = 0;
int failures = 0;

void expect(const char* what, double actual, double expected, double tolerance) {
  ++checks;
  if (std::abs(actual - expected) <= tolerance) return;
  if (++failures <= 20) std::printf("%s: %.9g, expected %.9g\n", what, actual, expected);
}

// Multiples of 1/32 below 4, which both 16-bit floats hold exactly.
Floats random_floats(int64_t count) {
  static uint32_t state = 1;
  Floats values(count);
  for (float& value : values) {
    state = state * 1664525 + 1013904223;
    value = static_cast<float>(state >> 24) / 32 - 4;
  }
  return values;
}

Floats apply(Loop loop, const Floats& a, const Floats& b) {
  Floats out(a.size());
  loop(out.data(), a.data(), b.data(), nullptr, std::ssize(a));
  return out;
}

void check_function(Op op, const char* name, double (*reference)(double), float low, float high) {
  Floats x(4001);
  for (int i = 0; i < 4001; ++i) x[i] = low + (high - low) * static_cast<float>(i) / 4000;
  const Floats y = apply(table().float_loop(op, Uniform::Neither), x, x);
  for (int i = 0; i < 4001; ++i) {
    expect(name, y[i], reference(x[i]), std::abs(reference(x[i])) * (op == Op::Gelu ? 2e-6 : 4e-7));
  }
}

void check_elementwise() {
  check_function(Op::Exp, "exp", std::exp, -87, 88);
  check_function(Op::Expm1, "expm1", std::expm1, -3, 3);
  check_function(Op::Log, "log", std::log, 1e-3F, 50);
  check_function(Op::Log1p, "log1p", std::log1p, -0.9F, 5);
  check_function(Op::Sin, "sin", std::sin, -1e5F, 1e5F);
  check_function(Op::Cos, "cos", std::cos, -100, 100);
  check_function(Op::Tanh, "tanh", std::tanh, -12, 12);
  check_function(Op::Erf, "erf", std::erf, -5, 5);
  check_function(Op::Sqrt, "sqrt", std::sqrt, 0, 9);
  check_function(Op::Floor, "floor", std::floor, -9, 9);
  check_function(Op::Rint, "rint", std::rint, -10, 10);
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  const auto gelu = [](double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; };
  check_function(Op::Sigmoid, "sigmoid", sigmoid, -80, 30);
  check_function(Op::Gelu, "gelu", gelu, -4, 30);

  const Floats a = random_floats(103);
  const Floats b = random_floats(103);
  std::vector<uint8_t> less(103);
  Floats least(103);
  table().float_loop(Op::Less, Uniform::Neither)(less.data(), a.data(), b.data(), nullptr, 103);
  table().float_loop(Op::Where, Uniform::Neither)(least.data(), less.data(), a.data(), b.data(),
                                                  103);
  const Floats most = apply(table().float_loop(Op::Maximum, Uniform::Second), a, b);
  for (int i = 0; i < 103; ++i) {
    expect("where", least[i], std::min(a[i], b[i]), 0);
    expect("maximum", most[i], std::max(a[i], b[0]), 0);
  }
}

void check_transpose() {
  const Floats x = random_floats(143);
  Floats y(143);
  table().copy(y.data(), {13, 1}, x.data(), {1, 11}, 11, 13, 4);
  for (int i = 0; i < 143; ++i) expect("transpose", y[i], x[i % 13 * 11 + i / 13], 0);
}

double dot(const float* a, const float* b, int64_t b_stride, int64_t count) {
  double sum = 0;
  for (int64_t k = 0; k < count; ++k) sum += double{a[k]} * b[k * b_stride];
  return sum;
}

// The sums are exact: they are small multiples of 1/1024.
void check_panel(int64_t rows, int64_t columns, DType type) {
  constexpr int64_t kDepth = 23;
  const int64_t lanes = table().lanes;
  const int64_t width =
      type == DType::Float32 ? (columns + lanes - 1) / lanes * lanes : table().panel;
  const Floats a = random_floats(rows * kDepth);
  const Floats b = random_floats(kDepth * width);
  const Floats stored =
      type == DType::Float32 ? b : apply(table().cast_loop(DType::Float32, type), b, b);
  const Floats extra = random_floats(rows * columns);
  Floats c(rows * columns);
  const Finish finish = {{b.data(), nullptr}, extra.data(), columns, true, -20, 30};
  table().multiply({rows, columns, a.data(), kDepth, nullptr, kDepth, 1, 0, stored.data(), width,
                    type, c.data(), columns, false, finish, nullptr, 0});
  for (int64_t i = 0; i < rows * columns; ++i) {
    const double sum = dot(&a[i / columns * kDepth], &b[i % columns], width, kDepth);
    expect("multiply", c[i], std::clamp(sum + b[i % columns] + extra[i], -20.0, 30.0), 0);
  }
}

void check_products() {
  for (const DType type : {DType::Float32, DType::Float16, DType::BFloat16}) {
    for (int64_t rows = 1; rows <= 13; ++rows) {
      for (int64_t columns = 1; columns <= table().panel; ++columns)
        check_panel(rows, columns, type);
    }
  }
  constexpr int64_t kSize = 19;
  const Floats a = random_floats(kSize * kSize);
  const Floats b = random_floats(kSize * kSize);
  const std::vector<double> wide_a(a.begin(), a.end());
  const std::vector<double> wide_b(b.begin(), b.end());
  Floats dots(a.size());
  Floats sums(a.size());
  std::vector<double> wide(a.size());
  table().dot_columns({a.data(), kSize, kSize, b.data(), kSize, kSize, kSize, dots.data(), kSize});
  table().combine_rows({a.data(), kSize, kSize, b.data(), kSize, kSize, kSize, sums.data(), kSize});
  table().product_loop(DType::Float64)({kSize,
                                        kSize,
                                        kSize,
                                        wide_a.data(),
                                        {kSize, 1},
                                        wide_b.data(),
                                        {kSize, 1},
                                        wide.data(),
                                        kSize});
  for (int64_t i = 0; i < kSize * kSize; ++i) {
    const float* row = &a[i / kSize * kSize];
    expect("dot_columns", dots[i], dot(row, &b[i % kSize * kSize], 1, kSize), 0);
    expect("combine_rows", sums[i], dot(row, &b[i % kSize], kSize, kSize), 0);
    expect("float64 product", wide[i], dot(row, &b[i % kSize], kSize, kSize), 0);
  }
}

void check_axis(int64_t columns) {
  constexpr int64_t kLength = 301;
  const Floats x = random_floats(kLength * columns);
  Floats sums(columns);
  Floats peaks(columns);
  Floats shares(x.size());
  table().axis_loop(Op::ReduceSum)(sums.data(), x.data(), kLength, columns, columns);
  table().axis_loop(Op::ReduceMax)(peaks.data(), x.data(), kLength, columns, columns);
  table().axis_loop(Op::Softmax)(shares.data(), x.data(), kLength, columns, columns);
  for (int64_t j = 0; j < columns; ++j) {
    double sum = 0;
    double total = 0;
    float peak = x[j];
    for (int64_t i = j; i < kLength * columns; i += columns) {
      sum += x[i];
      total += std::exp(double{x[i]});
      peak = std::max(peak, x[i]);
    }
    expect("sum", sums[j], sum, 0);
    expect("max", peaks[j], peak, 0);
    expect("softmax", shares[j] * total / std::exp(double{x[j]}), 1, 1e-6);
  }
}

void check_rows() {
  const Floats x = random_floats(77);
  Floats normed(77);
  Floats weights = x;
  RunningSoftmax state = {-INFINITY, 0};
  table().normalize(normed.data(), x.data(), 77, 0, false);
  table().weigh_scores(weights.data(), 77, 2, x.data(), state);
  const double peak = *std::max_element(x.begin(), x.end());
  for (int i = 0; i < 77; ++i) {
    expect("norm", normed[i], x[i] / std::sqrt(dot(x.data(), x.data(), 1, 77) / 77), 1e-6);
    expect("scores", weights[i], std::exp(3 * (x[i] - peak)), 1e-6);
  }
}

void check_window(int64_t taps, int64_t step) {
  constexpr int64_t kWidth = 40;
  constexpr int64_t kChannels = 7;
  const Floats x = random_floats(kWidth * kChannels);
  const Floats weights = random_floats(taps * kChannels);
  Floats sums(kWidth / step * kChannels);
  Floats peaks(sums.size());
  const Finish none = {{}, nullptr, 0, false, -INFINITY, INFINITY};
  WindowRow row = {x.data(),       0, 1, kWidth,      kChannels,     taps, step, 1, taps / 2,
                   weights.data(), 1, 1, sums.data(), kWidth / step, none};
  table().depthwise(row);
  row.out = peaks.data();
  table().max_pool(row);
  for (int64_t i = 0; i < std::ssize(sums); ++i) {
    float sum = 0;
    float peak = -INFINITY;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t column = i / kChannels * step + tap - taps / 2;
      if (column < 0 || column >= kWidth) continue;
      sum += x[column * kChannels + i % kChannels] * weights[tap * kChannels + i % kChannels];
      peak = std::max(peak, x[column * kChannels + i % kChannels]);
    }
    expect("depthwise", sums[i], sum, 0);
    expect("max pool", peaks[i], peak, 0);
  }
}

// The filter (0, 1, 0) gives back the middle of the tile.
void check_winograd(int64_t outputs) {
  constexpr int64_t kChannels = 6;
  const int64_t side = outputs + 2;
  const float* places = kWinogradPlaces[outputs - 2];
  Floats centre(side);
  for (int64_t i = 0; i <= outputs; ++i) {
    centre[i] = places[i];
    for (int64_t j = 0; j <= outputs; ++j) centre[i] /= i == j ? 1 : places[i] - places[j];
  }
  Floats x = random_floats(side * side * kChannels);
  Floats y(x.size());
  Floats points(side * side * 16);
  WinogradTile tile = {kChannels, points.data(), 16, x.data(), 0, {side * kChannels, kChannels},
                       {0, 0},    {side, side},  {}, side};
  table().to_winograd[outputs](tile);
  for (int64_t i = 0; i < std::ssize(points); ++i)
    points[i] *= centre[i / 16 / side] * centre[i / 16 % side];
  tile.image = y.data();
  tile.end = {outputs, outputs};
  table().from_winograd[outputs](tile);
  for (int64_t i = 0; i < outputs * side * kChannels; ++i) {
    if (i / kChannels % side < outputs)
      expect("winograd", y[i], x[i + (side + 1) * kChannels], 2e-5);
  }
}

// The same numbers serve as keys and as values.
void check_cache(DType type) {
  constexpr int64_t kRows = 7;
  constexpr int64_t kSize = 23;  // of the cache, both ways
  constexpr int64_t kStride = 24;
  const Floats a = random_floats(kRows * kSize);
  const Floats cache = random_floats(kSize * kSize);
  Floats stored = cache;
  if (const Loop narrow = table().cast_loop(DType::Float32, type)) {
    narrow(stored.data(), cache.data(), nullptr, nullptr, kSize * kSize);
  }
  for (const bool scores : {true, false}) {
    Floats c(kRows * kStride);
    const auto kernel = scores ? table().score_keys : table().mix_values;
    kernel({a.data(), kSize, kRows, stored.data(), type, kSize, kSize, kSize, c.data(), kStride});
    for (int64_t i = 0; i < kRows * kSize; ++i) {
      const int64_t row = i / kSize;
      const int64_t column = i % kSize;
      double sum = 0;
      for (int64_t k = 0; k < kSize; ++k) {
        sum += a[row * kSize + k] * cache[scores ? column * kSize + k : k * kSize + column];
      }
      expect(scores ? "score_keys" : "mix_values", c[row * kStride + column], sum, 0);
    }
  }
}

bool check_all() {
  check_elementwise();
  check_transpose();
  check_products();
  check_axis(1);
  check_axis(7);
  check_rows();
  for (const DType type : {DType::Float32, DType::Float16, DType::BFloat16}) check_cache(type);
  for (const int64_t taps : {3, 4, 5, 7}) {
    check_window(taps, 1);
    check_window(taps, 2);
  }
  for (const int64_t outputs : {2, 3, 4}) check_winograd(outputs);
  std::printf("%s: %d of %d checks failed\n", table().name, failures, checks);
  return failures == 0;
}

}  // namespace
}  // namespace dmlx::cpu

int main() { return dmlx::cpu::check_all() ? 0 : 1; }
