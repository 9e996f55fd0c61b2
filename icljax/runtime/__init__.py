"""The machine: its devices, hosts, limits, compiler settings and caches."""

from icljax.runtime.devices import use_cpu_cores
from icljax.runtime.hosts import connect

__all__ = ["connect", "use_cpu_cores"]
