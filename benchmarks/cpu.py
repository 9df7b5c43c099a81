"""The CPU suite: float32, NumPy in and out, with the same threads for every engine."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from . import engines, formulas, language, training
from .cache import Exported
from .case import DMLX, Case, Runner, Settings, Workload, random_arrays

PEERS = ("onnxruntime", "openvino", "numpy", "numexpr", "torch", "torch-compile", "dmlx-onnx")
PEERS += ("dmlx-export", *language.PEERS)
MODELS = [("resnet50", 1), ("resnet50", 8), ("mobilenetv2", 1), ("minilm", 1), ("vit", 1)]
MODELS += [(name, 1) for name in ("efficientnet", "regnet", "convnext", "hifigan")]
PRODUCTS = [  # M, K, N
    (256, 256, 256),
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (16, 4096, 4096),
    (4096, 4096, 16),
    (2048, 64, 2048),
    (64, 16384, 64),
    (1, 4096, 4096),
    (4096, 4096, 1),
]
SQUARE = (4096, 4096)


def _torch(function: Callable, arrays: list[np.ndarray]) -> Runner:
    from . import pytorch

    return pytorch.on_host(function, arrays)


def _model(model: Exported, batch: int, settings: Settings) -> Workload:
    arguments = (settings, model.onnx, model.inputs(batch))
    runners = {
        DMLX: partial(engines.dmlx_onnx, *arguments),
        "onnxruntime": partial(engines.onnxruntime, *arguments),
        "openvino": partial(engines.openvino, *arguments),
    }
    return Workload(runners, model.output(batch), work=model.flops(batch))


def _from_pytorch(model: Exported, settings: Settings) -> Workload:
    """dmlx as PyTorch's backend, beside PyTorch's own two ways, `from_torch` and `from_onnx`."""
    inputs = model.inputs(1)

    def by(engine: str) -> Runner:
        from . import pytorch

        function = pytorch.built(model.name)
        return getattr(pytorch, engine)(settings, function, list(inputs.values()))

    runners = {
        DMLX: partial(by, "through_dmlx"),
        "dmlx-export": partial(by, "from_torch"),
        "dmlx-onnx": partial(engines.dmlx_onnx, settings, model.onnx, inputs),
        "torch": partial(by, "eager"),
        "torch-compile": partial(by, "compiled"),
    }
    return Workload(runners, model.output(1), work=model.flops(1))


def _product(m: int, k: int, n: int, settings: Settings) -> Workload:
    a, b = arrays = random_arrays((m, k), (k, n))
    runners = {
        DMLX: partial(engines.dmlx_function, settings, formulas.matmul, arrays),
        "numpy": lambda: Runner(lambda: a @ b),
        "torch": partial(_torch, formulas.matmul, arrays),
    }
    return Workload(runners, a @ b, work=2 * m * k * n)


def _chain(settings: Settings) -> Workload:
    x, y = arrays = random_arrays((math.prod(SQUARE),), (math.prod(SQUARE),))

    def numexpr() -> Runner:
        import numexpr

        numexpr.set_num_threads(settings.threads)
        # To numexpr, a literal 0.5 is a float64.
        text = formulas.CHAIN.replace("0.5", "half")
        return Runner(partial(numexpr.evaluate, text, {"x": x, "y": y, "half": np.float32(0.5)}))

    runners = {
        DMLX: partial(engines.dmlx_function, settings, formulas.chain, arrays),
        "numpy": lambda: Runner(partial(formulas.chain, np, x, y)),
        "numexpr": numexpr,
    }
    return Workload(runners, formulas.chain(np, x, y))


def _sort(settings: Settings) -> Workload:
    [x] = arrays = random_arrays((1_000_000,))
    runners = {
        DMLX: partial(engines.dmlx_function, settings, formulas.sort, arrays),
        "numpy": lambda: Runner(partial(np.sort, x)),
    }
    return Workload(runners, np.sort(x))


def _against_torch(function: Callable, shapes: list[tuple], settings: Settings) -> Workload:
    arrays = random_arrays(*shapes)
    runners = {
        DMLX: partial(engines.dmlx_function, settings, function, arrays),
        "torch": partial(_torch, function, arrays),
    }
    return Workload(runners, function(np, *arrays))


def _small_call(settings: Settings) -> Workload:
    x, y = arrays = random_arrays((10, 10), (10, 10))

    def onnxruntime() -> Runner:
        import onnx.parser

        model = onnx.parser.parse_model("""
            <ir_version: 8, opset_import: ["": 17]>
            three_nodes (float[10, 10] x, float[10, 10] y) => (float[10, 10] z) {
                s = Sin(x)
                c = Cos(s)
                z = Add(c, y)
            }""")
        return engines.onnxruntime(settings, model.SerializeToString(), {"x": x, "y": y})

    runners = {
        DMLX: partial(engines.dmlx_function, settings, formulas.three_nodes, arrays),
        "onnxruntime": onnxruntime,
    }
    return Workload(runners, formulas.three_nodes(np, x, y))


def cases(settings: Settings) -> list[Case]:
    found = []
    for name, batch in MODELS:
        model = Exported(name, settings.exporter)
        workload = partial(_model, model, batch)
        found.append(Case(f"{name}-b{batch}", workload, ("onnxruntime", "openvino"), model))
    for name in ("resnet50", "minilm", "vit"):
        model, rivals = Exported(name, settings.exporter), ("torch", "torch-compile")
        found.append(Case(f"pytorch-{name}", partial(_from_pytorch, model), rivals, model))
    found += language.cases()
    for m, k, n in PRODUCTS:
        found.append(Case(f"matmul-{m}x{k}x{n}", partial(_product, m, k, n), ("numpy", "torch")))
    found.append(Case("chain-16m", _chain, ("numpy", "numexpr")))
    found.append(Case("sort-1m", _sort, ("numpy",)))
    kernels = {"layernorm": (formulas.layer_norm, [SQUARE, SQUARE[1:], SQUARE[1:]])}
    for axis in (0, 1):
        kernels[f"softmax-axis{axis}"] = (partial(formulas.softmax, axis=axis), [SQUARE])
        kernels[f"sum-axis{axis}"] = (partial(formulas.total, axis=axis), [SQUARE])
    for name, (function, shapes) in sorted(kernels.items()):
        found.append(Case(name, partial(_against_torch, function, shapes), ("torch",)))
    found.append(Case("small-call", _small_call, ("onnxruntime",)))
    return found + training.cases(8, {"torch": "eager"})


def peaks(_: Settings) -> dict[str, tuple[Runner, float]]:
    """Work that shows what the machine can do, with its FLOPs."""
    size = 2048
    a, b = random_arrays((size, size), (size, size))
    return {"float32": (Runner(partial(np.matmul, a, b, out=np.empty_like(a))), 2 * size**3)}
