// Lets packed weights stand in for the constants that they were made from, so that no weight is
// held in two forms.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "backends/cpu/loop.h"
#include "plan/plan.h"

namespace dmlx::cpu {

class WeightSources {
 public:
  // Writes the view's elements, given the place of its first.
  using Unpack = std::function<void(std::byte* to)>;
  // Writes `count` of a matrix's columns, given the place of the first of those.
  using UnpackColumns =
      std::function<void(int64_t first, int64_t count, std::byte* to, Strides2 strides)>;

  explicit WeightSources(const Plan& plan) : plan_(plan) {}

  // Whether `view` shows all of a large constant, which has not been released yet.
  bool can_release(const View& view) const;
  // Each frees that constant's bytes. Should they be needed again, any thread may call `unpack`,
  // which must keep the packed weight alive.
  void release(const View& view, Unpack unpack);
  void release_matrix(const View& view, const UnpackColumns& unpack);

  // For a packed view [outer, n, inner] of a constant: a source that reads it from a packed matrix
  // as [n, outer, inner], a part at a time. Null if there is none.
  std::shared_ptr<ByteSource> slices_of(const View& view) const;

 private:
  const ConstantPtr& constant(const View& view) const {
    return plan_.storages[view.storage].constant;
  }
  void defer(const View& view, std::shared_ptr<ByteSource> restored);

  const Plan& plan_;
  std::set<StorageId> released_;
  std::map<Fingerprint, std::shared_ptr<ByteSource>> slices_;
};

}  // namespace dmlx::cpu
