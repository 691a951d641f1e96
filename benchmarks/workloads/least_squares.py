"""Least squares, ridge, polynomials and stagewise."""

from functools import partial

import numpy as np

import fastreg

from .. import baselines, checks, datasets
from ..checks import close
from . import limits, namesakes
from .case import Case, add
from .namesakes import sklearn_model

FIFTY_ALPHAS = np.geomspace(1e-2, 1e5, 50)


def stationary(X, y, alpha=0.0):
    return lambda fit: checks.stationary(X, y, fit.coef, fit.intercept, alpha)


def tall(n, p, order, alpha, size):
    X, y = datasets.gaussian(size(n), min(p, size(n) // 4), order=order)
    ours = partial(fastreg.ridge, X, y, alpha) if alpha else partial(fastreg.ols, X, y)
    model = sklearn_model("Ridge" if alpha else "LinearRegression")
    peers = {
        "numpy": partial(baselines.normal_equations, X, y),
        "sklearn": partial(model.fit, X, y),
    }
    return Case(ours, stationary(X, y, alpha), peers)


def narrow(size):
    X, y = datasets.gaussian(size(2_000_000), 8)
    flat = X.ravel()
    return Case(partial(fastreg.ols, X, y), stationary(X, y), {"read": lambda: flat @ flat})


def ill_conditioned(size):
    X, y = datasets.ill_conditioned(size(200_000), 50, 1e9)
    ours = partial(fastreg.ols, X, y, fit_intercept=False)
    peer = partial(np.linalg.lstsq, X, y, 1e-15)
    return Case(ours, lambda fit: close(fit.coef, peer()[0], 1e-4), {"numpy": peer})


def wide_ridge(size):
    X, y = datasets.gaussian(size(1000), size(20_000))
    peers = {
        "numpy": partial(baselines.dual_ridge, X, y, 1.0),
        "sklearn": partial(sklearn_model("Ridge").fit, X, y),
    }
    return Case(partial(fastreg.ridge, X, y, 1.0), stationary(X, y, 1.0), peers)


def ridge_path(X, y, tolerance=1e-8):
    alphas = np.geomspace(1e3, 0.1, 40)
    peer = partial(baselines.centred_ridge, X, y, alphas)
    ours = partial(fastreg.ridge_path, X, y, alphas=alphas)

    def verify(path):
        close(path.coefs, peer(), tolerance)
        problem = checks.Problem(X, y)
        checks.exact_ridge(problem, path.coefs[:, -1], path.intercepts[-1], alphas[-1])

    return Case(
        ours, verify, {"numpy": peer}, limits={"BLAS factors": partial(limits.factors, X, 2)}
    )


def ridge_cv(size):
    X, y = datasets.gaussian(size(1_000_000), 50)
    return namesakes.fits(*namesakes.pair("RidgeCV", alphas=FIFTY_ALPHAS), X, y)


def cubic(size):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures

    X, y = datasets.curved(size(200_000), 6)
    terms = PolynomialFeatures(3, include_bias=False)
    peer = partial(make_pipeline(terms, sklearn_model("LinearRegression")).fit, X, y)
    return Case(
        partial(fastreg.polynomial, X, y, 3),
        stationary(terms.fit_transform(X), y),
        {"sklearn": peer},
    )


def summary(size):
    X, y = datasets.gaussian(size(1_000_000), 50)
    design = np.column_stack([np.ones(len(X)), X])

    def peer():
        from statsmodels.api import OLS

        return OLS(y, design).fit().bse

    def verify(found):
        coef = baselines.normal_equations(design, y)
        close(found.coef, coef)
        residuals = y - design @ coef
        variance = residuals @ residuals / (len(y) - design.shape[1])
        close(found.standard_errors**2, variance * np.linalg.inv(design.T @ design).diagonal())

    return Case(lambda: fastreg.ols(X, y).summary(X, y), verify, {"statsmodels": peer})


def stagewise(size):
    return steps(*datasets.gaussian(size(2000), 100), size(100_000))


def steps(X, y, count):
    ours = partial(
        fastreg.stagewise, X, y, step=1e-4, n_steps=count, standardize=False, fit_intercept=False
    )
    peer = partial(baselines.stagewise, X, y, 1e-4, count)
    expected = peer()
    return Case(ours, lambda fit: close(fit.coef, expected), {"numpy": peer})


for order in "CF":
    add(f"ols 1M×50 {order}", partial(tall, 1_000_000, 50, order, 0.0), numpy=2.3, sklearn=30)
    add(f"ridge 1M×50 {order}", partial(tall, 1_000_000, 50, order, 1.0), numpy=2.3, sklearn=5)
add("ols 2M×8", narrow, read=1 / 3)
add("ols 50k×500", partial(tall, 50_000, 500, "C", 0.0), numpy=0.9)
add("ols 200k×50, condition 1e9", ill_conditioned, numpy=2)
add("ridge 1k×20k", wide_ridge, sklearn=1.5)
add("ridge path 200k×100", lambda size: ridge_path(*datasets.gaussian(size(200_000), 100)), numpy=2)
add("RidgeCV 1M×50, 50 alphas", ridge_cv, sklearn=25)
add("polynomial 200k×6, degree 3", cubic, sklearn=20)
add("ols and summary 1M×50", summary, statsmodels=20)
add("stagewise 2k×100, 100k steps", stagewise, numpy=20)
