"""The GPU suite: whole models in float16 with NumPy in and out, and kernels on device memory."""

import operator
from collections.abc import Callable
from functools import partial
from types import ModuleType

import numpy as np

from . import engines, formulas, training
from .cache import Exported
from .case import DMLX, Case, Runner, Settings, Workload, random_arrays

EAGER, GRAPH, COMPILED = PEERS = ("torch", "torch-graph", "torch-compile")
MODELS = [(name, batch) for name in ("resnet50", "mobilenetv2", "bert") for batch in (1, 32)]
LARGE = (16384, 4096)  # 256 MB, several times any card's cache
PRODUCT_SIZE = 4096
REPEATS = 10  # per submission, so that a kernel's time is not the round trip's
FLOAT16_TOLERANCE = 2e-2  # for the peers, and for dmlx when it runs alone


def _pytorch() -> ModuleType:
    from . import pytorch

    return pytorch


def _model(model: Exported, batch: int, settings: Settings) -> Workload:
    inputs = model.inputs(batch)
    # PyTorch is spared the mask, which is all ones and would keep it from flash attention.
    arrays = list(inputs.values())[:1]

    def torch(style: str) -> Runner:
        function = _pytorch().half_precision(settings, model.name)
        return getattr(_pytorch(), style)(settings, function, arrays)

    runners = {
        DMLX: partial(engines.dmlx_onnx, settings, model.onnx, inputs, "float16"),
        EAGER: partial(torch, "eager"),
        GRAPH: partial(torch, "cuda_graph"),
        COMPILED: partial(torch, "compiled"),
    }
    error_peer = EAGER if settings.wants(EAGER) else GRAPH
    expected = model.output(batch)
    return Workload(runners, expected, FLOAT16_TOLERANCE, error_peer, model.flops(batch), "float16")


def _float32_model(model: Exported, settings: Settings) -> Workload:
    inputs = model.inputs(1)

    def torch(style: str) -> Runner:
        function = _pytorch().full_precision(settings, model.name)
        return getattr(_pytorch(), style)(settings, function, list(inputs.values()))

    runners = {
        DMLX: partial(engines.dmlx_onnx, settings, model.onnx, inputs),
        EAGER: partial(torch, "eager"),
        GRAPH: partial(torch, "cuda_graph"),
    }
    return Workload(runners, model.output(1), work=model.flops(1))


def _decoding(model: Exported, settings: Settings) -> Workload:
    runners = {
        DMLX: partial(engines.dmlx_decoder, settings, model, "float16"),
        EAGER: lambda: _pytorch().decoder(settings, model, "float16"),
    }
    return Workload(runners, model.output(1)[0, -1], FLOAT16_TOLERANCE, EAGER)


def _round_trip(settings: Settings) -> Workload:
    x, y = arrays = random_arrays((100,), (100,))
    runners = {
        DMLX: partial(engines.dmlx_function, settings, lambda _, x, y: x + y, arrays),
        EAGER: lambda: _pytorch().eager(settings, operator.add, arrays),
        GRAPH: lambda: _pytorch().cuda_graph(settings, operator.add, arrays),
    }
    return Workload(runners, x + y)


def _on_device(settings: Settings, function: Callable, arrays: list[np.ndarray]) -> dict:
    def dmlx() -> Runner:
        program = engines.dmlx_program(settings, function, arrays)
        table = program.bind(dict(zip(program.inputs, arrays, strict=True)))
        call = partial(table.run, times=REPEATS)

        def answer() -> np.ndarray:
            call()
            return table["y"].numpy()

        return Runner(call, answer, REPEATS, lambda: program.profile(*arrays))

    return {DMLX: dmlx, EAGER: lambda: _pytorch().on_device(settings, function, arrays, REPEATS)}


def _product(precision: str, tolerance: float, settings: Settings) -> Workload:
    shape = (PRODUCT_SIZE, PRODUCT_SIZE)
    a, b = arrays = random_arrays(shape, shape, dtype=getattr(np, precision))
    runners = _on_device(settings, formulas.matmul, arrays)
    expected = a.astype(np.float32) @ b.astype(np.float32)
    return Workload(runners, expected, tolerance, work=2 * PRODUCT_SIZE**3, peak=precision)


def _streaming(function: Callable, shapes: list[tuple], settings: Settings) -> Workload:
    arrays = random_arrays(*shapes)
    expected = function(np, *arrays)
    traffic = sum(array.nbytes for array in arrays) + expected.nbytes
    return Workload(_on_device(settings, function, arrays), expected, work=traffic, peak="copy")


def cases(settings: Settings) -> list[Case]:
    found = []
    for name, batch in MODELS:
        model = Exported(name, settings.exporter)
        found.append(Case(f"{name}-b{batch}", partial(_model, model, batch), PEERS, model))
    resnet = Exported("resnet50", settings.exporter)
    found.append(Case("resnet50-float32", partial(_float32_model, resnet), PEERS, resnet))
    smollm2 = Exported("smollm2", "checkpoint")
    found.append(Case("smollm2-token", partial(_decoding, smollm2), PEERS, smollm2))
    found.append(Case("add-100", _round_trip, PEERS))
    kernels = {
        "matmul-float16": partial(_product, "float16", 1e-3),
        "matmul-float32": partial(_product, "float32", 1e-4),
        "chain": partial(_streaming, formulas.chain, [LARGE, LARGE]),
        "softmax": partial(_streaming, partial(formulas.softmax, axis=-1), [LARGE]),
        "layernorm": partial(_streaming, formulas.layer_norm, [LARGE, LARGE[1:], LARGE[1:]]),
    }
    found += [Case(name, workload, PEERS) for name, workload in kernels.items()]
    return found + training.cases(32, {GRAPH: "cuda_graph", EAGER: "eager"})


def peaks(settings: Settings) -> dict[str, tuple[Runner, float]]:
    return _pytorch().gpu_peaks(settings) if settings.wants(EAGER) else {}
