"""The one reweighting loop: Newton's method with guarded steps, along a path of alphas.

The gradient is always exact, so an old Hessian slows the steps but does not move the answer. It is
kept until a new one would save more passes than it costs. Where a pass waits on memory, it serves
several alphas at once.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastreg.core.reports import column_labels
from fastreg.jit.decorators import Array
from fastreg.models.glm.kernels import HUBER
from fastreg.models.glm.quadratic import Charges, Quadratic, Step, quadratic
from fastreg.models.glm.samples import Moves, Point, Rows, Sample

_WINDOW, _ENTERING = 6, 3  # Alphas in one fused pass, and how many of them may be new.
_ROUNDING = 1e-13
_SLOW, _FASTEST = 0.25, 0.02  # Rates, each the length of a step over that of the one before.


class Solved(NamedTuple):
    alpha: float
    line: Array
    point: Point  # The last that was evaluated, one short step from the line.
    steps: int
    converged: bool


@dataclass
class _Search:
    """One alpha's iteration. The `trial` is the next line to evaluate."""

    alpha: float
    point: Point
    trial: Array
    length: float = math.inf  # Of the step to the trial. Infinite if that is a guess.
    share: float = 1.0  # How much of that step is tried.
    is_rounding: bool = False  # Whether that step is so slight that rounding could be its cause.
    steps: int = 0
    solved: Solved | None = None


def _extrapolated(known: list[tuple[float, Point]], alpha: float) -> Point:
    """The point at this alpha, if points go on as a polynomial in log alpha.

    The coefficients have kinks, but what the quadratic model misses of the gradient is smooth.
    """
    alphas, last = [own for own, _ in known] + [alpha], known[-1][1]
    if len(known) < 2 or len(set(alphas)) < len(alphas) or not alpha:
        return last
    *places, here = map(math.log, alphas)
    shares = [math.prod((here - b) / (a - b) for b in places if b != a) for a in places]
    if sum(map(abs, shares)) > 20 or places[-1] - here > 0.3:
        return last
    line, gradient, curvature = (
        np.einsum("a,a...", shares, [getattr(point, name) for _, point in known])
        for name in ("line", "gradient", "curvature")
    )
    if not 0.5 < curvature / last.curvature < 2:
        return last
    return last._replace(line=line, gradient=gradient, curvature=curvature)


