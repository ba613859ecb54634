"""The chiller against real machines, and how it starts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from coldaisle.traces.weather import Weather
from coldaisle.twin.parameters import WATER_HEAT
from coldaisle.twin.plant import Demand, Plant, PlantConfig, chiller, outside_air

SPEEDS = ("fixed", "variable")
USUAL = 0.8, 6.7, 23.8  # part load, and °C of chilled water and of water from the towers
# % change in power from there: the 10th and 90th percentiles of EnergyPlus's curves for real machines.
REAL = {
    (0.8, 8.8, 23.8): {"fixed": (-7.0, -2.7), "variable": (-12.5, -6.2)},
    (0.8, 6.7, 18.0): {"fixed": (-18.6, -8.5), "variable": (-19.8, -10.8)},
    (0.8, 6.7, 13.0): {"fixed": (-30.8, -15.7), "variable": (-36.8, -19.1)},
    (0.4, 6.7, 23.8): {"fixed": (-51.4, -37.2), "variable": (-64.4, -49.3)},
}
STEP = 30.0


def equipment(**keys):
    return PlantConfig(**keys).build(1000, 50, 0.35)[0]


def power(p, load, supply, tower_water):
    """Of one chiller, with the flow of condenser water that its rating has."""
    cooling, drawn = load * p.chiller_capacity, 0.0
    flow = p.chiller_capacity * (1 + 1 / p.chiller_cop) / (35 - 29.44)  # kW/K
    for _ in range(5):
        drawn = chiller.power(p, cooling, 1, supply, tower_water + (cooling + drawn) / flow)
    return np.asarray(drawn)


@pytest.mark.parametrize("speed", SPEEDS)
@pytest.mark.parametrize("point", REAL)
def test_power_changes_as_that_of_real_machines_does(speed, point):
    p, (low, high) = equipment(chiller_speed=speed), REAL[point][speed]
    assert low < 100 * (power(p, *point) / power(p, *USUAL) - 1) < high


@pytest.mark.parametrize("speed", SPEEDS)
@pytest.mark.parametrize("keys", [{}, {"chiller_cop": 7, "least_lift": 35}])
def test_a_chiller_meets_its_rating(speed, keys):
    p = equipment(chiller_speed=speed, **keys)
    assert p.chiller_capacity / power(p, 1, 6.67, 29.44) == pytest.approx(p.chiller_cop, rel=1e-4)


@pytest.mark.parametrize("speed", SPEEDS)
def test_power_rises_with_load_and_lift_and_never_beats_carnot(speed):
    p = equipment(chiller_speed=speed)
    load, supply, condenser = np.meshgrid(np.arange(1, 21) / 20, np.arange(2, 31.0), np.arange(5, 66.0), indexing="ij")
    drawn = np.asarray(chiller.power(p, load * p.chiller_capacity, 1, supply, condenser))
    assert np.diff(drawn, axis=0).min() > 0 and np.diff(drawn, axis=1).max() <= 0 <= np.diff(drawn, axis=2).min()
    assert (drawn > load * p.chiller_capacity * (condenser - supply + 2) / (supply - 1 + 273.15)).all()


@pytest.mark.parametrize("speed", SPEEDS)
def test_warm_water_saves_nothing_below_the_least_lift(speed):
    usual, low = equipment(chiller_speed=speed), equipment(chiller_speed=speed, least_lift=4)
    assert power(usual, 0.8, 20, 22) == power(usual, 0.8, 24, 22) == power(usual, 0.8, 20, 15)
    assert power(low, 0.8, 24, 22) < power(low, 0.8, 20, 22) < power(usual, 0.8, 20, 22)


def test_the_fewest_chillers_run_that_keep_under_the_staging_setpoint():
    p = equipment()
    assert chiller.running(p, p.chiller_capacity * jnp.array([0, 0.8, 0.9, 9]), 0.85, 4).tolist() == [0, 1, 2, 4]


@jax.jit
def stepped(plant, tripped, heat):
    def demand(heat):
        return Demand(heat, 0.0, heat, 30.0)

    def step(state, now):
        state = plant.step(state, demand(now[1]), 20.0, now[0], 0.0, STEP)
        return state, (state.operation.chillers_running, state.operation.unmet_heat, state.supply)

    return jax.lax.scan(step, plant.init(demand(heat[0]), jnp.float32(20), 0.0), (tripped, heat))[1]


def run(trips=(), heat=lambda steps: 450, **keys):
    """An hour of four chillers of 373 kW, of which two are needed. A trip is its first step, its end and its size."""
    air = outside_air(Weather(*np.float32([[25, 25], [20, 20], [101325, 101325]]), "wet_bulb"))
    plant, steps = Plant(*PlantConfig(economiser=0, **keys).build(1000, 50, 0.35), air, 0.0), np.arange(120)
    tripped = sum((size * ((first <= steps) & (steps < end)) for first, end, size in trips), 0 * steps)
    return jax.device_get(stepped(plant, np.float32(tripped), np.float32(heat(steps) + 0 * steps)))


@pytest.mark.parametrize("delay", [0, 300, 600])
def test_a_spare_takes_over_after_the_delay_and_the_water_warms_meanwhile(delay):
    running, unmet, supply = run([(10, 120, 1)], restart_delay=delay)
    waiting = (np.arange(120) >= 10) & (np.arange(120) < 10 + delay / STEP)
    assert ((running == 1) == waiting).all() and (unmet[waiting] > 100).all()
    missing = delay * (unmet[10] / (WATER_HEAT * 50 * 2 * 120))  # K, were it spread over supply and return
    assert missing - 1e-3 <= supply.max() - 20 <= 2 * missing + 1e-3
    assert running[-1] == 2 and supply[-1] == pytest.approx(20, abs=0.01)


def test_a_brief_loss_of_all_chillers_lasts_for_the_delay_too():
    running, _, _ = run([(10, 11, 4)])
    assert np.flatnonzero(running == 0).tolist() == list(range(10, 21))


def test_each_chiller_waits_for_its_own_start():
    running, _, _ = run([(10, 15, 2), (10, 120, 1)])
    assert running[9:26].tolist() == [2] + [0] * 10 + [1] * 5 + [2]


def test_a_chiller_that_was_not_needed_has_to_start_again():
    def lull(steps):
        return np.where((steps >= 10) & (steps < 50), 150, 450)

    prompt, delayed = (np.flatnonzero(run(heat=lull, restart_delay=delay)[0] == 1) for delay in (0, 300))
    assert delayed[0] == prompt[0] and delayed[-1] == prompt[-1] + 10
