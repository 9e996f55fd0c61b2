"""Makes a checkout's `configs/` folder importable as `icljax.configs`.

In a checkout, `python -m icljax.main` imports this source tree even if icljax is installed. An
install has that folder inside the package, where Python prefers it to this file.
"""

from pathlib import Path

__path__ = [str(Path(__file__).parents[1] / "configs")]
