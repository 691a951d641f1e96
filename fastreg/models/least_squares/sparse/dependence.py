"""Dependent columns of large sparse data: finding them, and giving them the least norm."""

from collections.abc import Callable

import numpy as np

from fastreg.core.cholesky import cholesky
from fastreg.core.columns import describe, predict, weighted_squares
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.normal import ONE_PASS
from fastreg.core.moments import cross_products_of
from fastreg.data.arrays import Data, as_design, as_scipy
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.kernels.conjugate_residuals import BASE, GAIN
from fastreg.models.least_squares.objective import Objective, Solution
from fastreg.models.least_squares.sparse import iteration as sparse


def _take_columns(data: Data, columns: Array) -> Data:
    return data._replace(X=as_design(as_scipy(data.X, "csr")[:, columns])[0], names=None)


def _are_distinct(data: Data, centred: bool) -> bool:
    """Whether the columns are few, and plainly independent."""
    p = data.shape[1]
    if p > min(sparse.FEW_COLUMNS, len(data.y)):
        return False
    return cholesky(cross_products_of(data.target(0), centred), np.zeros(p)).condition <= ONE_PASS


def _dependent_columns(data: Data, centred: bool) -> Array:
    """The columns that may take part in a dependency.

    A fit to X·probe recovers the random coefficients `probe`, except in those columns.
    """
    iteration = sparse.Iteration.of(data.target(0), Objective(centred))
    space, gains = iteration.space, iteration.equal_gains()
    probe = gains * np.random.default_rng(0).standard_normal(len(gains))
    space[BASE], space[GAIN] = probe, gains
    target = -iteration.residual(np.zeros(len(data.y)))
    space[BASE] = 0.0
    is_solved = iteration.descend(target)
    return np.flatnonzero((np.abs(space[BASE] - probe) > 1e-9 * gains) | (not is_solved))


def share_out(
    data: Data,
    objective: Objective,
    found: sparse.Iterated,
    solve_directly: Callable[[Data, Objective], Solution],
) -> bool:
    """Give the least norm to any dependency among the doubtful columns. Return whether that worked.

    This refits the dependent columns to their own part of the predictions, and changes `found`.
    """
    centred, doubtful = objective.centred, found.doubtful
    if len(doubtful) < 2 or _are_distinct(_take_columns(data, doubtful), centred):
        return True
    if len(tied := _dependent_columns(data, centred)) < 2:
        return True
    part = _take_columns(data, tied)
    metric = np.ones(len(tied)) if objective.metric is None else objective.metric[tied]
    coefs, columns = np.ascontiguousarray(found.coefs[:, tied]), describe(part, centred)
    level = np.einsum("tj,j", coefs, columns.means)
    part = part._replace(y=predict(part.X, coefs, -level).T)
    unpenalised = Objective(centred, metric=metric)
    refit = sparse.solve_iterative(part, unpenalised) if len(tied) > sparse.FEW_COLUMNS else None
    if refit and refit.is_solved and not len(refit.doubtful):
        shared = refit.coefs
    elif sparse.has_direct_room(part):
        shared = solve_directly(part, unpenalised).pairs[:, HIGH, :-1]
    else:
        return False
    found.coefs[:, tied] = shared
    found.intercepts[:] += level - np.einsum("tj,j", shared, columns.means)
    # The move eases the penalty. If that upsets the gradient, the predictions must change too.
    ridge = objective.alpha * metric**2
    upsets = np.square(ridge * (shared - coefs)).sum(axis=0)
    residuals = data.y.T - predict(data.X, found.coefs, found.intercepts)
    rss = sum(weighted_squares(residual, data.weights) for residual in residuals)
    return bool((upsets <= 1e-12 * rss * (columns.squares + ridge)).all())
