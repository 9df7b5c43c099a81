// How each element type lies in memory, and the wider type in which it is computed.

public typealias Address = uint64_t;

public interface IElement {
  associatedtype Stored : __BuiltinIntegerType;  // the bits
  associatedtype Value : __BuiltinArithmeticType;
  static const int BYTES;
  static const uint64_t EXPONENT;  // the bits of a float's exponent
  static Value decode(Stored bits);
  static Stored encode(Value value);
}

public struct Bool : IElement {
  public typealias Stored = uint8_t;
  public typealias Value = uint;
  public static const int BYTES = 1;
  public static const uint64_t EXPONENT = 0;
  public static uint decode(uint8_t bits) { return uint(uint(bits) != 0); }
  public static uint8_t encode(uint value) { return uint8_t(uint(value != 0)); }
}

// `Narrow` decides whether the sign is extended.
public struct Integer<S : __BuiltinIntegerType, Narrow : __BuiltinIntegerType,
                      V : __BuiltinIntegerType, let SIZE : int> : IElement {
  public typealias Stored = S;
  public typealias Value = V;
  public static const int BYTES = SIZE;
  public static const uint64_t EXPONENT = 0;
  public static V decode(S bits) { return __intCast<V>(bit_cast<Narrow>(bits)); }
  public static S encode(V value) { return __intCast<S>(value); }
}

public typealias Int8 = Integer<uint8_t, int8_t, int, 1>;
public typealias Int16 = Integer<uint16_t, int16_t, int, 2>;
public typealias Int32 = Integer<uint, int, int, 4>;
public typealias Int64 = Integer<uint64_t, int64_t, int64_t, 8>;
public typealias UInt8 = Integer<uint8_t, uint8_t, uint, 1>;
public typealias UInt16 = Integer<uint16_t, uint16_t, uint, 2>;
public typealias UInt32 = Integer<uint, uint, uint, 4>;
public typealias UInt64 = Integer<uint64_t, uint64_t, uint64_t, 8>;

// For devices that convert with rounding to even, and keep denormals.
public struct Float16 : IElement {
  public typealias Stored = uint16_t;
  public typealias Value = float;
  public static const int BYTES = 2;
  public static const uint64_t EXPONENT = 0x7c00;
  public static float decode(uint16_t bits) { return float(bit_cast<half>(bits)); }
  public static uint16_t encode(float value) { return bit_cast<uint16_t>(half(value)); }
}

// The same in integer arithmetic, which no driver can shorten or round differently.
public struct PortableFloat16 : IElement {
  public typealias Stored = uint16_t;
  public typealias Value = float;
  public static const int BYTES = 2;
  public static const uint64_t EXPONENT = 0x7c00;

  public static float decode(uint16_t bits) {
    let size = uint(bits) & 0x7fff;
    let normal = (size << 13) + (size >= 0x7c00 ? 0x70000000u : 0x38000000u);
    let magnitude = size < 0x400 ? asuint(float(size) * (1.0 / 16777216.0)) : normal;
    return asfloat(magnitude | (uint(bits) & 0x8000) << 16);
  }

