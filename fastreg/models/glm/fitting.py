"""From checked data and options to fits along a path."""

import contextlib
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastreg.core.columns import r_squared
from fastreg.core.kernels.doubled import HIGH
from fastreg.data.arrays import is_lazy
from fastreg.data.labels import require_same_rows
from fastreg.data.options import require_room
from fastreg.data.reading import Intake, Reading, read
from fastreg.feedback import warn_unconverged
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.penalty import Penalty, as_penalty
from fastreg.models.glm.families import Family, as_family, as_sample, row_count, with_offset_gaps
from fastreg.models.glm.kernels import TWEEDIE
from fastreg.models.glm.newton import Newton, Solved
from fastreg.models.glm.quadratic import Charges
from fastreg.models.glm.samples import Point, Rows, Sample, far_origins, recentred
from fastreg.models.glm.screening import Screened, suits_screening
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve

if TYPE_CHECKING:
    from fastreg.models.glm.records import GLMFit

_SCOUT_FRACTION, _LEAST_SCOUTED = 16, 50  # The second is in sampled rows for each column.
_HOLDS_ALL = 1e100  # An alpha.
_CHEAP_TOL = 1e-6  # On small data, more digits take no time that anyone would notice.
_UNPENALISED_TOL = 1e-8  # With a looser one, separation could pass for convergence.


class Problem(NamedTuple):
    """Rows whose far columns have had their `origins` taken off, which only moves the intercept."""

    rows: Rows
    origins: Array
    family: Family
    intake: Intake


def read_problem(
    X: Any, y: Any, sample_weight: Any, offset: Any, family: Family, reading: Reading
) -> Problem:
    if is_lazy(X):
        from fastreg.models.glm.lazy import LazyRows

        lazy = LazyRows(X, y, sample_weight, offset, family, reading)
        return Problem(lazy, lazy.origins, family, lazy.intake)
    require_same_rows(X=X, y=y, sample_weight=sample_weight, offset=offset)
    data, intake = read(X, with_offset_gaps(y, offset, reading.missing), sample_weight, reading)
    origins = far_origins(data) if reading.centred else np.zeros(data.shape[1])
    data = data._replace(X=recentred(data.X, origins))
    return Problem(
        as_sample(data, offset, family, row_count(y), intake.kept), origins, family, intake
    )


def scouted(rows: Rows, charges: Charges, alpha: float, null: Array) -> list[Array]:
    """The fit to evenly spaced rows of tall dense X, if there is one. It saves the first steps."""
    if isinstance(rows, Sample) and type(rows.data.X) is np.ndarray and rows.is_large:
        # Runs of eight rows use whole cache lines in either layout.
        chosen = (
            np.arange(0, len(rows.y) - 8, 8 * _SCOUT_FRACTION)[:, None] + np.arange(8)
        ).ravel()
        if len(chosen) >= _LEAST_SCOUTED * rows.p and (few := rows.take(chosen)).weight:
            rough = charges._replace(penalty=charges.penalty._replace(tol=1e-5, max_iter=12))
            with contextlib.suppress(ValueError):  # Only all the rows can say what is wrong.
                (solved,) = Newton(few, rough, few.evaluate([null])[0]).path(np.array([alpha]))
                return [solved.line] if solved.converged else []
    return []


def _past_offsets(rows: Rows, penalty: Penalty) -> list[Array]:
    """Least squares on the log of y, if the offsets are so large that the columns must undo them.

    From too far above, a step under the log link comes down by only 1.
    """
    if not (isinstance(rows, Sample) and rows.loss.kind == TWEEDIE and rows.p <= len(rows.y)):
        return []
    offsets, y = rows.offsets, rows.y
    if not (len(offsets) and y.any() and np.abs(offsets - offsets[0] * penalty.centred).max() > 30):
        return []
    logs = np.log(y + y.mean() / 10) - offsets
    line = solve(rows.data._replace(y=logs[:, None]), Objective(penalty.centred)).pairs[0, HIGH]
    return [np.append(line[:-1].clip(*penalty.bounds or (None, np.inf)), line[-1])]


def _best(rows: Rows, charges: Charges, alpha: float, lines: list[Array]) -> Point:
    points = rows.evaluate(lines)
    return min(points, key=lambda at: at.loss + alpha * rows.weight * charges.value(at.line[:-1]))


