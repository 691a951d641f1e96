"""`interpolate=True`: exact fits at some of the rows, and a spline through those.

The knots are rows, so none lies in an empty corner where a fit is wild, and a prediction does not
depend on the other queries. The spline is polyharmonic (Duchon, 1977), so it needs no grid.
"""

import functools
import weakref
from collections.abc import Callable

import numpy as np

from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.local.kernels.surface import add_knots, evaluate
from fastreg.models.local.smoother import Fitted, Smoother, Wanted

Exact = Callable[..., Fitted]
"""Takes points, what is wanted, and the points' `radii`."""

# The farthest that a row may be from a knot, in each kernel's radii.
_SPACINGS = {"tricube": 0.22, "epanechnikov": 0.22, "gaussian": 0.55, "exponential": 0.55}
_MOST_KNOTS, _LEAST_ROWS_A_KNOT = 1500, 8  # Past these, exact fits are about as quick.
_CANDIDATES = 2048
_MOST_LEVERAGE = 0.1  # A fit to fewer than about ten rows is too rough to interpolate.
_LEEWAY = 1.3  # Of the spacing, for a query between the rows.


def _evaluate(points: Array, knots: Array, radii: Array, weights: Array) -> Array:
    out = np.empty((len(points), 1 + weights.shape[1]))
    each = 4 * len(knots) * (points.shape[1] + weights.shape[1] + 4)
    for span in threads.spans(len(points), each):
        work = each * (span.stop - span.start)
        run, tasks = evaluate.sized(work), threads.task_count(work, span.stop - span.start)
        run(points[span], knots, radii, weights, out[span], tasks)
    return out


def _quadratics(points: Array) -> Array:
    columns = [np.ones(len(points)), *points.T]
    return np.array([a * b for j, a in enumerate(columns) for b in columns[j:]]).T


