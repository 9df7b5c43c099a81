#include "backends/cpu/formula.h"

#include <cstring>
#include <numeric>

#include "backends/cpu/computed_types.h"
#include "backends/cpu/scalar/scalar.h"
#include "backends/cpu/terms.h"

namespace dmlx::cpu {

Matrix::Matrix(Place place, const View& view)
    : place(place),
      item_bytes(item_size(view.dtype)),
      rows(view.shape, view.strides, view.shape.size() - 1),
      column_stride(view.shape.back() == 1 ? 0 : view.strides.back()) {}

std::byte* Matrix::packed(const Frame& frame, const Tile& tile) const {
  if (column_stride != 1 && tile.columns > 1) return nullptr;
  if (tile.rows > 1 && (rows.stride() != tile.columns || !rows.is_even())) return nullptr;
  return frame.at(place) + (rows.offset(tile.row) + tile.column * column_stride) * item_bytes;
}

template <class Visit>
void Matrix::for_each_run(const Frame& frame, const Tile& tile, const Visit& visit) const {
  std::byte* first = frame.at(place) + tile.column * column_stride * item_bytes;
  for (int64_t done = 0; done < tile.rows;) {
    const int64_t row = tile.row + done;
    const int64_t count = rows.is_even() ? tile.rows : std::min(tile.rows - done, rows.run(row));
    visit(first + rows.offset(row) * item_bytes, done * tile.columns * item_bytes, count);
    done += count;
  }
}

void Matrix::read(const Frame& frame, const Tile& tile, Copy copy, std::byte* to) const {
  for_each_run(frame, tile, [&](const std::byte* run, int64_t offset, int64_t count) {
    copy(to + offset, {tile.columns, 1}, run, {rows.stride(), column_stride}, count, tile.columns,
         item_bytes);
  });
}

void Matrix::write(const Frame& frame, const Tile& tile, Copy copy, const std::byte* from) const {
  for_each_run(frame, tile, [&](std::byte* run, int64_t offset, int64_t count) {
    copy(run, {rows.stride(), column_stride}, from + offset, {tile.columns, 1}, count, tile.columns,
         item_bytes);
  });
}

// A value keeps the type that it was loaded or cast in until an operator needs it as float32, and a
// uniform value stays one element until a loop needs a whole tile of it.
class Formula::Compiler {
 public:
  Compiler(Builder& builder, Formula& formula) : builder_(builder), formula_(formula) {}

  void add_read(const Matrix& matrix, DType dtype) {
    const Kind kind = matrix.is_uniform() ? Kind::Element : Kind::Read;
    const auto index = static_cast<int32_t>(formula_.matrices_.size());
    formula_.matrices_.push_back(matrix);
    const int32_t value = emit({.kind = kind, .dtype = dtype, .matrix = index, .cost = 1});
    terms_.push_back({dtype == DType::Bool ? apply_cast(value, DType::Bool) : value, dtype});
  }

  void add_scalar(const Term& term) {
    Instruction literal = {Kind::Literal, term.dtype};
    literal.bits = term.dtype == DType::Bool ? uint64_t{(term.bits & 0xff) != 0} : term.bits;
    terms_.push_back({emit(literal), term.dtype});
  }

  void add_apply(const Term& term) { terms_.push_back({compute(term), term.dtype}); }

  // One loop in place of six, if the scale and the zero point are single elements.
  bool try_quantization(const std::vector<Term>& terms, const Term& cast) {
    const std::optional<QuantizationTerms> parts = as_quantization(terms, cast);
    return parts && try_scaling(builder_.kernels().quantize, cast.dtype, *parts, cast.dtype);
  }

  // One loop in place of three, on the same terms.
  bool try_dequantization(const std::vector<Term>& terms, const Term& product) {
    const std::optional<QuantizationTerms> parts = as_dequantization(terms, product);
    return parts && try_scaling(builder_.kernels().dequantize, terms[parts->x].dtype, *parts,
                                DType::Float32);
  }

