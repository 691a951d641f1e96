"""The bare products behind a fit, with no centring, checks or solution."""

from functools import partial

import numpy as np
import scipy.linalg
from scipy.sparse import issparse


def factors(X, count=1, leverages=False):
    """The Gram matrix of the short side, and for each of so many alphas its Cholesky factor."""
    short = X if len(X) >= X.shape[1] else X.T
    gram = (
        scipy.linalg.blas.dsyrk(1.0, short.T)
        if short.flags.c_contiguous
        else scipy.linalg.blas.dsyrk(1.0, short, trans=1)
    )
    for _ in range(count):
        factor = scipy.linalg.lapack.dpotrf(gram + np.eye(len(gram)))[0]
        if leverages and short is X:
            scipy.linalg.blas.dtrsm(1.0, factor, X.T, trans_a=1)
        elif leverages:
            scipy.linalg.lapack.dtrtri(factor)


def sweeps(X, count):
    for _ in range(count):
        X.T @ (X @ np.ones(X.shape[1]))


def of_fit(peer, X):
    """The limits of this scikit-learn estimator's fit. Call them only once it has been made."""
    model = type(peer).__name__
    if issparse(X):
        return {}
    X = np.asarray(X, np.float64)
    if model in ("Lasso", "ElasticNet"):
        return {
            "BLAS sweeps": lambda: sweeps(X, int(np.max(peer.n_iter_))),
            "BLAS Gram matrix": partial(factors, X, 0),
        }
    if model == "RidgeCV" and len(peer.alphas) == 3:
        return {"BLAS factors of 3 alphas": partial(factors, X, 3, True)}
    return {"BLAS factors": partial(factors, X)} if model in ("LinearRegression", "Ridge") else {}
