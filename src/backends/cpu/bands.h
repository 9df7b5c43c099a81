// Runs a chain of convolutions and poolings a band of lines at a time, so that the large images
// between them never leave the cache.
#pragma once

#include <span>

#include "backends/cpu/task.h"

namespace dmlx::cpu {

// Consecutive steps that one task runs.
struct StepRange {
  size_t first;
  size_t count;

  std::span<const Step> of(const Plan& plan) const {
    return std::span(plan.steps).subspan(first, count);
  }
};

// Covers the plan with chains and single steps, and lays out the arena for running them so.
std::vector<StepRange> chain_steps(Plan& plan, const Engine& engine);

TaskPtr make_banded(Builder& builder, std::span<const Step> chain);

}  // namespace dmlx::cpu
