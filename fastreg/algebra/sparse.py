"""Large sparse least squares, by conjugate residuals, with the centring left implicit."""

import math
from collections.abc import Callable

import numpy as np

from fastreg.algebra.columns import centre_targets, describe_sparse, scatter_tasks
from fastreg.inputs import Data
from fastreg.kernels.jit import Array
from fastreg.kernels.scatter import add_gradients

_MOST_PASSES = 5000
_NO_TARGET = np.empty(0)


def _dot(a: Array, b: Array) -> float:
    return float(np.einsum("i,i", a, b))  # BLAS would wake its threads, which stall ours.


def _conjugate_residuals(
    product: Callable[[Array], Array], residual: Array, allowed: float, most: int
) -> tuple[Array, int]:
    """Solve A·x = residual, for a semi-definite A, and count the products.

    The residual never grows, and from zero the steps stay orthogonal to the null space.
    """
    x, direction, image = np.zeros((3, len(residual)))
    energy, passes = math.inf, 0
    while passes < most:
        moved, before, passes = product(residual), energy, passes + 1
        energy = _dot(residual, moved)
        if not energy > 0.0:
            break
        direction, image = residual + energy / before * direction, moved + energy / before * image
        length = energy / _dot(image, image)
        x, residual = x + length * direction, residual - length * image
        if _dot(residual, residual) <= allowed**2:
            break
    return x, passes


def solve_iterative(
    data: Data, centred: bool, alpha: float, metric: Array | None
) -> tuple[Array, Array, bool]:
    """Coefficients, intercepts, and whether they converged, for CSR data."""
    data, columns, shifts = describe_sparse(data, centred, "csr")
    p, means, (tasks, work) = data.shape[1], columns.means, scatter_tasks(data.X)
    metric = np.ones(p) if metric is None else metric
    ridge, live = alpha * metric**2, columns.squares > 0

    def gradient(coef: Array, target: Array) -> Array:
        parts, fit = np.zeros((tasks, p + 8)), np.append(coef, -_dot(means, coef))
        add_gradients.sized(work)(data.X, target, data.weights, fit, parts)
        sums: Array = parts.sum(axis=0)
        return sums[:p] - means * sums[-1] + ridge * coef

    def descend(coef: Array, target: Array, gains: Array) -> bool:
        """Restart from the true gradient until it is at the level of rounding."""
        weighted = target * data.weights if len(data.weights) else target
        size = _dot(gains**2, columns.squares + ridge) * _dot(weighted, target)
        allowed, left = 1e-13 * math.sqrt(size), _MOST_PASSES
        while left > 0:
            residual = -gains * gradient(coef, target)
            if _dot(residual, residual) <= allowed**2:
                return True
            step, passes = _conjugate_residuals(
                lambda u: gains * gradient(gains * u, _NO_TARGET), residual, allowed / 2, left
            )
            coef += gains * step
            left -= passes + 1
        return False

    # Equal norms converge fastest, but lead to the least norm only when there is a penalty. So
    # plain least squares goes unscaled first, and the scaled run finds what that one missed.
    equalising = live / np.sqrt(np.where(live, columns.squares + ridge, 1.0))
    plain = live / metric
    plain /= math.sqrt((plain**2 * columns.squares).max()) or 1.0
    y_means, y = centre_targets(data, centred)
    coefs, converged = np.zeros((y.shape[1], p)), True
    for coef, target in zip(coefs, y.T.copy(), strict=True):
        if not alpha:
            descend(coef, target, plain)
        converged &= descend(coef, target, equalising)
    return coefs, y_means - np.einsum("tj,j", coefs, means + shifts), converged
