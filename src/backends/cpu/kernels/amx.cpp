// AMX has eight registers of up to 16 rows of 64 bytes. It multiplies words of four bytes or two
// bfloat16 values, and wants its right operand as lines of such words, as the panels of bytes are.
#include "backends/cpu/kernels/amx.h"

#include "backends/cpu/kernels/fetch.h"
#include "backends/cpu/kernels/finish.h"
#include "backends/cpu/kernels/integer_sums.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {

#ifdef __AVX512F__

namespace {

constexpr int64_t kMostRows = 16;
// Two registers of each operand make four of sums. Register kSums + 2 i + j pairs i and j.
constexpr int kSums = 0;
constexpr int kLeft = 4;
constexpr int kRight = 6;

template <int kRegister>
DMLX_INLINE void load_tile(const void* from, int64_t stride) {
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kRegister)
                   : "memory");
}

template <int kRegister>
DMLX_INLINE void store_tile(void* to, int64_t stride) {
  __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "i"(kRegister)
                   : "memory");
}

enum class Word : uint8_t { Bytes, BFloat16 };

template <Word kWord, int kI, int kJ>
DMLX_INLINE void add_products() {
  constexpr int kSum = kSums + 2 * kI + kJ;
  if constexpr (kWord == Word::Bytes) {
    __asm__ volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSum), "i"(kLeft + kI),
                     "i"(kRight + kJ));
  } else {
    __asm__ volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSum), "i"(kLeft + kI),
                     "i"(kRight + kJ));
  }
}

// Shapes the registers while it lives. Other libraries shape them once for each thread and count on
// that to last, so it puts back the shapes that it found.
class Shaped {
 public:
  Shaped(int64_t rows, int64_t lines) {
    Shapes own = {};
    own.palette = 1;
    const auto shape = [&](int index, int64_t height, int64_t bytes) {
      own.rows[index] = static_cast<uint8_t>(height);
      own.bytes[index] = static_cast<uint16_t>(bytes);
    };
    for (int i = 0; i < 2; ++i) {
      shape(kLeft + i, rows, 4 * lines);
      shape(kRight + i, lines, kBytesInVector);
      for (int j = 0; j < 2; ++j) shape(kSums + 2 * i + j, rows, kBytesInVector);
    }
    __asm__ volatile("sttilecfg %0\n\tldtilecfg %1" : "=m"(found_) : "m"(own));
  }
  ~Shaped() { __asm__ volatile("ldtilecfg %0" ::"m"(found_)); }
  Shaped(const Shaped&) = delete;
  Shaped& operator=(const Shaped&) = delete;

 private:
  struct alignas(64) Shapes {
    uint8_t palette;
    uint8_t reserved[15];
    uint16_t bytes[16];
    uint8_t rows[16];
  };

  Shapes found_;
};

// Registers have one shape for a whole product, so where the rows or the depth do not divide, the
// last register's worth overlaps the one before.
struct Cut {
  Cut(int64_t total, int64_t most)
      : count((total + most - 1) / most), size((total + count - 1) / count), last(total - size) {}

  int64_t start(int64_t index) const { return least(index * size, last); }
  int64_t overlap() const { return (count - 1) * size - last; }

  int64_t count;
  int64_t size;
  int64_t last;  // where the last part starts
};

// Rows by one panel.
struct Operands {
  const void* a;
  int64_t a_stride;  // bytes
  const void* b;
  int64_t line_vectors;
  int64_t columns;
  const void* upcoming;  // a panel to fetch meanwhile, or null
};

