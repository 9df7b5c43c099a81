// Seeded property tests of the pure parts of the core, with no Python or device.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "base/xxh3.h"
#include "graph/constant.h"
#include "memory/planner.h"
#include "memory/suballocator.h"
#include "tensor_desc.h"

namespace dmlx {
namespace {

constexpr int64_t kAlignment = 64;

void expect(bool condition, const char* property) {
  if (condition) return;
  std::fprintf(stderr, "does not hold: %s\n", property);
  std::exit(1);
}

int32_t below(std::mt19937& random, int64_t limit) {
  return static_cast<int32_t>(random() % limit);
}

void test_planner(std::mt19937& random, int32_t count) {
  std::vector<Lifetime> blocks(count);
  for (Lifetime& block : blocks) {
    const int32_t first = below(random, count);
    block = {1 + below(random, 5000), first, first + below(random, 8)};
  }
  const ArenaLayout layout = plan_arena(blocks, kAlignment);
  int64_t peak = 0;
  for (int32_t i = 0; i < count; ++i) {
    const int64_t end = layout.offsets[i] + blocks[i].bytes;
    expect(layout.offsets[i] % kAlignment == 0 && end <= layout.bytes, "blocks lie in the arena");
    int64_t live = 0;
    for (int32_t j = 0; j < count; ++j) {
      if (blocks[j].first > blocks[i].first || blocks[j].last < blocks[i].first) continue;
      live += round_up(blocks[j].bytes, kAlignment);
      expect(i == j || end <= layout.offsets[j] ||
                 layout.offsets[j] + blocks[j].bytes <= layout.offsets[i],
             "live blocks do not overlap");
    }
    peak = std::max(peak, live);
  }
  expect(layout.bytes <= 2 * peak, "the arena is near the peak of live bytes");
}

void test_suballocator(std::mt19937& random) {
  constexpr int64_t kCapacity = 1 << 16;
  Suballocator heap(kCapacity, kAlignment);
  std::map<int64_t, int64_t> held;
  for (int turn = 0; turn < 5000; ++turn) {
    const int64_t bytes = 1 + below(random, 3000);
    if (!held.empty() && below(random, 5) < 2) {
      const auto victim = std::next(held.begin(), below(random, std::ssize(held)));
      heap.release(victim->first);
      held.erase(victim);
    } else if (const auto offset = heap.allocate(bytes)) {
      expect(*offset % kAlignment == 0 && held.emplace(*offset, bytes).second, "offsets are new");
    }
    int64_t end = 0;
    for (const auto& [offset, size] : held) {
      expect(offset >= end && offset + size <= kCapacity, "ranges do not overlap");
      end = offset + size;
    }
  }
  for (const auto& [offset, size] : held) heap.release(offset);
  expect(heap.empty() && heap.allocate(kCapacity) == 0, "free ranges merge");
}

std::vector<int64_t> addresses(const Shape& shape, const Strides& strides) {
  std::vector<int64_t> result = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    std::vector<int64_t> longer;
    for (const int64_t base : result) {
      for (int64_t i = 0; i < shape[axis]; ++i) longer.push_back(base + i * strides[axis]);
    }
    result = std::move(longer);
  }
  return result;
}

void test_reshape(std::mt19937& random) {
  Shape shape(4);
  for (int64_t& size : shape) size = 1 + below(random, 4);
  Strides strides = packed_strides(shape);
  strides[below(random, 4)] *= below(random, 4) - 1;
  Shape target = {1, 1, 1};
  for (const int64_t size : shape) target[below(random, 3)] *= size;

  // If any strides show the same elements, they are the steps from the first to its neighbours.
  const std::vector<int64_t> wanted = addresses(shape, strides);
  Strides guess = packed_strides(target);
  for (size_t axis = 0; axis < 3; ++axis) guess[axis] = target[axis] > 1 ? wanted[guess[axis]] : 0;
  const std::optional<Strides> found = reshape_strides(shape, strides, target);
  expect(found.has_value() == (addresses(target, guess) == wanted),
         "a copy is asked for if needed");
  expect(!found || addresses(target, *found) == wanted, "a reshaped view shows the same elements");
}

void test_narrow_floats(DType dtype, uint16_t one) {
  uint16_t again = 0;
  auto* destination = reinterpret_cast<std::byte*>(&again);
  for (int value = 0; value <= UINT16_MAX; ++value) {
    const auto bits = static_cast<uint16_t>(value);
    const double decoded = read_element(reinterpret_cast<const std::byte*>(&bits), dtype);
    write_element(destination, dtype, decoded);
    expect(again == bits || std::isnan(decoded), "every 16-bit float survives a round trip");
    expect((decoded == 1) == (bits == one), "one has the right bits");
  }
}

// What libxxhash 0.8.1 gives for the first bytes of one sequence. The lengths reach every branch.
void test_hash() {
  constexpr std::pair<size_t, std::string_view> kVectors[] = {
      {0, "99aa06d3014798d86001c324468d497f"},    {1, "a6cd5e9392000f6ac44bdff4074eecdb"},
      {6, "082afe0b8162d12a3e7039bdda43cfc6"},    {12, "6e3efd8fc7802b18061a192713f69ad9"},
      {24, "0ce966e4678d37611e7044d28b1b901d"},   {48, "a002ac4e5478227ef942219aed80f67b"},
      {81, "4952f58181ab00425e8bafb9f95fb803"},   {222, "337e09641b948717f1aebd597cec6b3a"},
      {403, "1b6de21e332dd73dcdeb804d65c6dea4"},  {512, "18d2d110dcc9bca1617e49599013cb6b"},
      {2048, "f736557fd47073a5dd59e2c3a5f038e0"}, {2240, "ccb134fbfa7ce49d6e73a90539cf2948"},
      {2367, "e89c0f6ff369b427cb37aeb9e5d361ed"},
  };
  std::vector<std::byte> bytes(2367);
  uint64_t state = 2654435761;
  for (std::byte& byte : bytes) {
    byte = static_cast<std::byte>(state >> 56);
    state *= 11400714785074694797U;
  }
  for (const auto& [size, hash] : kVectors) {
    expect(xxh3_128(std::span(bytes).first(size)).hex() == hash, "the hash is XXH3-128");
  }
}

}  // namespace
}  // namespace dmlx

int main() {
  for (uint32_t seed = 0; seed < 5; ++seed) {
    std::mt19937 random(seed);
    for (const int32_t count : {1, 2, 50, 500, 3000}) dmlx::test_planner(random, count);
    dmlx::test_suballocator(random);
    for (int turn = 0; turn < 2000; ++turn) dmlx::test_reshape(random);
  }
  dmlx::test_hash();
  dmlx::test_narrow_floats(dmlx::DType::Float16, 0x3c00);
  dmlx::test_narrow_floats(dmlx::DType::BFloat16, 0x3f80);
}
