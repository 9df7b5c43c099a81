"""The backend of `torch.compile`, which finds it by the package's entry point."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from .._errors import ArgumentError
from .._runtime.device import as_device
from .._runtime.recipe import Options
from .decompositions import decompositions, whole_resizing
from .graph_model import GraphModel

_DEFAULTS: dict[str, Any] = {"device": None, **vars(Options())}


def compile_graph(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Of PyTorch's modes, those that ask for autotuning turn `tune` on."""
    chosen: dict[str, Any] = {**_DEFAULTS, "tune": "autotune" in (mode or ""), **(options or {})}
    if unknown := sorted(chosen.keys() - _DEFAULTS.keys()):
        raise ArgumentError(f"dmlx has no options {unknown}; it has {list(_DEFAULTS)}")
    device = as_device(chosen.pop("device"))
    settings = Options(**chosen)

    def compiled(graph: GraphModule, parameters: Sequence[int]) -> Callable[..., Any]:
        model = GraphModel(graph, parameters, device, settings, as_traced=True)

        def run(arguments: list[Any]) -> list[Any]:
            return model._run_flat(arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    with whole_resizing():
        return aot_autograd(
            inference_compiler=lambda graph, _: compiled(graph, _steady_inputs()),
            fw_compiler=lambda graph, _: compiled(graph, ()),
            partition_fn=_partition,
            decompositions=decompositions(),
        )(module, example_inputs)


def _partition(joint: GraphModule, *arguments: Any, **options: Any) -> Any:
    """Attention's pullback needs only the inputs, so its statistics are not computed or saved."""
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    for node in joint.graph.find_nodes(op="call_function", target=backward):
        node.update_arg(5, node.args[4])
    joint.graph.eliminate_dead_code()
    return default_partition(joint, *arguments, **options)


def _steady_inputs() -> list[int]:
    """The parameters and buffers of the graph being compiled, less those that it updates."""
    traced = TracingContext.get().fw_metadata
    assert traced is not None
    return sorted(set(traced.static_input_indices) - set(traced.mutated_inp_runtime_indices))
