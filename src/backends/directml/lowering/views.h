// Views cost no operator, as the two ends of an edge may see its bytes differently (rule 26).
#pragma once

#include "backends/directml/lowering/network.h"

namespace dmlx::directml {

Value copy(const Value& x);  // packed
// These copy only where strides cannot express the result.
Value reshape(const Value& x, const Shape& shape);
Value transpose(const Value& x, const Axes& axes);
Value broadcast(const Value& x, const Shape& shape);  // of the same rank

// The low bytes of each element, as a type that is no larger.
Value reinterpret(const Value& x, DType dtype);
DType integer_type(int64_t item_bytes, bool is_signed);
Value as_unsigned(const Value& x);
Value as_signed(const Value& x);

// [2, 3, 4, 5] around axis 1 is [2, 3, 20].
Shape shape_around(const Shape& shape, int64_t axis);
Value around(const Value& x, int64_t axis);
Shape with_size(Shape shape, int64_t axis, int64_t size);

// One number in the type and shape of `like`; `bits` gives its bytes instead.
Value number(const Value& like, double value);
Value bits(const Value& like, uint64_t pattern);

}  // namespace dmlx::directml
