"""The public calls beside their peers, on shapes, seeds and storages beyond the named workloads.

Pairs of shapes straddle the thresholds at which a route or threading changes.
"""

import copy
from functools import partial
from operator import attrgetter

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.linear_model import enet_path
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import fastreg

from .. import baselines, checks, datasets
from ..checks import close
from . import lasso, least_squares, limits, local, namesakes, throughput
from .case import Case, add
from .namesakes import sklearn_model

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
# Each library's RidgeCV has its own default grid, so these cells give both the same one.
GRIDS = {"3 alphas": (0.1, 1.0, 10.0), "50 alphas": least_squares.FIFTY_ALPHAS}
REAL_SETS = "abalone", "prostate", "diamonds", "ames", "tecator", "riboflavin", "we8there"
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


def dense(shape, form, size):
    return FORMS[form](*gaussian(shape, size))


def sparse(shape, size):
    n, p = map(size, shape)
    density = 0.01 if (n, p) == shape else 0.2  # Or a small run would have next to nothing to fit.
    return *datasets.sparse(n, p, density, 300, "csr", seed=SEED), None


def real(name, size):
    """Small runs take a corner, large enough that the set keeps its character."""
    X, y = datasets.real(name)
    step, columns = max(len(y) // max(size(len(y)), 500), 1), max(size(X.shape[1]), 300)
    if (step, columns) == (1, X.shape[1]):
        return X, y, None
    return X[::step, :columns].copy(), y[::step].copy(), None


def fit(model, settings, make, size):
    (X, y, weights), (ours, peer) = make(size), namesakes.pair(model, **settings)
    if model == "SGDRegressor":
        return epochs("fit", X, y, weights)
    case = namesakes.fits(ours, peer, X, y, weights)
    if issparse(X) and model in ("LinearRegression", "Ridge"):
        # Its default stops at four to six digits.
        case.peers["sklearn at tol=1e-12"] = partial(clone(peer).set_params(tol=1e-12).fit, X, y)
    case.limits = limits.of_fit(peer, X)
    return case


def epochs(method, X, y, weights):
    """Ours is timed with as many more epochs as it needs to keep up with scikit-learn's five."""
    ours, peer = (
        model.fit(X, y, sample_weight=weights)
        for model in namesakes.pair("SGDRegressor", **MODELS["SGDRegressor"])
    )
    reference = copy.deepcopy(peer)

    def keeps_up(model):
        return checks.keeps_up(X, y, model.coef_, model.intercept_, reference, weights=weights)

    while ours.max_iter < 10 and not keeps_up(ours):
        ours.set_params(max_iter=ours.max_iter + 1).fit(X, y, sample_weight=weights)
    before = ours.coef_.copy()

    def verify(model):
        assert keeps_up(model)
        assert method == "fit" or (model.coef_ != before).any(), "it took no step"

    ours_call, peer_call = (
        partial(getattr(model, method), X, y, sample_weight=weights)
        for model in (clone(ours) if method == "fit" else ours, peer)
    )
    return Case(ours_call, verify, {"sklearn": peer_call})


def use_ridge(method, make, size):
    """`predict` or `score`, of a fit that is already made and checked."""
    (X, y, weights), models = make(size), namesakes.pair("Ridge")
    fits = namesakes.fits(*models, X, y, weights)
    fits.verify(fitted := fits.ours())
    fits.peers["sklearn"]()
    expected = (X if issparse(X) else np.asarray(X, float)) @ fitted.coef_.T + fitted.intercept_
    arguments = (X,)
    if method == "score":
        arguments, expected = (X, y, weights), checks.r_squared(y, expected, weights)
    ours, peer = (partial(getattr(model, method), *arguments) for model in models)
    tolerance = 1e-6 if y.dtype == np.float32 else 1e-8
    return Case(ours, lambda found: close(found, expected, tolerance), {"sklearn": peer})


def cubic(method, n, size):
    X, y = datasets.curved(size(n), 3, SEED)
    ours, terms = fastreg.PolynomialRegression(3), PolynomialFeatures(3, include_bias=False)
    peer = make_pipeline(terms, sklearn_model("Ridge", alpha=0))
    expected = peer.fit(X, y).predict(X)
    if method == "predict":
        call = partial(ours.fit(X, y).predict, X)
        return Case(
            call, lambda found: close(found, expected), {"sklearn": partial(peer.predict, X)}
        )
    return Case(
        partial(ours.fit, X, y),
        lambda model: close(terms.transform(X) @ model.coef_ + model.intercept_, expected),
        {"sklearn": partial(peer.fit, X, y)},
    )


def function(name, shape, size):
    """A function beside the same fit in NumPy, centred as it must be to be right."""
    (X, y), alpha = gaussian(shape, size), float(name == "ridge")
    ours = partial(fastreg.ridge, X, y, alpha) if alpha else partial(fastreg.ols, X, y)
    peer = partial(baselines.centred_ridge, X, y, [alpha])
    return Case(ours, least_squares.stationary(X, y, alpha), {"numpy": peer})


def real_ridge_path(name, size):
    X, y, _ = real(name, size)
    return least_squares.ridge_path(X.toarray() if issparse(X) else X, y, 1e-4)


def chunk(shape, size):
    """One more chunk of a stream. NumPy adds its cross-products, or more stably updates a QR."""
    X, y = gaussian(shape, size)
    first_y, ones = y[::-1].copy(), np.ones(len(y))
    model, merged = fastreg.LinearRegression().partial_fit(X, first_y), 0
    upper = np.linalg.qr(np.column_stack([ones, X, first_y]), "r")
    so_far = (upper.T @ upper)[:-1]

    def ours():
        nonlocal merged
        merged += 1
        return model.partial_fit(X, y)

    def by_products():
        sums = so_far.copy()
        sums[0] += np.concatenate([[len(y)], totals := ones @ X, [y.sum()]])
        sums[1:] += np.column_stack([totals, X.T @ X, y @ X])
        return np.linalg.solve(sums[:, :-1], sums[:, -1])

    def by_qr():
        factor = np.linalg.qr(np.vstack([upper, np.column_stack([ones, X, y])]), "r")
        return np.linalg.solve(factor[:-1, :-1], factor[:-1, -1])

    def verify(fitted):
        """The chunks share X, so the fit is that of their mean y."""
        expected = baselines.least_squares(X, (first_y + merged * y) / (1 + merged))
        close([*fitted.coef_, fitted.intercept_], expected)

    return Case(ours, verify, {"numpy": by_products, "numpy by QR": by_qr})


def robust_summary(shape, size):
    from statsmodels.api import OLS

    X, y = datasets.gaussian(size(shape[0]), min(shape[1], size(shape[0]) // 4), seed=SEED)
    design = np.column_stack([np.ones(len(X)), X])

    def peer():
        fit = OLS(y, design).fit(cov_type="HC3")
        return fit.params, fit.bse

    def ours():
        return fastreg.LinearRegression().fit(X, y).summary(X, y, cov_type="HC3")

    def verify(found):
        coef, standard_errors = peer()
        close(found.coef, coef)
        close(found.standard_errors, standard_errors)

    return Case(ours, verify, {"statsmodels": peer})


def bias_variance(shape, size):
    ours, peer = (
        partial(fastreg.bias_variance, model, *gaussian(shape, size), n_rounds=20, random_state=0)
        for model in namesakes.pair("Ridge")
    )
    parts = attrgetter("bias_squared", "variance", "error")
    return Case(ours, lambda found: close(parts(found), parts(peer())), {"sklearn": peer})


def net_path(shape, size):
    """scikit-learn stops at its duality gap, on its own copy of the grid."""
    X, y, _, _ = baselines.centre(*gaussian(shape, size))
    ours = partial(fastreg.elastic_net_path, X, y, eps=1e-2, fit_intercept=False)

    def verify(path):
        assert baselines.duality_gaps(X, y, path.alphas, path.coefs, 0.5).max() <= 1e-4 * y @ y
        close(path.alphas, 2 * lasso.grid(X, y, 1e-2))
        checks.exact_net_path(checks.Problem(X, y), path.alphas, path.coefs, 0.5)

    return Case(ours, verify, {"sklearn": partial(enet_path, X, y, eps=1e-2)})


def net(shape, size):
    (X, y), settings = gaussian(shape, size), MODELS["ElasticNet"]
    peer = partial(sklearn_model("ElasticNet", **settings).fit, X, y)
    ours = partial(fastreg.elastic_net, X, y, **settings)

    def verify(fit):
        problem = checks.Problem(X, y)
        checks.exact_net(problem, fit.coef, **settings)
        problem.check_intercept(fit.coef, fit.intercept, 1e-8)

    return Case(ours, verify, {"sklearn": peer})


def descent(shape, size):
    (X, y), settings = gaussian(shape, size), {**MODELS["SGDRegressor"], "eta0": 1e-3}
    peer = partial(sklearn_model("SGDRegressor", **settings).fit, X, y)
    ours = partial(fastreg.sgd, X, y, **settings)

    def verify(fit):
        fitted = peer()
        close(fit.coef, fitted.coef_, 0.2)
        assert checks.keeps_up(X, y, fit.coef, fit.intercept, fitted, margin=0.01)

    return Case(ours, verify, {"sklearn": peer})


def local_predictions(shape, size):
    X, y = datasets.curved(size(shape[0]), shape[1], SEED)
    ours = partial(fastreg.LocalRegression(0.7).fit(X, y).predict, X)
    return Case(
        ours,
        local.agrees_everywhere(X, y, 0.7),
        {"numpy": partial(baselines.blocked_lwlr, X, y, X, 0.7)},
    )


def local_search(shape, size):
    """NumPy's share is a coarse grid of fits, without the work of leaving rows out."""
    n, p = shape
    X, y = datasets.curved(min(n, max(size(n), 60 * p)), p, SEED)

    def peer():
        return [baselines.blocked_lwlr(X, y, X[:2000], width) for width in np.geomspace(0.3, 8, 16)]

    def verify(model):
        assert model.loo_errors_.min() < y.var()
        local.check_search(X, y, model.result_)

    return Case(partial(fastreg.LocalRegression().fit, X, y), verify, {"numpy": peer})


def group_predictions(shape, size):
    X, y = gaussian(shape, size)
    keys = np.random.default_rng(SEED).permutation(len(y)) % (len(y) // (3 * X.shape[1]) or 1)
    fits = fastreg.fit_groups(X, y, keys)

    def peer():
        chosen = np.searchsorted(fits.keys, keys)
        return np.einsum("ij,ij->i", X, fits.coef.take(chosen, axis=0)) + fits.intercept[chosen]

    return Case(partial(fits.predict, X, keys), lambda found: close(found, peer()), {"numpy": peer})


def stagewise_estimator(shape, size):
    X, y = gaussian(shape, size)
    model = fastreg.StagewiseRegressor(0.01, n_steps=2000, standardize=False, fit_intercept=False)
    peer = partial(baselines.stagewise, X, y, 0.01, 2000)
    return Case(
        partial(model.fit, X, y), lambda fitted: close(fitted.coef_, peer()), {"numpy": peer}
    )


def cell(name, make, *arguments):
    add(f"sweep: {name}", partial(make, *arguments), best=2)


def label(shape):
    return "×".join(map(str, shape))


def sources(model):
    """The data that a model is fitted to, by label."""
    shapes = SIZES if model == "ElasticNetCV" else SHAPES
    found = {label(shape): partial(dense, shape, "C") for shape in shapes}
    if model == "ElasticNetCV":
        return found
    for form in list(FORMS)[1 : -1 if model in ("LassoCV", "SGDRegressor") else None]:
        found[f"{label(MIDDLING)} {form}"] = partial(dense, MIDDLING, form)
    for shape in SPARSE_SHAPES[model in ("RidgeCV", "LassoCV") :]:
        found[f"{label(shape)} sparse"] = partial(sparse, shape)
    if model != "SGDRegressor":  # scikit-learn's diverges on them.
        found |= {name: partial(real, name) for name in REAL_SETS}
    return found


for model, settings in MODELS.items():
    for name, make in sources(model).items():
        cell(f"{model}.fit {name}", fit, model, settings, make)
for grid, alphas in GRIDS.items():
    for name, make in sources("RidgeCV").items():
        cell(f"RidgeCV.fit {name}, {grid}", fit, "RidgeCV", {"alphas": alphas}, make)
for method in ("predict", "score"):
    for form in list(FORMS)[1:]:
        make = partial(dense, MIDDLING, form)
        cell(f"Ridge.{method} {label(MIDDLING)} {form}", use_ridge, method, make)
    make = partial(sparse, SPARSE_SHAPES[0])
    cell(f"Ridge.{method} {label(SPARSE_SHAPES[0])} sparse", use_ridge, method, make)
for shape in SIZES:
    n, p = shape
    for method in ("predict", "score"):
        cell(f"Ridge.{method} {label(shape)}", use_ridge, method, partial(dense, shape, "C"))
    for method in ("fit", "predict"):
        cell(f"PolynomialRegression.{method} {n}×3", cubic, method, n)
    cell(
        f"SGDRegressor.partial_fit {label(shape)}",
        lambda shape, size: epochs("partial_fit", *dense(shape, "C", size)),
        shape,
    )
    cell(f"LinearRegression.partial_fit {label(shape)}", chunk, shape)
    cell(f"LinearRegression.summary {label(shape)}", robust_summary, shape)
    for name in ("ols", "ridge"):
        cell(f"{name} {label(shape)}", function, name, shape)
    cell(
        f"ridge_path {label(shape)}",
        lambda shape, size: least_squares.ridge_path(*gaussian(shape, size)),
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
    cell(f"ridge_path {name}", real_ridge_path, name)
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
