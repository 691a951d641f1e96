"""Each algorithm in plain NumPy, as a skilled user would write it.

These are the baselines of the benchmarks and the oracles of the tests. Fits return the
coefficients with the intercept last.
"""

import numpy as np
from scipy.linalg.blas import dtrsv


def normal_equations(X, y):
    """The bare minimum: no intercept, no checks."""
    return np.linalg.solve(X.T @ X, X.T @ y)


def centre(X, y, weights=None, fit_intercept=True):
    """Centred rows times the roots of their weights, and the means."""
    x_mean = np.average(X, axis=0, weights=weights) * fit_intercept
    y_mean = np.average(y, axis=0, weights=weights) * fit_intercept
    if weights is None:
        return np.asarray(X - x_mean, float), np.asarray(y - y_mean, float), x_mean, y_mean
    roots = np.sqrt(weights)
    return (X - x_mean) * roots[:, None], (y - y_mean) * roots, x_mean, y_mean


def least_squares(X, y, alpha=0.0, weights=None, fit_intercept=True):
    """Ridge, or least squares of least norm, by SVD."""
    Z, t, x_mean, y_mean = centre(X, y, weights, fit_intercept)
    u, s, vt = np.linalg.svd(Z, full_matrices=False)
    kept = s > 1e-11 * s[0]
    coef = vt[kept].T @ (s[kept] / (s[kept] ** 2 + alpha) * (t @ u[:, kept]))
    return np.append(coef, y_mean - x_mean @ coef)


def centred_ridge(X, y, alphas):
    """Coefficients, columns × alphas, from the normal equations."""
    Z = X - X.mean(axis=0)
    gram, cross = Z.T @ Z, (y - y.mean()) @ Z
    if len(alphas) == 1:
        return np.linalg.solve(gram + alphas[0] * np.eye(len(gram)), cross)[:, None]
    values, vectors = np.linalg.eigh(gram)
    return vectors @ ((cross @ vectors)[:, None] / (values[:, None] + alphas))


def dual_ridge(X, y, alpha):
    """Coefficients for wide X, from the centred products of its rows."""
    products = X @ X.T
    means = products.mean(axis=0)
    products -= means + means[:, None] - means.mean()
    return np.linalg.solve(products + alpha * np.eye(len(y)), y - y.mean()) @ X


def leave_one_out(X, y, alphas, weights=None):
    """Ridge's mean squared leave-one-out error at each alpha, over rows and targets, by SVD."""
    weights = np.ones(len(y)) if weights is None else weights
    roots = np.sqrt(weights)[:, None]
    Z, T = (roots * (A - weights @ A / weights.sum()) for A in (X, y.reshape(len(y), -1)))
    u, s, _ = np.linalg.svd(Z, full_matrices=False)
    u, s = u[:, s > 1e-11 * s[0]], s[s > 1e-11 * s[0]]
    squares, scores = u**2, u.T @ T
    spare = 1 - weights / weights.sum() - squares.sum(axis=1)
    is_free = spare > 1e-11  # Least squares fits the other rows exactly, but for rounding.
    spare, outside = spare * is_free, (T - u @ scores) * is_free[:, None]
    errors = []
    for alpha in alphas:
        shrunk = alpha / (s**2 + alpha)
        residuals = outside + u @ (shrunk[:, None] * scores)
        errors.append(np.square(residuals / (spare + squares @ shrunk)[:, None]).mean())
    return np.array(errors)


def elastic_net(X, y, alpha, l1_ratio=1.0, tol=1e-4):
    """Coordinate descent on the Gram matrix, to a duality gap of tol·‖y‖²."""
    Z, t, x_mean, y_mean = centre(X, y)
    gram, cross, y_square = Z.T @ Z, Z.T @ t, t @ t
    l1, l2 = len(y) * alpha * l1_ratio, len(y) * alpha * (1 - l1_ratio)
    coef, gradient = np.zeros(len(cross)), cross.copy()
    while True:
        for j in np.flatnonzero((coef != 0) | (np.abs(gradient) > l1)):
            pull = gradient[j] + gram[j, j] * coef[j]
            new = np.sign(pull) * max(abs(pull) - l1, 0) / (gram[j, j] + l2)
            gradient -= (new - coef[j]) * gram[j]
            coef[j] = new
        if _gap(y_square - coef @ (cross + gradient), gradient, coef, l1, l2) <= tol * y_square:
            return np.append(coef, y_mean - x_mean @ coef)


