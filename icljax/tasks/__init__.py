"""Pure samplers of prompts."""

from icljax.tasks.linear import Gaussian, Linear, LinearDomains

__all__ = ["Gaussian", "Linear", "LinearDomains"]
