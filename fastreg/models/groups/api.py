"""One regression for each group of rows."""

from typing import Any

import numpy as np

from fastreg.data import options
from fastreg.data.arrays import as_data, require_one_target
from fastreg.data.designs import EVERY
from fastreg.data.keys import as_keys, key_names
from fastreg.data.labels import require_same_rows
from fastreg.feedback import warn_unconverged
from fastreg.models.elastic_net.penalty import as_penalty
from fastreg.models.groups import kernels
from fastreg.models.groups.kernels import UNCONVERGED, Groups
from fastreg.models.groups.records import GroupFits
from fastreg.models.groups.routes import solve_groups

_STATUS_NAMES = np.array(["ok", "singular", "too_few_rows", "no_weight", "unconverged"])


def fit_groups(
    X: Any,
    y: Any,
    groups: Any,
    *,
    penalty: str | None = None,
    alpha: float | None = None,
    l1_ratio: float | None = None,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
) -> GroupFits:
    """Fit `ols` to each group; or with `penalty` "l2", "l1" or "elasticnet", and `alpha` (default
    1), fit `ridge`, `lasso` or `elastic_net`.

    `groups` has a key for each row, of any kind and in any order. A group that cannot be fitted
    says so in its status, and affects no other.
    """
    penalty, alpha, l1_ratio = options.optional_penalty(penalty, alpha, l1_ratio)
    require_same_rows(X=X, y=y, sample_weight=sample_weight, groups=groups)
    data = as_data(X, y, sample_weight, sparse=None)
    require_one_target(data.y, "fit_groups")
    n, p = data.shape
    solver = as_penalty(p, l1_ratio, fit_intercept, tol, max_iter)
    descends = bool(alpha) and penalty != "l2"
    keys, codes = as_keys(groups, n)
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
        key_names(groups),
    )
