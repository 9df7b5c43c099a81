// Reductions, operators along one axis, and norms.
#include "backends/cpu/epilogue.h"
#include "backends/cpu/scalar/scalar.h"

namespace dmlx::cpu {
namespace {

// Runs an AxisLoop over x [outer, length, inner]. A reduction may cut the length into pieces, each
// of which gives a row of the output.
struct AxisPass {
  AxisLoop loop;
  Place x;
  Place output;
  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t piece_length;
  int64_t piece_outputs;  // rows
  int64_t x_bytes;
  int64_t output_bytes;
  int64_t weight = 1;  // the work per element

  int64_t pieces() const { return ceil_div(length, piece_length); }

  void run(const Frame& frame) const {
    const int64_t down = pieces();
    const int64_t shared =
        round_up(ceil_div(inner, ceil_div(frame.pool.threads(), outer * down)), 64);
    const int64_t width = std::min({inner, shared, kAxisColumns});
    const int64_t across = ceil_div(inner, width);
    const auto work = [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      int64_t part = begin % across;
      int64_t piece = begin / across % down;
      int64_t block = begin / across / down;
      for (int64_t item = begin; item < end; ++item) {
        const int64_t column = part * width;
        const int64_t row = piece * piece_length;
        loop(frame.at(output) +
                 ((block * down + piece) * piece_outputs * inner + column) * output_bytes,
             frame.at(x) + ((block * length + row) * inner + column) * x_bytes,
             std::min(piece_length, length - row), std::min(width, inner - column), inner);
        if (++part < across) continue;
        part = 0;
        if (++piece < down) continue;
        piece = 0;
        ++block;
      }
    };
    frame.parallel_ranges(outer * down * across, weight * piece_length * width / 2 + 16, work);
  }
};

class AlongAxis final : public Task {
 public:
  AlongAxis(Builder& builder, const Step& step) {
    const View& x = step.operands[0];
    const bool is_float32 = x.dtype == DType::Float32;
    const bool sums_first = is_float32 && step.op == Op::ReduceMean;
    const Op op = sums_first ? Op::ReduceSum : *step.op;
    const AxisLoop vector = is_float32 ? builder.kernels().axis_loop(op) : nullptr;
    AxisPass pass = {vector != nullptr ? vector : scalar::axis_loop(op, x.dtype),
                     builder.place(x),
                     builder.place(step.output),
                     x.shape[0],
                     x.shape[1],
                     x.shape[2],
                     x.shape[1],
                     step.output.shape[1],
                     item_size(x.dtype),
                     item_size(step.output.dtype)};
    if (vector == nullptr || op == Op::Softmax) pass.weight = 6;
    if (has_trait(op, kAssociative)) reduce_in_pieces(builder, pass);
    passes_.push_back(pass);
    if (sums_first) {
      divide_ = builder.kernels().float_loop(Op::Divide, Uniform::Second);
      divisor_ = static_cast<float>(x.shape[1]);
    }
  }

  void run(const Frame& frame) const override {
    for (const AxisPass& pass : passes_) pass.run(frame);
    if (divide_ == nullptr) return;
    const AxisPass& last = passes_.back();
    std::byte* sums = frame.at(last.output);
    divide_(sums, sums, &divisor_, nullptr, last.outer * last.inner);
  }

 private:
  // Pieces give the threads something to share, and keep a float32 sum's error from growing with
  // its length. Their size is fixed, so the result does not depend on the number of threads.
  void reduce_in_pieces(Builder& builder, AxisPass& rest) {
    const int64_t piece_length = rest.inner == 1 ? 2048 * builder.kernels().lanes : 256;
    while (rest.length > piece_length) {
      AxisPass first = rest;
      first.piece_length = piece_length;
      first.output = builder.workspace(rest.outer * first.pieces() * rest.inner * rest.x_bytes);
      passes_.push_back(first);
      rest.x = first.output;
      rest.length = rest.piece_length = first.pieces();
    }
  }

  std::vector<AxisPass> passes_;
  Loop divide_ = nullptr;
  float divisor_ = 1;
};

class Norm final : public Task {
 public:
  Norm(Builder& builder, const Step& step)
      : kernels_(builder.kernels()),
        x_(builder.place(step.operands[0])),
        epilogue_(builder, step, false),
        columns_(step.output.shape.back()),
        rows_(element_count(step.output.shape) / columns_),
        epsilon_(static_cast<float>(step.attributes.epsilon)),
        centres_(step.op == Op::LayerNorm) {}

  void run(const Frame& frame) const override {
    const int64_t batch = ceil_div(Formula::kTileElements, columns_);
    const auto normalize = [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t first = begin; first < end; first += batch) {
        const int64_t rows = std::min(batch, end - first);
        for (int64_t i = first * columns_; i < (first + rows) * columns_; i += columns_) {
          kernels_.normalize(epilogue_.results(frame) + i, frame.at<float>(x_) + i, columns_,
                             epsilon_, centres_);
        }
        epilogue_.complete(frame, {first, rows, 0, columns_}, scratch);
      }
    };
    frame.parallel_ranges(rows_, columns_ * (4 + epilogue_.cost()) / 2, normalize);
  }

 private:
  const Kernels& kernels_;
  Place x_;
  Epilogue epilogue_;
  int64_t columns_;
  int64_t rows_;
  float epsilon_;
  bool centres_;
};

}  // namespace

TaskPtr make_along_axis(Builder& builder, const Step& step) {
  if (step.op == Op::ArgSort || step.op == Op::Sort) return make_sort(builder, step);
  return std::make_unique<AlongAxis>(builder, step);
}

TaskPtr make_norm(Builder& builder, const Step& step) {
  return std::make_unique<Norm>(builder, step);
}

}  // namespace dmlx::cpu
