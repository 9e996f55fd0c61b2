"""From `--config=FILE:PRESET` and `--config.a.b=v` to a config."""

import ast
import importlib.util
import inspect
import linecache
import logging
import math
import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from icljax import configs
from icljax.core import IcljaxError, InputError
from icljax.core.errors import unknown
from icljax.launching.overrides import apply_overrides, as_flags
from icljax.runs.user_code import CONFIG_MODULES


def read_config(
    argument: str | os.PathLike[str], overrides: Mapping[str, Any] | None = None
) -> ConfigDict:
    """Runs `get_config(PRESET)` of `FILE[:PRESET]`, then sets dotted fields to values or text."""
    name, colon, preset = (argument := os.fspath(argument)).rpartition(":")
    if not colon or preset.lower().endswith(".py"):
        name, preset = argument, ""
    config = _run(_find(Path(os.path.expanduser(name))), preset)
    apply_overrides(config, as_flags(overrides))
    return config


def shipped_configs() -> dict[str, Path]:
    """The installed configs, by name."""
    folder = Path(configs.__path__[0])
    return {file.stem: file for file in sorted(folder.glob("[!_]*.py"))}


def shipped_sources() -> dict[str, str]:
    """The `SOURCE` of each installed config that states one, by its `PLACE` and then by name.

    The files are parsed and not run, since they import the package that calls this.
    """
    found = {}
    for name, path in shipped_configs().items():
        lines = [line for line in ast.parse(path.read_bytes()).body if isinstance(line, ast.Assign)]
        stated = {ast.unparse(line.targets[0]): line.value for line in lines}
        if "SOURCE" in stated:
            place = ast.literal_eval(stated["PLACE"]) if "PLACE" in stated else math.inf
            found[place, name] = ast.literal_eval(stated["SOURCE"])
    return {name: source for (_, name), source in sorted(found.items())}


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    if str(path).isidentifier():
        if str(path) not in shipped_configs():
            raise InputError(f"--config: {unknown('config', str(path), shipped_configs())}")
        return shipped_configs()[str(path)]
    shipped = {f"configs/{name}.py": file for name, file in shipped_configs().items()}
    if path.as_posix() not in shipped:
        raise InputError(f"--config: no such file, and {unknown('config', str(path), shipped)}")
    logging.getLogger("icljax").info("There is no %s here, so the installed one is used.", path)
    return shipped[path.as_posix()]


def _run(path: Path, preset: str) -> ConfigDict:
    spec = importlib.util.spec_from_file_location(CONFIG_MODULES + path.stem, path.absolute())
    if spec is None or spec.loader is None:
        raise InputError(f"{path} is not a config. Pass a .py file that defines get_config().")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        # Importing would use cached bytecode, which misses an edit made within the same second.
        source = importlib.util.decode_source(path.read_bytes())
        lines = source.splitlines(keepends=True)
        linecache.cache[str(spec.origin)] = (len(source), None, lines, str(spec.origin))
        exec(compile(source, str(spec.origin), "exec", dont_inherit=True), vars(module))
        if not hasattr(module, "get_config"):
            raise InputError("it does not define get_config(). Start from configs/train.py.")
        if preset and not inspect.signature(module.get_config).parameters:
            raise InputError(f"its get_config() takes no preset. Leave out ':{preset}'.")
        config = module.get_config(preset) if preset else module.get_config()
    except IcljaxError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # The file is the user's own code, so it may raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == spec.origin]
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None
    if not isinstance(config, ConfigDict | dict):
        raise InputError(f"{path}: get_config() must return a ConfigDict, as icljax.node gives.")
    return config if isinstance(config, ConfigDict) else ConfigDict(config)
