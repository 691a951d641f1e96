"""Fits, errors and likelihoods against statsmodels and R."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import fastreg
from benchmarks.datasets import public
from tests.helpers import assert_close
from tests.models.glm.oracles import problem

LOG = sm.families.links.Log()
THEIRS = {
    "binomial": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, 1.5),
}
TABLES = {
    "binomial": ("MASS/birthwt", "low", ["age", "lwt", "smoke", "ht", "ui"]),
    "poisson": ("AER/NMES1988", "visits", ["hospital", "chronic", "school", "health", "gender"]),
    "gamma": ("quantreg/engel", "foodexp", ["income"]),
    "tweedie": ("AER/NMES1988", "visits", ["age", "income", "region"]),
}


def table(family):
    name, target, columns = TABLES[family]
    frame = public(name)
    return frame[columns], frame[target], frame


def statsmodels(family, X, y, **options):
    design = sm.add_constant(pd.get_dummies(pd.DataFrame(X), drop_first=True).astype(float))
    return sm.GLM(y, design, THEIRS[family], **options)


@pytest.mark.parametrize("family", TABLES)
def test_real_tables_match_statsmodels(family):
    X, y, _ = table(family)
    ours = fastreg.glm(X, y, family).summary(X, y)
    theirs = statsmodels(family, X, y).fit(tol=1e-13, tol_criterion="params")
    assert_close(ours.z_values, theirs.tvalues, 1e-6)
    assert_close(ours.confidence_intervals, theirs.conf_int(), 1e-6)
    np.testing.assert_allclose(ours.p_values, theirs.pvalues, 1e-4)
    for name in ("deviance", "null_deviance", "pearson_chi2", "aic")[: 3 + (family != "tweedie")]:
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name)), name
    assert f"{family} family" in str(ours)
    assert str(ours).split()[3] == "z"


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_weights_and_offsets(family):
    X, y, weights, offset = problem(family)
    fit = fastreg.glm(X, y, family, offset=offset, sample_weight=weights)
    ours, used = fit.summary(X, y, weights, offset=offset), weights > 0
    model = statsmodels(family, X[used], y[used], offset=offset[used], var_weights=weights[used])
    theirs = model.fit(tol=1e-13, tol_criterion="params")
    assert_close(ours.standard_errors, theirs.bse, 1e-6)
    assert (ours.null_deviance, ours.aic) == pytest.approx((theirs.null_deviance, theirs.aic))
    with pytest.raises(ValueError, match="that this model was fitted to"):
        fit.summary(X, y, weights)


def test_robust_and_clustered_errors():
    X, y, frame = table("poisson")
    fit, model = fastreg.glm(X, y, "poisson"), statsmodels("poisson", X, y)
    assert_close(
        fit.summary(X, y, cov_type="HC0").standard_errors, model.fit(cov_type="HC0").bse, 1e-6
    )
    theirs = model.fit(cov_type="cluster", cov_kwds={"groups": frame["school"]})
    ours = fit.summary(X, y, cov_type="cluster", groups="school")
    assert_close(ours.standard_errors, theirs.bse, 1e-6)
    assert ours.test("health").p_value == pytest.approx(
        theirs.wald_test(np.eye(7)[[-3, -2]], scalar=True).pvalue, rel=1e-3
    )


def test_errors_match_the_sandwich_package():
    X, y, frame = table("binomial")
    model = fastreg.GLMRegressor("binomial").fit(X, y)
    expected = [1.160361595, 0.031595152, 0.007603057, 0.354198458, 0.791237227, 0.498999978]
    assert_close(model.summary(X, y, cov_type="HC3").standard_errors, expected, 1e-6)
    expected = [1.253226123, 0.066406156, 0.003629286, 0.250915233, 0.213093014, 0.184262366]
    found = model.summary(X, y, cov_type="cluster", groups=frame["ftv"])
    assert_close(found.standard_errors, expected, 1e-6)


def test_repeated_columns_are_aliased_and_penalties_are_refused():
    X, y, _, _ = problem("poisson")
    X[:, 1] = X[:, 0]
    assert fastreg.glm(X, y, "poisson").summary(X, y).aliased.nonzero()[0].tolist() == [1, 2]
    with pytest.raises(ValueError, match="alpha=0"):
        fastreg.glm(X, y, "poisson", 0.1).summary(X, y)
