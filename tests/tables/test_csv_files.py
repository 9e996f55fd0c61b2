"""CSV files as people save them, and the folders that hold them."""

import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icljax import InputError
from icljax.launching import read_config
from icljax.launching.sweeps import build_experiment
from icljax.tables import read_csv
from icljax.tables.columns import Columns

CLEAN = "size,colour,kind\n1.5,red,a\n,blue,b\n-2,,a\n30.25,red,b\n"
SHOPS = "shop,staff,sales\na,3,10\nb,1,13\nc,2,16\nd,5,19\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, text, target=None):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_csv(tmp_path / "t.csv", target)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n,blue", "\nNA,blue").replace(",,", ",?,"),
        CLEAN.replace("1.5", '"1,5"').replace("30.25", '"30,25"'),
        CLEAN + "4,red,\n",
        CLEAN.replace("kind\n", "kind\ncm,name,\n"),
        "\ufeff" + CLEAN,
        "Harvest, 2024\n\n" + CLEAN,
        "Harvest;;\n;;\n" + SEMICOLONS,
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_every_way_of_saving_gives_the_clean_table(tmp_path, text):
    features, labels = read(tmp_path, text)
    assert list(features) == ["size", "colour"] and labels.name == "kind"
    np.testing.assert_array_equal(features["size"], [1.5, np.nan, -2, 30.25])
    assert list(features["colour"].fillna("-")) == ["red", "blue", "-", "red"]
    assert list(labels) == list("abab")


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), (";", ".")]),
)
def test_what_pandas_writes_comes_back_exactly(tmp_path_factory, values, marks):
    frame = pd.DataFrame({"x": values, "note": 'a, "b"; c', "half": 0.5, "y": values[::-1]})
    text = frame.to_csv(sep=marks[0], decimal=marks[1])
    features, labels = read(tmp_path_factory.getbasetemp(), text)
    assert features.assign(y=labels).to_dict() == frame.to_dict()


def test_levels_and_dates_are_not_taken_for_faulty_numbers(tmp_path):
    rows = [f"{doors};01.03.2024;2024-03-0{i + 1};a" for i, doors in enumerate("234mm")]
    features, _ = read(tmp_path, "\n".join(["doors;seen;made;y", *rows]))
    assert list(features.doors) == list("234mm") and set(features.seen.dt.month) == {3}
    assert list(features.made.dt.day) == [1, 2, 3, 4, 5]


@given(
    st.lists(st.dates(datetime.date(1970, 1, 1), datetime.date(2039, 1, 1)), max_size=20),
    st.sampled_from(
        [
            "%Y-%m-%d",
            "%Y/%m/%d",
            "%d.%m.%Y",
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%m/%d/%y",
            "%d-%b-%y",
            "%B %d, %Y",
            "%d/%m/%Y %H:%M",
        ]
    ),
)
def test_dates_in_any_one_form_are_dates_in_a_file_and_in_a_frame(tmp_path_factory, days, form):
    days = pd.to_datetime([datetime.date(2024, 1, 31), *days], utc=True)
    frame = pd.DataFrame({"day": days.strftime(form), "y": np.arange(len(days)) ** 3})
    features, _ = read(tmp_path_factory.getbasetemp(), frame.to_csv(index=False))
    assert list(features.day) == list(days)
    columns, wanted = Columns(frame[["day"]]), Columns(features).encode(features)
    np.testing.assert_array_equal(columns.encode(frame[["day"]]), wanted)
    np.testing.assert_array_equal(columns.encode(frame[["day"]][-1:]), wanted[-1:])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*map(str, np.arange(30) / 4), "unknown"], "holds numbers, but row .* 'unknown'"),
        ([*map(str, range(12)), *"-" * 40], "holds numbers, but row .* '-'"),
        (["1.5", "2.25", "3.75", "-", "-"], "holds numbers, but row .* '-'"),
        (["1,234", "12,500", "980"], "'1,234'.*thousands separators"),
        (["2023-05-01", "2023-05-02", "TBD"], "holds dates, but row .* 'TBD'"),
        (["2023-05-01", "2023-05-02", "2023-02-30"], "holds dates, but row .* '2023-02-30'"),
        (["2023-05-01", "31/05/2023", "June 2, 2023"], "holds dates, but row"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024' may have its day or its month first"),
        (["01/13/50", "02/20/85"], "'01/13/50' may be in either of two centuries"),
        ([f"{i}kg" for i in range(20)], "holds numbers, but row .* '0kg'"),
        ([f"¥{i}" for i in range(20)], "holds numbers, but row .* '¥0'"),
        (["1", "2", "3"] * 9 + ["-", "-"], "holds numbers, but row .* '-'"),
        (["9:30", "10:15", "noon"], "holds times, but row .* 'noon'"),
    ],
)
def test_a_file_and_a_frame_refuse_the_same_columns(tmp_path, cells, message):
    frame = pd.DataFrame({"x": cells, "y": "a"})
    with pytest.raises(InputError, match=f"'x'.*{message}"):
        read(tmp_path, frame.to_csv(index=False, sep=";"))
    with pytest.raises(InputError, match=f"'x'.*{message}"):
        Columns(frame)


