// Group norm, over pixels whose channels lie together.
#include <algorithm>

#include "backends/vulkan/lowering/builder.h"
#include "plan/layout.h"

namespace dmlx::vulkan {
namespace {

constexpr int64_t kWidestSlab = 32;    // runs: 256 bytes of float16
constexpr int64_t kMeasuredBatch = 8;  // the loads that a thread has under way
constexpr int64_t kAppliedBatch = 4;
constexpr int64_t kLongestSum = 256;  // pixels that one thread adds up
constexpr int64_t kLargestHeldGroup = kThreads * 64;

enum class Pass : uint8_t { Measure, Merge, Apply };

// The runs that a work group takes of each pixel. Idle threads cost more than short accesses.
int64_t slab_width(int64_t runs) {
  const int64_t dividing = runs & -runs;
  return std::min(dividing >= 8 ? dividing : ceil_power_of_two(runs), kWidestSlab);
}

class GroupNorm {
 public:
  // The step's views have their channels last.
  GroupNorm(Builder& builder, const SymbolicStep& step)
      : builder_(builder),
        step_(step),
        x_(step.operands[0]),
        outer_(x_.shape[0]),
        pixels_(element_count(Sizes(x_.shape.begin() + 1, x_.shape.end() - 1))),
        channels_(x_.shape.back().fixed()),
        lanes_(is_aligned(x_, 4) ? 4 : 1),
        width_(slab_width(channels_ / lanes_)),
        total_type_(accumulator_type(x_.dtype)) {}

  void lower() {
    const int64_t least = kThreads / width_ * kMeasuredBatch;
    const int64_t most = kThreads / width_ * kLongestSum;
    const auto rule = [=, groups = builder_.resident_threads() / kThreads](const Shape& now) {
      return std::min(round_up(ceil_div(now[1], ceil_div(groups, now[0])), least), most);
    };
    const Size span =
        builder_.decide_later(text("span by {}", least), {slabs(), pixels_}, rule, most);
    const SymbolicView parts =
        builder_.scratch(total_type_, {outer_, channels_, ceil_div(pixels_, span), 2});
    builder_.add({.op = Op::ReduceMean, .operands = {x_}, .output = parts},
                 over_pixels(Pass::Measure, span));

    const SymbolicView moments = builder_.scratch(total_type_, {outer_, 2, channels_});
    builder_.add({.op = Op::ReduceMean, .operands = {parts}, .output = moments}, merging(span));

    SymbolicStep step = step_;
    step.operands.push_back(moments);
    builder_.add_with_formula(step, over_pixels(Pass::Apply, kThreads / width_ * kAppliedBatch),
                              lanes_, Positions::Rows);
  }

 private:
  Size slabs() const { return outer_ * ceil_div(channels_, width_ * lanes_); }

  Kernel start(std::string variant, Pass pass, DType input, const Size& span) const {
    Kernel kernel = builder_.kernel(std::move(variant), input, kThreads);
    kernel.shader.define("MEASURES", pass == Pass::Measure);
    kernel.shader.define("MERGES", pass == Pass::Merge);
    kernel.shader.set({{"PIXELS", pixels_},
                       {"CHANNELS", channels_},
                       {"SPAN", span},
                       {"PARTS", ceil_div(pixels_, span)}});
    return kernel;
  }

  Kernel over_pixels(Pass pass, const Size& span) const {
    const bool measures = pass == Pass::Measure;
    Kernel kernel = start(measures ? "moments of {}" : "normalize {}", pass, x_.dtype, span);
    kernel.figures = {span};
    kernel.groups = slabs() * ceil_div(pixels_, span);
    kernel.shader.alias("Total", element_type(total_type_, builder_.capabilities()));
    kernel.shader.set({{"WIDTH", width_},
                       {"PITCH", x_.strides[x_.strides.size() - 2]},
                       {"BATCH", measures ? kMeasuredBatch : kAppliedBatch}});
    if (measures) kernel.shader.set("LANES", lanes_);
    kernel.shader.add_files({"group_norm"});
    return kernel;
  }

  Kernel merging(const Size& span) const {
    const int64_t groups = step_.attributes.groups;
    Kernel kernel = start("merge moments", Pass::Merge, total_type_, span);
    kernel.groups = outer_ * groups;
    builder_.use_subgroups(kernel);
    kernel.shader.set({{"MEMBERS", channels_ / groups}, {"TEAM", kThreads}});
    kernel.shader.set_real("EPSILON", step_.attributes.epsilon, total_type_ == DType::Float64);
    kernel.shader.add_files({"team", "group_norm"});
    return kernel;
  }

  Builder& builder_;
  const SymbolicStep& step_;
  const SymbolicView& x_;
  Size outer_;
  Size pixels_;
  int64_t channels_;
  int64_t lanes_;
  int64_t width_;
  DType total_type_;
};

}  // namespace

void lower_group_norm(Builder& builder, SymbolicStep step) {
  SymbolicView& x = step.operands[0];
  if (!identical(x.strides[1], 1)) {  // each group lies together, and so is a row like any other
    const int64_t groups = step.attributes.groups;
    const Size length =
        element_count(Sizes(x.shape.begin() + 2, x.shape.end())) * (x.shape[1].fixed() / groups);
    x.shape = {x.shape[0] * groups, length};
    x.strides = {length, 1};
    return lower_normalization(builder, step);
  }
  const Order order = channels_last(x.shape.size());
  x = transposed(x, order);
  step.output = transposed(step.output, order);
  for (SymbolicView& load : step.loads) load = transposed(load, order);
  // A group that fits in one work group's registers takes one kernel and not three.
  const Size members = x.shape.back() / step.attributes.groups;
  const Size length = element_count(Sizes(x.shape.begin() + 1, x.shape.end() - 1)) * members;
  if (is_aligned(x, 4) && divides(4, members) && length.is_fixed() &&
      length.fixed() <= kLargestHeldGroup) {
    return lower_normalization(builder, step);
  }
  GroupNorm(builder, step).lower();
}

}  // namespace dmlx::vulkan