class Newton:
    """The latest point and the Hessian carry over from each call to the next."""

    def __init__(self, rows: Rows, charges: Charges, start: Point) -> None:
        self.rows, self.charges, self._point = rows, charges, start
        self._model: Quadratic | None = None
        self.known: list[tuple[float, Point]] = []  # Of the latest alphas.

    def _model_for(self, point: Point) -> Quadratic:
        if self._model is None:
            self._model = quadratic(self.rows, self.charges, point)
        return self._model

    def path(self, alphas: Array) -> list[Solved]:
        """At falling alphas."""
        is_fused = isinstance(self.rows, Sample) and self.rows.is_fused
        searches: list[_Search] = []
        active: list[_Search] = []
        while active or len(searches) < len(alphas):
            room = (_WINDOW if is_fused else 1) - len(active)
            for alpha in alphas[len(searches) :][: min(room, _ENTERING)].tolist():
                if active and not (alpha > 0.55 * active[0].alpha and active[0].length < math.inf):
                    break
                searches.append(search := self._begin(alpha))
                active += [] if search.solved else [search]
            points = self.rows.evaluate([search.trial for search in active]) if active else []
            for search, point in zip(active, points, strict=True):
                self._advance(search, point)
            active = [search for search in active if not search.solved]
        return [search.solved for search in searches if search.solved]

    def _begin(self, alpha: float) -> _Search:
        point = self._point
        search, model = _Search(alpha, point, point.line), self._model_for(point)
        guess = _extrapolated(self.known, alpha) if model.cost and self.known else point
        if guess is point:
            self._step_from(search, point)
        else:
            search.trial = model.step(guess, alpha).line
        return search

    def _advance(self, search: _Search, point: Point) -> None:
        """Go on from the point if it lowers the objective, and otherwise try a shorter step."""
        best, strength = search.point, search.alpha * self.rows.weight
        before, after = (strength * self.charges.value(at.line[:-1]) for at in (best, point))
        if point.loss + after <= best.loss + before + _ROUNDING * (best.size + before):
            self._step_from(search, point)
        elif search.length == math.inf:
            self._step_from(search, best)
        elif self._model and self._model.cost and self._model.at is not best:
            self._model, search.length = None, math.inf
            self._step_from(search, best)
        elif search.share * search.length < _ROUNDING * best.unit:
            self._finish(search, best.line, search.is_rounding)
        else:
            search.share /= 3
            search.trial = best.line + (search.trial - best.line) / 3

    def _step_from(self, search: _Search, point: Point) -> None:
        alpha, penalty = search.alpha, self.charges.penalty
        allowed, previous = max(penalty.tol * point.spread, _ROUNDING * point.unit), search.length
        if previous < math.inf and previous * search.share > point.unit / 2:
            self._model = None
        step = (model := self._model_for(point)).step(point, alpha)
        rate = step.length / previous if 0 < previous < math.inf else 0.5
        if model.cost and model.at is not point and previous < math.inf and step.length > allowed:
            passes = math.log(allowed / step.length) / math.log(rate) if rate < _SLOW else math.inf
            if passes > model.cost + 2:
                self._model = None
                step = self._model_for(point).step(point, alpha)
                rate = step.length / previous
        search.point, search.trial, search.length, search.share = point, step.line, step.length, 1.0
        search.is_rounding, search.steps = self._is_slight(point, step, alpha), search.steps + 1
        if not self.known or alpha <= self.known[-1][0]:
            self._point = point
        known = dict(self.known) | {alpha: point}
        self.known = [(own, known[own]) for own in sorted(known, reverse=True)[-3:]]

        left = step.length * (max(rate, _FASTEST) / (1 - rate) if rate < 0.9 else 10)
        is_close = left <= allowed / 2 and step.is_solved
        is_noise = rate > 0.9 and search.is_rounding and self.rows.loss.kind != HUBER
        is_last = is_close or is_noise or search.steps >= penalty.max_iter
        if rate > _SLOW and (is_last or (search.steps >= 20 and search.steps % 10 == 0)):
            self._refuse_separation(point, step, alpha)
        if is_last:
            self._finish(search, step.line, is_close or is_noise)

    def _is_slight(self, point: Point, step: Step, alpha: float) -> bool:
        """On nearly collinear columns, even a long step may barely move the fit."""
        before, after = (self.charges.value(line[:-1]) for line in (point.line, step.line))
        gain = (point.gradient * (step.line - point.line)).sum()
        gain -= alpha * self.rows.weight * (after - before)
        is_short = step.length < 1e-6 * max(point.spread, point.unit / 10)
        return bool(is_short or abs(gain) < point.curvature * (1e-6 * point.spread) ** 2)

    def _finish(self, search: _Search, line: Array, converged: bool) -> None:
        search.solved = Solved(search.alpha, line, search.point, search.steps, converged)

    def _refuse_separation(self, point: Point, step: Step, alpha: float) -> None:
        """Refuse a step that no penalty or bound resists, and that would harm no row however long.

        The other terms settle as those rows lose their weight, so what is left of the step is the
        direction in which the loss falls for ever.
        """
        rows, charges, change = self.rows, self.charges, step.line - point.line
        is_free = (charges.l1 + charges.l2) * alpha == 0
        if bounds := charges.penalty.bounds:
            is_free &= np.isinf(np.where(change[:-1] > 0, bounds[1], bounds[0]))
        if rows.loss.kind == HUBER or not is_free.any():
            return
        change[:-1] *= is_free
        moves = rows.reduce(lambda part: part.moves(point.line, change), Moves.merged)
        if moves.longest > 0.01 and moves.harmful < 1e-8 * moves.total:
            means, scales = rows.columns(True)
            is_indicator = np.isclose(scales**2, means * (1 - means), 1e-9, 0.0)
            sizes = np.abs(change[:-1]) * np.where(is_indicator, 1.0, scales)
            labels, order = column_labels(rows.names, rows.p), np.argsort(-sizes)
            terms = [repr(labels[j]) for j in order[:4] if sizes[j] >= sizes.max() / 10]
            raise ValueError(
                f"y is perfectly separated by {', '.join(terms[:3])}{', ...' * (len(terms) > 3)}: "
                "some rows can be fitted exactly, as in a level whose y is all 0, so the best "
                "coefficients are infinite. Penalise those terms, as with alpha=1e-4, or drop "
                "them, or merge such levels"
            )
