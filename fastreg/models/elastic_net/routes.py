"""The choice of how coordinate descent holds the data."""

import math
from collections.abc import Iterator

import numpy as np

from fastreg.core.columns import scales
from fastreg.core.moments import Moments, cross_products_of
from fastreg.data.arrays import Data
from fastreg.data.designs import Compressed, Terms
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.path import Descent
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.working_set import (
    WHOLE_GRAM,
    DenseColumns,
    GramRows,
    SparseColumns,
    WorkingSet,
)

_SCOUT_FRACTION = 16
_MOST_CACHED = 2**20  # Elements of an X that is cheaper to sweep whole than to screen.
_SCREENING_BEATS_GRAM = 400  # From this many columns, for one alpha on tall data.
_GRAM_BEATS_SWEEPS = 400  # Up to this many columns, it costs less than a copy and a few sweeps.


def working_sets(
    source: Data | Moments,
    penalty: Penalty,
    alpha: float | None = None,
    moments: Moments | None = None,
) -> Iterator[WorkingSet]:
    """A working_set for each target. A lone `alpha` lets tall data skip most of its Gram matrix.

    `moments` are those of the data, if they are already at hand.
    """
    if isinstance(source, Moments):
        return (GramRows(source.target(t)) for t in range(source.k))
    if moments is not None:
        return (
            GramRows(moments.target(t), source.target(t), penalty.centred) for t in range(moments.k)
        )
    data, (n, p), k, centred = source, source.shape, source.y.shape[1], penalty.centred
    if type(data.X) is Compressed:
        return (SparseColumns(data.target(t), centred) for t in range(k))
    is_tall = type(data.X) is Terms or n >= 6 * p or (p <= 64 and p <= n)
    single = alpha if k == 1 and type(data.X) is not Terms else None
    if is_tall and single is not None and p >= 96 and n >= 20_000:
        focus = _scout(data, penalty, single)
        if len(focus) < p / 3:
            return iter(
                [GramRows(cross_products_of(data, centred, focus=focus), data, centred, focus)]
            )
    elif not is_tall or (single is not None and p >= _SCREENING_BEATS_GRAM):
        is_whole = alpha is not None and 200 < p < 2 * n and n * p <= _MOST_CACHED and not is_tall
        each = (DenseColumns(data.target(t), centred, is_whole) for t in range(k))
        if is_whole or p > min(n, WHOLE_GRAM):
            return each
        if single is not None:
            only = next(each)
            only.is_whole = _fills_up(only, penalty, single)
            if not only.is_whole or p > _GRAM_BEATS_SWEEPS:
                return iter([only])
    return working_sets(data, penalty, moments=cross_products_of(data, centred))


def _fills_up(working_set: WorkingSet, penalty: Penalty, alpha: float) -> bool:
    """Whether so many columns pull against the penalty that the working set would take most."""
    scale = scales(working_set.squares, working_set.weight) if penalty.standardize else 1.0
    held = alpha * penalty.l1_ratio * working_set.weight * scale
    return bool((np.abs(working_set.cross) > held).mean() > 0.85)


def _scout(data: Data, penalty: Penalty, alpha: float) -> Array:
    """Guess the support from a fit to evenly spaced rows. A wrong guess costs only another pass."""
    weights, (n, p) = data.weights, data.shape
    # Runs of eight rows use whole cache lines in either layout.
    rows = (np.arange(0, n - 8, 8 * _SCOUT_FRACTION)[:, None] + np.arange(8)).ravel()
    if len(weights) and not weights[rows].any():
        return np.arange(p)
    moments = cross_products_of(data, penalty.centred, rows=rows)
    sample = GramRows(moments)
    coef = (
        Descent(sample, penalty._replace(tol=1e-4, max_iter=100)).path(np.array([alpha])).dense(p)
    )
    rss = (
        sample.y_square - (coef * (sample.cross + sample.gradients(coef[:, sample.members]))).sum()
    )
    noise = math.sqrt(max(rss, 0.0) / moments.count)
    spread = 1.0 if penalty.standardize else math.sqrt(np.median(sample.squares) / sample.weight)
    if alpha * penalty.l1_ratio < 2.5 * spread * noise * math.sqrt(
        moments.count / sample.weight / n
    ):
        return np.arange(p)  # Noise alone will bring many columns in.
    # The sample's own noise brings in more than the full data will, but with small coefficients.
    sizes = np.abs(coef[0]) * np.sqrt(sample.squares)
    return np.sort(np.argsort(-sizes)[: np.count_nonzero(sizes > noise) + 6])
