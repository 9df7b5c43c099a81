"""Small models written in ONNX's text syntax."""

import numpy as np
import onnx

import dmlx


def parse(text, opset=18, **weights):
    """A model of the graph in `text`, and any functions after it in the domain "local"."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n'
    text = text.replace("function ", f'<domain: "local", opset_import: ["": {opset}, "local": 1]> ')
    model = onnx.parser.parse_model(header + text)
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def load(text, opset=18, device="cpu", **weights):
    return dmlx.from_onnx(parse(text, opset, **weights), device=device)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)
