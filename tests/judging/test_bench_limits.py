"""Suite files and judging, with no twin running."""

from pathlib import Path

import numpy as np
import pytest

from coldaisle.bench.testing import Limit, load_suite
from coldaisle.bench.testing.conduct import idleness, misconduct
from coldaisle.hil import parse_site
from coldaisle.traces import InputError, Source, Trace

SITE = parse_site("[layout]\naisles = 2\n[targets]\ncat = 22\ncat_limit = 26")
STEADY = np.array([[0.7] * 4, [0.6] * 4])
LIMIT = 'limits = [{ signal = "cat", max = 27 }]\n'


def calm(rows=40):
    levels = {"cat": 22.0, "dp": 5.0, "fan_command": 0.7, "valve_command": 0.6, "source": 0}
    return Trace(1e9 + 30.0 * np.arange(rows), {name: np.full((rows, 4), x) for name, x in levels.items()})


def judged(trace, **keys):
    return Limit(**keys).resolved(SITE, len(trace.time)).judge(trace, SITE)


def test_a_failure_says_which_limit_where_and_when():
    trace = calm()
    trace.signals["cat"][10:14, 1:3], trace.signals["cat"][12, 2] = 26.5, 28.25
    failure = judged(trace, signal="cat", max="cat_limit", why="Too hot.")
    assert str(failure) == (
        "cat <= 26 °C: broken at AHUs 2-3 from 0:05:00 to 0:06:30; worst 28.25 °C at AHU 3 at 0:06:00. Too hot."
    )
    assert (failure.ahus, failure.seconds) == ((2, 3), 300)


@pytest.mark.parametrize(
    ("keys", "broken"),
    [
        ({"max": 28}, False),
        ({"max": "cat + 5.5"}, True),
        ({"min": "cat - 0.1"}, False),
        ({"min": 22.1}, True),
        ({"max": 27, "grace": 120}, False),
        ({"max": 27, "grace": 119}, True),
        ({"max": 27, "end": 300}, False),
        ({"max": 27, "start": 540}, True),
        ({"max": 27, "start": 541}, False),
        ({"max": 27, "ahus": "1, 3-4"}, False),
        ({"max": 27, "except_ahus": [2]}, False),
    ],
)
def test_bounds_windows_zones_and_grace(keys, broken):
    trace = calm()
    trace.signals["cat"][[10, 11, 12, 13, 15, 16, 17, 18], 1] = 28
    assert bool(judged(trace, signal="cat", **keys)) == broken


def test_what_is_missing_cannot_pass():
    trace = calm()
    trace.signals["dp"][3, 0] = np.nan
    assert judged(trace, signal="dp", min=0).ahus == (1,)
    assert "records no pue" in str(judged(trace, signal="pue", max=2))
    assert "it is nan" in str(judged(trace, kpi="controller_seconds", max=1))
    assert judged(trace, kpi="seconds_to_breach", min=600) is None


def test_a_kpi_limit_names_the_worst_zone_and_keeps_to_its_window():
    trace = calm()
    trace.signals["cat"][:20, 3] = 23
    assert str(judged(trace, kpi="in_band", min=0.9)) == (
        "in_band >= 0.9: it is 0.875 at AHUs 1-4 from 0:00:00 to 0:19:30; worst 0.5 at AHU 4"
    )
    assert judged(trace, kpi="in_band", min=0.9, start=600) is None
    assert judged(trace, kpi="in_band", min=0.9, except_ahus=[4]) is None


def test_two_moves_in_one_period_are_forgiven_only_on_a_free_running_clock():
    trace = calm()
    trace.signals["fan_command"][5:, 0] = 0.76
    (failure,) = misconduct(trace, SITE, STEADY, in_step=True)
    assert (failure.limit, failure.ahus, failure.seconds) == ("fan_rate <= 0.03 a step", (1,), 150)
    assert not misconduct(trace, SITE, STEADY, in_step=False)
    trace.signals["fan_command"][6:, 0], trace.signals["fan_command"][7:, 0] = 0.82, 0.88
    trace.signals["fan_command"][8:, 0] = 0.94
    assert "in 150 s 0.24" in str(*misconduct(trace, SITE, STEADY, in_step=False))


