#include "backends/cpu/quantized_weights.h"

#include <atomic>
#include <cstring>

#include "backends/cpu/weight_reader.h"

namespace dmlx::cpu {
namespace {

using Layout = QuantizedWeights::Layout;
static_assert(sizeof(Layout) <= kHostAlignment);

// The kernels take unsigned levels, so signed ones are raised, and their zero points with them.
uint32_t rise_of(const Layout& layout, bool is_signed) {
  return !is_signed ? 0 : layout.has_nibbles ? 8 : 128;
}

// Packs in the smallest layout that the weights fit, a panel at a time. It tries each in turn, and
// nearly always learns from the first panel that one will not do.
class Packer {
 public:
  Packer(Builder& builder, const Step& step)
      : builder_(builder),
        kernels_(builder.kernels()),
        levels_(builder, step.operands[1]),
        scales_(builder, step.operands[2]),
        zeros_(builder, step.operands[3]),
        depth_(step.operands[1].shape[0]),
        columns_(step.operands[1].shape[1]),
        is_signed_(step.operands[1].dtype == DType::Int8) {
    layout_ = {kernels_.panel,
               round_up(std::min(step.attributes.window[0], depth_), kQuantizedGranule),
               step.operands[2].shape[0],
               true,
               DType::BFloat16,
               true,
               0};
  }

  Weight pack() {
    const auto first_zero = zeros_.columns(0, 1).at<float>(0, 0);
    while (true) {
      layout_.zero = first_zero + static_cast<float>(rise());
      const int64_t bytes = layout_.offset(round_up(columns_, layout_.panel));
      const Bytes packed = allocate_pages(bytes);
      std::atomic<int> misfits = 0;
      for_each_part(builder_.packing_frame(nullptr, 0), ceil_div(columns_, layout_.panel),
                    depth_ * layout_.panel, [&](int64_t index, std::byte* /*scratch*/) {
                      const int64_t column = index * layout_.panel;
                      if (misfits == 0)
                        misfits |= pack_panel(column, packed.get() + layout_.offset(column));
                    });
      if (misfits == 0) {
        std::memcpy(packed.get(), &layout_, sizeof layout_);
        return {packed, bytes};
      }
      if ((misfits & kLevels) != 0) layout_.has_nibbles = false;
      if ((misfits & kZeros) != 0) layout_.shares_zero = false;
      if ((misfits & kScales) != 0) {
        layout_.scale_type =
            layout_.scale_type == DType::BFloat16 ? DType::Float16 : DType::Float32;
      }
    }
  }

 private:
  enum Misfit : uint8_t { kLevels = 1, kScales = 2, kZeros = 4 };

  uint32_t rise() const { return rise_of(layout_, is_signed_); }

  int pack_panel(int64_t first, std::byte* to) const {
    const int64_t count = std::min(layout_.panel, columns_ - first);
    if (count < layout_.panel) std::memset(to, 0, layout_.groups * layout_.group_bytes());
    const int levels = pack_levels(levels_.columns(first, count), count, to);
    return levels |
           pack_grids(scales_.columns(first, count), zeros_.columns(first, count), count, to);
  }

  int pack_grids(const Columns& scales, const Columns& zeros, int64_t count, std::byte* to) const {
    const Loop narrow = kernels_.cast_loop(DType::Float32, layout_.scale_type);
    const Loop widen = kernels_.cast_loop(layout_.scale_type, DType::Float32);
    std::vector<float> line(count);
    std::vector<float> back(count);
    const auto stores = [&](std::byte* place) {
      if (layout_.scale_type == DType::Float32) {
        std::memcpy(place, line.data(), 4 * count);
        return true;
      }
      narrow(place, line.data(), nullptr, nullptr, count);
      widen(back.data(), place, nullptr, nullptr, count);
      return back == line;
    };
    int misfits = 0;
    for (int64_t group = 0; group < layout_.groups; ++group, to += layout_.group_bytes()) {
      for (int64_t i = 0; i < count; ++i) line[i] = scales.at<float>(group, i);
      if (!stores(to)) misfits |= kScales;
      for (int64_t i = 0; i < count; ++i) {
        line[i] = zeros.at<float>(group, i) + static_cast<float>(rise());
      }
      if (!layout_.shares_zero) {
        if (!stores(to + layout_.scale_bytes())) misfits |= kScales;
      } else if (std::ranges::count(line, layout_.zero) < count) {
        misfits |= kZeros;
      }
    }
    return misfits;
  }

