from dataclasses import replace
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import pytest

from coldaisle.identify import pue
from coldaisle.identify.pue.leaks import leaks
from coldaisle.identify.pue.linear import ridge
from coldaisle.identify.pue.trees import Forest, boost
from coldaisle.traces import InputError
from coldaisle.traces.logs import read_log

INPUTS = ["oat", "it_power", "supply", "wind"]
SAMPLE = Path(__file__).parent / "pue-model-1.h5"


def samples_of(log, inputs=INPUTS):
    return pue.gather(log, pue.choose(log, "pue", inputs))


def changed(log, **signals):
    return replace(log, signals=log.signals | signals)


@pytest.fixture(scope="module")
def fit(made_up_log):
    return pue.fit_pue(samples_of(made_up_log(1200)))


def test_the_default_comes_near_the_noise_with_honest_intervals(fit):
    assert fit.score.mae < 0.003 < fit.score.ridge_mae / 2 < fit.score.mean_mae
    assert 0.84 < fit.score.coverage < 0.98 and not fit.warnings


def test_the_papers_preset_has_its_shape_and_scaling_and_learns(made_up_log, monkeypatch, tmp_path):
    monkeypatch.setattr("coldaisle.identify.pue.training.PAPER_STEPS", (1200, 1200))
    samples = samples_of(made_up_log())
    fit, training = pue.fit_pue(samples, "paper", "shuffle"), pue.divide(samples, "shuffle")[0]
    assert [weights.shape for weights, _ in fit.model.learners.networks[0]] == [(4, 50), *[(50, 50)] * 4, (50, 1)]
    np.testing.assert_allclose(fit.model.scaling.scale, np.ptp(training.x, axis=0))
    assert fit.score.mae < fit.score.mean_mae / 2 and "Shuffling" in fit.warnings[-1]
    pue.write_pue_model(fit, tmp_path / "m.h5")
    assert pue.read_pue_model(tmp_path / "m.h5").model.preset == "paper"


def test_the_test_rows_never_reach_the_model(made_up_log, brief):
    samples = samples_of(made_up_log(100))
    spoiled = samples._replace(y=np.r_[samples.y[:70], samples.y[70:] + 1])
    first, second = (pue.fit_pue(x).model.predict(samples.x).value for x in (samples, spoiled))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("seed", range(3))
def test_a_short_noisy_log_with_a_hotter_end_does_not_lose_to_ridge(made_up_log, seed):
    samples = samples_of(made_up_log(150, noise=0.02, seed=seed, warming=60, period=86400))
    fit = pue.fit_pue(samples)
    assert fit.score.mae < 1.05 * fit.score.ridge_mae and fit.score.outside_share > 0.4
    assert any("extrapolate" in warning for warning in fit.warnings)


def test_stray_readings_and_spikes_in_training_do_little_harm(made_up_log):
    log = made_up_log()
    log.signals["oat"][[5, 90]], log.signals["pue"][10:250:40] = -999, 4
    assert pue.fit_pue(samples_of(log)).score.mae < 0.006


def test_a_log_in_which_nothing_varies_still_fits(made_up_log, brief, tmp_path):
    fit = pue.fit_pue(samples_of(changed(made_up_log(30), pue=np.full(30, 1.3), **dict.fromkeys(INPUTS, np.zeros(30)))))
    assert fit.score.mae < 1e-6 and "nothing learned about: oat" in fit.warnings[0]
    pue.write_pue_model(fit, tmp_path / "m.h5")
    assert pue.explain(pue.read_pue_model(tmp_path / "m.h5").model)[0].importance == 0


def test_the_free_cooled_room_beats_ridge_and_matches_boosting(shared):
    from sklearn.ensemble import GradientBoostingRegressor

    log = read_log(shared / "data" / "free_cooling_room_day.csv")
    parts, inputs = ["l1", "l2", "l3", "fan1", "fan2", "fan3", "cluster"], ["temperature_out", "relative_humidty_out"]
    samples = pue.gather(log, pue.choose(log, parts, [*inputs, "cluster"], per="cluster"))
    (training, test), score = pue.divide(samples, "time"), pue.fit_pue(samples).score
    boosted = GradientBoostingRegressor(random_state=0).fit(training.x, training.y).predict(test.x)
    assert score.mae < 1.05 * min(score.ridge_mae, abs(boosted - test.y).mean())


