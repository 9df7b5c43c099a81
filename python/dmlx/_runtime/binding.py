"""Programs recorded over Tensors, alone and in sequence."""

import operator
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from .. import _core
from .._errors import ArgumentError
from .device import Tensor
from .progress import compile_progress


class BindingTable(Mapping[str, Tensor]):
    """A program over particular Tensors, made by `Program.bind`.

    It maps the name of each input, output and kept intermediate to its Tensor. An output whose size
    data decides gets a new Tensor when that size changes, unless the caller supplied its Tensor.
    """

    def __init__(
        self,
        program: _core.Program,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        replaceable: Collection[str] = (),
    ) -> None:
        self._program = program
        self._tensors = {**inputs, **outputs}
        self._inputs = [tensor._core for tensor in inputs.values()]
        self._outputs, self._replaceable = list(outputs), replaceable
        # The host has a part in a staged program, so its runs cannot be recorded.
        self._core: _core.BindingTable | None = None
        if not program.is_staged:
            with compile_progress() as report:
                call = _core.Call(program, self._inputs, report)
            self._core = _core.BindingTable(call, [tensor._core for tensor in outputs.values()])
        self._alone = _recorded([self])

    def run(self, times: int = 1) -> None:
        """Runs the program `times` over, and waits for it."""
        if self._alone is not None:
            return self._alone.run(operator.index(times))
        for _ in _turns(times):
            call = _core.Call(self._program, self._inputs)
            for name, shape in zip(self._outputs, call.shapes, strict=True):
                old = self._tensors[name]
                if name in self._replaceable and old.shape != tuple(shape):
                    self._tensors[name] = old.device.empty(shape, old.dtype)
            call.finish([self._tensors[name]._core for name in self._outputs])

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise KeyError(f"{name!r} is not among {list(self._tensors)}")
        return self._tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        return f"<dmlx.BindingTable of {list(self._tensors)}>"


def _recorded(tables: Sequence[BindingTable]) -> _core.Pipeline | None:
    cores = [table._core for table in tables if table._core is not None]
    return _core.Pipeline(cores) if len(cores) == len(tables) else None


def _turns(times: int) -> range:
    if times < 0:
        raise ArgumentError(f"times must be 0 or more, got {times}")
    return range(times)


class Pipeline:
    """BindingTables of one device that run in order, with no trip to the host between them."""

    def __init__(self, tables: Iterable[BindingTable]) -> None:
        self._tables = tuple(tables)
        if isinstance(tables, BindingTable) or not all(
            isinstance(table, BindingTable) for table in self._tables
        ):
            raise ArgumentError("a Pipeline takes a list of the tables that Program.bind gives")
        self._core = _recorded(self._tables)

    def run(self, times: int = 1, *, which: int | None = None) -> None:
        """Runs every table in order, or only the one at index `which`, `times` over, and waits."""
        if which is None and self._core is not None:
            self._core.run(operator.index(times))
        elif which is None:
            for _ in _turns(times):
                for table in self._tables:
                    table.run()
        elif -len(self) <= which < len(self):
            self._tables[which].run(times)
        else:
            raise ArgumentError(f"which is {which}, but the pipeline has {len(self)} table(s)")

    def __getitem__(self, index: int) -> BindingTable:
        return self._tables[index]

    def __len__(self) -> int:
        return len(self._tables)

    def __repr__(self) -> str:
        return f"<dmlx.Pipeline of {len(self)} tables>"