def _gap(rss, gradient, coef, l1, l2):
    slope = gradient - l2 * coef
    scale = l1 / np.maximum(np.abs(slope).max(axis=0), l1)
    loss = (rss + l2 * (coef**2).sum(axis=0)) / 2
    return loss * (1 - scale) ** 2 + (l1 * np.abs(coef) - scale * slope * coef).sum(axis=0)


def duality_gaps(X, y, alphas, coefs, l1_ratio=1.0):
    """The gap of ½RSS + n·penalty for each column of `coefs`, with no intercept."""
    residuals, strength = y[:, None] - X @ coefs, len(y) * np.asarray(alphas)
    rss = (residuals**2).sum(axis=0)
    return _gap(rss, X.T @ residuals, coefs, strength * l1_ratio, strength * (1 - l1_ratio))


def _reordered(X, y, order):
    return X.take(order, axis=0), y.take(order)


def gradient_descent(X, y, rate, epochs, batch_size=1, seed=None):
    """Unpenalised descent, with `rate` a function of the step. Returns every iterate."""
    generator, (n, p) = np.random.default_rng(seed), X.shape
    coef, intercept, iterates = np.zeros(p), 0.0, []
    for _ in range(epochs):
        rows, targets = (X, y) if seed is None else _reordered(X, y, generator.permutation(n))
        for start in range(0, n, batch_size):
            batch = rows[start : start + batch_size]
            errors = batch @ coef + intercept - targets[start : start + batch_size]
            step = rate(len(iterates)) / len(errors)
            coef, intercept = coef - step * (errors @ batch), intercept - step * errors.sum()
            iterates.append((coef, intercept))
    return iterates


def per_sample_descent(X, y, eta0, alpha, epochs, seed=None, block=64):
    """One step a row at the rate eta0/t^¼, with an L2 penalty, as scikit-learn takes them.

    Each row's error is linear in those before it, so a block of steps is one triangular solve.
    """
    generator, (n, p) = np.random.default_rng(seed), X.shape
    coef, intercept = np.zeros(p), 0.0
    for epoch in range(epochs):
        rows, targets = (X, y) if seed is None else _reordered(X, y, generator.permutation(n))
        rates = eta0 / np.sqrt(np.sqrt(np.arange(epoch * n, (epoch + 1) * n) + 1.0))
        shrunk = np.cumprod(np.append(1.0, 1 - alpha * rates))  # By the penalty, before each step.
        reads, writes = np.ones((n, p + 1)), np.empty((n, p + 1))
        np.multiply(rows, shrunk[:-1, None], out=reads[:, :p])
        np.multiply(rows, (rates / shrunk[1:])[:, None], out=writes[:, :p])
        writes[:, p], unshrunk = rates, np.append(coef, intercept)
        for start in range(0, n, block):
            read, write = reads[start : start + block], writes[start : start + block]
            errors = read @ unshrunk - targets[start : start + block]
            unshrunk -= dtrsv((write @ read.T).T, errors, lower=1, diag=1) @ write
        coef, intercept = unshrunk[:p] * shrunk[-1], unshrunk[p]
    return np.append(coef, intercept)


def stagewise(X, y, step, n_steps):
    """The classic steps, with Gram updates, on the columns as given and with no intercept."""
    gram, gradient, coef = X.T @ X, X.T @ y, np.zeros(X.shape[1])
    cost = step * gram.diagonal() / 2
    for _ in range(n_steps):
        j = (np.abs(gradient) - cost).argmax()
        move = step if gradient[j] > 0 else -step
        coef[j] += move
        gradient -= move * gram[j]
    return coef


