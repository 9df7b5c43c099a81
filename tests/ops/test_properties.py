"""Seeded random arguments for the operators whose index arithmetic has the most branches."""

import random

import numpy as np
import pytest

from .cases import case, check, each, f32, i32, indices, on_cpu, summed


def subscript(rng):
    items = ["1", "-2", ":", "::-1", "1::2", "-9:2", "3:1", "[2, 0]", "[[1], [-1]]", "y"]
    key = rng.choices(items, k=rng.randint(1, 4))
    for extra in rng.sample(["None", "..."], rng.randint(0, 2)):
        key.insert(rng.randint(0, len(key)), extra)
    return case(f"x[{', '.join(key)}]", i32(3, 4, 3, 5), indices(3, 2))


def padding(rng):
    widths = [(rng.randint(0, 7), rng.randint(0, 7)) for _ in range(2)]
    mode = rng.choice(["edge", "reflect", "symmetric", "wrap"])
    return case(f"np.pad(x, {widths}, '{mode}')", i32(rng.randint(1, 5), rng.randint(1, 5)))


def strided_view(rng):
    shape, strides = [[rng.randint(low, 4) for _ in range(3)] for low in (1, -4)]
    return case(f"nn.as_strided(x, {shape}, {strides}, 40)", f32(80), torch=False)


def convolution(rng):
    rank, groups = rng.choice([1, 2, 2, 3]), rng.randint(1, 3)
    kernel, stride, dilation = [[rng.randint(1, high) for _ in range(rank)] for high in (3, 3, 2)]
    pads = [rng.randint(0, 2) for _ in range(rank)]
    inputs, outputs = rng.choice([1, 3, 8]), rng.choice([1, 2, 17])
    x = f32(rng.randint(1, 2), groups * inputs, *[rng.randint(5, 8 - rank) for _ in range(rank)])
    options = f"{stride=}, padding={pads}, {dilation=}, {groups=}"
    if rng.random() < 0.5:
        w, source = f32(groups * outputs, inputs, *kernel), f"nn.conv{rank}d(x, y, {options})"
    else:
        options += f", output_padding={[rng.randrange(step) for step in stride]}"
        w, source = (
            f32(groups * inputs, outputs, *kernel),
            f"nn.conv_transpose{rank}d(x, y, {options})",
        )
    return summed(source, x, w, fixed=rng.choice(["y", ""]), ulps=32)


def pooling(rng):
    rank = rng.randint(1, 3)
    kernel, stride = [[rng.randint(1, 4) for _ in range(rank)] for _ in range(2)]
    window = f"x, {kernel}, {stride}, {[rng.randint(0, k // 2) for k in kernel]}"
    ceil_mode, count_include_pad = rng.random() < 0.5, rng.random() < 0.5
    maxima = f"nn.max_pool{rank}d({window}, {ceil_mode=}, return_indices=True)"
    means = f"nn.avg_pool{rank}d({window}, {ceil_mode=}, {count_include_pad=})"
    return summed(f"{maxima}, {means}", f32(1, 2, *[rng.randint(4, 6) for _ in range(rank)]))


def contraction(rng):
    sizes = dict(zip("abcde", [2, 3, 1, 4, 2], strict=True))
    terms = ["".join(rng.choices("abcde", k=rng.randint(0, 3))) for _ in range(rng.randint(1, 3))]
    labels = sorted(set("".join(terms)))
    output = "".join(rng.sample(labels, rng.randint(0, len(labels))))
    source = f"np.einsum('{','.join(terms)}->{output}', {', '.join('xyz'[: len(terms)])})"
    return case(source, *[i32(*[sizes[label] for label in term]) for term in terms])


DRAWS = [subscript, padding, strided_view, convolution, pooling, contraction]
DRAWN = [draw(random.Random(seed)) for draw in DRAWS for seed in range(3)]
DRAWN += on_cpu(draw(random.Random(seed)) for draw in DRAWS for seed in range(3, 40))


@each(DRAWN)
def test_random_arguments(case, device):
    check(case, device)


@pytest.mark.backends("cpu")
def test_long_ranges_of_positions(device):
    check(
        case(
            "np.triu(x, 70_000), np.take_along_axis(x, y, 0)", f32(2, 140_001), np.ones((1, 1), int)
        ),
        device,
    )
