"""Real tables: trained models as scikit-learn estimators, and a reader for CSV files."""

import importlib
from typing import TYPE_CHECKING, Any

from icljax.core.extras import optional
from icljax.tables.files import read_csv
from icljax.tables.long_file import CsvFile

if TYPE_CHECKING:
    from icljax.tables.estimators import Classifier, Regressor

__all__ = ["Classifier", "CsvFile", "Regressor", "read_csv"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    optional("sklearn", "tables")
    return getattr(importlib.import_module("icljax.tables.estimators"), name)
