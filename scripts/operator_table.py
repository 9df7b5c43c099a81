"""Rewrites the table in docs/operators.md, by asking each backend about every operator and type.

It needs what the tests need: lavapipe or another Vulkan device, and the DirectML stand-in.
"""

import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import ml_dtypes
import numpy as np

import dmlx
from dmlx import _ops

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "operators.md"
MARKER = "<!-- The rest is written by scripts/operator_table.py. -->\n"
COLUMNS = {
    "cpu": "cpu",
    "vulkan": "vulkan",
    "directml 6_4": "directml:0",
    "directml 5_0": "directml:3",
}

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", np.dtype(ml_dtypes.bfloat16).name, "float32", "float64"]
TYPES = ["bool", *INTEGERS, *FLOATS]
GROUPS = {"all": TYPES, "numbers": INTEGERS + FLOATS, "integers": INTEGERS, "floats": FLOATS}

# Every size is 2. x1 to x5 are inputs of that rank and of the type in question; i1 and i2 are
# indices. An operator that is not listed takes x2 for each required argument.
ARGUMENTS = {
    "astype": "x2, 'float32'",
    "bitcast": "x2, f'uint{8 * x2.dtype.itemsize}'",
    "clip": "x2, x1, x1",
    "where": "i2 > 0, x2, x2.T",
    "threshold": "x2, 1, 0",
    "prelu": "x2, x1",
    "reshape broadcast_to tile": "x2, (2, 2)",
    "expand_dims repeat roll pad full_like split array_split": "x2, 1",
    "topk one_hot group_norm local_response_norm": "x2, 2",
    "swapaxes moveaxis": "x2, 0, 1",
    "broadcast_arrays": "x1, x2",
    "concatenate stack hstack vstack": "[x2, x2.T]",
    "as_strided": "x2, (3, 2), (1, 1)",
    "take take_along_axis gather_nd": "x2, i2",
    "gather": "x2, 0, i2",
    "embedding": "i2, x2",
    "index_copy index_add": "x2, 0, i1, x2.T",
    "scatter scatter_add": "x2, 0, i2, x2.T",
    "scatter_nd": "x2, i2, x1",
    "index_put": "x2, i1, x1",
    "update_slice": "x2, x2[1:], i1[0]",
    "einsum": "'ij,jk', x2, x2",
    "batch_norm": "x2, x1, x1",
    "instance_norm": "x3",
    "rotary_embedding": "x2, x1[:1], x1[1:]",
    "rnn": "x3, x2, x2",
    "gru": "x3, *[np.tile(x2, (3, 1))] * 2",
    "lstm": "x3, *[np.tile(x2, (4, 1))] * 2",
    "interpolate": "x4, 3, mode='bilinear'",
    "grid_sample conv_integer": "x4, x4",
    "affine_grid": "x3.repeat((1, 2), 2), (2, 1, 2, 2)",
    "unfold pixel_unshuffle": "x4, 2",
    "pixel_shuffle": "x4.reshape(4, 2, 2), 2",
    "fold": "x3, 2, (2, 1)",
    "quantize dequantize quantile percentile": "x2, 0.5",
    "searchsorted convolve correlate": "x1, x1[::-1]",
    "interp": "x2, x1, x1",
    "arange": "x1[0]",
    "compress extract": "i1 > 0, x2",
    "nms": "np.tile(x2, 2), x1, 0.5",
    "cond": "i1[0] > 0, lambda v: v, lambda v: v.T, x2",
    "while_loop": "lambda s: s[0] < 5, lambda s: (s[0] + 1, s[1].T), (i1[0], x2)",
    "scan": "lambda state, x: (x, state), x1, x2",
    "bincount": "x1, None, 3",
}
for _rank, _x in enumerate(["x3", "x4", "x5"], 1):
    ARGUMENTS |= {
        f"conv{_rank}d conv_transpose{_rank}d": f"{_x}, {_x}",
        f"max_pool{_rank}d avg_pool{_rank}d": f"{_x}, 2, 1, 1",
        f"adaptive_max_pool{_rank}d adaptive_avg_pool{_rank}d": f"{_x}, 3",
        f"lp_pool{_rank}d": f"{_x}, 2, 2",
        f"max_unpool{_rank}d": f"{_x}, np.broadcast_to(i1, {_x}.shape), 2",
    }


def sample_call(name: str) -> str:
    parameters = inspect.signature(getattr(dmlx, name)).parameters.values()
    required = [p for p in parameters if p.default is p.empty]
    listed = [arguments for names, arguments in ARGUMENTS.items() if name in names.split()]
    return (
        f"dmlx.{name}({listed[0] if listed else ', '.join(['x2', 'x2.T', 'x2'][: len(required)])})"
    )


def flattened(result: object) -> Iterator[dmlx.Expression]:
    if isinstance(result, dmlx.Expression):
        yield result
    else:
        for part in result:
            yield from flattened(part)


def supported_types(name: str, devices: Mapping[str, dmlx.Device]) -> list[list[str]]:
    """The types that the operator takes, then those that each device runs it in."""
    call, columns = sample_call(name), [[] for _ in range(1 + len(devices))]
    for dtype in TYPES:
        graph = dmlx.Graph()
        scope = {f"x{rank}": graph.input(f"x{rank}", (2,) * rank, dtype) for rank in range(1, 6)}
        scope |= {f"i{rank}": graph.input(f"i{rank}", (2,) * rank, np.int32) for rank in (1, 2)}
        try:
            outputs = list(flattened(eval(call, {"np": np, "dmlx": dmlx, **scope})))
        except dmlx.DTypeError:
            continue
        runs = [not graph._unsupported(outputs, device) for device in devices.values()]
        for column, taken in zip(columns, [True, *runs], strict=True):
            column += [dtype] * taken
    return columns


def in_words(types: list[str]) -> str:
    words = list(types)
    for group, members in GROUPS.items():
        if set(members) <= set(words):
            words = [
                group if word == members[0] else word for word in words if word not in members[1:]
            ]
    return ", ".join(words)


def cell(taken: list[str], run: list[str]) -> str:
    if run == taken:
        return "yes"
    return f"not {in_words([dtype for dtype in taken if dtype not in run])}" if run else "no"


def table(devices: Mapping[str, dmlx.Device]) -> str:
    """A section for each module, with one row for the operators that share their support."""
    sections: dict[object, dict[tuple[str, ...], list[str]]] = {}
    for name in sorted({getattr(_ops, name).__name__ for name in _ops.__all__}):
        taken, *runs = supported_types(name, devices)
        rows = sections.setdefault(inspect.getmodule(getattr(_ops, name)), {})
        rows.setdefault((in_words(taken), *[cell(taken, run) for run in runs]), []).append(name)
    lines = []
    for module, rows in sorted(sections.items(), key=lambda section: section[0].__name__):
        lines += [
            "",
            f"### {module.__name__.rpartition('.')[2].replace('_', ' ').capitalize()}",
            "",
        ]
        lines += [
            f"| Operators | Types | {' | '.join(devices)} |",
            "|---" * (2 + len(devices)) + "|",
        ]
        for cells, names in rows.items():
            lines.append(f"| {', '.join(f'`{name}`' for name in names)} | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def updated_page(devices: Mapping[str, dmlx.Device]) -> str:
    return PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER + table(devices)


if __name__ == "__main__":
    sys.path.insert(0, str(ROOT / "tests"))
    import standin

    os.environ["DMLX_DIRECTML_PATH"] = str(standin.FOLDER)
    page = updated_page({title: dmlx.Device(spec) for title, spec in COLUMNS.items()})
    PAGE.write_text(page, encoding="utf-8")
