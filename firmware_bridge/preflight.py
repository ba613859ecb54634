"""What must be true of a device before it is commanded."""

from collections.abc import Sequence

import numpy as np

from coldaisle.firmware_bridge import codec
from coldaisle.firmware_bridge.channel import Unit
from coldaisle.firmware_bridge.points import COMMANDS, Point
from coldaisle.firmware_bridge.profile import Fallback, Profile
from coldaisle.firmware_bridge.wire import ILLEGAL_ADDRESS, ILLEGAL_FUNCTION, ILLEGAL_VALUE, Refused
from coldaisle.traces.trace import SETPOINT

SHORTEST_WATCHDOG = 0.1


class Unsafe(Exception):
    """A device must not be commanded. The message gives the remedy."""


async def preflight(unit: Unit, least_cooling: Sequence[float]) -> float | None:
    """Check a device's settings, and return its watchdog's time. Raises `Unsafe`, or `LinkError` if it cannot tell.

    `least_cooling` is the lowest fixed (fan, valve) fallback that counts as cooling.
    """
    profile = unit.group.profile
    streamed = profile.commands + (["enable"] if profile.fed_by == "enable" else [])
    for name in streamed:
        if profile.points[name].persistent:
            raise Unsafe(f"{name} is stored in EEPROM, which a write per step wears out; map a volatile register")
    setting, fallback, watchdog = profile.fallback_setting, profile.fallback, profile.watchdog
    if setting:
        code = int(await _setting(unit, setting.point))
        if code not in setting.meanings:
            raise Unsafe(
                f"its fallback ({setting.table} {setting.address}) is {code}, which is not known to keep cooling"
            )
        fallback = setting.meanings[code]
        if setting.level and fallback == "level":
            fallback = await _setting(unit, setting.level)
        if setting.delay and fallback != "hold":
            watchdog = max(await _setting(unit, setting.delay), SHORTEST_WATCHDOG)
    if SETPOINT not in profile.commands:
        _check_fallback(profile, fallback, max(least_cooling[COMMANDS.index(name)] for name in profile.commands))
    elif fallback != "local" and not fallback == profile.fallback == "hold":
        raise Unsafe(
            "it is not known to return to its own setpoint when commands cease; set it to, "
            "then declare fallback = 'local' and its watchdog"
        )
    for check in profile.preflight:
        if (found := int(await _setting(unit, check.point))) != check.equals:
            raise Unsafe(f"{check.table} {check.address} is {found}, not {check.equals}: {check.problem}")
    return watchdog


async def _setting(unit: Unit, point: Point) -> float:
    place = f"{point.table} {point.address[0]}"
    try:
        value = codec.decode(point, await unit.fetch(point))[0][0]
    except Refused as refusal:
        if refusal.code in (ILLEGAL_FUNCTION, ILLEGAL_ADDRESS, ILLEGAL_VALUE):
            raise Unsafe(f"its setting at {place} gives {refusal}; check that the profile suits it") from None
        raise
    if np.isnan(value):
        raise Unsafe(f"its setting at {place} has no valid value; set it on the device")
    return float(value)


def _check_fallback(profile: Profile, fallback: Fallback | None, least: float) -> None:
    remedy = "set it to return to local control or to full cooling"
    if fallback is None:
        raise Unsafe(f"what it does when commands cease is unknown; {remedy}, then declare that as its fallback")
    if fallback == "stop":
        raise Unsafe(f"it stops when commands cease; {remedy}")
    if fallback == "hold" and profile.fallback != "hold":
        raise Unsafe(f"it keeps the last command when commands cease; {remedy}, or declare fallback = 'hold'")
    if not isinstance(fallback, str) and (fallback < least or fallback == 0):
        raise Unsafe(f"it goes to {fallback:.0%} when commands cease, which is too little cooling; raise that setting")
