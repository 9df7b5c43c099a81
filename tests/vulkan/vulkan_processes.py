"""Runs scripts in new processes, where the Vulkan loader can be replaced by faulty_loader.c."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from fresh_process import finish, start_python

PRELUDE = """
import pytest
x = np.arange(8, dtype=np.float32)
def double(device="vulkan"):
    assert (dmlx.jit(device=device)(lambda x: x + x)(x) == 2 * x).all()
"""


def start(script, **variables):
    return start_python(PRELUDE + textwrap.dedent(script), **variables)


def run_script(script, **variables):
    """What it writes to stderr."""
    return finish(start(script, **variables))[1]


@pytest.fixture
def faulty_loader(device, tmp_path):
    if sys.platform != "linux":
        pytest.skip("the faulty loader is found through LD_LIBRARY_PATH")
    mapped = Path("/proc/self/maps").read_text().split()
    real = next(path for path in mapped if "/libvulkan.so" in path)
    source = Path(__file__).with_name("faulty_loader.c")
    command = ["cc", "-shared", "-fPIC", f'-DREAL_LOADER="{real}"', source, "-ldl"]
    subprocess.run([*command, "-o", tmp_path / "libvulkan.so.1"], check=True)
    folders = [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
