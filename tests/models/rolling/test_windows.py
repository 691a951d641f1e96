"""Groups, times, forgetting, gaps and statistics, against each window fitted by itself."""

import dataclasses
import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from benchmarks import baselines
from fastreg.models.rolling.routes import Route, first_route
from tests.helpers import assert_close, problem, record_calls

NAMES = "coef", "standard_errors", "t_values", "r_squared", "n_rows", "status", "forecast"


def panel(n, p, blur=1.0):
    """Two targets with gaps of their own, in three interleaved groups, at uneven and tied times."""
    rng, (X, y, weights) = np.random.default_rng(1), problem(n, p)
    X[:, -1] = X[:, 0] + blur * X[:, -1]
    Y = np.column_stack([y, X[:, 0] + rng.standard_normal(n)])
    Y[rng.random(Y.shape) < 0.1] = X[rng.random(n) < 0.03, 0] = weights[7] = np.nan
    return X, Y, weights, rng.choice(3, n, p=[0.9, 0.095, 0.005]), rng.integers(0, 3, n).cumsum()


def weights_in_window(i, groups, times, window, half_life):
    own = groups == groups[i]
    ages = own.cumsum()[i] - own.cumsum() if times is None else times[i] - times
    is_inside = own & (ages >= 0) & (ages < (window or np.inf))
    return is_inside * 0.5 ** (ages.clip(0) / (half_life or np.inf))