def blocked_lwlr(X, y, queries, bandwidth, block=64, leave_out=False):
    """Gaussian local lines, as two matrix products for each block of queries.

    With `leave_out`, the queries are the first rows of X, and each is fitted from the others.
    """
    mean = X.mean(axis=0)
    X, queries = (X - mean) / bandwidth, (queries - mean) / bandwidth
    terms, at = (np.column_stack([np.ones(len(rows)), rows]) for rows in (X, queries))
    m = terms.shape[1]
    first, second = np.triu_indices(m)
    products = np.column_stack([terms[:, first] * terms[:, second], terms * y[:, None]])
    lifted = np.vstack([-(X**2).sum(axis=1) / 2, X.T, np.ones(len(X))])
    probes = np.column_stack([at, -(queries**2).sum(axis=1) / 2])
    sums = np.empty((len(queries), products.shape[1]))
    for start in range(0, len(queries), block):
        weights = probes[start : start + block] @ lifted
        if leave_out:
            np.fill_diagonal(weights[:, start : start + block], -np.inf)
        sums[start : start + block] = np.exp(weights, out=weights) @ products
    systems = np.empty((len(queries), m, m))
    systems[:, first, second] = systems[:, second, first] = sums[:, :-m]
    return (np.linalg.solve(systems, sums[:, -m:, None])[:, :, 0] * at).sum(axis=1)


KERNELS = {
    "gaussian": lambda d, k: np.exp(-(d**2 - d.min() ** 2) / (2 * k**2)),
    "exponential": lambda d, k: np.exp(-(d - d.min()) / (2 * k**2)),
    "tricube": lambda d, k: (1 - (d / k) ** 3).clip(0) ** 3,
    "epanechnikov": lambda d, k: (1 - (d / k) ** 2).clip(0),
}


def local_operator(X, query, bandwidth, kernel="gaussian", degree=1, weights=1.0):
    """The matrix that takes y to one query's local coefficients: value, slopes, curvatures."""
    offsets = X - query
    roots = np.sqrt(weights * KERNELS[kernel](np.linalg.norm(offsets, axis=1), bandwidth))
    first, second = np.triu_indices(X.shape[1])
    terms = [np.ones((len(X), 1)), offsets, offsets[:, first] * offsets[:, second]]
    design = np.hstack(terms[: degree + 1]) * roots[:, None]
    norms = np.linalg.norm(design, axis=0)
    return np.linalg.pinv(design / norms) / norms[:, None] * roots


def equal_groups(X, y, rows, keys=None):
    """Least squares in each group of so many rows, as one batched solve. `keys` sorts them first.

    Groups with too few rows get the fit of least norm.
    """
    X, y = (X, y) if keys is None else _reordered(X, y, keys.argsort())
    X, y, share = X.reshape(-1, rows, X.shape[1]), y.reshape(-1, rows, 1), np.full(rows, 1 / rows)
    x_mean, y_mean = (share @ X)[:, None], (y[:, :, 0] @ share)[:, None, None]
    if rows > X.shape[2]:
        gram = X.mT @ X - rows * x_mean.mT * x_mean
        coef = np.linalg.solve(gram, X.mT @ (y - y_mean))
    else:
        Z = X - x_mean
        coef = Z.mT @ np.linalg.solve(Z @ Z.mT + 1, y - y_mean)
    return np.hstack([coef, y_mean - x_mean @ coef])[:, :, 0]


def rolling(X, y, window):
    """Least squares in each full window, from differences of running sums of products."""
    terms = np.column_stack([X, np.ones(len(y)), y])
    sums = np.zeros((len(y) + 1, X.shape[1] + 1, X.shape[1] + 2))
    np.einsum("ij,ik->ijk", terms[:, :-1], terms, out=sums[1:]).cumsum(axis=0, out=sums[1:])
    sums = sums[window:] - sums[:-window]
    return np.linalg.solve(sums[:, :, :-1], sums[:, :, -1:])[:, :, 0]
