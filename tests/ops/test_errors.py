"""Bad arguments are refused at the line that builds the node."""

import numpy as np
import pytest

import dmlx

SHAPE, DTYPE, ARGUMENT = dmlx.ShapeError, dmlx.DTypeError, dmlx.ArgumentError
UNSUPPORTED = dmlx.UnsupportedError
INPUTS = {
    "x": ((2, 3), "float32"),
    "v": ((4,), "float32"),
    "i": ((2, 3), "int32"),
    "u": ((2,), "uint8"),
    "b": ((2, 3), "bool"),
    "none": ((0, 3), "float32"),
    "image": ((1, 4, 5, 5), "float32"),
    "w": ((6, 2, 3, 3), "float32"),
}
REFUSALS = [
    (
        "x + v",
        SHAPE,
        "add: cannot broadcast (2, 3) with (4,) [operands: float32(2, 3), float32(4,)]",
    ),
    ("x > v", SHAPE, "greater: cannot broadcast"),
    ("x + other", ARGUMENT, "add: the operands belong to different graphs"),
    ("x + 'a'", DTYPE, "add: the type <U1 is not supported"),
    ("x // 1j", DTYPE, "floor_divide: does not take complex numbers"),
    ("x + None", DTYPE, "add: a NoneType is not an Expression"),
    ("x + [[1], [1, 2]]", SHAPE, "add: an operand is not a rectangular array"),
    ("u + 300", OverflowError, "add: the number 300 does not fit in uint8"),
    ("b - b", DTYPE, "subtract: is not defined for bool; use logical_xor"),
    ("x & i", DTYPE, "bitwise_and: needs booleans or integers"),
    ("i ** -1", ARGUMENT, "power: an integer cannot be raised to a negative power"),
    ("x.view(np.int8)", DTYPE, "bitcast: float32 and int8 differ in size"),
    ("x.astype('real')", DTYPE, "astype: the type real is not supported"),
    ("dmlx.relu(np.ones(2))", DTYPE, "relu: no operand is an Expression"),
    (
        "dmlx.gelu(x, 'fast')",
        ARGUMENT,
        "gelu: approximate must be one of 'none', 'tanh', not 'fast'",
    ),
    ("dmlx.elu(x, None)", DTYPE, "elu: alpha must be a number, not None"),
    ("dmlx.softmax(x, 2)", SHAPE, "softmax: axis 2 is out of range for 2 axes"),
    ("x.sum((0, -2))", SHAPE, "sum: the axes (0, -2) name one axis twice"),
    ("x.sum(0.5)", DTYPE, "sum: an axis must be an integer, not 0.5"),
    ("none.max(0)", SHAPE, "max: an empty axis of (0, 3) has no smallest or largest element"),
    ("x.reshape(4, -1)", SHAPE, "reshape: cannot arrange the 6 elements of (2, 3) as (4, -1)"),
    ("x.reshape(-1, -1)", SHAPE, "reshape: cannot arrange"),
    ("x.reshape(6, *[1] * 16)", dmlx.Error, "reshape: "),
    ("x.transpose(0)", SHAPE, "transpose: the axes 0 are not a permutation of 2 axes"),
    ("x.squeeze(0)", SHAPE, "squeeze: axis 0 of (2, 3) does not have size 1"),
    ("np.broadcast_to(x, (3, 3))", SHAPE, "broadcast_to: cannot broadcast (2, 3) to (3, 3)"),
    ("np.tile(x, 2**50)", dmlx.Error, "tile: "),
    ("np.concatenate([x, x.T])", SHAPE, "concatenate: (2, 3) and (3, 2) may differ only on axis 0"),
    ("np.stack([x, v])", SHAPE, "stack: the shapes (2, 3) and (4,) differ"),
    ("np.split(v, 3)", SHAPE, "split: axis 0 does not divide into 3 equal sections"),
    ("np.pad(x, -1)", ARGUMENT, "pad: pad_width must be at least 0, not -1"),
    ("np.pad(x, 1, 'median')", ARGUMENT, "pad: mode must be one of"),
    ("dmlx.as_strided(v, (3, 2), (2, 1))", SHAPE, "reaches outside 4 elements"),
    ("x[2]", IndexError, "index 2 is out of range for an axis of size 2"),
    ("x[:, [0, -4]]", SHAPE, "index -4 is out of range for an axis of size 3"),
    ("x[0, 0, 0]", IndexError, "too many indices"),
    ("x[0.5]", IndexError, "indices must be integers, not float64"),
    ("x[b.T]", SHAPE, "a mask of shape (3, 2) does not fit"),
    ("x[x[0, 0]:]", DTYPE, "must be integers"),
    ("x[::0]", ARGUMENT, "the step of a slice cannot be 0"),
    ("none[u]", IndexError, "cannot index an axis of size 0"),
    ("np.take(x, 6)", IndexError, "take: index 6 is out of range for an axis of size 6"),
    ("dmlx.embedding([2], x)", IndexError, "embedding: index 2 is out of range"),
    ("dmlx.scatter(x, 1, [[3]], 0)", IndexError, "scatter: index 3 is out of range"),
    ("dmlx.update_slice(v, [1, 2], 3)", IndexError, "2 slices from 3 do not fit"),
    ("dmlx.topk(v, 5)", SHAPE, "topk: cannot pick 5 of 4 elements"),
    (
        "x @ x",
        SHAPE,
        "matmul: cannot multiply (2, 3) by (2, 3): the inner sizes 3 and 2 must match",
    ),
    ("dmlx.linear(x, x, v)", SHAPE, "linear: cannot broadcast (2, 2) with (4,)"),
    ("np.einsum('ij,j', x, v)", SHAPE, "einsum: the label 'j' has both size 3 and size 4"),
    ("np.einsum('ij->k', x)", ARGUMENT, "einsum: the output 'k' must hold distinct labels"),
    ("dmlx.conv2d(image, w)", SHAPE, "conv2d: the weight (6, 2, 3, 3) with groups=1 needs 2 input"),
    ("dmlx.conv2d(image, w, v, groups=2)", SHAPE, "conv2d: bias must have shape (6,), not (4,)"),
    ("dmlx.conv2d(image, w, stride=0)", ARGUMENT, "conv2d: stride must be at least 1, not 0"),
    (
        "dmlx.conv1d(i, np.ones((1, 2, 1), np.int32))",
        DTYPE,
        "conv1d: needs a float type, not int32",
    ),
    (
        "dmlx.max_pool2d(image, 6)",
        SHAPE,
        "max_pool2d: a window that spans 6 exceeds the padded size 5",
    ),
    (
        "dmlx.avg_pool2d(x, 1)",
        SHAPE,
        "avg_pool2d: the input must be [N, C] or [C] and then 2 spatial",
    ),
    ("dmlx.layer_norm(x, 2)", SHAPE, "layer_norm: normalized_shape (2,) is not the end of (2, 3)"),
    ("dmlx.group_norm(image, 3)", SHAPE, "group_norm: 4 channels do not divide into 3 groups"),
    ("dmlx.batch_norm(x, v, v)", SHAPE, "batch_norm: running_var must have shape (3,), not (4,)"),
    ("dmlx.batch_norm(x, x[0], x[0], training=True)", ARGUMENT, "give None for both"),
    ("np.repeat(u, [1, 2**36])", UNSUPPORTED, "repeat: needs a table of 68719476737 indices"),
    ("dmlx.adaptive_avg_pool1d(np.tile(x, 2**30), 7)", UNSUPPORTED, "the limit is 67108864"),
    ("np.array_split(v, 2**40)", UNSUPPORTED, "sections exceed a graph's 2000000 nodes"),
    ("dmlx.interpolate(image)", ARGUMENT, "interpolate: give either size or scale_factor"),
    ("dmlx.interpolate(image, 2**24 + 1)", SHAPE, "the result at most 16777216"),
    ("dmlx.adaptive_avg_pool2d(image, 2**40)", SHAPE, "the result at most 16777216"),
    (
        "dmlx.scaled_dot_product_attention(x, x.T, x)",
        SHAPE,
        "queries have 3 features, but keys have 2",
    ),
    ("dmlx.scaled_dot_product_attention(image, *[image[:, :2]] * 2)", SHAPE, "enable_gqa=True"),
    ("dmlx.quantize(x, v)", SHAPE, "quantize: a scale or zero point needs one element or (3,)"),
    ("bool(x > 0)", DTYPE, "cannot be a truth value; to choose by a condition, use dmlx.where"),
    ("np.asarray(x)", DTYPE, "has no values until it runs, so it cannot be an array"),
    ("float(x[0, 0])", DTYPE, "cannot be a number"),
    ("len(x[0, 0])", DTYPE, "has no length"),
    ("x.__setitem__(0, 1)", DTYPE, "dmlx.index_put"),
    ("np.packbits(b)", UNSUPPORTED, "numpy.packbits does not take an Expression"),
    ("np.gcd(i, i)", TypeError, "numpy.gcd does not take an Expression"),
    ("np.add(x, 1, out=np.empty((2, 3)))", UNSUPPORTED, "cannot be written into an array"),
]


@pytest.mark.parametrize(("source", "kind", "message"), REFUSALS, ids=[row[0] for row in REFUSALS])
def test_refusal(source, kind, message):
    graph = dmlx.Graph()
    scope = {name: graph.input(name, *description) for name, description in INPUTS.items()}
    with pytest.raises(kind) as raised:
        eval(source, {"np": np, "dmlx": dmlx, "other": dmlx.Graph().input("y", ()), **scope})
    assert isinstance(raised.value, dmlx.Error)
    assert message in str(raised.value)
