"""Commands that keep coldaisle off a floor, or off some of its AHUs, and that let it back."""

from typing import Annotated

from typer import Option

from coldaisle.cli import options as opt
from coldaisle.cli.common import Json, SiteFile, emit, fail, table


def stop(
    site: SiteFile,
    reset: Annotated[bool, Option("--reset", help="Release the latch.")] = False,
    host: opt.Host = None,
    port: opt.Port = None,
    as_json: Json = False,
) -> None:
    """Make any run on this machine hand the site back, and refuse --write until --reset.

    Example: coldaisle stop site.toml
    """
    from coldaisle.hil import load_site
    from coldaisle.hil.interlock import Interlock

    floor = load_site(site).at(host, port)
    interlock = Interlock(floor.modbus, floor.ahus)
    if reset:
        interlock.reset()
        emit(as_json, {"latched": False}, "The latch is released.")
        return
    ended = interlock.stop("by the stop command")
    said = "The run that was writing has ended." if ended else "No run was writing to these devices from this machine."
    emit(
        as_json,
        {"latched": True, "ended_a_run": ended},
        said,
        f"Writing is refused until: coldaisle stop {site} --reset",
    )


def release(
    site: SiteFile,
    ahus: Annotated[str | None, Option(metavar="LIST", help="Release these AHUs, such as 1-4,9, or all.")] = None,
    host: opt.Host = None,
    port: opt.Port = None,
    as_json: Json = False,
) -> None:
    """List the AHUs that an operator took back. With --ahus, let coldaisle control them again.

    Example: coldaisle release site.toml --ahus 3
    """
    import numpy as np

    from coldaisle.cli.live import _numbers
    from coldaisle.firmware_bridge.layout import name_ahus
    from coldaisle.hil import load_site
    from coldaisle.hil.interlock import Interlock

    floor = load_site(site).at(host, port)
    numbers = range(1, floor.ahus + 1)
    wanted = numbers if ahus and ahus.strip().lower() == "all" else _numbers(ahus) or ()
    if max(wanted, default=1) > floor.ahus:
        fail(f"--ahus: {site} has AHUs 1 to {floor.ahus}")
    holds = Interlock(floor.modbus, floor.ahus).holds
    freed = np.flatnonzero(holds.held() & np.isin(numbers, wanted))
    holds.release(np.isin(numbers, wanted))
    held = holds.since()
    said = [f"Released: {name_ahus(freed)}." if len(freed) else "None of those AHUs was held."] if wanted else []
    rows = [(ahu + 1, f"{time:%Y-%m-%d %H:%M:%S %z}") for ahu, time in held.items()]
    hint = f"To let coldaisle control them again: coldaisle release {site} --ahus LIST"
    emit(
        as_json,
        {"released": freed + 1, "held": [ahu + 1 for ahu in held]},
        *said,
        *([table("Held by an operator", ["AHU", "Since"], rows), hint] if held else ["No AHU is held."]),
    )
