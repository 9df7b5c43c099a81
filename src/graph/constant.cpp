#include "graph/constant.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>

namespace dmlx {
namespace {

// A 16-bit floating-point format: a sign, an exponent and `fraction_bits`.
struct NarrowFloat {
  int fraction_bits;

  int max_exponent() const { return (1 << (15 - fraction_bits)) - 1; }
  int bias() const { return max_exponent() / 2; }

  double decode(uint16_t bits) const {
    const int exponent = (bits & 0x7fff) >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits);
    double value = std::ldexp(significand, std::max(exponent, 1) - bias() - fraction_bits);
    if (exponent == max_exponent()) value = fraction == 0 ? INFINITY : NAN;
    return (bits & 0x8000) != 0 ? -value : value;
  }

  uint16_t encode(double value) const {
    const int infinity = max_exponent() << fraction_bits;
    int bits = std::isnan(value) ? 0x7fff : infinity;
    if (std::isfinite(value)) {
      const int exponent = std::max(std::ilogb(value), 1 - bias());
      const double significand = std::rint(std::ldexp(std::abs(value), fraction_bits - exponent));
      // The significand's leading 1 carries into the exponent field.
      bits = std::min(((exponent + bias() - 1) << fraction_bits) + static_cast<int>(significand),
                      infinity);
    }
    return static_cast<uint16_t>(bits | (std::signbit(value) ? 0x8000 : 0));
  }
};

NarrowFloat narrow_format(DType dtype) { return {dtype == DType::Float16 ? 10 : 7}; }

class ComputedBytes final : public ByteSource {
 public:
  explicit ComputedBytes(std::function<ConstBytes()> compute) : compute_(std::move(compute)) {}

  ConstBytes read(int64_t offset, int64_t /*size*/) override {
    ConstBytes all = compute_();
    const std::byte* const first = all.get() + offset;
    return {std::move(all), first};
  }
  bool reads_parts() const override { return false; }

 private:
  std::function<ConstBytes()> compute_;
};

class HeldBytes final : public ByteSource {
 public:
  HeldBytes(ConstBytes data, int64_t size) : data_(std::move(data)), size_(size) {}

  ConstBytes read(int64_t offset, int64_t size) override {
    std::unique_lock lock(mutex_);
    if (!other_) return {data_, data_.get() + offset};
    const std::shared_ptr<ByteSource> other = other_;
    lock.unlock();
    if (size == size_ || other->reads_parts()) return other->read(offset, size);
    // Another thread was packing these bytes in parts when they went, and will want the rest too.
    ConstBytes all = other->read(0, size_);
    lock.lock();
    data_ = std::move(all);
    other_.reset();
    return {data_, data_.get() + offset};
  }
  bool reads_parts() const override {
    const std::scoped_lock lock(mutex_);
    return !other_ || other_->reads_parts();
  }
  void defer_to(const std::shared_ptr<ByteSource>& other) override {
    const std::scoped_lock lock(mutex_);
    other_ = other;
    data_.reset();
  }

 private:
  mutable std::mutex mutex_;
  ConstBytes data_;
  int64_t size_;
  std::shared_ptr<ByteSource> other_;
};

}  // namespace

double read_element(const std::byte* element, DType dtype) {
  const double stored = with_storage_type(dtype, [&](auto value) {
    std::memcpy(&value, element, sizeof value);
    return static_cast<double>(value);
  });
  if (is_narrow_float(dtype)) return narrow_format(dtype).decode(static_cast<uint16_t>(stored));
  return dtype == DType::Bool && stored != 0 ? 1 : stored;
}

void write_element(std::byte* element, DType dtype, double value) {
  if (is_narrow_float(dtype)) value = narrow_format(dtype).encode(value);
  if (dtype == DType::Bool && value != 0) value = 1;
  with_storage_type(dtype, [&]<class T>(T stored) {
    using Limits = std::numeric_limits<T>;
    if (Limits::is_integer && value >= static_cast<double>(Limits::max())) {
      stored = Limits::max();
    } else if (Limits::is_integer && !(value > static_cast<double>(Limits::lowest()))) {
      stored = Limits::lowest();
    } else {
      stored = static_cast<T>(value);
    }
    std::memcpy(element, &stored, sizeof stored);
  });
}

std::shared_ptr<ByteSource> computed_bytes(std::function<ConstBytes()> compute) {
  return std::make_shared<ComputedBytes>(std::move(compute));
}

std::shared_ptr<ByteSource> Constant::in_parts() const {
  return source_->reads_parts() ? source_ : std::make_shared<HeldBytes>(load(), size_);
}

std::vector<Origin> all_origins(ConstantPtr constant, std::shared_ptr<ByteSource> other) {
  std::vector<Origin> found = {{std::move(constant), std::move(other)}};
  for (size_t i = 0; i < found.size(); ++i) {
    const std::vector<Origin> more = found[i].constant->source()->origins(found[i].restored);
    found.insert(found.end(), more.begin(), more.end());
  }
  return found;
}

ConstantPtr Constant::adopt(ConstBytes data, int64_t size) {
  const Fingerprint fingerprint = Fingerprint{}.with_bytes({data.get(), static_cast<size_t>(size)});
  return std::make_shared<Constant>(size, fingerprint,
                                    std::make_shared<HeldBytes>(std::move(data), size));
}

ConstantPtr Constant::copy_of(const void* data, int64_t size) {
  Bytes copy = allocate_pages(size);
  std::copy_n(static_cast<const std::byte*>(data), size, copy.get());
  return adopt(std::move(copy), size);
}

ConstantPtr Constant::scalar(double value, DType dtype) {
  Bytes element = allocate_bytes(item_size(dtype));
  write_element(element.get(), dtype, value);
  return adopt(std::move(element), item_size(dtype));
}

}  // namespace dmlx
