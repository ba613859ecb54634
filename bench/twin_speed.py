"""`bench twin`: the compiled floor beside the same equations in vectorised NumPy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coldaisle.bench.timing import Result, machine, repeated, spread, timed
from coldaisle.bench.workload import bench_site
from coldaisle.controllers import REFRESH_STEPS, rollout, see, settled
from coldaisle.hil import make_pid
from coldaisle.traces import RunError
from coldaisle.twin import Drivers, FloorState, Twin, floor, room

STEPS = 240
TOLERANCE = 0.01  # K or Pa


def bench_twin(ahus: int = 48, *, batch: int = 256, peers: bool = True, seed: int = 0) -> Result:
    """Seconds per floor-step of the physics, alone and in a batch, and of a batch of whole closed loops under PID."""
    site = bench_site(ahus)
    twin, pid = site.build_twin().without_events(), jax.device_put(make_pid(site))
    start = settled(twin, pid, seed)
    drivers = twin.scenario.drivers(twin.parameters, start.twin.step, twin.period, start.twin.seed)
    walk = np.cumsum(np.random.default_rng(seed).uniform(-0.01, 0.01, (STEPS, batch, 2, ahus)), axis=0)
    commands = np.float32(np.clip(np.asarray(start.applied) + walk, 0.4, 1))
    many = jax.tree.map(lambda x: jnp.tile(x, (batch, 1)), start.twin.floor)

    result = {"ahus": ahus, **machine(), **_race(twin, start.twin.floor, drivers, commands[:, 0], peers)}
    result["batch"] = {"floors": batch, **_race(twin, many, drivers, commands, peers)}

    def closed_loop(seed: jax.Array, floor: Any) -> tuple[jax.Array, ...]:
        floor = floor._replace(twin=floor.twin._replace(seed=seed))
        rows = rollout(twin, pid, floor, pid.init(see(twin, floor), seed), STEPS // REFRESH_STEPS, learn=False)[-1]
        return rows["cat"].max(), rows["dp"].min(), rows["fan_power"].sum()

    loops, seeds = jax.jit(jax.vmap(closed_loop, (0, None))), jnp.arange(batch, dtype=jnp.uint32)
    result["closed_loop"] = {"floors": batch, **_per_step(lambda: loops(seeds, start), batch * STEPS, 3)}
    return result


@jax.jit
def _compiled(twin: Twin, state: FloorState, drivers: Drivers, commands: jax.Array) -> FloorState:
    advance = jax.vmap(twin.advance, (0, 0, None)) if commands.ndim == 4 else twin.advance
    return jax.lax.scan(lambda now, command: (advance(now, command, drivers), None), state, commands)[0]


def _numpy(twin: Twin, state: FloorState, drivers: Drivers, commands: np.ndarray) -> FloorState:
    """The physics is written against the array API, so this runs the very same code, in float32."""
    p, layout, dt = twin.parameters, twin.layout, twin.period / twin.substeps
    links = room.conductances(p, layout)
    for command in commands:
        targets = floor.actuator_targets(p, state, command, drivers)
        for _ in range(twin.substeps):
            state = floor.substep(p, layout, links, state, targets, drivers, dt)
    return state


def _per_step(work: Any, steps: int, times: int) -> Result:
    first, seconds = timed(work)[1], repeated(work, times)
    figures = spread(x / steps for x in seconds)
    return figures | {
        "floor_steps_per_second": 1 / figures["median_seconds"],
        "compile_seconds": max(first - min(seconds), 0),
    }


def _race(twin: Twin, state: FloorState, drivers: Drivers, commands: np.ndarray, peers: bool) -> Result:
    steps, on_device = commands[..., 0, 0].size, jax.device_put(commands)
    times = 3 if commands.ndim == 4 else 20
    result = _per_step(lambda: _compiled(twin, state, drivers, on_device), steps, times)
    if peers:
        on_host = *jax.device_get((twin, state, drivers)), commands
        theirs = spread(x / steps for x in repeated(lambda: _numpy(*on_host), times))
        pairs = jax.tree.map(
            lambda a, b: float(abs(a - b).max()), _compiled(twin, state, drivers, on_device), _numpy(*on_host)
        )
        if not (difference := max(jax.tree.leaves(pairs))) < TOLERANCE:
            raise RunError(f"the compiled twin and NumPy end {difference:.3g} apart; the limit is {TOLERANCE}")
        speedup = theirs["median_seconds"] / result["median_seconds"]
        result |= {"peers": {"numpy": theirs}, "median_speedup": speedup, "largest_difference": difference}
    return result
