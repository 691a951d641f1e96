"""Clustered and Newey-West errors."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures

import fastreg
from benchmarks.datasets import public
from fastreg.models.least_squares.inference import scores
from tests.helpers import assert_close, problem

FIRM, YEAR = np.arange(300) // 10, np.arange(300) % 13
OPTIONS = {
    "one way": ({"cov_type": "cluster", "groups": FIRM}, {"groups": FIRM}),
    "two ways": (
        {"cov_type": "cluster", "groups": [FIRM // 2, YEAR]},
        {"groups": np.column_stack([FIRM // 2, YEAR])},
    ),
    "lags": ({"cov_type": "HAC", "max_lags": 7}, {"maxlags": 7}),
    "long lags": ({"cov_type": "HAC", "max_lags": 150}, {"maxlags": 150}),
}


@pytest.mark.parametrize("kind", OPTIONS)
@pytest.mark.parametrize(
    ("degree", "weighted", "fit_intercept"), [(1, 0, True), (1, 1, False), (2, 1, True)]
)
def test_agrees_with_statsmodels(kind, degree, weighted, fit_intercept):
    (X, y, weights), (ours, theirs) = problem(300, 2), OPTIONS[kind]
    weights, y = weights + 0.5 if weighted else None, y + np.sin(FIRM) + np.cos(YEAR) * X[:, 0]
    design = PolynomialFeatures(degree, include_bias=fit_intercept).fit_transform(X)
    model = sm.WLS(y, design, np.ones(300) if weights is None else weights)
    expected = model.fit(cov_type=ours["cov_type"], cov_kwds=theirs, use_t=True)
    model = fastreg.PolynomialRegression(2) if degree == 2 else fastreg.LinearRegression()
    model.set_params(fit_intercept=fit_intercept).fit(X, y, weights)
    summary = model.summary(X, y, weights, **ours)
    assert_close(summary.covariance, expected.cov_params(), 1e-10)
    assert_allclose(summary.p_values, expected.pvalues, 1e-7)
    assert_allclose(summary.confidence_intervals, expected.conf_int(), 1e-8)
    predicted = expected.get_prediction(design)
    assert_allclose(summary.intervals(X).standard_errors, predicted.se_mean, 1e-8)
    if degree == 1:
        assert_allclose(
            [summary.f_statistic, summary.f_p_value], [expected.fvalue, expected.f_pvalue]
        )


def test_petersens_published_errors():
    panel = public("sandwich/PetersenCL")
    X, y = panel[["x"]], panel["y"]
    for keys, errors, note in (
        (["firm"], [0.067013, 0.050596], "500 clusters"),
        (["year"], [0.023387, 0.033389], "10 clusters"),
        (["firm", "year"], [0.065064, 0.053558], "500 and 10 clusters"),
    ):
        summary = fastreg.ols(X, y).summary(X, y, cov_type="cluster", groups=panel[keys])
        assert_allclose(summary.standard_errors, errors, atol=1e-6)
        assert note in str(summary)
    assert "F(1, 9)" in str(summary)


def test_keys_of_any_kind_and_rows_that_are_left_out():
    X, y, _ = problem(300, 2)
    used = (FIRM != 4) & (np.arange(300) != 77)
    plain = fastreg.ols(X[used], y[used])
    keys = pd.DataFrame({"firm": [f"f{k}" for k in FIRM], "year": pd.to_datetime(YEAR, unit="D")})
    keys.loc[77, "firm"], y[77], weights = None, np.nan, (FIRM != 4) * 1.0
    fit = fastreg.ols(X, y, sample_weight=weights, missing="drop")
    expected = plain.summary(X[used], y[used], cov_type="cluster", groups=[FIRM[used], YEAR[used]])
    polars = pl.DataFrame({"firm": FIRM.astype(str), "year": YEAR / 2})
    for groups in keys, [keys["firm"], keys["year"]], polars, list(zip(FIRM, YEAR, strict=True)):
        summary = fit.summary(X, y, weights, cov_type="cluster", groups=groups)
        assert summary.n_clusters == (29, 13)
        assert_close(summary.covariance, expected.covariance)
    lagged = fit.summary(X, y, weights, cov_type="HAC")
    assert "HAC standard errors with 5 lags" in str(lagged)
    assert_close(lagged.covariance, plain.summary(X[used], y[used], cov_type="HAC").covariance)


def test_bad_options_are_refused():
    X, y, _ = map(pd.DataFrame, problem(300, 2))
    for options, message in (
        ({"cov_type": "cluster"}, "go together"),
        ({"groups": FIRM}, "go together"),
        ({"max_lags": 2}, "needs cov_type"),
        ({"cov_type": "HAC", "max_lags": -1}, "max_lags"),
        ({"cov_type": "HAC", "max_lags": 300}, "less than the 300 rows"),
        ({"cov_type": "cluster", "groups": FIRM[1:]}, "300 rows"),
        ({"cov_type": "cluster", "groups": FIRM * 0}, "two clusters"),
        ({"cov_type": "cluster", "groups": [FIRM, YEAR, YEAR]}, "one or two"),
        ({"cov_type": "cluster", "groups": "firm"}, "name columns of X"),
        ({"cov_type": "cluster", "groups": np.where(FIRM == 2, np.nan, FIRM)}, "key at row 20"),
        ({"cov_type": "cluster", "groups": pd.Series(FIRM)[::-1]}, "different orders"),
        ({"cov_type": "cluster", "groups": [FIRM, pd.Series(YEAR)[::-1]]}, "different orders"),
    ):
        with pytest.raises(ValueError, match=message):
            fastreg.ols(X, y).summary(X, y, **options)


def test_a_two_way_variance_that_is_not_positive_is_marked(rng):
    X = np.column_stack([rng.standard_normal(300), np.eye(13)[YEAR, 1:]])
    y, groups = X[:, 0] + rng.standard_normal(300), np.column_stack([FIRM, YEAR])
    summary = fastreg.ols(X, y).summary(X, y, cov_type="cluster", groups=groups)
    with np.errstate(invalid="ignore"):
        theirs = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": groups})
        errors, known = theirs.bse, ~summary.aliased
    assert np.isnan(errors).any()
    assert summary.not_positive[np.isnan(errors)].all()
    assert known[1]
    assert_allclose(summary.standard_errors[known], errors[known])
    assert np.isnan([*summary.p_values[~known], summary.f_statistic]).all()
    assert np.isnan(summary.test(summary.names[2:]).p_value)
    assert summary.test("x0").p_value == pytest.approx(summary.p_values[1])
    assert str(summary).count("not positive") == (~known).sum() + 1


def test_what_clusters_cannot_tell_is_nan(rng):
    X, y, _ = problem(300, 4)
    few = fastreg.ols(X, y).summary(X, y, cov_type="cluster", groups=FIRM % 3)
    assert np.isfinite([*few.standard_errors, few.test(["x0", "x1"]).p_value]).all()
    assert np.isnan([few.f_statistic, few.test(["x0", "x1", "x2"]).p_value]).all()
    own = np.eye(3)[FIRM % 3, 1:]  # Each cluster has its own mean, so its residuals cancel.
    summary = fastreg.ols(own, y).summary(own, y, cov_type="cluster", groups=FIRM % 3)
    assert summary.lacks_residuals.all()
    X[:, 3] = np.arange(300) == 5
    for options, _ in OPTIONS.values():
        summary = fastreg.ols(X, y).summary(X, y, **options)
        assert list(summary.lacks_residuals) == [False] * 4 + [True]


@pytest.mark.parametrize("kind", ["two ways", "lags"])
def test_storage_and_offsets_change_nothing(kind):
    (X, y, _), options = problem(300, 3), OPTIONS[kind][0]
    X = np.round(X * 64) / 64
    expected = fastreg.ols(X, y).summary(X, y, **options).standard_errors[1:]
    for other in X + 1.7e9, np.asfortranarray(X), scipy.sparse.csr_array(X):
        found = fastreg.ols(other, y).summary(other, y, **options).standard_errors[1:]
        assert_allclose(found, expected, 1e-6)


def test_lags_and_clusters_reach_across_tasks(rng, monkeypatch):
    monkeypatch.setattr(scores, "_MOST_CLUSTER_SUMS", 0)
    (X, y, _), keys = problem(9000, 12), rng.geometric(0.01, 9000)
    fit, model = fastreg.ols(X, y), sm.OLS(y, sm.add_constant(X))
    for ours, theirs in (
        ({"cov_type": "HAC", "max_lags": 90}, {"maxlags": 90}),
        ({"cov_type": "cluster", "groups": keys}, {"groups": keys}),
        ({"cov_type": "cluster", "groups": np.sort(keys)}, {"groups": np.sort(keys)}),
        ({"cov_type": "cluster", "groups": keys.clip(0, 3)}, {"groups": keys.clip(0, 3)}),
    ):
        expected = model.fit(cov_type=ours["cov_type"], cov_kwds=theirs).cov_params()
        assert_close(fit.summary(X, y, **ours).covariance, expected, 1e-10)
