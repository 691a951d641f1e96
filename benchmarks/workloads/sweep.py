"""The public calls beside their peers, on shapes, seeds and storages beyond the named workloads.

Pairs of shapes straddle the thresholds at which a route or threading changes.
"""

from functools import partial

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone

import fastreg

from .. import baselines, datasets
from . import lasso, least_squares, local, throughput
from .case import Case, add, close, sklearn_model

SEED = 77
MODELS = {
    "LinearRegression": {},
    "Ridge": {},
    "RidgeCV": {},
    "Lasso": {"alpha": 0.03},
    "ElasticNet": {"alpha": 0.03, "l1_ratio": 0.2},
    "LassoCV": {},
    "ElasticNetCV": {},
    "SGDRegressor": {"max_iter": 5, "tol": None, "random_state": 0},
}
MIDDLING = 30_000, 70
SIZES = (37, 3), (1700, 13), MIDDLING, (400_000, 33)
SHAPES = (
    *SIZES,
    (1500, 13),  # Least squares is one call up to 20,000 elements.
    (14_000, 13),  # Threads start near 3e6 multiply-adds.
    (17_000, 13),
    (3200, 550),  # The lasso forms all cross-products from six rows a column.
    (3400, 550),
    (2500, 980),  # LAPACK factors from 1,000 columns.
    (2500, 1020),
    (700, 650),  # Wide routes start past one column a row.
    (650, 700),
    (150, 3000),
)
SPARSE_SHAPES = (30_000, 2500), (19_000, 300), (400, 9000)


def as_frame(X):
    import pandas as pd

    return pd.DataFrame(X).add_prefix("x")


FORMS = {
    "C": lambda X, y: (X, y, None),
    "F": lambda X, y: (np.asfortranarray(X), y, None),
    "strided": lambda X, y: (np.repeat(X, 2, axis=1)[:, ::2], y, None),
    "float32": lambda X, y: (X.astype(np.float32), y.astype(np.float32), None),
    "frame": lambda X, y: (as_frame(X), y, None),
    "weighted": lambda X, y: (X, y, 1 + np.cos(np.arange(len(y))) / 2),
    "3 targets": lambda X, y: (X, y[:, None] * [1, 2, 3] + X[:, :3], None),
}


def gaussian(shape, size):
    return datasets.gaussian(size(shape[0]), size(shape[1]), 0.4, 12, seed=SEED)


def pair(ours, peer, method, X, y, weights=None):
    """Two fitted estimators, and the same method of each."""
    given = {} if weights is None else {"sample_weight": weights}
    ours.fit(X, y, **given), peer.fit(X, y, **given)
    least = peer.score(X, y, **given)

    def verify(_):
        assert ours.score(X, y, **given) > least - 0.05

    arguments = {"X": X} if method == "predict" else {"X": X, "y": y, **given}
    ours_call, peer_call = (partial(getattr(model, method), **arguments) for model in (ours, peer))
    peers = {"sklearn": peer_call}
    if method == "fit" and issparse(X) and type(peer).__name__ in ("LinearRegression", "Ridge"):
        # Its default stops at four to six digits.
        peers["sklearn at tol=1e-12"] = partial(clone(peer).set_params(tol=1e-12).fit, **arguments)
    return Case(ours_call, verify, peers)


def namesakes(model):
    return getattr(fastreg, model)(**MODELS[model]), sklearn_model(model, **MODELS[model])


def dense(model, method, shape, form, size):
    return pair(*namesakes(model), method, *FORMS[form](*gaussian(shape, size)))


def sparse(model, method, shape, size):
    X, y = datasets.sparse(size(shape[0]), size(shape[1]), 0.01, 300, "csr", seed=SEED)
    return pair(*namesakes(model), method, X, y)


def real(model, name, size):
    return pair(*namesakes(model), "fit", *datasets.real(name))


def cubic(method, n, size):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures

    peer = make_pipeline(PolynomialFeatures(3, include_bias=False), sklearn_model("Ridge", alpha=0))
    return pair(fastreg.PolynomialRegression(3), peer, method, *datasets.curved(size(n), 3, SEED))


def function(name, shape, size):
    """A function beside the same fit in NumPy, centred as it must be to be right."""
    (X, y), alpha = gaussian(shape, size), float(name == "ridge")
    ours = partial(fastreg.ridge, X, y, alpha) if alpha else partial(fastreg.ols, X, y)
    peer = partial(baselines.centred_ridge, X, y, [alpha])
    return Case(ours, least_squares.stationary(X, y, alpha), {"numpy": peer})


def ridge_path(shape, size):
    (X, y), alphas = gaussian(shape, size), np.geomspace(1e3, 0.1, 40)
    peer = partial(baselines.centred_ridge, X, y, alphas)
    ours = partial(fastreg.ridge_path, X, y, alphas=alphas)
    return Case(ours, lambda path: close(path.coefs, peer()), {"numpy": peer})


