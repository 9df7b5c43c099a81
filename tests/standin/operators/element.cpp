#include "operators/element.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace standin {
namespace {

struct TypeInfo {
  const char* name;
  uint64_t size;
};

// In the order of DML_TENSOR_DATA_TYPE.
constexpr TypeInfo kTypes[] = {{"UNKNOWN", 0}, {"FLOAT32", 4}, {"FLOAT16", 2}, {"UINT32", 4},
                               {"UINT16", 2},  {"UINT8", 1},   {"INT32", 4},   {"INT16", 2},
                               {"INT8", 1},    {"FLOAT64", 8}, {"UINT64", 8},  {"INT64", 8}};

float flushed(float value) {
  return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

Wide lowest(Type type) { return is_in(type, kSigned) ? -(Wide{1} << (8 * size_of(type) - 1)) : 0; }
Wide highest(Type type) { return lowest(type) + (Wide{1} << (8 * size_of(type))) - 1; }

}  // namespace

const char* name_of(Type type) { return kTypes[type].name; }
uint64_t size_of(Type type) { return kTypes[type].size; }

double real_from(Bits bits, Type type) {
  switch (type) {
    case DML_TENSOR_DATA_TYPE_FLOAT32:
      return flushed(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    case DML_TENSOR_DATA_TYPE_FLOAT16:
      return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
    case DML_TENSOR_DATA_TYPE_FLOAT64:
      return std::bit_cast<double>(bits);
    default:
      return static_cast<double>(integer_from(bits, type));
  }
}

Bits real_to(double value, Type type) {
  switch (type) {
    case DML_TENSOR_DATA_TYPE_FLOAT32:
      return std::bit_cast<uint32_t>(flushed(static_cast<float>(value)));
    case DML_TENSOR_DATA_TYPE_FLOAT16:
      return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
    default:
      return std::bit_cast<Bits>(value);
  }
}

Bits half_toward_zero(double value) {
  const Bits nearest = real_to(value, DML_TENSOR_DATA_TYPE_FLOAT16);
  const bool grew = std::abs(real_from(nearest, DML_TENSOR_DATA_TYPE_FLOAT16)) > std::abs(value);
  return grew ? nearest - 1 : nearest;
}

Wide integer_from(Bits bits, Type type) {
  const uint64_t unused = 64 - 8 * size_of(type);
  if (is_in(type, kSigned)) return static_cast<int64_t>(bits << unused) >> unused;
  return (bits << unused) >> unused;
}

Bits scalar_bits(const DML_SCALAR_UNION& value, Type type) {
  Bits bits = 0;
  std::memcpy(&bits, &value, size_of(type));
  return bits;
}

bool less(Bits a, Bits b, Type type) {
  return is_real(type) ? real_from(a, type) < real_from(b, type)
                       : integer_from(a, type) < integer_from(b, type);
}

bool is_nan(Bits bits, Type type) { return is_real(type) && std::isnan(real_from(bits, type)); }

Bits smaller(Bits a, Bits b, Type type) { return is_nan(a, type) || less(b, a, type) ? b : a; }
Bits larger(Bits a, Bits b, Type type) { return is_nan(a, type) || less(a, b, type) ? b : a; }

Bits extreme(std::span<const Bits> values, Type type, Bits (*pick)(Bits, Bits, Type)) {
  Bits best = values[0];
  for (Bits value : values) best = pick(best, value, type);
  return best;
}

Bits cast(Bits bits, Type from, Type to) {
  if (from == to) return bits;
  if (is_real(to)) return real_to(real_from(bits, from), to);
  if (!is_real(from)) {
    return static_cast<Bits>(std::clamp(integer_from(bits, from), lowest(to), highest(to)));
  }
  const double rounded = std::nearbyint(real_from(bits, from));
  const bool fits =
      rounded >= static_cast<double>(lowest(to)) && rounded < static_cast<double>(highest(to) + 1);
  return fits ? static_cast<Bits>(static_cast<Wide>(rounded)) : kPoison;
}

}  // namespace standin
