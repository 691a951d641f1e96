"""Ridge at a run of nearby alphas, from the factor at their centre α₀.

S = (XᵀX + α₀M)⁻¹·α₀M has its eigenvalues in [0, 1], whatever the columns' scales. With r = α/α₀
and t = (1 - √r)/(1 + √r), the fit at α is (w₀ + 2·Σ tᵏ·Tₖ(2S - I)·w₀)/√r, by the generating
function of Chebyshev's polynomials. Each term costs one solve, which all the alphas share.
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.moments import MATRIX, accumulate_small
from fastreg.core.kernels.normal import EPS, factor_packed, factorise, intercept_of
from fastreg.core.kernels.storage import tiled
from fastreg.core.kernels.triangular import solve_both
from fastreg.data.designs import Design
from fastreg.jit.decorators import Array, Borrowed, helper, inline, serial
from fastreg.jit.simd import add_scaled, copy, fill

_FEWEST_SHARING = 24  # With fewer columns, a factor for each alpha is cheaper.


class Series(NamedTuple):
    packed: Array
    factor: Array
    ridge: Array  # α₀M, which the factor includes.
    space: Array  # Three rows, which carry the recurrence from one call to the next.


def plan_run(alphas: Array, first: int, p: int) -> tuple[int, float, int]:
    """For the run of falling alphas from `first`: its end, its centre and its number of terms."""
    stop, least = first + 1, alphas[first] / (101.0 if p >= _FEWEST_SHARING else 1.0)
    while stop < len(alphas) and alphas[stop] > least:
        stop += 1
    if alphas[stop - 1] == alphas[first]:
        return stop, alphas[first], 1
    root = (alphas[first] / alphas[stop - 1]) ** 0.25
    terms = math.log(EPS) / math.log(max((root - 1.0) / (root + 1.0), EPS))
    return stop, alphas[stop - 1] * root * root, 2 + int(terms)


_plan_run = inline(plan_run)


@helper
def _add_terms(
    series: Series, target: int, run: tuple[Array, float], span: tuple[int, int], fits: Array
) -> None:
    (packed, factor, ridge, space), (alphas, centre), p = series, run, len(series.ridge)
    for k in range(span[0], span[1]):
        term, last, older = space[k % 3], space[(k + 2) % 3], space[(k + 1) % 3]
        if k == 0:
            copy(term, packed[MATRIX + p + target], p)
        for j in range(p if k else 0):
            term[j] = ridge[j] * last[j]
        solve_both(factor, term, p)
        for j in range(p if k else 0):
            term[j] = (
                2.0 * term[j] - last[j] if k == 1 else 4.0 * term[j] - 2.0 * last[j] - older[j]
            )
        for a in range(len(alphas)):
            root = math.sqrt(alphas[a] / centre) if centre else 1.0
            add_scaled(
                fits[a], (2.0 * ((1.0 - root) / (1.0 + root)) ** k if k else 1.0) / root, term, p
            )
    for a in range(len(alphas)):
        fits[a, p] = intercept_of(packed, fits[a], p, target)


@serial
def add_terms(
    series: Series, target: int, run: tuple[Array, float], span: tuple[int, int], fits: Array
) -> None:
    """Add a span of terms to one target's fits, alphas × (columns + 1). A run is (alphas, α₀)."""
    _add_terms(series, target, run, span, fits)


@serial
def fit_small_path(
    X: Design, y: Borrowed, weights: Borrowed, centred: bool, alphas: Array, fits: Array
) -> float:
    """Fill zeroed fits, targets × alphas × (columns + 1), in one call. Return their condition."""
    k, p = len(fits), fits.shape[2] - 1
    packed, rows = np.zeros((MATRIX + tiled(p + k), tiled(p + k))), np.empty((p + 4, p))
    if not accumulate_small((X, y, weights), centred, packed):
        return math.inf
    series, first, growth = Series(packed, rows[:p], rows[p], rows[p + 1 :]), 0, 1.0
    while first < len(alphas):
        stop, centre, terms = _plan_run(alphas, first, p)
        fill(series.ridge, centre, p)
        if stop == len(alphas):  # More ridge can only lower the condition.
            growth = factorise(packed, series.ridge, series.factor, series.space)[0]
            growth *= centre / alphas[-1] if centre else 1.0
        elif factor_packed(packed, series.ridge, series.factor, series.space[0]) < 0:
            return math.inf
        for t in range(k):
            _add_terms(series, t, (alphas[first:stop], centre), (0, terms), fits[t, first:stop])
        first = stop
    return growth
