"""Ridge at several alphas, from a Cholesky factor for each."""

import math
from typing import NamedTuple

import numpy as np

from fastreg.kernels.jit import Array, Borrowed, allocating, serial
from fastreg.kernels.moments import MATRIX, summarise_small
from fastreg.kernels.normal import factor_summary, factorise, intercept_of
from fastreg.kernels.simd import copy
from fastreg.kernels.storage import Design, tiled
from fastreg.kernels.triangular import solve_lower, solve_upper


class Factors(NamedTuple):
    summary: Array
    factors: Array  # L, for each alpha.
    projections: Array  # L⁻¹·Xᵀy, alphas × targets × columns.
    centred: bool
    kept: Array  # For `leverage`.


@allocating
def _solve_each(F: Factors, alphas: Array, scales: Array, fits: Array) -> float:
    p, worst, least = F.factors.shape[1], 0.0, math.inf
    scratch = np.empty((3, p))
    for a in range(len(alphas) - 1, -1, -1):
        for j in range(p):
            scratch[2, j] = alphas[a] * (scales[j] * scales[j] if len(scales) else 1.0)
        if alphas[a] < least:  # More ridge can only lower the inflation.
            worst, least = factorise(F.summary, scratch[2], F.factors[a], scratch)[0], alphas[a]
        elif factor_summary(F.summary, scratch[2], F.factors[a], scratch[0]) < 0:
            return math.inf
    for a in range(len(F.factors)):
        for t in range(len(fits)):
            projection, fit = F.projections[a, t], fits[t, a]
            copy(projection, F.summary[MATRIX + p + t], p)
            solve_lower(F.factors[a], projection, p)
            copy(fit, projection, p)
            solve_upper(F.factors[a], fit, p)
            fit[p] = intercept_of(F.summary, fit, p, t)
    return worst


@serial
def solve_each(F: Factors, alphas: Array, scales: Array, fits: Array) -> float:
    """Fill the projections, and the fits: targets × alphas × (columns + 1).

    Unless `alphas` is empty, fill the factors first, and return their worst inflation. `scales` is
    the penalty's metric, or empty.
    """
    return _solve_each(F, alphas, scales, fits)


@serial
def fit_small_path(
    X: Design, y: Borrowed, weights: Borrowed, centred: bool, alphas: Array, fits: Array
) -> float:
    """`solve_each` from the rows, in one call. Data out of range has an infinite inflation."""
    k, count, p = len(fits), len(alphas), fits.shape[2] - 1
    summary = np.zeros((MATRIX + tiled(p + k), tiled(p + k)))
    if not summarise_small((X, y, weights), centred, summary):
        return math.inf
    model = Factors(summary, np.empty((count, p, p)), np.empty((count, k, p)), centred, fits)
    return _solve_each(model, alphas, alphas[:0], fits)
