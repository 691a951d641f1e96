"""Each algorithm in plain NumPy, as a skilled user would write it.

These are the baselines of the benchmarks and the oracles of the tests. Fits return the
coefficients with the intercept last.
"""

import numpy as np


def normal_equations(X, y):
    """The bare minimum: no intercept, no checks."""
    return np.linalg.solve(X.T @ X, X.T @ y)


def centre(X, y, weights=None, fit_intercept=True):
    """Centred rows times the roots of their weights, and the means."""
    x_mean = np.average(X, axis=0, weights=weights) * fit_intercept
    y_mean = np.average(y, axis=0, weights=weights) * fit_intercept
    roots = np.ones(len(y)) if weights is None else np.sqrt(weights)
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


def gradient_descent(X, y, rate, epochs, batch_size=1, seed=None):
    """Unpenalised descent, with `rate` a function of the step. Returns every iterate."""
    generator, (n, p) = np.random.default_rng(seed), X.shape
    coef, intercept, iterates = np.zeros(p), 0.0, []
    for _ in range(epochs):
        order = slice(None) if seed is None else generator.permutation(n)
        rows, targets = X[order], y[order]
        for start in range(0, n, batch_size):
            batch = rows[start : start + batch_size]
            errors = batch @ coef + intercept - targets[start : start + batch_size]
            step = rate(len(iterates)) / len(errors)
            coef, intercept = coef - step * (errors @ batch), intercept - step * errors.sum()
            iterates.append((coef, intercept))
    return iterates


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


def blocked_lwlr(X, y, queries, bandwidth, block=64):
    """Gaussian local lines, as two matrix products for each block of queries."""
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


def group_loop(X, y, starts):
    """Least squares on presorted groups."""
    design = np.column_stack([X, np.ones(len(X))])
    spans = map(slice, starts[:-1], starts[1:])
    return np.array([np.linalg.lstsq(design[span], y[span])[0] for span in spans])
