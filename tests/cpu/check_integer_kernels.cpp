// Holds the 8-bit kernels to plain integer loops, with and without dot products. Like
// check_kernels.cpp it stands alone, so that scripts/test-neon.sh can run it under an emulator.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

#include "backends/cpu/kernels/integer.h"

namespace dmlx::cpu {
namespace {

constexpr int64_t kRoom = 256;  // what a kernel may read or write past the end
constexpr int32_t kZero = 77;   // of the activations, as the kernels see them

int checks = 0;
int failures = 0;

void expect(const char* what, int64_t actual, int64_t expected) {
  ++checks;
  if (actual != expected && ++failures <= 20) {
    std::printf("%s: %ld, expected %ld\n", what, actual, expected);
  }
}

// Half of them are extreme as signed or as unsigned bytes.
template <class T>
std::vector<T> random_bytes(int64_t count) {
  static uint32_t state = 1;
  constexpr uint8_t kExtremes[] = {0, 127, 128, 255};
  std::vector<T> values(count + kRoom);
  for (T& value : values) {
    state = state * 1664525 + 1013904223;
    value = static_cast<T>((state >> 16 & 1) != 0 ? kExtremes[state >> 30] : state >> 24);
  }
  return values;
}

int32_t centred(const IntegerKernels& kernels, uint8_t stored, bool flips) {
  const auto bits = static_cast<uint8_t>(flips ? stored ^ 0x80 : stored);
  return (kernels.takes_signed ? int32_t{static_cast<int8_t>(bits)} : int32_t{bits}) - kZero;
}

// `run` computes the sums that are `expected`, and finishes them as it is told.
template <class Run>
void check_results(const char* what, const std::vector<int32_t>& expected, int64_t columns,
                   const Run& run) {
  const int64_t count = std::ssize(expected);
  std::vector<int32_t> sums(count);
  Requantization finish = {};
  finish.output_type = DType::Int32;
  finish.output = sums.data();
  finish.output_stride = columns;
  run(finish);
  for (int64_t i = 0; i < count; ++i) expect(what, sums[i], expected[i]);

  const std::vector<uint8_t> residual = random_bytes<uint8_t>(count);
  std::vector<int8_t> levels(count);
  finish.factor = 0x1p-10F;
  finish.regrids = true;
  finish.grid = {1, -100, 155};
  finish.grid_scale = 0.75;
  finish.residual = residual.data();
  finish.residual_type = DType::UInt8;
  finish.residual_stride = columns;
  finish.residual_zero = 130;
  finish.residual_scale = 0.5;
  finish.last = {1.5, -108, 147};
  finish.zero = -20;
  finish.output_type = DType::Int8;
  finish.output = levels.data();
  run(finish);
  for (int64_t i = 0; i < count; ++i) {
    const double own = std::clamp(std::rint(static_cast<float>(expected[i]) / 1024.0), -100., 155.);
    const double total = std::rint((own * 0.75 + (residual[i] - 130) * 0.5) / 1.5);
    expect("requantised", levels[i], std::clamp<int64_t>(std::lrint(total) - 20, -128, 127));
  }
}

void check_product(const IntegerKernels& kernels, int64_t rows, int64_t depth, int64_t columns,
                   bool flips) {
  const int64_t lanes = baseline::kernels().lanes;
  const int64_t quads = (depth + 3) / 4;
  const int64_t width = (columns + lanes - 1) / lanes * lanes;
  const auto a = random_bytes<uint8_t>(rows * depth);
  const auto b = random_bytes<int8_t>(depth * columns);
  const auto b_zeros = random_bytes<int8_t>(columns);
  std::vector<int8_t> panel(4 * quads * width);
  std::vector<int32_t> column_sums(width);
  std::vector<int32_t> expected(rows * columns);
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t j = 0; j < columns; ++j) {
      const int32_t weight = b[k * columns + j] - b_zeros[j];
      panel[(k / 4 * width + j) * 4 + k % 4] = b[k * columns + j];
      column_sums[j] += weight;
      for (int64_t i = 0; i < rows; ++i) {
        expected[i * columns + j] += centred(kernels, a[i * depth + k], flips) * weight;
      }
    }
  }
  const int64_t stride = 2 * (depth + kRoom) / kRoom * kRoom;
  std::vector<uint8_t> copied(rows * stride);
  std::vector<uint8_t> prepared(rows * stride);
  std::vector<int32_t> row_sums(rows);
  const std::vector<int32_t> zeros(b_zeros.begin(), b_zeros.end());
  kernels.copy_rows(copied.data(), stride, {a.data(), depth, rows, depth});
  kernels.prepare_rows(prepared.data(), stride, {copied.data(), stride, rows, depth}, flips,
                       row_sums.data());
  check_results("product", expected, columns, [&](const Requantization& finish) {
    kernels.multiply({0,
                      rows,
                      0,
                      columns,
                      quads,
                      prepared.data(),
                      stride,
                      row_sums.data(),
                      panel.data(),
                      {kZero, column_sums.data(), zeros.data()},
                      panel.data()},
                     finish);
  });
}

