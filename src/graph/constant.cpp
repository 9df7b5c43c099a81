#include "graph/constant.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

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

ConstBytes Constant::load() const {
  std::unique_lock lock(mutex_);
  const std::function<ConstBytes()> source = load_;
  lock.unlock();
  return source();
}

void Constant::load_from(std::function<ConstBytes()> load) const {
  const std::scoped_lock lock(mutex_);
  load_.swap(load);
}

ConstantPtr Constant::adopt(ConstBytes data, int64_t size) {
  const Fingerprint fingerprint = Fingerprint{}.with_bytes({data.get(), static_cast<size_t>(size)});
  return std::make_shared<Constant>(size, fingerprint, [data = std::move(data)] { return data; });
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
