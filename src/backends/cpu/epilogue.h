// The formula fused after a float32 product, window or norm. The kernel applies a leading bias,
// residual and clamp in registers; the rest follows block by block, while the results are in cache.
#pragma once

#include "backends/cpu/formula.h"

namespace dmlx::cpu {

// The results form a matrix whose columns are the channels of a window, or else the last axis.
class Epilogue {
 public:
  // `kernel_finishes` says whether the kernel takes a Finish.
  Epilogue(Builder& builder, const Step& step, bool kernel_finishes);

  // Where the kernel stores the packed float32 results.
  float* results(const Frame& frame) const { return frame.at<float>(results_); }
  // For results from this row and column on.
  Finish finish(const Frame& frame, int64_t row, int64_t column) const;
  // Call it once the kernel has stored the block.
  void complete(const Frame& frame, const Tile& block, std::byte* scratch) const {
    if (rest_) rest_->run(frame, block, scratch);
  }
  int64_t cost() const { return rest_ ? rest_->cost() : 0; }

 private:
  // The part that a Finish covers.
  struct Leading {
    bool add(Builder& builder, const std::vector<Term>& terms, int32_t addend,
             const std::vector<View>& loads);
    bool clamp(Op op, const Term& bound);

    std::vector<Place> biases;
    std::optional<Place> residual;
    int64_t residual_stride = 0;
    std::optional<float> low;
    std::optional<float> high;
  };

  int32_t absorb_leading_terms(Builder& builder, const std::vector<Term>& terms,
                               const std::vector<View>& loads);

  Place results_;
  Leading leading_;
  std::optional<Formula> rest_;
};

}  // namespace dmlx::cpu