// A window of 4 by 2 taps.
void check_depthwise(const IntegerKernels& kernels, int64_t pixels, int64_t channels, bool flips) {
  const int64_t line = (pixels + 1) * channels;
  const auto x = random_bytes<uint8_t>(4 * line);
  const auto b_zeros = random_bytes<int8_t>(channels);
  auto weights = random_bytes<int8_t>(16 * channels);
  std::vector<int32_t> column_sums(channels + kRoom);
  std::vector<int32_t> expected(pixels * channels);
  for (int64_t at = 0; at < 8 * channels; ++at) {
    const int64_t channel = at / 4 % channels;
    const int32_t weight = weights[at] - b_zeros[channel];
    weights[8 * channels + at] = b_zeros[channel];
    column_sums[channel] += weight;
    for (int64_t i = 0; i < pixels; ++i) {
      const uint8_t level = x[at % 4 * line + i * channels + at / 4];
      expected[i * channels + channel] += centred(kernels, level, flips) * weight;
    }
  }
  std::vector<uint32_t> plane(line + kLinePixels * channels + kRoom);
  const uint8_t* const rows[4] = {x.data(), &x[line], &x[2 * line], &x[3 * line]};
  kernels.interleave(plane.data(), rows, line, flips);
  const int64_t offsets[] = {0, channels};
  const std::vector<int32_t> zeros(b_zeros.begin(), b_zeros.end());
  check_results("depthwise", expected, channels, [&](const Requantization& finish) {
    kernels.depthwise({0,
                       pixels,
                       channels,
                       plane.data(),
                       channels,
                       2,
                       offsets,
                       reinterpret_cast<const uint32_t*>(weights.data()),
                       channels,
                       {kZero, column_sums.data(), zeros.data()}},
                      finish);
  });
}

void check_quantizing_and_pooling(const Kernels& table, bool is_signed) {
  constexpr int64_t kChannels = 37;
  std::vector<float> x(4 * kChannels);
  for (size_t i = 0; i < x.size(); ++i) x[i] = (static_cast<float>(i * 61 % 148) - 74) * 1.25F;
  x[0] = 1e20F;
  const float scale = 0.5;
  const float zero = 5;
  std::vector<uint8_t> levels(x.size());
  table.quantize[is_signed ? 1 : 0](levels.data(), x.data(), &scale, &zero, std::ssize(x));
  const auto value = [&](uint8_t bits) {
    return is_signed ? int{static_cast<int8_t>(bits)} : int{bits};
  };
  const float lowest = is_signed ? -128 : 0;
  for (size_t i = 0; i < x.size(); ++i) {
    expect("quantised", value(levels[i]),
           std::lrint(std::clamp(std::rint(2 * x[i]) + 5, lowest, lowest + 255)));
  }
  std::vector<float> reals(x.size());
  table.dequantize[is_signed ? 1 : 0](reals.data(), levels.data(), &scale, &zero, std::ssize(x));
  const auto entries = random_bytes<uint8_t>(kByteValues);
  std::vector<uint8_t> found(x.size());
  table.look_up(found.data(), levels.data(), entries.data(), nullptr, std::ssize(x));
  for (size_t i = 0; i < x.size(); ++i) {
    expect("dequantised", std::lrint(2 * reals[i]), value(levels[i]) - 5);
    expect("looked up", found[i], entries[levels[i]]);
  }
  std::vector<uint8_t> most(kChannels);
  table.integer->max_pool[is_signed ? 1 : 0](
      {{levels.data(), 2 * kChannels, 2, 2 * kChannels}, kChannels, 4, 1, 1, 1, most.data(), 1});
  for (int64_t i = 0; i < kChannels; ++i) {
    int expected = -128;
    for (int64_t tap = 0; tap < 4; ++tap)
      expected = std::max(expected, value(levels[tap * kChannels + i]));
    expect("pooled", value(most[i]), expected);
  }
}

