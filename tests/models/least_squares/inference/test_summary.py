import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures

import fastreg
from tests.helpers import assert_close, problem

FIELDS = {
    "coef": "params",
    "standard_errors": "bse",
    "t_values": "tvalues",
    "p_values": "pvalues",
    "r_squared": "rsquared",
    "adjusted_r_squared": "rsquared_adj",
    "f_statistic": "fvalue",
    "f_p_value": "f_pvalue",
    "aic": "aic",
    "bic": "bic",
}


COV_TYPES = ["classical", "HC0", "HC1", "HC2", "HC3"]


def reference(y, design, weights=1.0, cov_type="classical"):
    model = sm.WLS(y, design, weights)
    return model.fit(cov_type=cov_type.replace("classical", "nonrobust"), use_t=True)


@pytest.mark.parametrize("cov_type", COV_TYPES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("degree", [None, 2])
def test_agrees_with_statsmodels(cov_type, weighted, fit_intercept, degree):
    X, y, weights = problem(90, 3)
    weights = weights + 0.5 if weighted else np.ones(90)
    design = PolynomialFeatures(degree or 1, include_bias=fit_intercept).fit_transform(X)
    expected = reference(y, design, weights, cov_type)
    model = fastreg.PolynomialRegression(degree) if degree else fastreg.LinearRegression()
    model.set_params(fit_intercept=fit_intercept).fit(X, y, weights)
    summary = model.summary(X, y, weights, cov_type=cov_type, level=0.9)
    for ours, theirs in FIELDS.items():
        assert_allclose(getattr(summary, ours), getattr(expected, theirs), 1e-7, err_msg=ours)
    assert_allclose(summary.confidence_intervals, expected.conf_int(0.1), 1e-7)
    intervals, predicted = (
        summary.intervals(X[:5]),
        expected.get_prediction(design[:5], weights=np.ones(5)),
    )
    assert_allclose(intervals.confidence, predicted.conf_int(alpha=0.1), 1e-7)
    assert_allclose(intervals.prediction, predicted.conf_int(obs=True, alpha=0.1), 1e-7)


def test_aliased_columns_are_marked_and_names_stay_text():
    X, y, _ = problem(50, 2)
    frame = pd.DataFrame({"<b>a</b>": X[:, 0], "b": X[:, 1], "twice b": 2 * X[:, 1], "one": 1.0})
    summary = fastreg.ols(frame, y).summary(frame, y)
    assert list(summary.aliased) == [True, False, True, True, True]
    assert summary.standard_errors[1] == pytest.approx(sm.OLS(y, sm.add_constant(X)).fit().bse[1])
    assert str(summary).count("aliased") == 4
    assert "<b>a</b>" in str(summary)
    assert "&lt;b&gt;a" in summary._repr_html_()
    assert "<b>" not in summary._repr_html_()


def test_refuses_what_it_cannot_describe():
    X, y, weights = problem(50, 2)
    with pytest.raises(ValueError, match="was fitted to"):
        fastreg.ols(X, y, sample_weight=weights).summary(X, y)
    with pytest.raises(ValueError, match="without a penalty"):
        fastreg.polynomial(X, y, 2, penalty="l2").summary(X, y)
    with pytest.raises(ValueError, match="more rows"):
        fastreg.ols(X[:3], y[:3]).summary(X[:3], y[:3])


def test_robust_errors_beside_a_row_that_has_a_column_to_itself():
    X, y, _ = problem(400, 70)
    X[:, 5] = np.arange(400) == 7
    errors = fastreg.ols(X, y).summary(X, y, cov_type="HC3").standard_errors
    others = sm.add_constant(np.delete(np.delete(X, 7, 0), 5, 1))
    assert_allclose(np.delete(errors, 6), sm.OLS(np.delete(y, 7), others).fit().HC3_se, 1e-8)


def test_robust_errors_of_groups_with_almost_no_noise(rng):
    group = np.repeat([0, 1, 2], 20)
    X, y = np.eye(3)[group, 1:], group + rng.standard_normal(60) * np.where(group == 2, 1, 1e-6)
    summary = fastreg.ols(X, y).summary(X, y, cov_type="HC0")
    assert summary.standard_errors[0] == pytest.approx(y[:20].std() / 20**0.5, rel=1e-3)
    assert summary.f_p_value < 1e-100


def test_f_is_nan_where_it_has_no_meaning(rng):
    X = np.eye(5)[np.append(np.repeat([0, 1, 2], 20), [3, 4]), 1:]
    for y, cov_type in (rng.standard_normal(62), "HC1"), (np.full(62, 2.3), "classical"):
        assert np.isnan(fastreg.ols(X, y).summary(X, y, cov_type=cov_type).f_p_value)


def assert_estimable_terms_match(summary, design, y, weights=1.0):
    """Against an SVD for what is aliased, and a fit to independent columns for the rest."""
    scaled = design / np.linalg.norm(design, axis=0).clip(1e-300)
    null = scipy.linalg.null_space(scaled, 1e-13)
    aliased = np.linalg.norm(null, axis=1) > 1e-6
    kept = np.sort(scipy.linalg.qr(scaled, pivoting=True)[2][: len(null) - null.shape[1]])
    expected = reference(y, design[:, kept], weights, summary.cov_type)
    assert list(summary.aliased) == list(aliased)
    assert (np.isnan(summary.covariance) == aliased | aliased[:, None]).all()
    assert (np.isnan(summary.p_values) == aliased).all()
    ours, theirs = ~aliased, ~aliased[kept]
    assert_allclose(summary.coef[ours], expected.params[theirs], 1e-6)
    assert_allclose(summary.standard_errors[ours], expected.bse[theirs], 1e-6)
    assert_close(summary.covariance[ours][:, ours], expected.cov_params()[theirs][:, theirs], 1e-7)


@pytest.mark.parametrize("cov_type", COV_TYPES)
@pytest.mark.parametrize("extra", ["every level", "zeros", "constant", "offset", "multiple"])
def test_only_what_cannot_be_estimated_is_nan(cov_type, extra):
    X, y, weights = problem(90, 3)
    more = {
        "every level": np.eye(3)[np.arange(90) % 3],
        "zeros": np.zeros(90),
        "constant": np.full(90, 0.1),
        "offset": 1.8 * X[:, 0] + 32,
        "multiple": 1e3 * X[:, 0],
    }
    X, weights = np.column_stack([X, more[extra]]), weights + 0.5
    summary = fastreg.ols(X, y, sample_weight=weights).summary(X, y, weights, cov_type=cov_type)
    assert_estimable_terms_match(summary, np.column_stack([np.ones(90), X]), y, weights)
    rows = X[:4].copy()
    rows[2:, 3] += 1e-3
    bounds = summary.intervals(rows)
    assert np.isfinite(bounds.mean).all()
    assert np.isfinite(bounds.prediction[:2]).all()
    assert np.isnan([bounds.confidence[2:], bounds.prediction[2:]]).all()


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("interaction_only", [True, False])
@pytest.mark.parametrize("degree", [2, 3])
def test_polynomials_of_indicators(cov_type, fit_intercept, interaction_only, degree, rng):
    X = np.column_stack(
        [rng.normal(3, 1, 240), np.arange(240) % 2, np.eye(3)[np.arange(240) % 3, 1:]]
    )
    y, options = X[:, 0] + rng.standard_normal(240), {"interaction_only": interaction_only}
    fit = fastreg.polynomial(X, y, degree, fit_intercept=fit_intercept, **options)
    summary = fit.summary(X, y, cov_type=cov_type)
    design = PolynomialFeatures(degree, include_bias=fit_intercept, **options).fit_transform(X)
    assert_estimable_terms_match(summary, design, y)
    assert np.isfinite(summary.intervals(X).standard_errors).all()
    assert np.isnan(summary.intervals([[3, 0, 1, 1]]).standard_errors).all()


def test_aliasing_beside_timestamps(rng):
    start, length = 1.7e9 + rng.uniform(0, 1e4, 200), rng.uniform(0, 100, 200)
    X, y = np.column_stack([start, length, start + length, rng.random(200)]), rng.random(200)
    summary = fastreg.ols(X, y).summary(X, y)
    assert list(summary.aliased) == [False, True, True, True, False]
    assert np.isfinite(summary.intervals(X).standard_errors).all()
    X = np.column_stack([start, np.eye(2)[np.arange(200) % 2]])
    assert list(fastreg.ols(X, y).summary(X, y).aliased) == [True, False, True, True]


@pytest.mark.parametrize("cov_type", COV_TYPES[1:])
@pytest.mark.parametrize("lone_level", [0, 2])
def test_a_level_seen_once_has_no_robust_error(cov_type, lone_level, rng):
    level = np.append(np.delete([0, 1, 2], lone_level).repeat(15), lone_level)
    X = np.column_stack([rng.standard_normal(31), np.eye(3)[level, 1:]])
    y, weights = rng.standard_normal(31), rng.uniform(1, 2, 31)
    summary = fastreg.ols(X, y, sample_weight=weights).summary(X, y, weights, cov_type=cov_type)
    unknown = np.array([False, False, False, True] if lone_level else [True, False, True, True])
    for marks in summary.aliased, summary.lacks_residuals, np.isnan(summary.standard_errors):
        assert list(marks) == list(unknown)
    others = reference(
        y[:30], sm.add_constant(X[:30, [0, 2 - bool(lone_level)]]), weights[:30], cov_type
    )
    factor = (31 / 30) ** 0.5 if cov_type == "HC1" else 1.0
    assert summary.standard_errors[1] == pytest.approx(others.bse[1] * factor)
    assert np.isnan(summary.f_statistic)
    assert list(np.isnan(summary.intervals(X).standard_errors)) == [False] * 30 + [True]
    for table in str(summary), summary._repr_html_():
        assert table.count("no residual") == unknown.sum() + 1


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_level_whose_y_is_constant_has_no_robust_error(fit_intercept, rng):
    level = np.arange(60) % 3
    X, y = np.eye(3)[level, int(fit_intercept) :], np.where(level, rng.random(60), 0.1)
    summary = fastreg.ols(X, y, fit_intercept=fit_intercept).summary(X, y, cov_type="HC0")
    assert list(np.isnan(summary.p_values)) == [True, False, False]
    assert summary.standard_errors[1] == pytest.approx(y[1::3].std() / 20**0.5)
    assert list(np.isnan(summary.intervals(X[:3]).standard_errors)) == [True, False, False]


@pytest.mark.parametrize("cov_type", COV_TYPES)
@pytest.mark.parametrize("constant", ["column", "levels", "both", "shares"])
@pytest.mark.parametrize("offset", [0.0, 1e5])
def test_a_constant_among_the_columns_is_an_intercept(cov_type, constant, offset, rng):
    X, y, weights = problem(90, 2)
    parts = rng.dirichlet([1, 1, 1], 90) if constant == "shares" else np.eye(3)[np.arange(90) % 3]
    weights, plain = weights + 0.5, np.column_stack([np.ones(90), X, parts[:, 1:]])
    X = np.column_stack([X + offset, parts[:, int(constant == "column") :]])
    X = np.column_stack([X, np.full(90, -2.5)]) if constant in ("column", "both") else X
    fit = fastreg.ols(X, y + offset, fit_intercept=False, sample_weight=weights)
    summary = fit.summary(X, y + offset, weights, cov_type=cov_type)
    expected = reference(y, plain, weights, cov_type)
    assert summary.df_model == 4
    for ours in "r_squared", "adjusted_r_squared", "f_statistic", "aic":
        assert getattr(summary, ours) == pytest.approx(getattr(expected, FIELDS[ours])), ours


def test_a_column_that_is_nearly_constant_is_no_intercept(rng):
    x, y = 1.7e9 + np.arange(100.0), 5 + rng.standard_normal(100)
    summary = fastreg.ols(x, y, fit_intercept=False).summary(x, y)
    assert summary.r_squared == pytest.approx(sm.OLS(y, x, hasconst=False).fit().rsquared)


@pytest.mark.parametrize("storage", [np.float64, np.float32, scipy.sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loudness", [1.0, 1e3, 1e7])
def test_only_the_fitted_data_is_accepted(storage, fit_intercept, loudness, rng):
    values = rng.standard_normal((9000, 4)) * [loudness, 1, 1, 1e-3]
    X, signal = storage(values), values.astype(np.float32) @ [1, 2, -1, 3e3]
    for noise in (0.0, 1e-5, 1.0):
        y = signal + noise * rng.standard_normal(9000)
        fit = fastreg.ols(X, y, fit_intercept=fit_intercept)
        fit.summary(X, y)
        for other in y - 0.1 * values[:, 1], y[::-1], *([y + 0.1] * fit_intercept):
            with pytest.raises(ValueError, match="was fitted to"):
                fit.summary(X, other)


@pytest.mark.parametrize("noise", [0.0, 1e-5, 1.0])
def test_timestamps_and_iterated_fits_are_accepted(noise, rng):
    X = np.column_stack([1.7e12 + rng.uniform(0, 1e5, 9000), rng.standard_normal(9000)])
    y = X @ [1.0, 3.0] + noise * rng.standard_normal(9000)
    assert fastreg.ols(X, y).summary(X, y).r_squared == pytest.approx(1.0)
    X = scipy.sparse.random_array((20_000, 350), density=0.01, rng=rng, format="csr")
    y = X @ rng.standard_normal(350) + noise * rng.standard_normal(20_000)
    fit = fastreg.ols(X, y)
    assert fit.rank is None
    assert fit.summary(X, y).residual_std == pytest.approx(noise, rel=0.05, abs=1e-9)


def test_rows_labelled_in_another_order_are_refused():
    X, y, weights = map(pd.DataFrame, problem(30, 2))
    fit = fastreg.ols(X, y)
    with pytest.raises(ValueError, match="different orders"):
        fit.summary(X, y[::-1])
    with pytest.raises(ValueError, match="different orders"):
        fit.summary(X, y).intervals(X, sample_weight=weights[::-1])


def test_a_summary_changed_by_hand_reads_nothing_out_of_bounds():
    X, y, _ = problem(30, 9)
    summary = fastreg.ols(X, y).summary(X, y)
    for centres in summary.centres[:1], summary.centres[:, :2], np.empty(0):
        with pytest.raises(ValueError, match="centres"):
            dataclasses.replace(summary, centres=centres).intervals(X)
