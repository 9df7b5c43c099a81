// Quicksort of integer keys. Vectors partition a range in place, and a bitonic network finishes it
// in registers.
#include <utility>

#include "backends/cpu/kernels/simd.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

#if defined(__AVX2__) && !defined(__AVX512F__)
// For each mask of 8 lanes, the lanes that are in it and then the others, 4 bits to a lane.
struct Orders {
  uint32_t of_mask[256] = {};

  constexpr Orders() {
    for (uint32_t mask = 0; mask < 256; ++mask) {
      int place = 0;
      for (uint32_t i = 0; i < 16; ++i) {
        if ((mask >> i % 8 & 1) != i / 8) of_mask[mask] |= i % 8 << 4 * place++;
      }
    }
  }
};
constexpr Orders kOrders;
#endif

template <class Key, class V>
class Quicksort {
 public:
  static void sort(void* data, int64_t count) {
    auto* keys = static_cast<Key*>(data);
    while (count > kNetworkKeys) {
      const auto [low, high] = split(keys, count);
      // Recursing into the smaller part bounds the depth.
      if (low < count - high) {
        sort(keys, low);
        keys += high;
        count -= high;
      } else {
        sort(keys + high, count - high);
        count = low;
      }
    }
    if (count > 1) sort_few(keys, count);
  }

  static SortSplit split(void* data, int64_t count) {
    auto* keys = static_cast<Key*>(data);
    const Key pivot = choose_pivot(keys, count);
    const int64_t below = partition(keys, count, pivot);
    if (below > 0) return {below, below};
    // The pivot is the least key, so its copies are in place once they come first.
    return {0, pivot == kLargest ? count : partition(keys, count, pivot + 1)};
  }

 private:
  static constexpr int kWidth = sizeof(V) / sizeof(Key);
  static constexpr int kNetworkVectors = 16;
  static constexpr int64_t kNetworkKeys = int64_t{kNetworkVectors} * kWidth;
  static constexpr int64_t kBatch = int64_t{4} * kWidth;  // keys read for each choice of a side
  static constexpr Key kLargest = static_cast<Key>(~uint64_t{0} >> (65 - 8 * sizeof(Key)));
  using Lanes = std::make_integer_sequence<int, kWidth>;

  static DMLX_INLINE V lesser(V a, V b) { return a < b ? a : b; }
  static DMLX_INLINE V greater(V a, V b) { return a < b ? b : a; }

  template <int kFlip, int... kLane>
  static DMLX_INLINE V flipped(V x, std::integer_sequence<int, kLane...> /*lanes*/) {
    return __builtin_shufflevector(x, x, (kLane ^ kFlip)...);
  }

  // Takes a lane from `high` if flipping it gives an earlier one.
  template <int kFlip, int... kLane>
  static DMLX_INLINE V blended(V low, V high, std::integer_sequence<int, kLane...> /*lanes*/) {
    return __builtin_shufflevector(low, high,
                                   ((kLane ^ kFlip) < kLane ? kLane + kWidth : kLane)...);
  }

