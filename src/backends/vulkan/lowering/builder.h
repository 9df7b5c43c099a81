// What the lowerings of the operator families share.
#pragma once

#include "backends/vulkan/lowering/formula.h"
#include "backends/vulkan/lowering/lower.h"

namespace dmlx::vulkan {

// The sizes of a view that is packed as [outer, length, inner].
struct Extent {
  int64_t outer;
  int64_t length;
  int64_t inner;

  explicit Extent(const View& view)
      : outer(view.shape[0]), length(view.shape[1]), inner(view.shape[2]) {}
};

class Builder {
 public:
  Builder(const Plan& source, const Capabilities& capabilities, const Chooser& choose);

  const Capabilities& capabilities() const { return capabilities_; }
  int64_t resident_threads() const { return capabilities_.cores * 1024; }  // fill the device
  void begin_step(size_t origin) { origin_ = origin; }
  size_t choose(size_t count) const;
  Lowered take() { return std::move(lowered_); }

  bool is_constant(const View& view) const;
  View scratch(DType dtype, const Shape& shape);
  // The view's elements in row-major order, as rows of `length`. A constant is rearranged on the
  // host, with its rows padded with zeros to a multiple of `row_multiple`.
  View as_rows(const View& view, int64_t length, int64_t row_multiple);

  // Starts a kernel of `threads` a group, whose first operand has the type `input`.
  Kernel kernel(std::string variant, DType input, int64_t threads) const;
  // As `kernel`, with one thread for each of `count` items.
  Kernel kernel_over(std::string variant, DType input, int64_t count) const;
  // Lets the kernel use subgroup operations, if the device can fix their size.
  void use_subgroups(Kernel& kernel) const;
  // Gives the kernel the step's formula, storing `lanes` (1 or 4) elements at a time.
  void add_with_formula(const Step& step, Kernel kernel, int64_t lanes,
                        Positions positions = Positions::Elements);
  void add(Step step, Kernel kernel);

 private:
  View add_storage(Storage storage, DType dtype, const Shape& shape);

  const Plan& source_;
  const Capabilities& capabilities_;
  const Chooser& choose_;
  Lowered lowered_;
  size_t origin_ = 0;
  std::optional<size_t> counted_;  // the last step whose arithmetic a kernel has taken
};

// The type in which sums of `dtype` are held between passes.
DType accumulator_type(DType dtype);
// Four at a time where a run of `length` elements allows.
inline int64_t lanes_for(int64_t length) { return length % 4 == 0 ? 4 : 1; }
// Whether every run of `width` elements along the last axis is one aligned access.
bool is_aligned(const View& view, int64_t width);
int64_t ceil_power_of_two(int64_t value);

void lower_elementwise(Builder& builder, Step step);
void lower_gather(Builder& builder, Step step);
void lower_scatter(Builder& builder, Step step);
void lower_reduction(Builder& builder, const Step& step);
void lower_scan(Builder& builder, const Step& step);
void lower_sort(Builder& builder, const Step& step);
void lower_normalization(Builder& builder, const Step& step);
void lower_matmul(Builder& builder, Step step);
void lower_window(Builder& builder, Step step);
void lower_attention(Builder& builder, const Step& step);

}  // namespace dmlx::vulkan
