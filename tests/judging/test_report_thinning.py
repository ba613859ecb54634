import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coldaisle.bench.report import charts
from coldaisle.bench.report.thinning import envelope, extremes


@given(st.integers(2, 3000), st.integers(1, 5), st.integers(2, 200), st.integers(0, 99))
def test_thinning_keeps_the_highest_and_lowest_reading(rows, ahus, most, seed):
    random = np.random.default_rng(seed)
    time = np.cumsum(random.choice([30, 30, 30, 30, 9000], rows)).astype(float)
    values = random.standard_cauchy((rows, ahus))
    values[1:][random.random((rows - 1, ahus)) < 0.3] = np.nan

    thinned = envelope(time, values, most)
    assert (np.nanmin(thinned.low), np.nanmax(thinned.high)) == (np.nanmin(values), np.nanmax(values))
    assert np.isfinite(thinned.mean).sum() <= most
    assert (np.diff(thinned.time) >= 0).all()

    times, groups, cells = extremes(time, values, most, 2)
    assert np.nanmax(abs(cells)) == np.nanmax(abs(values))
    assert cells.shape == (len(groups), len(times)) and len(groups) <= 2
    assert (np.diff(times) > 0).all()


def test_a_short_series_is_left_whole_and_a_gap_stays_open():
    time = np.array([0.0, 30, 60, 90, 5000, 5030])
    values = np.array([[1, 3], [2, 2], [np.inf, 4], [np.nan, np.nan], [5, 7], [0, 0]])
    thinned = envelope(time, values, 100)
    np.testing.assert_array_equal(thinned.mean, [2, 2, 4, np.nan, np.nan, 6, 0])
    np.testing.assert_array_equal(thinned.high, [3, 2, 4, np.nan, np.nan, 7, 0])


def test_long_gaps_use_up_no_points():
    time = np.r_[np.arange(5000.0), 1e7 + np.arange(5000.0)]
    mean = envelope(time, time, 100).mean
    assert np.isnan(mean).sum() == 1 and np.isfinite(mean).sum() > 95


def test_a_heat_map_keeps_the_sign_of_the_largest_error():
    values = np.array([[0.1, 0.2], [-3.0, 0.1], [0.2, 2.0], [0.1, -0.1]])
    assert extremes(np.array([0.0, 1, 2, 3]), values, 2, 2)[2][:, 0].tolist() == [-3.0, 2.0]


def test_histograms_count_every_reading_and_show_no_comb_for_rounded_ones():
    readings = np.tile(np.arange(2000, 2137), 5).astype(np.float32) / 100
    shares = np.array(charts.histograms({"ewt": np.append(readings, np.float32("nan"))}).data[0].y)
    assert np.isclose(shares.sum(), 1)
    assert np.ptp(shares[shares > 0][1:-1]) == 0


def test_a_sampled_parity_plot_keeps_the_worst_prediction():
    measured = np.linspace(0, 1, 100_000)
    predicted = measured.copy()
    predicted[54_321] = 9
    dots = charts.parity(measured, predicted).data[0]
    assert len(dots.x) <= charts.MOST_DOTS and max(dots.y) == 9