@pytest.mark.parametrize(
    ("window", "half_life"), [(90, None), (1500, None), (None, None), (None, 60), (1300, 200.5)]
)
@pytest.mark.parametrize("by_time", [False, True])
@pytest.mark.parametrize(
    ("p", "blur", "centred"),
    [(1, 1.0, True), (3, 1.0, True), (3, 1.0, False), (3, 1e-4, True), (41, 1.0, True)],
)
def test_each_window_matches_statsmodels(window, half_life, by_time, p, blur, centred):
    X, Y, weights, groups, times = panel(3000 if p < 9 else 400, p, blur)
    times = times if by_time else None
    given = {"groups": groups, "times": times, "half_life": half_life, "sample_weight": weights}
    fits = fastreg.fit_rolling(X, Y, window, **given, fit_intercept=centred, missing="drop")
    design = np.column_stack([X, np.ones(len(X))]) if centred else X
    for i in range(len(X) - 1, 0, -len(X) // 17):
        fades, t = weights_in_window(i, groups, times, window, half_life), i % 2
        used = (fades > 0) & (weights > 0) & ~np.isnan(X[:, 0] + Y[:, t])
        assert fits.n_rows[i, t] == used.sum()
        is_short = not by_time and np.count_nonzero(fades) < (window or 0)
        if is_short or used.sum() < p + centred:
            assert np.isnan(
                [*fits.coef[i, t], *fits.standard_errors[i, t], fits.r_squared[i, t]]
            ).all()
            assert fits.status[i, t] == ("too_few_rows" if used.any() else "no_weight")
            continue
        expected = sm.WLS(Y[used, t], design[used], (weights * fades)[used]).fit()
        assert_close(
            np.append(fits.coef[i, t], fits.intercept[i, t])[: p + centred], expected.params, 1e-8
        )
        assert (fits.status[i, t], fits.r_squared[i, t]) == ("ok", pytest.approx(expected.rsquared))
        freedom = fades[used].sum() ** 2 / np.square(fades[used]).sum() - p - centred
        errors = np.append(fits.standard_errors[i, t], fits.intercept_standard_errors[i, t])
        if freedom > 0:
            assert_allclose(
                errors[: p + centred], expected.bse * (expected.df_resid / freedom) ** 0.5
            )
        assert np.isnan(errors).sum() == (not centred if freedom > 0 else p + 1)


@pytest.mark.parametrize(("p", "route"), [(40, Route.LANES), (41, Route.CROSS)])
def test_ordinary_windows_take_one_route(p, route, monkeypatch):
    X, y, _ = problem(400, p)
    X[:, 0] = 7.0  # A constant column needs no other.
    ran = record_calls(monkeypatch, "fastreg.models.rolling.routes", "_fit_in_kernel")
    fits = fastreg.fit_rolling(X, y, 300)
    assert (first_route(p), fits.status[-1], len(ran)) == (route, "singular", 2)
    expected = sm.OLS(y[100:], sm.add_constant(X[100:, 1:])).fit().bse
    assert_allclose(fits.standard_errors[-1], [np.nan, *expected[1:]])
    assert np.isnan(fits.intercept_standard_errors[-1])


@pytest.mark.parametrize(("scale", "blur"), [(1.0, 1.0), (1.0, 1e-5), (1.0, 0.0), (2.0**20, 0.0)])
@pytest.mark.parametrize("alpha", [0.0, 1e-6, 3.0])
def test_a_window_has_the_statistics_of_a_group(scale, blur, alpha):
    X, y, weights = problem(120, 3)
    X[:, 1] = scale * X[:, 0] + blur * X[:, 1]
    given = {"alpha": alpha, "sample_weight": weights + 1}
    windows = fastreg.fit_rolling(X, y, 40, **given)
    groups = fastreg.fit_groups(X, y, np.arange(120) // 40, **given)
    assert_array_equal(windows.status[39::40], groups.status)
    assert_allclose(windows.r_squared[39::40], groups.r_squared)
    if alpha:
        assert windows.standard_errors is windows.t_values is groups.t_values is None
    else:
        assert_allclose(windows.t_values[39::40], groups.t_values, 1e-6)
        assert_allclose(windows.intercept_standard_errors[39::40], groups.intercept_standard_errors)


def test_a_nearly_perfect_fit_keeps_the_digits_of_its_errors(rng):
    x = rng.standard_normal(60)
    y = 2 * x + 1e-9 * rng.standard_normal(60)
    expected = sm.OLS(y[30:], sm.add_constant(x[30:])).fit().bse[1]
    assert_allclose(fastreg.fit_rolling(x, y, 30).standard_errors[-1], expected, 1e-5)


@pytest.mark.parametrize("blur", [1.0, 1e-4, 0.0])
@pytest.mark.parametrize(("window", "half_life"), [(70, None), (70, 9), (None, 3), (None, 9)])
def test_timestamps_keep_their_digits_and_an_outlier_leaves_no_trace(window, half_life, blur, rng):
    (X, y, _), times = problem(4000, 3), rng.integers(1, 3, 4000).cumsum()
    X[:, 0], X[:, 2] = times, X[:, 1] + blur * X[:, 2]
    fades = weights_in_window(3999, np.zeros(4000), times, window, half_life)
    expected = baselines.least_squares(X, y, 0.0, fades)[:-1]
    X[:, 0] += 1.7e12
    X[[0, 1100], 1:], y[[0, 1100]] = 1e15, -1e18
    fits = fastreg.fit_rolling(X, y, window, times=times, half_life=half_life)
    assert_close(fits.coef[-1], expected, 1e-12 / (blur or 1.0) * 10)


def test_a_column_that_stopped_varying_long_ago_is_no_error():
    X, y, _ = problem(3000, 2)
    X[100:, 1] = 0.0
    fits = fastreg.fit_rolling(X, y, half_life=2)
    assert np.isfinite(fits.coef[2:]).all()
    assert (fits.status[-1], fits.coef[-1, 1], fits.n_rows[-1]) == ("singular", 0.0, 1000)


@pytest.mark.parametrize("by_time", [False, True])
def test_a_forecast_sees_only_earlier_rows(by_time):
    X, Y, _, groups, times = panel(300, 2)
    given = {"groups": groups, "times": times if by_time else None, "missing": "drop"}
    fits, clock = fastreg.fit_rolling(X, Y, 20, **given), times if by_time else np.arange(300)
    for i in range(300):
        earlier = np.flatnonzero((groups == groups[i]) & (clock < clock[i]))[-1:]
        expected = fits.coef[earlier] @ X[i] + fits.intercept[earlier] if len(earlier) else np.nan
        assert_allclose(fits.forecast[[i]], expected)
    Y[clock >= clock[200]] = 1e9
    assert_array_equal(fastreg.fit_rolling(X, Y, 20, **given).forecast[:201], fits.forecast[:201])


def test_a_window_by_time_is_that_of_polars():
    X, y, _ = problem(200, 1)
    days = np.random.default_rng(0).integers(0, 3, 200).cumsum().astype("M8[D]")
    frame = pl.DataFrame({"day": days, "x": X[:, 0], "y": y})
    slope = pl.cov("x", "y") / pl.var("x")
    expected = frame.rolling("day", period="10d").agg(slope=slope, n=pl.len())
    zoned, span = pd.Series(days).dt.tz_localize("Asia/Tokyo"), datetime.timedelta(10)
    for times, window in [
        (frame["day"], span),
        (zoned, pd.Timedelta("10D")),
        (pd.DatetimeIndex(zoned), 10),
        (pd.PeriodIndex(days, freq="D"), 9.5),
        (zoned.tolist(), np.timedelta64(240, "h")),
        (pa.array(days), span),
        (days.tolist(), span),
        (days - days[0], span),
        (frame.select("day"), span),
        (days.astype(float) / 4, 2.5),
    ]:
        fits = fastreg.fit_rolling(frame["x"], frame["y"], window, times=times)
        assert_array_equal(fits.n_rows, expected["n"])
        assert_allclose(fits.coef[:, 0], expected["slope"].to_numpy())


@pytest.mark.parametrize("pause", [0, 10**15])  # Even times are read as rows.
def test_nanoseconds_count(pause):
    X, y, _ = problem(50, 1)
    times, expected = (
        np.datetime64("2024-01-01", "ns") + np.arange(50),
        fastreg.fit_rolling(X, y, 7, half_life=3),
    )
    times[-1] += pause
    spans = [(pd.Timedelta(7), pd.Timedelta(3))] * 2 + [(7, 3)]
    for given, (window, half_life) in zip(
        (times, list(pd.Series(times)), times.view("i8")), spans, strict=True
    ):
        fits = fastreg.fit_rolling(X, y, window, times=given, half_life=half_life)
        assert_close(fits.coef[6:-1], expected.coef[6:-1])


def test_a_series_shorter_than_its_window_is_no_error():
    X, y, _ = problem(20, 2)
    assert set(fastreg.fit_rolling(X, y, 10**12).status) == {"too_few_rows"}
    assert_close(fastreg.fit_rolling(X, y, 99, min_rows=5).coef[-1], fastreg.ols(X, y).coef)


def test_statistics_wait_and_outlive_the_rows_and_a_pickle(monkeypatch):
    X, Y, weights, groups, times = panel(200, 2)
    given = {"groups": groups, "times": times, "sample_weight": weights, "missing": "drop"}
    ran = record_calls(monkeypatch, "fastreg.models.rolling.statistics", "solve_windows")
    expected, fits = (fastreg.fit_rolling(X, Y, 30, **given) for _ in range(2))
    stored = pickle.dumps(fits)
    assert not ran
    answers = [getattr(expected, name) for name in NAMES]
    assert len(ran) == 1
    X[:] = Y[:] = weights[:] = groups[:] = times[:] = 0
    for found in fits, pickle.loads(stored):
        np.testing.assert_equal([getattr(found, name) for name in NAMES], answers)


@pytest.mark.parametrize(
    "change", [{"p": 9}, {"rows": np.arange(1, 31)}, {"bounds": [0, 99]}, {"times": np.arange(4)}]
)
def test_inputs_changed_by_hand_are_refused(change):
    fits = fastreg.fit_rolling(*problem(30, 2)[:2], 9)
    with pytest.raises(ValueError, match="do not agree"):
        _ = dataclasses.replace(fits, inputs=fits.inputs | change).r_squared


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_the_frame_has_keys_times_and_terms(backend):
    X, y, _ = problem(8, 1)
    days = pd.Series(pd.date_range("2024-03-01", periods=8, tz="Europe/Paris"), name="day")
    keys = pd.DataFrame({"firm": ["b", "a"] * 3 + [None, "a"], "n": 1})
    targets = pd.DataFrame({"up": y, "down": -y})
    fits = fastreg.fit_rolling(
        pd.Series(X[:, 0], name="x"), targets, 9, groups=keys, times=days, missing="drop"
    )
    assert (fits.status[6, 0], np.isnan(fits.coef[6]).all()) == ("no_weight", True)
    frame = fits.to_frame(backend)
    rows = frame.to_dicts() if backend == "polars" else frame.to_dict("records")
    assert len(rows) == 7 * 2 * 2
    assert rows[-1] == {
        **{"row": 7, "firm": "a", "n": 1, "day": days[7], "target": "down", "term": "x"},
        **{"coef": fits.coef[7, 1, 0], "standard_error": fits.standard_errors[7, 1, 0]},
        **{"t_value": fits.t_values[7, 1, 0], "r_squared": fits.r_squared[7, 1]},
        **{"n_rows": 4, "status": "ok"},
    }
    assert str(rows[-1]["day"].tzinfo) == "Europe/Paris"
    bare = fastreg.RollingFits(fits.coef, fits.intercept, None)  # As a stored one of old.
    assert list(bare.to_frame(backend).columns) == ["row", "target", "term", "coef"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"times": [1, 3, 2, 4]}, "row 2 is earlier than row 1"),
        ({"times": [5, 1, 4, 2], "groups": [0, 1, 0, 1]}, "each group, but row 2 is .* row 0"),
        ({"times": [1, None, 2, 4]}, "times has a missing value at row 1"),
        ({"times": [1, 2, 3]}, "times has shape"),
        ({"times": list("abcd")}, "times must hold numbers"),
        ({"times": [1, 2, 3, 4], "window": datetime.timedelta(1)}, "window is a timedelta"),
        ({"half_life": datetime.timedelta(1)}, "half_life is a timedelta"),
        ({"times": np.arange(4).astype("M8[D]"), "window": "3d"}, "not the text '3d'"),
        ({"times": np.arange(4).astype("M8[D]"), "window": np.timedelta64(1, "M")}, "fixed length"),
        ({"times": np.arange(4).astype("M8[D]"), "window": datetime.timedelta(0)}, "positive"),
        ({"half_life": 0}, "half_life must be finite and above 0"),
        ({"window": 2.5}, "window must be an integer"),
        ({"y": [1, np.nan, 3, 4]}, 'NaN at row 1.*missing="drop"'),
        ({"y": [1, np.nan, np.inf, 4], "missing": "drop"}, "y contains infinity at row 2"),
        ({"X": np.array([1, 3, 4, 9]) * 1e-155}, "too small to square"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastreg.fit_rolling(**{"X": [1, 2, 4, 3], "y": [1, 2, 3, 4]} | given)


@pytest.mark.parametrize("groups", [None, np.arange(30) // 15, np.arange(30) % 2])
def test_a_row_with_no_time_is_in_no_window(groups):
    (X, y, _), times = problem(30, 1), np.arange(30).astype("M8[D]")
    times[[0, 20]] = "NaT"
    kept, fits = (
        ~np.isnan(times),
        fastreg.fit_rolling(X, y, 9, groups=groups, times=times, missing="drop"),
    )
    groups = None if groups is None else groups[kept]
    expected = fastreg.fit_rolling(X[kept], y[kept], 9, groups=groups, times=times[kept])
    for name in NAMES:
        assert_array_equal(getattr(fits, name)[kept], getattr(expected, name))
    assert np.isnan([fits.intercept[20], fits.forecast[20], fits.r_squared[20]]).all()
