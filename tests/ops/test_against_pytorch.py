"""The references mean what PyTorch means: each `nn` line gives the same result with it."""

import numpy as np
import pytest

from . import (
    references,
    test_elementwise,
    test_indexing,
    test_layers,
    test_movement,
    test_properties,
    test_special_values,
    test_windows,
)
from .cases import Case, in_float64
from .comparison import assert_matches

MODULES = [
    test_elementwise,
    test_indexing,
    test_layers,
    test_movement,
    test_properties,
    test_special_values,
    test_windows,
]
TABLES = [table for module in MODULES for table in vars(module).values() if isinstance(table, list)]
CASES = [
    case
    for table in TABLES
    for case in table
    if isinstance(case, Case)
    and case.torch
    and "nn." in case.source
    and "rotary" not in case.source
]


class PyTorch:
    """`torch.nn.functional` and `torch`, on NumPy arrays."""

    def __init__(self):
        import torch

        self.torch = torch

    def __getattr__(self, name):
        torch = self.torch
        if name in ("rnn", "gru", "lstm"):
            function = self._layer(name.upper())
        else:
            function = getattr(torch.nn.functional, name, None) or getattr(torch, name)

        def call(*arguments, **options):
            arguments, options = torch.utils._pytree.tree_map_only(
                np.ndarray, lambda x: torch.from_numpy(x.copy()), (arguments, options)
            )
            result = function(*arguments, **options)
            return torch.utils._pytree.tree_map(lambda x: x.detach().numpy(), result)

        return call

    def _layer(self, name):
        tree_map = self.torch.utils._pytree.tree_map

        def layer(x, *weights, hx=None, **options):
            module = getattr(self.torch.nn, name)(
                x.shape[2], weights[1].shape[1], **options
            ).double()
            module.load_state_dict(dict(zip(module.state_dict(), weights, strict=True)))
            y, state = module(x, None if hx is None else tree_map(lambda s: s[None], hx))
            return y, tree_map(lambda s: s[0], state)

        return layer


@pytest.mark.models
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("case", CASES, ids=str)
def test_reference_matches_pytorch(case):
    arrays = in_float64(case.arrays())
    with np.errstate(all="ignore"):
        ours, theirs = case.evaluate(references, arrays), case.evaluate(PyTorch(), arrays)
    for actual, expected in zip(ours, theirs, strict=True):
        assert_matches(np.asarray(actual), expected, ulps=2**22, floor=1, title=str(case))
