"""Whole training steps, compiled down to cubins for three GPUs, with none present."""

import json
import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.cubin

ATTENTION = ["attention_forward", "attention_backward_queries", "attention_backward_keys"]
LARGEST = "causal:16384:128:float32:default"
# The plain step has a head of 64 and Mamba's state of 16. The M²-ICL step has a head of 32.
KERNELS = {
    "plain": [*ATTENTION, "scan_forward", "scan_backward"],
    "m2icl": ATTENTION,
    LARGEST: ATTENTION,
}


def compiled(command, gpu, form, programs):
    """What `cross_compile.py` reports of each program, with the spills that XLA logs added."""
    process = command(
        gpu,
        *(f"{form}:{program}" for program in programs),
        python=[Path(__file__).with_name("cross_compile.py")],
        XLA_FLAGS="",
        JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1",
        TF_CPP_MIN_LOG_LEVEL="0",
    )
    out, err = process.communicate(timeout=1800)
    assert process.returncode == 0, err
    reports = dict(zip(programs, map(json.loads, out.splitlines()), strict=True))
    for report, log in zip(reports.values(), re.split("(?m)^Compiling ", err)[1:], strict=True):
        found = re.findall(r"function '((?:attention|scan)\w+)', (\d+) bytes spill", log)
        report["spills"] |= {name: int(size) for name, size in found}
    return reports


@pytest.mark.parametrize("gpu", ["L4", "A100", "H100"])
def test_whole_steps_compile_without_spilling_registers(command, form, gpu):
    programs = ["plain", "m2icl"] if form == "mosaic" else ["plain"]
    if gpu == "L4":  # It has the least shared memory.
        programs = list(KERNELS)
    # Triton's tiles for Hopper were chosen by timing, and spill a few registers.
    max_bytes = 256 if (form, gpu) == ("triton", "H100") else 0
    for program, report in compiled(command, gpu, form, programs).items():
        assert report["kernels"] == KERNELS[program]
        if form == "mosaic":
            assert {name.rpartition("_")[0] for name in report["spills"]} == set(KERNELS[program])
        if program == LARGEST:
            assert report["scratch"] < 8 * (2 * 16384 * 2 * 128 * 4)  # Eight arrays of q's size.
        else:
            assert max(report["spills"].values(), default=0) <= max_bytes, report


def test_eight_models_launch_about_as_many_kernels_as_one(command):
    one, eight = compiled(command, "H100", "mosaic", ["stack1", "stack8"]).values()
    print(f"Launches: {one['launches']} for one model, and {eight['launches']} for eight.")
    assert one["kernels"] == eight["kernels"] == ATTENTION
    assert eight["launches"] < 1.25 * one["launches"]
