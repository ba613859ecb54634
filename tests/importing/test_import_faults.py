"""Bad input gets one line that names the cause, and never costs an existing file."""

import io
from contextlib import suppress
from datetime import datetime

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coldaisle.traces import InputError
from coldaisle.traces.importing import import_trends, reading

GOOD = "Time,Supply\n2025-03-14 08:00,18.5\n2025-03-14 08:05,18.7\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n\n", "no column of dates"),
        ("Time,Supply\n", "no rows"),
        ("Rack,Supply\nA,18.5\n", "--time-column"),
        ("Time,Note\n2025-03-14 08:00,hello\n", "no numbers"),
        ("Time,Supply\n2025-03-14 08:00,18,5\n2025-03-14 08:05,18,7\n", "more cells than the header"),
        (GOOD + "Time,Return\n2025-03-14 08:00,30\n", "second table with other columns begins at row 4"),
        (GOOD + '2025-03-14 08:10,"18.9\n2025-03-14 08:15,19\n2025-03-14 08:20,19\n', "quote that is not closed"),
        (
            GOOD + '2025-03-14 08:10,"18.9\n2025-03-14 08:15,"19,1"\n' + GOOD[12:],
            "quote before '18.9' takes in the next",
        ),
        (GOOD + "soon,1\n" * 20, "row 4, 'soon 1'"),
        ("Date,Slot,Supply\n" + "".join(f"2025-03-14,{hour},{hour}\n" for hour in range(24)), "no time of day"),
        (bytes(range(256)) * 50, "log.csv"),
        pytest.param("x" * 9_000_000 + "x" * 2_000_000, "limit", id="one long line"),
    ],
)
def test_bad_files(load, text, message):
    refusal = load.refusal(text)
    assert "log.csv" in refusal and message in refusal


@pytest.mark.parametrize(
    "option",
    [
        {"timezone": "Mars/Olympus"},
        {"period": 0},
        {"period": float("nan")},
        {"max_gap": 60},
        {"date_order": "dym"},
        {"decimal": ";"},
        {"encoding": "hex"},
        {"time_unit": "weeks"},
        {"time_column": "Clock"},
        {"point_column": "Tag"},
    ],
)
def test_bad_options_are_named(load, option):
    assert "--" + next(iter(option)).replace("_", "-") in load.refusal(GOOD, **option)


def test_damaged_workbooks(load):
    book, data = openpyxl.Workbook(), io.BytesIO()
    book.active.append([datetime(2025, 3, 14, 8), 18.5])
    book.save(data)
    whole = data.getvalue()
    cells = whole.index(b"sheet1.xml") + 50
    for content in (whole[:2000], whole[:cells] + bytes(100) + whole[cells + 100 :], GOOD):
        assert "cannot be read as a workbook" in load.refusal({"book.xlsx": content})


def test_limits(load, monkeypatch):
    monkeypatch.setattr(reading, "MAX_ROWS", 1)
    assert "limit of 1 rows" in load.refusal(GOOD)


def test_existing_files_survive(load):
    load(GOOD)
    before, log = load.out.read_bytes(), load.write("log.csv", GOOD)
    load.refusal("Time,Supply\n03/04/2025 08:00,1\n")
    for files, out, force, message in (
        (log, load.out, False, "--force"),
        (log, log, True, "also an input"),
        (log.with_name("other.csv"), load.out, True, "no such file"),
    ):
        with pytest.raises(InputError, match=message):
            import_trends(files, out, force=force)
    assert (load.out.read_bytes(), log.read_text()) == (before, GOOD)


WORDS = [
    "Time",
    "Date",
    "Value",
    "Point",
    "Status",
    "Unit",
    "°F",
    "{down}",
    "On",
    "1,234",
    "18.5",
    "",
    "",
    '"',
    "\0",
    "7",
]
WORDS += ["2025-03-14 08:00", "2025-03-14 08:05 EST", "3/4/25", "08:00", "45730", "1e400", "Point_1:", "5 kW", "٣"]


@settings(max_examples=200)
@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=5), max_size=7), st.sampled_from([None, 86400]))
def test_any_table_gives_a_trace_or_a_refusal(load_many, rows, period):
    with suppress(InputError):
        trace = load_many("\n".join(map(";".join, rows)), period=period)
        assert (trace.time[1:] > trace.time[:-1]).all()
        assert all(len(values) == len(trace.time) for values in trace.signals.values())
