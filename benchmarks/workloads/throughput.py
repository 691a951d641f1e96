"""Small calls, predictions, many models at once, and learning curves."""

from functools import partial

import numpy as np

import fastreg

from .. import baselines, datasets
from ..checks import close
from . import namesakes
from .case import Case, add
from .namesakes import sklearn_model


def tiny_ols(size):
    X, y = datasets.gaussian(100, 2)
    expected = baselines.least_squares(X, y)
    peers = {
        "numpy": partial(np.linalg.lstsq, X, y),
        "normal equations": partial(baselines.normal_equations, X, y),
    }
    return Case(
        partial(fastreg.ols, X, y), lambda fit: close([*fit.coef, fit.intercept], expected), peers
    )


def tiny_fit(name, settings, size):
    return namesakes.fits(*namesakes.pair(name, **settings), *datasets.gaussian(100, 2))


def predict(n, p, order, size):
    X, y = datasets.gaussian(max(size(n), 100), p, order=order)
    ours, peer = fastreg.Ridge().fit(X, y), sklearn_model("Ridge").fit(X, y)
    X = X[:n]
    expected = peer.predict(X)
    peers = {"sklearn": partial(peer.predict, X), "numpy": lambda: X @ peer.coef_ + peer.intercept_}
    return Case(partial(ours.predict, X), lambda found: close(found, expected), peers)


def check_many(coefs, intercepts, batched, X, y, rows, starts):
    """Every fit against NumPy's batch, which keeps fewer digits, and nine against the oracle."""
    found = np.column_stack([coefs, intercepts])
    close(found, batched, 1e-6)
    for index in np.linspace(0, len(starts) - 1, 9).astype(int):
        span = slice(starts[index], starts[index] + rows)
        close(found[index], baselines.least_squares(X[span], y[span]))


def groups(count, rows, p, shuffled, size):
    X, y = datasets.gaussian(rows * size(count), p)
    order = np.random.default_rng(0).permutation(len(y)) if shuffled else np.arange(len(y))
    given, keys = (X[order], y[order]), order // rows
    peer = partial(baselines.equal_groups, *given, rows, keys if shuffled else None)

    def verify(fits):
        check_many(fits.coef, fits.intercept, peer(), X, y, rows, range(0, len(y), rows))

    return Case(partial(fastreg.fit_groups, *given, keys), verify, {"numpy": peer})


def rolling(n, p, window, size):
    X, y = datasets.gaussian(max(size(n), 2 * window), p)

    def statsmodels():
        from statsmodels.regression.rolling import RollingOLS

        return RollingOLS(y, np.column_stack([X, np.ones(len(X))]), window).fit(params_only=True)

    def verify(fits):
        full, starts = slice(window - 1, None), range(len(y) - window + 1)
        check_many(fits.coef[full], fits.intercept[full], peers["numpy"](), X, y, window, starts)

    peers = {"numpy": partial(baselines.rolling, X, y, window), "statsmodels": statsmodels}
    return Case(partial(fastreg.fit_rolling, X, y, window), verify, peers)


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
    expected = -np.array(peer()[1:])
    ours = partial(fastreg.learning_curve, fastreg.Ridge(), X, y, train_sizes=sizes)
    return Case(
        ours,
        lambda curve: close([curve.train_rmse, curve.validation_rmse], expected),
        {"sklearn": peer},
    )


add("ols 100×2", tiny_ols, numpy=1)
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
add("fit_groups 20k×50×5, sorted", partial(groups, 20_000, 50, 5, False), numpy=4)
add("fit_groups 20k×50×5, shuffled", partial(groups, 20_000, 50, 5, True), numpy=4)
add("fit_rolling 200k×5", partial(rolling, 200_000, 5, 250), statsmodels=30, numpy=2)
add("learning_curve 100k×20", learning_curve, sklearn=30)
