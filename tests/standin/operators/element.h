// Element types, and the arithmetic that Direct3D does on them.
#pragma once

#include <cstdint>
#include <span>

#include "directx.h"

namespace standin {

using Type = DML_TENSOR_DATA_TYPE;
using Bits = uint64_t;   // an element's bytes, zero-extended
using Wide = __int128;   // holds every signed and unsigned element
using Types = uint32_t;  // a set of Type

constexpr Types only(Type type) { return Types{1} << type; }

inline constexpr Types kFloat =
    only(DML_TENSOR_DATA_TYPE_FLOAT32) | only(DML_TENSOR_DATA_TYPE_FLOAT16);
inline constexpr Types kDouble = only(DML_TENSOR_DATA_TYPE_FLOAT64);
inline constexpr Types kNibbles =
    only(DML_TENSOR_DATA_TYPE_INT4) | only(DML_TENSOR_DATA_TYPE_UINT4);
inline constexpr Types kBytes = only(DML_TENSOR_DATA_TYPE_INT8) | only(DML_TENSOR_DATA_TYPE_UINT8);
inline constexpr Types kInt8And16 =
    only(DML_TENSOR_DATA_TYPE_INT8) | only(DML_TENSOR_DATA_TYPE_UINT8) |
    only(DML_TENSOR_DATA_TYPE_INT16) | only(DML_TENSOR_DATA_TYPE_UINT16);
inline constexpr Types kInt32 =
    only(DML_TENSOR_DATA_TYPE_INT32) | only(DML_TENSOR_DATA_TYPE_UINT32);
inline constexpr Types kInt64 =
    only(DML_TENSOR_DATA_TYPE_INT64) | only(DML_TENSOR_DATA_TYPE_UINT64);
inline constexpr Types kSigned =
    only(DML_TENSOR_DATA_TYPE_INT8) | only(DML_TENSOR_DATA_TYPE_INT16) |
    only(DML_TENSOR_DATA_TYPE_INT32) | only(DML_TENSOR_DATA_TYPE_INT64);
inline constexpr Types kInteger = kInt8And16 | kInt32 | kInt64;
inline constexpr Types kUnsigned = kInteger & ~kSigned;
inline constexpr Types kIndex = kInt32 | kInt64;
inline constexpr Types kNumber = kFloat | kInteger;
inline constexpr Types kAnyType = kNumber | kDouble;

// Fills whatever is undefined. Each 16, 32 and 64 bits of it are a NaN, and a bad index.
inline constexpr Bits kPoison = 0x7FF77FF77FF77FF7;

inline bool is_in(Type type, Types types) { return (only(type) & types) != 0; }
inline bool is_real(Type type) { return is_in(type, kFloat | kDouble); }
const char* name_of(Type type);
uint64_t size_of(Type type);

// Float32 denormals read and write as zero (rule 86).
double real_from(Bits bits, Type type);
Bits real_to(double value, Type type);
Bits half_toward_zero(double value);  // which leaves a finite value finite
Wide integer_from(Bits bits, Type type);
Bits scalar_bits(const DML_SCALAR_UNION& value, Type type);

// Whether a sorts before b. Anything compared with a NaN does not.
bool less(Bits a, Bits b, Type type);
bool is_nan(Bits bits, Type type);

// The operand that is not NaN wins (rule 86).
Bits smaller(Bits a, Bits b, Type type);
Bits larger(Bits a, Bits b, Type type);
Bits extreme(std::span<const Bits> values, Type type, Bits (*pick)(Bits, Bits, Type));

// Where rule 85 leaves the result open, it is not NumPy's.
Bits cast(Bits bits, Type from, Type to);

}  // namespace standin
