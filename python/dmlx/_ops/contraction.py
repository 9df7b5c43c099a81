"""Einstein summation, as a sequence of matrix products."""

from __future__ import annotations

import itertools
import math
import re
import string
from collections import Counter
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from .._errors import ArgumentError, ShapeError
from .._graph import Expression
from .._graph.sizes import agree, hint, is_fixed, same, stretched
from .._runtime.arrays import as_dtype
from . import reductions
from .building import broadcasted, integer, operator, permuted, promote, reshaped
from .products import matmul
from .views import diagonal

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TYPICAL_SIZE = 64  # stands for an unknown one, in choosing the order of the products
_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Term(NamedTuple):
    """A tensor and the label of each axis. The ellipsis stands for "-1", "-2", ... from its end."""

    x: Expression
    labels: list[str]

    def size(self, labels: list[str]) -> int:
        return math.prod([self.x.shape[self.labels.index(label)] for label in labels])

    def grouped(self, *groups: list[str]) -> Expression:
        """With one axis for each group of labels."""
        x = permuted(self.x, [self.labels.index(label) for group in groups for label in group])
        return reshaped(x, [self.size(group) for group in groups])


def _equation(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """Also takes NumPy's other form, in which each operand is followed by a list of numbers."""
    if arguments and isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), arguments[1:]

    def spelled(labels: Any) -> str:
        if not all(n is Ellipsis or 0 <= integer(n, "a label") < len(_LETTERS) for n in labels):
            raise ArgumentError(f"labels must be from 0 to {len(_LETTERS) - 1}, not {labels}")
        return "".join(["..." if label is Ellipsis else _LETTERS[label] for label in labels])

    inputs = ",".join(map(spelled, arguments[1::2]))
    if len(arguments) % 2:
        return f"{inputs}->{spelled(arguments[-1])}", arguments[:-1:2]
    return inputs, arguments[::2]


def _parsed(subscripts: str) -> tuple[str, bool, str]:
    match = _SUBSCRIPTS.fullmatch(subscripts)
    if match is None:
        raise ArgumentError(f"the subscripts {subscripts!r} may hold only letters and one '...'")
    return match[1], bool(match[2]), match[3]


def _term(x: Expression, subscripts: str) -> _Term:
    head, ellipsis, tail = _parsed(subscripts)
    spare = x.ndim - len(head) - len(tail)
    if spare < 0 or (spare and not ellipsis):
        raise ShapeError(f"the subscripts {subscripts!r} do not fit the shape {x.shape}")
    return _Term(x, [*head, *map(str, range(-spare, 0)), *tail])


def _output_labels(terms: list[_Term], subscripts: str | None) -> list[str]:
    counts = Counter(label for term in terms for label in term.labels)
    spare = sorted([label for label in counts if not label.isalpha()], key=int)
    if subscripts is None:
        return spare + sorted([label for label in counts if label.isalpha() and counts[label] == 1])
    head, ellipsis, tail = _parsed(subscripts)
    labels = [*head, *(spare if ellipsis else []), *tail]
    if len(set(labels)) != len(labels) or not set(labels) <= set(counts):
        raise ArgumentError(f"the output {subscripts!r} must hold distinct labels of the inputs")
    return labels


def _sizes(terms: list[_Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.setdefault(label, size)
            if labels.count(label) > 1:
                fits = agree(known, size)
            else:
                fits = not is_fixed(known, size) or known == size or 1 in (known, size)
            if not fits:
                name = repr(label) if label.isalpha() else "'...'"
                raise ShapeError(f"the label {name} has both size {known} and size {size}")
            sizes[label] = stretched(known, size)
    return sizes


def _simplified(term: _Term, sizes: dict[str, int]) -> _Term:
    """Without repeated labels, and without axes of size 1, which thereby broadcast."""
    kept = [axis for axis, size in enumerate(term.x.shape) if not same(size, 1)]
    labels = [term.labels[axis] for axis in kept]
    x = broadcasted(
        reshaped(term.x, [term.x.shape[axis] for axis in kept]), [sizes[a] for a in labels]
    )
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, second = [a for a, other in enumerate(labels) if other == label][:2]
            x = diagonal(x, 0, first, second)
            labels = [other for a, other in enumerate(labels) if a not in (first, second)] + [label]
    return _Term(x, labels)


def _summed(term: _Term, needed: set[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    labels = [label for label in term.labels if label in needed]
    return _Term(reductions.sum(term.x, axes, term.x.dtype) if axes else term.x, labels)


def _contracted(a: _Term, b: _Term, needed: set[str], sizes: dict[str, int]) -> _Term:
    a, b = _summed(a, needed | set(b.labels)), _summed(b, needed | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    separate = [[label] for label in batch]
    left, right = a.grouped(*separate, rows, inner), b.grouped(*separate, inner, columns)
    labels = batch + rows + columns
    product = matmul(left, right) if inner else left * right
    return _Term(reshaped(product, [sizes[label] for label in labels]), labels)


def _contract_cheapest_pair(terms: list[_Term], output: list[str], sizes: dict[str, int]) -> None:
    def needed(pair: tuple[int, int]) -> set[str]:
        return set(output).union(*[term.labels for i, term in enumerate(terms) if i not in pair])

    def result_size(pair: tuple[int, int]) -> int:
        labels = {label for i in pair for label in terms[i].labels} & needed(pair)
        return math.prod([hint(sizes[label]) or _TYPICAL_SIZE for label in labels])

    first, second = pair = min(itertools.combinations(range(len(terms)), 2), key=result_size)
    terms[first] = _contracted(terms[first], terms[second], needed(pair), sizes)
    del terms[second]


@operator
def einsum(*arguments: Any, dtype: DTypeLike | None = None, optimize: Any = True) -> Expression:
    """`einsum(subscripts, *operands)`: sums products over the labels that the output lacks.

    Pairs are always contracted smallest result first, so NumPy's `optimize` has no effect.

    >>> x = constant([[1, 2], [3, 4]])
    >>> run(dmlx.einsum("ij,kj->ik", x, x)), run(dmlx.einsum("ii", x))
    ([[5, 11], [11, 25]], 5)
    """
    equation, operands = _equation(arguments)
    inputs, arrow, result = equation.partition("->")
    if len(inputs.split(",")) != len(operands):
        raise ArgumentError(f"the equation {equation!r} does not have {len(operands)} operands")
    promoted = promote(*operands, dtype=None if dtype is None else as_dtype(dtype))
    terms = [_term(x, text) for x, text in zip(promoted, inputs.split(","), strict=True)]
    output, sizes = _output_labels(terms, result if arrow else None), _sizes(terms)
    terms = [_simplified(term, sizes) for term in terms]
    while len(terms) > 1:
        _contract_cheapest_pair(terms, output, sizes)
    term = _summed(terms[0], set(output))
    return term.grouped(*[[label] if label in term.labels else [] for label in output])
