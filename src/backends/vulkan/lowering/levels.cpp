#include "backends/vulkan/lowering/levels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>
#include <thread>

#include "backends/vulkan/parallel.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kRun = 8;
constexpr int64_t kLevelsPerPiece = int64_t{1} << 20;  // which repay starting a thread

// A matrix in a constant.
struct Source {
  ConstantPtr constant;
  View view;

  Fingerprint fingerprint() const { return view_fingerprint(*constant, view); }
};

// Reads a source some columns at a time, from any thread.
template <class T>
class Reader {
 public:
  struct Columns {
    ConstBytes bytes;
    int64_t origin;  // where element [0, 0] would lie in them
    const View& view;

    const T* address(int64_t row, int64_t column) const {
      return reinterpret_cast<const T*>(bytes.get()) +
             (origin + row * view.strides[0] + column * view.strides[1]);
    }
    T at(int64_t row, int64_t column) const { return *address(row, column); }
  };

  explicit Reader(const Source& source) : view_(source.view) {
    const Constant& whole = *source.constant;
    // Columns that do not lie together would each time span nearly everything.
    const bool is_scattered = std::abs(view_.strides[0]) > std::abs(view_.strides[1]);
    parts_ = is_scattered ? Constant(whole.size(), {}, [&] { return whole.load(); }).in_parts()
                          : whole.in_parts();
  }

  Columns read(int64_t first, int64_t end) const {
    const int64_t down = (view_.shape[0] - 1) * view_.strides[0];
    const int64_t across = (end - 1 - first) * view_.strides[1];
    const int64_t low = view_.offset + first * view_.strides[1] + std::min<int64_t>(down, 0) +
                        std::min<int64_t>(across, 0);
    const int64_t count = std::abs(down) + std::abs(across) + 1;
    constexpr int64_t kItem = sizeof(T);
    return {parts_->read(low * kItem, count * kItem), view_.offset - low, view_};
  }

  template <class Test>
  bool all_of(const Test& test) const {
    const auto distinct = [&](size_t axis) { return view_.strides[axis] ? view_.shape[axis] : 1; };
    const int64_t piece = ceil_div(kLevelsPerPiece, distinct(0));
    for (int64_t first = 0; first < distinct(1); first += piece) {
      const int64_t end = std::min(first + piece, distinct(1));
      const Columns columns = read(first, end);
      for (int64_t column = first; column < end; ++column) {
        for (int64_t row = 0; row < distinct(0); ++row) {
          if (!test(columns.at(row, column))) return false;
        }
      }
    }
    return true;
  }

 private:
  const View& view_;
  std::shared_ptr<ByteSource> parts_;
};

// The bits of the float16 that equals `value`, if there is a finite one.
std::optional<uint16_t> exact_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = bits >> 16 & 0x8000;
  const float size = std::abs(value);
  if (size < 0x1p-14F) {
    const float units = size * 0x1p24F;
    if (units != std::trunc(units)) return {};
    return static_cast<uint16_t>(sign | static_cast<uint32_t>(units));
  }
  if (!(size <= 65504) || (bits & 0x1fff) != 0) return {};
  return static_cast<uint16_t>(sign | ((bits & 0x7fffffff) - 0x38000000) >> 13);
}

struct Sources {
  Source levels;
  Source scales;
  Source zeros;
};

int64_t level_bits(const Source& levels) {
  const int rise = levels.view.dtype == DType::Int8 ? 8 : 0;
  const auto fits_nibble = [&](uint8_t x) { return static_cast<uint8_t>(x + rise) < 16; };
  const bool is_known = levels.constant->source()->value_bits() <= 4;
  return is_known || Reader<uint8_t>(levels).all_of(fits_nibble) ? 4 : 8;
}