def test_ridge_is_scikit_learns_and_trees_find_a_step():
    from sklearn.linear_model import Ridge

    z = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
    y = (z[:, 0] > 0) * (z[:, 2] > 0.5) * 1.0
    theirs = Ridge(alpha=0.1 * len(y)).fit(z, y)
    np.testing.assert_allclose(ridge(z, y, 0.1), [theirs.intercept_, *theirs.coef_], atol=1e-5)
    assert abs(Forest.of(list(islice(boost(z, y, 0.1, np.random.default_rng(0)), 150))).predict(z) - y).mean() < 0.02


def test_intervals_widen_and_a_flag_rises_outside_the_data(fit):
    x = np.array([[10, 1000, 20, 4], [35, 1000, 20, 4]], float)
    low, high = fit.model.interval(fit.model.predict(x))
    assert fit.model.outside(x).tolist() == [False, True] and high[1] - low[1] > 5 * (high[0] - low[0])
    assert low[1] < 1.15 + 0.005 * 35 + 0.1 + 0.002 < high[1]


def test_a_combination_that_never_occurred_is_outside(made_up_log, brief):
    log = made_up_log(200)
    model = pue.fit_pue(samples_of(changed(log, wind=log.signals["oat"] / 2), INPUTS)).model
    assert model.outside(np.array([[2, 1000, 20, 1], [2, 1000, 20, 9.0]])).tolist() == [False, True]
    assert {curve.twin for curve in pue.explain(model) if curve.twin} == {"oat", "wind"}


def test_curves_recover_each_inputs_effect(fit):
    curves = {curve.input: curve for curve in pue.explain(fit.model)}
    assert list(curves)[0::3] == ["oat", "wind"] and curves["wind"].importance < 0.001
    assert curves["oat"].slope == pytest.approx(0.005, rel=0.05)
    assert curves["supply"].values[curves["supply"].effect.argmin()] == pytest.approx(21, abs=0.7)


def test_gaps_are_bridged_or_left_out_and_counted(made_up_log):
    log = made_up_log(50, period=600)
    log.signals["oat"][[3, *range(20, 30)]], log.signals["pue"][[40, 41]] = np.nan, [np.nan, 0]
    samples = samples_of(log)
    assert len(samples.y) == 38 and samples.x[3, 0] == pytest.approx(log.signals["oat"][[2, 4]].mean())
    assert [note.split()[0] for note in samples.notes] == ["1", "2", "10", "1"]


def test_signals_by_ahu_are_summed_if_powers_and_otherwise_averaged(made_up_log):
    log = changed(made_up_log(20), it_power=np.full((20, 3), 5.0), oat=np.tile([1, np.nan, 3.0], (20, 1)))
    assert samples_of(log, ["it_power", "oat"]).x[0].tolist() == [15, 2]


def test_inputs_that_give_the_target_away_are_named(made_up_log):
    log = made_up_log()
    total = log.signals["pue"] * log.signals["it_power"]
    log = changed(log, meter_7=total, chiller_kw=log.signals["wind"], total_it_power=log.signals["it_power"])
    assert not leaks(samples_of(log, ["oat", "total_it_power", "supply", "wind"]))
    found = leaks(samples_of(log, ["oat", "it_power", "meter_7", "chiller_kw"]))
    assert [warning.split()[0] for warning in found] == ["meter_7", "chiller_kw"]


def test_a_model_survives_saving_and_a_newer_one_is_refused(fit, tmp_path):
    pue.write_pue_model(fit, tmp_path / "m.h5")
    back, x = pue.read_pue_model(tmp_path / "m.h5"), 1.2 * fit.model.reference
    np.testing.assert_array_equal(back.model.interval(back.model.predict(x)), fit.model.interval(fit.model.predict(x)))
    assert back.score == fit.score and back.model.columns == fit.model.columns
    with h5py.File(tmp_path / "m.h5", "a") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(InputError, match="upgrade coldaisle"):
        pue.read_pue_model(tmp_path / "m.h5")


def test_a_stored_model_of_format_1_opens():
    model = pue.read_pue_model(SAMPLE).model
    assert model.predict(np.array([[10, 1000, 21.0]])).value[0] == pytest.approx(1.3, abs=0.01)
