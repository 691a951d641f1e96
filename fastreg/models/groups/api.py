"""One regression for each group of rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.kernels.many import R_SQUARED, UNCONVERGED
from fastreg.core.many import STATUS_NAMES, read_groups, refuse_infinity, without_gaps
from fastreg.data import options
from fastreg.data.labels import require_same_rows
from fastreg.data.reading import Reading, gaps_in, read
from fastreg.docstrings import documented
from fastreg.feedback import warn_unconverged
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.penalty import as_penalty
from fastreg.models.groups.kernels import Groups
from fastreg.models.groups.records import GroupFits
from fastreg.models.groups.routes import solve_groups


def _groups_first(values: Array) -> Array:
    """From targets × groups. One target needs no axis."""
    return values[0] if len(values) == 1 else values.swapaxes(0, 1)


@documented()
def fit_groups(
    X: ArrayLike,
    y: ArrayLike,
    groups: Any,
    *,
    penalty: str | None = None,
    alpha: float | None = None,
    l1_ratio: float | None = None,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    missing: str = "raise",
    unseen: str = "average",
) -> GroupFits:
    """Fit a separate regression to each group of rows, in one call.

    Each group gets the fit that ``ols`` would give it. With a penalty, it gets that of ``ridge``,
    ``lasso`` or ``elastic_net``. A group that cannot be fitted says so in its status, and affects
    no other. Singular groups take a slower route, so drop a column that is redundant throughout.

    Parameters
    ----------
    {X/dense, y}
    groups : array-like or data frame of shape (n_rows,) or (n_rows, n_keys)
        The key of each row's group, in any order: numbers, text, dates, or several such
        columns in a frame or a list.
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
    missing : {"raise", "drop"}, default "raise"
        With "drop", a row with a missing key, or a missing number in X or the weights, is left out.
        A gap in a target leaves the row out of that target's fits alone.
    {unseen}

    Returns
    -------
    GroupFits
        The sorted keys, with each group's coefficients, status and statistics.

    Examples
    --------
    >>> import fastreg
    >>> fits = fastreg.fit_groups([1, 2, 3, 1, 2, 3], [2, 4, 6, 5, 4, 3], list("aaabbb"))
    >>> fits.keys.tolist(), fits.coef.round(3).tolist()
    (['a', 'b'], [[2.0], [-1.0]])
    """
    penalty, alpha, l1_ratio = options.optional_penalty(penalty, alpha, l1_ratio)
    centred = options.flag("fit_intercept", fit_intercept)
    require_same_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
    reading = Reading(missing, unseen, centred, penalised=bool(alpha), sparse=None)
    data, intake = read(X, y, sample_weight, reading, keeps_gaps=True)
    (n, p), k, drops = data.shape, data.y.shape[1], missing == "drop"
    solver = as_penalty(p, l1_ratio, centred, tol, max_iter)
    keys, rows, bounds = read_groups(groups, n, drops)
    count, every = keys.n_groups, (rows, bounds)
    options.require_room(max(count * k, p) * p, f"{count:,} groups of {p:,} columns")
    if drops:
        refuse_infinity(data)
        gaps = gaps_in(data.X) | (np.isnan(data.weights) if len(data.weights) else False)
    elif k > 1:
        data.require_finite()  # One target at a time, a NaN would seem to be in column 0.
    fits, statistics = np.full((k, count, p + 1), np.nan), np.full((k, count, p + 4), np.nan)
    status, sizes = np.empty((k, count), np.int8), np.empty((k, count), np.int64)
    for t in range(k if count else 0):
        if drops:
            rows, bounds = without_gaps(gaps | np.isnan(data.y[:, t]), *every)
        sizes[t] = bounds[1:] - bounds[:-1]
        job = Groups(rows, bounds, centred, fits[t], statistics[t], status[t])
        one = data.target(t) if k > 1 else data
        solve_groups(one, job, solver if alpha and penalty != "l2" else None, alpha, drops or k > 1)
    if drops and not sizes.any():
        raise ValueError("every row has a missing value, so none is left to fit")
    if short := np.count_nonzero(status == UNCONVERGED):
        warn_unconverged(f"{short} of {status.size} groups did not converge: raise max_iter or tol")
    if not centred:
        statistics[..., p] = np.nan  # No intercept was estimated.
    fits, statistics = _groups_first(fits), _groups_first(statistics)
    record = GroupFits(
        keys=keys.distinct(),
        coef=fits[..., :p],
        intercept=fits[..., p],
        status=STATUS_NAMES[_groups_first(status)],
        n_rows=_groups_first(sizes),
        standard_errors=None if alpha else statistics[..., :p],
        intercept_standard_errors=None if alpha else statistics[..., p],
        feature_names=data.names,
        key_names=keys.names,
        r_squared=statistics[..., R_SQUARED],
    )
    return intake.stamp(record)
