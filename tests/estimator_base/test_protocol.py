import inspect
import pickle

import numpy as np
import pytest
from sklearn import exceptions, linear_model
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastreg
from tests.helpers import assert_close, problem

NAMESAKES = [
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "Lasso",
    "LassoCV",
    "ElasticNet",
    "ElasticNetCV",
    "SGDRegressor",
    "HuberRegressor",
    "QuantileRegressor",
]
NAMES = [*NAMESAKES, "PolynomialRegression", "StagewiseRegressor", "LocalRegression"]
GLMS = ["GLMRegressor", "GLMRegressorCV"]  # Their y cannot be negative.


def excused(estimator):
    if type(estimator).__name__ not in ("SGDRegressor", "RidgeCV", "LocalRegression"):
        return {}
    reason = "stochastic, or leaves out a row with all its weight"
    return {
        f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")
    }


@pytest.mark.filterwarnings("ignore::fastreg.ConvergenceWarning")  # Some checks set max_iter=5.
@parametrize_with_checks(
    [getattr(fastreg, name)() for name in NAMES]
    + [fastreg.GLMRegressor(), fastreg.GLMRegressorCV(alphas=4, cv=2)],
    expected_failed_checks=excused,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("name", NAMESAKES)
@pytest.mark.parametrize("targets", [(), (1,), (2,)])
def test_changing_the_import_is_enough(name, targets):
    ours, theirs = getattr(fastreg, name), getattr(linear_model, name)
    assert set(inspect.signature(theirs).parameters) - {"n_alphas"} <= set(
        inspect.signature(ours).parameters
    )
    X, y, _ = problem(60, 3)
    y = np.column_stack([y, X[:, 0]])[:, : targets[0]] if targets else y
    if targets == (2,) and not get_tags(theirs()).target_tags.multi_output:
        return
    ours, theirs = ours().fit(X, y), theirs()
    if hasattr(ours, "alphas_"):  # Our default grids go further.
        theirs.set_params(alphas=ours.alphas_)
    theirs.fit(X, y)
    for attribute, value in vars(theirs).items():
        if attribute.endswith("_") and not attribute.startswith("_"):
            assert np.shape(getattr(ours, attribute)) == np.shape(value), attribute
    assert_close(ours.predict(X), theirs.predict(X), 0.05 if name == "SGDRegressor" else 1e-3)


@pytest.mark.parametrize("name", NAMES + GLMS)
def test_a_refused_fit_changes_nothing(name):
    X, y, _ = problem(60, 3)
    y = np.abs(y)
    model = getattr(fastreg, name)().fit(X, y)
    before = pickle.dumps(model)
    X[-1, -1] = np.nan
    for method in ("fit", "partial_fit"):
        with pytest.raises(ValueError, match="NaN"):
            getattr(model, method, model.fit)(X, y)
    assert pickle.dumps(model) == before


def test_scikit_learn_filters_match_our_warning():
    with pytest.warns(exceptions.ConvergenceWarning):
        fastreg.SGDRegressor(max_iter=1).fit(*problem(60, 3)[:2])


def test_warm_start_resumes():
    X, y, _ = problem(200, 400)
    model = fastreg.Lasso(0.02, warm_start=True, tol=1e-10).fit(X, y)
    assert model.n_iter_ > 2 * model.fit(X, y).n_iter_
