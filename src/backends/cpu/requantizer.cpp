#include "backends/cpu/requantizer.h"

#include <cmath>
#include <limits>

#include "backends/cpu/terms.h"

namespace dmlx::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr Rounding kUnchanged = {1, -kInfinity, kInfinity};

bool is_level(float value, DType dtype) {
  const float lowest = dtype == DType::Int8 ? -128 : 0;
  return value == std::floor(value) && value >= lowest && value <= lowest + 255;
}

}  // namespace

// Follows the result through the formula. Each `take` moves on if the next terms have its form.
class Requantizer::Reader {
 public:
  Reader(Builder& builder, const std::vector<Term>& terms, const std::vector<View>& loads)
      : builder_(builder), terms_(terms), loads_(loads) {
    move_to(0);
    steps_.numbers.factor = 1;
    steps_.numbers.last = kUnchanged;
    steps_.numbers.output_type = DType::Int32;
    steps_.integer_bias = take_columns(Op::Add);
    if (!take_cast(DType::Float32)) return;
    steps_.numbers.output_type = DType::Float32;
    take_factors();
    steps_.bias = take_columns(Op::Add);
    const Steps scaled = steps_;
    const int32_t start = done_;
    take_regridding();
    take_residual();
    if (take_last_rounding()) return;
    steps_.numbers.last = take_clamp();
    if (steps_.numbers.regrids && !steps_.residual && done_ + 1 < std::ssize(terms_)) {
      // What follows may be a table of the bytes.
      steps_ = scaled;
      move_to(start);
      take_last_rounding();
    }
  }

  const Steps& steps() const { return steps_; }
  int32_t done() const { return done_; }

 private:
  struct Quantization {
    Rounding rounding;
    float zero;
    DType dtype;
  };

  // The one term that reads the result so far, if it applies `op`.
  const Term* next(Op op) const {
    const bool commutes = op != Op::Subtract && op != Op::Divide;
    return reader_ != nullptr && reader_->op == op && (commutes || reader_->arguments[0] == done_)
               ? reader_
               : nullptr;
  }
  const Term& other(const Term& reader) const {
    return terms_[reader.arguments[reader.arguments[0] == done_ ? 1 : 0]];
  }
  void move_to(int32_t term) {
    done_ = term;
    reader_ = only_reader(terms_, term);
  }
  void advance(const Term* reader) { move_to(static_cast<int32_t>(reader - terms_.data())); }

  // A load whose rows lie evenly, and whose columns are neighbours or all one element.
  std::optional<Matrix> matrix(const Term& term) const {
    if (term.kind != Term::Kind::Load) return {};
    Matrix result(builder_.place(loads_[term.load]), loads_[term.load]);
    const bool is_plain = result.rows.is_even() && (result.column_stride | 1) == 1;
    return is_plain ? std::optional(std::move(result)) : std::nullopt;
  }
  bool has_columns(const Matrix& matrix) const {
    return matrix.column_stride == 1 || loads_[0].shape.back() == 1;
  }

  bool take_cast(DType dtype) {
    const Term* reader = next(Op::Cast);
    if (reader == nullptr || reader->dtype != dtype) return false;
    advance(reader);
    return true;
  }

  std::optional<float> take_number(Op op) {
    const Term* reader = next(op);
    const std::optional<float> value =
        reader != nullptr ? float_literal(other(*reader)) : std::nullopt;
    if (value) advance(reader);
    return value;
  }

  std::optional<Place> take_columns(Op op) {
    const Term* reader = next(op);
    const std::optional<Matrix> values = reader != nullptr ? matrix(other(*reader)) : std::nullopt;
    if (!values || values->rows.stride() != 0 || !has_columns(*values)) return {};
    advance(reader);
    return values->place;
  }

  void take_factors() {
    const Term* reader = next(Op::Multiply);
    if (reader == nullptr) return;
    if (const std::optional<Matrix> values = matrix(other(*reader));
        values && values->is_uniform()) {
      steps_.factor = values->place;
      advance(reader);
    } else if (const std::optional<float> factor = take_number(Op::Multiply)) {
      steps_.numbers.factor = *factor;
    } else {
      steps_.factors = take_columns(Op::Multiply);
    }
  }

  Rounding take_clamp() {
    const float low = take_number(Op::Maximum).value_or(-kInfinity);
    return {1, low, take_number(Op::Minimum).value_or(kInfinity)};
  }

