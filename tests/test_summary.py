import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures

import fastreg
from tests.helpers import problem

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


@pytest.mark.parametrize("cov_type", ["classical", "HC0", "HC1", "HC2", "HC3"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("degree", [None, 2])
def test_agrees_with_statsmodels(cov_type, weighted, fit_intercept, degree):
    X, y, weights = problem(90, 3)
    weights = weights + 0.5 if weighted else np.ones(90)
    design = PolynomialFeatures(degree or 1, include_bias=fit_intercept).fit_transform(X)
    expected = sm.WLS(y, design, weights).fit(
        cov_type=cov_type.replace("classical", "nonrobust"), use_t=True
    )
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
    assert list(summary.aliased) == [False, False, True, True, True]
    assert summary.standard_errors[1] == pytest.approx(sm.OLS(y, sm.add_constant(X)).fit().bse[1])
    assert str(summary).count("aliased") == 3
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
