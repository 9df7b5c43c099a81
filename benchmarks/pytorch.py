"""PyTorch as Runners: eager, replayed as a CUDA graph, and compiled."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
import torch
from torch import nn

from . import tokens
from .architectures import llama
from .cache import Exported
from .case import Runner, Settings
from .engines import DECODER_CONTEXT, decoding, dmlx_device

WARM_UP_CALLS = 3
PREPARING_THREADS = 2

torch.set_grad_enabled(False)
torch.backends.cudnn.benchmark = True
torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cudnn.allow_tf32 = False


def on_host(function: Callable, arrays: Sequence[np.ndarray]) -> Runner:
    tensors = [torch.from_numpy(array) for array in arrays]
    return Runner(lambda: function(torch, *tensors).numpy())


def start(device: str) -> None:
    torch.zeros(1, device=device)


def eager(settings: Settings, function: Callable, arrays: Sequence[np.ndarray]) -> Runner:
    tensors = [torch.from_numpy(array) for array in arrays]
    return Runner(lambda: function(*tensors).numpy())


def compiled(settings: Settings, function: Callable, arrays: Sequence[np.ndarray]) -> Runner:
    return eager(settings, torch.compile(function, dynamic=False), arrays)


def through_dmlx(settings: Settings, function: Callable, arrays: Sequence[np.ndarray]) -> Runner:
    options = {"device": dmlx_device(settings), "tune": settings.tune}
    fast = torch.compile(function, backend="dmlx", dynamic=False, options=options)
    return eager(settings, fast, arrays)


def from_torch(settings: Settings, module: nn.Module, arrays: Sequence[np.ndarray]) -> Runner:
    import dmlx

    model = dmlx.from_torch(module, tuple(arrays), dmlx_device(settings), tune=settings.tune)
    return eager(settings, model, arrays)


class _Replay:
    """`function` over fixed tensors, as a CUDA graph. Other devices have none, and call it."""

    def __init__(self, function: Callable, inputs: Sequence[torch.Tensor]) -> None:
        # The graph holds the addresses of the inputs and the weights, but does not keep them alive.
        self._function, self._inputs = function, inputs
        self._graph = None
        self.wait = torch.get_device_module(inputs[0].device).synchronize
        if inputs[0].is_cuda:
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(WARM_UP_CALLS):
                    function(*inputs)
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=stream):
                self._output = function(*inputs)
            self.wait = torch.cuda.current_stream().synchronize

    def start(self) -> torch.Tensor:
        if self._graph is None:
            return self._function(*self._inputs)
        self._graph.replay()
        return self._output

    def on_device(self, repeats: int = 1) -> Runner:
        def call() -> torch.Tensor:
            output = self.start()
            self.wait()
            return output

        return Runner(call, lambda: call().cpu().numpy(), repeats)


def cuda_graph(settings: Settings, function: Callable, arrays: Sequence[np.ndarray]) -> Runner:
    """Each call copies the arrays as they are now, and gives a new one, through pinned memory."""
    hosts = [torch.from_numpy(array) for array in arrays]
    inputs = [host.to(settings.torch_device, copy=True) for host in hosts]
    staging = [torch.empty_like(x, device="cpu", pin_memory=x.is_cuda) for x in inputs]
    replay = _Replay(function, inputs)

    def call() -> np.ndarray:
        for tensor, pinned, host in zip(inputs, staging, hosts, strict=True):
            tensor.copy_(pinned.copy_(host), non_blocking=True)
        output = replay.start().to("cpu", non_blocking=True)  # from PyTorch's pool of pinned memory
        replay.wait()
        return output.numpy()

    return Runner(call, on_device=replay.on_device())


def kernel(
    settings: Settings, function: Callable, arrays: Sequence[np.ndarray], repeats: int
) -> Runner:
    def repeated(*tensors: torch.Tensor) -> torch.Tensor:
        for _ in range(repeats):
            result = function(torch, *tensors)
        return result

    inputs = [torch.from_numpy(array).to(settings.torch_device) for array in arrays]
    return _Replay(repeated, inputs).on_device(repeats)


class _CompiledError(Exception):
    """Ends a call that was made only to compile."""


def _compile_ahead(function: Callable, inputs: Sequence[torch.Tensor]) -> Callable:
    """`torch.compile`, short of the first run, in which Inductor times and chooses its kernels."""
    is_ready = False

    def backend(graph: torch.fx.GraphModule, examples: list) -> Callable:
        run = torch._inductor.compile(graph, examples)

        def guarded(*arguments: object) -> object:
            if not is_ready:
                raise _CompiledError
            return run(*arguments)

        return guarded

    torch.compiler.reset()
    fast = torch.compile(function, backend=backend, dynamic=False, fullgraph=True)
    with contextlib.suppress(_CompiledError):
        fast(*inputs)
    is_ready = True
    return fast


def _remembered(function: Callable) -> Callable:
    """Keeps the last result, or the last error: a compile that fails is slow too."""
    with_outcome = functools.lru_cache(maxsize=1)(lambda *given: _outcome(function, given))
    return lambda *given: with_outcome(*given).result()


def _outcome(function: Callable, arguments: tuple) -> Future:
    outcome = Future()
    try:
        outcome.set_result(function(*arguments))
    except Exception as error:
        outcome.set_exception(error)
    except KeyboardInterrupt:
        outcome.set_exception(TimeoutError("it was not compiled in time"))
    return outcome


@contextlib.contextmanager
def few_threads() -> Iterator[None]:
    """For preparation. Where many processes each spin on every core, all of them crawl."""
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, PREPARING_THREADS))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@few_threads()
def built(name: str) -> nn.Module:
    from .models import build  # transformers takes seconds to import

    return build(name)


@few_threads()
def fold_batch_norms(model: nn.Module) -> None:
    """Into the convolutions whose results they read, as one run of the model shows."""
    norms = {norm: name for name, norm in model.named_modules() if type(norm) is nn.BatchNorm2d}
    if not norms:
        return
    makers, pairs = {}, {}

    def note(module: nn.Module, inputs: tuple, output: torch.Tensor) -> None:
        if isinstance(module, nn.Conv2d):
            makers[output] = module
        elif module in norms and inputs[0] in makers:
            pairs[module] = makers[inputs[0]]

    with nn.modules.module.register_module_forward_hook(note):
        model(**model.sample(1))
    for norm, convolution in pairs.items():
        folded = nn.utils.fuse_conv_bn_eval(convolution, norm)
        convolution.weight, convolution.bias = folded.weight, folded.bias
        model.set_submodule(norms[norm], nn.Identity())


def without_mask(inputs: dict[str, Any]) -> list[Any]:
    """The mask is all ones, and would keep PyTorch from flash attention."""
    return [value for name, value in inputs.items() if name != "attention_mask"]


class _Tuned(nn.Module):
    def __init__(self, model: nn.Module, device: str, dtype: torch.dtype) -> None:
        super().__init__()
        fold_batch_norms(model)
        self.dtype = dtype
        # cuDNN's float32 kernels, without TF32, are for channels-first.
        self.layout = torch.channels_last if dtype == torch.float16 else torch.contiguous_format
        self.model = model.to(device, dtype, memory_format=self.layout)

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        inputs = [
            x.to(self.dtype, memory_format=self.layout if x.ndim == 4 else torch.preserve_format)
            if x.is_floating_point()
            else x
            for x in inputs
        ]
        return self.model(*inputs).to(torch.float32, memory_format=torch.contiguous_format)


@functools.lru_cache(maxsize=1)
def tuned_model(device: str, name: str, precision: str) -> _Tuned:
    """The named model as one would deploy it, taking and giving the same types as dmlx."""
    return _Tuned(built(name), device, getattr(torch, precision))


@_remembered
def compiled_model(device: str, name: str, precision: str, batch: int) -> Callable:
    tuned = tuned_model(device, name, precision)
    return _compile_ahead(tuned, [x.to(device) for x in without_mask(tuned.model.sample(batch))])


@functools.lru_cache(maxsize=1)
def _decoder_step(device: str, name: str) -> llama.Step:
    model = built(name).model.to(device, torch.float16)
    return llama.Step(model.config.to_dict(), model.state_dict(), DECODER_CONTEXT)


@_remembered
def compiled_decoder(device: str, name: str) -> Callable:
    pair = torch.zeros(2, dtype=torch.int64, device=device)
    return _compile_ahead(_decoder_step(device, name), [pair])


def replayed_decoder(settings: Settings, exported: Exported, compiles: bool) -> Runner:
    peer = (settings.torch_device, exported.name)
    model, pair = _decoder_step(*peer), np.zeros(2, np.int64)
    runner = cuda_graph(settings, compiled_decoder(*peer) if compiles else model, [pair])

    def step(token: int, position: int) -> int:
        pair[:] = token, position
        return runner.call().item()

    return decoding(step, lambda: model.logits.float().cpu().numpy(), exported)


@_remembered
def compiled_token(device: str, shape: tokens.Shape, context: int) -> tuple[llama.Step, Callable]:
    arrays = tokens.weights(shape, np.float16).items()
    weights = {name: torch.from_numpy(array).to(device) for name, array in arrays}
    step = llama.Step(vars(shape), weights, context)
    caches = torch.from_numpy(tokens.caches(shape, context))
    for keys, values, pair in zip(step.keys, step.values, caches, strict=True):
        keys[0], values[0] = pair
    return step, _compile_ahead(step, [torch.zeros(2, dtype=torch.int64, device=device)])


def replayed_token(settings: Settings, shape: tokens.Shape, context: int) -> Runner:
    step, function = compiled_token(settings.torch_device, shape, context)
    call = cuda_graph(settings, function, [np.array([tokens.TOKEN, context - 1])]).call

    def answer() -> np.ndarray:
        call()
        return step.logits.float().cpu().numpy()

    return Runner(call, answer)


def gpu_peaks(settings: Settings) -> dict[str, tuple[Runner, float]]:
    """Work that shows what the card can do, with its FLOPs or bytes."""
    size, repeats = 8192, 5
    matrix = np.random.default_rng(0).random((size, size), np.float32) - 0.5

    def product(dtype: type) -> Runner:
        return kernel(settings, lambda _, a: a @ a, [matrix.astype(dtype)], repeats)

    duplicate = kernel(settings, lambda _, a: a.clone(), [matrix], 4 * repeats)
    return {
        "float16": (product(np.float16), 2 * size**3),
        "float32": (product(np.float32), 2 * size**3),
        "copy": (duplicate, 2 * matrix.nbytes),
    }
