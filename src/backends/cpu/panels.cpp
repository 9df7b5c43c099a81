#include "backends/cpu/panels.h"

#include <array>
#include <atomic>
#include <cmath>
#include <cstring>

#include "backends/cpu/weight_reader.h"

namespace dmlx::cpu {
namespace {

constexpr int64_t kLargeWeight = 1 << 14;  // elements; smaller ones stay in cache anyway

// Calls `visit(matrix, first column, scratch)` for each panel.
template <class Visit>
void for_each_panel(const Frame& frame, const PanelLayout& layout, const Visit& visit) {
  const int64_t across = ceil_div(layout.columns, layout.panel);
  const auto visit_range = [&](int64_t begin, int64_t end, std::byte* scratch) {
    for (int64_t index = begin; index < end; ++index) {
      visit(index / across, index % across * layout.panel, scratch);
    }
  };
  frame.parallel_ranges(layout.matrices * across, layout.depth * layout.panel, visit_range);
}

// Evenly spaced rows of one panel.
struct Rows {
  int64_t count;
  int64_t in_panel;  // the first one's offset
  int64_t panel_stride;
  int64_t in_tensor;
  Strides2 tensor_strides;
};

// Where a filter's taps are neighbours, going across the runs lets the copy use whole vectors.
template <class Visit>
void for_each_rows(const Matrices& source, const PanelLayout& layout, int64_t matrix,
                   int64_t column, const Visit& visit) {
  const auto& [matrices, runs, run_rows, strides] = source;
  const int64_t first = matrices.offset(matrix) + column * strides.column;
  const int64_t width = layout.width(column);
  const int64_t run_count = layout.depth / run_rows;
  if (runs.is_even() && runs.stride() == 1 && 4 * run_count > layout.lanes) {
    for (int64_t row = 0; row < run_rows; ++row) {
      visit(Rows{run_count,
                 row * width,
                 run_rows * width,
                 first + row * strides.row,
                 {1, strides.column}});
    }
    return;
  }
  for (int64_t run = 0; run < run_count; ++run) {
    visit(Rows{run_rows, run * run_rows * width, width, first + runs.offset(run), strides});
  }
}

void zero_padding(const Kernels& kernels, float* to, int64_t width, int64_t rows, int64_t columns) {
  constexpr float kZero = 0;
  if (width == columns) return;
  kernels.copy(to + columns, {width, 1}, &kZero, {0, 0}, rows, width - columns, 4);
}

void pack_floats(const Frame& frame, const Kernels& kernels, const PanelLayout& layout,
                 const Matrices& source, const float* tensor, std::byte* packed) {
  for_each_panel(frame, layout, [&](int64_t matrix, int64_t column, std::byte* /*scratch*/) {
    auto* panel = reinterpret_cast<float*>(packed + layout.offset(matrix, column));
    source.pack(kernels, layout, matrix, column, tensor, panel);
  });
}

bool is_one_matrix(const View& view, const Matrices& source, const PanelLayout& layout) {
  return layout.matrices == 1 && source.run_rows == layout.depth &&
         view.shape.end()[-2] == layout.depth && view.shape.back() == layout.columns &&
         view.strides.end()[-2] == source.strides.row &&
         view.strides.back() == source.strides.column;
}

// Packs the panels of a constant. One matrix that lies by columns is read a panel at a time.
class ConstantPanels {
 public:
  ConstantPanels(const Builder& builder, const View& view, const Matrices& source,
                 const PanelLayout& layout)
      : kernels_(builder.kernels()), source_(source) {
    if (is_one_matrix(view, source, layout)) {
      reader_.emplace(builder, view);
    } else {
      tensor_ = builder.values(view);
    }
  }

  void pack(const PanelLayout& layout, int64_t matrix, int64_t column, float* panel) const {
    if (!reader_) {
      return source_.pack(kernels_, layout, matrix, column,
                          reinterpret_cast<const float*>(tensor_.get()), panel);
    }
    const Columns part = reader_->columns(column, layout.filled(column));
    pack_rows(kernels_, panel, layout.width(column),
              reinterpret_cast<const float*>(part.first.get()), part.strides, layout.depth,
              layout.filled(column));
  }

  // As `for_each_panel`, for a `visit` that may throw.
  template <class Visit>
  static void for_each(const Frame& frame, const PanelLayout& layout, const Visit& visit) {
    const int64_t across = ceil_div(layout.columns, layout.panel);
    for_each_part(frame, layout.matrices * across, layout.depth * layout.panel,
                  [&](int64_t index, std::byte* scratch) {
                    visit(index / across, index % across * layout.panel, scratch);
                  });
  }

