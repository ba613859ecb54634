"""Load, water temperature and tariffs from profiles, bursts and files."""

import jax
import numpy as np
import pytest

from coldaisle.hil import load_site, parse_site
from coldaisle.traces import InputError

STEADY = "load_swing = 0\nload_wander = 0\njob_size = 0\n"
LOG = "time (min),IT A (W),IT B (W),EWT (°F)\n0,50000,20000,68\n10,100000,20000,50\n20,,20000,59\n30,50000,20000,68\n"
PRICES = "Time (UTC),Price (EUR/MWh)\n2024-03-01 00:00,100\n2024-03-01 01:00,-20\n2024-03-01 02:00,300\n"
MARCH = 1_709_251_200.0


@pytest.fixture
def site(tmp_path):
    (tmp_path / "log.csv").write_text(LOG, encoding="utf-8")
    (tmp_path / "prices.csv").write_text(PRICES)

    def make(text):
        (tmp_path / "site.toml").write_text(f"[layout]\naisles = 1\n[twin]\nspread = 0\nit_power = 100\n{text}")
        return load_site(tmp_path / "site.toml")

    return make


def conditions(site, minutes):
    twin = site.build_twin()
    at = jax.vmap(lambda step: twin.scenario.drivers(twin.parameters, step, twin.period, np.uint32(3)))
    return jax.device_get(jax.jit(at)(2 * np.array(minutes)))


def test_a_daily_profile_is_a_shape_about_the_mean_load(site):
    floor = site("[scenario]\nload = 0.4\nload_scale = 1.5\nload_profile = [1, 3]\nload_wander = 0\njob_size = 0")
    assert conditions(floor, [0, 360, 720, 1080, 1440]).load[:, 0] == pytest.approx([30, 60, 90, 60, 30])


def test_files_are_converted_interpolated_and_repeated(site):
    floor = site(
        '[scenario]\nload_file = {file = "log.csv", column = "IT *", values = "zone_kw"}\n'
        'ewt_file = {file = "log.csv", column = "ewt", offset = 1}'
    )
    found = conditions(floor, [0, 5, 10, 20, 50])
    assert pytest.approx(np.array([[50, 75, 100, 75, 100], [20] * 5])) == found.load.T
    assert found.ewt[:, 1] == pytest.approx([21, 16, 11, 16, 11])


@pytest.mark.parametrize(
    ("keys", "first"),
    [('column = "it_a"', 70 * 50 / 68.75), ('column = "IT*", values = "floor_kw"', 35),
     ('column = "it_a", values = "share", scale = 0.005', 25)],
)  # fmt: skip
def test_what_a_load_file_may_hold(site, keys, first):
    twin = site(f'[scenario]\nload_file = {{file = "log.csv", {keys}}}').host_twin()
    assert 100 * twin.scenario.load[0] * twin.scenario.load_course.values[0] == pytest.approx([first] * 2)


@pytest.mark.parametrize("together", [True, False])
def test_bursts_have_their_size_and_duty(site, together):
    keys = f"load = 0.5\nburst_size = 0.3\nburst_duty = 0.25\nburst_seconds = 60\nburst_together = {together}".lower()
    load = conditions(site(f"[scenario]\n{STEADY}{keys}"), range(4000)).load.round(2)
    assert set(load.ravel()) == {50, 80} and (load == 80).mean() == pytest.approx(0.25, abs=0.03)
    assert (load[:, 0] == load[:, 1]).all() == together


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('load_file = {file = "log.csv"}', "set column to one of 'IT A"),
        ('load_file = {file = "log.csv", column = "IT C"}', "no signal 'IT C'"),
        ('load_file = {file = "log.csv", column = "*"}', "different units"),
        ('load_file = {file = "log.csv", column = "it_a", values = "share"}', "100.0 times the rated power"),
        ('load_file = {file = "prices.csv"}', "negative in places"),
        ('ewt_file = {file = "log.csv", column = "it_a"}', "outside 0 to 45"),
        ('ewt_file = {file = "prices.csv", start = 2025-01-01}', "runs from 2024-03-01 00:00"),
        ("burst_ahus = [3]", "AHUs 1 to 2"),
    ],
)
def test_a_mistaken_source_is_refused(site, keys, message):
    with pytest.raises(InputError, match=message):
        site(f"[scenario]\n{keys}").host_twin()


def test_prices_follow_their_own_dates_or_else_the_start_of_the_run(site):
    costs, hours = site('[costs]\nelectricity = {file = "prices.csv"}').costs, 3600 * np.array([0, 0.9, 1, 2])
    assert costs.rates(MARCH + 3600 + hours, MARCH + 3600)[0] == pytest.approx([-0.02, -0.02, 0.3, 0.1])
    assert costs.rates(2e9 + hours, 2e9)[0] == pytest.approx([0.1, 0.1, -0.02, 0.3])
    later = site('[costs]\nelectricity = {file = "prices.csv", start = 2024-03-01T02:00:00}').costs
    assert later.rates(MARCH + hours, MARCH)[0][0] == pytest.approx(0.3)


def test_a_daily_tariff_follows_the_local_clock(site):
    costs = site('[costs]\ncarbon = [0.2, 0.6]\ntimezone = "Europe/Berlin"').costs
    half_past_ten = MARCH + 10.5 * 3600 + 86400 * np.array([0, 60])  # UTC, before and after the clocks go forward
    assert costs.rates(half_past_ten, MARCH)[1].tolist() == [0.2, 0.6]


def test_a_traces_site_parses_and_prices_without_its_files(site):
    floor = site('[costs]\nelectricity = {file = "prices.csv"}\n[scenario]\nload_file = {file = "log.csv"}')
    time = 2e9 + 3600 * np.arange(2)
    elsewhere = parse_site(floor.text).costs
    assert elsewhere.rates(time, 2e9, floor.costs.signals(time, 2e9))[0] == pytest.approx([0.1, -0.02])
    with pytest.raises(InputError, match="no such file"):
        elsewhere.rates(time, 2e9)
