"""What the build and the package look for on the user's machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dmlx._runtime import install

TOOLCHAIN = Path(__file__).parents[1] / "cmake" / "clang-cl.cmake"
VSWHERE = "Microsoft Visual Studio/Installer/vswhere.exe"


def test_slang_is_the_users_choice_or_else_the_packages_own(monkeypatch, tmp_path):
    monkeypatch.setattr(install, "_PACKAGE", tmp_path)
    (tmp_path / "slang-compiler.dll").touch()
    monkeypatch.setenv("DMLX_SLANG_LIBRARY", "chosen")
    assert install.slang_library() == "chosen"
    monkeypatch.delenv("DMLX_SLANG_LIBRARY")
    assert install.slang_library() == str(tmp_path / "slang-compiler.dll")


@pytest.mark.skipif(sys.platform == "win32", reason="the tools are played by shell scripts")
@pytest.mark.parametrize(
    ("generator", "tool", "choice"),
    [("Visual Studio 17 2022", VSWHERE, "toolset ClangCL"), ("Ninja", "clang-cl", "/clang-cl")],
)
def test_windows_builds_choose_clang_cl_or_say_what_to_install(tmp_path, generator, tool, choice):
    script = tmp_path / "show.cmake"
    script.write_text(
        f'include("{TOOLCHAIN}")\n'
        'message("toolset ${CMAKE_GENERATOR_TOOLSET}, compiler ${CMAKE_CXX_COMPILER}")'
    )

    def configure():
        command = [shutil.which("cmake"), f"-DCMAKE_GENERATOR={generator}", "-P", script]
        folders = dict.fromkeys(["PATH", "ProgramFiles(x86)"], str(tmp_path))
        environment = {k: v for k, v in os.environ.items() if k != "CXX"} | folders
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        return done.returncode, " ".join(done.stderr.split())

    status, message = configure()
    assert status != 0 and "C++ Clang tools for Windows" in message

    (tmp_path / tool).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / tool).write_text("#!/bin/sh\necho C:/VisualStudio\n")
    (tmp_path / tool).chmod(0o755)
    status, message = configure()
    assert status == 0 and choice in message