 private:
  const Kernels& kernels_;
  const Matrices& source_;
  std::optional<WeightReader> reader_;
  ConstBytes tensor_;
};

void unpack_all(const Kernels& kernels, const PanelLayout& layout, const Matrices& source,
                const std::byte* packed, float* tensor) {
  const Loop widen = kernels.cast_loop(layout.dtype, DType::Float32);
  std::vector<float> wide(widen != nullptr ? layout.depth * layout.panel : 0);
  for (int64_t matrix = 0; matrix < layout.matrices; ++matrix) {
    for (int64_t column = 0; column < layout.columns; column += layout.panel) {
      const void* panel = packed + layout.offset(matrix, column);
      if (widen != nullptr) {
        widen(wide.data(), panel, nullptr, nullptr, std::ssize(wide));
        panel = wide.data();
      }
      source.unpack(kernels, layout, matrix, column, static_cast<const float*>(panel), tensor);
    }
  }
}

void unpack_columns(const Kernels& kernels, const PanelLayout& layout, const std::byte* packed,
                    int64_t first, int64_t count, float* to, Strides2 strides) {
  const Loop widen = kernels.cast_loop(layout.dtype, DType::Float32);
  const int64_t most = widen != nullptr ? layout.depth * std::min(count, layout.panel) : 0;
  std::vector<uint16_t> narrow(most);
  std::vector<float> wide(most);
  for (int64_t column = first; column < first + count;) {
    const int64_t start = column / layout.panel * layout.panel;
    const int64_t run = std::min(first + count, start + layout.panel) - column;
    const void* from = packed + layout.offset(0, start) + (column - start) * layout.item_bytes();
    Strides2 from_strides = {layout.width(start), 1};
    if (widen != nullptr) {
      kernels.copy(narrow.data(), {run, 1}, from, from_strides, layout.depth, run, 2);
      widen(wide.data(), narrow.data(), nullptr, nullptr, layout.depth * run);
      from = wide.data();
      from_strides = {run, 1};
    }
    kernels.copy(to + (column - first) * strides.column, strides, from, from_strides, layout.depth,
                 run, 4);
    column += run;
  }
}

enum class Fit : uint8_t { Exact, Rounded, None };

struct Narrowing {
  DType dtype;
  bool rounds;

