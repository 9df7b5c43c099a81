"""Controls for the stand-in: strict imitations of DXCore, Direct3D 12 and DirectML.

    cmake -S tests/standin -B build/standin -DCMAKE_PREFIX_PATH=<DirectX-Headers prefix>
    cmake --build build/standin

dmlx loads the libraries when DMLX_DIRECTML_PATH names FOLDER. They run submitted work only when
somebody waits for it, fill fresh memory and output padding with NaNs, give unhelpful results
wherever Microsoft documents none, and report each breach of docs/internals/directml-rules.md.
They have the methods and operators that dmlx uses; calling any other is reported too.

| Device     | Memory   | Feature level |
|------------|----------|---------------|
| directml:0 | discrete | 6_4           |
| directml:1 | discrete | 5_0           |
| directml:2 | unified  | 6_4           |
| directml:3 | unified  | 5_0           |

CAST to float16 rounds to nearest at level 6_4. At 5_0 it rounds toward zero, and saturates.
An NPU, which lacks 64-bit types and custom heaps, and WARP follow.
"""

import ctypes
import os
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

FOLDER = Path(os.environ.get("DMLX_STANDIN_PATH", Path(__file__).parents[2] / "build" / "standin"))

E_FAIL = 0x80004005
E_OUTOFMEMORY = 0x8007000E
DXGI_ERROR_DEVICE_REMOVED = 0x887A0005
DXGI_ERROR_UNSUPPORTED = 0x887A0004

_NO_LIMIT = 2**63 - 1


class Counters(ctypes.Structure):
    """Totals for the process. Mirrors api/state.h."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            "live_bytes",  # of buffers
            "created_objects",
            "uploaded_bytes",  # copied out of UPLOAD buffers, or written to mapped CUSTOM ones
            "initialized_bytes",  # of OWNED_BY_DML inputs, read by initializers
            "submissions",  # ExecuteCommandLists calls
        )
    )


@dataclass
class Failure:
    """Once its block has ended, names the call that failed, such as "ID3D12Resource::Map"."""

    call: str | None = None


@cache
def _library():
    library = ctypes.CDLL(str(FOLDER / "libstandin.so"))
    for name in ("take_breaches", "live_objects", "end_failure"):
        getattr(library, f"standin_{name}").restype = ctypes.c_char_p
    library.standin_plan_failure.argtypes = (ctypes.c_int64, ctypes.c_uint32, ctypes.c_char_p)
    library.standin_set_debug_layers.argtypes = (ctypes.c_bool,)
    library.standin_set_memory_limit.argtypes = (ctypes.c_int64,)
    return library


def take_breaches():
    """Return and forget the breaches so far, each as "rule 58: <call>: <what happened>".

    One that only a reference page forbids starts with "reference:".
    """
    return _library().standin_take_breaches().decode().splitlines()


def live_objects():
    """Return the interface name of each object that has a reference, sorted."""
    return sorted(_library().standin_live_objects().decode().splitlines())


def counters():
    """Return a snapshot of the Counters."""
    snapshot = Counters()
    _library().standin_read_counters(ctypes.byref(snapshot))
    return snapshot


@contextmanager
def failing_call(skip=0, code=E_OUTOFMEMORY, among=""):
    """Fail one fallible call, after `skip` others, counting those with `among` in their name.

    DXGI_ERROR_DEVICE_REMOVED also removes the device of the object that was called.
    """
    failure = Failure()
    _library().standin_plan_failure(skip, code, among.encode())
    try:
        yield failure
    finally:
        failure.call = _library().standin_end_failure().decode().strip() or None


def remove_devices():
    """Remove every open device now, as a driver update does."""
    _library().standin_remove_devices()


def hang_next_submission():
    """Remove the device in place of running its next work. The wait for that work succeeds."""
    _library().standin_hang_next_submission()


def time_out_waits(count):
    """Make the next waits block for a while and then fail, as WSL's do after ten seconds."""
    _library().standin_time_out_waits(count)


@contextmanager
def memory_limit(size):
    """Fail with E_OUTOFMEMORY any buffer that takes `live_bytes` over `size`."""
    _library().standin_set_memory_limit(size)
    try:
        yield
    finally:
        _library().standin_set_memory_limit(_NO_LIMIT)


@contextmanager
def wrong_products(when):
    """Spoil the GEMMs that the discrete adapters compile, "with metacommands" or "always"."""
    _library().standin_set_wrong_products(["never", "with metacommands", "always"].index(when))
    try:
        yield
    finally:
        _library().standin_set_wrong_products(0)


@contextmanager
def without_debug_layers():
    """Behave as Windows does without the Graphics Tools feature."""
    _library().standin_set_debug_layers(False)
    try:
        yield
    finally:
        _library().standin_set_debug_layers(True)
