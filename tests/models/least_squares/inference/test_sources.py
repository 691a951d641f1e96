"""Many targets, tables and Dask collections give what one target of a plain array does."""

import pickle
import tracemalloc

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg.models.least_squares.inference import whitening
from tests.helpers import problem

N = 240
FIRM, YEAR = np.arange(N) // 6, np.arange(N) % 11
OPTIONS = {
    **{kind: {"cov_type": kind} for kind in ("classical", "HC1", "HC3")},
    "few clusters": {"cov_type": "cluster", "groups": YEAR},
    "two ways": {"cov_type": "cluster", "groups": np.column_stack([FIRM, np.arange(N) // 2 % 23])},
    "even lags": {"cov_type": "HAC", "max_lags": 4},
    "odd lags": {"cov_type": "HAC", "max_lags": 33},
}
FIELDS = [
    *("coef", "standard_errors", "p_values", "confidence_intervals", "covariance", "aliased"),
    *("lacks_residuals", "r_squared", "adjusted_r_squared", "f_statistic", "f_p_value", "aic"),
]


def assert_same(found, expected, target=()):
    for name in FIELDS:
        ours, theirs = np.asarray(getattr(found, name))[target] * 1.0, getattr(expected, name) * 1.0
        scale = np.nanmax(np.append(np.abs(theirs), 0.0))
        assert_allclose(ours, theirs, 1e-7, 1e-9 * scale, err_msg=name)
    assert (found.df_model, found.df_tests) == (expected.df_model, expected.df_tests)


@pytest.mark.parametrize("kind", ["classical", "HC3", "two ways"])
@pytest.mark.parametrize(("k", "shape"), [(3, "plain"), (60, "constant"), (260, "aliased")])
def test_each_of_many_targets(kind, k, shape, rng):
    X, _, weights = problem(N, 3)
    X[:, 2] = {"plain": X[:, 2], "constant": 2.0, "aliased": 3 * X[:, 1]}[shape]
    Y = X @ rng.standard_normal((3, k)) + rng.standard_normal((N, k)) * np.geomspace(1e-5, 9, k)
    settings = {"sample_weight": weights, "fit_intercept": shape != "constant"}
    summary = (fit := fastreg.ols(X, Y, **settings)).summary(X, Y, weights, **OPTIONS[kind])
    summary = pickle.loads(pickle.dumps(summary))
    tests, bands, measures = (
        summary.test("x0"),
        summary.intervals(X[:2]),
        fit.influence(X, Y, weights),
    )
    for t in 0, k - 1:
        own = fastreg.ols(X, Y[:, t], **settings)
        expected = own.summary(X, Y[:, t], weights, **OPTIONS[kind])
        assert_same(summary, expected, t)
        assert tests.f_statistic[t] == pytest.approx(expected.test("x0").f_statistic)
        assert_allclose(bands.prediction[:, t], expected.intervals(X[:2]).prediction)
        cooks = own.influence(X, Y[:, t], weights).cooks_distance
        assert_allclose(measures.cooks_distance[:, t], cooks, 1e-5)


def test_many_targets_stay_small_and_are_checked(rng):
    X, Y = (
        rng.standard_normal((50, 30)),
        pd.DataFrame(rng.standard_normal((50, 4500))).add_prefix("g"),
    )
    (fit := fastreg.ols(X, Y)).summary(X, Y)
    tracemalloc.start()
    summary = fit.summary(X, Y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4500 * 30 * 30 * 8 / 2
    assert_same(summary, fastreg.ols(X, Y["g9"]).summary(X, Y["g9"]), 9)
    assert str(summary).startswith("g0 ")
    assert str(summary).endswith("and 4,497 more targets, which to_frame() lists")
    assert (
        summary.to_frame().set_index(["target", "term"]).t_value["g7", "x2"]
        == summary.t_values[7, 3]
    )
    Y.iloc[0, 4000] += 1
    with pytest.raises(ValueError, match="was fitted to"):
        fit.summary(X, Y)
    with pytest.raises(ValueError, match="y has 2 target"):
        fit.summary(X, Y.to_numpy()[:, :2])


def table(rng, is_awkward=False):
    X = pd.DataFrame({"shop": rng.choice(list("abcdefgh"), N), "when": 1.7e9 + rng.random(N)})
    X = X.assign(day=(np.arange(N) % 30).astype(str).astype(object) + "d", size=rng.random(N))
    if is_awkward:  # A level seen once, and columns that the shops make up.
        X.loc[5, "day"] = "once"
        X = X.assign(town=np.where(X["shop"] < "d", "p", "q"), rent=(X["shop"] == "b") * 0.3 + 7)
    return X, rng.standard_normal(N) + X["size"].to_numpy(), rng.uniform(1, 2, N) * (FIRM != 3)


@pytest.mark.parametrize("kind", OPTIONS)
@pytest.mark.parametrize("is_awkward", [False, True])
def test_a_table_is_read_by_levels(kind, is_awkward, rng, monkeypatch):
    X, y, weights = table(rng, is_awkward)
    fit = fastreg.ols(X, y, sample_weight=weights)
    dense = fit.encoding.transform(X)
    expected = fit.summary(dense, y, weights, **OPTIONS[kind])
    monkeypatch.setattr(whitening, "_LEAST_LEVELS_WORK", 0)
    data = fit._training(X, y, weights, fit.n_features)[0]
    assert whitening.whiten(data, True).route is whitening.Route.LEVELS
    assert_same(fit.summary(X, y, weights, **OPTIONS[kind]), expected)
    ours, theirs = (fit.influence(own, y, weights).to_frame() for own in (X, dense))
    assert_allclose(ours, theirs, 1e-6)


def test_a_table_that_is_nearly_singular_takes_qr(rng, monkeypatch):
    monkeypatch.setattr(whitening, "_LEAST_LEVELS_WORK", 0)
    X, y, _ = table(rng)
    X["near"] = X["size"] + 1e-7 * rng.random(N)
    fit = fastreg.ols(X, y)
    assert whitening.whiten(fit._training(X, y, None, 39)[0], True).route is whitening.Route.QR
    assert not fit.summary(X, y).aliased.any()


def test_too_many_levels_point_to_absorb(rng):
    X = pd.DataFrame({"id": pd.Categorical(np.arange(18_000) // 2), "x": rng.random(18_000)})
    with pytest.raises(ValueError, match=r"9,000 × 9,000 covariance.*absorb="):
        fastreg.ols(X, X["x"]).summary(X, X["x"])


@pytest.mark.parametrize("kind", OPTIONS)
def test_dask_arrays(kind):
    X, y, weights = problem(N, 3)
    X[:, 2], X[9, 0], weights[100:104] = np.arange(N) == 150, np.nan, 0.0
    X = X if kind in ("HC3", "two ways", "odd lags") else X[:, :2]
    cuts = (100, 4, 3, 133)
    lazy, fit = (
        dask.array.from_array(X, (cuts, -1)),
        fastreg.ols(X, y, sample_weight=weights, missing="drop"),
    )
    expected = fit.summary(X, y, weights, **OPTIONS[kind])
    assert_same(fit.summary(lazy, dask.array.from_array(y, 50), weights, **OPTIONS[kind]), expected)
    with pytest.raises(ValueError, match="was fitted to"):
        fit.summary(lazy, y[::-1], weights, **OPTIONS[kind])


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_dask_frame_clustered_by_its_own_columns(fit_intercept, rng):
    X, y, _ = table(rng)
    X = X.drop(columns="when")
    lazy = dask.dataframe.from_pandas(X.assign(y=y, firm=FIRM.astype(str)), 3)
    model = fastreg.LinearRegression(fit_intercept=fit_intercept).fit(lazy[list(X)], lazy["y"])
    for ours, theirs in ("day", X["day"]), (lazy[["firm", "shop"]], [FIRM, X["shop"]]):
        found = model.summary(lazy[list(X)], lazy["y"], cov_type="cluster", groups=ours)
        assert_same(found, model.summary(X, y, cov_type="cluster", groups=theirs))