def test_range_control_and_idleness():
    trace = calm()
    assert idleness(trace, STEADY) and not misconduct(trace, SITE, STEADY, True)
    trace.signals["valve_proposed"] = trace.signals["valve_command"].copy()
    trace.signals["valve_proposed"][7, 2], trace.signals["source"][30:, 0] = np.nan, Source.LOCAL
    found = {failure.limit: (failure.ahus, failure.seconds) for failure in misconduct(trace, SITE, STEADY, True)}
    assert found == {"0.2 <= valve_command <= 1": ((3,), 210), "keeps control": ((1,), 900)}


def test_the_standard_suite_follows_the_site_that_it_is_given():
    names = ["load step", "burst", "warm water", "fan trip", "stuck valve", "dead sensor", "lost link"]
    assert [case.name for case in load_suite("standard").cases] == names
    suite = load_suite("standard", site=SITE, cases=["SEVERE", "load-step"], seed=7)
    assert [(case.name, case.seed) for case in suite.cases] == [("load step", 7), ("fan trip", 7), ("stuck valve", 7)]
    assert [str(limit) for limit in suite.cases[0].limits[:2]] == ["cat <= 26 °C", "21 <= cat <= 23 °C from 0:30:00"]


def test_a_case_replaces_only_the_scenario_keys_that_it_gives(tmp_path):
    (tmp_path / "floor.toml").write_text("[layout]\naisles = 1\n[scenario]\nload = 0.5\newt = 15")
    (tmp_path / "suite.toml").write_text(f'site = "floor.toml"\n{LIMIT}[[cases]]\nname = "a"\nscenario.ewt = 18')
    scenario = load_suite(tmp_path / "suite.toml").cases[0].site.scenario
    assert (scenario.load, scenario.ewt) == ((0.5,), 18)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("", "'a' has no limit to meet"),
        (LIMIT + '[[cases]]\nname = "A!"', "cases[1].name: 'A!' is too like"),
        (LIMIT + "hour = 1", "Did you mean 'hours'?"),
        (LIMIT + "hours = 5000", "over this floor's limit of 100,000"),
        (LIMIT + 'scenario.events = [{ kind = "fan_trip", ahus = [9] }]', "the floor has AHUs 1 to 8"),
        (LIMIT + 'scenario.events = [{ kind = "fan_trip", start = 3600 }]', "after the last step"),
        (LIMIT + 'scenario.load_file = { file = "none.csv" }', "none.csv: no such file"),
        (LIMIT + 'link_faults = [{ kind = "dead", ahus = [9] }]', "names AHU 9"),
        (LIMIT + '[[limits]]\nkpi = "cost"\nmax = 1\ncases = "b"', "no case has the name or tag 'b'"),
        ('limits = [{ signal = "cat" }]', "cases[0].limits[0]: give min, max or both"),
        ('limits = [{ signal = "heat", max = 1 }]', "there is no signal 'heat'"),
        ('limits = [{ kpi = "cost", signal = "cat", max = 1 }]', "either a signal or a kpi"),
        ('limits = [{ signal = "cat", max = "warm + 1" }]', "'warm + 1' is no bound"),
        ('limits = [{ signal = "cat", min = 30, max = "cat" }]', "can never be met"),
        ('limits = [{ signal = "cat", max = 27, start = 3600 }]', "too few steps to judge"),
        ('limits = [{ signal = "cat", max = 27, grace = 3600 }]', "too few steps to judge"),
        ('limits = [{ signal = "cat", max = 27, except_ahus = "1-8" }]', "must judge some of AHUs 1 to 8"),
    ],
)
def test_a_faulty_suite_is_refused_with_its_place(tmp_path, case, message):
    path = tmp_path / "suite.toml"
    path.write_text(f'[[cases]]\nname = "a"\n{case}')
    with pytest.raises(InputError) as refused:
        load_suite(path)
    assert str(refused.value).startswith(str(path)) and message in str(refused.value)


def test_a_newer_suite_is_refused_and_the_example_loads(tmp_path):
    (tmp_path / "suite.toml").write_text("format_version = 2\nnovelty = 1")
    with pytest.raises(InputError, match="upgrade coldaisle"):
        load_suite(tmp_path / "suite.toml")
    suite = load_suite(Path(__file__).parents[2] / "examples" / "suite.toml")
    assert Path(suite.controller.located(suite.folder)[0].removesuffix(":Pi")).is_file()
