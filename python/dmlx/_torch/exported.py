"""Model: an ExportedProgram, called like the module that it came from."""

from __future__ import annotations

import copy
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._export.utils import _check_input_constraints_for_graph
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from .._errors import ArgumentError, CallError, DTypeError, ShapeError
from .._runtime.arrays import as_array, convert
from .._runtime.device import Device
from .._runtime.profile import Profile
from .._runtime.program import Program
from .._runtime.recipe import Options
from .decompositions import for_export, whole_recurrence
from .graph_model import GraphModel
from .tensors import numpy_type, to_array, to_tensor

_MOST_CHECKED = 1024
_STATE = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def export(module: torch.nn.Module, examples: Any, dynamic_shapes: Any) -> ExportedProgram:
    if not isinstance(module, torch.nn.Module):
        raise DTypeError(f"from_torch takes a Module or an ExportedProgram, not {module!r}")
    if examples is None:
        raise ArgumentError("a Module needs example_inputs: a tensor, a tuple or a dict by name")
    examples = pytree.tree_map_only(np.ndarray, lambda x: to_tensor(x.copy()), examples)
    if isinstance(examples, Mapping):
        positional, named = (), dict(examples)
    else:
        positional, named = (
            tuple(examples) if isinstance(examples, tuple | list) else (examples,),
            {},
        )
    with torch.no_grad(), whole_recurrence():
        return torch.export.export(module, positional, named, dynamic_shapes=dynamic_shapes)


