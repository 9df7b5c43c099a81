"""Runs PyTorch's own operator samples through the backend, against eager PyTorch.

    python tests/pytorch/op_samples.py [--device cpu] [--dtype float32] [--samples N] [NAME ...]

It prints each operator with a sample that is not right, then the totals, and fails if any is wrong.
"""

import argparse
import warnings
from collections import Counter

import torch
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import dmlx
from dmlx._torch.backend import compile_graph
from dmlx._torch.decompositions import whole_resizing

UNINITIALISED = ("empty", "new_empty")


def outcome(op, sample, device):
    """Whether it is right, wrong or refused, or why there is nothing to compare; and a message."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    tensors = [leaves[i] for i in places]

    def function(*given):
        filled = dict(zip(places, given, strict=True))
        x, args, kwargs = structure.unflatten([filled.get(i, x) for i, x in enumerate(leaves)])
        return pytree.tree_leaves(op.op(x, *args, **kwargs))

    context = TracingContext(FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True))
    try:
        fakes = [context.fake_mode.from_tensor(x, static_shapes=True) for x in tensors]
        with tracing(context), whole_resizing():
            traced = make_fx(function, tracing_mode="fake")(*fakes)
        expected = function(*tensors)
    except Exception as error:
        return "untraceable", str(error)
    if op.name.startswith(UNINITIALISED) or any(
        torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        and "attention" not in str(node.target)
        for node in traced.graph.nodes
    ):
        return "random", ""
    try:
        with tracing(context):
            compiled = compile_graph(traced, fakes, options={"device": device})
        results = compiled(*tensors)
    except Exception as error:
        return "refused", f"{type(error).__name__}: {error}"
    try:
        torch.testing.assert_close(list(results), expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    except AssertionError as error:
        return "wrong", f"{sample.summary()} {error}"
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="operators to run (default: all)")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dtype", default="float32", type=lambda name: getattr(torch, name))
    parser.add_argument("--samples", type=int, help="at most so many of each, evenly spread")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    device, totals = dmlx.Device(options.device), Counter()
    for op in op_db:
        if options.names and op.name not in options.names:
            continue
        if options.dtype not in op.supported_dtypes("cpu"):
            continue
        torch.manual_seed(0)
        samples = list(op.sample_inputs("cpu", options.dtype))
        count = min(options.samples or len(samples), len(samples))
        chosen = [samples[(2 * i + 1) * len(samples) // (2 * count)] for i in range(count)]
        outcomes = [outcome(op, sample, device) for sample in chosen]
        totals.update(kind for kind, _ in outcomes)
        for kind, message in dict(outcomes).items():
            if kind in ("wrong", "refused"):
                print(kind, op.full_name, " ".join(message.split())[:400], flush=True)
    print(dict(totals))
    raise SystemExit(totals["wrong"] > 0)


if __name__ == "__main__":
    main()
