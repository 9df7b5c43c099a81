#include "backends/vulkan/lowering/decoding.h"

#include <algorithm>

#include "backends/vulkan/lowering/attention.h"
#include "graph/attention.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kHeadRun = 8;  // the elements of a head that one thread takes
constexpr int64_t kLargestHead = 256;
constexpr int64_t kMostQueries = 4;
constexpr int64_t kMostThreadRows = 8;  // whose queries and sums fit a thread's registers
// Up to here, a second kernel costs more than splitting the keys or skipping some would save.
constexpr int64_t kFewKeys = 256;
constexpr int64_t kFewestKeysOfSplit = 64;
constexpr int64_t kMostKeysOfSplit = 4096;  // bounds a work group's time
constexpr int64_t kMergeThreads = 128;

// Adds the kernel that finds the visible keys, unless an earlier layer has the same mask.
SymbolicView visible_keys(Builder& builder, SymbolicView mask) {
  for (size_t axis = 0; axis < 3; ++axis) {
    if (identical(mask.strides[axis], 0)) mask.shape[axis] = 1;
  }
  return builder.derived("visible keys", mask, [&] {
    SymbolicView spans = builder.scratch(DType::Int32, {mask.shape[0], 2});
    Kernel kernel = builder.kernel("visible keys", mask.dtype, kThreads);
    kernel.groups = mask.shape[0];
    kernel.shader.set(
        {{"HEADS", mask.shape[1]}, {"QUERY_COUNT", mask.shape[2]}, {"KEY_COUNT", mask.shape[3]}});
    declare_strides(kernel.shader, "MASK", mask, 4);
    kernel.shader.add_files({"visible_keys"});
    builder.add({.op = Op::ReduceMax, .operands = {mask}, .output = spans}, std::move(kernel));
    return spans;
  });
}

class Decoding {
 public:
  Decoding(Builder& builder, const SymbolicStep& step)
      : builder_(builder),
        step_(step),
        q_(step.operands[0].shape),
        k_(step.operands[1].shape),
        value_size_(step.output.shape[3].fixed()),
        sharing_(q_[1] / k_[1]) {
    step_.output = transposed(step.output, {0, 2, 1, 3});
    const int64_t all_rows = (sharing_ * q_[2]).fixed();
    // A short cache is cheap to read again, and cannot fill the device in any other way.
    const Size heads = q_[0] * k_[1];
    const int64_t spare =
        is_short() && heads.is_fixed() ? builder.capabilities().cores / heads.fixed() : 1;
    rows_ = ceil_div(all_rows, std::max(spare, ceil_div(all_rows, kMostThreadRows)));
    tiles_ = q_[0] * k_[1] * ceil_div(sharing_ * q_[2], rows_);
  }

  void lower() {
    const int64_t wanted = 2 * builder_.capabilities().cores;
    const auto rule = [wanted](const Shape& sizes) {
      const int64_t keys = sizes[1];
      if (keys <= kFewKeys) return int64_t{1};
      return std::max(std::min(wanted / sizes[0], keys / kFewestKeysOfSplit),
                      ceil_div(keys, kMostKeysOfSplit));
    };
    const Size splits = builder_.decide_later("splits of keys", {tiles_, k_[2]}, rule,
                                              upper_bound(ceil_div(k_[2], kFewestKeysOfSplit)));
    const Condition is_whole = at_most(splits, 1);
    builder_.when(is_whole, [&] { add_parts(step_, 1, false); });
    builder_.when(is_whole.negated(), [&] { add_split(splits); });
  }

 private:
  bool is_short() const { return upper_bound(k_[2]) <= kFewKeys; }
  bool is_masked() const { return step_.operands.size() > 3; }

  // Adding -infinity does not hide a score that is NaN, so only a mask that selects spares keys.
  bool skips_keys() const { return is_masked() && step_.attributes.mask_selects && !is_short(); }

  void declare_results(Shader& shader, const Size& splits) const {
    shader.set({{"VALUE_SIZE", value_size_},
                {"SPLITS", splits},
                {"NAN_IF_BLIND", zeroed_queries(step_.attributes) == Zeroed::None},
                {"ZERO_IF_NAN", zeroed_queries(step_.attributes) == Zeroed::All}});
  }

