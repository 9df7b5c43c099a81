"""Makes an Expression act as a NumPy array: its methods, NumPy's functions, and complex numbers."""

from .. import _ops
from .._graph.array_methods import FUNCTIONS
from .._ops.building import COMPLEX_RULES
from .._ops.complex_numbers import conjugate, imag, real
from .._ops.indexing import getitem
from . import complex_rules, protocol

COMPLEX_RULES.update(complex_rules.RULES)
FUNCTIONS.update(
    {name: getattr(_ops, name) for name in _ops.__all__},
    getitem=getitem,
    real=real,
    imag=imag,
    conjugate=conjugate,
    call=protocol.call,
    call_ufunc=protocol.call_ufunc,
    call_function=protocol.call_function,
)
