"""An oracle for the group lasso, in plain NumPy."""

import numpy as np

from .checks import EXACT


def _norms(labels, values):
    return np.sqrt(np.bincount(labels, np.square(values)))


def objective(Z, t, coef, labels, strengths):
    """RSS/2 + Σ strengths·‖each group's coefficients‖."""
    return np.square(t - Z @ coef).sum() / 2 + strengths @ _norms(labels, coef)


def meets_gap(Z, t, coef, labels, strengths, gap):
    residual = t - Z @ coef
    scale = min(1.0, (strengths / _norms(labels, Z.T @ residual).clip(1e-300)).min())
    dual = scale * residual @ t - scale**2 * residual @ residual / 2
    return objective(Z, t, coef, labels, strengths) - dual <= gap * t @ t


def nearest_minimum(Z, t, coef, labels, strengths, ridges):
    """Newton's method on the groups in use. It ends only where the optimality conditions hold.

    The objective also has Σ ridges·coef²/2.
    """
    coef, lengths = coef.copy(), np.linalg.norm(Z, axis=0)
    slack = _norms(labels, 1e-11 * np.linalg.norm(t) * lengths)
    for _ in range(100):
        norms, slope = _norms(labels, coef), Z.T @ (t - Z @ coef) - ridges * coef
        is_used = (norms > 0) | (strengths == 0)
        bends = np.divide(strengths, norms, out=np.zeros(len(norms)), where=norms > 0)[labels]
        slope -= bends * coef
        misses = _norms(labels, slope) - strengths * ~is_used
        if (misses <= slack).all():
            return coef
        if (misses <= slack)[is_used].all():  # Then the worst of the other groups must enter.
            own = labels == misses.argmax()
            way = slope[own] / np.linalg.norm(slope[own])
            coef[own] = way * misses.max() / (np.square(Z[:, own] @ way).sum() + ridges[own].max())
            continue
        used = np.flatnonzero(is_used[labels] & (lengths > 0))
        unit = coef[used] / norms.clip(1e-300)[labels[used]]
        radial = np.outer(unit, unit) * (labels[used, None] == labels[used])
        hessian = Z[:, used].T @ Z[:, used] + np.diag(ridges[used])
        hessian += bends[used] * (np.eye(len(used)) - radial)
        units, before = np.sqrt(hessian.diagonal()), coef.copy()
        scaled = hessian / np.outer(units, units) + 1e-10 * np.eye(len(used))  # Ties do not move.
        coef[used] += np.linalg.solve(scaled, slope[used] / units) / units
        coef[((np.bincount(labels, before * coef) < 0) & (strengths > 0))[labels]] = 0.0
    raise AssertionError("the coefficients are far from the minimum")


def exact(Z, t, coef, labels, strengths, ridges=0.0):
    """No coefficient's error, times its column's spread, is over EXACT of the residual's spread."""
    best = nearest_minimum(Z, t, coef, labels, strengths, np.broadcast_to(ridges, len(coef)))
    error = np.abs((coef - best) * np.linalg.norm(Z, axis=0)).max() / np.linalg.norm(t - Z @ best)
    assert error < EXACT, f"a term is off by {error:.2g} of the residual"