def test_months_times_and_codes_are_read_as_what_they_are(tmp_path):
    frame = pd.DataFrame(
        {
            "month": ["Jan-15", "Feb-15", "Mar-16", "Jan-17"],
            "time": ["12:30 AM", "9:00 AM", "12:00 PM", "1:00 PM"],
            "postcode": ["1011 AB", "1012 CD", "1013 EF", "1014 GH"],
            "version": ["1.2.3", "1.10.0", "2.0.1", "2.1.1"],
            "ticket": ["1001", "1002", "1003", "PC 1700"],
            "y": list("abab"),
        }
    )
    frame.to_csv(tmp_path / "t.csv", index=False)
    features, _ = read_csv(tmp_path / "t.csv", categories=["ticket"])
    assert list(features.month.dt.year) == [2015, 2015, 2016, 2017]
    assert list(features.time.dt.total_seconds() / 3600) == [0.5, 9, 12, 13]
    assert Columns(features).text == (2, 3, 4)


@given(st.integers(0, 1000))
def test_average_and_total_may_be_levels(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    quality, rooms = rng.choice(["Poor", "Average", "Total"], 100), rng.integers(1, 7, 100)
    frame = pd.DataFrame(
        {"quality": quality, "rooms": rooms, "sold": rng.choice(["yes", "no"], 100)}
    )
    assert len(read(tmp_path_factory.getbasetemp(), frame.to_csv(index=False))[0]) == 100


def test_na_is_a_class_among_codes_and_total_may_be_a_name(tmp_path):
    features, labels = read(tmp_path, "firm,size,region\nShell,5,EU\nNa,7,NA\nEni,1,\nTotal,9,APAC")
    assert list(labels) == ["EU", "NA", "APAC"] and list(features.firm) == ["Shell", "Na", "Total"]


def test_a_target_is_named_in_any_case(tmp_path):
    features, labels = read(tmp_path, CLEAN, "SIZE")
    assert list(features) == ["colour", "kind"] and list(labels) == [1.5, -2, 30.25]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no text of a table"),
        (CLEAN.encode("utf-16"), "Save it as CSV UTF-8"),
        ("a\n1\n2\n", "one column"),
        ("a,y\n1,\n2,\n", "the target 'y' is empty"),
        ("a,b\n", "needs a header, some rows"),
        ("1,2,a\n3,4,b\n", "first row, .* looks like the others"),
        (CLEAN + "1,red\n", "row 6 has 2 cells"),
        (CLEAN + "1,5,red,a\n", "row 6 has 4 cells"),
        (CLEAN + "12%,red,a\n", "'size' holds numbers, but row 6 has '12%'"),
        (CLEAN + "#DIV/0!,red,a\n", "row 6 has '#DIV/0!'"),
        ("x;z;y\n950;0,5;a\n1.200;1,5;b\n", "row 3 has '1.200'"),
        ("x\tz\ty\n950\t0.5\ta\n1,200\t1.5\tb\n", "row 3 has '1,200'"),
        ("x,y\n" + "".join(f"{i} kg,a\n" for i in range(12)), "row 2 has '0 kg'"),
        ("x,y\n" + "".join(f"{i},a\n" for i in [*range(12), "-", "-"]), "row 14 has '-'"),
        ("Saved by:,Anna,\n" + CLEAN, "row 1 gives column 3 no name"),
        ('x,y\n"1,234",a\n5,b\n', "thousands separators"),
        (CLEAN + "1,red,A\n", "'a' and 'A'"),
        ("x,y\n1,cat\n2,NA\n3,dog\n", "'NA' may be a class or a missing label"),
        (
            "Lyon,2021-03-04,5.5,yes\nGraz,2020-01-04,7.5,no\n",
            "first row, .* looks like the others",
        ),
        ("1,?,3,a\n4,5,6,b\n7,8,9,b\n", "first row, .* looks like the others"),
        ("red,flat,yes\nred,house,no\nblue,flat,yes\n", "first row, .* looks like the others"),
        (SHOPS + "Total,,58\n", "row 6 sums up"),
        (SHOPS + ",11,58\n", "row 6 sums up"),
        (SHOPS + "Average,2.75,14.5\n", "row 6 sums up"),
        (SHOPS + "Subtotal,11,58\ne,1,1\nf,1,2\nSubtotal,2,3\ng,3,3\n", "row 6 sums up"),
        (CLEAN + '1,"red,a\n', "quotes"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        read(tmp_path, text)


def prepared(folder, **fields):
    experiment = build_experiment(read_config("configs/tables.py:smoke", {}))
    return experiment.replace(data=str(folder), **fields).prepared(folder, True)


def test_a_folder_gives_each_table_its_kind_and_skips_stray_files(tmp_path):
    frame = pd.DataFrame({"x": np.arange(80) / 3, "t": list("uv") * 40, "y": np.arange(80) % 3})
    for folder in ("Regression", "mine"):
        (tmp_path / folder).mkdir()
        frame.to_csv(tmp_path / folder / "grades.CSV", index=False)
    for stray in ("._grades.csv", "~$grades.csv", "notes.txt"):
        (tmp_path / "mine" / stray).write_bytes(b"\xff")
    found = {table.name: table.task for table in prepared(tmp_path / "*").real}
    assert {name: (task.classes, task.text) for name, task in found.items()} == {
        "Regression/grades.CSV": (0, (1,)),
        "mine/grades.CSV": (3, (1,)),
    }
    assert prepared(tmp_path / "mine", target="x").real[0].task.classes == 0
    with pytest.raises(InputError, match="grades has 80 rows, and needs 64"):
        prepared(tmp_path / "mine", rows=(64,))
    with pytest.raises(InputError, match=r"holds no \.csv file"):
        prepared(tmp_path)
