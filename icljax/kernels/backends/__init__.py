"""The layer between the kernels' bodies and the devices that run them.

Each body is written once, against `form.Form`. The modules `triton`, `mosaic` and `interpret`
implement it. They alone import Pallas, and each is imported when a kernel first needs it.
"""

from icljax.kernels.backends.choice import Backend, gpu_forms, pallas_runs

__all__ = ["Backend", "gpu_forms", "pallas_runs"]
