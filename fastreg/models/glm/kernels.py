"""Each loss as a function of the linear predictor, and a pass over dense X that sums it.

A row's *pull* is minus the loss's slope, and its *curvature* is its weight in a Newton step.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from fastreg.core.kernels.products import add_products, mix_rows
from fastreg.core.kernels.storage import BLOCK, fill_dense, new_block, share, upcoming
from fastreg.jit.decorators import (
    BORROWED,
    Array,
    Borrowed,
    allocating,
    helper,
    inline,
    kernel,
    prange,
    serial,
    signed,
)
from fastreg.jit.simd import (
    LANES,
    Vector,
    address_of,
    exp2,
    fma,
    if_less,
    load,
    load_first,
    prefetch,
    splat,
    store,
    store_totals,
    total,
)

LOGISTIC, TWEEDIE, HUBER = range(3)
LOSS, SIZE, PULL, CURVATURE, PEARSON, SUMS = range(6)
"""Weighted sums over the rows. SIZE is of the loss's terms, so it sets the rounding."""

Targets = Annotated[tuple[Array, Array, Array], BORROWED]
"""y, the weights and the offsets. The last two may be empty."""

RUN = 32  # Rows that stay in the nearest cache.
_ONES = np.ones(LANES)
_LEAST_CURVATURE = 1e-4  # Over the pull, so that a row that is badly missed asks for a finite step.
_OUTLIER_CURVATURE = 0.01  # It is truly 0, which would leave too few rows to solve from.


class Loss(NamedTuple):
    kind: int
    shape: float = 0.0  # Tweedie's power, or Huber's epsilon.
    scale: float = 1.0  # Huber's sigma.


@inline
def _abs(x: Vector) -> Vector:
    return if_less(x, 0.0, 0.0 - x, x)


@inline
def _exp(x: Vector) -> Vector:
    """Capped where its square is still finite. A step that goes so far is refused for its loss."""
    return exp2(if_less(x, 330.0, x, 330.0) * (1 / math.log(2)))


@inline
def _log1p(x: Vector) -> Vector:
    """For x from 0 to 1, by the series of 2·atanh(x / (2 + x))."""
    s = x / (x + 2.0)
    square, series = s * s, splat(0.0)
    for k in range(31, 0, -2):
        series = fma(series, square, 2.0 / k)
    return series * s