template <Word kWord>
class PanelSums {
 public:
  // `depth` counts words.
  PanelSums(const Operands& operands, Cut rows, Cut depth)
      : p_(operands),
        rows_(rows),
        depth_(depth),
        vectors_((p_.columns + kLanes - 1) / kLanes),
        last_lines_(static_cast<const Bits*>(p_.b) + depth.last * p_.line_vectors),
        fetcher_(p_.upcoming, sizeof(PanelRow)) {
    const int64_t visits = (rows.count + 1) / 2 * ((vectors_ + 1) / 2);
    fetches_ = p_.upcoming == nullptr ? 0 : (depth.size + visits - 1) / visits;
    if (depth.overlap() == 0) return;
    for (int64_t i = 0; i < depth.size * p_.line_vectors; ++i) {
      copied_[i] = i < depth.overlap() * p_.line_vectors ? Bits{} : load<Bits>(last_lines_ + i);
    }
    last_lines_ = copied_;
  }

  // Calls `finish(sums, row, rows)` until it has had each row once.
  template <class Finisher>
  DMLX_INLINE void run(const PanelRow& starts, const Finisher& finish) {
    Sums sums;
    for (int64_t index = 0; index < rows_.count; index += 2) {
      const bool is_pair = index + 1 < rows_.count;
      const int64_t upper = rows_.start(index);
      const int64_t lower = rows_.start(is_pair ? index + 1 : index);
      for (int64_t j = 0; j < vectors_; j += 2) {
        const auto kernel = j + 1 < vectors_
                                ? (is_pair ? &PanelSums::sum<2, 2> : &PanelSums::sum<1, 2>)
                                : (is_pair ? &PanelSums::sum<2, 1> : &PanelSums::sum<1, 1>);
        (this->*kernel)(sums, starts, upper, lower, j);
      }
      const int64_t first = index * rows_.size;
      const int64_t count = lower + rows_.size - first;
      for (int64_t i = 0; first > upper && i < count; ++i) {
        __builtin_memcpy(sums.values + i, sums.values + i + (first - upper), sizeof(PanelRow));
      }
      finish(sums, first, count);
    }
  }

 private:
  template <int kDown, int kAcross>
  void sum(Sums& sums, const PanelRow& starts, int64_t upper, int64_t lower, int64_t j) {
    const Operands p = p_;
    const Cut depth = depth_;
    const int64_t fetches = fetches_;
    Fetcher fetcher = fetcher_;
    const auto step = [&](int64_t word, const Bits* lines) DMLX_LAMBDA {
      const char* a = static_cast<const char*>(p.a) + 4 * word;
      load_tile<kLeft>(a + upper * p.a_stride, p.a_stride);
      load_tile<kRight>(lines + j, p.line_vectors * kBytesInVector);
      add_products<kWord, 0, 0>();
      if (kAcross > 1) load_tile<kRight + 1>(lines + j + 1, p.line_vectors * kBytesInVector);
      if (kAcross > 1) add_products<kWord, 0, 1>();
      if (kDown > 1) load_tile<kLeft + 1>(a + lower * p.a_stride, p.a_stride);
      if (kDown > 1) add_products<kWord, 1, 0>();
      if (kDown > 1 && kAcross > 1) add_products<kWord, 1, 1>();
      for (int64_t i = 0; i < fetches; ++i) fetcher.fetch<sizeof(PanelRow)>();
    };
    load_tile<kSums>(starts + j, 0);
    if (kAcross > 1) load_tile<kSums + 1>(starts + j + 1, 0);
    if (kDown > 1) load_tile<kSums + 2>(starts + j, 0);
    if (kDown > 1 && kAcross > 1) load_tile<kSums + 3>(starts + j + 1, 0);
    for (int64_t word = 0; word < depth.last; word += depth.size) {
      step(word, static_cast<const Bits*>(p.b) + word * p.line_vectors);
    }
    step(depth.last, last_lines_);
    fetcher_ = fetcher;
    Bits* const to[2] = {sums.values[0] + j, sums.values[lower - upper] + j};
    store_tile<kSums>(to[0], sizeof(PanelRow));
    if (kAcross > 1) store_tile<kSums + 1>(to[0] + 1, sizeof(PanelRow));
    if (kDown > 1) store_tile<kSums + 2>(to[1], sizeof(PanelRow));
    if (kDown > 1 && kAcross > 1) store_tile<kSums + 3>(to[1] + 1, sizeof(PanelRow));
  }

