// The immutable values of a graph: weights, scalars, and whatever is computed from them alone.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/bytes.h"
#include "base/fingerprint.h"
#include "tensor_desc.h"

namespace dmlx {

class ByteSource;
class Constant;

// A constant that others were made from without loss, and a source that makes it again from them.
struct Origin {
  std::shared_ptr<const Constant> constant;
  std::shared_ptr<ByteSource> restored;
};

// Where a constant's bytes come from: memory, a file, or a computation. Threads may share it.
class ByteSource {
 public:
  virtual ~ByteSource() = default;

  // Aligned as `offset` is. It may read a file or run a program, and so it may throw.
  virtual ConstBytes read(int64_t offset, int64_t size) = 0;
  // Whether a part costs in proportion to its size. If not, it costs as much as the whole.
  virtual bool reads_parts() const = 0;
  // Of 8-bit integers: how many bits are known to be enough for each, with the sign if they have
  // one.
  virtual int value_bits() const { return 8; }
  // Tells of another source of the same bytes. One that holds memory frees it, and reads that one
  // from then on. A backend that can rebuild a weight from its packed form so spares a second copy.
  virtual void defer_to(const std::shared_ptr<ByteSource>& /*other*/) {}
  // What these bytes were directly made from, restored from `other`, which gives the same bytes.
  virtual std::vector<Origin> origins(const std::shared_ptr<ByteSource>& /*other*/) const {
    return {};
  }
};

// A source that computes all of its bytes for each read.
std::shared_ptr<ByteSource> computed_bytes(std::function<ConstBytes()> compute);

// Equal fingerprints mean equal bytes. A folded constant is fingerprinted by its recipe and
// computed only by `load`, so a device that already holds it pays nothing for it.
class Constant {
 public:
  Constant(int64_t size, Fingerprint fingerprint, std::shared_ptr<ByteSource> source)
      : size_(size), fingerprint_(fingerprint), source_(std::move(source)) {}
  Constant(int64_t size, Fingerprint fingerprint, std::function<ConstBytes()> compute)
      : Constant(size, fingerprint, computed_bytes(std::move(compute))) {}

  static std::shared_ptr<const Constant> adopt(ConstBytes data, int64_t size);
  static std::shared_ptr<const Constant> copy_of(const void* data, int64_t size);
  // One element, rounded to `dtype`.
  static std::shared_ptr<const Constant> scalar(double value, DType dtype);

  int64_t size() const { return size_; }
  const Fingerprint& fingerprint() const { return fingerprint_; }
  const std::shared_ptr<ByteSource>& source() const { return source_; }
  // The packed elements. Each call may compute them again: load, pack or upload, then let go.
  ConstBytes load() const { return source_->read(0, size_); }
  // To pack a large weight a part at a time: its own source if that reads parts, or else one that
  // holds the loaded whole.
  std::shared_ptr<ByteSource> in_parts() const;

 private:
  int64_t size_;
  Fingerprint fingerprint_;
  std::shared_ptr<ByteSource> source_;
};

using ConstantPtr = std::shared_ptr<const Constant>;

// `constant` itself and all that it was made from, each restored from `other`, which gives its
// bytes.
std::vector<Origin> all_origins(ConstantPtr constant, std::shared_ptr<ByteSource> other);

// Conversions of one element, rounding to nearest even. Too slow for kernels.
double read_element(const std::byte* element, DType dtype);
void write_element(std::byte* element, DType dtype, double value);

}  // namespace dmlx
