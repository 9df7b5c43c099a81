// The formula fused after an 8-bit product. The kernel applies as much of it as has the form of a
// Requantization, with the same roundings; the rest follows block by block.
#pragma once

#include "backends/cpu/formula.h"
#include "backends/cpu/kernels/integer.h"

namespace dmlx::cpu {

class Requantizer {
 public:
  Requantizer(Builder& builder, const Step& step);

  Requantization finish(const Frame& frame) const;
  // Call it once the kernel has stored the block.
  void complete(const Frame& frame, const Tile& block, std::byte* scratch) const {
    if (rest_) rest_->run(frame, block, scratch);
  }
  int64_t cost() const { return rest_ ? rest_->cost() : 0; }

 private:
  class Reader;

  // All but the addresses, which only a run has.
  struct Steps {
    Requantization numbers;
    std::optional<Place> integer_bias;
    std::optional<Place> factors;
    std::optional<Place> factor;
    std::optional<Place> bias;
    std::optional<Place> residual;
  };

  Steps steps_;
  Place results_;
  std::optional<Formula> rest_;
};

}  // namespace dmlx::cpu
