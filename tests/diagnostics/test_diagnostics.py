import importlib

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import linear_model, model_selection
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastreg
from fastreg.diagnostics.routes import Route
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


@pytest.mark.parametrize(
    ("model", "change", "route"),
    [
        (MODELS[0], None, Route.CROSS_PRODUCTS),
        (MODELS[2], None, Route.CROSS_PRODUCTS),
        (MODELS[3], None, Route.CROSS_PRODUCTS),
        (MODELS[0], "collinear", Route.QR),
        (MODELS[0], "noiseless", Route.QR),
        (MODELS[3], "collinear", Route.QR),
        (MODELS[1], None, Route.QR),
        (MODELS[4], None, Route.QR),
        (MODELS[5], None, Route.QR),
        (MODELS[6], None, Route.CROSS_PRODUCTS),
        (MODELS[0], "sparse", Route.REFIT),
        (MODELS[7], None, Route.REFIT),
        (fastreg.PolynomialRegression(alpha=1.0, standardize=True), None, Route.REFIT),
    ],
    ids=str,
)
def test_a_learning_curve_refits_only_what_moments_cannot_solve(model, change, route, monkeypatch):
    """A refit is scikit-learn's own code, so comparing the two would not notice one."""
    X, y, _ = problem(120, 3)
    X[:, 2] = X[:, 0] if change == "collinear" else X[:, 2]
    y = X.sum(axis=1) if change == "noiseless" else y
    X = scipy.sparse.csr_array(X) if change == "sparse" else X
    module = importlib.import_module("fastreg.diagnostics.learning_curve")
    taken, refitted, choose, refit = [], set(), module.choose_route, model_selection.learning_curve
    monkeypatch.setattr(module, "choose_route", lambda *a: taken.append(choose(*a)) or taken[-1])
    monkeypatch.setattr(
        model_selection,
        "learning_curve",
        lambda *a, **k: refitted.update(k["train_sizes"]) or refit(*a, **k),
    )
    fastreg.learning_curve(model, X, y, train_sizes=[2, 60, 80], cv=3)
    assert taken == [route]
    assert refitted == ({2, 60, 80} if route is Route.REFIT else {2})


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
    assert_close(blind.bias_squared + blind.variance, blind.error)
    assert blind.bias_squared == pytest.approx(y.var(), rel=0.02)
    assert y.var() / 100 < blind.variance < 2.5 * y.var() / 100
    assert_close(parts.bias_squared + parts.variance + parts.noise, parts.error)
    assert blind.error == pytest.approx(np.mean((y - y.mean()) ** 2), rel=0.04)


def noisy_parabola(rng):
    def truth(X):
        return X[:, 0] ** 2 - X[:, 0]

    X, noise = rng.uniform(-3, 3, (120, 1)), rng.standard_normal(120)
    return X, truth(X) + noise / np.sqrt(np.mean(noise**2)), truth


@pytest.mark.parametrize("known", ["true_function", "noise_variance", None])
def test_bias_does_not_grow_once_the_model_holds_the_truth(known, rng):
    X, y, truth = noisy_parabola(rng)
    given = {known: truth if known == "true_function" else 1.0} if known else {}
    search = {"param_name": "degree", "param_range": [1, 2, 6, 10], "n_rounds": 100}
    parts = fastreg.bias_variance(
        fastreg.PolynomialRegression(), X, y, random_state=0, **search, **given
    )
    bias = parts.bias_squared - (known is None)
    missed = truth(X) - np.polyval(np.polyfit(X[:, 0], truth(X), 1), X[:, 0])
    assert bias[0] == pytest.approx(np.mean(missed**2), rel=0.2)
    assert bias[1:].max() <= (0.0 if known == "true_function" else 0.07)
    assert (np.diff(parts.variance[1:]) > 0).all()


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_the_bias_and_variance_of_a_ridge_are_the_textbook_ones(wrap, rng):
    X, coef = rng.standard_normal((400, 4)), np.array([0.5, -0.5, 0.2, 0.0])
    y = X @ coef + 3 * rng.standard_normal(400)
    model = wrap(fastreg.Ridge(400.0, fit_intercept=False))
    parts = fastreg.bias_variance(model, X, y, true_function=lambda X: X @ coef, random_state=0)
    hat = X @ np.linalg.solve(X.T @ X + 400 * np.eye(4), X.T)
    assert parts.bias_squared == pytest.approx(np.mean((hat @ X @ coef - X @ coef) ** 2), rel=0.05)
    assert parts.variance == pytest.approx(9 * np.square(hat).sum() / 400, rel=0.25)


def test_bias_variance_refuses_rows_labelled_in_another_order():
    X, y, _ = problem(30, 2)
    X, y = pd.DataFrame(X), pd.Series(y)
    with pytest.raises(ValueError, match="different orders"):
        fastreg.bias_variance(fastreg.Ridge(), X, y[::-1])
    with pytest.raises(ValueError, match=r"true_function.*different orders"):
        fastreg.bias_variance(fastreg.Ridge(), X, y, true_function=lambda X: X[0].sort_values())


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


@pytest.mark.parametrize(
    ("name", "settings"),
    [("LinearRegression", {}), ("Ridge", {}), ("ElasticNet", {"alpha": 0.1, "tol": 1e-12})],
)
@pytest.mark.parametrize("storage", [np.asfortranarray, pd.DataFrame, scipy.sparse.coo_matrix])
def test_the_bootstrap_of_any_storage_equals_that_of_scikit_learns_model(name, settings, storage):
    X, y, _ = problem(60, 3)
    ours, peer = (
        fastreg.bias_variance(getattr(home, name)(**settings), own, y, n_rounds=10, random_state=0)
        for home, own in ((fastreg, storage(X)), (linear_model, X))
    )
    assert ours.variance == pytest.approx(peer.variance)
    assert ours.error == pytest.approx(peer.error)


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
