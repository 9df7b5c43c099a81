// The element-wise operators on integers, and on bools as 0 and 1. Narrow types arrive widened to
// 32 bits, and the formula wraps each result.

public T op_negative<T : __BuiltinIntegerType>(T x) { return T(0) - x; }
public T op_abs<T : __BuiltinIntegerType>(T x) { return x < T(0) ? T(0) - x : x; }
public T op_sign<T : __BuiltinIntegerType>(T x) { return T(int(x > T(0)) - int(x < T(0))); }
public T op_not<T : __BuiltinIntegerType>(T x) { return ~x; }
public T op_add<T : __BuiltinIntegerType>(T a, T b) { return a + b; }
public T op_subtract<T : __BuiltinIntegerType>(T a, T b) { return a - b; }
public T op_multiply<T : __BuiltinIntegerType>(T a, T b) { return a * b; }
public T op_maximum<T : __BuiltinIntegerType>(T a, T b) { return a > b ? a : b; }
public T op_minimum<T : __BuiltinIntegerType>(T a, T b) { return a < b ? a : b; }
public T op_and<T : __BuiltinIntegerType>(T a, T b) { return a & b; }
public T op_or<T : __BuiltinIntegerType>(T a, T b) { return a | b; }
public T op_xor<T : __BuiltinIntegerType>(T a, T b) { return a ^ b; }
public T multiply_add<T : __BuiltinIntegerType>(T a, T b, T c) { return a * b + c; }

bool is_minus_one<T : __BuiltinIntegerType>(T x) { return x < T(0) && x + T(1) == T(0); }

// SPIR-V leaves division by 0, and of the lowest integer by -1, undefined.
T safe_divisor<T : __BuiltinIntegerType>(T b) { return b == T(0) || is_minus_one(b) ? T(1) : b; }

// Vulkan leaves the remainder instructions undefined for negative operands.
public T op_fmod<T : __BuiltinIntegerType>(T a, T b) {
  let divisor = safe_divisor(b);
  return a - a / divisor * divisor;
}

bool rounds_up<T : __BuiltinIntegerType>(T rest, T b) {
  return rest != T(0) && (rest < T(0)) != (b < T(0));
}

public T op_remainder<T : __BuiltinIntegerType>(T a, T b) {
  let rest = op_fmod(a, b);
  return rounds_up(rest, b) ? rest + b : rest;
}

public T op_floor_divide<T : __BuiltinIntegerType>(T a, T b) {
  let divisor = safe_divisor(b);
  if (divisor != b) return a * b;
  return a / divisor - T(int(rounds_up(op_fmod(a, b), b)));
}

public T op_power<T : __BuiltinIntegerType>(T base, T exponent) {
  if (exponent < T(0)) {
    if (op_abs(base) != T(1)) return T(0);
    return (exponent & T(1)) == T(0) ? T(1) : base;
  }
  var result = T(1);
  for (; exponent != T(0); exponent = exponent >> 1) {
    if ((exponent & T(1)) != T(0)) result = result * base;
    base = base * base;
  }
  return result;
}

bool shifts_out<T : __BuiltinIntegerType>(T count) {
  return count < T(0) || count >= T(int(sizeof(T)) * 8);
}

public T op_shift_left<T : __BuiltinIntegerType>(T x, T count) {
  return shifts_out(count) ? T(0) : x << count.toInt();
}

public T op_shift_right<T : __BuiltinIntegerType>(T x, T count) {
  return shifts_out(count) ? T(-int(x < T(0))) : x >> count.toInt();
}
