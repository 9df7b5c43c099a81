"""Functions, branches, loops and sequences, beyond what ONNX's node tests reach."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from onnx_import.onnx_text import load, normal


def test_functions_nest_and_pass_attributes_on():
    model = load(
        """g (float[2] x) => (float[2] given, float[2] default) {
        given = local.Outer <slope = 0.5> (x)
        default = local.Outer(x)
    }
    function Outer <slope: float = 0.25> (p) => (q) { q = local.Inner <a: float = @slope> (p) }
    function Inner <a, absent> (p, low) => (q) {
        k = Constant <value_float: float = @a> ()
        leaky = LeakyRelu <alpha: float = @a> (p)
        again = LeakyRelu <alpha: float = @absent> (leaky)
        bounded = Clip(again, low)
        q = Add(bounded, k)
    }"""
    )
    given, default = model([-800.0, 1.0])
    assert_allclose(given, [-3.5, 1.5], rtol=1e-6)
    assert_allclose(default, [-1.75, 1.25], rtol=1e-6)


def test_an_attribute_reaches_a_standard_function_body():
    model = load("""g (float[3] x) => (float[3] y) { y = local.F <edge = 2.0> (x) }
    function F <edge> (p) => (q) { q = Shrink <lambd: float = @edge> (p) }""")
    assert_array_equal(model([-3.0, 1.0, 3.0]), [-3, 0, 3])


def test_a_branch_on_a_shape_builds_only_the_side_taken():
    model = load(
        """g (float[n] x) => (float[] y) {
            size = Size(x)
            is_six = Equal(size, six)
            y = If(is_six) <
                then_branch = a () => (float[] r) { r = Reshape(x, grid) },
                else_branch = b () => (float[] r) { r = Neg(x) }
            >
        }""",
        six=6,
        grid=[2, 3],
    )
    assert_array_equal(model(normal(6)), normal(6).reshape(2, 3))
    assert_array_equal(model(normal(5)), -normal(5))


DOUBLING = """g (float[2] x, int64 n) => (float[2] y, float[m, 2] steps) {
    y, steps = Loop(n, , x) <body = b (int64 i, bool c, float[2] v)
        => (bool d, float[2] w, float[2] s) {
        d = Identity(c)
        w = Add(v, v)
        s = Sub(w, x)
    }>
}"""


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_loop_whose_trip_count_is_an_input(device, count):
    x = np.float32([1, -3])
    y, steps = load(DOUBLING, device=device)(x, count)
    assert_array_equal(y, x * 2**count)
    assert_array_equal(
        steps, (2 ** np.arange(1, count + 1, dtype="f")[:, None] - 1) * x, strict=True
    )


def test_a_while_loop_keeps_its_data_on_the_device():
    model = load(
        """g (float[n] x, float start) => (float[n] y) {
            level, y = Loop(, yes, start, x) <body = b (int64 i, bool c, float l, float[n] v)
                => (bool d, float m, float[n] w) {
                m = Exp(l)
                d = Less(m, limit)
                w = Add(v, v)
            }>
        }""",
        yes=True,
        limit=np.float32(10),
    )
    x = normal(5000)  # too large to have its value decide anything
    assert_array_equal(model(x, 0.0), 8 * x)  # 1, e, 15.2
    assert_array_equal(model(x, 3.0), 2 * x)


def test_scan_with_axes_and_directions():
    model = load("""g (float[2] zero, float[2, 4] x) => (float[2] total, float[2, 4] sums) {
        total, sums = Scan(zero, x) <
            num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[2] s, float[2] v) => (float[2] t, float[2] u) {
                t = Add(s, v)
                u = Identity(t)
            }
        >
    }""")
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    total, sums = model(np.zeros(2), x)
    assert_array_equal(total, x.sum(1))
    assert_array_equal(sums, x[:, ::-1].cumsum(1)[:, ::-1])


def test_sequences_inside_a_graph():
    model = load(
        """g (float[5, 2] x) => (float[] y, float[] last, int64 length) {
            pieces = SplitToSequence(x, two)
            last = SequenceAt(pieces, minus_one)
            fewer = SequenceErase(pieces, zero)
            more = SequenceInsert(fewer, last, zero)
            negated = SequenceMap(more) <body = b (float[] v) => (float[] w) { w = Neg(v) }>
            y = ConcatFromSequence <axis = 0> (negated)
            length = SequenceLength(more)
        }""",
        two=2,
        zero=0,
        minus_one=-1,
    )
    x = normal(5, 2)
    y, last, length = model(x)
    assert_array_equal(y, -x[[4, 2, 3, 4]])
    assert_array_equal(last, x[4:])
    assert length == 3
