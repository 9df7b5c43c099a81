"""How a trace steps in between the user's code and an operator. `jit` makes the tracers."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, cast

from .._graph import Graph

Arguments = tuple[Any, ...]
Options = dict[str, Any]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Tracer:
    """An operand that takes over the operators which it is passed to."""

    __slots__ = ()

    def _call(self, operator: Callable[..., Any], args: Arguments, kwargs: Options) -> Any:
        raise NotImplementedError


class Scope(Protocol):
    """A traced function, or one of its branches or loop bodies. It takes over every operator."""

    graph: Graph

    def call(self, operator: Callable[..., Any], args: Arguments, kwargs: Options) -> Any: ...

    def call_with_bodies(
        self, control: Callable[..., Any], args: Arguments, kwargs: Options
    ) -> Any: ...


# Where the user's code is running. It is None outside a trace, and inside an operator.
scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


def with_bodies(control: _Function) -> _Function:
    """For a branch or a loop. In a trace, each function that it calls gets a scope of its own."""

    @functools.wraps(control)
    def named(*args: Any, **kwargs: Any) -> Any:
        if (current := scope.get()) is None:
            return control(*args, **kwargs)
        return current.call_with_bodies(control, args, kwargs)

    return cast(_Function, named)
