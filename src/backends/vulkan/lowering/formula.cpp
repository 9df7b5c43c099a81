#include "backends/vulkan/lowering/formula.h"

#include <algorithm>
#include <array>
#include <span>

#include "backends/vulkan/lowering/builder.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

// Lower ranks are padded to it, so that they share their SPIR-V.
constexpr size_t kLeastRank = 3;

// Leaves one axis at least, and no guard: sizes that happen to agree must not cost a compile.
void merge_all_axes(std::vector<SymbolicView>& views) {
  std::vector<SymbolicView*> all;
  all.reserve(views.size());
  for (SymbolicView& view : views) all.push_back(&view);
  merge_axes(all, 0, views.back().shape.size(), identical);
  for (SymbolicView& view : views) {
    if (!identical(element_count(view.shape), 1)) continue;
    view.shape = {1};
    view.strides = {0};
  }
}

std::string term_name(int32_t index) { return text("t{}", index); }

class Writer {
 public:
  Writer(Shader& shader, const Capabilities& capabilities, std::span<const Term> terms)
      : shader_(shader), capabilities_(capabilities), terms_(terms) {}

  std::string statements() {
    std::string code;
    for (int32_t i = 0; i < std::ssize(terms_); ++i) {
      code += text("    let {} = {};\n", term_name(i), expression(i));
    }
    return code;
  }

 private:
  std::string_view type(DType dtype) const { return element_type(dtype, capabilities_); }

  // Narrow integers are computed in 32 bits.
  std::string wrapped(DType dtype, const std::string& value) const {
    const bool is_narrow = !is_float(dtype) && item_size(dtype) < 4;
    return is_narrow ? text("narrowed<{}>({})", type(dtype), value) : value;
  }

  std::string expression(int32_t index) {
    const Term& term = terms_[index];
    // A kernel with several results for each position declares the others itself.
    if (term.kind == Term::Kind::Result && term.load > 0)
      return text("more_results[{}][lane]", term.load - 1);
    if (term.kind == Term::Kind::Result) return wrapped(term.dtype, "results[lane]");
    if (term.kind == Term::Kind::Load) {
      return text("{}.decode(loaded.bits{}[lane])", type(term.dtype), term.load);
    }
    if (term.kind == Term::Kind::Apply) return application(term, index);
    shader_.set_bits(text("SCALAR{}", index), term.bits, item_size(term.dtype) == 8);
    return text("scalar<{}>(SCALAR{})", type(term.dtype), index);
  }

  // Whether this term reaches a 16-bit store through nothing that could magnify a relative error:
  // products and casts alone.
  bool is_stored_in_half(int32_t index) const {
    std::vector<bool> reached(terms_.size());
    reached[index] = true;
    for (size_t i = index + 1; i < terms_.size(); ++i) {
      const Term& term = terms_[i];
      if (term.kind != Term::Kind::Apply) continue;
      reached[i] = std::ranges::any_of(std::span(term.arguments).first(info(term.op).arity),
                                       [&](int32_t argument) { return reached[argument]; });
      const bool is_gentle = term.op == Op::Multiply || term.op == Op::Cast;
      if (reached[i] && !(is_gentle && is_float(term.dtype))) return false;
    }
    return item_size(terms_.back().dtype) == 2;
  }