class _Knots:
    """Rows such that every other is near one. There are none if it would take too many."""

    def __init__(self, plain: Smoother, span: float | None) -> None:
        self.spacing, rows = _SPACINGS[plain.method.kernel], plain.rows
        self._origin, self._gains = rows[len(rows) // 2].copy(), plain.gains
        points, left = self.scaled(rows), np.arange(len(rows))
        most = min(_MOST_KNOTS, len(rows) // _LEAST_ROWS_A_KNOT)
        chosen = left[[len(rows) // 2]]
        radii, spacing = plain.radii(rows[chosen], span), 4 * self.spacing
        # A span's radii are known only at the knots, so the knots come in rounds, coarse to fine.
        while len(left) and len(chosen) < most and radii.min() > 1e-200:
            some, new = (
                left[:: len(left) // _CANDIDATES + 1],
                np.empty(most - len(chosen), np.int64),
            )
            new = some[new[: add_knots(points[some], points[chosen], radii, spacing, new)]]
            chosen, radii = np.append(chosen, new), np.append(radii, plain.radii(rows[new], span))
            if spacing == self.spacing:
                farness = _evaluate(
                    points.take(left, 0), points[chosen], radii, np.empty((len(radii), 0))
                )
                left = left[farness[:, 0] > spacing**2 * (1 + 1e-9)]
            spacing = max(spacing / 2, self.spacing)
        count = 0 if len(left) else len(chosen)
        self.rows, self.radii = rows[chosen[:count]], radii[:count]

    def scaled(self, rows: Array) -> Array:
        return np.column_stack(
            [(x - at) * gain for x, at, gain in zip(rows.T, self._origin, self._gains, strict=True)]
        )


class _Surface:
    """A spline for each number that a fit gives."""

    def __init__(self, knots: _Knots, exactly: Exact, wanted: Wanted, light_weight: float) -> None:
        fitted = exactly(knots.rows, wanted._replace(leverages=True), radii=knots.radii)
        self._knots, self._shapes = knots, [field.shape[1:] for field in fitted]
        fitted = fitted if wanted.variances else fitted._replace(variances=fitted.leverages)
        with np.errstate(all="ignore"):  # Logarithms keep these two above zero.
            fields = *fitted[:2], np.log(fitted.leverages), np.log(fitted.variances)
        table = np.hstack([field.reshape(len(field), -1) for field in fields])
        self._used = np.arange(table.shape[1] - 2 * (not wanted.leverages and not wanted.variances))
        is_smooth = np.isfinite(table).all(axis=1) & (
            fitted.leverages * light_weight < _MOST_LEVERAGE
        )
        self._points, self._radii = knots.scaled(knots.rows[is_smooth]), knots.radii[is_smooth]
        self._table = table[is_smooth]

    @functools.cached_property
    def _spline(self) -> tuple[Array, Array] | None:
        """The weight of each knot and each quadratic term. None if there are too few knots."""
        from scipy.spatial.distance import cdist

        points, terms = self._points, _quadratics(self._points)
        count, values = len(points), self._table[:, self._used]
        if count < 2 * terms.shape[1]:
            return None
        # Terms that are not independent, as of a column with two values, would make it singular.
        basis, sizes, back = np.linalg.svd(terms, full_matrices=False)
        rank = int(np.count_nonzero(sizes > 1e-10 * sizes[0]))
        basis, level = basis[:, :rank], values.mean(axis=0)
        system = np.block([[cdist(points, points) ** 5, basis], [basis.T, np.zeros((rank, rank))]])
        weights = np.linalg.solve(system, np.pad(values - level, ((0, rank), (0, 0))))
        trend = (back[:rank].T / sizes[:rank]) @ weights[count:]
        trend[0] += level
        return np.ascontiguousarray(weights[:count]), trend

    def at(self, rows: Array) -> tuple[Fitted, Array] | None:
        """The fits, and which of them are too far from a knot to trust."""
        if self._spline is None:
            return None
        (weights, trend), table = self._spline, np.zeros((len(rows), self._table.shape[1]))
        with np.errstate(all="ignore"):
            points = self._knots.scaled(rows)
            found = _evaluate(points, self._points, self._radii, weights)
            table[:, : len(self._used)] = found[:, 1:] + np.einsum(
                "ij,jt", _quadratics(points), trend
            )
            table[:, -2:] = np.exp(table[:, -2:])
        fields = np.split(
            table, np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes[:-1]]), 1
        )
        fitted = Fitted(
            *(f.reshape(len(rows), *s) for f, s in zip(fields, self._shapes, strict=True))
        )
        return fitted, np.flatnonzero(~(found[:, 0] <= (_LEEWAY * self._knots.spacing) ** 2))


_KNOTS: weakref.WeakKeyDictionary[Smoother, _Knots] = weakref.WeakKeyDictionary()
_SURFACES: weakref.WeakKeyDictionary[Smoother, dict[Wanted, _Surface]] = weakref.WeakKeyDictionary()


def interpolated(
    smoother: Smoother, span: float | None, exactly: Exact, points: Array, wanted: Wanted
) -> tuple[Fitted, Array]:
    """Fits at the points, and which of them need an exact fit in their place.

    The surface is kept as long as the smoother is, which must keep to one window.
    """
    if (knots := _KNOTS.get(smoother.plain)) is None:
        knots = _KNOTS[smoother.plain] = _Knots(smoother.plain, span)
    surfaces = _SURFACES.setdefault(smoother, {})
    if len(knots.rows) and wanted not in surfaces:
        surfaces[wanted] = _Surface(knots, exactly, wanted, smoother.light_weight)
    with threads.beside_blas():
        if wanted in surfaces and (found := surfaces[wanted].at(points)):
            return found
    n, k = len(points), smoother.targets.shape[1]
    slopes = np.empty((n, k, points.shape[1] * wanted.slopes))
    return Fitted(np.empty((n, k)), slopes, np.empty(n), np.empty(n)), np.arange(n)
