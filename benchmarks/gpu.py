"""The GPU suite: whole models, with NumPy in and out and on device memory, and single kernels."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import ModuleType

import numpy as np

from . import engines, formulas, tokens, training
from .cache import Exported
from .case import DMLX, Case, Runner, Settings, Workload, random_arrays

GRAPH, COMPILED = PEERS = ("torch-graph", "torch-compile")
MODELS = [(name, batch) for name in ("resnet50", "mobilenetv2", "bert") for batch in (1, 32)]
MODELS += [(name, 1) for name in ("convnext", "whisper", "sd-decoder", "esrgan", "yolo")]
MODELS += [("sd-unet", 2)]  # with and without the prompt, as guidance runs it
LARGE = (16384, 4096)  # 256 MB, several times any card's cache
HEADS, HEAD_SIZE = 12, 64
REPEATS = 10  # per submission, so that a kernel's time is not the round trip's
SHORT_REPEATS = 100  # for kernels of microseconds
FLOAT16_TOLERANCE = 2e-2  # for the peers, and for dmlx when it runs alone


def _pytorch() -> ModuleType:
    from . import pytorch

    return pytorch


def _precompile(function: str, arguments: tuple, settings: Settings) -> None:
    """Does what it can of the peers' work before their first calls, which take turns."""
    if settings.wants(GRAPH):
        _pytorch().start(settings.torch_device)
    if settings.wants(COMPILED):
        getattr(_pytorch(), function)(settings.torch_device, *arguments)


def _model(model: Exported, batch: int, precision: str, settings: Settings) -> Workload:
    inputs = model.inputs(batch)
    peer = (settings.torch_device, model.name, precision)

    def replayed(function: Callable) -> Runner:
        return _pytorch().cuda_graph(settings, function, _pytorch().without_mask(inputs))

    runners = {
        DMLX: partial(engines.dmlx_onnx, settings, model.onnx, inputs, precision),
        GRAPH: lambda: replayed(_pytorch().tuned_model(*peer)),
        COMPILED: lambda: replayed(_pytorch().compiled_model(*peer, batch)),
    }
    expected, work = model.output(batch), model.flops(batch)
    if precision == "float32":
        return Workload(runners, expected, work=work)
    return Workload(runners, expected, FLOAT16_TOLERANCE, GRAPH, work, precision)


def _decoding(model: Exported, settings: Settings) -> Workload:
    runners = {
        DMLX: partial(engines.dmlx_decoder, settings, model, "float16"),
        GRAPH: lambda: _pytorch().replayed_decoder(settings, model, compiles=False),
        COMPILED: lambda: _pytorch().replayed_decoder(settings, model, compiles=True),
    }
    return Workload(runners, model.output(1)[0, -1], FLOAT16_TOLERANCE, GRAPH)


def _token(shape: tokens.Shape, context: int, packing: str | None, settings: Settings) -> Workload:
    """The peer is in float16, however dmlx packs its weights."""
    runners = {
        DMLX: partial(tokens.dmlx_runner, settings, shape, context, packing),
        COMPILED: lambda: _pytorch().replayed_token(settings, shape, context),
    }
    return Workload(runners, tokens.reference(shape, context), FLOAT16_TOLERANCE)


def _round_trip(settings: Settings) -> Workload:
    x, y = arrays = random_arrays((100,), (100,))

    def graph() -> Runner:
        return Runner(_pytorch().cuda_graph(settings, operator.add, arrays).call)

    dmlx = partial(engines.dmlx_function, settings, lambda _, x, y: x + y, arrays)
    return Workload({DMLX: dmlx, GRAPH: graph}, x + y)


def _on_device(
    settings: Settings, function: Callable, arrays: list[np.ndarray], repeats: int
) -> dict[str, Callable[[], Runner]]:
    def dmlx() -> Runner:
        return engines.dmlx_bound(engines.dmlx_program(settings, function, arrays), arrays, repeats)

    return {DMLX: dmlx, GRAPH: lambda: _pytorch().kernel(settings, function, arrays, repeats)}


