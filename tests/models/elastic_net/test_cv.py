import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model, model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastreg
from benchmarks import datasets
from tests.helpers import assert_close, flat, peak_bytes, problem

SPLITTERS = [
    4,
    model_selection.KFold(3, shuffle=True, random_state=0),
    model_selection.ShuffleSplit(3, test_size=0.3, random_state=0),
    model_selection.TimeSeriesSplit(2),
]


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
@pytest.mark.parametrize(
    ("shape", "storage"),
    [((150, 8), np.asarray), ((45, 160), np.asarray), ((90, 20), scipy.sparse.csc_array)],
)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_elastic_net_cv_chooses_as_scikit_learn_does(cv, shape, storage, fit_intercept):
    X, y, weights = problem(*shape)
    settings = {
        "l1_ratio": [0.3, 1.0],
        "alphas": 8,
        "eps": 1e-2,
        "cv": cv,
        "fit_intercept": fit_intercept,
        "tol": 1e-11,
        "max_iter": 10**5,
    }
    expected = linear_model.ElasticNetCV(**settings).fit(X, y, weights + 1)
    model = fastreg.ElasticNetCV(**settings).fit(storage(X), y, weights + 1)
    assert (model.alpha_, model.l1_ratio_) == pytest.approx((expected.alpha_, expected.l1_ratio_))
    assert_close(model.mse_path_, expected.mse_path_, 1e-5)
    assert_close(flat(model), flat(expected), 1e-5)


@pytest.mark.parametrize("shape", [(150, 8), (40, 60)])
def test_scaling_inside_folds_and_the_one_standard_error_rule(shape):
    X, y, _ = problem(*shape)
    X[: shape[0] // 5, 5] *= 3
    X[shape[0] // 5 :, 7] = 1.0  # Constant within one training fold.
    model = fastreg.LassoCV(alphas=12, eps=1e-2, standardize=True, rule="1se", tol=1e-12).fit(X, y)
    pipeline = make_pipeline(StandardScaler(), linear_model.Lasso(tol=1e-12, max_iter=10**5))
    search = {
        "param_name": "lasso__alpha",
        "param_range": model.alphas_,
        "scoring": "neg_mean_squared_error",
    }
    errors = -model_selection.validation_curve(pipeline, X, y, **search)[1]
    assert_close(model.mse_path_, errors, 1e-6)
    best = errors[errors.mean(axis=1).argmin()]
    assert (
        model.alpha_
        == model.alphas_[errors.mean(axis=1) <= best.mean() + best.std(ddof=1) / 5**0.5].max()
    )
    assert model.alpha_ == model.alpha_1se_ > model.alpha_min_


def test_groups_reach_the_splitter_and_x_is_not_copied():
    X, y = datasets.gaussian(60_000, 100)
    model = fastreg.LassoCV(cv=model_selection.LeaveOneGroupOut())
    assert peak_bytes(lambda: model.fit(X, y, groups=np.arange(60_000) % 3)) < X.nbytes / 4
    assert model.mse_path_.shape == (len(model.alphas_), 3)
