"""The cooling plant's device: its meters, and its one command, the chilled-water setpoint."""

from typing import NamedTuple

import numpy as np

from coldaisle.firmware_bridge import codec
from coldaisle.firmware_bridge.driver import Driver, Words
from coldaisle.firmware_bridge.poller import Scan
from coldaisle.traces.trace import SETPOINT


class PlantReadings(NamedTuple):
    """`values` are by signal, NaN unless good; a group of sensors gives its median. The flags are as an AHU's."""

    values: dict[str, float]
    online: bool
    remote: bool
    override: bool


def read_plant(scan: Scan, driver: Driver | None) -> PlantReadings:
    """Decode the latest pass, and tell the driver of it."""
    known, enabled, running, fault = scan.states()[0]
    override = bool(scan.flag("override", False)[0])
    if driver:
        driver.observe(known, enabled, running, fault, override=override)
    groups = {name: scan.signal(name)[0][0] for name in scan.group.slots}
    values = {name: np.nan if np.isnan(x).all() else float(np.nanmedian(x)) for name, x in groups.items()}
    return PlantReadings(values, known and not fault, bool(driver and driver.following and known), override)


def setpoint_words(driver: Driver, setpoint: float, lower: float = -np.inf, upper: float = np.inf) -> Words:
    return {
        SETPOINT: codec.encode_command(driver.profile.points[SETPOINT], np.array([setpoint]), lower, upper)[0].tolist()
    }
