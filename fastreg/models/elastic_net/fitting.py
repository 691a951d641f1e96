"""From checked data and options to a fit or a path, by the route that suits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.moments import packed_shape
from fastreg.core.records import Path, per_target
from fastreg.core.sources import Source, size_of
from fastreg.data import options
from fastreg.data.arrays import Data, as_numbers, by_rows
from fastreg.data.designs import Compressed
from fastreg.data.labels import Names, by_label
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.kernels.small import fit_small_elastic_net
from fastreg.models.elastic_net.path import Descent, report_shortfall, scale_grid
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.records import ElasticNetFit
from fastreg.models.elastic_net.routes import Route, choose_route, working_sets
from fastreg.models.least_squares.api import solve_source
from fastreg.models.least_squares.objective import Objective

_MOST_KEPT_DESCENTS = 8  # Each may hold a Gram matrix.


def _fit_ridge(source: Source, names: Names, penalty: Penalty, alpha: float) -> ElasticNetFit:
    if isinstance(source, Data) and type(source.X) is Compressed:
        source = by_rows(source)
    metric = np.sqrt(penalty.factors) if alpha and penalty.factors is not None else None
    objective = Objective(penalty.centred, alpha * source.weight, metric, penalty.standardize)
    fits = solve_source(source, objective).pairs[:, HIGH]
    coef, intercept = per_target(fits[:, :-1].copy()), per_target(fits[:, -1].copy())
    gap, sweeps = per_target(np.zeros(len(fits))), per_target(np.ones(len(fits), int))
    return ElasticNetFit(coef, intercept, names, gap, sweeps)


def _fit_small(data: Data, penalty: Penalty, alpha: float) -> ElasticNetFit | None:
    """None if the fit needs more care."""
    p = data.shape[1]
    packed, fit = np.zeros(packed_shape(p + 1)), np.empty(p + 1)
    is_exact, gap, sweeps = fit_small_elastic_net(
        data.X, data.y, data.weights, penalty.centred, penalty.rules(alpha), packed, fit
    )
    return ElasticNetFit(fit[:-1], fit.item(-1), data.names, gap, sweeps) if is_exact else None


def as_starts(coef_init: Any, names: Names, k: int, p: int) -> Array:
    starts = as_numbers("coef_init", by_label("coef_init", coef_init, names, p, 0.0))
    is_transposed = starts.ndim == 2 and 1 not in starts.shape and starts.shape != (k, p)
    if starts.size != k * p or is_transposed or not np.isfinite(starts).all():
        raise ValueError(f"coef_init must hold {k} × {p} finite numbers, not shape {starts.shape}")
    return starts.reshape(k, p)


def fit_elastic_net(
    source: Source,
    names: Names,
    penalty: Penalty,
    alpha: float,
    coef_init: Any = None,
) -> ElasticNetFit:
    """At an unchecked alpha."""
    alpha, (p, k) = options.number("alpha", alpha), size_of(source)
    starts = [None] * k if coef_init is None else as_starts(coef_init, names, k, p)
    route, data = choose_route(source, penalty, alpha), source if isinstance(source, Data) else None
    if route is Route.RIDGE:
        return _fit_ridge(source, names, penalty, alpha)
    if (
        route is Route.SMALL
        and data
        and coef_init is None
        and (fit := _fit_small(data, penalty, alpha))
    ):
        return fit
    sets = working_sets(source, penalty, alpha)
    paths = [
        Descent(working_set, penalty, start).path(np.array([alpha]))
        for working_set, start in zip(sets, starts, strict=True)
    ]
    report_shortfall(paths)
    each = [(path.dense(p), path.intercepts, path.gaps, path.sweeps) for path in paths]
    fields = each[0] if k == 1 else map(np.concatenate, zip(*each, strict=True))
    coef, intercept, gap, sweeps = map(per_target, fields)
    return ElasticNetFit(coef, intercept, names, gap, sweeps)


def fit_path(
    source: Source, names: Names, penalty: Penalty, grid: Array, is_relative: bool
) -> Path:
    """At falling alphas, which may be relative to the one that first zeroes every coefficient."""
    p, k = size_of(source)
    options.require_room(len(grid) * p * k, f"a path of {len(grid):,} alphas")

    def each_target() -> Iterator[Descent]:
        return (Descent(working_set, penalty) for working_set in working_sets(source, penalty))

    kept = list(each_target()) if k <= _MOST_KEPT_DESCENTS else None
    grid = scale_grid(grid, kept or each_target(), penalty) if is_relative else grid
    paths = []
    for descent in kept or each_target():
        paths.append(descent.path(grid))
    report_shortfall(paths)
    coefs = np.zeros((k, p, len(grid)))
    for target, path in zip(coefs, paths, strict=True):
        target[path.columns] = path.coefs.T
    each = ((path.intercepts, path.gaps, path.sweeps) for path in paths)
    intercepts, gaps, sweeps = (per_target(np.stack(part)) for part in zip(*each, strict=True))
    return Path(grid, per_target(coefs), intercepts, names, gaps, sweeps, scales=descent.scales())
