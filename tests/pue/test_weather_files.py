import numpy as np
import pytest

from coldaisle.traces import InputError
from coldaisle.traces.weather import read_weather

HEAD = ["LOCATION,Zürich", *["COMMENTS 1,"] * 6, "DATA PERIODS,1,1,Data,Sunday,1/ 1,1/ 2"]


def epw(tmp_path, change=lambda lines: lines, per_hour=1):
    hours = [(i, i // per_hour) for i in range(48 * per_hour)]
    lines = [f"2020,1,{1 + h // 24},{1 + h % 24},0,?,{(i + 1) / per_hour / 2},-5.0,40,98000,0,0" for i, h in hours]
    (tmp_path / "w.epw").write_text("\r\n".join(change(HEAD + lines)) + "\r\n\r\n", encoding="latin-1")
    return tmp_path / "w.epw"


def table(tmp_path, header, row, hours=range(30)):
    rows = [f"2025-06-{1 + h // 24:02} {h % 24:02}:00,{row}" for h in hours]
    (tmp_path / "w.csv").write_text("\n".join([f"Time,{header}", *rows]), encoding="utf-8")
    return tmp_path / "w.csv"


@pytest.mark.parametrize("per_hour", [1, 4])
def test_epw_hours_count_from_one(tmp_path, per_hour):
    weather = read_weather(epw(tmp_path, per_hour=per_hour))
    np.testing.assert_allclose(weather.dry_bulb[1:], np.arange(1, 48) / 2)
    assert (weather.measure, weather.humidity[5], weather.pressure[5], weather.start) == ("dew_point", -5, 98000, None)


def test_epw_marks_for_missing_values_are_bridged_or_replaced(tmp_path):
    def lose(lines):
        return [x.replace(",5.0,", ",99.9,").replace(",-5.0,", ",99.9,").replace("98000", "999999") for x in lines]

    weather = read_weather(epw(tmp_path, lose))
    assert (weather.dry_bulb[10], weather.measure, weather.humidity[0]) == (5, "relative_humidity", 0.4)
    assert weather.pressure[0] == 101325


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[8:], "no DATA PERIODS"),
        (lambda lines: lines[:8], "no weather after"),
        (lambda lines: [*lines, "2020,1,3,1,0"], "line 57 is not an EPW record"),
        (lambda lines: lines[:12] + lines[13:], "line 13 is out of order"),
        (lambda lines: lines[:14], "give from a day"),
    ],
)
def test_faulty_epw_files_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_weather(epw(tmp_path, change))


@pytest.mark.parametrize(
    ("header", "row", "measure", "humidity", "pressure"),
    [
        ("Dry bulb (°F),Dew point (°F),Pressure (hPa)", "68,50,990", "dew_point", 10, 99000),
        ("Outdoor temperature,RH,Wind", "20,55,3", "relative_humidity", 0.55, 101325),
        ("Wet bulb temperature (°C),Air temperature (°C)", "15,20", "wet_bulb", 15, 101325),
    ],
)
def test_tables_are_read_by_their_column_names(tmp_path, header, row, measure, humidity, pressure):
    weather = read_weather(table(tmp_path, header, row))
    assert (weather.measure, len(weather.dry_bulb), weather.start) == (measure, 30, 1748736000)
    assert (weather.dry_bulb[3], weather.humidity[3], weather.pressure[3]) == pytest.approx((20, humidity, pressure))


@pytest.mark.parametrize(
    ("header", "row", "hours", "message"),
    [
        ("Temp,Wind", "20,3", range(30), "needs a column named"),
        ("Temp 1,Temp 2,RH", "20,21,50", range(30), "temp_1 or temp_2 could be the dry bulb"),
        ("Temp,RH", "85,50", range(30), "put its unit in the header"),
        ("Temp,RH", "20,50", [*range(10), *range(50, 60)], "no dry bulb for 41 hours from hour 9"),
    ],
)
def test_unclear_tables_are_refused(tmp_path, header, row, hours, message):
    with pytest.raises(InputError, match=message):
        read_weather(table(tmp_path, header, row, hours))