class Model(GraphModel):
    """A PyTorch model for one device, made by `dmlx.from_torch`. Threads may share it."""

    def __init__(
        self,
        program: ExportedProgram,
        owner: torch.nn.Module | None,
        device: Device | str | None,
        options: Options,
    ) -> None:
        state = {**program.state_dict, **program.constants}
        self._source = program
        self._guards = getattr(program.module(), "_guards_fn", None)
        with warnings.catch_warnings(), whole_recurrence():
            # PyTorch warns of its own use of a deprecated class.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            self._program = program = program.run_decompositions(for_export())
        state = {**program.state_dict, **program.constants} | state
        inputs, outputs = program.graph_signature.input_specs, program.graph_signature.output_specs
        self._given = [i for i, x in enumerate(inputs) if x.kind == InputKind.USER_INPUT]
        parts = {} if owner is None else dict(owner.named_modules(remove_duplicate=False))
        self._state = {
            i: _holder(x.target, parts, state) for i, x in enumerate(inputs) if x.kind in _STATE
        }
        self._holders = {inputs[i].target: held for i, held in self._state.items()}
        places = {x.target or x.arg.name: i for i, x in enumerate(inputs)}
        self._returned = [i for i, x in enumerate(outputs) if x.kind == OutputKind.USER_OUTPUT]
        self._updates = {
            i: places[str(x.target)]
            for i, x in enumerate(outputs)
            if x.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN)
        }
        self._inputs_nesting, self._outputs_nesting = program.call_spec  # slow to ask for
        positional, named = self._inputs_nesting.children()
        is_flat = all(x.is_leaf() for x in (*positional.children(), *named.children()))
        self._flat_call = (positional.num_children, set(named.context)) if is_flat else None
        self._keywords = named.context
        self._checked: set[tuple[Any, ...]] = set()
        steady = sorted(self._state.keys() - self._updates.values())
        super().__init__(program.graph_module, steady, device, options, as_traced=False)

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Takes and gives what the module does. If no input is a torch tensor, it gives arrays."""
        arguments, leaves = self._arguments(inputs, named)
        results = self._run_flat(arguments)
        for result, position in self._updates.items():
            if position in self._state:
                arguments[position].detach().copy_(results[result])
            elif isinstance(given := leaves[self._given.index(position)], torch.Tensor):
                given.detach().copy_(results[result])
            elif isinstance(given, np.ndarray):
                given[...] = to_array(results[result])
        returned = [results[i] for i in self._returned]
        if leaves and not any(isinstance(leaf, torch.Tensor) for leaf in leaves):
            returned = [to_array(x) if isinstance(x, torch.Tensor) else x for x in returned]
        return pytree.tree_unflatten(returned, self._outputs_nesting)

    def specialize(self, /, *inputs: Any, **named: Any) -> Program:
        """A Program for the shapes of these inputs alone, and for the parameters as they are now.

        It is flat: see its `inputs`. The new values of whatever the module updates come first among
        its outputs.
        """
        request = self._request(self._arguments(inputs, named)[0], fixed=True)
        return self._serve(request, lambda found: found.program._as_for(request.inputs))

    def profile(self, /, *inputs: Any, **named: Any) -> Profile:
        """Runs once to warm up, and once more timing each fused step."""
        request = self._request(self._arguments(inputs, named)[0])
        return self._serve(request, lambda found: found.program._profile(request.inputs))

    def __reduce__(self) -> Any:
        """It takes the parameters as they are now to the receiver's default device."""
        program = copy.copy(self._source)
        now = {name: members[key] for name, (members, key) in self._holders.items()}
        program._state_dict = {name: now.get(name, x) for name, x in program.state_dict.items()}
        program._constants = {name: now.get(name, x) for name, x in program.constants.items()}
        torch.export.save(program, file := io.BytesIO())
        return _loaded, (file.getvalue(), self._options)

    def __copy__(self) -> Model:
        return self

    def __deepcopy__(self, memo: object) -> Model:
        return self

    def _arguments(
        self, inputs: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[list[Any], list[Any]]:
        """One for each placeholder, and the leaves of what the user gave."""
        leaves = self._leaves(inputs, named)
        arguments: list[Any] = [None] * len(self._placeholders)
        for i, (members, key) in self._state.items():
            arguments[i] = members[key]
        for i, leaf in zip(self._given, leaves, strict=True):
            arguments[i] = _as_traced(leaf, self._placeholders[i])
        self._check([arguments[i] for i in self._given])
        return arguments, leaves

    def _leaves(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        ordered = {name: named[name] for name in (*self._keywords, *named) if name in named}
        # A large model leaves the caches cold, and pytree then takes 0.2 ms.
        if (len(inputs), set(named)) == self._flat_call:
            leaves = [*inputs, *ordered.values()]
            if all(isinstance(leaf, (torch.Tensor, np.ndarray)) for leaf in leaves):
                return leaves
        found, structure = pytree.tree_flatten((tuple(inputs), ordered))
        if structure != self._inputs_nesting:
            wanted, got = map(pytree.treespec_pprint, (self._inputs_nesting, structure))
            raise CallError(f"the arguments must be nested as in the example, {wanted}, not {got}")
        return list(found)

    def _check(self, given: list[Any]) -> None:
        """Tracing took branches for the example's sizes and constants. PyTorch knows which."""
        summary = tuple([x.shape if isinstance(x, torch.Tensor) else repr(x) for x in given])
        if summary in self._checked:
            return
        nodes = [self._placeholders[i] for i in self._given]
        nested = pytree.tree_unflatten(given, self._inputs_nesting)
        try:
            with_paths = pytree.tree_flatten_with_path(nested)[0]
            _check_input_constraints_for_graph(nodes, with_paths, self._program.range_constraints)
            if self._guards is not None:
                self._guards(*given)
        except (RuntimeError, AssertionError) as error:
            raise ShapeError(f"the model was not exported for these inputs: {error}") from None
        if len(self._checked) > _MOST_CHECKED:
            self._checked.clear()
        self._checked.add(summary)


def _loaded(saved: bytes, options: Options) -> Model:
    return Model(torch.export.load(io.BytesIO(saved)), None, None, options)


def _holder(name: Any, parts: Mapping[str, Any], state: Mapping[str, Any]) -> tuple[Any, str]:
    """A dict and a key in it: the module's if there is one, as it may be given new Parameters."""
    path, _, last = name.rpartition(".")
    if (part := parts.get(path)) is not None:
        for members in (part._parameters, part._buffers, vars(part)):
            if last in members:
                return members, last
    return state, name


def _as_traced(value: Any, node: torch.fx.Node) -> Any:
    example = node.meta.get("val")
    if not isinstance(example, torch.Tensor):
        return value
    if isinstance(value, torch.Tensor):
        if not value.is_cpu:
            raise ArgumentError(f"{node.name!r} must be on the CPU, not on {value.device}")
        if value.dtype == example.dtype:
            return value
        value = to_array(value)
    if example.is_complex():
        return torch.tensor(np.asarray(value), dtype=example.dtype)
    array = convert(as_array(value, node.name), numpy_type(example.dtype), node.name)
    return to_tensor(np.require(array, requirements="W"))
