"""Huber's loss in the reweighting loop. Each line is judged at its own best scale."""

import math
from typing import NamedTuple

import numpy as np

from fastreg.data.arrays import Data, take_rows
from fastreg.data.designs import UNWEIGHTED
from fastreg.feedback import warn_unconverged
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.penalty import Penalty
from fastreg.models.glm.fitting import scouted
from fastreg.models.glm.kernels import HUBER, Loss, huber_scale
from fastreg.models.glm.newton import Newton
from fastreg.models.glm.quadratic import Charges
from fastreg.models.glm.robust.centring import Centred
from fastreg.models.glm.robust.quantile import Found, Pinball, interior_point
from fastreg.models.glm.samples import Point, Sample
from fastreg.models.least_squares.inference.rows import without_weightless

# Floors under the scale, as shares of the size of y. At a scale of zero the loss is 2·ε·|r|, whose
# corners would stop Newton's method short, so a floor is lowered only while it is what holds.
_FLOORS, _COLLAPSED, _ROUNDING = (0.1, 1e-2, 1e-3, 1e-5), 1e-8, 1e-15
_MOST_NEWTON_STEPS, _MOST_SCALES = 30, 50


class _HuberSample(Sample):
    def __init__(self, data: Data, epsilon: float, size: float) -> None:
        super().__init__(data, UNWEIGHTED, Loss(HUBER, epsilon))
        self.is_fused, self._size, self.floor = False, size, _FLOORS[0] * size

    def take(self, rows: Array) -> "_HuberSample":
        return _HuberSample(take_rows(self.data, rows), self.loss.shape, self._size)

    def link(self, etas: Array) -> tuple[Array, Array]:
        scale = huber_scale(self.targets, etas, self.loss.shape, self.floor)
        self.loss = self.loss._replace(scale=scale)
        return super().link(etas)

    def _point(self, line: Array) -> Point:
        point = super()._point(line)
        size = point.size + self._size * self.weight
        return point._replace(size=size, pearson=math.inf, unit=self.loss.scale)


class HuberSolution(NamedTuple):
    line: Array
    scale: float
    outliers: Array
    steps: int


def _through_corners(rows: _HuberSample, ridge: float, centred: bool, size: float) -> Found:
    """An interior point at each scale, and secant steps to the scale that its own fit asks for.

    It is for where Newton's method crawls, as when a level's few rows are all outliers.
    """
    data, epsilon = without_weightless(rows.data, None)[0], rows.loss.shape
    scale, rows.floor, last = rows.loss.scale, _ROUNDING * size, None
    low, high = 0.0, math.inf
    for _ in range(_MOST_SCALES):
        problem = Pinball(
            data, 0.5, centred, ridge=ridge / (2 * epsilon), rounded=2 * epsilon * scale
        )
        found = interior_point(problem)
        rows.link(rows.etas(found.line))
        miss = rows.loss.scale - scale
        if not scale or min(abs(miss), high - low) <= 1e-7 * scale:
            return found
        low, high = (scale, high) if miss > 0 else (low, scale)
        slope = (miss - last[1]) / (scale - last[0]) if last else -1.0
        last, scale = (scale, miss), scale - miss / slope if slope < 0 else math.inf
        if not max(low, last[0] / 30) < scale < min(high, 4 * last[0]):
            scale = 4 * low if high == math.inf else math.sqrt(low * high) or high / 30
        scale *= scale > _COLLAPSED * size
    return found._replace(converged=False)


def fit_huber(data: Data, epsilon: float, alpha: float, penalty: Penalty) -> HuberSolution:
    """`alpha` multiplies ‖coef‖², beside a sum over the rows."""
    centred, p = Centred.of(data, penalty.centred), data.shape[1]
    penalty = penalty._replace(max_iter=min(penalty.max_iter, _MOST_NEWTON_STEPS))
    rows, charges = _HuberSample(centred.data, epsilon, centred.size), Charges.of(penalty, p)
    line, steps, strength = np.zeros(p + 1), 0, alpha / rows.weight
    line = next(iter(scouted(rows, charges, strength, line)), line)
    for floor in _FLOORS:
        rows.floor = floor * centred.size
        (solved,) = Newton(rows, charges, rows.evaluate([line])[0]).path(np.array([strength]))
        line, steps = solved.line, steps + solved.steps
        if solved.point.unit > rows.floor or not solved.converged:
            break
    if not solved.converged or solved.point.unit <= rows.floor:
        line, _, converged = _through_corners(rows, alpha, penalty.centred, centred.size)
        if not converged:
            warn_unconverged("Huber's scale did not settle. Raise epsilon or alpha")
    rows.link(etas := rows.etas(line))
    scale = rows.loss.scale
    outliers = np.abs(rows.y - etas) > epsilon * max(scale, 1e-12 * centred.size)
    return HuberSolution(centred.restored(line), scale, outliers, steps)