Levels::Format examine(const Sources& sources) {
  const int64_t bits = level_bits(sources.levels);
  const int64_t rise = sources.levels.view.dtype == DType::Int8 ? int64_t{1} << (bits - 1) : 0;
  bool fits_half = true;
  bool fits_bfloat = true;
  const auto note = [&](float x) {
    fits_half = fits_half && exact_half(x);
    fits_bfloat = fits_bfloat && (std::bit_cast<uint32_t>(x) & 0xffff) == 0;
    return fits_half || fits_bfloat;
  };
  Levels::Format format{bits, rise, DType::Float32, {}};
  const Reader<float> zeros(sources.zeros);
  const float first = zeros.read(0, 1).at(0, 0);
  const float shifted = first + static_cast<float>(rise);
  if (first == std::trunc(first) && shifted >= 0 && shifted < 256 &&
      zeros.all_of([&](float x) { return x == first; })) {
    format.common_zero = static_cast<int64_t>(shifted);
  }
  if ((format.common_zero || zeros.all_of(note)) && Reader<float>(sources.scales).all_of(note)) {
    format.grid_type = fits_bfloat ? DType::BFloat16 : DType::Float16;
  }
  return format;
}

// Remembered, so that another compile of a model loads none of its weights.
Levels::Format format_of(const Sources& sources, const Fingerprint& key) {
  constexpr size_t kMostRemembered = 1 << 16;
  // Never destroyed, as a daemon thread may still be compiling while the process exits.
  static std::mutex& mutex = *new std::mutex;
  static auto& known = *new std::map<Fingerprint, Levels::Format>;
  std::unique_lock lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  lock.unlock();
  const Levels::Format format = examine(sources);
  lock.lock();
  if (known.size() == kMostRemembered) known.clear();
  return known[key] = format;
}

// Adds `rise` to each of eight bytes, with no carry between them.
uint64_t raised(uint64_t bytes, const Levels::Format& format) {
  return bytes ^ 0x0101010101010101 * static_cast<uint64_t>(format.rise);
}

uint32_t low_nibbles(uint64_t bytes) {
  bytes &= 0x0f0f0f0f0f0f0f0f;
  bytes = (bytes | bytes >> 4) & 0x00ff00ff00ff00ff;
  bytes = (bytes | bytes >> 8) & 0x0000ffff0000ffff;
  return static_cast<uint32_t>(bytes | bytes >> 16);
}

struct Readers {
  Reader<uint8_t> levels;
  Reader<float> scales;
  Reader<float> zeros;
};

// Packs the columns from `first` to before `end`.
class Packer {
 public:
  Packer(const Levels& layout, const Readers& readers, int64_t first, int64_t end)
      : layout_(layout),
        levels_(readers.levels.read(first, end)),
        scales_(readers.scales.read(first, end)),
        zeros_(readers.zeros.read(first, end)),
        view_(levels_.view) {}

  // Columns past the end repeat the last one.
  void pack_quad(std::byte* packed, int64_t quad) const {
    for (int64_t lane = 0; lane < 4; ++lane) {
      const int64_t column = std::min(quad * 4 + lane, view_.shape[1] - 1);
      auto* words = reinterpret_cast<uint32_t*>(packed) + lane;
      pack_column(words + quad * layout_.runs * layout_.format.bits, column);
      for (int64_t group = 0; group < layout_.groups; ++group) {
        const int64_t place = (quad * layout_.groups + group) * layout_.grid_lines() * 4 + lane;
        put(packed, place, scales_.at(group, column));
        if (!layout_.format.common_zero) put(packed, place + 4, zeros_.at(group, column));
      }
    }
  }

 private:
  uint64_t run_of(int64_t row, int64_t column) const {
    uint64_t bytes = 0;
    if (view_.strides[0] == 1 && row + kRun <= view_.shape[0]) {
      std::memcpy(&bytes, levels_.address(row, column), sizeof bytes);
      return bytes;
    }
    for (int64_t i = 0; i < std::min(kRun, view_.shape[0] - row); ++i) {
      bytes |= uint64_t{levels_.at(row + i, column)} << 8 * i;
    }
    return bytes;
  }

