// Lets the programs of one device share one copy of each weight.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/fingerprint.h"

namespace dmlx {

// Holds nothing alive: a weight goes with the last program that uses it.
template <class Weight>
class WeightCache {
 public:
  // `key` covers the values and their packing. `make` runs unlocked, as folding a constant may
  // compile another program.
  template <class Make>
  std::shared_ptr<Weight> get(const Fingerprint& key, Make&& make) {
    {
      const std::scoped_lock lock(mutex_);
      if (auto weight = weights_[key].lock()) return weight;
    }
    std::shared_ptr<Weight> weight = make();
    const std::scoped_lock lock(mutex_);
    if (auto rival = weights_[key].lock()) return rival;
    weights_[key] = weight;
    if (weights_.size() > sweep_size_) {
      std::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
      sweep_size_ = 2 * weights_.size() + 64;
    }
    return weight;
  }

 private:
  std::mutex mutex_;
  std::map<Fingerprint, std::weak_ptr<Weight>> weights_;
  size_t sweep_size_ = 0;
};

}  // namespace dmlx
