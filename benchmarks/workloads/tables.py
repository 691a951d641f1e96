"""Ridge and prediction on frames with categories."""

from functools import partial

import numpy as np

import fastreg

from .. import datasets
from .case import Case, add

TEXT = "carrier", "origin", "dest"


def _categories(X):
    return list(X.select_dtypes(exclude="number"))


def pipeline(X):
    """scikit-learn's ridge, on a sparse matrix of the numbers and every level's indicator."""
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    encoder = OneHotEncoder(handle_unknown="ignore"), _categories(X)
    columns = make_column_transformer(encoder, remainder="passthrough", sparse_threshold=1.0)
    return make_pipeline(columns, Ridge())


def glum_ridge(X, y):
    """glum takes only `category` columns, and its penalty is on the mean squared error."""
    from glum import GeneralizedLinearRegressor

    text = {name: "category" for name in _categories(X) if X[name].dtype != "category"}
    model = GeneralizedLinearRegressor(family="normal", alpha=1 / len(y), l1_ratio=0.0)
    return model.fit(X.astype(text) if text else X, y)


def predictions(model, X):
    """From the coefficients and their names, with pandas alone."""
    coef = dict(zip(model.term_names_, model.coef_, strict=True))
    total, text = np.full(len(X), model.intercept_), _categories(X)
    for name in X:
        if name in text:
            effects = {level: coef[f"{name}_{level}"] for level in X[name].unique()}
            total += X[name].map(effects).to_numpy(float)
        else:
            total += coef[name] * X[name].to_numpy(float)
    return total


def require_stationary(X, y, model):
    """The gradient of ridge vanishes, for each number and each level."""
    coef = dict(zip(model.term_names_, model.coef_, strict=True))
    residuals = X.assign(residual=np.asarray(y) - predictions(model, X))["residual"]
    for name in X:
        if name in _categories(X):
            sums = residuals.groupby(X[name], observed=True).sum()
            pulls, size = sums - [model.alpha * coef[f"{name}_{k}"] for k in sums.index], 1.0
        else:
            pulls, size = residuals @ X[name] - model.alpha * coef[name], X[name].abs().max()
        assert np.abs(pulls).max() < 1e-11 * size * np.abs(y).sum()


def four_categories(size):
    return datasets.categorical(size(500_000))


def flights(text, size):
    return datasets.flights(text, size(400_000))


def ridge(make, size):
    X, y = make(size)
    peers = {"glum": partial(glum_ridge, X, y), "sklearn": lambda: pipeline(X).fit(X, y)}
    return Case(partial(fastreg.Ridge().fit, X, y), partial(require_stationary, X, y), peers)


def predict(make, rows, size):
    X, y = make(size)
    ours, theirs, new = fastreg.Ridge().fit(X, y), pipeline(X).fit(X, y), X[:rows]

    def verify(predicted):
        np.testing.assert_allclose(predicted, predictions(ours, new), rtol=1e-9, atol=1e-9)

    return Case(partial(ours.predict, new), verify, {"sklearn": partial(theirs.predict, new)})


def ridge_cv(make, size):
    """No peer finishes leave-one-out on these."""
    X, y = make(size)

    def verify(model):
        refit = fastreg.Ridge(model.alpha_).fit(X, y)
        require_stationary(X, y, refit)
        np.testing.assert_allclose(model.coef_, refit.coef_, atol=1e-7)

    return Case(partial(fastreg.RidgeCV([0.1, 1, 10, 100, 1000]).fit, X, y), verify)


TABLES = {
    "500k rows, four categories": four_categories,
    "flights": partial(flights, TEXT),
    "flights with tailnum": partial(flights, (*TEXT, "tailnum")),
}
for name, make in TABLES.items():
    target = {"glum": 10} if make is four_categories else {"best": 4}
    add(f"table: Ridge, {name}", partial(ridge, make), **target)
    add(f"table: predict, {name}", partial(predict, make, None), sklearn=10)
    add(f"table: predict one row, {name}", partial(predict, make, 1), sklearn=30)
add("table: RidgeCV, flights with tailnum", partial(ridge_cv, TABLES["flights with tailnum"]))
