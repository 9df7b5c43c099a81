// The immutable values of a graph: weights, scalars, and whatever is computed from them alone.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "base/bytes.h"
#include "base/fingerprint.h"
#include "tensor_desc.h"

namespace dmlx {

// Equal fingerprints mean equal bytes. A folded constant is fingerprinted by its recipe and
// computed only by `load`, so a device that already holds it pays nothing for it.
class Constant {
 public:
  Constant(int64_t size, Fingerprint fingerprint, std::function<ConstBytes()> load)
      : size_(size), fingerprint_(fingerprint), load_(std::move(load)) {}

  static std::shared_ptr<const Constant> adopt(ConstBytes data, int64_t size);
  static std::shared_ptr<const Constant> copy_of(const void* data, int64_t size);
  // One element, rounded to `dtype`.
  static std::shared_ptr<const Constant> scalar(double value, DType dtype);

  int64_t size() const { return size_; }
  const Fingerprint& fingerprint() const { return fingerprint_; }
  // The packed elements. Each call may compute them again: load, pack or upload, then let go.
  // It may run a program on the CPU engine, so never call it from that engine's workers.
  ConstBytes load() const;
  // Gives up the present source of the bytes for one that yields the same. A backend that can
  // rebuild a weight from its packed form thereby spares the memory of a second copy.
  void load_from(std::function<ConstBytes()> load) const;

 private:
  int64_t size_;
  Fingerprint fingerprint_;
  mutable std::mutex mutex_;
  mutable std::function<ConstBytes()> load_;
};

using ConstantPtr = std::shared_ptr<const Constant>;

// Conversions of one element, rounding to nearest even. Too slow for kernels.
double read_element(const std::byte* element, DType dtype);
void write_element(std::byte* element, DType dtype, double value);

}  // namespace dmlx