  // The value to store must come last, as the last instruction may write straight to the output.
  void finish(int64_t tile_elements) {
    const int32_t result = as_tile(exact(terms_.back()));
    program().resize(result + 1);
    drop_unread_values();
    const auto bytes = std::ranges::count_if(program(), is_byte, &Instruction::dtype);
    if (bytes > 1 && tile_elements > kByteValues) {
      tabulate();
      drop_unread_values();
    }
    formula_.cost_ = 1;
    for (const Instruction& step : program()) formula_.cost_ += step.cost;
    assign_buffers(tile_elements);
  }

 private:
  using Kind = Instruction::Kind;
  struct Compiled {
    int32_t value;
    DType dtype;  // the term's, which may be narrower than the value's
  };

  // A value for each that one byte can have. It has none if it depends on anything more.
  struct Tabulated {
    std::optional<int32_t> byte;
    int loops = 0;                 // on the longest way from the byte
    std::vector<uint64_t> values;  // room for any type
  };

  std::vector<Instruction>& program() { return formula_.program_; }
  DType held_as(int32_t value) { return program()[value].dtype; }
  bool is_one_element(int32_t value) {
    return program()[value].kind == Kind::Element || program()[value].kind == Kind::Literal;
  }

  int32_t emit(const Instruction& instruction) {
    program().push_back(instruction);
    return static_cast<int32_t>(program().size() - 1);
  }

  int32_t apply(Loop loop, DType dtype, const std::array<int32_t, 3>& arguments, int32_t cost = 1) {
    return emit({Kind::Apply, dtype, 0, arguments, loop, cost});
  }

  bool try_scaling(const Loop (&loops)[2], DType levels, const QuantizationTerms& parts,
                   DType result) {
    const int32_t scale = terms_[parts.scale].value;
    const int32_t zero =
        parts.zero ? terms_[*parts.zero].value : emit({Kind::Literal, DType::Float32});
    if (!is_one_element(scale) || !is_one_element(zero)) return false;
    const int32_t x = as_tile(terms_[parts.x].value);
    const Loop loop = loops[levels == DType::Int8 ? 1 : 0];
    terms_.push_back({apply(loop, result, {x, scale, zero}), result});
    return true;
  }

  int32_t as_tile(int32_t value) {
    if (!is_one_element(value)) return value;
    return emit({Kind::Repeat, held_as(value), 0, {value, value, value}});
  }

  int32_t apply_unary(Loop loop, DType dtype, int32_t value) {
    if (program()[value].kind == Kind::Literal) {
      Instruction literal = {Kind::Literal, dtype};
      loop(&literal.bits, &program()[value].bits, nullptr, nullptr, 1);
      return emit(literal);
    }
    value = as_tile(value);
    return apply(loop, dtype, {value, value, value});
  }

  int32_t apply_cast(int32_t value, DType to) {
    const Loop vector = builder_.kernels().cast_loop(held_as(value), to);
    return apply_unary(vector != nullptr ? vector : scalar::cast_loop(held_as(value), to), to,
                       value);
  }

  int32_t convert(int32_t value, DType to) {
    const DType from = held_as(value);
    if (from == to) return value;
    if (from == DType::Float64 && is_narrow_float(to)) {
      value = apply_unary(scalar::narrow_to_odd, DType::Float32, value);
    } else if ((is_narrow_float(from) || is_narrow_float(to)) && from != DType::Float32 &&
               to != DType::Float32) {
      value = apply_cast(value, DType::Float32);
    }
    return apply_cast(value, to);
  }

  int32_t exact(const Compiled& term) { return convert(term.value, term.dtype); }
  int32_t wide(const Compiled& term) { return convert(term.value, computed_as(term.dtype)); }

  int32_t compute(const Term& term) {
    const Compiled first = terms_[term.arguments[0]];
    if (term.op == Op::Cast) return convert(first.value, term.dtype);
    if (term.op == Op::Bitcast) {
      return apply_unary(scalar::bitcast_loop(term.dtype), term.dtype, exact(first));
    }
    const int arity = info(term.op).arity;
    std::array<int32_t, 3> values = {};
    for (int slot = 0; slot < 3; ++slot) {
      values[slot] = slot < arity ? wide(terms_[term.arguments[slot]]) : values[slot - 1];
    }
    const auto [loop, cost] = choose_loop(term.op, held_as(values[2]), arity, values);
    return apply(loop, computed_as(term.dtype), values, cost);
  }