  public static uint16_t encode(float value) {
    let size = asuint(value) & 0x7fffffff;
    var bits = min((size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13, 0x7c00u);
    if (size < 0x38800000) bits = uint(round_to_even(asfloat(size) * 16777216.0));
    if (size > 0x7f800000) bits = 0x7e00;
    return uint16_t(bits | asuint(value) >> 16 & 0x8000);
  }
}

public struct BFloat16 : IElement {
  public typealias Stored = uint16_t;
  public typealias Value = float;
  public static const int BYTES = 2;
  public static const uint64_t EXPONENT = 0x7f80;
  public static float decode(uint16_t bits) { return asfloat(uint(bits) << 16); }
  public static uint16_t encode(float value) {
    let bits = asuint(value);
    let is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return uint16_t((is_nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
}

public struct Float<S : __BuiltinIntegerType, V : __BuiltinFloatingPointType, let SIZE : int>
    : IElement {
  public typealias Stored = S;
  public typealias Value = V;
  public static const int BYTES = SIZE;
  public static const uint64_t EXPONENT = SIZE == 4 ? 0x7f800000ull : 0x7ffull << 52;
  public static V decode(S bits) { return bit_cast<V>(bits); }
  public static S encode(V value) { return bit_cast<S>(value); }
}

public typealias Float32 = Float<uint, float, 4>;
public typealias Float64 = Float<uint64_t, double, 8>;

public T round_to_even<T : __BuiltinFloatingPointType>(T x) {
  return spirv_asm { result:$$T = OpExtInst glsl450 RoundEven $x };
}

// Narrows so that rounding the result again, to 16 bits, is as good as rounding once.
public float round_to_odd(double x) {
  let nearest = float(x);
  if (double(nearest) == x || isnan(x)) return nearest;
  return asfloat(asuint(nearest) - uint(abs(double(nearest)) > abs(x)) | 1);
}

// The value that storing and loading would leave: wrapped, or rounded.
public E.Value narrowed<E : IElement>(E.Value value) { return E.decode(E.encode(value)); }

// Not pointer arithmetic, which drivers may do in 32 bits without a sign: views step backwards, and
// a tensor may pass 4 GiB.
public E.Stored* element_at<E : IElement>(Address base, int index) {
  return (E.Stored*)(base + Address(int64_t(index) * E.BYTES));
}

public E.Value load<E : IElement>(Address base, int index) {
  return E.decode(*element_at<E>(base, index));
}

public void store<E : IElement>(Address base, int index, E.Value value) {
  *element_at<E>(base, index) = E.encode(value);
}

// The bits of `lanes` (1 or 4) elements that lie `step` apart. With `aligned` they are adjacent,
// and one access. All three are specialisation constants, so the driver keeps one branch.
public vector<E.Stored, 4> fetch<E : IElement>(Address base, int index, int lanes, int step,
                                               bool aligned) {
  let first = element_at<E>(base, index);
  if (aligned) return loadAligned<E.BYTES * 4>((vector<E.Stored, 4>*)first);
  if (lanes == 1 || step == 0) return vector<E.Stored, 4>(*first);
  return vector<E.Stored, 4>(*first, *element_at<E>(base, index + step),
                             *element_at<E>(base, index + 2 * step),
                             *element_at<E>(base, index + 3 * step));
}

public vector<E.Value, 4> decode4<E : IElement>(vector<E.Stored, 4> bits) {
  return vector<E.Value, 4>(E.decode(bits.x), E.decode(bits.y), E.decode(bits.z), E.decode(bits.w));
}

// One element in every lane, or four adjacent and aligned ones.
public vector<E.Value, 4> load_lanes<E : IElement>(Address base, int index, int lanes) {
  return decode4<E>(fetch<E>(base, index, lanes, 0, lanes == 4));
}

// The counterpart of `fetch`.
public void put<E : IElement>(Address base, int index, int lanes, int step, bool aligned,
                              vector<E.Stored, 4> bits) {
  let first = element_at<E>(base, index);
  if (aligned) {
    storeAligned<E.BYTES * 4>((vector<E.Stored, 4>*)first, bits);
    return;
  }
  *first = bits.x;
  if (lanes == 1) return;
  *element_at<E>(base, index + step) = bits.y;
  *element_at<E>(base, index + 2 * step) = bits.z;
  *element_at<E>(base, index + 3 * step) = bits.w;
}

// A negative index counts from the end, and one still out of range is clamped.
public int clamp_index(int64_t index, int size) {
  return int(clamp(index < 0 ? index + size : index, 0, int64_t(size - 1)));
}

// Dividing by a constant is cheaper without a sign.
public int quotient(int a, int b) { return int(uint(a) / uint(b)); }
public int modulo(int a, int b) { return int(uint(a) % uint(b)); }