class Fitter:
    """One penalty's fits to some rows, each starting from the last."""

    def __init__(
        self, rows: Rows, penalty: Penalty, alpha: float | None = None, start: Array | None = None
    ) -> None:
        """Given the one `alpha` to be solved, or coefficients to `start` from, it begins nearer."""
        self.rows = rows
        if penalty.standardize:
            penalty = penalty._replace(scales=rows.columns(penalty.centred)[1])
        if alpha == 0:
            penalty = penalty._replace(tol=min(penalty.tol, _UNPENALISED_TOL))
        elif isinstance(rows, Sample) and not rows.is_large:
            penalty = penalty._replace(tol=min(penalty.tol, _CHEAP_TOL))
        self.charges = charges = Charges.of(penalty, rows.p)
        level = rows.null_intercept() if penalty.centred else 0.0
        lines = [self._line(coef, level) for coef in [np.zeros(rows.p), start] if coef is not None]
        if alpha is not None and start is None:
            lines += scouted(rows, charges, alpha, lines[0])
        point = _best(rows, charges, alpha or 0.0, lines + _past_offsets(rows, penalty))
        self._solver: Newton | Screened = Newton(rows, charges, point)
        if alpha != 0 and isinstance(rows, Sample) and suits_screening(rows, charges):
            self._solver = Screened(rows, charges, point)

    def _line(self, coef: Array, level: float) -> Array:
        penalty = self.charges.penalty
        coef = coef.clip(*penalty.bounds) if penalty.bounds else coef
        if penalty.centred and coef.any():
            level -= (coef * self.rows.columns(True)[0]).sum()
        return np.append(coef, level)

    def largest_alpha(self) -> float:
        """The least alpha at which the penalty holds every coefficient that it can at zero."""
        if not self.charges.penalty.l1_ratio:
            raise ValueError(
                "with l1_ratio=0 no alpha zeroes the coefficients: give a list of alphas"
            )
        charges = self.charges
        self._solver.charges = charges._replace(penalty=charges.penalty._replace(tol=1e-11))
        (null,) = self._solver.path(np.array([_HOLDS_ALL]))
        self._solver.charges = charges
        gradient = self.rows.evaluate([null.line])[0].gradient[:-1]
        largest = charges.entries(gradient / self.rows.weight).max()
        return float(largest * (1 + 1e-9)) or float(np.finfo(float).resolution)

    def path(self, alphas: Array) -> list[Solved]:
        require_room(len(alphas) * self.rows.p, f"a path of {len(alphas):,} alphas")
        return self._solver.path(alphas)


def report_shortfall(fits: list[Solved]) -> None:
    if short := [solved.alpha for solved in fits if not solved.converged]:
        where = f" in {len(short)} fits, from alpha {max(short):.3g} down" * (len(short) > 1)
        warn_unconverged(f"Newton's method did not converge{where}. Raise max_iter, tol or alpha")


def null_deviance(rows: Sample, family: Family, centred: bool = True) -> float:
    """The mean deviance of the offsets, with the best intercept if there is one."""
    etas = np.zeros(len(rows.y))
    if centred and np.isinf(rows.null_sums()).any():
        return 0.0
    if centred:
        empty = rows.with_design(etas[:, None])
        etas = etas + Fitter(empty, as_penalty(1, 0.0), 0.0).path(np.zeros(1))[0].line[-1]
    return family.mean_deviance(rows, etas)


def deviance_explained(fit: "GLMFit", X: Any, y: Any, sample_weight: Any, offset: Any) -> float:
    """D². Only the predictions of a Dask collection are brought into memory."""
    require_same_rows(X=X, y=y, sample_weight=sample_weight, offset=offset)
    given = fit.predict(X, linear=True), y, sample_weight, offset
    etas, y, sample_weight, offset = (v.compute() if is_lazy(v) else v for v in given)
    family = as_family(fit.family, fit.power)
    rows = read_problem(
        etas, y, sample_weight, offset, family, Reading(fit.missing, centred=False)
    ).rows
    assert isinstance(rows, Sample)
    deviance = family.mean_deviance(rows, rows.data.X[:, 0])
    return float(r_squared(np.array(deviance), np.array(null_deviance(rows, family))))