  std::string application(const Term& term, int32_t index) {
    const DType from = terms_[term.arguments[0]].dtype;
    const std::string a = term_name(term.arguments[0]);
    const std::string b = term_name(term.arguments[1]);
    switch (term.op) {
      case Op::Cast:
        return cast(a, from, term.dtype, index + 1 == std::ssize(terms_));
      case Op::Bitcast:
        return text("{}.decode({}.encode({}))", type(term.dtype), type(from), a);
      case Op::Where:
        return text("select({} != 0, {}, {})", a, b, term_name(term.arguments[2]));
      case Op::IsNan:
        return text("uint({} != {})", a, a);
      case Op::Equal:
        return text("uint({} == {})", a, b);
      case Op::NotEqual:
        return text("uint({} != {})", a, b);
      case Op::Less:
        return text("uint({} < {})", a, b);
      case Op::LessEqual:
        return text("uint({} <= {})", a, b);
      default:
        break;
    }
    if (term.op == Op::Not && from == DType::Bool) return a + " ^ 1";
    shader_.import(math_module(from));
    if ((term.op == Op::Gelu || term.op == Op::Sigmoid) && is_stored_in_half(index)) {
      return text("rough_{}({})", term.op, a);
    }
    const std::string arguments = info(term.op).arity == 1 ? a : a + ", " + b;
    return wrapped(term.dtype, text("{}({})", function_name(term.op), arguments));
  }

  std::string cast(std::string value, DType from, DType to, bool is_stored) const {
    if (to == DType::Bool) {
      const std::string zero = is_float(from) ? text("scalar<{}>(hidden_zero())", type(from)) : "0";
      return text("uint({} != {})", value, zero);
    }
    if (!is_float(to)) {
      // A negative float has no defined conversion to an unsigned type.
      if (is_float(from) && to != DType::UInt64) {
        value =
            text("{}({})", to == DType::Int64 || to == DType::UInt32 ? "int64_t" : "int", value);
      }
      return wrapped(to, text("{}.Value({})", type(to), value));
    }
    if (item_size(to) > 2) return text("{}.Value({})", type(to), value);
    value = text("{}({})", from == DType::Float64 ? "round_to_odd" : "float", value);
    if (is_stored) return value;
    // Drivers drop a native conversion that is converted straight back.
    return text("narrowed<{}>({})", to == DType::Float16 ? "PortableFloat16" : "BFloat16", value);
  }

  Shader& shader_;
  const Capabilities& capabilities_;
  std::span<const Term> terms_;
};

// NVIDIA's compiler (580) turns a sign test on the last word of a 16-byte load into a 128-bit
// comparison, and then aborts the process. Such formulas load their words one at a time.
bool may_test_sign_bits(const std::vector<Term>& terms) {
  static constexpr std::array kOnFloats = {Op::Bitcast, Op::Log,   Op::Log1p,     Op::Sin,
                                           Op::Tan,     Op::Asin,  Op::Acos,      Op::Atan,
                                           Op::Atan2,   Op::Asinh, Op::Acosh,     Op::Atanh,
                                           Op::Sign,    Op::Power, Op::Remainder, Op::FloorDivide};
  return std::ranges::any_of(terms, [&](const Term& term) {
    return term.kind == Term::Kind::Apply && (is_integer(terms[term.arguments[0]].dtype) ||
                                              std::ranges::count(kOnFloats, term.op) != 0);
  });
}

// The arguments of `fetch` and `put` that say how a view's lanes lie.
std::string lane_layout(Shader& shader, size_t index, const SymbolicView& view, bool may_join) {
  shader.set(text("STEP{}", index), view.strides.back());
  shader.set(text("ALIGNED{}", index), may_join && is_aligned(view, 4));
  return text("offsets[{}] + column * STEP{}, LANES, STEP{}, ALIGNED{} != 0", index, index, index,
              index);
}

}  // namespace

std::string_view element_type(DType dtype, const Capabilities& capabilities) {
  constexpr std::array<std::string_view, kDTypeCount> kNames = {
      "Bool",   "Int8",   "Int16",   "Int32",    "Int64",   "UInt8",  "UInt16",
      "UInt32", "UInt64", "Float16", "BFloat16", "Float32", "Float64"};
  if (dtype == DType::Float16 && !capabilities.native_float16) return "PortableFloat16";
  return kNames[static_cast<size_t>(dtype)];
}

std::string_view math_module(DType dtype) {
  if (!is_float(dtype)) return "integer";
  return dtype == DType::Float64 ? "float64" : "float32";
}