  // Gives its cost too, and turns into tiles the `values` that it cannot take as one element.
  std::pair<Loop, int32_t> choose_loop(Op op, DType operand, int arity,
                                       std::array<int32_t, 3>& values) {
    const auto vector = [&](Uniform uniform) {
      return operand == DType::Float32 ? builder_.kernels().float_loop(op, uniform) : nullptr;
    };
    for (const int slot : {1, 0}) {
      if (arity != 2 || !is_one_element(values[slot])) continue;
      if (const Loop loop = vector(slot == 0 ? Uniform::First : Uniform::Second)) {
        values[1 - slot] = as_tile(values[1 - slot]);
        return {loop, 1};
      }
    }
    for (int slot = 0; slot < arity; ++slot) values[slot] = as_tile(values[slot]);
    const int32_t cost = has_trait(op, kCostly) ? 4 : 1;
    if (const Loop loop = vector(Uniform::Neither)) return {loop, cost};
    return {scalar::elementwise_loop(op, operand), cost + (is_float(operand) ? 8 : 1)};
  }

  // A byte that follows from one other byte alone, as after a quantised activation function, is
  // looked up. The same loops make its table, so it has the same roundings.
  void tabulate() {
    std::vector<Instruction>& code = program();
    std::vector<Tabulated> known(code.size());
    for (int32_t index = 0; index < std::ssize(code); ++index) {
      Instruction& step = code[index];
      Tabulated& own = known[index] = evaluated(step, known);
      if (!is_byte(step.dtype) || is_one_element(index)) continue;
      if (own.values.empty()) {
        own = {index, 0, std::vector<uint64_t>(kByteValues)};
        auto* bytes = reinterpret_cast<uint8_t*>(own.values.data());
        std::iota(bytes, bytes + kByteValues, 0);
      } else if (own.byte && own.loops > 1) {
        const auto table = static_cast<int32_t>(formula_.tables_.size());
        std::memcpy(formula_.tables_.emplace_back().data(), own.values.data(), kByteValues);
        step = {Kind::LookUp, step.dtype, table, {}, builder_.kernels().look_up, 1};
        step.arguments.fill(*own.byte);
      }
    }
  }

  Tabulated evaluated(const Instruction& step, const std::vector<Tabulated>& known) const {
    if (step.kind == Kind::Literal) return {{}, 0, {step.bits}};
    if (step.kind < Kind::Repeat) return {};
    Tabulated result;
    for (const int32_t argument : step.arguments) {
      const auto& [byte, loops, values] = known[argument];
      if (values.empty() || (byte && result.byte && byte != result.byte)) return {};
      if (byte) result.byte = byte;
      result.loops = std::max(result.loops, loops + (step.kind == Kind::Apply ? 1 : 0));
    }
    result.values.resize(kByteValues);
    const auto operand = [&](int slot) { return known[step.arguments[slot]].values.data(); };
    if (step.kind == Kind::Apply) {
      step.loop(result.values.data(), operand(0), operand(1), operand(2), kByteValues);
    } else {
      formula_.copy_(result.values.data(), {0, 1}, operand(0), {0, 0}, 1, kByteValues,
                     item_size(step.dtype));
    }
    return result;
  }

  void drop_unread_values() {
    std::vector<Instruction>& code = program();
    const auto arguments = [](Instruction& step) {
      return std::span(step.arguments).first(step.kind < Kind::Repeat ? 0 : 3);
    };
    std::vector<bool> is_read(code.size());
    is_read.back() = true;
    for (size_t index = code.size(); index-- > 0;) {
      if (!is_read[index]) continue;
      for (const int32_t argument : arguments(code[index])) is_read[argument] = true;
    }
    std::vector<int32_t> renamed(code.size());
    int32_t kept = 0;
    for (size_t index = 0; index < code.size(); ++index) {
      if (!is_read[index]) continue;
      for (int32_t& argument : arguments(code[index])) argument = renamed[argument];
      code[kept] = code[index];
      renamed[index] = kept++;
    }
    code.resize(kept);
  }

