#include "backends/cpu/panels.h"

#include <array>
#include <atomic>
#include <cmath>
#include <cstring>

namespace dmlx::cpu {
namespace {

// Calls `visit(request, offset, scratch)` for each panel.
template <class Visit>
void for_each_panel(const Frame& frame, const PanelLayout& layout, const float* source,
                    const Visit& visit) {
  const int64_t across = ceil_div(layout.columns, layout.panel);
  const auto visit_range = [&](int64_t begin, int64_t end, std::byte* scratch) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t matrix = index / across;
      const int64_t column = index % across * layout.panel;
      const int64_t columns = std::min(layout.panel, layout.columns - column);
      visit(Panels::Request{source, matrix, column, columns, nullptr, layout.width(column)},
            layout.offset(matrix, column), scratch);
    }
  };
  frame.parallel_ranges(layout.matrices * across, layout.depth * layout.panel, visit_range);
}

void pack_floats(const Frame& frame, const PanelLayout& layout, const Panels::Fill& fill,
                 const float* source, std::byte* packed) {
  for_each_panel(frame, layout, source, [&](Panels::Request request, int64_t offset, std::byte*) {
    request.panel = reinterpret_cast<float*>(packed + offset);
    fill(request);
  });
}

struct Narrowing {
  DType dtype;
  bool rounds;

  // Whether the values survive: exactly, or if it rounds, without overflow. `out` may be null.
  bool apply(const Kernels& kernels, std::byte* out, const float* values, int64_t count) const {
    constexpr int64_t kPiece = 1024;
    std::array<uint16_t, kPiece> narrow;
    std::array<float, kPiece> back;
    for (int64_t done = 0; done < count; done += kPiece) {
      const int64_t size = std::min(kPiece, count - done);
      void* to = out != nullptr ? static_cast<void*>(out + 2 * done) : narrow.data();
      kernels.cast_loop(DType::Float32, dtype)(to, values + done, nullptr, nullptr, size);
      kernels.cast_loop(dtype, DType::Float32)(back.data(), to, nullptr, nullptr, size);
      const bool survives = rounds ? std::none_of(back.data(), back.data() + size,
                                                  [](float x) { return std::isinf(x); })
                                   : std::memcmp(back.data(), values + done, 4 * size) == 0;
      if (!survives) return false;
    }
    return true;
  }
};

// The first panel rules out most narrowings before any memory is spent on them.
std::optional<Weight> pack_halves(const Builder& builder, PanelLayout layout,
                                  const Panels::Fill& fill, const float* source) {
  constexpr int64_t kLeastElements = 1 << 14;  // smaller weights stay in cache anyway
  if (layout.columns < layout.panel || layout.depth * layout.columns < kLeastElements) return {};
  const int64_t count = layout.depth * layout.panel;
  const Bytes scratch = allocate_bytes(4 * count * builder.threads());
  const Frame frame = builder.packing_frame(scratch.get(), 4 * count);
  auto* first = reinterpret_cast<float*>(scratch.get());
  fill({source, 0, 0, layout.panel, first, layout.panel});
  const bool may_round = builder.options().precision == Precision::Float16;
  for (const Narrowing narrowing :
       {Narrowing{DType::BFloat16, false}, {DType::Float16, may_round}}) {
    if (!narrowing.apply(builder.kernels(), nullptr, first, count)) continue;
    layout.dtype = narrowing.dtype;
    const Bytes packed = allocate_pages(layout.bytes());
    std::atomic<bool> survives = true;
    for_each_panel(
        frame, layout, source, [&](Panels::Request request, int64_t offset, std::byte* own) {
          if (!survives) return;
          request.panel = reinterpret_cast<float*>(own);
          fill(request);
          if (!narrowing.apply(builder.kernels(), packed.get() + offset, request.panel, count)) {
            survives = false;
          }
        });
    if (survives) return Weight{packed, layout.bytes(), layout.dtype};
  }
  return {};
}

}  // namespace

void pack_rows(const Kernels& kernels, float* to, int64_t width, const float* from,
               Strides2 strides, int64_t rows, int64_t columns) {
  constexpr float kZero = 0;
  kernels.copy(to, {width, 1}, from, strides, rows, columns, 4);
  if (width > columns)
    kernels.copy(to + columns, {width, 1}, &kZero, {0, 0}, rows, width - columns, 4);
}

Panels::Panels(Builder& builder, const View& source, std::string_view arrangement, int64_t matrices,
               int64_t depth, int64_t columns, Fill fill)
    : layout_{matrices, depth, columns, builder.kernels().panel, builder.kernels().lanes},
      fill_(std::move(fill)) {
  if (!builder.is_constant(source)) {
    source_ = builder.place(source);
    workspace_ = builder.workspace(layout_.bytes());
    return;
  }
  const auto precision = static_cast<int64_t>(builder.options().precision);
  const Fingerprint name =
      Fingerprint().with(arrangement).with(matrices).with(depth).with(precision);
  const Weight& weight = builder.packed(source, name, [&](const std::byte* bytes) {
    const auto* values = reinterpret_cast<const float*>(bytes);
    if (const auto halves = pack_halves(builder, layout_, fill_, values)) return *halves;
    const Bytes packed = allocate_pages(layout_.bytes());
    pack_floats(builder.packing_frame(nullptr, 0), layout_, fill_, values, packed.get());
    return Weight{packed, layout_.bytes()};
  });
  constant_ = weight.data.get();
  layout_.dtype = weight.stored_as;
}

void Panels::prepare(const Frame& frame) const {
  if (!is_constant())
    pack_floats(frame, layout_, fill_, frame.at<float>(source_), frame.at(workspace_));
}

}  // namespace dmlx::cpu
