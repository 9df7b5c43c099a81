"""Compiles the benchmark models' Vulkan kernels with AMD's compiler in Mesa, on any Linux machine.

Mesa's drm-shim poses as each card to the RADV driver. Nothing runs. The exit status is 1 if a
kernel fails to compile, or spills registers to memory.

It needs Debian's mesa-drm-shim and mesa-vulkan-drivers, 25.0 or later, and the `benchmarks` extra.
From the repository's root: python -m scripts.amd_kernels [MODEL...]
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.cache import ROOT, Exported, fill
from benchmarks.engines import DECODER_CONTEXT
from examples.llama import Decoder, read_checkpoint

import dmlx

CARDS = ["navi31", "navi21", "renoir", "polaris10"]  # RDNA 3, RDNA 2, Vega and GCN 4
DECODER = "smollm2"  # which takes one token at a time, whatever the batch
MODELS = ["resnet50", "mobilenetv2", "bert", "minilm", "vit", DECODER]
COMPILE = """
import sys
from scripts.amd_kernels import compile_model
compile_model(*sys.argv[1:])
"""
# The shim never advances a semaphore's counter, which dmlx would take for a lost device.
FINISHED_WORK = """
int drmSyncobjQuery(int file, unsigned* handles, unsigned long long* values, unsigned count) {
  while (count--) values[count] = 1ull << 62;
  return 0;
}
"""
INSTRUCTIONS = {
    "matrix": r"v_wmma_\w+",
    "multiply-add": r"v_(?:dual_)?(?:fma|mad|mac)\w*_f32",
    "multiply": r"v_(?:dual_)?mul_f32",
}
COLUMNS = ["kernels", "spilling", "most VGPRs", *INSTRUCTIONS]


def exported(name: str) -> Exported:
    return Exported(name, "checkpoint") if name == DECODER else Exported(name)


def compile_model(name: str, batch: str, precision: str) -> None:
    model, device = exported(name), dmlx.Device("vulkan")
    if name == DECODER:
        Decoder(read_checkpoint(model.folder), DECODER_CONTEXT, device, precision)
    else:
        imported = dmlx.from_onnx(model.onnx, device, precision=precision)
        # The first call compiles kernels for its own sizes, and the second those for any size.
        for size in (int(batch), int(batch) + 1):
            imported(**model.inputs(size))


def environment(root: Path) -> dict[str, str]:
    finisher = ROOT / "build" / "libfinished_work.so"
    finisher.parent.mkdir(exist_ok=True)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", str(finisher)]
    subprocess.run(command, input=FINISHED_WORK, text=True, check=True)
    [shim] = root.glob("usr/lib/*/libamdgpu_noop_drm_shim.so")
    [driver] = root.glob("usr/share/vulkan/icd.d/radeon_icd*.json")
    folders = [os.environ.get("LD_LIBRARY_PATH"), str(shim.parent)]
    return os.environ | {
        "LD_PRELOAD": f"{finisher}:{shim}",
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders)),
        "VK_DRIVER_FILES": str(driver),
        "RADV_DEBUG": "shaderstats,asm,cs,nocache",
        "DMLX_SKIP_DEVICE_CHECK": "1",
    }


def summarize(log: str) -> dict[str, int]:
    """Totals over the kernels whose listings and statistics RADV has printed."""

    def statistic(name: str) -> list[int]:
        return [int(value) for value in re.findall(rf"^{name}: (\d+)$", log, re.MULTILINE)]

    registers = statistic("VGPRs")
    return {
        "kernels": len(registers),
        # Spilled scalar registers go to vector ones. Only scratch is memory.
        "spilling": sum(size > 0 for size in statistic("Scratch size")),
        "most VGPRs": max(registers, default=0),
    } | {name: len(re.findall(pattern, log)) for name, pattern in INSTRUCTIONS.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="from benchmarks/models.py")
    parser.add_argument("--cards", nargs="+", default=CARDS, help="values of AMDGPU_GPU_ID")
    parser.add_argument("--batches", nargs="+", default=["1", "32"])
    parser.add_argument("--precisions", nargs="+", default=["float32", "float16"])
    parser.add_argument("--root", type=Path, default=Path("/"), help="where Mesa is unpacked")
    arguments = parser.parse_args()
    if not any(arguments.root.glob("usr/lib/*/libamdgpu_noop_drm_shim.so")):
        parser.error(f"mesa-drm-shim is not installed under {arguments.root}")
    if fill(map(exported, arguments.models), os.cpu_count() or 1):
        return 1

    print(f"{'card, model, batch, precision':36}", *(f"{name:>12}" for name in COLUMNS))
    variables = environment(arguments.root)
    faults = 0
    for card, *case in itertools.product(
        arguments.cards, arguments.models, arguments.batches, arguments.precisions
    ):
        done = subprocess.run(
            [sys.executable, "-c", COMPILE, *case],
            env=variables | {"AMDGPU_GPU_ID": card},
            capture_output=True,
            text=True,
        )
        totals = summarize(done.stderr)
        failed = done.returncode != 0 or totals["kernels"] == 0
        cells = [f"{totals[name]:12}" for name in COLUMNS]
        print(f"{' '.join([card, *case]):36}", *cells, flush=True)
        if failed:
            print(f"FAILED with status {done.returncode}:", *done.stderr.splitlines()[-1:])
        faults += failed or totals["spilling"] > 0
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
