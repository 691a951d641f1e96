"""Large sparse least squares, by LSMR with the centring left implicit."""

import math
from typing import Any

import numpy as np

from fastreg.algebra.columns import Columns, centre_targets, describe
from fastreg.inputs import Data, as_design, as_scipy, by_columns
from fastreg.kernels.jit import Array
from fastreg.kernels.storage import Compressed, Design


def shifted(X: Design, shifts: Array, layout: str) -> Design:
    """X - shifts. Sparse X, in the given layout, stays sparse wherever the shift is zero."""
    if type(X) is not Compressed:
        return X - shifts
    from scipy.sparse import csr_array

    change = csr_array(np.ones((X.n_rows, 1))) @ csr_array(shifts[None])
    return as_design(as_scipy(X, layout) - change, layout)[0]


def describe_sparse(data: Data, centred: bool) -> tuple[Data, Columns, Array]:
    """Describe CSC data, first shifting any column too far from zero to centre implicitly.

    Such a column has an entry in nearly every row already. Returns the shifts too.
    """
    columns = describe(data, centred)
    far = np.flatnonzero(columns.means**2 * columns.weight > 1e4 * columns.squares)
    shifts = np.zeros(data.shape[1])
    if not len(far):
        return data, columns, shifts
    heaviest = data.weights.argmax() if len(data.weights) else 0
    shifts[far] = as_scipy(data.X, "csc")[:, far][[heaviest]].toarray()
    data = data._replace(X=shifted(data.X, shifts, "csc"))
    return data, describe(data, centred), shifts


def solve_iterative(
    data: Data, centred: bool, alpha: float, metric: Array | None
) -> tuple[Array, Array, bool]:
    """Coefficients, intercepts, and whether they converged, for CSR data."""
    from scipy.sparse.linalg import LinearOperator, lsmr

    data, columns, shifts = describe_sparse(by_columns(data), centred)
    (n, p), X, means = data.shape, as_scipy(data.X, "csc"), columns.means
    transposed = X.T
    roots = np.sqrt(data.weights) if len(data.weights) else 1.0
    metric = np.ones(p) if metric is None else metric
    ridge, live = math.sqrt(alpha) * metric, columns.squares > 0

    def operator(gains: Array) -> Any:
        def forward(u: Array) -> Array:
            w = gains * u
            return np.concatenate([roots * (X @ w - (means * w).sum()), ridge * w])

        def backward(r: Array) -> Array:
            weighted = roots * r[:n]
            return gains * (transposed @ weighted - means * weighted.sum() + ridge * r[n:])  # type: ignore[no-any-return]

        return LinearOperator((n + p, p), forward, backward, dtype=np.float64)

    # Equal norms converge fastest, but lead to the least norm only when there is a penalty. So
    # plain least squares goes unscaled first, and the scaled run finds what that one missed.
    equalising = live / np.sqrt(np.where(live, columns.squares + ridge**2, 1.0))
    stages = [equalising] if alpha else [live / metric, equalising]
    y_means, y = centre_targets(data, centred)
    coef, converged = np.zeros((y.shape[1], p)), True
    for w, target in zip(coef, y.T, strict=True):
        wanted = np.concatenate([roots * target, np.zeros(p)])
        for gains in stages:
            start = np.divide(w, gains, out=np.zeros(p), where=live)
            u, reason = lsmr(operator(gains), wanted, 0.0, 1e-13, 1e-13, 0, 5000, x0=start)[:2]
            w[:] = gains * u
        converged &= reason != 7
    return coef, y_means - coef @ (means + shifts), converged