@inline
def _terms(loss: Loss, y: Vector, eta: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """Two terms whose sum is the loss, then the pull and the curvature."""
    if loss.kind == LOGISTIC:
        odds = _exp(0.0 - _abs(eta))
        likely = 1.0 / (odds + 1.0)
        unlikely, miss = odds * likely, if_less(eta, 0.0, y, y - 1.0)
        pull = if_less(eta, 0.0, miss - unlikely, miss + unlikely)
        return _log1p(odds), 0.0 - miss * eta, pull, likely * unlikely
    if loss.kind == HUBER:
        z = (y - eta) * (1 / loss.scale)
        size, limit = _abs(z), loss.shape
        pull = if_less(size, limit, z, if_less(z, 0.0, -limit, limit))
        curvature = if_less(size, limit, 1.0, _OUTLIER_CURVATURE * limit / size) / loss.scale
        return splat(loss.scale / 2), pull * (z - pull * 0.5) * loss.scale, pull, curvature
    low, high = 1 - loss.shape, 2 - loss.shape
    seen = y * _exp(eta * low) if low else y
    expected = _exp(eta * high) if high else splat(1.0)
    curvature = expected * high - seen * low
    if high < 0:  # Then the loss is not convex.
        curvature = if_less(curvature, expected * 0.25, expected * 0.25, curvature)
    first = seen * (-1 / low) if low else 0.0 - y * eta
    return first, expected * (1 / high) if high else eta, seen - expected, curvature


@helper
def _link(
    loss: Loss,
    targets: Targets,
    span: tuple[int, int],
    rows: tuple[Array, Array, Array],
    sums: Array,
) -> None:
    """From linear predictors, fill weighted pulls and curvatures, and add to the `sums`.

    The span is the first target and a count. The last two `rows` are padded to whole vectors.
    """
    (ys, weights, offsets), (start, count), (etas, pulls, curvatures) = targets, span, rows
    value = size = pulled = curved = pearson = splat(0.0)
    for i in range(0, count, LANES):
        left = count - i
        eta, weight = load_first(etas, i, left), load_first(_ONES, 0, left)
        if len(weights):
            weight = load_first(weights, start + i, left)
        if len(offsets):
            eta = eta + load_first(offsets, start + i, left)
        first, second, pull, curvature = _terms(loss, load_first(ys, start + i, left), eta)
        if loss.kind != HUBER:
            least = _abs(pull) * _LEAST_CURVATURE
            curvature = if_less(curvature, least, least, curvature)
        value = fma(first + second, weight, value)
        size = fma(_abs(first) + _abs(second), weight, size)
        pearson = fma(pull * weight, pull / curvature, pearson)
        pull, curvature = pull * weight, curvature * weight
        pulled, curved = pulled + pull, curved + curvature
        store(pulls, i, pull)
        store(curvatures, i, curvature)
    sums[LOSS] += total(value)
    sums[SIZE] += total(size)
    sums[PULL] += total(pulled)
    sums[CURVATURE] += total(curved)
    sums[PEARSON] += total(pearson)


@kernel
def link_rows(loss: Loss, targets: Targets, etas: Array, out: Array, sums: Array) -> None:
    """Fill two padded rows of `out` with pulls and curvatures. Each task has a row of `sums`."""
    ys, weights, offsets = targets
    for task in prange(len(sums)):
        first, last = share(out.shape[1] // LANES, signed(task), len(sums))
        start, stop = first * LANES, min(last * LANES, len(etas))
        rows = etas[start:], out[0, start:], out[1, start:]
        _link(loss, (ys, weights, offsets), (start, stop - start), rows, sums[task])


@helper
def _predict_along(X: Array, start: int, line: Array, etas: Array) -> None:
    """For a run of rows with adjacent columns, four at a time."""
    p = X.shape[1]
    for i in range(0, RUN, 4):
        a = b = c = d = splat(0.0)
        for j in range(0, p, LANES):
            coef, row, left = load_first(line, j, p - j), start + i, p - j
            a = fma(load_first(X, (row, j), left), coef, a)
            b = fma(load_first(X, (row + 1, j), left), coef, b)
            c = fma(load_first(X, (row + 2, j), left), coef, c)
            d = fma(load_first(X, (row + 3, j), left), coef, d)
        store_totals(etas, i, a, b, c, d)
    for i in range(0, RUN, LANES):
        store(etas, i, load(etas, i) + line[p])


@helper
def _correlate_along(X: Array, start: int, pulls: Array, sums: Array, ahead: int) -> None:
    """Add a run of rows times their pulls to padded sums, and fetch the rows so far `ahead`."""
    p = X.shape[1]
    for i in range(0, RUN, 4):
        a, b, c, d, row = pulls[i], pulls[i + 1], pulls[i + 2], pulls[i + 3], start + i
        for j in range(0, p, LANES):
            for k in range(4):
                prefetch(address_of(X, (row + ahead + k, j)))
            left = p - j
            low = fma(a, load_first(X, (row, j), left), b * load_first(X, (row + 1, j), left))
            high = fma(c, load_first(X, (row + 2, j), left), d * load_first(X, (row + 3, j), left))
            store(sums, j, load(sums, j) + (low + high))


@allocating
def _gradient_task(
    X: Array, loss: Loss, targets: Targets, lines: Array, span: tuple[int, int], out: Array
) -> None:
    (k, width), every = lines.shape, np.empty(0, np.int64)
    block, etas, sums = new_block(width, BLOCK), new_block(k + 1, BLOCK), out[:, -SUMS:]
    for i in range(block.shape[1]):
        block[width - 1, i] = 1.0
    done = span[0]
    # Adjacent columns need no copy, but a block's register tiles serve many lines better.
    while k < 3 and X.strides[1] == X.itemsize and done + RUN <= span[1]:
        for t in range(k):
            _predict_along(X, done, lines[t], etas[t])
            _link(loss, targets, (done, RUN), (etas[t], etas[t], etas[k]), sums[t])
            _correlate_along(X, done, etas[t], out[t], RUN * (t + 1))
        done += RUN
    for start in range(done, span[1], BLOCK):
        count = min(BLOCK, span[1] - start)
        fill_dense(X, every, start, count, block)
        mix_rows(lines, block, etas, count)
        for t in range(k):
            _link(loss, targets, (start, count), (etas[t], etas[t], etas[k]), sums[t])
        ahead = upcoming(X, start + count, BLOCK)
        add_products(etas, block, out, (0, k, width - 1, count), False, ahead)


@kernel
def sum_gradients(X: Borrowed, loss: Loss, targets: Targets, lines: Array, parts: Array) -> None:
    """For each line, add X's products with the pulls, and at the end of that row the sums.

    Each of `parts` takes a share of X's rows, and is padded for register tiles.
    """
    ys, weights, offsets = targets
    for task in prange(len(parts)):
        span = share(len(X), signed(task), len(parts))
        _gradient_task(X, loss, (ys, weights, offsets), lines, span, parts[task])


@kernel
def correlate_runs(X: Borrowed, pulls: Array, parts: Array) -> None:
    """Add pulls·X to padded `parts`, for X with adjacent columns and a whole number of runs."""
    for task in prange(len(parts)):
        first, last = share(len(X) // RUN, signed(task), len(parts))
        for start in range(first * RUN, last * RUN, RUN):
            _correlate_along(X, start, pulls[start:], parts[task], RUN)


@serial
def huber_scale(targets: Targets, etas: Array, epsilon: float, least: float) -> float:
    """The sigma that minimises Huber's objective, or `least` if that is more.

    It solves Σ weight·min(r²/σ², ε²) = Σ weight by Newton's method in 1/σ², which comes down on
    the root without passing it, and lands there once the outliers stop changing.
    """
    (ys, weights, _), variance = targets, math.inf
    while True:
        squares = spare = splat(0.0)
        for i in range(0, len(etas), LANES):
            left = len(etas) - i
            weight = load_first(weights, i, left) if len(weights) else load_first(_ONES, 0, left)
            miss = load_first(ys, i, left) - load_first(etas, i, left)
            square, cut = miss * miss, variance * epsilon**2
            squares = fma(if_less(cut, square, 0.0, square), weight, squares)
            spare = fma(if_less(cut, square, 1.0 - epsilon**2, 1.0), weight, spare)
        lower = total(squares) / total(spare) if total(spare) > 0 else 0.0
        if not least * least < lower < variance:
            return max(least, math.sqrt(min(lower, variance)))
        variance = lower
