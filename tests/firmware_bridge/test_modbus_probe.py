import json

import numpy as np
import pytest

from coldaisle.firmware_bridge import LinkFault, probe, register_map
from coldaisle.traces import RunError

from .kit import closed_port, served, site

TRUE_MAP = """
[points]
lat = { table = "input", address = 2, type = "int16", scale = 0.1, unit = "°F" }
dp = { table = "input", address = 5, type = "int16", scale = 0.01 }
cat = { table = "input", address = 8, type = "int16", scale = 0.01, sentinel = -32768 }
load = { table = "input", address = 11, type = "float32", word_order = "low_first" }
fan_power = { table = "input", address = 13, type = "float32", word_order = "low_first" }
"""
LOAD = "type = 'float32', word_order"


def test_every_value_is_shown_raw_and_decoded_and_nothing_is_written():
    with served(faults=[LinkFault(kind="exception", ahus=2, code=11)]) as (server, config):
        rows = json.loads(json.dumps(probe(config, 2), allow_nan=False))
        assert server.writes == 0
    assert len(rows) == len(register_map(config, 2)) == 2 * 21
    found = {(row["ahu"], row["signal"], row["sensor"]): row for row in rows}
    assert found[1, "dp", 1] == {
        **{"ahu": 1, "signal": "dp", "sensor": 1, "device": server.address, "unit_id": 1, "table": "input"},
        **{"address": 8, "raw": [65336], "value": -2.0, "unit": "Pa", "quality": "good", "hint": ""},
    }
    assert (found[1, "lat", 1]["quality"], found[1, "lat", 1]["value"]) == ("failed", None)
    assert found[2, "dp", 1]["quality"] == "no_reply" and "unit id" in found[2, "dp", 1]["hint"]


@pytest.mark.parametrize(
    ("name", "keys", "hint"),
    [
        ("load", f"address = 11, {LOAD} = 'high_first'", "word_order = 'low_first' it would read 140 kW"),
        ("load", "address = 11, type = 'uint32', word_order = 'low_first'", "type = 'float32' it would read 140 kW"),
        ("load", f"address = 12, {LOAD} = 'low_first'", "count from 1: input 11 reads 140 kW"),
        ("dp", "address = 5, type = 'uint16', scale = 0.01", "type = 'int16' it would read -2 Pa"),
        ("dp", "address = 6, type = 'int16', scale = 0.01", "count from 1: input 5 reads -2 Pa"),
        ("dp", "address = 30006, type = 'int16', scale = 0.01", "looks like a reference: input 5 reads -2 Pa"),
        ("dp", "address = 99, type = 'int16'", "illegal address); check the table"),
        ("lat", "address = 2, type = 'int16', scale = 0.1", "unit = '°F' it would read 20 °C"),
        ("lat", "address = 2, type = 'int16'", "scale = 0.1 and unit = '°F' it would read 20 °C"),
        ("lat", "address = 2, type = 'int16', scale = 1000", "check scale and unit"),
        ("cat", "address = 8, type = 'int16', scale = 0.01", "add sentinel = 0x8000"),
    ],
)
def test_a_wrong_map_gets_a_hint(name, keys, hint):
    with served(TRUE_MAP, 1) as (server, _):
        server.publish(0, {"lat": [20], "cat": [np.nan], "load": [140], "fan_power": [5]})
        (row,) = probe(site(f"port = {server.port}\npoints.{name} = {{ table = 'input', {keys} }}"), 1)
    assert hint in row["hint"]


@pytest.mark.parametrize(
    ("name", "true", "keys", "hint"),
    [
        ("cat", [24, 24], "scale = 0.001", "with scale = 0.01 it would read 24 °C"),
        ("cat", [24, 24], "scale = 0.005", "with scale = 0.01 it would read 24 °C"),
        ("cat", [24, 24], "scale = 0.02", "with scale = 0.01 it would read 24 °C"),
        ("cat", [24, 24], "scale = 0.01, unit = '°F'", "with unit = '°C' it would read 24 °C"),
        ("cat", [77, 77], "scale = 0.01", "with unit = '°F' it would read 25 °C"),
        ("cat", [16, 35], "scale = 0.01", ""),
        ("dp", [0.02, 0.05], "scale = 0.01", "with unit = 'inH2O' it would read 4.982 Pa"),
        ("dp", [0.02, 4], "scale = 0.01", ""),
        ("dp", [0.02, 0.05], "scale = 0.01, unit = 'inH2O'", ""),
    ],
)
def test_a_value_that_no_hall_has_gets_a_hint(name, true, keys, hint):
    point = f"table = 'input', type = 'int16', address = {8 if name == 'cat' else 5}, {keys}"
    with served(TRUE_MAP, 2) as (server, _):
        server.publish(0, {name: true})
        rows = probe(site(f"port = {server.port}\npoints.{name} = {{ {point} }}"), 2)
    assert hint in rows[0]["hint"] and [bool(row["hint"]) for row in rows] == [bool(hint)] * 2


def test_probing_nothing_is_an_error():
    with closed_port() as port, pytest.raises(RunError, match="no Modbus device answers"):
        probe(site(f"port = {port}"), 1)
