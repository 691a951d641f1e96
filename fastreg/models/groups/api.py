"""One regression for each group of rows."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fastreg.data import options
from fastreg.data.arrays import as_data, require_one_target
from fastreg.data.designs import EVERY
from fastreg.data.keys import read_keys
from fastreg.data.labels import require_same_rows
from fastreg.docstrings import documented
from fastreg.feedback import warn_unconverged
from fastreg.models.elastic_net.penalty import as_penalty
from fastreg.models.groups import kernels
from fastreg.models.groups.kernels import UNCONVERGED, Groups
from fastreg.models.groups.records import GroupFits
from fastreg.models.groups.routes import solve_groups

_STATUS_NAMES = np.array(["ok", "singular", "too_few_rows", "no_weight", "unconverged"])


@documented()
def fit_groups(
    X: ArrayLike,
    y: ArrayLike,
    groups: ArrayLike,
    *,
    penalty: str | None = None,
    alpha: float | None = None,
    l1_ratio: float | None = None,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
) -> GroupFits:
    """Fit a separate regression to each group of rows, in one call.

    Each group gets the fit that ``ols`` would give it. With a penalty, it gets that of ``ridge``,
    ``lasso`` or ``elastic_net``. A group that cannot be fitted says so in its status, and affects
    no other. Singular groups take a slower route, so drop a column that is redundant throughout.

    Parameters
    ----------
    {X/dense, y/one}
    groups : array-like or data frame of shape (n_rows,) or (n_rows, n_keys)
        The key of each row's group, in any order: numbers, text, dates, or several such columns.
    penalty : {"l2", "l1", "elasticnet"}, optional
        Ridge, the lasso or the elastic net. By default there is none, but ``alpha`` alone means
        ridge, and ``l1_ratio`` means the elastic net.
    alpha : float, optional
        The strength of the penalty, which is 1 by default if there is a penalty. Ridge minimises
        RSS + alpha·‖coef‖². The others minimise RSS/2n + alpha·r·‖coef‖₁ + ½·alpha·(1 - r)·‖coef‖²,
        where n is the group's total weight and r is ``l1_ratio``.
    l1_ratio : float, optional
        The L1 share of the penalty "elasticnet", 0.5 by default.
    {fit_intercept, sample_weight}
    tol : float, default 1e-4
        The tolerance of the lasso and the elastic net, as in ``elastic_net``.
    max_iter : int, default 1000
        Their limit on sweeps over the columns, for each group.

    Returns
    -------
    GroupFits
        The sorted keys, with each group's coefficients, status and standard errors.

    Examples
    --------
    >>> import fastreg
    >>> fits = fastreg.fit_groups([1, 2, 3, 1, 2, 3], [2, 4, 6, 5, 4, 3], list("aaabbb"))
    >>> fits.keys.tolist(), fits.coef.round(3).tolist()
    (['a', 'b'], [[2.0], [-1.0]])
    """
    penalty, alpha, l1_ratio = options.optional_penalty(penalty, alpha, l1_ratio)
    require_same_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
    data = as_data(X, y, sample_weight, sparse=None)
    require_one_target(data.y, "fit_groups")
    n, p = data.shape
    solver = as_penalty(p, l1_ratio, fit_intercept, tol, max_iter)
    descends = bool(alpha) and penalty != "l2"
    found = read_keys(groups, n)
    keys, codes = found.distinct(), found.codes
    count, sizes = len(keys), np.bincount(codes)
    options.require_room(max(count, p) * p, f"{count:,} groups of {p:,} columns")
    starts, rows = np.concatenate(([0], sizes.cumsum())), EVERY
    if np.count_nonzero(codes[1:] < codes[:-1]):
        rows = np.empty(n, np.int64)
        kernels.sort_codes(codes, starts, rows)
    fits, errors = np.full((count, p + 1), np.nan), np.full((0 if alpha else count, p + 1), np.nan)
    job = Groups(rows, starts, solver.centred, fits, errors, np.empty(count, np.int8))
    solve_groups(data, job, solver if descends else None, alpha)
    if short := np.count_nonzero(job.status == UNCONVERGED):
        warn_unconverged(f"{short} of {count} groups did not converge: raise max_iter or tol")
    if not solver.centred:
        errors[:, p] = np.nan  # No intercept was estimated.
    slope_errors, intercept_errors = (None, None) if alpha else (errors[:, :p], errors[:, p])
    return GroupFits(
        keys,
        fits[:, :p],
        fits[:, p],
        _STATUS_NAMES[job.status],
        sizes,
        slope_errors,
        intercept_errors,
        data.names,
        found.names,
    )