  // Rounded values fit if none overflows and not all are denormals. `out` may be null.
  Fit apply(const Kernels& kernels, std::byte* out, const float* values, int64_t count) const {
    bool is_exact = true;
    constexpr int64_t kPiece = 1024;
    std::array<uint16_t, kPiece> narrow;
    std::array<float, kPiece> back;
    for (int64_t done = 0; done < count; done += kPiece) {
      const int64_t size = std::min(kPiece, count - done);
      void* to = out != nullptr ? static_cast<void*>(out + 2 * done) : narrow.data();
      kernels.cast_loop(DType::Float32, dtype)(to, values + done, nullptr, nullptr, size);
      kernels.cast_loop(dtype, DType::Float32)(back.data(), to, nullptr, nullptr, size);
      if (std::memcmp(back.data(), values + done, 4 * size) == 0) continue;
      is_exact = false;
      const auto overflows = [](float x) { return std::isinf(x); };
      if (!rounds || std::any_of(back.data(), back.data() + size, overflows)) return Fit::None;
    }
    if (is_exact) return Fit::Exact;
    const auto is_normal = [](float x) { return std::abs(x) >= 0x1p-14F; };
    return std::any_of(values, values + count, is_normal) ? Fit::Rounded : Fit::None;
  }
};

// The first panel rules out most narrowings before any memory is spent on them.
std::optional<Weight> pack_halves(const Builder& builder, PanelLayout layout,
                                  const ConstantPanels& source) {
  if (layout.columns < layout.panel || layout.depth * layout.columns < kLargeWeight) return {};
  const Kernels& kernels = builder.kernels();
  const int64_t count = layout.depth * layout.panel;
  const Bytes scratch = allocate_bytes(4 * count * builder.threads());
  const Frame frame = builder.packing_frame(scratch.get(), 4 * count);
  auto* first = reinterpret_cast<float*>(scratch.get());
  const bool may_round = builder.options().precision == Precision::Float16;
  source.pack(layout, 0, 0, first);
  for (const Narrowing narrowing :
       {Narrowing{DType::BFloat16, false}, {DType::Float16, may_round}}) {
    if (narrowing.apply(kernels, nullptr, first, count) == Fit::None) continue;
    layout.dtype = narrowing.dtype;
    const Bytes packed = allocate_pages(layout.bytes());
    std::atomic<bool> survives = true;
    std::atomic<bool> rounded = false;
    ConstantPanels::for_each(frame, layout, [&](int64_t matrix, int64_t column, std::byte* own) {
      if (!survives) return;
      auto* panel = reinterpret_cast<float*>(own);
      source.pack(layout, matrix, column, panel);
      const Fit fit =
          narrowing.apply(kernels, packed.get() + layout.offset(matrix, column), panel, count);
      if (fit == Fit::None) survives = false;
      if (fit == Fit::Rounded) rounded = true;
    });
    if (survives) return Weight{packed, layout.bytes(), layout.dtype, rounded};
  }
  return {};
}

}  // namespace

void pack_rows(const Kernels& kernels, float* to, int64_t width, const float* from,
               Strides2 strides, int64_t rows, int64_t columns) {
  kernels.copy(to, {width, 1}, from, strides, rows, columns, 4);
  zero_padding(kernels, to, width, rows, columns);
}

void Matrices::pack(const Kernels& kernels, const PanelLayout& layout, int64_t matrix,
                    int64_t column, const float* tensor, float* panel) const {
  for_each_rows(*this, layout, matrix, column, [&](const Rows& rows) {
    kernels.copy(panel + rows.in_panel, {rows.panel_stride, 1}, tensor + rows.in_tensor,
                 rows.tensor_strides, rows.count, layout.filled(column), 4);
  });
  zero_padding(kernels, panel, layout.width(column), layout.depth, layout.filled(column));
}

void Matrices::unpack(const Kernels& kernels, const PanelLayout& layout, int64_t matrix,
                      int64_t column, const float* panel, float* tensor) const {
  for_each_rows(*this, layout, matrix, column, [&](const Rows& rows) {
    kernels.copy(tensor + rows.in_tensor, rows.tensor_strides, panel + rows.in_panel,
                 {rows.panel_stride, 1}, rows.count, layout.filled(column), 4);
  });
}

Panels::Panels(Builder& builder, const View& source, std::string_view arrangement,
               const GemmShape& shape, Matrices matrices)
    : kernels_(&builder.kernels()),
      layout_{shape.batches, shape.depth, shape.columns, kernels_->panel, kernels_->lanes},
      matrices_(std::move(matrices)) {
  if (!builder.is_constant(source)) {
    source_ = builder.place(source);
    workspace_ = builder.workspace(layout_.bytes());
    return;
  }
  const auto precision = static_cast<int64_t>(builder.options().precision);
  const Fingerprint name =
      Fingerprint().with(arrangement).with(shape.batches).with(shape.depth).with(precision);
  const auto weight = builder.keep(builder.fingerprint(source).with(name), [&] {
    const ConstantPanels panels(builder, source, matrices_, layout_);
    if (const auto halves = pack_halves(builder, layout_, panels)) return *halves;
    const Bytes packed = allocate_pages(layout_.bytes());
    ConstantPanels::for_each(
        builder.packing_frame(nullptr, 0), layout_,
        [&](int64_t matrix, int64_t column, std::byte*) {
          panels.pack(layout_, matrix, column,
                      reinterpret_cast<float*>(packed.get() + layout_.offset(matrix, column)));
        });
    return Weight{packed, layout_.bytes()};
  });
  constant_ = weight->data.get();
  layout_.dtype = weight->stored_as;
  WeightSources& sources = builder.sources();
  if (weight->rounded || !sources.can_release(source)) return;
  if (is_one_matrix(source, matrices_, layout_)) {
    sources.release_matrix(
        source, [kernels = kernels_, layout = layout_, weight](int64_t first, int64_t count,
                                                               std::byte* to, Strides2 strides) {
          unpack_columns(*kernels, layout, weight->data.get(), first, count,
                         reinterpret_cast<float*>(to), strides);
        });
    return;
  }
  sources.release(source, [self = *this, weight](std::byte* tensor) {
    unpack_all(*self.kernels_, self.layout_, self.matrices_, weight->data.get(),
               reinterpret_cast<float*>(tensor));
  });
}

void Panels::repack(const Frame& frame) const {
  if (is_constant()) return;
  pack_floats(frame, *kernels_, layout_, matrices_, frame.at<float>(source_), frame.at(workspace_));
}

}  // namespace dmlx::cpu
