import re
from pathlib import Path

import pytest

from icljax.core import Task, registry

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["architecture", "kernels", "tasks"])
def test_the_examples_run(page, monkeypatch):
    monkeypatch.setitem(registry._FAMILIES, "task", registry.registered(Task))
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {"__name__": __name__})
