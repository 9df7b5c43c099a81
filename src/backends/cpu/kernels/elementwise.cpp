// The float32 element-wise loops, and the common conversions.
#include "backends/cpu/kernels/byte_table.h"
#include "backends/cpu/kernels/bytes.h"
#include "backends/cpu/kernels/half.h"
#include "backends/cpu/kernels/maths.h"
#include "backends/cpu/kernels/table.h"

namespace dmlx::cpu::DMLX_ISA {
namespace {

DMLX_INLINE void store_result(void* out, int64_t index, Vec value, int64_t lanes) {
  store_first(static_cast<float*>(out) + index, value, lanes);
}

DMLX_INLINE void store_low_bytes(void* out, int64_t index, Ints values, int64_t lanes) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  const auto bits = bit_cast<__m256i>(values & 0xff);
  const __m128i halves =
      _mm_packs_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
  const __m128i bytes = _mm_packus_epi16(halves, halves);
#else
  using Bytes = int8_t __attribute__((vector_size(kLanes)));
  const Bytes bytes = __builtin_convertvector(values, Bytes);
#endif
  __builtin_memcpy(static_cast<int8_t*>(out) + index, &bytes, lanes);
}

DMLX_INLINE void store_result(void* out, int64_t index, Ints truth, int64_t lanes) {
  store_low_bytes(out, index, truth & 1, lanes);
}

template <auto kFunction>
void unary(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    store_result(out, i, kFunction(load_first(static_cast<const float*>(a) + i, lanes)), lanes);
  });
}

template <auto kFunction, Uniform kUniform>
void binary(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const Vec same = splat(load<float>(kUniform == Uniform::First ? a : b));
  for_each_vector(count, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    const auto operand = [=](const void* from, Uniform slot) DMLX_LAMBDA {
      return kUniform == slot ? same : load_first(static_cast<const float*>(from) + i, lanes);
    };
    store_result(out, i, kFunction(operand(a, Uniform::First), operand(b, Uniform::Second)), lanes);
  });
}

template <auto kFunction>
Loop binary_loop(Uniform uniform) {
  if (uniform == Uniform::First) return binary<kFunction, Uniform::First>;
  if (uniform == Uniform::Second) return binary<kFunction, Uniform::Second>;
  return binary<kFunction, Uniform::Neither>;
}

DMLX_INLINE Vec negative(Vec x) { return -x; }
DMLX_INLINE Vec square(Vec x) { return x * x; }
DMLX_INLINE Vec cube(Vec x) { return x * x * x; }
DMLX_INLINE Vec subtract(Vec a, Vec b) { return a - b; }
DMLX_INLINE Vec multiply(Vec a, Vec b) { return a * b; }
DMLX_INLINE Vec divide(Vec a, Vec b) { return a / b; }
DMLX_INLINE Ints equal(Vec a, Vec b) { return a == b; }
DMLX_INLINE Ints not_equal(Vec a, Vec b) { return a != b; }
DMLX_INLINE Ints less(Vec a, Vec b) { return a < b; }
DMLX_INLINE Ints less_equal(Vec a, Vec b) { return a <= b; }

void power_of_uniform(void* out, const void* a, const void* b, const void* c, int64_t count) {
  const float exponent = load<float>(b);
  if (exponent == 2) return unary<square>(out, a, b, c, count);
  if (exponent == 3) return unary<cube>(out, a, b, c, count);
  for (int64_t i = 0; i < count; ++i) {
    static_cast<float*>(out)[i] = __builtin_powf(static_cast<const float*>(a)[i], exponent);
  }
}

void where(void* out, const void* condition, const void* a, const void* b, int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    const Ints flags = load_bytes(static_cast<const uint8_t*>(condition) + i, lanes);
    const Vec if_true = load_first(static_cast<const float*>(a) + i, lanes);
    const Vec if_false = load_first(static_cast<const float*>(b) + i, lanes);
    store_result(out, i, flags != 0 ? if_true : if_false, lanes);
  });
}

Loop float_loop(Op op, Uniform uniform) {
  switch (op) {
    case Op::Negative:
      return unary<negative>;
    case Op::Abs:
      return unary<abs>;
    case Op::Floor:
      return unary<floor>;
    case Op::Ceil:
      return unary<ceil>;
    case Op::Trunc:
      return unary<trunc>;
    case Op::Rint:
      return unary<rint>;
    case Op::Sqrt:
      return unary<sqrt>;
    case Op::Exp:
      return unary<exp>;
    case Op::Expm1:
      return unary<expm1>;
    case Op::Log:
      return unary<log>;
    case Op::Log1p:
      return unary<log1p>;
    case Op::Sin:
      return unary<sin>;
    case Op::Cos:
      return unary<cos>;
    case Op::Tanh:
      return unary<tanh>;
    case Op::Erf:
      return unary<erf>;
    case Op::Sigmoid:
      return unary<sigmoid>;
    case Op::Gelu:
      return unary<gelu>;
    case Op::IsNan:
      return unary<is_nan>;
    case Op::Add:
      return binary_loop<add>(uniform);
    case Op::Subtract:
      return binary_loop<subtract>(uniform);
    case Op::Multiply:
      return binary_loop<multiply>(uniform);
    case Op::Divide:
      return binary_loop<divide>(uniform);
    case Op::Maximum:
      return binary_loop<maximum>(uniform);
    case Op::Minimum:
      return binary_loop<minimum>(uniform);
    case Op::Equal:
      return binary_loop<equal>(uniform);
    case Op::NotEqual:
      return binary_loop<not_equal>(uniform);
    case Op::Less:
      return binary_loop<less>(uniform);
    case Op::LessEqual:
      return binary_loop<less_equal>(uniform);
    case Op::Power:
      return uniform == Uniform::Second ? power_of_uniform : nullptr;
    case Op::Where:
      return where;
    default:
      return nullptr;
  }
}

