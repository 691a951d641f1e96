"""Slow, plain statements of what each fit must satisfy."""

import numpy as np
import pandas as pd
import scipy.optimize
import scipy.sparse
import scipy.special

POWERS = {"poisson": 1.0, "gamma": 2.0, "tweedie": 1.5}
FAMILIES = ["binomial", *POWERS]


def draw(family, eta, generator):
    if family == "binomial":
        return (generator.random(len(eta)) < scipy.special.expit(eta)) * 1.0
    if family == "poisson":
        return generator.poisson(np.exp(eta)) * 1.0
    counts = 2.0 if family == "gamma" else generator.poisson(np.exp(eta / 2))
    return generator.gamma(counts, np.exp(eta / (1 + (family == "tweedie"))))


def problem(family, n=300, p=6, seed=0):
    """X, y, weights and offsets."""
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((n, p)) * (generator.random((n, p)) < 0.7)
    X[:, 1:] += 0.5 * X[:, :-1]
    offset, weights = generator.normal(0, 0.3, n), generator.integers(0, 4, n) / 2
    eta = X[:, :5] @ generator.normal(0, 0.4, min(p, 5)) + offset
    return X, draw(family, eta, generator), weights, offset


def stored(X, storage, every_level=True):
    """X in a storage, and the dense matrix of its terms. A table has a category for column 0."""
    if storage != "table":
        return {"dense": X, "by columns": X.copy("F"), "sparse": scipy.sparse.csr_array(X)}[
            storage
        ], X
    frame = pd.DataFrame(X).add_prefix("x")
    frame["x0"] = pd.Categorical(np.array(list("abc"))[np.sign(X[:, 0]).astype(int) + 1])
    levels = pd.get_dummies(frame["x0"], drop_first=not every_level)
    return frame, np.column_stack([levels, X[:, 1:]])


def pulls(family, y, eta, power=None):
    """Minus the slope of half the deviance."""
    if family == "binomial":
        return y - scipy.special.expit(eta)
    return (y - np.exp(eta)) * np.exp(eta * (1 - (power or POWERS[family])))


def violation(family, X, y, coef, intercept, alpha=0.0, l1_ratio=0.0, **options):
    """The worst miss of the optimality conditions, for columns of unit variance."""
    (n, p), get = X.shape, options.get
    weights, centred = get("sample_weight", np.ones(n)), get("fit_intercept", True)
    weights = weights / weights.sum()
    own = weights * pulls(family, y, X @ coef + intercept + get("offset", 0.0), get("power"))
    X = X - weights @ X * centred
    spreads = np.sqrt(weights @ X**2)
    spreads[spreads < 1e-14] = 1.0
    scales, factors = spreads if get("standardize") else 1.0, get("penalty_factor", np.ones(p))
    lower, upper = get("bounds", (0.0 if get("positive") else -np.inf, np.inf))
    assert np.all((lower <= coef) & (coef <= upper))
    is_out = np.isinf(factors)
    assert not coef[is_out].any()
    factors = np.where(is_out, 1.0, factors)
    slopes = (own @ X - alpha * (1 - l1_ratio) * factors * scales**2 * coef) * ~is_out
    labels, misses = np.asarray(get("column_groups", np.arange(p))), np.zeros(p)
    for label in set(labels):
        at = labels == label
        l1 = (alpha * l1_ratio * factors * scales)[at] * np.sqrt(at.sum())
        is_held = (coef == np.where(slopes > 0, upper, lower))[at]
        if length := np.linalg.norm(l1 * coef[at]):
            miss = slopes[at] - l1**2 * coef[at] / length
            misses[at] = miss * (coef[at] != np.where(miss > 0, upper, lower))
        else:
            pull = slopes[at] * ~is_held
            misses[at] = pull * (1 - 1 / max(np.linalg.norm(pull / l1), 1) if l1.all() else 1)
    return max(np.abs(misses / spreads).max(), abs(own.sum()) * centred)


def pinball(X, y, coef, intercept, q, alpha=0.0, weights=None):
    misses = y - X @ coef - intercept
    return np.average(misses * (q - (misses < 0)), weights=weights) + alpha * np.abs(coef).sum()


def least_pinball(X, y, q, alpha=0.0, weights=None, centred=True):
    """By the simplex method."""
    n, p = X.shape
    shares = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    design = scipy.sparse.hstack([X, np.full((n, 1), centred * 1.0), scipy.sparse.eye(n)])
    costs = [np.r_[np.full(p, alpha), 0.0, shares * side] for side in (q, 1 - q)]
    return scipy.optimize.linprog(
        np.r_[*costs], A_eq=scipy.sparse.hstack([design, -design]), b_eq=y
    ).fun


def huber_objective(X, y, coef, intercept, scale, epsilon=1.35, alpha=0.0, weights=1.0):
    losses = scale * (1 + 2 * scipy.special.huber(epsilon, (y - X @ coef - intercept) / scale))
    return (weights * losses).sum() + alpha * coef @ coef
