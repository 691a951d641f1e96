"""The lasso and the elastic net, at one alpha or along a path."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.moments import packed_shape
from fastreg.core.moments import Moments
from fastreg.core.records import Path, per_target
from fastreg.core.sources import Source, as_source, size_of
from fastreg.data import options
from fastreg.data.arrays import Data, as_numbers, by_rows
from fastreg.data.designs import Compressed
from fastreg.data.labels import Names, by_label
from fastreg.data.options import as_grid
from fastreg.feedback import warn_unconverged
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.kernels.small import fit_small_elastic_net
from fastreg.models.elastic_net.path import Descent, Solved
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.elastic_net.records import ElasticNetFit
from fastreg.models.elastic_net.routes import working_sets
from fastreg.models.least_squares.api import solve_source
from fastreg.models.least_squares.objective import Objective


def bound_sides(bounds: Any) -> tuple[Any, Any]:
    """The lower and upper bounds, from a pair of them or from a dict of a pair for each column."""
    try:
        if hasattr(bounds, "keys"):
            pairs = {label: (low, high) for label, (low, high) in bounds.items()}
            return tuple(  # type: ignore[return-value]
                {label: pair[side] for label, pair in pairs.items()} for side in (0, 1)
            )
        lower, upper = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise ValueError("bounds must be (lower, upper), or a dict of such pairs") from None
    return lower, upper


def _as_side(side: Any, open_end: float, names: Names, p: int) -> Array:
    side = by_label("bounds", side, names, p, open_end)
    try:
        side = [open_end if value is None else value for value in np.ravel(side).tolist()]
        return np.broadcast_to(np.array(side, np.float64), p)
    except (TypeError, ValueError):
        raise ValueError(f"each side of bounds must be None, a number or {p} numbers") from None


def _as_bounds(bounds: Any, positive: bool, names: Names, p: int) -> tuple[Array, Array]:
    low, high = bound_sides(bounds)
    lower, upper = _as_side(low, -np.inf, names, p), _as_side(high, np.inf, names, p)
    lower = np.maximum(lower, 0.0) if positive else lower
    if (bad := ~((lower <= upper) & (lower < np.inf) & (upper > -np.inf))).any():
        j = bad.argmax()
        raise ValueError(f"bounds allow no value for column {j}: {lower[j]} to {upper[j]}")
    return lower, upper


def as_penalty(
    p: int,
    l1_ratio: Any,
    fit_intercept: Any = True,
    tol: Any = 1e-4,
    max_iter: Any = 1000,
    standardize: Any = False,
    penalty_factor: Any = None,
    positive: Any = False,
    bounds: Any = None,
    names: Names = None,
) -> Penalty:
    penalty_factor = by_label("penalty_factor", penalty_factor, names, p, 1.0)
    bounded = options.flag("positive", positive) or bounds is not None
    return Penalty(
        options.flag("fit_intercept", fit_intercept),
        options.number("l1_ratio", l1_ratio, 0.0, 1.0),
        options.number("tol", tol),
        options.integer("max_iter", max_iter),
        options.flag("standardize", standardize),
        None
        if penalty_factor is None
        else options.several("penalty_factor", penalty_factor, length=p),
        _as_bounds(bounds, positive, names, p) if bounded else None,
    )


def report_shortfall(paths: list[Solved]) -> None:
    """Warn once if any fit stopped above its tolerance."""
    short = [gap for path in paths for gap in path.gaps[~path.converged].tolist()]
    if short:
        warn_unconverged(
            f"coordinate descent did not converge in {len(short)} of "
            f"{sum(len(path.gaps) for path in paths)} fits: the duality gap reached "
            f"{max(short):.3g}. Raise max_iter or tol"
        )


def _solve_smooth(source: Source, penalty: Penalty, alpha: float) -> Array | None:
    """The exact answer, intercept last, where there is no L1 term and no bound."""
    factors = penalty.factors
    if (
        (alpha and penalty.l1_ratio)
        or penalty.bounds
        or (alpha and factors is not None and not factors.all())
    ):
        return None
    if isinstance(source, Data) and type(source.X) is Compressed:
        source = by_rows(source)
    metric = np.sqrt(factors) if alpha and factors is not None else None
    objective = Objective(penalty.centred, alpha * source.weight, metric, penalty.standardize)
    return solve_source(source, objective).pairs[:, HIGH]


def _fit_small(data: Data, penalty: Penalty, alpha: float) -> ElasticNetFit | None:
    """The plain model on small, dense data in one kernel call; None for anything else."""
    X, y, weights, names = data
    plain = not (penalty.standardize or penalty.bounds) and penalty.factors is None
    if not (plain and alpha * penalty.l1_ratio and type(X) is np.ndarray and y.shape[1] == 1):
        return None
    if X.size * (X.shape[1] / 2 + 8) > threads.PARALLEL_WORK or X.shape[1] > 64:
        return None
    packed, fit = np.zeros(packed_shape(X.shape[1] + 1)), np.empty(X.shape[1] + 1)
    converged, gap, sweeps = fit_small_elastic_net(
        X, y, weights, penalty.centred, penalty.rules(alpha), packed, fit
    )
    return ElasticNetFit(fit[:-1], fit.item(-1), names, gap, sweeps) if converged else None


def fit_elastic_net(
    source: Source,
    names: Names,
    penalty: Penalty,
    alpha: Any,
    coef_init: Any = None,
    moments: Moments | None = None,
) -> ElasticNetFit:
    alpha, (p, k) = options.number("alpha", alpha), size_of(source)
    starts: Any = [None] * k
    if coef_init is not None:
        starts = as_numbers("coef_init", by_label("coef_init", coef_init, names, p, 0.0))
        if starts.size != k * p or not np.isfinite(starts).all():
            raise ValueError(
                f"coef_init must hold {k} × {p} finite numbers, not shape {starts.shape}"
            )
        starts = starts.reshape(k, p)
    elif isinstance(source, Data) and (small := _fit_small(source, penalty, alpha)):
        return small
    fields: tuple[Array, ...]
    if (exact := _solve_smooth(source, penalty, alpha)) is not None:
        fields = exact[:, :-1].copy(), exact[:, -1].copy(), np.zeros(k), np.ones(k, int)
    else:
        alphas = np.array([alpha])
        pairs = zip(working_sets(source, penalty, alpha, moments), starts, strict=True)
        paths = [Descent(working_set, penalty, start).path(alphas) for working_set, start in pairs]
        report_shortfall(paths)
        each = [(path.dense(p), path.intercepts, path.gaps, path.sweeps) for path in paths]
        fields = each[0] if k == 1 else tuple(map(np.concatenate, zip(*each, strict=True)))
    coef, intercept, gap, sweeps = map(per_target, fields)
    return ElasticNetFit(coef, intercept, names, gap, sweeps)


def elastic_net(
    X: Any,
    y: Any,
    alpha: float = 1.0,
    *,
    l1_ratio: float = 0.5,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    tol: float = 1e-4,
    max_iter: int = 1000,
    standardize: bool = False,
    penalty_factor: Any = None,
    positive: bool = False,
    bounds: Any = None,
    coef_init: Any = None,
) -> ElasticNetFit:
    """Minimise RSS/2n + alpha·l1_ratio·‖coef‖₁ + ½·alpha·(1 - l1_ratio)·‖coef‖².

    Coordinate descent (Friedman, Hastie and Tibshirani, 2010) with Newton steps runs until each
    coefficient's error times its column's spread is under `tol` of the residual's spread, and the
    duality gap is at most tol·‖y‖²/n, y centred. After `max_iter` sweeps it stops, and warns.

    standardize: penalise the coefficients of unit-variance columns; results keep the units of X.
    penalty_factor: a multiplier of each column's penalty; 0 leaves it unpenalised.
    positive, bounds: limits on the coefficients; bounds is (lower, upper), numbers or lists.
    coef_init: where to start.
    """
    source, names = as_source(X, y, sample_weight, fit_intercept, "csc")
    limits = standardize, penalty_factor, positive, bounds, names
    penalty = as_penalty(size_of(source)[0], l1_ratio, fit_intercept, tol, max_iter, *limits)
    return fit_elastic_net(source, names, penalty, alpha, coef_init)


def lasso(X: Any, y: Any, alpha: float = 1.0, **options: Any) -> ElasticNetFit:
    """Minimise RSS/2n + alpha·‖coef‖₁. The options are those of `elastic_net`, less `l1_ratio`."""
    return elastic_net(X, y, alpha, l1_ratio=1.0, **options)


def scale_grid(grid: Array, descents: Iterable[Descent], penalty: Penalty) -> Array:
    """Start a relative grid at the least alpha that keeps every penalised coefficient at zero."""
    if not penalty.l1_ratio:
        raise ValueError("with l1_ratio=0 no alpha zeroes the coefficients: give a list of alphas")
    largest = max(descent.largest_alpha() for descent in descents)
    return (
        grid * (largest * (1 + 1e-14))
        if largest
        else np.full(len(grid), np.finfo(float).resolution)
    )


def elastic_net_path(
    X: Any,
    y: Any,
    *,
    alphas: Any = 100,
    eps: float = 1e-3,
    l1_ratio: float = 0.5,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    **solver: Any,
) -> Path:
    """`elastic_net` at many alphas, largest first, with its options other than `coef_init`.

    `alphas` is a list, or a count. A count falls geometrically from the alpha that first zeroes
    every coefficient to `eps` times that. Several targets share the alphas and nothing else.
    """
    grid, relative = as_grid(alphas, eps)
    source, names = as_source(X, y, sample_weight, fit_intercept, "csc")
    p, k = size_of(source)
    penalty = as_penalty(p, l1_ratio, fit_intercept, names=names, **solver)
    options.require_room(len(grid) * p * k, f"a path of {len(grid):,} alphas")

    def each_target() -> Iterable[Descent]:
        return (Descent(working_set, penalty) for working_set in working_sets(source, penalty))

    # A descent may hold a Gram matrix, so many targets each make theirs twice, and keep none.
    descents = list(each_target()) if k <= 8 else None
    grid = scale_grid(grid, descents or each_target(), penalty) if relative else grid
    paths = [descent.path(grid) for descent in descents or each_target()]
    report_shortfall(paths)
    coefs = np.zeros((k, p, len(grid)))
    for target, path in zip(coefs, paths, strict=True):
        target[path.columns] = path.coefs.T
    intercepts, gaps, sweeps = (
        per_target(np.stack([getattr(path, name) for path in paths]))
        for name in ("intercepts", "gaps", "sweeps")
    )
    return Path(grid, per_target(coefs), intercepts, names, gaps, sweeps)


def lasso_path(X: Any, y: Any, **options: Any) -> Path:
    """`lasso` at many alphas. The options are those of `elastic_net_path`, less `l1_ratio`."""
    return elastic_net_path(X, y, l1_ratio=1.0, **options)