  template <int kHalf, int... kLane>
  static DMLX_INLINE V zipped(V a, V b, std::integer_sequence<int, kLane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (kHalf * kWidth / 2 + kLane / 2 + kLane % 2 * kWidth)...);
  }

  // Orders each key i and key i ^ kMask. Key i is lane i / kCount of vector i % kCount, so that the
  // commonest steps need no shuffle.
  template <int kMask, int kCount>
  static DMLX_INLINE void exchange(V (&v)[kCount]) {
    constexpr int kFlip = kMask / kCount;
    DMLX_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const int partner = i ^ kMask % kCount;
      if (partner < i) continue;
      const V other = flipped<kFlip>(v[partner], Lanes{});
      const V low = lesser(v[i], other);
      const V high = greater(v[i], other);
      v[partner] = flipped<kFlip>(blended<kFlip>(high, low, Lanes{}), Lanes{});
      v[i] = blended<kFlip>(low, high, Lanes{});
    }
  }

  template <int kRun, int kGap, int kCount>
  static DMLX_INLINE void merge_runs(V (&v)[kCount]) {
    exchange<kGap == kRun ? 2 * kRun - 1 : kGap>(v);
    if constexpr (kGap > 1) {
      merge_runs<kRun, kGap / 2>(v);
    } else if constexpr (2 * kRun < kCount * kWidth) {
      merge_runs<2 * kRun, 2 * kRun>(v);
    }
  }

  static DMLX_INLINE V load_padded(const Key* from, int64_t count) {
    constexpr int64_t kWords = sizeof(Key) / 4;
    if (count >= kWidth) return load<V>(from);
    if (count <= 0) return V{} + kLargest;
    const Vec words = load_first(reinterpret_cast<const float*>(from), count * kWords);
    return bit_cast<V>(first_lanes(count * kWords)) != 0 ? bit_cast<V>(words) : V{} + kLargest;
  }

  template <int kCount = kNetworkVectors>
  static void sort_few(Key* keys, int64_t count) {
    if constexpr (kCount > 1) {
      if (count <= int64_t{kCount / 2} * kWidth) return sort_few<kCount / 2>(keys, count);
    }
    V v[kCount];
    DMLX_UNROLL
    for (int64_t i = 0; i < kCount; ++i) v[i] = load_padded(keys + i * kWidth, count - i * kWidth);
    merge_runs<1, 1>(v);
    DMLX_UNROLL
    for (int round = 1; round < kCount; round *= 2) {
      V next[kCount];
      DMLX_UNROLL
      for (int64_t i = 0; i < kCount / 2; ++i) {
        next[2 * i] = zipped<0>(v[i], v[i + kCount / 2], Lanes{});
        next[2 * i + 1] = zipped<1>(v[i], v[i + kCount / 2], Lanes{});
      }
      DMLX_UNROLL
      for (int i = 0; i < kCount; ++i) v[i] = next[i];
    }
    DMLX_UNROLL
    for (int64_t i = 0; i < kCount; ++i) {
      const int64_t left = count - i * kWidth;
      if (left >= kWidth) {
        store(keys + i * kWidth, v[i]);
      } else if (left > 0) {
        store_first(reinterpret_cast<float*>(keys + i * kWidth), bit_cast<Vec>(v[i]),
                    left * int64_t{sizeof(Key) / 4});
      }
    }
  }

  // The median of keys from scattered places, so that no pattern in the data is a bad case.
  static Key choose_pivot(const Key* keys, int64_t count) {
    constexpr int64_t kSamples = 16;
    const int64_t stretch = count / kSamples;
    Key samples[kSamples];
    auto noise = static_cast<uint64_t>(count);
    for (int64_t i = 0; i < kSamples; ++i) {
      noise = noise * 6364136223846793005U + 1442695040888963407U;
      samples[i] = keys[i * stretch + (static_cast<int64_t>(noise >> 48) * stretch >> 16)];
    }
    sort_few(samples, kSamples);
    return samples[kSamples / 2];
  }

  // The room between the keys that went left and those that went right.
  struct Gap {
    Key* left;
    Key* right;

    DMLX_INLINE void place(Key key, Key pivot) {
      *left = key;
      right[-1] = key;
      left += key < pivot;
      right -= key >= pivot;
    }

    // May overwrite a vector's worth at each end.
    DMLX_INLINE void place(V keys, Key pivot) {
#ifdef __AVX512F__
      const auto all = bit_cast<__m512i>(keys);
      int below = 0;
      if constexpr (sizeof(Key) == 4) {
        const __mmask16 mask = _mm512_cmplt_epi32_mask(all, _mm512_set1_epi32(pivot));
        below = __builtin_popcount(mask);
        store(left, _mm512_mask_compress_epi32(all, mask, all));
        _mm512_mask_storeu_epi32(right - kWidth + below, 0xffff >> below,
                                 _mm512_mask_compress_epi32(all, ~mask, all));
      } else {
        const __mmask8 mask = _mm512_cmplt_epi64_mask(all, _mm512_set1_epi64(pivot));
        below = __builtin_popcount(mask);
        store(left, _mm512_mask_compress_epi64(all, mask, all));
        _mm512_mask_storeu_epi64(right - kWidth + below, 0xff >> below,
                                 _mm512_mask_compress_epi64(all, ~mask, all));
      }
      left += below;
      right -= kWidth - below;
#elif defined(__AVX2__)
      const int mask = _mm256_movemask_ps(bit_cast<Vec>(keys < pivot));
      const Bits order = (Bits{} + kOrders.of_mask[mask]) >> Bits{0, 4, 8, 12, 16, 20, 24, 28};
      const Vec parted = _mm256_permutevar8x32_ps(bit_cast<Vec>(keys), bit_cast<__m256i>(order));
      const int below = __builtin_popcount(mask) * kWidth / 8;
      store(left, parted);
      store(right - kWidth, parted);
      left += below;
      right -= kWidth - below;
#else
      DMLX_UNROLL
      for (int i = 0; i < kWidth; ++i) place(keys[i], pivot);
#endif
    }
  };

  // Moves the keys below `pivot` to the front, and counts them. A batch from each end is set aside
  // to make room, and reading from the end that has less of it keeps room at both.
  static int64_t partition(Key* keys, int64_t count, Key pivot) {
    Key aside[3 * kBatch];
    const int64_t first = kBatch + count % kBatch;
    __builtin_memcpy(aside, keys + count - kBatch, kBatch * sizeof(Key));
    __builtin_memcpy(aside + kBatch, keys, 2 * kBatch * sizeof(Key));
    Gap gap = {keys, keys + count};
    const Key* front = keys + first;
    const Key* back = keys + count - kBatch;
    while (front < back) {
      const bool from_front = front - gap.left < kBatch;
      const Key* next = from_front ? front : back - kBatch;
      front += from_front ? kBatch : 0;
      back -= from_front ? 0 : kBatch;
      V batch[kBatch / kWidth];
      DMLX_UNROLL
      for (int64_t i = 0; i < kBatch / kWidth; ++i) batch[i] = load<V>(next + i * kWidth);
      DMLX_UNROLL
      for (const V vector : batch) gap.place(vector, pivot);
    }
    const Key* rest = aside;
    for (; gap.right - gap.left >= 2 * kWidth; rest += kWidth) gap.place(load<V>(rest), pivot);
    for (; gap.left < gap.right; ++rest) gap.place(*rest, pivot);
    return gap.left - keys;
  }
};

using Longs = int64_t __attribute__((vector_size(sizeof(Vec))));

}  // namespace

void add_sort(Kernels& table) {
  table.sort32 = {Quicksort<int32_t, Ints>::sort, Quicksort<int32_t, Ints>::split};
  table.sort64 = {Quicksort<int64_t, Longs>::sort, Quicksort<int64_t, Longs>::split};
}

}  // namespace dmlx::cpu::DMLX_ISA