  // What `quantize` spells out. As rounding keeps order, a clamp before it only narrows the bounds.
  // It may move on although it fails.
  std::optional<Quantization> read_quantization() {
    const Rounding before = take_clamp();
    const float divisor = take_number(Op::Divide).value_or(1);
    const Term* rint = next(Op::Rint);
    if (rint == nullptr || divisor <= 0 || std::isinf(divisor)) return {};
    advance(rint);
    const float zero = take_number(Op::Add).value_or(0);
    const Rounding after = take_clamp();
    const DType dtype = take_cast(DType::UInt8) ? DType::UInt8 : DType::Int8;
    const auto fits = [&](float value) { return is_level(value, dtype); };
    if ((dtype == DType::Int8 && !take_cast(dtype)) || !fits(zero) || !fits(after.low) ||
        !fits(after.high) || after.low > after.high) {
      return {};
    }
    const auto bound = [&](float value) {
      return std::clamp(std::nearbyint(value / divisor), after.low - zero, after.high - zero);
    };
    return Quantization{{divisor, bound(before.low), bound(before.high)}, zero, dtype};
  }

  void take_regridding() {
    const int32_t start = done_;
    const std::optional<Quantization> grid = read_quantization();
    if (!grid || !take_cast(DType::Float32) ||
        take_number(Op::Subtract).value_or(0) != grid->zero) {
      move_to(start);
      return;
    }
    steps_.numbers.regrids = true;
    steps_.numbers.grid = grid->rounding;
    steps_.numbers.grid_scale = take_number(Op::Multiply).value_or(1);
  }

  void take_residual() {
    const Term* reader = next(Op::Add);
    if (reader == nullptr) return;
    const Term* term = &other(*reader);
    const auto peel = [&](Op op) {
      const bool applies = term->kind == Term::Kind::Apply && term->op == op;
      const auto value = applies ? float_literal(terms_[term->arguments[1]]) : std::nullopt;
      if (value) term = &terms_[term->arguments[0]];
      return value;
    };
    const float scale = peel(Op::Multiply).value_or(1);
    const float zero = peel(Op::Subtract).value_or(0);
    if (term->kind == Term::Kind::Apply && term->op == Op::Cast) term = &terms_[term->arguments[0]];
    const bool is_known = is_byte(term->dtype)
                              ? is_level(zero, term->dtype)
                              : term == &other(*reader) && term->dtype == DType::Float32;
    const std::optional<Matrix> values = is_known ? matrix(*term) : std::nullopt;
    if (!values || !has_columns(*values)) return;
    advance(reader);
    steps_.residual = values->place;
    steps_.numbers.residual_type = term->dtype;
    steps_.numbers.residual_stride = values->rows.stride();
    steps_.numbers.residual_zero = static_cast<int32_t>(zero);
    steps_.numbers.residual_scale = scale;
  }

  bool take_last_rounding() {
    const int32_t start = done_;
    const std::optional<Quantization> last = read_quantization();
    if (!last) {
      move_to(start);
      return false;
    }
    steps_.numbers.last = last->rounding;
    steps_.numbers.zero = static_cast<int32_t>(last->zero);
    steps_.numbers.output_type = last->dtype;
    return true;
  }

  Builder& builder_;
  const std::vector<Term>& terms_;
  const std::vector<View>& loads_;
  Steps steps_ = {};
  int32_t done_ = 0;
  const Term* reader_ = nullptr;
};

Requantizer::Requantizer(Builder& builder, const Step& step) {
  const auto [output, loads] = views_by_rows(step);
  const Reader reader(builder, step.formula, loads);
  steps_ = reader.steps();
  steps_.numbers.output_stride = output.shape.back();
  const int64_t item_bytes = item_size(steps_.numbers.output_type);
  results_ = item_size(output.dtype) == item_bytes
                 ? builder.place(output)
                 : builder.workspace(item_bytes * element_count(output.shape));
  if (reader.done() + 1 < std::ssize(step.formula)) {
    rest_.emplace(builder, terms_after(step.formula, reader.done()), loads, output, results_);
  }
}

Requantization Requantizer::finish(const Frame& frame) const {
  Requantization finish = steps_.numbers;
  if (steps_.integer_bias) finish.integer_bias = frame.at<int32_t>(*steps_.integer_bias);
  if (steps_.factors) finish.factors = frame.at<float>(*steps_.factors);
  if (steps_.factor) finish.factor = *frame.at<float>(*steps_.factor);
  if (steps_.bias) finish.bias = frame.at<float>(*steps_.bias);
  if (steps_.residual) finish.residual = frame.at(*steps_.residual);
  finish.output = frame.at(results_);
  return finish;
}

}  // namespace dmlx::cpu
