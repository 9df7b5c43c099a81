"""Runs ONNX's own node tests through dmlx.onnx.backend.

As a script, it runs all of them, or those whose names match, and lists each that is not right:

    python tests/onnx_import/node_suite.py vulkan "test_resize_*"
"""

import collections
import fnmatch
import functools
import sys
import warnings
from typing import NamedTuple

import onnx
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests

import dmlx
from dmlx.onnx import backend

PLAIN_NAMES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT DOUBLE"
PLAIN_TYPES = set(map(onnx.TensorProto.DataType.Value, PLAIN_NAMES.split()))

_ROUNDING_NOISE = "expects NumPy's rounding error of 1.9e-7, to within 1e-7, where the answer is 0"
# Tests of onnx 1.24 whose expectation is at fault. test_onnx_opsets.py checks these operators.
KNOWN_DIFFERENCES = {
    "test_dft_inverse": _ROUNDING_NOISE,
    "test_dft_inverse_opset19": _ROUNDING_NOISE,
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "counts the padding that ceil_mode adds, which ONNX Runtime and onnx 1.23 do not"
    ),
}
# Only their shapes and types can be compared. test_onnx_random.py checks the distribution.
DRAWN = [f"test_bernoulli{x}{y}" for x in ("", "_double", "_seed") for y in ("", "_expanded")]


class Outcome(NamedTuple):
    name: str
    counted: bool  # has plain tensor types and no randomness
    verdict: str  # right, refused, differs, drawn or wrong
    detail: str = ""


@functools.cache
def all_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the generators overflow on purpose
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def is_counted(case):
    ports = [*case.model.graph.input, *case.model.graph.output]
    is_random = case.name.startswith(("test_bernoulli", "test_training_dropout"))
    return not is_random and all(port.type.tensor_type.elem_type in PLAIN_TYPES for port in ports)


def as_arrays(values):
    is_proto = [isinstance(value, onnx.TensorProto) for value in values]
    return [
        onnx.numpy_helper.to_array(v) if p else v for v, p in zip(values, is_proto, strict=True)
    ]


def run_case(case, device):
    outcome = functools.partial(Outcome, case.name, is_counted(case))
    try:
        prepared = backend.prepare(case.model, device)
        for inputs, expected in case.data_sets:
            results = prepared.run(as_arrays(inputs))
            if case.name in DRAWN:
                [actual], [wanted] = results, as_arrays(expected)
                assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
                return outcome("drawn", "expects the numbers of NumPy's generator")
            BackendTest.assert_similar_outputs(as_arrays(expected), results, case.rtol, case.atol)
    except dmlx.UnsupportedError as error:
        return outcome("refused", str(error))
    except Exception as error:
        if isinstance(error, AssertionError) and case.name in KNOWN_DIFFERENCES:
            return outcome("differs", KNOWN_DIFFERENCES[case.name])
        return outcome("wrong", f"{type(error).__name__}: {error}")
    return outcome("right")


def main(spec="cpu", *patterns):
    device = dmlx.Device(spec)
    totals = collections.Counter()
    for case in all_cases():
        if any(fnmatch.fnmatch(case.name, pattern) for pattern in patterns or ["*"]):
            name, counted, verdict, detail = run_case(case, device)
            totals[f"{verdict} ({'plain' if counted else 'other'})"] += 1
            if verdict != "right":
                print(verdict, name, " ".join(detail.split())[:400], flush=True)
    print(dict(sorted(totals.items())))
    return any(key.startswith("wrong") for key in totals)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
