"""A model's inputs from the command line, and its outputs to a file."""

import sys
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from .._errors import ArgumentError
from .._runtime.arrays import Array

Arrays = dict[str, Array]


def _load(path: str) -> Array | Arrays:
    with open(path, "rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            return {name: np.asarray(array) for name, array in loaded.items()}
        except (ValueError, EOFError, TokenError, zipfile.BadZipFile, zlib.error):
            # NumPy's own message would advise unpickling the file.
            raise ArgumentError(f"{path!r} is not a whole .npy or .npz file of numbers") from None


def _name_and_path(argument: str, names: Sequence[str]) -> tuple[str | None, str]:
    """Both an input's name and a path may hold "=" themselves."""
    if "=" not in argument or Path(argument).exists():
        return None, argument
    fitting = [name for name in names if argument.startswith(f"{name}=")]
    name = max(fitting, key=len, default=argument.partition("=")[0])
    return name, argument[len(name) + 1 :]


def read_inputs(arguments: Sequence[str], names: Sequence[str]) -> Arrays:
    """Reads each FILE.npz, NAME=FILE.npy and FILE.npy; the last kind fill the remaining names."""
    named: Arrays = {}
    unnamed = []
    for argument in arguments:
        name, path = _name_and_path(argument, names)
        loaded = _load(path)
        if isinstance(loaded, dict):
            if name is not None:
                raise ArgumentError(f"{path!r} names its own arrays: leave out {name + '='!r}")
            _add(named, loaded, names)
        elif name is None:
            unnamed.append(loaded)
        else:
            _add(named, {name: loaded}, names)
    remaining = [name for name in names if name not in named]
    if len(unnamed) > len(remaining):
        raise ArgumentError(f"too many input files: the model's inputs are {list(names)}")
    return named | dict(zip(remaining, unnamed, strict=False))


def _add(inputs: Arrays, more: Arrays, names: Sequence[str]) -> None:
    for name, array in more.items():
        if name not in names:
            raise ArgumentError(f"the model has no input {name!r}: its inputs are {list(names)}")
        if name in inputs:
            raise ArgumentError(f"input {name!r} is given twice")
        inputs[name] = array


def complete_inputs(
    given: Arrays, declared: Mapping[str, Any], sizes: dict[str, int], announces: bool = True
) -> Arrays:
    """Makes up the missing inputs: random floats, and ones, which suit both masks and indices."""
    axes = {
        axis for info in declared.values() for axis in info.shape or () if isinstance(axis, str)
    }
    if unknown := sizes.keys() - axes:
        raise ArgumentError(f"the model has no axis {min(unknown)!r}: it names {sorted(axes)}")
    for name, array in given.items():
        sizes = dict(zip(declared[name].shape or (), array.shape, strict=False)) | sizes

    random = np.random.default_rng(0)
    inputs = dict(given)
    for name, info in declared.items():
        if name in given:
            continue
        if info.shape is None:
            raise ArgumentError(
                f"the model does not give the shape of {name!r}: pass a file for it"
            )
        shape = [axis if isinstance(axis, int) else sizes.get(axis, 1) for axis in info.shape]
        try:
            values = np.ones(shape) if info.dtype.kind in "biu" else random.standard_normal(shape)
        except ValueError:
            raise ArgumentError(f"input {name!r} of shape {shape} is too large") from None
        inputs[name] = values.astype(info.dtype)
        if announces:
            print(f"made up input {name!r}: {info.dtype} {shape}", file=sys.stderr)
    return inputs


def save_arrays(path: Path, arrays: Arrays) -> None:
    # numpy.savez would mistake an output called "file" for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            # The format has no bfloat16 or other extension types.
            plain = array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, plain)
