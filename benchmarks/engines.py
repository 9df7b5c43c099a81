"""dmlx, ONNX Runtime and OpenVINO as Runners. Each is imported only when it is asked for."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .cache import Exported
from .case import Runner, Settings

Arrays = dict[str, np.ndarray]

DECODER_CONTEXT = 128


def dmlx_device(settings: Settings) -> Any:
    import dmlx

    threads = settings.threads if settings.device == "cpu" else None
    return dmlx.Device(settings.device, threads=threads)


def dmlx_program(settings: Settings, function: Callable, arrays: Sequence[np.ndarray]) -> Any:
    """Compiles `function(dmlx, *expressions)`; its inputs are x0, x1... and its output is y."""
    import dmlx

    graph = dmlx.Graph()
    inputs = [graph.input(f"x{i}", array.shape, array.dtype) for i, array in enumerate(arrays)]
    outputs = {"y": function(dmlx, *inputs)}
    return graph.compile(outputs, device=dmlx_device(settings), tune=settings.tune)


def dmlx_function(settings: Settings, function: Callable, arrays: Sequence[np.ndarray]) -> Runner:
    program = dmlx_program(settings, function, arrays)
    return Runner(lambda: program(*arrays), profile=lambda: program.profile(*arrays))


def dmlx_model(settings: Settings, path: Path, precision: str = "float32") -> Any:
    import dmlx

    device = dmlx_device(settings)
    return dmlx.from_onnx(path, device=device, precision=precision, tune=settings.tune)


def dmlx_onnx(settings: Settings, path: Path, inputs: Arrays, precision: str = "float32") -> Runner:
    model = dmlx_model(settings, path, precision)
    arrays = [inputs[name] for name in model.inputs]
    on_device = None if settings.device == "cpu" else dmlx_bound(model.specialize(*arrays), arrays)
    return Runner(
        lambda: model(*arrays), profile=lambda: model.profile(*arrays), on_device=on_device
    )


def dmlx_bound(program: Any, arrays: Sequence[np.ndarray], repeats: int = 1) -> Runner:
    """A program of one output, on device memory."""
    table = program.bind(dict(zip(program.inputs, arrays, strict=True)))
    [output] = program.outputs

    def answer() -> np.ndarray:
        table.run(repeats)
        return table[output].numpy()

    return Runner(lambda: table.run(repeats), answer, repeats, lambda: program.profile(*arrays))


def onnxruntime_session(settings: Settings, model: Path | bytes, **sizes: int) -> Any:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = settings.threads
    options.log_severity_level = 3
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def onnxruntime(settings: Settings, model: Path | bytes, inputs: Arrays) -> Runner:
    # dmlx compiles for the shapes it is given, so the peers are told them too.
    sizes = zip(("batch", "sequence"), next(iter(inputs.values())).shape, strict=False)
    session = onnxruntime_session(settings, model, **dict(sizes))
    return Runner(lambda: session.run(None, inputs)[0])


def openvino_model(settings: Settings, path: Path, inputs: Arrays | None = None) -> Any:
    import openvino as ov

    core = ov.Core()
    model = core.read_model(path)
    if inputs:
        model.reshape({name: list(array.shape) for name, array in inputs.items()})
    configuration = {
        "INFERENCE_NUM_THREADS": settings.threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # it would choose bfloat16 where the CPU has it
    }
    return core.compile_model(model, "CPU", configuration)


def openvino(settings: Settings, path: Path, inputs: Arrays) -> Runner:
    request = openvino_model(settings, path, inputs).create_infer_request()
    return Runner(lambda: request.infer(inputs, share_inputs=True)[0])


def decoding(
    step: Callable[[int, int], object],
    logits: Callable[[], np.ndarray],
    model: Exported,
    profile: Callable[[], object] | None = None,
) -> Runner:
    """Each call feeds one token by `step(token, position)`, starting over when the cache is full.

    The tokens are fixed, since random weights leave the likeliest token to rounding.
    """
    tokens = model.inputs(1)["input_ids"][0].tolist()
    feed = zip(itertools.cycle(tokens), itertools.cycle(range(DECODER_CONTEXT)), strict=True)

    def call() -> None:
        step(*next(feed))

    def answer() -> np.ndarray:
        for _ in tokens:
            call()
        return logits()

    return Runner(call, answer, profile=profile)


def dmlx_decoder(settings: Settings, model: Exported, precision: str = "float32") -> Runner:
    from examples.llama import Decoder, read_checkpoint

    decoder = Decoder(
        read_checkpoint(model.folder), DECODER_CONTEXT, dmlx_device(settings), precision
    )

    def profile() -> object:
        step, *caches = decoder.program.inputs.values()
        arrays = [np.zeros(x.shape, x.dtype) for x in caches]
        return decoder.program.profile(np.zeros((2, 1), step.dtype), *arrays)

    def step(token: int, position: int) -> None:
        decoder.read([token], position)

    return decoding(step, decoder.logits.numpy, model, profile)
