"""What there is to choose from, one line each."""

import ast
import inspect
from collections.abc import Mapping

from icljax.core import Learner, Task, registered
from icljax.launching.config_file import shipped_configs
from icljax.learners import Adapter
from icljax.models import Encoding, Mixer
from icljax.tasks import Shift
from icljax.training import Objective

_PRESETS = {
    "smoke": "Only shows that an experiment runs, in about a minute.",
    "small": "The default. Answers the question on two CPU cores.",
    "medium": "The replication study: several seeds and tuned rates, in hours on two cores.",
    "paper": "The published scale, for an accelerator.",
}


def _section(title: str, entries: Mapping[str, str | None]) -> str:
    lines = [f"  {name:<22}{(text or '').partition(chr(10))[0]}" for name, text in entries.items()]
    return "\n".join([title, *lines])


def listing() -> str:
    """The experiments, presets, tasks, learners and other kinds, with any that you registered."""
    configs = {
        name: ast.get_docstring(ast.parse(path.read_bytes()))
        for name, path in shipped_configs().items()
    }
    families = {
        "Tasks (--config.task.kind=NAME)": Task,
        "Learners (--config.model.kind=NAME)": Learner,
        "Mixers (--config.model.mixers=NAME,NAME)": Mixer,
        "Encodings (--config.model.encoding=NAME)": Encoding,
        "Shifts (--config.task.shift.kind=NAME, for the task 'shifted')": Shift,
        "Objectives (--config.objective.kind=NAME)": Objective,
        "Adapters (--config.adapter.kind=NAME)": Adapter,
    }
    sections = [
        _section("Experiments (--config=configs/NAME.py)", configs),
        _section("Presets (--config=configs/NAME.py:PRESET)", _PRESETS),
    ]
    for title, base in families.items():
        kinds = sorted(registered(base).items())
        sections.append(_section(title, {kind: inspect.getdoc(cls) for kind, cls in kinds}))
    return "\n\n".join(sections)
