"""Every code block of the manual runs, or quotes the source. Its links lead somewhere."""

import doctest
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from dmlx import _cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A block that begins with a file's name is a quotation from that file.
QUOTATION = re.compile(r"(?:#|//) ((?:python|src)/\S+)\n(.*)", re.DOTALL)
MODEL = """
    <ir_version: 10, opset_import: ["": 18]>
    classify (float[batch, sequence] image) => (float[batch, sequence] p) { p = Softmax(image) }
"""


def read(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture
def files_that_examples_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DMLX_DEVICE", "cpu")
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
    image = np.ones((2, 3), np.float32)
    np.save("image.npy", image)
    np.savez("inputs.npz", image=image)
    Path("application.py").write_text("import onnxruntime as ort; assert 'dmlx' in ort.__file__")


def run_command(line, monkeypatch):
    match shlex.split(line.removeprefix("$ "), comments=True):
        case ["dmlx", "devices", *options]:
            assert _cli.main(["devices", *options]) == 0
        case ["dmlx", *words]:  # on the one device that every machine has
            words = shlex.split(re.sub(r"--device \S+", "", shlex.join(words)))
            assert _cli.main([*words, "--device", "cpu"]) == 0
        case ["python", "-m", "benchmarks", *words]:  # as far as choosing the cases
            monkeypatch.setattr(sys, "argv", ["benchmarks", *words, "--list"])
            with pytest.raises(SystemExit, match=r"^0$"):
                runpy.run_module("benchmarks", run_name="__main__")
        case ["python", *words]:
            subprocess.run([sys.executable, *words], check=True)
        case ["pip", "install", target]:
            project = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]
            assert target.strip(".[]") in project["optional-dependencies"]
        case ["python3", "-m", "venv", *_, script] | [script]:  # what installs and runs this suite
            assert (ROOT / script).is_file()
        case _:
            pytest.fail(f"no way to run {line!r}")


@pytest.mark.usefixtures("files_that_examples_name")
@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(read(p))], ids=name_of)
def test_code_blocks(page, open_device, monkeypatch, capsys):
    """A page's Python is one script. A `text` block is what the block before it prints."""
    scope = {}
    for language, code in BLOCK.findall(read(page)):
        printed = capsys.readouterr().out.strip() + "\n"
        if quotation := QUOTATION.fullmatch(code):
            assert quotation[2] in read(ROOT / quotation[1])
        elif language == "python":
            if '"vulkan"' in code:
                open_device("vulkan")
            exec(compile(code, page.name, "exec"), scope)
        elif language == "text":
            matches = doctest.OutputChecker().check_output(code, printed, doctest.ELLIPSIS)
            assert matches, f"the example now prints:\n{printed}"
        else:
            assert language in ("sh", "console")
            for line in code.splitlines():
                run_command(line, monkeypatch)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", read(page), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
