"""Which columns are points: repeated names across files, counters, tags, and units after a comma."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from coldaisle.traces.importing import delimited


def table(header, minutes, cells):
    return f"Time,{header}\n" + "".join(f"2025-03-14 08:{minute:02},{cells}\n" for minute in minutes)


def by_name(trace):
    return {name: values.tolist() for name, values in trace.signals.items()}


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Air,Supply,Water,Supply", "1,18,2,25"),
        ("Water,Supply,Air,Supply", "2,25,1,18"),
        ("Air,Fan,Supply,Water,Supply", "1,,18,2,25"),
    ],
)
def test_repeated_names_are_joined_column_by_column(load, header, cells):
    trace = load({"a.csv": table("Air,Supply,Water,Supply", [0, 1], "1,18,2,25"), "b.csv": table(header, [2], cells)})
    assert by_name(trace) == {
        "air": [1] * 3,
        "water": [2] * 3,
        "column_3_supply": [18] * 3,
        "column_5_supply": [25] * 3,
    }


def test_a_repeated_name_that_one_file_lacks(load):
    trace = load(
        {"a.csv": table("Air,Supply,Water,Supply", [0], "1,18,2,25"), "b.csv": table("Water,Supply", [1], "2,26")}
    )
    assert_array_equal([trace.signals["column_3_supply"], trace.signals["column_5_supply"]], [[18, np.nan], [25, 26]])


def test_columns_of_one_name_that_mostly_agree_stay_apart(load):
    trace = load(table("Fan,Fan", range(50), "1,1") + "2025-03-14 08:50,1,0\n")
    assert [values[-1] for values in trace.signals.values()] == [1, 0]


@pytest.mark.parametrize("name", ["AHU{}_2025-0{}.csv", "AHU{} {month} 2025.csv"])
def test_monthly_files_for_each_of_several_units(load, name):
    files = {
        name.format(ahu, part, month=month): table("SAT,T,T", [2 * part, 2 * part + 1], f"{17 + ahu},{ahu}1,{ahu}2")
        for ahu in (1, 2)
        for part, month in ((3, "March"), (4, "April"))
    }
    found = by_name(load(files))
    assert (len(found), found["ahu1_sat"], found["ahu2_column_4_t"]) == (6, [18] * 4, [22] * 4)


@pytest.mark.parametrize("name", ["#", "", "No.", "Record", "RecNum", "Scan Number", "index", "Unnamed: 0", "id"])
@pytest.mark.parametrize("step", [1, -1, 1.0])
def test_counters_are_left_out(load, name, step):
    rows = "".join(f"{50 + step * row},2025-03-14 08:0{row},{18 + row}\n" for row in range(4))
    assert by_name(load({"SAT.csv": f"{name},Time,Value\n{rows}"})) == {"sat": [18, 19, 20, 21]}
    assert "only numbers the rows" in load.notes


def test_a_map_keeps_a_counter_and_other_numbers_are_none(load):
    text = "Time,Sample,Starts,Index\n" + "".join(
        f"2025-03-14 08:0{row},{row},{row},{row % 2 * 40}\n" for row in range(4)
    )
    assert list(load(text).signals) == ["starts", "index"]
    assert list(load(text, map="points.Sample = {}").signals) == ["sample", "starts", "index"]


@pytest.mark.parametrize("racks", [("A1", "B2"), ("1", "2")])
@pytest.mark.parametrize("head", [700, 10**6])
def test_influxdb_annotated_csv(load, monkeypatch, racks, head):
    monkeypatch.setattr(delimited, "HEAD_BYTES", head)
    header = (
        "#group,false,false,true,true,false,false,true,true,true\n"
        "#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string\n"
        "#default,_result,,,,,,,,\n,result,table,_start,_stop,_time,_value,_field,_measurement,rack\n"
    )
    query = "2024-05-06T00:00:00Z,2024-05-07T00:00:00Z"
    tables = [
        "".join(f",,{n},{query},2024-05-06T10:{m:02}:00Z,{20 + n},inlet,hall,{rack}\n" for m in range(30))
        for n, rack in enumerate(racks)
    ]
    trace = load("\n".join(header + rows for rows in tables))
    assert by_name(trace) == {f"inlet_hall_{rack.lower()}": [20 + n] * 30 for n, rack in enumerate(racks)}
    assert_array_equal(np.diff(trace.time), 60)


@pytest.mark.parametrize(
    ("header", "name", "value", "unit"),
    [
        ("Temp, °F (LGR S/N: 20480001, SEN S/N: 20480001)", "temp", 10, "°C"),
        ("Temp, °F (LGR S/N: 20480001, SEN S/N: 20480002, LBL: Rack 4)", "temp_rack_4", 10, "°C"),
        ("Temp, *F(LGR S/N: 1)", "temp", 10, "°C"),
        ("Temp, (*F)", "temp", 10, "°C"),
        ("Supply,°F, mean", "supply_mean", 10, "°C"),
        ("RH, % (left)", "rh_left", 0.5, "1"),
        ("Static, in H2O", "static", 50 * 249.089, "Pa"),
        ("Batt, V (LGR S/N: 1)", "batt", 50, "V"),
        ("Intensity, lum/ft² (LGR S/N: 1)", "intensity", 50, "lum/ft2"),
        ("Hall 2, F", "hall_2_f", 50, ""),
        ("Supply, min", "supply_min", 50, ""),
    ],
)
def test_units_after_a_comma(load, header, name, value, unit):
    trace = load(table(f'"{header}"', [0], "50"))
    assert trace.units == {name: unit}
    assert_allclose(trace.signals[name], [value])


def test_tabs_between_stamps_and_negative_numbers_with_decimal_commas(load):
    trace = load("Time\tOutdoor\n2025-03-14 08:00:00\t-8,71\n2025-03-14 08:05:00\t-8,25\n")
    assert by_name(trace) == {"outdoor": [-8.71, -8.25]}
