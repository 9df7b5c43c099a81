"""One node, run by dmlx and by ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import dmlx


class Stored:
    """An input that is an initializer."""

    def __init__(self, values, code=None):
        self.values, self.code = np.asarray(values), code

    def tensor(self, name):
        if self.code is None:
            return numpy_helper.from_array(self.values, name)
        return helper.make_tensor(name, self.code, self.values.shape, self.values.ravel().tolist())


def one_node(op, inputs, outputs=1, domain="com.microsoft", opset=21, **attributes):
    """The model and its feed. `outputs` is a count, or the positions that are wanted."""
    named = {f"x{i}": value for i, value in enumerate(inputs)}
    stored = [value.tensor(name) for name, value in named.items() if isinstance(value, Stored)]
    feed = {k: np.asarray(v) for k, v in named.items() if not isinstance(v, Stored | None)}
    wanted = range(outputs) if isinstance(outputs, int) else outputs
    results = [f"y{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
    names = ["" if value is None else name for name, value in named.items()]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, "node", domain=domain, **attributes)],
        "graph",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        stored,
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feed


def session(model, level=onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = level
    model = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def with_float_activations(path):
    """At accuracy_level 4 a runtime may round the activations to 8 bits, but need not."""
    model = onnx.load(path)
    for attribute in (item for node in model.graph.node for item in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 1
    return model


def theirs(*node, **attributes):
    model, feed = one_node(*node, **attributes)
    return session(model).run(None, feed)


def ours(device, *node, **attributes):
    model, feed = one_node(*node, **attributes)
    return dmlx.from_onnx(model, device).run(feed)


def assert_agree(actual, expected, tolerance=2e-5):
    for a, e in zip(actual, expected, strict=True):
        assert (a.shape, a.dtype) == (e.shape, e.dtype)
        if e.dtype in (np.int8, np.uint8):
            # The order of float operations decides a value halfway between two levels.
            steps = abs(a.astype(int) - e)
            assert steps.max() <= 1 and steps.mean() <= 0.02
        else:
            np.testing.assert_allclose(a, e, rtol=tolerance, atol=tolerance)


def check(device, *node, **attributes):
    assert_agree(ours(device, *node, **attributes), theirs(*node, **attributes))
