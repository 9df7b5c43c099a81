// What the lowerings of the operator families share.
//
// They ask only what holds for all values of a Size, with `identical` and `divides`. Comparing
// would leave a guard, and so a new compile for the sizes that break it.
#pragma once

#include <map>
#include <span>

#include "backends/vulkan/lowering/formula.h"
#include "backends/vulkan/lowering/lower.h"

namespace dmlx::vulkan {

// The sizes of a view that is packed as [outer, length, inner].
template <class S>
struct ExtentOf {
  S outer;
  S length;
  S inner;

  explicit ExtentOf(const std::vector<S>& shape)
      : outer(shape[0]), length(shape[1]), inner(shape[2]) {}
};

using Extent = ExtentOf<Size>;
using FixedExtent = ExtentOf<int64_t>;

class Builder {
 public:
  Builder(const SymbolicPlan& source, Symbol free_symbol, const Capabilities& capabilities,
          const Chooser& choose);

  const Capabilities& capabilities() const { return capabilities_; }
  int64_t resident_threads() const { return capabilities_.cores * 1024; }  // fill the device
  void begin_step(size_t origin) { origin_ = origin; }
  size_t choose(size_t count) const;
  Lowered take() { return std::move(lowered_); }

  // What `rule` makes of the values of `inputs`, from 0 to `most`. If they vary, it is
  // applied at each resize, long after the builder has gone. Rules of one `name` must agree
  // on equal inputs, so that the layers of a model can share a decision.
  Size decide_later(std::string_view name, Sizes inputs, Decision::Rule rule,
                    int64_t most = kMostElements);
  // The kernels that `add_kernels` adds run only at the sizes that meet the condition.
  void when(const Condition& condition, const std::function<void()>& add_kernels);
  // Lowers for the value of `choice`, which is among `options` if it varies.
  void for_each_option(const Size& choice, std::span<const int64_t> options,
                       const std::function<void(int64_t)>& add_kernels);

  // Whether the view shows the same part of a constant in every call.
  bool is_weights(const SymbolicView& view) const;
  // Of the plan's products, as opposed to its convolutions.
  int64_t matrix_weight_bytes() const { return matrix_weight_bytes_; }
  // The constant behind such a view, and the part of it.
  std::pair<ConstantPtr, View> weights_of(const SymbolicView& view) const;
  SymbolicView add_weights(ConstantPtr packed);  // as bytes
  // What `add_kernels` makes of a view. They run once, however many steps ask under this `name`.
  SymbolicView derived(std::string_view name, const SymbolicView& view,
                       const std::function<SymbolicView()>& add_kernels);
  // Whether the view is a small part of a wide concatenation, and so not worth its own pipeline.
  bool is_one_of_many_parts(const SymbolicView& view) const;
  SymbolicView scratch(DType dtype, const Sizes& shape);
  // The view's elements in row-major order, as a matrix whose rows span the last `axes` axes.
  // Weights are rearranged on the host, their rows padded with zeros to a multiple of `multiple`.
  SymbolicView as_rows(const SymbolicView& view, size_t axes, int64_t multiple);

  // Starts a kernel of `threads` a group, whose first operand has the type `input`.
  Kernel kernel(std::string variant, DType input, int64_t threads) const;
  // As `kernel`, with one thread for each of `count` items.
  Kernel kernel_over(std::string variant, DType input, const Size& count) const;
  // Lets the kernel use subgroup operations, if the device can fix their size.
  void use_subgroups(Kernel& kernel) const;
  // Gives the kernel the step's formula, storing `lanes` (1 or 4) elements at a time.
  void add_with_formula(const SymbolicStep& step, Kernel kernel, int64_t lanes,
                        Positions positions = Positions::Elements);
  void add(SymbolicStep step, Kernel kernel);

 private:
  Fingerprint under_conditions(Fingerprint key) const;
  SymbolicView add_storage(SymbolicStorage storage, DType dtype, const Sizes& shape);

  const SymbolicPlan& source_;
  Symbol free_symbol_;
  const Capabilities& capabilities_;
  const Chooser& choose_;
  Lowered lowered_;
  size_t origin_ = 0;
  int64_t matrix_weight_bytes_ = 0;
  Conditions conditions_;
  std::map<Fingerprint, Symbol> decided_;
  std::map<Fingerprint, SymbolicView> derived_;
  std::map<StorageId, int> writers_;
};

inline Condition at_most(const Size& a, const Size& b) {
  return {b - a, Condition::Relation::NotNegative};
}
// The largest that a count of elements can be.
int64_t upper_bound(const Size& count);

// The type in which sums of `dtype` are held between passes.
DType accumulator_type(DType dtype);
// Four at a time where a run of `length` elements allows.
inline int64_t lanes_for(const Size& length) { return divides(4, length) ? 4 : 1; }
// Whether every run of `width` elements along the last axis is one aligned access.
bool is_aligned(const SymbolicView& view, int64_t width);
bool is_always_packed(const SymbolicView& view);
int64_t ceil_power_of_two(int64_t value);

void lower_elementwise(Builder& builder, SymbolicStep step);
void lower_gather(Builder& builder, SymbolicStep step);
void lower_resample(Builder& builder, const SymbolicStep& step);
void lower_scatter(Builder& builder, SymbolicStep step);
void lower_reduction(Builder& builder, const SymbolicStep& step);
void lower_scan(Builder& builder, const SymbolicStep& step);
void lower_sort(Builder& builder, const SymbolicStep& step);
void lower_normalization(Builder& builder, const SymbolicStep& step);
void lower_group_norm(Builder& builder, SymbolicStep step);
void lower_matmul(Builder& builder, SymbolicStep step);
void lower_window(Builder& builder, SymbolicStep step);
void lower_attention(Builder& builder, const SymbolicStep& step);

}  // namespace dmlx::vulkan
