"""Running an experiment: config files, flags, sweeps, the plan of work and the report's folder."""

from icljax.launching.config_file import read_config
from icljax.launching.launch import launch
from icljax.launching.listing import listing
from icljax.launching.suite import Suite
from icljax.launching.sweeps import Sweep, sweep

__all__ = ["Suite", "Sweep", "launch", "listing", "read_config", "sweep"]
