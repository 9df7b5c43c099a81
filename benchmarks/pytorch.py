"""PyTorch as Runners: eager, replayed as a CUDA graph, and compiled."""

import copy
import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch

from .cache import Exported
from .case import Runner, Settings
from .engines import decoding, dmlx_device

WARM_UP_CALLS = 3

torch.set_grad_enabled(False)
torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False


def on_host(function: Callable, arrays: Sequence[np.ndarray]) -> Runner:
    tensors = [torch.from_numpy(array) for array in arrays]
    return Runner(lambda: function(torch, *tensors).numpy())


def on_device(
    settings: Settings, function: Callable, arrays: Sequence[np.ndarray], repeats: int
) -> Runner:
    device = torch.device(settings.torch_device)
    tensors = [torch.from_numpy(array).to(device) for array in arrays]

    def call() -> torch.Tensor:
        for _ in range(repeats):
            result = function(torch, *tensors)
        torch.get_device_module(device).synchronize()
        return result

    return Runner(call, lambda: call().cpu().numpy(), repeats)


def eager(settings: Settings, function: Callable, arrays: Sequence[np.ndarray]) -> Runner:
    def call() -> np.ndarray:
        tensors = [torch.from_numpy(array).to(settings.torch_device) for array in arrays]
        return function(*tensors).cpu().numpy()

    return Runner(call)


def compiled(settings: Settings, function: Callable, arrays: Sequence[np.ndarray]) -> Runner:
    torch.compiler.reset()  # or an earlier case's shapes would make this one dynamic
    runner = eager(settings, torch.compile(function, mode="reduce-overhead"), arrays)
    for _ in range(WARM_UP_CALLS):
        runner.call()
    return runner


def through_dmlx(settings: Settings, function: Callable, arrays: Sequence[np.ndarray]) -> Runner:
    options = {"device": dmlx_device(settings), "tune": settings.tune}
    return eager(settings, torch.compile(function, backend="dmlx", options=options), arrays)


def cuda_graph(settings: Settings, function: Callable, arrays: Sequence[np.ndarray]) -> Runner:
    hosts = [torch.from_numpy(array) for array in arrays]
    inputs = [host.to(settings.torch_device) for host in hosts]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(WARM_UP_CALLS):
            function(*inputs)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = function(*inputs)

    # The graph holds the weights' addresses, not the weights: `function` must stay alive.
    def call(_keep_alive: Callable = function) -> np.ndarray:
        for tensor, host in zip(inputs, hosts, strict=True):
            tensor.copy_(host)
        graph.replay()
        return output.cpu().numpy()

    return Runner(call)


@functools.cache
def _model(name: str) -> torch.nn.Module:
    from .models import build  # transformers takes seconds to import

    return build(name)


def full_precision(settings: Settings, name: str) -> Callable:
    return copy.deepcopy(_model(name)).to(settings.torch_device)


def half_precision(settings: Settings, name: str) -> Callable:
    """The named model in float16 and channels-last, taking and giving the same types as dmlx."""
    model = copy.deepcopy(_model(name))
    model.to(settings.torch_device, torch.float16, memory_format=torch.channels_last)

    def forward(x: torch.Tensor) -> torch.Tensor:
        if x.is_floating_point():
            x = x.to(torch.float16, memory_format=torch.channels_last)
        return model(x).float()

    return forward


def decoder(settings: Settings, exported: Exported, precision: str = "float32") -> Runner:
    model = copy.deepcopy(_model(exported.name).model)
    model.to(settings.torch_device, getattr(torch, precision))
    last = None

    def step(token: int, position: int) -> int:
        nonlocal last
        ids = torch.tensor([[token]], device=settings.torch_device)
        last = model(ids, past_key_values=last.past_key_values if position else None)
        return last.logits[0, -1].argmax().item()

    return decoding(step, lambda: last.logits[0, -1].float().cpu().numpy(), exported)


def gpu_peaks(settings: Settings) -> dict[str, tuple[Runner, float]]:
    """Work that shows what the card can do, with its FLOPs or bytes."""
    size, repeats = 8192, 5
    matrix = np.random.default_rng(0).random((size, size), np.float32) - 0.5

    def product(dtype: type) -> Runner:
        return on_device(settings, lambda _, a: a @ a, [matrix.astype(dtype)], repeats)

    duplicate = on_device(settings, lambda _, a: a.clone(), [matrix], 4 * repeats)
    return {
        "float16": (product(np.float16), 2 * size**3),
        "float32": (product(np.float32), 2 * size**3),
        "copy": (duplicate, 2 * matrix.nbytes),
    }
