import pickle

import numpy as np
import pytest

import dmlx
from dmlx import TensorDesc


@pytest.mark.parametrize(
    ("dtype", "shape", "strides", "total"),
    [
        (np.float32, (2, 3), None, 24),
        (np.float16, (3,), None, 8),
        (np.uint8, (), None, 4),
        (np.float32, (2, 3), (0, 1), 12),
        (np.float32, (2, 3), (8, 2), 52),
        (np.float32, (2, 0), None, 0),
        (np.float32, (65536, 65536), None, 2**34),
    ],
)
def test_total_bytes(dtype, shape, strides, total):
    assert TensorDesc(dtype, shape, strides).total_bytes == total


def test_views_change_strides_and_keep_the_total_size():
    desc = TensorDesc(np.float32, (2, 3), total_bytes=64)
    views = [
        (desc.transpose((1, 0)), (3, 2), (1, 3)),
        (desc.broadcast_to((4, 2, 3)), (4, 2, 3), (0, 3, 1)),
        (desc.broadcast_to((4, 7, 9), ignorable_tails=2), (4, 2, 3), (0, 3, 1)),
        (desc.ensure_minimum_rank(4, align="leading"), (2, 3, 1, 1), (3, 1, 0, 0)),
        (desc.ensure_minimum_rank(4, align="trailing"), (1, 1, 2, 3), (0, 0, 3, 1)),
        (desc.ensure_minimum_rank(1), (2, 3), (3, 1)),
        (desc.make_broadcast_compatible(4, (0, 3)), (2, 1, 1, 3), (3, 0, 0, 1)),
    ]
    for view, shape, strides in views:
        assert (view.shape, view.strides, view.total_bytes) == (shape, strides, 64)


def test_equality_covers_every_field():
    desc = TensorDesc(np.float32, (2, 2))
    assert {desc} == {TensorDesc("float32", [2, 2], [2, 1]), pickle.loads(pickle.dumps(desc))}
    assert desc not in [
        TensorDesc(np.int32, (2, 2)),
        TensorDesc(np.float32, (4,)),
        TensorDesc(np.float32, (2, 2), flags="owned_by_device"),
        desc.transpose((1, 0)),
        desc.with_total_bytes(32),
        "desc",
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: d.transpose((0, 0)), "not a permutation"),
        (lambda d: d.broadcast_to((2, 4)), r"cannot broadcast the shape \(2, 3\) to \(2, 4\)"),
        (lambda d: d.broadcast_to((2, 3), 3), "axes to ignore"),
        (lambda d: d.make_broadcast_compatible(4, (0, 4)), "distinct axes below 4"),
        (lambda d: d.ensure_minimum_rank(10**9), "between 0 and 16 axes"),
        (lambda d: d.with_total_bytes(20), "at least 24 bytes"),
        (lambda d: TensorDesc(d.dtype, (2,), (-1,)), "stride of 0 or more"),
        (lambda d: TensorDesc(d.dtype, (3,), (2**62,)), "past the limit"),
    ],
)
def test_bad_descriptions_are_refused(make, message):
    with pytest.raises(dmlx.ShapeError, match=message):
        make(TensorDesc(np.float32, (2, 3)))
