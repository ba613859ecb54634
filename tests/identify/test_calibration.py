from dataclasses import replace

import floors
import numpy as np
import pytest

from coldaisle import hil
from coldaisle.identify.banded import Banded
from coldaisle.identify.calibration import FITTED, WATER_SIDE
from coldaisle.identify.playback import score_twin, thinned
from coldaisle.traces import InputError, Trace
from coldaisle.twin import TwinConfig

FACTORS = dict(zip(FITTED[:-1], np.random.default_rng(5).uniform(0.7, 1.3, len(FITTED) - 1), strict=True))
HIDDEN = "[twin]\n" + "".join(f"{name} = {getattr(TwinConfig(), name)[0] * x}\n" for name, x in FACTORS.items())


def test_hidden_parameters_come_back(tmp_path):
    start = floors.site("# a note of the user's\n[Twin]\nCoil_UA = 30\n")
    result = hil.calibrate(floors.explored(HIDDEN), start, tmp_path / "fitted.toml")
    truth = floors.site(HIDDEN).twin.build(floors.AHUS)
    known = {name: found for name, found in result.parameters.items() if found.status != "undetermined"}
    assert {"coil_ua", "air_flow", "water_flow", "coil_lag", "rack_lag"} <= set(known)
    for name, found in known.items():
        reduce = np.mean if found.status == "floor mean" else np.asarray
        assert reduce(found.values) == pytest.approx(reduce(getattr(truth, name)), rel=0.05), name
    assert result.errors["rmse"]["cat"][60] < 0.1 < 0.3 < result.errors["uncalibrated_rmse"]["cat"][60]

    written = hil.load_site(tmp_path / "fitted.toml")
    assert "a note of the user's" in written.text
    assert written.twin.calibrated.valve[0] == pytest.approx(
        floors.explored(HIDDEN).signals["valve_command"][:252].min(), abs=1e-3
    )
    assert score_twin(written.build_twin(), floors.explored(HIDDEN))["rmse"]["cat"][60] < 0.1


def test_an_air_side_log_leaves_the_water_side_undetermined(tmp_path):
    trace = floors.explored(HIDDEN + floors.CALM)
    bare = replace(
        trace, signals={name: trace.signals[name][:, :1] for name in ("lat", "eat", "fan_command", "valve_command")}
    )
    result = hil.calibrate(bare, floors.site(layout="aisles = 1\nends = [1, 0]"), tmp_path / "one.toml", steps=[12])
    assert all(result.parameters[name].status == "undetermined" for name in (*WATER_SIDE, "rack_lag"))
    assert result.errors["rmse"]["lat"][12] < 0.3 * result.errors["no_change_rmse"]["lat"][12]
    assert list(result.errors["rmse"]) == ["lat"]


def test_what_cannot_be_calibrated_is_refused(tmp_path):
    trace, out = floors.explored(), tmp_path / "out.toml"
    with pytest.raises(InputError, match="needs fan_command, valve_command, and cat or lat"):
        hil.calibrate(replace(trace, signals={"cat": trace.signals["cat"]}), floors.site(), out)
    with pytest.raises(InputError, match="has 6 AHUs where 8"):
        hil.calibrate(trace, floors.site(layout="aisles = 4"), out)
    with pytest.raises(InputError, match="no stretch of over 20"):
        hil.calibrate(trace.rows(slice(15)), floors.site(), out)
    assert not out.exists()


@pytest.mark.parametrize("ahus", [1, 4, 11])
def test_the_banded_solver_agrees_with_a_dense_one(ahus):
    random, reach = np.random.default_rng(ahus), min(4, ahus)
    banded, dense = Banded.zeros(3, ahus, reach), np.zeros((3 * ahus, 3 * ahus))
    for first in range(ahus - reach + 1):
        root, rows = random.normal(size=(3 * reach, 2)), slice(3 * first, 3 * (first + reach))
        banded.add(first, root @ root.T)
        dense[rows, rows] += root @ root.T
    extra, right, pooling = (
        random.uniform(1, 2, (3, ahus)),
        random.normal(size=(3, ahus)),
        np.array([0.9, 0.5, 0]) / ahus,
    )
    inverse = np.linalg.inv(dense + np.diag(extra.T.ravel()) - np.kron(np.ones((ahus, ahus)), np.diag(pooling)))
    solution, variance, means = banded.shifted(extra)._replace(pooling=pooling).solve(right)
    assert solution.T.ravel() == pytest.approx(inverse @ right.T.ravel())
    assert variance.T.ravel() == pytest.approx(np.diag(inverse))
    assert means == pytest.approx([inverse[p::3, p::3].mean() for p in range(3)])


def test_a_long_recording_is_thinned_evenly_but_keeps_what_is_asked_for():
    time = 30.0 * np.arange(100_000)
    trace, keep = Trace(time, {"cat": time[:, None] * np.ones(2)}), (time > 1e6) & (time < 1.1e6)
    assert len(thinned(trace, 2, [60]).time) == len(time)
    fewer = thinned(trace, 48, [60], keep)
    assert (fewer.time[[0, -1]] == time[[0, -1]]).all()
    assert np.isin(time[keep], fewer.time).all()
    assert 12_000 < len(fewer.time) < 16_000
    assert (fewer.signals["cat"][:, 1] == fewer.time).all()
