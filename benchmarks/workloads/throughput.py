"""Small calls, predictions, many models at once, and learning curves."""

from functools import partial

import numpy as np

import fastreg

from .. import baselines, datasets
from .case import Case, add, close, sklearn_model


def tiny_ols(size):
    X, y = datasets.gaussian(100, 2)
    expected = baselines.least_squares(X, y)[:-1]
    return Case(
        partial(fastreg.ols, X, y),
        lambda fit: close(fit.coef, expected),
        {"numpy": partial(np.linalg.lstsq, X, y)},
    )


def tiny_fit(name, settings, size):
    X, y = datasets.gaussian(100, 2)
    peer = sklearn_model(name, **settings).fit(X, y)
    ours = partial(getattr(fastreg, name)(**settings).fit, X, y)
    expected = peer.coef_.copy()
    return Case(
        ours, lambda model: close(model.coef_, expected, 0.15), {"sklearn": partial(peer.fit, X, y)}
    )


def predict(n, p, order, size):
    X, y = datasets.gaussian(max(size(n), 100), p, order=order)
    ours, peer = fastreg.Ridge().fit(X, y), sklearn_model("Ridge").fit(X, y)
    X = X[:n]
    expected = peer.predict(X)
    peers = {"sklearn": partial(peer.predict, X), "numpy": lambda: X @ peer.coef_ + peer.intercept_}
    return Case(partial(ours.predict, X), lambda found: close(found, expected), peers)


def groups(count, rows, p, shuffled, size):
    count = size(count)
    X, y = datasets.gaussian(rows * count, p)
    peer = partial(baselines.group_loop, X, y, rows * np.arange(count + 1))
    order = np.random.default_rng(0).permutation(len(y)) if shuffled else np.arange(len(y))
    expected = [
        baselines.least_squares(X[i : i + rows], y[i : i + rows])[:-1]
        for i in range(0, 9 * rows, rows)
    ]
    ours = partial(fastreg.fit_groups, X[order], y[order], order // rows)
    return Case(ours, lambda fits: close(fits.coef[:9], expected), {"numpy": peer})


def rolling(n, p, window, size):
    X, y = datasets.gaussian(max(size(n), 2 * window), p)

    def peer():
        from statsmodels.regression.rolling import RollingOLS

        return RollingOLS(y, np.column_stack([X, np.ones(len(X))]), window).fit(params_only=True)

    expected = baselines.least_squares(X[-window:], y[-window:])[:-1]
    return Case(
        partial(fastreg.fit_rolling, X, y, window),
        lambda fits: close(fits.coef[-1], expected),
        {"statsmodels": peer},
    )


def learning_curve(size):
    return curve(*datasets.gaussian(size(100_000), 20), 50)


def curve(X, y, points):
    from sklearn import model_selection

    sizes = np.linspace(1 / points, 1, points)
    peer = partial(
        model_selection.learning_curve,
        sklearn_model("Ridge"),
        X,
        y,
        train_sizes=sizes,
        scoring="neg_root_mean_squared_error",
    )
    expected = -peer()[2]
    ours = partial(fastreg.learning_curve, fastreg.Ridge(), X, y, train_sizes=sizes)
    return Case(ours, lambda curve: close(curve.validation_rmse, expected), {"sklearn": peer})


add("ols 100×2", tiny_ols, True, numpy=1)
for name in (
    "LinearRegression",
    "Ridge",
    "RidgeCV",
    "Lasso",
    "ElasticNet",
    "LassoCV",
    "SGDRegressor",
):
    settings = {"alpha": 0.1} if name in ("Lasso", "ElasticNet") else {}
    add(f"{name}.fit 100×2", partial(tiny_fit, name, settings), sklearn=10)
add("predict, one row", partial(predict, 1, 2, "C"), sklearn=15)
for order in "CF":
    add(f"predict 1M×50 {order}", partial(predict, 1_000_000, 50, order), numpy=1)
add("fit_groups 20k×50×5, sorted", partial(groups, 20_000, 50, 5, False), True, numpy=25)
add("fit_groups 20k×50×5, shuffled", partial(groups, 20_000, 50, 5, True), numpy=8)
add("fit_rolling 200k×5", partial(rolling, 200_000, 5, 250), statsmodels=30)
add("learning_curve 100k×20", learning_curve, sklearn=30)