  // A buffer is free again after its value's last use.
  void assign_buffers(int64_t tile_elements) {
    std::vector<Instruction>& code = program();
    std::vector<size_t> last_use(code.size(), code.size());
    int64_t item_bytes = 1;
    for (size_t index = 0; index < code.size(); ++index) {
      item_bytes = std::max(item_bytes, item_size(code[index].dtype));
      if (code[index].kind < Kind::Repeat) continue;
      for (const int32_t argument : code[index].arguments) last_use[argument] = index;
    }
    std::vector<int64_t> spare;
    for (size_t index = 0; index < code.size(); ++index) {
      if (is_one_element(static_cast<int32_t>(index))) continue;
      if (spare.empty()) spare.push_back(builder_.scratch(tile_elements * item_bytes));
      code[index].buffer = spare.back();
      spare.pop_back();
      if (code[index].kind < Kind::Apply) continue;
      for (const int32_t argument : code[index].arguments) {
        if (last_use[argument] != index || is_one_element(argument)) continue;
        last_use[argument] = code.size();
        spare.push_back(code[argument].buffer);
      }
    }
    formula_.values_offset_ = builder_.scratch(std::ssize(code) * int64_t{sizeof(void*)});
  }

  Builder& builder_;
  Formula& formula_;
  std::vector<Compiled> terms_;
};

Formula::Formula(Builder& builder, const std::vector<Term>& terms, const std::vector<View>& loads,
                 const View& output, Place result)
    : copy_(builder.kernels().copy), output_(builder.place(output), output) {
  Compiler compiler(builder, *this);
  for (const Term& term : terms) {
    if (term.kind == Term::Kind::Result) {
      Matrix matrix = output_;
      matrix.place = result;
      matrix.item_bytes = item_size(term.dtype);
      compiler.add_read(matrix, term.dtype);
    } else if (term.kind == Term::Kind::Load) {
      compiler.add_read({builder.place(loads[term.load]), loads[term.load]}, term.dtype);
    } else if (term.kind == Term::Kind::Scalar) {
      compiler.add_scalar(term);
    } else if (!compiler.try_quantization(terms, term) &&
               !compiler.try_dequantization(terms, term)) {
      compiler.add_apply(term);
    }
  }
  compiler.finish(std::min(kTileElements, element_count(output.shape)));
}

void Formula::run(const Frame& frame, const Tile& block, std::byte* scratch) const {
  const int64_t columns = std::min(block.columns, kTileElements);
  const int64_t rows = columns >= kWideRow ? 1 : kTileElements / columns;
  for (int64_t row = 0; row < block.rows; row += rows) {
    for (int64_t column = 0; column < block.columns; column += columns) {
      run_tile(frame,
               {block.row + row, std::min(rows, block.rows - row), block.column + column,
                std::min(columns, block.columns - column)},
               scratch);
    }
  }
}

void Formula::run_tile(const Frame& frame, const Tile& tile, std::byte* scratch) const {
  const int64_t count = tile.rows * tile.columns;
  auto* values = reinterpret_cast<const std::byte**>(scratch + values_offset_);
  std::byte* const destination = output_.packed(frame, tile);
  const std::byte* value = nullptr;
  for (size_t index = 0; index < program_.size(); ++index) {
    const Instruction& step = program_[index];
    const bool last = index + 1 == program_.size();
    std::byte* buffer = last && destination != nullptr ? destination : scratch + step.buffer;
    value = buffer;
    const auto [a, b, c] = step.arguments;
    switch (step.kind) {
      case Instruction::Kind::Read:
        if (const std::byte* packed = matrices_[step.matrix].packed(frame, tile)) {
          value = packed;
        } else {
          matrices_[step.matrix].read(frame, tile, copy_, buffer);
        }
        break;
      case Instruction::Kind::Element:
        value = frame.at(matrices_[step.matrix].place);
        break;
      case Instruction::Kind::Literal:
        value = reinterpret_cast<const std::byte*>(&step.bits);
        break;
      case Instruction::Kind::Repeat:
        copy_(buffer, {0, 1}, values[a], {0, 0}, 1, count, item_size(step.dtype));
        break;
      case Instruction::Kind::Apply:
        step.loop(buffer, values[a], values[b], values[c], count);
        break;
      case Instruction::Kind::LookUp:
        step.loop(buffer, values[a], tables_[step.matrix].data(), nullptr, count);
        break;
    }
    values[index] = value;
  }
  if (value != destination) output_.write(frame, tile, copy_, value);
}

}  // namespace dmlx::cpu