template <class Byte>
void bytes_to_float(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    const Ints values = load_bytes(static_cast<const Byte*>(a) + i, lanes);
    store_result(out, i, __builtin_convertvector(values, Vec), lanes);
  });
}

// Signed or not, a value within range has the same low byte.
void float_to_bytes(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    const Vec values = load_first(static_cast<const float*>(a) + i, lanes);
    const Vec bounded = at_most(values > -256.F ? values : Vec{}, splat(255));
    store_low_bytes(out, i, __builtin_convertvector(bounded, Ints), lanes);
  });
}

// Vectors are narrowed four at a time. A zero point that is no level takes the general way.
template <bool kSigned>
void quantize(void* out, const void* a, const void* scale, const void* zero, int64_t count) {
  const auto* x = static_cast<const float*>(a);
  const Vec divisor = splat(load<float>(scale));
  const float rise = load<float>(zero);
  const Vec lowest = splat(kSigned ? -128 : 0);
  int64_t done = 0;
  if (rise >= lowest[0] && rise <= lowest[0] + 255 &&
      rise == static_cast<float>(static_cast<int>(rise))) {
    const Quotient quotient(divisor[0], -512, 512);
    for (; done + kBytesInVector <= count; done += kBytesInVector) {
      Vec quotients[4];
      DMLX_UNROLL
      for (int j = 0; j < 4; ++j) quotients[j] = load(x + done + j * kLanes);
      quotient.apply(quotients);
      store(static_cast<uint8_t*>(out) + done,
            to_levels(quotients, static_cast<int>(rise), kSigned));
    }
  }
  for_each_vector(count - done, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    const Vec level = rint(load_first(x + done + i, lanes) / divisor) + rise;
    const Vec bounded = at_most(level > lowest ? level : lowest, lowest + 255);
    store_low_bytes(out, done + i, __builtin_convertvector(bounded, Ints), lanes);
  });
}

template <class Byte>
void dequantize(void* out, const void* a, const void* scale, const void* zero, int64_t count) {
  const Vec lowering = splat(load<float>(zero));
  const Vec factor = splat(load<float>(scale));
  for_each_vector(count, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    const Ints levels = load_bytes(static_cast<const Byte*>(a) + i, lanes);
    store_result(out, i, (__builtin_convertvector(levels, Vec) - lowering) * factor, lanes);
  });
}

void look_up(void* out, const void* a, const void* b, const void* /*c*/, int64_t count) {
  const auto* from = static_cast<const uint8_t*>(a);
  const auto* entries = static_cast<const uint8_t*>(b);
  auto* to = static_cast<uint8_t*>(out);
#if defined(__AVX2__) || defined(__aarch64__)
  const ByteTable table(entries);
  for (int64_t i = 0; i < count; i += kBytesInVector) {
    const int64_t size = least(kBytesInVector, count - i);
    store_first_bytes(to + i, table[load_first_bytes(from + i, size)], size);
  }
#else
  for (int64_t i = 0; i < count; ++i) to[i] = entries[from[i]];
#endif
}

template <class Half>
void widen(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    Shorts value = {};
    __builtin_memcpy(&value, static_cast<const uint16_t*>(a) + i, 2 * lanes);
    store_first(static_cast<float*>(out) + i, Half::widen(value), lanes);
  });
}

template <class Half>
void narrow(void* out, const void* a, const void* /*b*/, const void* /*c*/, int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) DMLX_LAMBDA {
    const Shorts value = Half::narrow(load_first(static_cast<const float*>(a) + i, lanes));
    __builtin_memcpy(static_cast<uint16_t*>(out) + i, &value, 2 * lanes);
  });
}

Loop cast_loop(DType from, DType to) {
  if (to == DType::Float32 && from == DType::Float16) return widen<Float16>;
  if (to == DType::Float32 && from == DType::BFloat16) return widen<BFloat16>;
  if (from == DType::Float32 && to == DType::Float16) return narrow<Float16>;
  if (from == DType::Float32 && to == DType::BFloat16) return narrow<BFloat16>;
  if (from == DType::Float32 && (to == DType::Int8 || to == DType::UInt8)) return float_to_bytes;
  if (to == DType::Float32 && from == DType::Int8) return bytes_to_float<int8_t>;
  if (to == DType::Float32 && (from == DType::UInt8 || from == DType::Bool)) {
    return bytes_to_float<uint8_t>;
  }
  return nullptr;
}

}  // namespace

void add_elementwise(Kernels& table) {
  table.cast_loop = cast_loop;
  table.quantize[0] = quantize<false>;
  table.quantize[1] = quantize<true>;
  table.dequantize[0] = dequantize<uint8_t>;
  table.dequantize[1] = dequantize<int8_t>;
  table.look_up = look_up;
  table.float_loop = float_loop;
}

}  // namespace dmlx::cpu::DMLX_ISA
