"""Runs an icljax experiment.

python -m icljax.main --config=configs/NAME.py[:smoke|small|medium|paper] [--config.a.b=value]
python -m icljax.main --check_device

--config.a.b=value overrides a field, and --config.sweep.a.b=value,value tries several.
"""

import logging
import re
import signal
import sys

from absl import app, flags

from icljax.core import IcljaxError, InputError
from icljax.core.errors import unknown
from icljax.launching import launch, listing, read_config
from icljax.runs.signals import Interrupted
from icljax.runtime import connect, use_cpu_cores
from icljax.runtime.compilation import keep_compiled
from icljax.runtime.limits import OutOfMemory, explaining_memory

_CONFIG = flags.DEFINE_string("config", None, "A config file, and optionally :PRESET.")
_WORKDIR = flags.DEFINE_string("workdir", "runs", "Where models and results are stored.")
_DRY_RUN = flags.DEFINE_bool("dry_run", False, "List the models to train and their cost, and stop.")
_SHARD = flags.DEFINE_string("shard", None, "I/N: train share I of N, from 0, in a job array.")
_SCORES = flags.DEFINE_multi_string("scores", [], "A folder of scored seeds, to use and not rerun.")
_LIST = flags.DEFINE_bool("list", False, "Show the experiments, tasks, learners and presets.")
_CHECK_DEVICE = flags.DEFINE_bool("check_device", False, "Test this machine against the CPU.")
_DISTRIBUTED = flags.DEFINE_bool("distributed", False, "Join a SLURM, MPI or TPU pod job.")
_COORDINATOR = flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, to join by hand.")
_NUM_PROCESSES = flags.DEFINE_integer("num_processes", None, "With --coordinator: how many.")
_PROCESS_ID = flags.DEFINE_integer("process_id", None, "With --coordinator: this one, from 0.")
_BY_HAND = (_COORDINATOR, _NUM_PROCESSES, _PROCESS_ID)
_FLAGS = (_CONFIG, _WORKDIR, _DRY_RUN, _SHARD, _SCORES, _LIST, _CHECK_DEVICE, _DISTRIBUTED)


def _overrides(arguments: list[str]) -> dict[str, str]:
    """`--config.a.b=v` or `--config.a.b v`, by path. Alone, the flag means True."""
    pairs: list[list[str]] = []
    for argument in arguments:
        if argument.startswith("--config."):
            pairs.append(argument.removeprefix("--config.").split("=", 1))
        elif pairs and len(pairs[-1]) == 1 and not argument.startswith("--"):
            pairs[-1].append(argument)
        else:
            known = [f"--{flag.name}" for flag in _FLAGS + _BY_HAND]
            raise InputError(unknown("flag", argument.partition("=")[0], known))
    return {path: values[0] if values else "True" for path, *values in pairs}


def _shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)):
        raise InputError(f"--shard must be like 0/8, for the first of 8 jobs, not {text!r}.")
    return int(match[1]), int(match[2])


def _parse(argv: list[str]) -> list[str]:
    if {"-h", "--help"} & set(argv):
        lines = [f"  --{flag.name:<20}{flags.FLAGS[flag.name].help}" for flag in _FLAGS + _BY_HAND]
        print(__doc__, "Flags", *lines, "", listing(), sep="\n")
        sys.exit()
    try:
        return flags.FLAGS(argv, known_only=True)
    except flags.Error as error:
        raise InputError(f"{error}. See --help.") from None


def _is_aftermath(error: BaseException | None) -> bool:
    return str(error) == "Event loop is closed" or "tensorstore" in str(error).lower()


def _configure_logging() -> None:
    logging.getLogger("absl").setLevel(logging.ERROR)
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # It reports each retry.
    logging.getLogger().setLevel(logging.WARNING)
    log = logging.getLogger("icljax")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    log.propagate = False
    # When Orbax fails, each of its unfinished reads and writes later reports a traceback.
    report = sys.unraisablehook
    sys.unraisablehook = lambda event: None if _is_aftermath(event.exc_value) else report(event)
    for name in ("asyncio", "concurrent.futures"):
        logging.getLogger(name).addFilter(
            lambda r: not (r.exc_info and _is_aftermath(r.exc_info[1]))
        )


def _run(argv: list[str]) -> None:
    _configure_logging()
    overrides = _overrides(argv[1:])
    if _LIST.value:
        if _CONFIG.value:
            read_config(_CONFIG.value)  # It may register the user's own classes.
        print(listing())
        return
    if _CHECK_DEVICE.value:
        if _CONFIG.value or overrides:
            raise InputError("--check_device takes no config. Run it alone, then the experiment.")
        from icljax.device_check import check_device

        use_cpu_cores()
        check_device()
        return
    if not _CONFIG.value:
        raise InputError("--config is missing. Try --config=configs/m2icl.py, or --help.")
    if not _WORKDIR.value or _WORKDIR.value.startswith("--"):
        raise InputError("--workdir has no value. Name a folder, as in --workdir=runs")
    if _DISTRIBUTED.value or any(flag.present for flag in _BY_HAND):
        connect(_COORDINATOR.value, _NUM_PROCESSES.value, _PROCESS_ID.value)
    else:
        use_cpu_cores()
        if not _DRY_RUN.value:
            keep_compiled()
    config, shard = read_config(_CONFIG.value, overrides), _shard(_SHARD.value)
    launch(config, _WORKDIR.value, _DRY_RUN.value, shard=shard, scores=_SCORES.value)


def _fail(message: object, status: int) -> None:
    print(" ".join(str(message).splitlines()), file=sys.stderr)
    sys.exit(status)


def main() -> None:
    """Exits with 2 for bad input, 1 for a failed run, and 128 plus the number of a signal."""
    try:
        with explaining_memory("the run", "train.microbatch, or the model's or task's size"):
            app.run(_run, flags_parser=_parse)
    except (IcljaxError, OSError) as error:
        refused = isinstance(error, InputError) and not isinstance(error, OutOfMemory)
        _fail(f"error: {error}", 2 if refused else 1)
    except KeyboardInterrupt as stop:
        number = stop.number if isinstance(stop, Interrupted) else signal.SIGINT
        _fail(f"Stopped. {stop} Run the same command to resume.".replace("  ", " "), 128 + number)


if __name__ == "__main__":
    main()
