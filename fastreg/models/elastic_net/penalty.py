"""The options of an elastic-net fit, apart from its data and alpha, and their checks."""

from typing import Any, NamedTuple

import numpy as np

from fastreg.data import options
from fastreg.data.labels import Names, by_label
from fastreg.data.reading import Intake
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.column_groups import Groups, as_groups, group_codes
from fastreg.models.elastic_net.kernels.tables import Rules


class Penalty(NamedTuple):
    """All of an elastic-net fit but the data and alpha. Arrays have an entry for each column."""

    centred: bool
    l1_ratio: float
    tol: float
    max_iter: int
    standardize: bool = False
    factors: Array | None = None
    bounds: tuple[Array, Array] | None = None  # Both are zero for a column that is excluded.
    scales: Array | None = None  # For `standardize` to use in place of the data's own.
    groups: Groups | None = None

    @property
    def is_ridge(self) -> bool:
        """Whether every column has an L2 penalty, and none an L1."""
        return not self.l1_ratio and (self.factors is None or bool(self.factors.all()))

    def l1_norm(self, coefs: Array) -> Array:
        """What alpha·l1_ratio multiplies, for rows of coefficients that are already scaled."""
        coefs = coefs if self.factors is None else coefs * self.factors
        if self.groups is None:
            return np.asarray(np.abs(coefs).sum(axis=-1))
        return np.asarray((self.groups.norms(coefs) * np.sqrt(self.groups.sizes)).sum(axis=-1))

    def rules(self, alpha: float) -> Rules:
        """`tol` bounds both the gap and the errors, each down to what float64 can show."""
        return Rules(alpha, self.l1_ratio, max(self.tol, 1e-14), max(self.tol, 1e-6), self.max_iter)


def bound_sides(bounds: Any) -> tuple[Any, Any]:
    """The lower and upper bounds, from a pair of them or from a dict of a pair for each column."""
    try:
        if hasattr(bounds, "keys"):
            pairs = {label: (low, high) for label, (low, high) in bounds.items()}
            bounds = [{label: pair[side] for label, pair in pairs.items()} for side in (0, 1)]
        lower, upper = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise ValueError("bounds must be (lower, upper), or a dict of such pairs") from None
    return lower, upper


def by_term(penalty_factor: Any, bounds: Any, intake: Intake) -> tuple[Any, Any]:
    """Both options, from a value for each of a frame's columns to one for each of its terms."""
    if bounds is not None:
        lower, upper = bound_sides(bounds)
        bounds = intake.by_term(lower, "bounds", -np.inf), intake.by_term(upper, "bounds", np.inf)
    return intake.by_term(penalty_factor, "penalty_factor", 1.0), bounds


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


def _as_factors(factors: Any, p: int) -> Array | None:
    """Numbers from 0 to infinity, which excludes a column."""
    if factors is None:
        return None
    is_out = np.asarray(factors, object) == np.inf
    finite = np.where(is_out, 1.0, factors) if np.any(is_out) else factors
    return np.where(is_out, np.inf, options.several("penalty_factor", finite, length=p))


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
    intake: Intake | None = None,
    column_groups: Any = None,
) -> Penalty:
    names = intake.names if intake else None
    if intake and intake.encoding:
        penalty_factor, bounds = by_term(penalty_factor, bounds, intake)
    factors = _as_factors(by_label("penalty_factor", penalty_factor, names, p, 1.0), p)
    bounded = options.flag("positive", positive) or bounds is not None
    limits = _as_bounds(bounds, positive, names, p) if bounded else None
    l1_ratio, groups = options.number("l1_ratio", l1_ratio, 0.0, 1.0), None
    if column_groups is not None:
        codes = group_codes(column_groups, p, intake)
        groups = as_groups(codes, factors, limits, names) if l1_ratio else None
    if factors is not None and (is_out := np.isinf(factors)).any():
        lower, upper = (np.where(is_out, 0.0, side) for side in limits or (-np.inf, np.inf))
        limits, factors[is_out] = (lower, upper), 1.0
    return Penalty(
        options.flag("fit_intercept", fit_intercept),
        l1_ratio,
        options.number("tol", tol),
        options.integer("max_iter", max_iter),
        options.flag("standardize", standardize),
        factors,
        limits,
        groups=groups,
    )
