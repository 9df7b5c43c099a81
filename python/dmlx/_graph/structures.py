"""Arrays inside nested tuples, lists and dicts, as a traced function takes and returns them."""

from collections.abc import Callable, Iterable
from typing import Any

from .graph import Expression
from .sizes import Size


def is_array(value: object) -> bool:
    if isinstance(value, list):
        return bool(value) and all(
            isinstance(item, int | float) or (isinstance(item, list) and is_array(item))
            for item in value
        )
    return not isinstance(value, type | Size) and (
        hasattr(value, "__array__")
        or hasattr(value, "__dlpack__")
        or isinstance(value, Expression | memoryview)
    )


def map_leaves(value: Any, function: Callable[[Any], Any], *, as_jax: bool = False) -> Any:
    """Rebuilds nested tuples, lists and dicts around new leaves.

    With `as_jax`, dicts are sorted, and a list of numbers is that many leaves and not one array.
    """
    if isinstance(value, dict):
        keys = sorted(value, key=repr) if as_jax else value
        return {key: map_leaves(value[key], function, as_jax=as_jax) for key in keys}
    if isinstance(value, tuple | list) and (as_jax or not is_array(value)):
        items = [map_leaves(item, function, as_jax=as_jax) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return function(value)


def flattened(value: Any) -> tuple[list[Any], Any]:
    """The leaves but for None, and a nesting for `nested_as` that compares with others."""
    leaves: list[Any] = []

    def take(leaf: Any) -> str | None:
        if leaf is None:
            return None
        leaves.append(leaf)
        return "*"

    return leaves, map_leaves(value, take, as_jax=True)


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(value, leaves.append)
    return leaves


def nested_as(structure: Any, leaves: Iterable[Any]) -> Any:
    """`structure`, with the next of `leaves` in the place of each of its own that is not None."""
    remaining = iter(leaves)
    return map_leaves(structure, lambda leaf: None if leaf is None else next(remaining))
