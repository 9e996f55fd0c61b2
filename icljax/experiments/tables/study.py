"""What the studies on real tables share."""

from pathlib import Path
from typing import Self

from icljax.core import FieldError
from icljax.experiments.study import Study
from icljax.reporting import Table
from icljax.tables import require_scikit_learn
from icljax.tables.collection import NamedTable, read_tables
from icljax.tasks import RealTable

MIN_QUERIES = 32


class OnRealTables(Study):
    """A study that is scored on real tables.

    Attributes:
      data: A folder of CSV files, one file, or a pattern such as "tables/*/test". By default,
        scikit-learn's bundled tables.
      target: The column to predict in every file. By default, the last.
      real: Set when the files are read.
    """

    claim_fields = ("data",)

    data: str = ""
    target: str = ""
    real: tuple[NamedTable, ...] | None = None

    def prepared(self, workdir: Path, dry_run: bool) -> Self:
        require_scikit_learn()
        if self.target and not self.data:
            raise FieldError("target", "names a column of your files. Set data too.")
        return self if self.real else self.replace(real=read_tables(self.data, self.target))

    def contents(self) -> Table:
        """How each file was understood."""
        rows = [
            {"table": t.name, "target": t.target, "classes": t.task.classes}
            | {"rows": t.task.points, "columns": t.task.dim, "text": len(t.task.text or ())}
            for t in self.real or ()
        ]
        return Table(rows, "The real tables. One with 0 classes is a regression.")

    def large_enough(self, rows: int, categorical: bool) -> dict[str, RealTable]:
        """The tables of one kind that leave enough queries after so many training rows."""
        return {
            table.name: table.task
            for table in self.real or ()
            if bool(table.task.classes) == categorical and table.task.points >= rows + MIN_QUERIES
        }
