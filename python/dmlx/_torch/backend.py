"""The backend of `torch.compile`, which finds it by the package's entry point."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import default_partition
from torch._guards import TracingContext
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from .._errors import ArgumentError
from .._runtime.device import as_device
from .._runtime.recipe import Options
from .decompositions import decompositions, whole_resizing
from .graph_model import GraphModel
from .registry import viewed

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

    staying: dict[int, str] = {}

    def partition(*arguments: Any, num_fwd_outputs: int, **options: Any) -> Any:
        graphs = _partition(*arguments, num_fwd_outputs=num_fwd_outputs, **options)
        if device.info.backend != "cpu":
            staying.update(_saved_tensors(graphs[0], graphs[1], num_fwd_outputs))
        return graphs

    def forward(graph: GraphModule, _: Any) -> Callable[..., Any]:
        outputs = dict(enumerate(map(str, graph.graph.output_node().args[0])))
        return compiled(graph, (), saves={i for i, _ in staying.items() & outputs.items()})

    def compiled(
        graph: GraphModule, parameters: Sequence[int], **saving: Any
    ) -> Callable[..., Any]:
        model = GraphModel(graph, parameters, device, settings, as_traced=True, **saving)

        def run(arguments: list[Any]) -> list[Any]:
            return model._run_flat(arguments)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    with whole_resizing():
        return aot_autograd(
            inference_compiler=lambda graph, _: compiled(graph, _steady_inputs()),
            fw_compiler=forward,
            bw_compiler=lambda graph, _: compiled(graph, (), takes_saved=bool(staying)),
            partition_fn=partition,
            decompositions=decompositions(),
        )(module, example_inputs)


def _partition(joint: GraphModule, *arguments: Any, **options: Any) -> Any:
    """Attention's pullback needs only the inputs, so its statistics are not computed or saved."""
    backward = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    for node in joint.graph.find_nodes(op="call_function", target=backward):
        node.update_arg(5, node.args[4])
    joint.graph.eliminate_dead_code()
    _save_draws(joint)
    return default_partition(joint, *arguments, **options)


def _save_draws(joint: GraphModule) -> None:
    """A checkpoint would replay them from PyTorch's generator. It counts attention among them."""
    for node in joint.graph.nodes:
        tags = getattr(node.target, "tags", ())
        if "recompute" in node.meta and torch.Tag.nondeterministic_seeded in tags:
            for each in (node, *[x for x in node.users if x.target is operator.getitem]):
                each.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _saved_tensors(forward: GraphModule, backward: GraphModule, first: int) -> dict[int, str]:
    """The places and names of the outputs whose values only the backward program reads."""
    gradients = backward.graph.output_node().args[0]
    passed_on = {viewed(x).name for x in gradients if isinstance(x, Node)}
    return {
        place: node.name
        for place, node in list(enumerate(forward.graph.output_node().args[0]))[first:]
        if isinstance(example := node.meta.get("val"), torch.Tensor)
        and not example.is_complex()
        and node.name not in passed_on
    }


def _steady_inputs() -> list[int]:
    """The parameters and buffers of the graph being compiled, less those that it updates."""
    traced = TracingContext.get().fw_metadata
    assert traced is not None
    return sorted(set(traced.static_input_indices) - set(traced.mutated_inp_runtime_indices))
