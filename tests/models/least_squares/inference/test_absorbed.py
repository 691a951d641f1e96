"""With fixed effects absorbed, the other terms have the errors that indicators give them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg
from benchmarks.datasets import public
from tests.models.least_squares.inference.test_sources import FIRM, OPTIONS, YEAR, N


@pytest.fixture
def panel(rng):
    """With a singleton, two groups that share no level, and a column that the effects absorb."""
    firm, day = np.append(FIRM[1:] // 2, 99) % 100, rng.integers(4, size=N)
    firm = np.where(np.arange(N) % 7 == 0, firm // 2 * 2, firm)
    X = pd.DataFrame({"x": rng.random(N), "firm": firm, "kind": rng.choice(list("pqr"), N)})
    X = X.assign(day=day + 4 * (firm > 9), size=np.sqrt(firm), odd=np.arange(N) == 50)
    return X, X["x"] + np.sin(firm) + rng.standard_normal(N), rng.uniform(1, 2, N) * (YEAR > 0)


@pytest.mark.parametrize("kind", OPTIONS)
@pytest.mark.parametrize("absorb", [["firm"], ["firm", "day"]])
def test_errors_equal_those_from_indicators(panel, kind, absorb):
    X, y, weights = panel
    explicit = X.astype(dict.fromkeys(absorb, "category"))
    whole = fastreg.ols(explicit, y, sample_weight=weights)
    expected = whole.summary(explicit, y, weights, **OPTIONS[kind])
    fit = fastreg.ols(X, y, sample_weight=weights, absorb=absorb)
    summary = fit.summary(X, y, weights, **OPTIONS[kind])
    own = [expected.names.index(name) for name in summary.names]
    assert summary.names == fit.term_names
    assert list(summary.aliased) == list(expected.aliased[own])
    assert_allclose(summary.covariance, expected.covariance[own][:, own], 1e-7)
    assert_allclose(summary.test("kind").p_value, expected.test("kind").p_value, 1e-7)
    for name in "df_residual", "df_tests", "r_squared", "adjusted_r_squared", "aic":
        assert getattr(summary, name) == pytest.approx(getattr(expected, name)), name
    if kind == "classical":
        ours, theirs = fit.influence(X, y, weights), whole.influence(explicit, y, weights)
        assert_allclose(ours.to_frame(), theirs.to_frame(), 1e-6)
        with pytest.raises(ValueError, match="absorb leaves out"):
            summary.intervals(X)
        with pytest.raises(ValueError, match="was fitted to"):
            fit.summary(X, y)


def test_effects_nested_in_the_clusters_cost_no_freedom():
    """The figures are those of pyfixest."""
    rows = public("wooldridge/countymurders")
    X, y = rows[["execs", "lpopul", "countyid", "year"]], rows["murdrate"]
    fit = fastreg.ols(X, y, absorb=["countyid", "year"])
    for groups, errors in (
        ("countyid", [0.026616197, 0.086034036]),
        (rows["statefips"], [0.037616352, 0.119335121]),
    ):
        summary = fit.summary(X, y, cov_type="cluster", groups=groups)
        assert_allclose(summary.standard_errors, errors, 1e-6)
    assert_allclose(
        [summary.r_squared, summary.within_r_squared], [0.307986923, 0.000174014342], 1e-6
    )
    assert "fixed effects: countyid, year" in str(summary)
    assert f"within {summary.within_r_squared:.4f}" in str(summary)
