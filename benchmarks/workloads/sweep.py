"""The public calls beside their peers, on shapes, seeds and storages beyond the named workloads.

Pairs of shapes straddle the thresholds at which a route or threading changes.
"""

from functools import partial

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone

import fastreg

from .. import baselines, datasets
from . import lasso, least_squares, limits, local, throughput
from .case import Case, add, close, sklearn_model

SEED = 412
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
MIDDLING = 26_000, 83
SIZES = (43, 4), (1900, 12), MIDDLING, (350_000, 38)
SHAPES = (
    *SIZES,
    (1600, 12),  # Least squares is one call up to 20,000 elements.
    (15_000, 12),  # Threads start near 3e6 multiply-adds.
    (17_500, 12),
    (5000, 62),  # Factors go by panels past 64 columns.
    (5000, 67),
    (2800, 480),  # A lasso path forms all cross-products from six rows a column.
    (3000, 480),
    (2300, 900),
    (620, 580),  # Wide routes start past one column a row.
    (580, 620),
    (170, 2600),
)
SPARSE_SHAPES = (27_000, 2200), (21_000, 340), (450, 8000)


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

    def is_close():
        return ours.score(X, y, **given) > least - 0.05

    # Gradient descent is timed with as many more epochs as it needs to come that close.
    while isinstance(ours, fastreg.SGDRegressor) and ours.max_iter < 10 and not is_close():
        ours.set_params(max_iter=ours.max_iter + 1).fit(X, y, **given)

    def verify(_):
        assert is_close()

    arguments = {"X": X} if method == "predict" else {"X": X, "y": y, **given}
    ours_call, peer_call = (partial(getattr(model, method), **arguments) for model in (ours, peer))
    peers = {"sklearn": peer_call}
    if method == "fit" and issparse(X) and type(peer).__name__ in ("LinearRegression", "Ridge"):
        # Its default stops at four to six digits.
        peers["sklearn at tol=1e-12"] = partial(clone(peer).set_params(tol=1e-12).fit, **arguments)
    return Case(
        ours_call, verify, peers, limits=limits.of_fit(peer, X, y) if method == "fit" else {}
    )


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


def ridge_path(X, y, tolerance):
    X, alphas = X.toarray() if issparse(X) else X, np.geomspace(1e3, 0.1, 40)
    peer = partial(baselines.centred_ridge, X, y, alphas)
    ours = partial(fastreg.ridge_path, X, y, alphas=alphas)
    bare = {"BLAS factors": partial(limits.factors, X, 2)}
    return Case(
        ours, lambda path: close(path.coefs, peer(), tolerance), {"numpy": peer}, limits=bare
    )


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


def net_path(shape, size):
    """Both stop at the same duality gap."""
    from sklearn.linear_model import enet_path

    X, y, _, _ = baselines.centre(*gaussian(shape, size))
    ours = partial(fastreg.elastic_net_path, X, y, eps=1e-2, fit_intercept=False)

    def verify(path):
        assert baselines.duality_gaps(X, y, path.alphas, path.coefs, 0.5).max() <= 1e-4 * y @ y

    return Case(ours, verify, {"sklearn": partial(enet_path, X, y, eps=1e-2)})


def net(shape, size):
    (X, y), settings = gaussian(shape, size), MODELS["ElasticNet"]
    peer = partial(sklearn_model("ElasticNet", **settings).fit, X, y)
    ours = partial(fastreg.elastic_net, X, y, **settings)
    return Case(ours, lambda fit: close(fit.coef, peer().coef_, 0.02), {"sklearn": peer})


def descent(shape, size):
    (X, y), settings = gaussian(shape, size), {**MODELS["SGDRegressor"], "eta0": 1e-3}
    peer = partial(sklearn_model("SGDRegressor", **settings).fit, X, y)
    ours = partial(fastreg.sgd, X, y, **settings)
    return Case(ours, lambda fit: close(fit.coef, peer().coef_, 0.2), {"sklearn": peer})


def local_predictions(shape, size):
    X, y = datasets.curved(size(shape[0]), shape[1], SEED)
    ours = partial(fastreg.LocalRegression(0.7).fit(X, y).predict, X)
    return Case(
        ours, local.agrees(X, y, 0.7), {"numpy": partial(baselines.blocked_lwlr, X, y, X, 0.7)}
    )


def local_search(shape, size):
    """NumPy's share is a coarse grid of fits, without the work of leaving rows out."""
    X, y = datasets.curved(size(shape[0]), shape[1], SEED)

    def peer():
        return [baselines.blocked_lwlr(X, y, X[:2000], width) for width in np.geomspace(0.3, 8, 16)]

    def verify(model):
        assert model.loo_errors_.min() < y.var()

    return Case(partial(fastreg.LocalRegression().fit, X, y), verify, {"numpy": peer})


def group_predictions(shape, size):
    X, y = gaussian(shape, size)
    keys = np.random.default_rng(SEED).permutation(len(y)) % (len(y) // (3 * X.shape[1]) or 1)
    fits = fastreg.fit_groups(X, y, keys)

    def peer():
        chosen = np.searchsorted(fits.keys, keys)
        return np.einsum("ij,ij->i", X, fits.coef[chosen]) + fits.intercept[chosen]

    return Case(partial(fits.predict, X, keys), lambda found: close(found, peer()), {"numpy": peer})


def stagewise_estimator(shape, size):
    X, y = gaussian(shape, size)
    model = fastreg.StagewiseRegressor(0.01, n_steps=2000, standardize=False, fit_intercept=False)
    peer = partial(baselines.stagewise, X, y, 0.01, 2000)
    return Case(
        partial(model.fit, X, y), lambda fitted: close(fitted.coef_, peer(), 0.05), {"numpy": peer}
    )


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
    cell(
        f"ridge_path {label(shape)}",
        lambda shape, size: ridge_path(*gaussian(shape, size), 1e-8),
        shape,
    )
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
    cell(f"elastic_net {label(shape)}", net, shape)
    cell(f"elastic_net_path {label(shape)}", net_path, shape)
    cell(f"sgd {label(shape)}", descent, shape)
    cell(f"StagewiseRegressor.fit {label(shape)}", stagewise_estimator, shape)
    cell(f"GroupFits.predict {label(shape)}", group_predictions, shape)
for name in "diamonds", "ames", "tecator", "we8there":  # NumPy's keeps few digits on some.
    cell(f"ridge_path {name}", lambda name, size: ridge_path(*datasets.real(name), 1e-4), name)
for shape in SIZES[0], MIDDLING, (2800, 480), (620, 580), (170, 2600):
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
for shape in (43, 1), (1100, 1), (1100, 3), (6000, 5):
    cell(
        f"lwlr {label(shape)}",
        lambda n, p, size: local.all_pairs(*datasets.curved(size(n), p, SEED), 0.7),
        *shape,
    )
    cell(f"LocalRegression.fit {label(shape)}", local_search, shape)
    cell(f"LocalRegression.predict {label(shape)}", local_predictions, shape)
for n in 60, 1100, 21_000:
    cell(f"lowess {n}", local.lowess, n)
# Groups × rows × columns. The last has too few rows to determine a fit.
for shape in (11, 25, 3), (600, 450, 12), (8000, 10, 7), (8000, 4, 7):
    cell(f"fit_groups {label(shape)}", throughput.groups, *shape, False)
for shape, window in ((80, 3), 25), ((21_000, 8), 1300), ((21_000, 4), 14):
    cell(f"fit_rolling {label(shape)}, window {window}", throughput.rolling, *shape, window)
