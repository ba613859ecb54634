"""An outside controller: PI loops over Modbus TCP, with Python's standard library alone.

    coldaisle test standard --command "python examples/controllers/modbus_pi.py" --lock-step

It knows the `twin` register map (`coldaisle serve SITE --points map.csv` lists it) and the default site's targets and
limits. It keeps time by the `sim_time` register, so it runs at any speed.
"""

import argparse
import os
import socket
import statistics
import struct
import time
from collections.abc import Callable
from typing import NamedTuple

CAT, DP = 25.0, 5.0  # targets, °C and Pa
FAN, VALVE = (0.4, 1.0, 0.03), (0.2, 1.0, 0.04)  # lowest, highest, and largest move in a step
FAN_COUNTS, VALVE_COUNTS = 20000, 10000  # at 100 %
FAILED = -32768
GIVE_UP_SECONDS = 30


class Ahu(NamedTuple):
    """One unit's readings; None where every sensor has failed."""

    lat: float | None
    cat: float | None
    dp: float | None
    seconds: int
    free: bool  # neither tripped nor with an operator
    fan: float  # the commands in force
    valve: float


Law = Callable[[Ahu, Ahu], tuple[float, float]]  # from this step's readings and the last step's, to fan and valve


def ask(link: socket.socket, unit: int, request: bytes) -> bytes | None:
    """One Modbus transaction. Returns None if the reply is an exception."""
    link.sendall(struct.pack(">HHHB", 1, 0, len(request) + 1, unit) + request)
    reply = b""
    while len(reply) < 8 or len(reply) < 6 + int.from_bytes(reply[4:6]):
        if not (more := link.recv(260)):
            raise ConnectionError("the server closed the connection")
        reply += more
    return None if reply[7] & 0x80 else reply[8:]


def read(link: socket.socket, unit: int) -> Ahu | None:
    if (reply := ask(link, unit, struct.pack(">BHH", 4, 0, 23))) is None:
        return None
    signed, words = struct.unpack(">23h", reply[1:]), struct.unpack(">23H", reply[1:])

    def median(counts: tuple[int, ...]) -> float | None:
        good = [count / 100 for count in counts if count != FAILED]
        return statistics.median(good) if good else None

    sensors = median(signed[2:3]), median(signed[5:8]), median(signed[8:11])
    commands = words[21] / FAN_COUNTS, words[22] / VALVE_COUNTS
    return Ahu(*sensors, words[17] | words[18] << 16, not words[19] & 0b101, *commands)


def write(link: socket.socket, unit: int, fan: float, valve: float) -> None:
    """`enable` goes with every command, so that a unit whose watchdog has fired is taken back."""
    ask(link, unit, struct.pack(">BHHB3H", 16, 0, 3, 6, 1, round(fan * FAN_COUNTS), round(valve * VALVE_COUNTS)))


def pi(now: Ahu, last: Ahu) -> tuple[float, float]:
    """The fan holds DP and the valve holds CAT. Each adds to the command in force, so neither can wind up."""
    fan = valve = 0.0
    if now.dp is not None:
        fan = 0.004 * (DP - now.dp)
    if now.lat is not None and last.lat is not None:
        valve = 0.05 * (now.lat - last.lat)  # the air leaving the coil moves first, so it damps the loop
    if (air := now.lat if now.cat is None else now.cat) is not None:
        valve += 0.015 * (air - CAT)
    return moved(now.fan, fan, *FAN), moved(now.valve, valve, *VALVE)


def moved(command: float, move: float, lowest: float, highest: float, rate: float) -> float:
    return min(max(command + min(max(move, -rate), rate), lowest), highest)


def control(link: socket.socket, ahus: int, period: float, law: Law) -> None:
    """Command every unit that answers, once in each period of the floor's time."""
    last: dict[int, Ahu] = {}
    done = None
    while True:
        floor = {unit: ahu for unit in range(1, ahus + 1) if (ahu := read(link, unit))}
        step = max((ahu.seconds // period for ahu in floor.values()), default=done)
        if step == done:
            time.sleep(0.02)
            continue
        for unit, ahu in floor.items():
            if ahu.free:
                write(link, unit, *law(ahu, last.get(unit, ahu)))
        last, done = floor, step


def main(law: Law) -> None:
    """Options default to what `coldaisle test` puts in the environment. A lost connection is opened again."""
    parser = argparse.ArgumentParser(description="Control a floor over Modbus TCP.")
    for name, default in {"host": "127.0.0.1", "port": 5020, "ahus": 8, "period": 30.0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=os.getenv(f"COLDAISLE_{name.upper()}", default))
    options, connected = parser.parse_args(), time.monotonic()
    while time.monotonic() - connected < GIVE_UP_SECONDS:
        try:
            with socket.create_connection((options.host, options.port), timeout=10) as link:
                try:
                    control(link, options.ahus, options.period, law)
                finally:
                    connected = time.monotonic()
        except OSError:
            time.sleep(0.2)
    raise SystemExit(f"nothing has answered at {options.host}:{options.port} for {GIVE_UP_SECONDS} s")


if __name__ == "__main__":
    main(pi)
