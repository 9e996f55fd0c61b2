"""Trained models on disk."""

from icljax.runs.spec import ModelSpec
from icljax.runs.store import Store
from icljax.runs.trained import Trained, load

__all__ = ["ModelSpec", "Store", "Trained", "load"]
