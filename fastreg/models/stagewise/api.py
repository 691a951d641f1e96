"""Forward stagewise regression."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.columns import scales
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.moments import cross_products_of
from fastreg.data import options
from fastreg.data.arrays import require_one_target
from fastreg.data.reading import Reading, read
from fastreg.docstrings import documented
from fastreg.feedback import warn_unconverged
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.jit.simd import LANES
from fastreg.models.elastic_net.working_set import DenseColumns, GramRows, grown
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve, solve_normal
from fastreg.models.stagewise.kernels import COST, FULL, GRADIENT, STALLED, UNIT, take_steps
from fastreg.models.stagewise.records import StagewiseFit

MOST_STEPS = 5_000_000
"""Where a run that was given no `n_steps` gives up."""
_FINEST = 1e-5  # The last automatic step, in standard deviations of the residual.
_MOST_EXCESS = 1e-3  # Of the RSS over that of least squares, relative to the RSS.
_ROUNDING = 1e-14  # An RSS below this share of the squares of y is lost in their rounding.


class _Stepper:
    """The gradient, and the rows of the Gram matrix that steps have needed."""

    def __init__(self, working_set: GramRows | DenseColumns, units: Array) -> None:
        p, live = len(units), working_set.squares > 0
        self._working_set, self._slots = working_set, np.full(p, -1)
        self._table = np.zeros((3, -(-p // LANES) * LANES))
        self._table[COST] = np.inf
        self._table[GRADIENT, :p], self._table[UNIT, :p] = working_set.cross, units
        self._table[COST, :p] = np.where(live, working_set.squares * units**2 / 2, np.inf)
        self._gram, self._cached = np.zeros((0, self._table.shape[1])), 0

    def _fetch(self, column: int) -> None:
        """Cache a column's row, and those of the likeliest next ones, for the same pass over X."""
        p = len(self._slots)
        scores = np.abs(self._table[GRADIENT, :p]) * self._table[UNIT, :p]
        scores[self._slots >= 0], scores[column] = -1.0, np.inf
        wanted = np.argsort(-scores)[: min(self._working_set.rows_per_pass, p - self._cached)]
        first, self._cached = self._cached, self._cached + len(wanted)
        self._gram = grown(self._gram, (self._cached, p))
        self._gram[first : self._cached, :p] = self._working_set.gram_rows(wanted)
        self._slots[wanted] = np.arange(first, self._cached)

    def run(self, step: float, most: int, uphill: bool) -> Array:
        """Take up to `most` steps; unless `uphill`, stop when none lowers the RSS."""
        runs, left, reason = [np.empty(0, np.int32)], most, FULL
        longest = max(1, min(2**20, int(threads.CALL_WORK / 8 / self._table.shape[1])))
        while left and reason != STALLED:
            moves = np.empty(min(left, longest), np.int32)
            taken, reason = take_steps(self._table, self._gram, self._slots, step, uphill, moves)
            runs.append(moves[:taken].copy())
            left -= taken
            if reason >= 0:
                self._fetch(reason)
        return np.concatenate(runs)

    def rss(self, coef: Array) -> float:
        """The RSS of the coefficients that the steps so far add up to, or else its rounding."""
        products = self._working_set.cross + self._table[GRADIENT, : len(coef)]
        y_square = self._working_set.y_square
        return max(y_square - float((coef * products).sum()), _ROUNDING * y_square)

    def excess_rss(self, coef: Array, exact: Array) -> float:
        """How far their RSS is above that of the `exact` least-squares coefficients."""
        return float(((exact - coef) * self._table[GRADIENT, : len(coef)]).sum())


