"""Trained models on disk."""

from icljax.runs.loading import load
from icljax.runs.rate_search import RateSearch
from icljax.runs.spec import ModelSpec
from icljax.runs.store import Store
from icljax.runs.trained import Trained

__all__ = ["ModelSpec", "RateSearch", "Store", "Trained", "load"]
