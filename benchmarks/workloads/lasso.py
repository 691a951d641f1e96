"""The lasso on the same alphas. Ours must be exact, and the peers need only meet a duality gap."""

import os
import pickle
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

import fastreg

from .. import baselines, checks, datasets
from ..checks import GAP
from ..timing import Timed
from . import namesakes
from .case import Case, add
from .namesakes import sklearn_model

SHAPES = {
    "tall": (lambda size, order: datasets.gaussian(size(100_000), size(200), 0.6, 20, order), 1e-3),
    "wide": (lambda size, order: datasets.gaussian(size(500), size(20_000), 0.6, 50, order), 1e-2),
    "correlated": (
        lambda size, order: datasets.gaussian(size(2000), size(2000), 0.95, 100, order),
        1e-3,
    ),
    "sparse": (
        lambda size, order: datasets.sparse(size(20_000), size(50_000), 20 / size(20_000), 500),
        1e-2,
    ),
}


def grid(X, y, eps):
    return np.abs(X.T @ y).max() / len(y) * np.geomspace(1, eps, 100)


def lasso_case(X, y, alphas, ours, peers, l1_ratio=1.0):
    """Each call gives coefficients, for X and y that need no intercept."""
    accepts = partial(checks.meets_gap, X, y, alphas, l1_ratio=l1_ratio)

    def verify_gap(coefs):
        assert accepts(coefs)

    def verify(coefs):
        verify_gap(coefs)
        checks.exact_net_path(checks.Problem(X, y, fit_intercept=False), alphas, coefs, l1_ratio)

    return Case(ours, verify, peers, accepts, verify_any_release=verify_gap)


def adelie(X, y, alphas, tol, group_size=1):
    """adelie needs NumPy 1, so it runs in the interpreter that ADELIE_PYTHON names."""
    if "ADELIE_PYTHON" not in os.environ:
        raise ImportError("ADELIE_PYTHON is not set")
    parts = (X.data, X.indices, X.indptr) if scipy.sparse.issparse(X) else (np.ravel(X, "K"),)
    plain = [(array.tobytes(), array.dtype.str) for array in (y, alphas, *parts)]
    order = "F" if len(parts) == 1 and X.flags.f_contiguous else "C"
    command = [os.environ["ADELIE_PYTHON"], Path(__file__).with_name("adelie_path.py")]
    request = pickle.dumps((plain, X.shape, order, tol, group_size))
    reply = subprocess.run(command, input=request, capture_output=True, check=True).stdout
    seconds, coefs = pickle.loads(reply)
    return Timed(seconds, np.frombuffer(coefs).reshape(-1, X.shape[1]).T)


def path_peers(X, y, alphas):
    def sklearn():
        from sklearn.linear_model import lasso_path

        return lasso_path(X, y, alphas=alphas, tol=GAP, max_iter=20_000)[1]

    def celer(tol):
        from celer import celer_path

        return celer_path(X, y, "lasso", alphas=alphas, tol=tol, prune=True)[1]

    return {
        "sklearn": sklearn,
        "celer": [partial(celer, GAP * factor) for factor in (1, 0.1, 0.01)],
        "adelie": [partial(adelie, X, y, alphas, 10.0**-digits) for digits in range(7, 14)],
    }


def path_case(X, y, eps):
    alphas = grid(X, y, eps)
    ours = partial(fastreg.lasso_path, X, y, alphas=alphas, fit_intercept=False)
    return lasso_case(X, y, alphas, lambda: ours().coefs, path_peers(X, y, alphas))


def path(shape, order, size):
    make, eps = SHAPES[shape]
    return path_case(*make(size, order), eps)


def real_path(name, size):
    X, y = datasets.real(name)
    if not scipy.sparse.issparse(X):
        X = np.asfortranarray((X - X.mean(axis=0)) / X.std(axis=0))
    return path_case(X, y - y.mean(), 1e-2 if X.shape[1] > X.shape[0] else 1e-3)


def single(shape, order, size):
    make, eps = SHAPES[shape]
    return single_case(*make(size, order), eps)


def single_case(X, y, eps):
    alpha = grid(X, y, eps)[66]

    def other(library, tol):
        return __import__(library).Lasso(alpha, tol=tol, fit_intercept=False).fit(X, y).coef_

    model = sklearn_model("Lasso", alpha=alpha, fit_intercept=False, max_iter=20_000)
    peers = {
        "sklearn": lambda: model.fit(X, y).coef_,
        "celer": [partial(other, "celer", GAP * factor) for factor in (1, 0.1)],
        "skglm": [partial(other, "skglm", alpha * 3.0**-step) for step in range(2, 12)],
    }
    return lasso_case(
        X, y, [alpha], lambda: fastreg.lasso(X, y, alpha, fit_intercept=False).coef, peers
    )


def with_intercept(l1_ratio, size):
    X, y = SHAPES["tall"][0](size, "C")
    Z, t, _, _ = baselines.centre(X, y)
    alpha = grid(Z, t, 1e-3)[66]
    model = sklearn_model("ElasticNet", alpha=alpha, l1_ratio=l1_ratio)
    fit = fastreg.lasso if l1_ratio == 1 else partial(fastreg.elastic_net, l1_ratio=l1_ratio)
    peers = {
        "numpy": lambda: baselines.elastic_net(X, y, alpha, l1_ratio)[:-1],
        "sklearn": lambda: model.fit(X, y).coef_,
    }
    return lasso_case(Z, t, [alpha], lambda: fit(X, y, alpha).coef, peers, l1_ratio)


def cross_validated(n, p, size):
    X, y = datasets.gaussian(size(n), size(p), 0.6, 20)
    return namesakes.fits(fastreg.LassoCV(), sklearn_model("LassoCV", n_jobs=2), X, y)


add("lasso with intercept, tall", partial(with_intercept, 1.0), sklearn=2, numpy=2)
add("elastic net with intercept, tall", partial(with_intercept, 0.5), sklearn=2, numpy=2)
for shape, path_target in {"tall": 2, "wide": 3, "correlated": 4, "sparse": 2}.items():
    for order in ("",) if shape == "sparse" else "CF":
        add(f"lasso path, {shape} {order}".strip(), partial(path, shape, order), best=path_target)
        add(
            f"one lasso, {shape} {order}".strip(),
            partial(single, shape, order),
            best=4 if shape == "tall" else 2,
        )
add("LassoCV 100k×200", partial(cross_validated, 100_000, 200), sklearn=8)
add("LassoCV 500×5k", partial(cross_validated, 500, 5000), sklearn=8)
for name in ("riboflavin", "tecator", "ames", "we8there"):
    add(f"lasso path, {name}", partial(real_path, name), best=2)