def _product(m: int, k: int, n: int, precision: str, repeats: int, settings: Settings) -> Workload:
    a, b = arrays = random_arrays((m, k), (k, n), dtype=getattr(np, precision))
    runners = _on_device(settings, formulas.matmul, arrays, repeats)
    expected = a.astype(np.float32) @ b.astype(np.float32)
    tolerance = 1e-3 if precision == "float16" else 1e-4
    return Workload(runners, expected, tolerance, work=2 * m * k * n, peak=precision)


def _linear(m: int, k: int, n: int, settings: Settings) -> Workload:
    """As `_product`, but dmlx knows that the second operand is a layer's weights."""
    product = _product(m, k, n, "float16", SHORT_REPEATS, settings)
    x, weights = random_arrays((m, k), (k, n), dtype=np.float16)
    layer = _on_device(settings, lambda _, x: x @ weights, [x], SHORT_REPEATS)
    return replace(product, engines=product.engines | {DMLX: layer[DMLX]})


def _attention(tokens: int, settings: Settings) -> Workload:
    arrays = random_arrays(*[(1, HEADS, tokens, HEAD_SIZE)] * 3, dtype=np.float16)
    heads = zip(*(array[0].astype(np.float32) for array in arrays), strict=True)
    expected = np.stack([formulas.attention(np, *head) for head in heads])[None]
    runners = _on_device(settings, formulas.attention, arrays, SHORT_REPEATS)
    work = 4 * HEADS * tokens**2 * HEAD_SIZE
    return Workload(runners, expected, FLOAT16_TOLERANCE, GRAPH, work, "float16")


def _streaming(function: Callable, shapes: list[tuple], settings: Settings) -> Workload:
    arrays = random_arrays(*shapes)
    expected = function(np, *arrays)
    traffic = sum(array.nbytes for array in arrays) + expected.nbytes
    runners = _on_device(settings, function, arrays, REPEATS)
    return Workload(runners, expected, work=traffic, peak="copy")


def _model_case(label: str, model: Exported, batch: int, precision: str) -> Case:
    precompile = partial(_precompile, "compiled_model", (model.name, precision, batch))
    workload = partial(_model, model, batch, precision)
    return Case(f"{model.name}-{label}", workload, PEERS, model, precompile, precision == "float16")


def token_case(name: str, shape: tokens.Shape, context: int, packing: str | None) -> Case:
    precompile = partial(_precompile, "compiled_token", (shape, context))
    workload = partial(_token, shape, context, packing)
    return Case(f"{name}-{packing or 'float16'}-{context}", workload, (COMPILED,), None, precompile)


def cases(settings: Settings) -> list[Case]:
    found = [
        _model_case(f"b{batch}", Exported(name, settings.exporter), batch, "float16")
        for name, batch in MODELS
    ]
    smollm2 = Exported("smollm2", "checkpoint")
    precompile = partial(_precompile, "compiled_decoder", (smollm2.name,))
    found += [
        Case("smollm2-token", partial(_decoding, smollm2), PEERS, smollm2, precompile, True),
        _model_case("float32", Exported("resnet50", settings.exporter), 1, "float32"),
    ]
    found += [
        token_case("llama-1b", tokens.LLAMA_1B, context, packing)
        for packing in (None, "int4")
        for context in (128, 8192)
    ]
    kernels = {
        "add-100": _round_trip,
        "attention-1500": partial(_attention, 1500),
        "attention-4096": partial(_attention, 4096),
        "matmul-1500x768x768": partial(_product, 1500, 768, 768, "float16", SHORT_REPEATS),
        "linear-1500x768x768": partial(_linear, 1500, 768, 768),
        "matmul-float16": partial(_product, 4096, 4096, 4096, "float16", REPEATS),
        "matmul-float32": partial(_product, 4096, 4096, 4096, "float32", REPEATS),
        "chain": partial(_streaming, formulas.chain, [LARGE, LARGE]),
        "softmax": partial(_streaming, partial(formulas.softmax, axis=-1), [LARGE]),
        "layernorm": partial(_streaming, formulas.layer_norm, [LARGE, LARGE[1:], LARGE[1:]]),
    }
    importing = partial(_precompile, "start", ())
    found += [Case(name, work, PEERS, precompile=importing) for name, work in kernels.items()]
    return found + training.cases(32, {GRAPH: "cuda_graph"})


def peaks(settings: Settings) -> dict[str, tuple[Runner, float]]:
    return _pytorch().gpu_peaks(settings) if settings.wants(GRAPH) else {}