  int pack_levels(const Columns& levels, int64_t count, std::byte* to) const {
    const Layout layout = layout_;
    const uint32_t rises = rise() * 0x01010101;
    // Adds to each byte, with no carry into the next.
    const auto raised = [=](const uint8_t* from) {
      uint32_t word = 0;
      std::memcpy(&word, from, sizeof word);
      return ((word & 0x7f7f7f7f) + (rises & 0x7f7f7f7f)) ^ ((word ^ rises) & 0x80808080);
    };
    const int64_t padded = layout.groups * layout.group;
    const int64_t rows_in_line = layout.has_nibbles ? 8 : 4;
    const bool is_whole = levels.strides.row == 1 && padded == depth_;
    std::vector<uint8_t> copy(is_whole ? 0 : padded * count);
    if (!is_whole) {
      kernels_.copy(copy.data(), {1, padded}, levels.first.get(), levels.strides, depth_, count, 1);
    }
    const auto* from =
        is_whole ? reinterpret_cast<const uint8_t*>(levels.first.get()) : copy.data();
    const int64_t stride = is_whole ? levels.strides.column : padded;
    uint32_t seen = 0;
    for (int64_t group = 0; group < layout.groups; ++group, to += layout.group_bytes()) {
      for (int64_t column = 0; column < count; ++column) {
        auto* word = reinterpret_cast<uint32_t*>(to + layout.header_bytes()) + column;
        const uint8_t* next = from + column * stride + group * layout.group;
        for (int64_t row = 0; row < layout.group; row += rows_in_line, word += layout.panel) {
          const uint32_t low = raised(next + row);
          const uint32_t high = layout.has_nibbles ? raised(next + row + 4) : 0;
          seen |= low | high;
          *word = low | high << 4;
        }
      }
    }
    return layout.has_nibbles && (seen & 0xf0f0f0f0) != 0 ? kLevels : 0;
  }

  Builder& builder_;
  const Kernels& kernels_;
  WeightReader levels_;
  WeightReader scales_;
  WeightReader zeros_;
  int64_t depth_;
  int64_t columns_;
  bool is_signed_;
  Layout layout_ = {};
};

WeightSources::UnpackColumns level_unpacker(std::shared_ptr<const Weight> weight,
                                            const Layout& layout, const View& levels) {
  const int64_t depth = levels.shape[0];
  const uint32_t rise = rise_of(layout, levels.dtype == DType::Int8);
  return [=, weight = std::move(weight)](int64_t first, int64_t count, std::byte* to,
                                         Strides2 strides) {
    const int64_t rows_in_line = layout.has_nibbles ? 8 : 4;
    const uint32_t mask = layout.has_nibbles ? 0x0f : 0xff;
    for (int64_t column = first; column < first + count; ++column, to += strides.column) {
      const std::byte* group = weight->data.get() + layout.offset(column) + layout.header_bytes();
      for (int64_t row = 0; row < depth; group += layout.group_bytes()) {
        const auto* word = reinterpret_cast<const uint32_t*>(group) + column % layout.panel;
        for (const int64_t end = std::min(depth, row + layout.group); row < end;
             word += layout.panel) {
          const uint32_t line = *word;
          for (int64_t k = 0; k < rows_in_line && row < end; ++k, ++row) {
            to[row * strides.row] =
                static_cast<std::byte>((line >> (8 * (k & 3) + (k & 4)) & mask) - rise);
          }
        }
      }
    }
  };
}

WeightSources::UnpackColumns scale_unpacker(std::shared_ptr<const Weight> weight,
                                            const Layout& layout, const Kernels& kernels) {
  const Loop widen = kernels.cast_loop(layout.scale_type, DType::Float32);
  return [=, weight = std::move(weight)](int64_t first, int64_t count, std::byte* to,
                                         Strides2 strides) {
    for (int64_t column = first; column < first + count; ++column, to += 4 * strides.column) {
      const std::byte* scale = weight->data.get() + layout.offset(column) +
                               column % layout.panel * item_size(layout.scale_type);
      for (int64_t group = 0; group < layout.groups; ++group, scale += layout.group_bytes()) {
        std::byte* place = to + 4 * group * strides.row;
        if (widen != nullptr) {
          widen(place, scale, nullptr, nullptr, 1);
        } else {
          std::memcpy(place, scale, 4);
        }
      }
    }
  };
}

}  // namespace

QuantizedWeights::QuantizedWeights(Builder& builder, const Step& step) {
  Fingerprint name = Fingerprint().with("quantized").with(step.attributes.window[0]);
  for (const View& view : std::span(step.operands).subspan(1)) {
    name = name.with(builder.fingerprint(view));
  }
  const auto weight = builder.keep(name, [&] { return Packer(builder, step).pack(); });
  data_ = weight->data.get();
  std::memcpy(&layout_, data_, sizeof layout_);
  WeightSources& sources = builder.sources();
  if (const View& levels = step.operands[1]; sources.can_release(levels)) {
    sources.release_matrix(levels, level_unpacker(weight, layout_, levels));
  }
  if (const View& scales = step.operands[2]; sources.can_release(scales)) {
    sources.release_matrix(scales, scale_unpacker(weight, layout_, builder.kernels()));
  }
}

QuantizedPanel QuantizedWeights::panel(int64_t column) const {
  return {data_ + layout_.offset(column),
          layout_.group,
          layout_.group_bytes(),
          layout_.has_nibbles,
          layout_.scale_type,
          layout_.shares_zero,
          layout_.zero};
}

}  // namespace dmlx::cpu
