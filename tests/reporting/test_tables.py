import csv
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from icljax import InputError
from icljax.reporting import Report, text
from icljax.reporting.tables import read_rows, read_table, write_table
from icljax.runs.files import write_json

TEXT = st.text() | st.text("'=+-@\t\r\n\",\0 \ufeff017.e") | st.sampled_from(["NA", "nan", "True"])
NUMBER = st.integers(-(2**70), 2**70) | st.floats() | st.booleans()


@st.composite
def tables(draw):
    kinds = st.sampled_from([TEXT, NUMBER, TEXT | NUMBER])
    columns = draw(st.dictionaries(TEXT, kinds, min_size=1, max_size=3))
    return draw(st.lists(st.fixed_dictionaries(columns), max_size=4))


def saved(folder, rows):
    write_json(folder / "report.json", {"schemas": {"t": write_table(folder, "t", rows)}})
    return folder / "t.csv"


@given(tables())
@example([{"'=a": "'=1", "b": "007"}, {"'=a": "''", "b": 7}, {"'=a": "-1", "b": "'7"}])
@example([{"\ufeffa": "a\rb"}, {"\ufeffa": ""}, {"\ufeffa": " "}])
def test_any_table_comes_back_exactly_and_holds_no_formula(tmp_path_factory, rows):
    path = saved(tmp_path_factory.mktemp("table"), rows)

    def exactly(table):
        return [{column: repr(value) for column, value in row.items()} for row in table]

    assert exactly(read_rows(path.parent, "t")) == exactly(rows)
    assert read_table(path.parent, "t") == [{k: str(v) for k, v in row.items()} for row in rows]
    cells = csv.reader(io.StringIO(path.read_bytes().decode(), newline=""))
    grid = [rows[0], *(map(row.get, rows[0]) for row in rows)] if rows else []
    for values, line in zip(grid, cells, strict=True):
        for value, cell in zip(values, line, strict=True):
            assert not (isinstance(value, str) and cell.startswith(tuple("=+-@\t\r")))


ROWS = [{"learner": "007", "n": 12, "mean": 0.1234567890123456, "ok": True}] * 2


def test_a_table_cut_at_any_byte_is_refused(tmp_path):
    whole = (path := saved(tmp_path, ROWS)).read_bytes()
    for size in range(len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=r"t\.csv"):
            read_rows(tmp_path, "t")


def test_a_spreadsheets_harmless_changes_are_read(tmp_path):
    row = '"007",12,1.23456789E-01,TRUE\r\n'
    saved(tmp_path, ROWS).write_bytes(f"\ufefflearner,n,mean,ok\r\n{row}{row}".encode())
    assert read_rows(tmp_path, "t") == [ROWS[0] | {"mean": 0.123456789}] * 2


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ("007", "7", "column 'learner' were changed"),
        ("0.1234567890123456", "0.12", "column 'mean' were changed, rounded"),
        ("0.1234567890123456", '"0,12"', "column 'mean' were changed"),
        (",", ";", "split at commas"),
    ],
)
def test_a_spreadsheets_harmful_changes_are_named(tmp_path, before, after, cause):
    path = saved(tmp_path, ROWS)
    path.write_text(path.read_text().replace(before, after))
    with pytest.raises(InputError, match=cause):
        read_rows(tmp_path, "t")


def test_a_folder_without_schemas_still_opens(tmp_path):
    layout = {"format_version": 1, "title": "", "method": [], "tables": {}, "plots": []}
    write_json(tmp_path / "report.json", layout | {"environment": {}})
    write_json(tmp_path / "claims.json", [])
    content = "learner,task.dim,mean,flagged\n007,2,-0.5,True\n'=x,5,,False\n'a,9,1e-05,False\n"
    (tmp_path / "results.csv").write_text(content)
    frame = Report(tmp_path).to_frame()
    assert frame["learner"].tolist() == ["007", "=x", "'a"]
    assert frame["task.dim"].tolist() == [2, 5, 9]
    assert frame["mean"].fillna(7).tolist() == [-0.5, 7, 1e-5]
    assert frame["flagged"].dtype == bool
    (tmp_path / "results.csv").write_text(content[:-3])
    with pytest.raises(InputError, match="cut short"):
        Report(tmp_path).to_frame()


def test_only_numbers_are_formatted_and_wide_letters_line_up():
    rows = [{"a_b": "模型", "n": 2024}, {"a_b": "2024", "n": 0.12345}]
    assert text.table(rows).splitlines() == ["a_b   n", "----  -----", "模型  2,024", "2024  0.123"]
