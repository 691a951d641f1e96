import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.preprocessing import PolynomialFeatures

import fastreg
from tests.helpers import problem


def assert_measures_match(found, design, y, weights, rows=slice(None)):
    roots = np.sqrt(weights)
    expected = sm.OLS(y * roots, design * roots[:, None]).fit().get_influence()
    assert_allclose(found.leverage[rows], expected.hat_matrix_diag, 1e-8)
    assert_allclose(found.studentized_residuals[rows], expected.resid_studentized_external, 1e-7)
    assert_allclose(found.cooks_distance[rows], expected.cooks_distance[0], 1e-7)


@pytest.mark.parametrize(("degree", "fit_intercept"), [(1, True), (1, False), (2, True)])
def test_agrees_with_statsmodels(degree, fit_intercept):
    X, y, weights = problem(70, 2)
    model = fastreg.PolynomialRegression(2) if degree == 2 else fastreg.LinearRegression()
    model.set_params(fit_intercept=fit_intercept).fit(X, y, weights + 0.5)
    design = PolynomialFeatures(degree, include_bias=fit_intercept).fit_transform(X)
    assert_measures_match(model.influence(X, y, weights + 0.5), design, y, weights + 0.5)


def test_rows_keep_their_places_and_labels():
    X, y, _ = problem(40, 2)
    X[3, 0], weights, used = np.nan, np.arange(40.0) % 39, np.delete(np.arange(40), [0, 3, 39])
    frame = pd.DataFrame(X, index=[f"r{i}" for i in range(40)])
    found = fastreg.ols(frame, y, sample_weight=weights, missing="drop").influence(
        frame, y, weights
    )
    assert_measures_match(found, sm.add_constant(X[used]), y[used], weights[used], used)
    table = found.to_frame()
    assert list(table.index[table.isna().all(axis=1)]) == ["r0", "r3", "r39"]
    assert found.to_frame("polars").shape == (40, 3)


def test_a_row_that_is_fitted_exactly_has_only_a_leverage():
    X, y, _ = problem(40, 3)
    X[:, 2] = np.arange(40) == 7
    found = fastreg.ols(X, y).influence(X, y)
    assert found.leverage[7] == 1.0
    for values in found.studentized_residuals, found.cooks_distance:
        assert list(np.flatnonzero(np.isnan(values))) == [7]


def test_other_data_and_penalties_are_refused():
    X, y, _ = problem(40, 3)
    with pytest.raises(ValueError, match=r"influence needs the X.*fitted to"):
        fastreg.ols(X, y).influence(X, y[::-1])
    with pytest.raises(ValueError, match="influence needs a fit without a penalty"):
        fastreg.ols(X, y, positive=True).influence(X, y)