std::string function_name(Op op) { return "op_" + to_text(op); }

SymbolicView leading_axes(SymbolicView view, size_t count) {
  view.shape.resize(view.shape.size() - count);
  view.strides.resize(view.shape.size());
  return view;
}

void add_offset_function(Shader& shader, std::string_view name, std::vector<SymbolicView> views) {
  merge_all_axes(views);
  const Sizes& shape = views[0].shape;
  const size_t rank = std::max(shape.size(), kLeastRank);
  std::string code = text("int[{}] {}(int position) {\n  var i0 = position;\n", views.size(), name);
  for (size_t axis = rank - 1; axis > 0; --axis) {
    const std::string size = text("{}_size{}", name, axis);
    shader.set_stride(size, axis < shape.size() ? shape[axis] : 1);
    code += text("  let i{} = modulo(i0, {});\n  i0 = quotient(i0, {});\n", axis, size, size);
  }
  code += "  return {\n";
  for (size_t i = 0; i < views.size(); ++i) {
    // A packed view needs no coordinates, which no driver would notice by itself.
    const bool is_flat = is_always_packed(views[i]);
    shader.set(text("{}_flat{}", name, i), is_flat);
    code += text("    position * {}_flat{}", name, i);
    for (size_t axis = 0; axis < rank; ++axis) {
      const std::string stride = text("{}_stride{}_{}", name, i, axis);
      shader.set_stride(stride, is_flat || axis >= shape.size() ? 0 : views[i].strides[axis]);
      code += text(" + i{} * {}", axis, stride);
    }
    code += ",\n";
  }
  shader.add_code(code + "  };\n}\n");
}

void add_formula(Shader& shader, const SymbolicStep& step, int64_t lanes, Positions positions,
                 const Capabilities& capabilities) {
  std::vector<SymbolicView> views = step.loads;
  views.push_back(step.output);
  if (positions == Positions::Elements) merge_all_axes(views);
  std::vector<SymbolicView> located = views;
  for (SymbolicView& view : located)
    view = leading_axes(view, positions == Positions::Rows ? 1 : 0);
  shader.set("LANES", lanes);
  add_offset_function(shader, "locate", located);

  std::string fields;
  std::string fetches;
  for (size_t i = 0; i < step.loads.size(); ++i) {
    const std::string_view type = element_type(views[i].dtype, capabilities);
    const bool may_join =
        lanes == 4 && (item_size(views[i].dtype) < 4 || !may_test_sign_bits(step.formula));
    fields += text("  vector<{}.Stored, 4> bits{};\n", type, i);
    fetches += text("  loaded.bits{} = fetch<{}>(arguments.loads[{}], {});\n", i, type, i,
                    lane_layout(shader, i, views[i], may_join));
  }
  const std::array<Term, 1> unchanged = {{{Term::Kind::Result, step.output.dtype}}};
  const std::span<const Term> terms =
      step.formula.empty() ? std::span<const Term>(unchanged) : step.formula;
  shader.alias("Output", element_type(step.output.dtype, capabilities));
  const std::string statements = Writer(shader, capabilities, terms).statements();
  const std::string output_layout =
      lane_layout(shader, step.loads.size(), views.back(), lanes == 4);
  shader.add_code(text(R"(struct Loaded {
{}};
Loaded load_terms(int position, int column = 0) {
  let offsets = locate(position);
  Loaded loaded;
{}  return loaded;
}
void finish(int position, Value4 results, Loaded loaded, int column = 0) {
  var stored = vector<Output.Stored, 4>(0);
  [unroll] for (int lane = 0; lane < LANES; ++lane) {
{}    stored[lane] = Output.encode(t{});
  }
  let offsets = locate(position);
  put<Output>(arguments.output, {}, stored);
}
)",
                       fields, fetches, statements, terms.size() - 1, output_layout));
}

}  // namespace dmlx::vulkan