  Operands p_;
  Cut rows_;
  Cut depth_;
  int64_t vectors_;
  const Bits* last_lines_;  // with zeros in place of those that were summed before
  Fetcher fetcher_;
  int64_t fetches_;  // in each step
  Bits copied_[kMostRows * kPanelVectors];
};

void multiply_bytes(const IntegerProduct& product, const Requantization& finish) {
  const Cut rows(product.rows, kMostRows);
  const Cut depth(product.quads, kMostRows);
  const Shaped registers(rows.size, depth.size);
  for_each_panel(product, [&](const IntegerProduct& p) {
    PanelRow starts;
    find_starts(starts, p.terms, 0, finish, p.column, p.columns);
    const int64_t vectors = (p.columns + kLanes - 1) / kLanes;
    PanelSums<Word::Bytes>({p.a, p.a_stride, p.b, vectors, p.columns, p.upcoming}, rows, depth)
        .run(starts, [&](Sums& sums, int64_t row, int64_t count) {
          finish_sums(sums, p, finish, row, count);
        });
  });
}

// The lanes of `first`, then those of `second`.
DMLX_INLINE __m512i to_bfloat16(Vec first, Vec second) {
  __m512i both;
  __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first), "v"(second));
  return both;
}

void narrow_row(uint16_t* to, const float* x, int64_t count) {
  for (int64_t i = 0; i < count; i += kAmxDepth) {
    const int64_t first = least(count - i, kLanes);
    const int64_t second = least(count - i - first, kLanes);
    store(to + i, to_bfloat16(load_first(x + i, first), load_first(x + i + first, second)));
  }
}

void pair_rows(uint32_t* to, const float* panel, int64_t count) {
  const auto order = bit_cast<__m512i>(lane_numbers() | (lane_numbers() + int{kLanes}) << 16);
  for (int64_t row = 0; row < kAmxDepth; row += 2, to += kPanel, panel += 2 * kPanel) {
    DMLX_UNROLL
    for (int64_t j = 0; j < kPanel; j += kLanes) {
      const __m512i both = to_bfloat16(row < count ? load(panel + j) : Vec{},
                                       row + 1 < count ? load(panel + kPanel + j) : Vec{});
      store(to + j, _mm512_maskz_permutexvar_epi16(~0U, order, both));
    }
  }
}

void multiply_pairs(const PairedProduct& given) {
  const PairedProduct p = given;  // a local, which the stores cannot alias
  const Cut rows(p.rows, kMostRows);
  const Shaped registers(rows.size, kMostRows);
  PanelRow starts;
  for_each_vector(p.columns, [&](int64_t j, int64_t lanes) DMLX_LAMBDA {
    starts[j / kLanes] = bit_cast<Bits>(bias_of(p.finish, j, lanes));
  });
  PanelSums<Word::BFloat16>({p.a, 2 * p.a_stride, p.b, kPanelVectors, p.columns, nullptr}, rows,
                            Cut(p.depth / 2, kMostRows))
      .run(starts, [&](Sums& sums, int64_t first, int64_t count) DMLX_LAMBDA {
        for (int64_t row = first; row < first + count; ++row) {
          for_each_vector(p.columns, [&](int64_t j, int64_t lanes) DMLX_LAMBDA {
            float* c = p.c + row * p.c_stride + j;
            auto sum = bit_cast<Vec>(sums.values[row - first][j / kLanes]);
            if (p.accumulates) sum += load_first(c, lanes);
            store_first(c, finished(sum, p.finish, row, j, lanes), lanes);
          });
        }
      });
}

constexpr AmxKernels kAmx = {multiply_bytes, narrow_row, pair_rows, multiply_pairs};

}  // namespace

void add_amx(Kernels& table) { table.amx = &kAmx; }

#else

void add_amx(Kernels& /*table*/) {}

#endif

}  // namespace dmlx::cpu::DMLX_ISA
