"""Programs recorded over Tensors, alone and in sequence."""

import operator
from collections.abc import Iterable, Iterator, Mapping

from . import _core
from ._device import Tensor
from ._errors import ArgumentError


class BindingTable(Mapping[str, Tensor]):
    """A program over particular Tensors, made by `Program.bind`.

    It maps the name of each input, output and kept intermediate to its Tensor.
    """

    def __init__(
        self, program: _core.Program, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
    ) -> None:
        self._tensors = {**inputs, **outputs}
        self._core = _core.BindingTable(
            program,
            [tensor._core for tensor in inputs.values()],
            [tensor._core for tensor in outputs.values()],
        )
        self._alone = _core.Pipeline([self._core])

    def run(self, times: int = 1) -> None:
        """Runs the program `times` over, and waits for it."""
        self._alone.run(operator.index(times))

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


class Pipeline:
    """BindingTables of one device that run in order, with no trip to the host between them."""

    def __init__(self, tables: Iterable[BindingTable]) -> None:
        self._tables = tuple(tables)
        if isinstance(tables, BindingTable) or not all(
            isinstance(table, BindingTable) for table in self._tables
        ):
            raise ArgumentError("a Pipeline takes a list of the tables that Program.bind gives")
        self._core = _core.Pipeline([table._core for table in self._tables])

    def run(self, times: int = 1, *, which: int | None = None) -> None:
        """Runs every table in order, or only the one at index `which`, `times` over, and waits."""
        if which is None:
            self._core.run(operator.index(times))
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