  void declare_operands(Shader& shader) const {
    const std::vector<SymbolicView>& operands = step_.operands;
    shader.set_real("SCALE", step_.attributes.scale, false);
    shader.set_real("HIDDEN", kHidden, false);
    shader.alias("Mask", element_type(operands.back().dtype, builder_.capabilities()));
    shader.set({{"KEY_HEADS", k_[1]},
                {"SHARING", sharing_},
                {"QUERY_COUNT", q_[2]},
                {"KEY_COUNT", k_[2]},
                {"KEY_SIZE", q_[3]},
                {"CAUSAL", step_.attributes.causal},
                {"MASKED", is_masked()},
                {"SELECTS", step_.attributes.mask_selects}});
    declare_strides(shader, "Q", operands[0], 3);
    declare_strides(shader, "K", operands[1], 3);
    declare_strides(shader, "V", operands[2], 3);
    declare_strides(shader, "MASK", operands.back(), 4);
  }

  // The most whose sums, as shaders/decoding.slang lays them out, fit shared memory.
  int64_t threads() const {
    int64_t threads = rows_ == 1 ? kThreads : kThreads / 2;
    while (threads * (rows_ * (kHeadRun * 4 + 8) + 4) > builder_.capabilities().shared_memory)
      threads /= 2;
    return threads;
  }

  void add_parts(SymbolicStep step, const Size& splits, bool is_split) {
    const DType dtype = step.operands[0].dtype;
    Kernel kernel = builder_.kernel(text("decoding by {}", rows_), dtype, threads());
    kernel.groups = tiles_ * splits;
    if (is_split) {
      kernel.variant += " split {}";
      kernel.figures = {splits};
    }
    builder_.use_subgroups(kernel);
    Shader& shader = kernel.shader;
    declare_operands(shader);
    declare_results(shader, splits);
    add_formula(shader, step, 4, Positions::Elements, builder_.capabilities());
    const bool skips = skips_keys();
    if (skips) step.loads = {visible_keys(builder_, step.operands[3])};
    shader.define("ROWS", rows_);
    shader.define("AHEAD", rows_ > 4 || item_size(dtype) == 4 ? 2 : 4);
    shader.set({{"TEAM", ceil_power_of_two(std::max(q_[3].fixed(), value_size_) / kHeadRun)},
                {"IS_SPLIT", is_split},
                {"HAS_SPANS", skips},
                {"SPAN_STEP", skips && !identical(step.loads.back().shape[0], 1) ? 2 : 0}});
    shader.add_files({"runs", "team", "partial_softmax", "decoding"});
    builder_.add(std::move(step), std::move(kernel));
  }

  void add_split(const Size& splits) {
    const Size rows = q_[0] * q_[1] * q_[2];
    const SymbolicView partial = builder_.scratch(DType::Float32, {rows * splits, value_size_ + 4});
    add_parts({.op = step_.op, .operands = step_.operands, .output = partial}, splits, true);

    const int64_t team = std::min<int64_t>(ceil_power_of_two(upper_bound(splits)), 32);
    Kernel kernel = builder_.kernel("merge splits", DType::Float32, kMergeThreads);
    kernel.count = rows * (value_size_ / 4);
    kernel.groups = ceil_div(kernel.count, kMergeThreads / team);
    builder_.use_subgroups(kernel);
    declare_results(kernel.shader, splits);
    kernel.shader.set("TEAM", team);
    kernel.shader.add_files({"team", "partial_softmax", "decoding_merge"});
    SymbolicStep merge = step_;
    merge.op = Op::ReduceSum;
    merge.operands = {partial};
    builder_.add_with_formula(merge, std::move(kernel), 4);
  }

  Builder& builder_;
  SymbolicStep step_;  // with its output's axes in the order of memory
  const Sizes& q_;
  const Sizes& k_;
  int64_t value_size_;
  Size sharing_;  // the heads that read one head of keys
  int64_t rows_;  // the queries and heads that a work group takes
  Size tiles_;
};

bool has_short_aligned_rows(const SymbolicView& view) {
  const Size& length = view.shape.back();
  return length.is_fixed() && length.fixed() <= kLargestHead && is_aligned(view, kHeadRun);
}

}  // namespace

bool is_decoding(const SymbolicStep& step) {
  const Sizes& q = step.operands[0].shape;
  return is_fixed(Sizes{q[1], q[2], step.operands[1].shape[1]}) && q[2].fixed() <= kMostQueries &&
         std::all_of(step.operands.begin(), step.operands.begin() + 3, has_short_aligned_rows);
}

void lower_decoding(Builder& builder, const SymbolicStep& step) { Decoding(builder, step).lower(); }

}  // namespace dmlx::vulkan