// Two groups of 32 packed weights, by activations that round without loss.
void check_packed(const Kernels& table, int64_t rows, bool has_nibbles) {
  constexpr int64_t kGroup = 32;
  constexpr int64_t kDepth = 2 * kGroup;
  const int64_t width = table.panel;
  const int64_t in_line = has_nibbles ? 8 : 4;
  const int64_t group_floats = (2 + kGroup / in_line) * width;
  const auto a = random_bytes<int8_t>(rows * kDepth);
  const auto levels = random_bytes<uint8_t>(kDepth * width);
  std::vector<float> x(rows * kDepth);
  for (int64_t i = 0; i < rows * kDepth; ++i)
    x[i] = i % kGroup == 0 ? 127 : std::max<float>(a[i], -127);
  std::vector<float> panel(2 * group_floats);
  std::vector<int64_t> expected(rows * width);
  for (int64_t k = 0; k < kDepth; ++k) {
    float* header = &panel[k / kGroup * group_floats];
    auto* lines = reinterpret_cast<uint8_t*>(header + 2 * width);
    for (int64_t j = 0; j < width; ++j) {
      const int64_t level = levels[k * width + j] & (has_nibbles ? 15 : 255);
      const int64_t scale = 1 + (j + k / kGroup) % 2;
      header[j] = static_cast<float>(scale);
      header[width + j] = static_cast<float>(j);
      lines[(k % kGroup / in_line * width + j) * 4 + k % 4] |= level << (has_nibbles ? k & 4 : 0);
      for (int64_t i = 0; i < rows; ++i) {
        expected[i * width + j] += std::lrint(x[i * kDepth + k]) * (level - j) * scale;
      }
    }
  }
  std::vector<int8_t> rounded(rows * kDepth + kRoom);
  std::vector<RowGroup> groups(2 * rows);
  for (int64_t i = 0; i < rows; ++i) {
    table.round_row(&x[i * kDepth], kDepth, kGroup, &rounded[i * kDepth], &groups[2 * i]);
  }
  std::vector<float> c(rows * width);
  const QuantizedPanel b = {panel.data(), kGroup, 4 * group_floats, has_nibbles, DType::Float32,
                            false,        0};
  table.multiply_quantized_vnni(
      {rows, width, 2, rounded.data(), groups.data(), b, c.data(), width, {}});
  for (int64_t i = 0; i < rows * width; ++i) expect("packed", std::lrint(c[i]), expected[i]);
}

bool check_all() {
  const Kernels& table = baseline::kernels();
  check_quantizing_and_pooling(table, false);
  check_quantizing_and_pooling(table, true);
  for (int64_t rows = 1; rows < 14 && table.multiply_quantized_vnni != nullptr; ++rows) {
    check_packed(table, rows, false);
    check_packed(table, rows, true);
  }
  for (const IntegerKernels* kernels : {table.integer, table.integer_with_dots}) {
    if (kernels == nullptr) continue;
    for (const int64_t rows : {1, 2, 3, 4, 5, 6, 31}) {
      for (int64_t columns = 1; columns <= table.panel; ++columns) {
        for (const int64_t depth : {1, 7, 16, 301}) {
          check_product(*kernels, rows, depth, columns, columns % 2 == 0);
        }
        check_depthwise(*kernels, rows, 3 * columns, columns % 2 == 0);
      }
    }
  }
  std::printf("%s: %d of %d checks of the 8-bit kernels failed\n", table.name, failures, checks);
  return failures == 0;
}

}  // namespace
}  // namespace dmlx::cpu

int main() { return dmlx::cpu::check_all() ? 0 : 1; }
