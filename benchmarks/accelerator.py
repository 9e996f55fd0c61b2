"""Checks and times an accelerator, within 9 minutes.

    python benchmarks/accelerator.py [--out FOLDER] [--small] [--stages NAME ...]

Each stage is a process of its own, which is stopped at its share of the time. Its output goes to
FOLDER as it comes, and `summary.json` has each stage's time and outcome. `--small` suits a CPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
MIXERS = ("gpt2_small", "gpt2_paper", "mamba", "hyena", "deltanet", "gla", "mamba2", "maml")
SECONDS = 530
# Time that a stage leaves goes to the later ones.
SHARES = {"check": 190, "main": 100, "stacking": 40, "training": 140, "kernels": 60}


def command(stage: str, out: Path, workdir: str, small: bool) -> list[str]:
    """The arguments for Python."""
    preset, cases = ("smoke", MIXERS[:1]) if small else ("small", MIXERS)
    main, figures = ["-m", "icljax.main"], f"--out={out / stage}.json"
    return {
        "check": [*main, "--check_device"],
        "main": [*main, f"--config=configs/m2icl.py:{preset}", f"--workdir={workdir}"],
        "stacking": [f"{HERE}/stacking.py", "2" if small else "64"],
        "training": [f"{HERE}/training.py", figures, "--turns=3", "--cases", *cases],
        "kernels": [f"{HERE}/kernels.py", figures, f"--seconds={5 if small else 45}"],
    }[stage]


def main() -> None:
    """Runs the stages in turn, and exits with 1 if any failed or ran out of time."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/accelerator"))
    parser.add_argument("--small", action="store_true", help="small sizes, and no time limit")
    parser.add_argument("--stages", nargs="+", choices=SHARES, default=[*SHARES])
    options, deadline, rows = parser.parse_args(), time.monotonic() + SECONDS, []
    try:
        options.out.mkdir(parents=True)
    except OSError as error:
        sys.exit(f"error: cannot make {options.out} ({error.strerror}). Pass a new --out.")
    env = os.environ | {"PYTHONUNBUFFERED": "1", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    for i, stage in enumerate(options.stages):
        began, share = time.monotonic(), SHARES[stage] / sum(map(SHARES.get, options.stages[i:]))
        limit = None if options.small else share * (deadline - began)
        with (
            tempfile.TemporaryDirectory() as workdir,
            open(options.out / f"{stage}.txt", "w") as log,
        ):
            arguments = [sys.executable, *command(stage, options.out, workdir, options.small)]
            try:
                done = subprocess.run(arguments, stdout=log, stderr=log, env=env, timeout=limit)
                outcome = "failed" if done.returncode else "ok"
            except subprocess.TimeoutExpired:
                outcome = "out of time"
        rows.append({"stage": stage, "outcome": outcome, "seconds": time.monotonic() - began})
        (options.out / "summary.json").write_text(json.dumps(rows, indent=2) + "\n")
        print(f"{stage}: {outcome} after {rows[-1]['seconds']:.0f} s. See {log.name}", flush=True)
    sys.exit(any(row["outcome"] != "ok" for row in rows))


if __name__ == "__main__":
    main()