@documented()
def stagewise(
    X: ArrayLike,
    y: ArrayLike,
    step: float | str = "auto",
    *,
    n_steps: int | None = None,
    standardize: bool = True,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    missing: str = "raise",
    unseen: str = "average",
) -> StagewiseFit:
    """Fit a linear model by forward stagewise regression.

    Starting from zero, it repeatedly moves one coefficient by ±``step``, choosing the move that
    leaves the least residual sum of squares (RSS). Ties go to the first column, minus first. Few
    steps give a sparse fit much like the lasso's, and the default run ends at least squares.

    Parameters
    ----------
    {X/dense, y/one}
    step : float or "auto", default "auto"
        The size of each move. "auto" starts at 1% of the standard deviation of y. Without
        ``n_steps``, it is halved whenever no move helps, down to 1e-5 of the residual's standard
        deviation, and a ``ConvergenceWarning`` says if collinear columns leave the RSS more than
        0.1% above that of least squares.
    n_steps : int, optional
        The number of steps, which are taken in full, uphill if need be. By default the run ends
        when no move helps, or with a ``ConvergenceWarning`` after 5 million steps.
    standardize : bool, default True
        Whether the steps are on unit-variance columns. The results keep the units of X.
    {fit_intercept, sample_weight}
    {missing, unseen}

    Returns
    -------
    fit : StagewiseFit
        The coefficients, and every step. ``fit.path()`` traces the coefficients through them.

    Examples
    --------
    >>> import fastreg
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> fit = fastreg.stagewise(X, X @ [2, -1] + 5)
    >>> fit.coef.round(2), round(fit.intercept, 2)
    (array([ 2., -1.]), 5.0)
    """
    automatic = isinstance(step, str) and bool(options.choice("step", step, ("auto",)))
    size = 0.0 if automatic else options.number("step", step, above=True)
    left = MOST_STEPS
    if n_steps is not None:
        left = options.integer("n_steps", n_steps, 0, options.MAX_ELEMENTS)
    centred = options.flag("fit_intercept", fit_intercept)
    standardize = options.flag("standardize", standardize)
    data, intake = read(X, y, sample_weight, Reading(missing, unseen, sparse=None))
    require_one_target(data.y, "stagewise")
    n, p = data.shape
    moments = cross_products_of(data, centred) if p <= min(n, 512) else None
    working_set = GramRows(moments) if moments else DenseColumns(data, centred)

    scale = scales(working_set.squares, working_set.weight)
    units = 1 / scale if standardize else np.ones(p)
    reach = (scale * units)[working_set.squares > 0] if working_set.squares.any() else np.ones(1)
    halving, longest = automatic and n_steps is None, float(reach.max())
    if automatic:
        spread = math.sqrt(working_set.y_square / working_set.weight) or 1.0
        size = 0.01 * spread / (float(reach.min()) if halving else longest)

    stepper, coef, stages = _Stepper(working_set, units), np.zeros(p), []
    while True:
        moves = stepper.run(size, left, n_steps is not None)
        coef += np.bincount(np.abs(moves) - 1, np.sign(moves), p) * size * units
        stages.append(moves)
        left, rss = left - len(moves), stepper.rss(coef)
        finest = _FINEST * math.sqrt(rss / working_set.weight)
        if not (halving and left and 0 < finest < size * longest):
            break
        size /= 2
    is_inexact = n_steps is None and rss > _ROUNDING * working_set.y_square
    if is_inexact and not left:
        warn_unconverged(
            f"stagewise was still improving after {MOST_STEPS:,} steps: give n_steps or a larger "
            f"step{'' if standardize else ', or standardize'}"
        )
    elif is_inexact and automatic:
        objective = Objective(centred)
        exact = (moments and solve_normal(moments, objective)) or solve(data, objective)
        allowed = max(_MOST_EXCESS * rss, _ROUNDING * working_set.y_square)
        if stepper.excess_rss(coef, exact.pairs[0, HIGH, :p]) > allowed:
            warn_unconverged(
                "stagewise stalled short of least squares, on nearly collinear columns: "
                "use ols or ridge"
            )
    moves, ends = np.concatenate(stages), np.cumsum([len(stage) for stage in stages])
    intercept = working_set.y_mean - float((coef * working_set.means).sum())
    steps = size * 2.0 ** np.arange(len(stages))[::-1]
    fit = StagewiseFit(
        coef, intercept, None, len(moves), moves, steps, ends, units, scales=working_set.scales()
    )
    return intake.stamp(fit)
