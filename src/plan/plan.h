// A graph lowered for the backends that take kernels: fused steps over strided buffers.
//
// Each part has a symbolic form, whose `S` is Size, and a form for one call, whose `S` is int64_t.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace dmlx {

using StorageId = int32_t;

enum class StorageKind : uint8_t { Input, Output, Constant, Arena };

template <class S>
struct StorageOf {
  using Kind = StorageKind;
  Kind kind;
  S bytes;
  size_t position = 0;        // Input, Output: which one. Both are packed row-major.
  int64_t arena_offset = 0;   // Arena
  ConstantPtr constant = {};  // Constant
};

// Element [i, j, ...] lies `offset + i * strides[0] + j * strides[1] + ...` elements into the
// storage. A stride may be zero or negative; that of an axis of size 1 means nothing.
template <class S>
struct ViewOf {
  StorageId storage;
  DType dtype;
  std::vector<S> shape;
  std::vector<S> strides;
  S offset = 0;
};

// One value of a fused element-wise expression.
struct Term {
  enum class Kind : uint8_t {
    Result,  // of the step's own operator, perhaps still in its wider accumulator
    Load,    // of `Step::loads[load]`
    Scalar,  // the element of `dtype` in the low bytes of `bits`
    Apply,   // `op` over the earlier terms `arguments`; Cast and Bitcast convert to `dtype`
  };
  Kind kind;
  DType dtype;
  Op op = Op::Constant;
  std::array<int32_t, 3> arguments = {};
  int32_t load = 0;
  uint64_t bits = 0;
};

// One kernel's work. No step has an empty view, except an element-wise one whose sizes vary, which
// must then be skipped. The weights of a product or convolution are a Constant only if the view of
// them is the same in every call, but for its repeats. By the family of `op`:
//
//   none (element-wise)  No operands; `formula` gives the output, which may be strided. Axes are
//                        merged where possible, slowest first; there is at least one.
//   Reduction            x packed [outer, n, inner] to packed [outer, 1, inner].
//   AlongAxis            x packed [outer, n, inner] to the same shape, packed.
//   Gather               x packed [outer, n, inner], packed indices [k], to [outer, k, inner].
//   Scatter              Packed indices [k] and updates [outer, k, inner], into the packed output
//                        [outer, n, inner], which an earlier step has filled.
//   Resample             x packed [outer, n, inner], packed indices and weights [T, k], to
//                        [outer, k, inner].
//   Norm                 x packed [..., n] to the same shape, packed. For GroupNorm, both may lie
//                        as a Window's do instead.
//   MatMul               a [batch..., M, K] and b [batch..., K, N], with any strides, to a packed
//                        output. The batch is folded into M where the strides allow.
//   QuantizedMatMul      a and the output are packed, and the others have any strides.
//   IntegerMatMul        The same. Like IntegerConv2d, it has a fixed constant for its weights,
//                        which here are a matrix, and another for their zero points.
//   Window               x and the output have the shape [N, C, H, W] and lie packed in the order
//                        N, H, W, C. Convolution weights have any strides.
//   Attention            q, k and v have stride 1 on their last axis, and the mask has any strides.
//                        The output [B, H, L, V] lies packed in the order B, L, H, V.
//
// Where this says packed of a Window's or GroupNorm's x, or of the output of those or of a MatMul,
// there may be the gaps that the backend allows: the tensor is then a part of a concatenation.
//
// Views, Concat and Pad need no kernel of their own: they become strides and element-wise steps.
template <class S>
struct StepOf {
  std::optional<Op> op;
  AttributesOf<S> attributes = {};
  std::vector<ViewOf<S>> operands = {};
  // The last term is stored. Empty for an operator with no epilogue. Float16 and bfloat16 terms
  // may be held in float32; only a Cast to those types has to round.
  std::vector<Term> formula = {};
  std::vector<ViewOf<S>> loads = {};  // each has the output's shape
  ViewOf<S> output = {};
  // A plain copy of a whole input to an output: skip it when one Tensor is bound to both.
  bool skip_if_in_place = false;
  int32_t tag = 0;                        // the backend's own
  std::vector<std::string> sources = {};  // `describe` of the nodes fused here
};

// Calls `visit` with each view that the step reads, apart from a scatter's own output.
template <class S, class Visit>
void for_each_read(const StepOf<S>& step, Visit visit) {
  for (const ViewOf<S>& view : step.operands) visit(view);
  for (const ViewOf<S>& view : step.loads) visit(view);
}

template <class S>
struct PlanOf {
  std::vector<StorageOf<S>> storages;
  std::vector<StepOf<S>> steps;
  int64_t arena_bytes = 0;  // set by `assign_arena`
};

using Storage = StorageOf<int64_t>;
using View = ViewOf<int64_t>;
using Step = StepOf<int64_t>;
using Plan = PlanOf<int64_t>;
using SymbolicStorage = StorageOf<Size>;
using SymbolicView = ViewOf<Size>;
using SymbolicStep = StepOf<Size>;
using SymbolicPlan = PlanOf<Size>;

// Where a kernel lets a tensor have room for other tensors. Its fastest axis never has any.
enum class Gaps : uint8_t {
  None,
  BetweenPixels,  // in x and the output, where `strides.back()` is the pitch of all the pixels
  Anywhere,       // in the output, and between the pixels of x
};

struct PlanOptions {
  // Whether this MatMul, Window or Norm node's kernel can apply a formula before it stores.
  std::function<bool(const Node&)> takes_epilogue;
  size_t max_loads = 12;
  // Whether each step ends before the next begins. A scatter may then update a temporary in place.
  bool runs_in_order = false;
  std::function<Gaps(const Node&)> gaps = [](const Node&) { return Gaps::None; };
};

// Fuses, and chooses layouts. A backend may then split, merge or add steps and Arena storages.
SymbolicPlan make_plan(const Graph& graph, const PlanOptions& options);

bool is_fixed(const SymbolicView& view);
bool is_fixed(const SymbolicStep& step);
// The plan for one call's sizes.
Plan evaluate(const SymbolicPlan& plan, SizeValues& values);
// Each gives other sizes to a part of that result, without allocating.
void resize(Step& step, const SymbolicStep& symbolic, SizeValues& values);
void resize_storages(Plan& plan, const SymbolicPlan& symbolic, SizeValues& values);

// Sets the arena offsets and the arena's size, for steps that run one after another.
void assign_arena(Plan& plan, int64_t alignment);

std::string step_name(const Step& step);  // such as "conv2d+add+maximum"
int64_t step_flops(const Step& step);
int64_t step_bytes(const Step& step);  // the least traffic: each element read or written once
// Identifies the values and arrangement that a view of a constant shows, to key packed weights.
Fingerprint view_fingerprint(const Plan& plan, const View& view);
std::string to_text(const Plan& plan);

// The same, for a backend that lowers the symbolic plan itself.
std::string step_name(const SymbolicStep& step);
Size step_flops(const SymbolicStep& step);
Size step_bytes(const SymbolicStep& step);
Fingerprint view_fingerprint(const Constant& constant, const View& view);

}  // namespace dmlx
