"""The estimators that scikit-learn has too: how to make a pair, and how to check a fit of ours."""

from functools import partial

import numpy as np
import sklearn.linear_model
from scipy.sparse import issparse
from sklearn.model_selection import KFold

import fastreg

from .. import baselines, checks
from .case import Case


def sklearn_model(name, **settings):
    return getattr(sklearn.linear_model, name)(**settings)


def pair(name, **settings):
    return getattr(fastreg, name)(**settings), sklearn_model(name, **settings)


def _targets(model, X, y, weights):
    """The problem, coefficients and intercept of each target."""
    columns = np.reshape(y, (len(y), -1)).T
    problems = (checks.Problem(X, column, weights) for column in columns)
    return zip(problems, np.atleast_2d(model.coef_), np.ravel(model.intercept_), strict=True)


def _tolerance(model):
    """A float32 X gets float32 coefficients."""
    return 1e-6 if model.coef_.dtype == np.float32 else 1e-8


def _check_ridge(model, X, y, weights):
    alpha = getattr(model, "alpha_", getattr(model, "alpha", 0.0))
    for target in _targets(model, X, y, weights):
        if issparse(X) and hasattr(model, "tol"):
            checks.ridge_within(*target, alpha, model.tol)
        else:
            checks.exact_ridge(*target, alpha, _tolerance(model))


def _check_ridge_cv(model, X, y, weights):
    """The alpha has the least leave-one-out error of its grid, and the fit is ridge at it."""
    grid = np.asarray(model.alphas_ if model.alphas is None else model.alphas)
    rows = X.toarray() if issparse(X) else np.asarray(X, float)
    errors = baselines.leave_one_out(rows, np.asarray(y, float), grid, weights)
    (chosen,) = errors[grid == model.alpha_]
    checks.close([chosen, -model.best_score_], [errors.min()] * 2, 1e-6)
    _check_ridge(model, X, y, weights)


def _check_net(model, X, y, weights, exactly=True):
    alpha = model.alpha_ if hasattr(model, "alpha_") else model.alpha
    l1_ratio = getattr(model, "l1_ratio", 1.0)
    for problem, coef, intercept in _targets(model, X, y, weights):
        strength = [alpha * problem.weight / len(y)]
        assert checks.meets_gap(problem.Z, problem.t, strength, coef, l1_ratio)
        problem.check_intercept(coef, intercept, _tolerance(model))
        if exactly:
            checks.exact_net(problem, coef, alpha, l1_ratio)


def _check_net_cv(model, X, y, weights):
    """The alpha has the least error of those reported, and its error in each fold is right."""
    _check_net(model, X, y, weights)
    X, y = X.tocsr() if issparse(X) else np.asarray(X, float), np.asarray(y, float)
    best, l1_ratio = model.mse_path_.mean(axis=1).argmin(), getattr(model, "l1_ratio", 1.0)
    assert model.alpha_ == model.alphas_[best]
    errors = []
    for train, test in KFold().split(y):
        on_train, on_test = (None, None) if weights is None else (weights[train], weights[test])
        # Our fit only saves the oracle some steps.
        start = fastreg.elastic_net(
            X[train], y[train], model.alpha_, l1_ratio=l1_ratio, sample_weight=on_train
        )
        problem = checks.Problem(X[train], y[train], on_train)
        coef = checks.nearest_minimum(problem, start.coef, model.alpha_, l1_ratio)
        residuals = y[test] - problem.y_mean - X[test] @ coef + problem.x_mean @ coef
        errors.append(np.average(residuals**2, weights=on_test))
    checks.close(model.mse_path_[best], errors, 1e-3)


def _check_sgd(model, X, y, weights):
    checks.near_minimum(X, y, model.coef_, model.intercept_[0], model.alpha)


CHECKS = {
    "LinearRegression": _check_ridge,
    "Ridge": _check_ridge,
    "RidgeCV": _check_ridge_cv,
    "Lasso": _check_net,
    "ElasticNet": _check_net,
    "LassoCV": _check_net_cv,
    "ElasticNetCV": _check_net_cv,
    "SGDRegressor": _check_sgd,
}


def fits(ours, peer, X, y, weights=None):
    """The case in which two namesakes each fit to convergence."""
    check, data = CHECKS[type(ours).__name__], {"X": X, "y": y, "weights": weights}
    given = {} if weights is None else {"sample_weight": weights}
    is_net = check in (_check_net, _check_net_cv)
    return Case(
        partial(ours.fit, X, y, **given),
        partial(check, **data),
        {"sklearn": partial(peer.fit, X, y, **given)},
        verify_any_release=partial(_check_net, **data, exactly=False) if is_net else None,
    )