  void pack_column(uint32_t* words, int64_t column) const {
    for (int64_t run = 0; run < layout_.runs; ++run) {
      const uint64_t bytes = raised(run_of(run * kRun, column), layout_.format);
      if (layout_.format.bits == 4) {
        words[run * 4] = low_nibbles(bytes);
      } else {
        words[run * 8] = static_cast<uint32_t>(bytes);
        words[run * 8 + 4] = static_cast<uint32_t>(bytes >> 32);
      }
    }
  }

  void put(std::byte* packed, int64_t place, float value) const {
    std::byte* grid = packed + layout_.level_bytes();
    if (layout_.format.grid_type == DType::Float16) {
      reinterpret_cast<uint16_t*>(grid)[place] = exact_half(value).value();
    } else if (layout_.format.grid_type == DType::BFloat16) {
      reinterpret_cast<uint16_t*>(grid)[place] =
          static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16);
    } else {
      reinterpret_cast<float*>(grid)[place] = value;
    }
  }

  const Levels& layout_;
  Reader<uint8_t>::Columns levels_;
  Reader<float>::Columns scales_;
  Reader<float>::Columns zeros_;
  const View& view_;
};

ConstBytes pack(const Levels& layout, const Sources& sources, int64_t bytes) {
  const Readers readers{Reader<uint8_t>(sources.levels), Reader<float>(sources.scales),
                        Reader<float>(sources.zeros)};
  Bytes packed = allocate_pages(bytes);
  const int64_t quads = ceil_div(kLevelsPerPiece, 4 * kRun * layout.runs);
  const auto pack_piece = [&](size_t piece) {
    const int64_t first = static_cast<int64_t>(piece) * quads;
    const int64_t end = std::min(first + quads, layout.quads);
    const Packer packer(layout, readers, 4 * first,
                        std::min(4 * end, sources.levels.view.shape[1]));
    for (int64_t quad = first; quad < end; ++quad) packer.pack_quad(packed.get(), quad);
  };
  parallel_for(ceil_div(layout.quads, quads), std::thread::hardware_concurrency(), pack_piece,
               [] {});
  return packed;
}

}  // namespace

void Levels::declare(Shader& shader, const Capabilities& capabilities) const {
  shader.define("QUANTIZED", 1);
  shader.alias("Half", element_type(DType::Float16, capabilities));
  shader.set({{"LEVEL_BITS", format.bits},
              {"LEVEL_RUNS", runs},
              {"GROUP_RUNS", group_runs},
              {"GRID_GROUPS", groups},
              {"GRID_START", level_bytes() / 8},
              {"GRID_BYTES", item_size(format.grid_type)},
              {"GRID_IS_HALF", format.grid_type == DType::Float16},
              {"HAS_ZEROS", !format.common_zero},
              {"COMMON_ZERO", format.common_zero.value_or(format.rise)}});
  shader.add_files({"levels"});
}

Levels pack_levels(Builder& builder, const SymbolicStep& step) {
  const auto source = [&](size_t slot) {
    auto [constant, view] = builder.weights_of(step.operands[slot]);
    return Source{std::move(constant), std::move(view)};
  };
  const Sources sources{source(1), source(2), source(3)};
  const Shape& shape = sources.levels.view.shape;
  const int64_t group = std::min(step.attributes.window[0], shape[0]);
  const Fingerprint key = sources.levels.fingerprint()
                              .with(sources.scales.fingerprint())
                              .with(sources.zeros.fingerprint())
                              .with("levels")
                              .with(group);
  Levels levels{.format = format_of(sources, key),
                .quads = ceil_div(shape[1], 4),
                .runs = ceil_div(shape[0], kRun),
                .groups = sources.scales.view.shape[0],
                .group_runs = ceil_div(group, kRun)};
  const int64_t line_bytes = 4 * item_size(levels.format.grid_type);
  const int64_t bytes =
      levels.level_bytes() + levels.quads * levels.groups * levels.grid_lines() * line_bytes;
  auto load = [levels, sources, bytes] { return pack(levels, sources, bytes); };
  levels.packed = builder.add_weights(std::make_shared<Constant>(bytes, key, std::move(load)));
  return levels;
}

}  // namespace dmlx::vulkan
