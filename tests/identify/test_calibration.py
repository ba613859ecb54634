from dataclasses import replace

import floors
import numpy as np
import pytest

from coldaisle import hil
from coldaisle.identify.calibration import FITTED, WATER_SIDE
from coldaisle.identify.playback import score_twin
from coldaisle.traces import InputError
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
