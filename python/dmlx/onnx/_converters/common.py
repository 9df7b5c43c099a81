"""Small helpers that converters of several subjects share."""

from collections.abc import Collection
from typing import Any

import numpy as np

from ..._errors import UnsupportedError
from ..._graph.sizes import Size
from .._registry import Operand


def ints(values: Any) -> list[int]:
    """An attribute, or an input whose value is known, as a list. A Size stays one."""
    items = np.array(values, object).ravel().tolist()
    return [value if isinstance(value, Size) else int(value) for value in items]


def one_of(attribute: str, value: object, choices: Collection[object]) -> None:
    """Refuses a value of an attribute that is not among `choices`."""
    if value not in choices:
        listed = ", ".join(map(str, choices))
        raise UnsupportedError(f"{attribute} is {value!r}, and dmlx implements only {listed}")


def at(x: Operand, axis: int, key: int | slice) -> Operand:
    """`x` indexed by `key` along `axis`."""
    return x[(*[slice(None)] * axis, key)]