def chunk(shape, size):
    """One more chunk of a stream. NumPy's stable way is the QR factor of the rows so far."""
    X, y = gaussian(shape, size)
    model, ones = fastreg.LinearRegression().partial_fit(X, y), np.ones(len(y))
    upper = np.linalg.qr(np.column_stack([ones, X, y]), "r")

    def peer():
        merged = np.linalg.qr(np.vstack([upper, np.column_stack([ones, X, y])]), "r")
        return np.linalg.solve(merged[:-1, :-1], merged[:-1, -1])

    ours = partial(model.partial_fit, X, y)
    return Case(ours, lambda fitted: close(fitted.coef_, peer()[1:]), {"numpy": peer})


def robust_summary(shape, size):
    from statsmodels.api import OLS

    X, y = datasets.gaussian(size(shape[0]), min(shape[1], size(shape[0]) // 4), seed=SEED)
    design = np.column_stack([np.ones(len(X)), X])

    def peer():
        return OLS(y, design).fit(cov_type="HC3").bse

    def ours():
        return fastreg.LinearRegression().fit(X, y).summary(X, y, cov_type="HC3")

    return Case(ours, lambda found: close(found.standard_errors, peer()), {"statsmodels": peer})


def bias_variance(shape, size):
    ours, peer = (
        partial(fastreg.bias_variance, model, *gaussian(shape, size), n_rounds=20, random_state=0)
        for model in namesakes("Ridge")
    )
    return Case(ours, lambda found: close(found.variance, peer().variance), {"sklearn": peer})


def cell(name, make, *arguments, tracked=False):
    add(f"sweep: {name}", partial(make, *arguments), tracked, best=2)


def label(shape):
    return "×".join(map(str, shape))


for model in MODELS:
    for shape in SIZES if model == "ElasticNetCV" else SHAPES:
        cell(
            f"{model}.fit {label(shape)}",
            dense,
            model,
            "fit",
            shape,
            "C",
            tracked=shape == MIDDLING,
        )
    if model == "ElasticNetCV":
        continue
    for form in list(FORMS)[1 : -1 if model in ("LassoCV", "SGDRegressor") else None]:
        cell(f"{model}.fit {label(MIDDLING)} {form}", dense, model, "fit", MIDDLING, form)
    for shape in SPARSE_SHAPES[model in ("RidgeCV", "LassoCV") :]:
        cell(f"{model}.fit {label(shape)} sparse", sparse, model, "fit", shape)
    if model != "SGDRegressor":  # scikit-learn's diverges on them.
        for name in (
            "abalone",
            "prostate",
            "diamonds",
            "ames",
            "tecator",
            "riboflavin",
            "we8there",
        ):
            cell(f"{model}.fit {name}", real, model, name)
for method in ("predict", "score"):
    for form in list(FORMS)[1:]:
        cell(f"Ridge.{method} {label(MIDDLING)} {form}", dense, "Ridge", method, MIDDLING, form)
    cell(
        f"Ridge.{method} {label(SPARSE_SHAPES[0])} sparse",
        sparse,
        "Ridge",
        method,
        SPARSE_SHAPES[0],
    )
for shape in SIZES:
    n, p = shape
    for method in ("predict", "score"):
        cell(f"Ridge.{method} {label(shape)}", dense, "Ridge", method, shape, "C")
    for method in ("fit", "predict"):
        cell(f"PolynomialRegression.{method} {n}×3", cubic, method, n)
    cell(
        f"SGDRegressor.partial_fit {label(shape)}", dense, "SGDRegressor", "partial_fit", shape, "C"
    )
    cell(f"LinearRegression.partial_fit {label(shape)}", chunk, shape)
    cell(f"LinearRegression.summary {label(shape)}", robust_summary, shape)
    for name in ("ols", "ridge"):
        cell(f"{name} {label(shape)}", function, name, shape)
    cell(f"ridge_path {label(shape)}", ridge_path, shape)
    cell(
        f"stagewise {label(shape)}",
        lambda shape, size: least_squares.steps(*gaussian(shape, size), 2000),
        shape,
    )
    cell(
        f"learning_curve {label(shape)}",
        lambda shape, size: throughput.curve(*gaussian(shape, size), 5),
        shape,
    )
    cell(f"bias_variance {label(shape)}", bias_variance, shape)
for shape in (37, 3), MIDDLING, (3200, 550), (700, 650), (150, 3000):
    cell(
        f"lasso {label(shape)}",
        lambda shape, size: lasso.single_case(*gaussian(shape, size), 1e-2),
        shape,
    )
    cell(
        f"lasso_path {label(shape)}",
        lambda shape, size: lasso.path_case(*gaussian(shape, size), 1e-2),
        shape,
    )
for shape in (37, 1), (900, 1), (900, 3), (7000, 6):
    cell(
        f"lwlr {label(shape)}",
        lambda n, p, size: local.all_pairs(*datasets.curved(size(n), p, SEED), 0.7),
        *shape,
    )
for n in 70, 900, 23_000:
    cell(f"lowess {n}", local.lowess, n)
# Groups × rows × columns. The last has too few rows to determine a fit.
for shape in (9, 30, 2), (700, 400, 11), (9000, 9, 6), (9000, 4, 6):
    cell(f"fit_groups {label(shape)}", throughput.groups, *shape, False)
for shape, window in ((90, 2), 20), ((23_000, 9), 1500), ((23_000, 3), 12):
    cell(f"fit_rolling {label(shape)}, window {window}", throughput.rolling, *shape, window)
