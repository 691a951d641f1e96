import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import model_selection
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastreg
from tests.helpers import assert_close, problem

MODELS = [
    fastreg.LinearRegression(),
    fastreg.LinearRegression(positive=True, fit_intercept=False),
    fastreg.Ridge(3.0, standardize=True),
    fastreg.ElasticNet(0.1, tol=1e-12),
    fastreg.PolynomialRegression(3),
    fastreg.PolynomialRegression(2, penalty="l2"),
    fastreg.PolynomialRegression(2, penalty="l1", alpha=0.1, tol=1e-12),
    make_pipeline(StandardScaler(), fastreg.Ridge()),
]


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("collinear", [False, True])
def test_learning_curve_equals_scikit_learn(model, collinear):
    X, y, _ = problem(120, 3)
    X[:, 2] = X[:, 0] if collinear else X[:, 2]
    settings = {
        "train_sizes": [1, 2, 5, 21, 22, 60, 80],
        "cv": 3,
        "shuffle": True,
        "random_state": 1,
    }
    sizes, train, test = model_selection.learning_curve(
        model, X, y, scoring="neg_root_mean_squared_error", **settings
    )
    curve = fastreg.learning_curve(model, X, y, **settings)
    assert list(curve.train_sizes) == list(sizes)
    np.testing.assert_allclose(
        [curve.train_rmse, curve.validation_rmse], [-train, -test], 1e-6, 1e-8
    )


def test_a_point_for_every_size():
    X, y, _ = problem(200, 2)
    curve = fastreg.learning_curve(fastreg.Ridge(), X, y, train_sizes="all", cv=2)
    assert curve.train_rmse.shape == (100, 2)
    errors = fastreg.ridge(X[:37], y[:37]).predict(X[100:]) - y[100:]
    assert curve.validation_rmse[36, 1] == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_bias_and_variance_of_a_mean(rng):
    X = rng.standard_normal((100, 1))
    y = X[:, 0] + rng.standard_normal(100)
    parts = fastreg.bias_variance(
        DummyRegressor(), X, y, true_function=np.ravel, n_rounds=400, random_state=0
    )
    assert parts.variance == pytest.approx(y.var() / 100, rel=0.2)
    assert parts.bias_squared == pytest.approx(np.mean((X - y.mean()) ** 2), rel=0.05)
    assert parts.noise == pytest.approx(np.mean((y - X[:, 0]) ** 2))
    blind = fastreg.bias_variance(DummyRegressor(), X, y, n_rounds=400, random_state=0)
    assert np.isnan(blind.noise)
    assert_close(blind.bias_squared + blind.variance, parts.error)


def test_the_trade_off_along_a_parameter(rng, capsys):
    X = rng.uniform(-3, 3, (80, 1))
    y = X[:, 0] ** 2 + rng.standard_normal(80)
    search = {"param_name": "degree", "param_range": [1, 2, 9], "n_rounds": 40, "verbose": True}
    parts = fastreg.bias_variance(
        fastreg.PolynomialRegression(), X, y, noise_variance=1.0, random_state=0, **search
    )
    assert parts.bias_squared.argmax() == 0
    assert parts.variance[2] > parts.variance[1]
    assert parts.error.argmin() == 1
    assert "120/120" in capsys.readouterr().err


@pytest.mark.parametrize("model", [MODELS[0], MODELS[2], MODELS[3]], ids=str)
@pytest.mark.parametrize("storage", [np.asarray, pd.DataFrame, scipy.sparse.coo_matrix])
def test_bootstrap_weights_equal_resampled_rows(model, storage):
    X, y, _ = problem(60, 3)
    weighted, resampled = (
        fastreg.bias_variance(own, storage(X), y, n_rounds=10, random_state=0)
        for own in (model, make_pipeline(model))
    )
    assert weighted.variance == pytest.approx(resampled.variance)
    assert weighted.error == pytest.approx(resampled.error)


@pytest.mark.parametrize(
    "model",
    [fastreg.Lasso(0.1, penalty_factor=[0, 1], bounds=(None, [9, 9])), fastreg.RidgeCV()],
    ids=str,
)
def test_a_rare_level_is_known_to_every_subset(model, rng):
    (X, y, _), town = problem(60, 1), ["a", "b"] * 29 + ["a", "rare"]
    frame = pd.DataFrame({"x": X[:, 0], "town": town})
    curve = fastreg.learning_curve(model, frame, y, cv=3, shuffle=True, random_state=rng)
    assert curve.validation_rmse[-1].mean() < 1.5
    assert fastreg.bias_variance(model, frame, y, n_rounds=9, random_state=0).error < 2
