"""Ridge's exact leave-one-out residuals: from a factor for each alpha, or one spectrum for all."""

from typing import Any, NamedTuple

import numpy as np

from fastreg.algebra.least_squares import Objective
from fastreg.algebra.moments import Moments, summarise
from fastreg.algebra.spectrum import Spectrum, of_cross, of_factor, of_wide
from fastreg.feedback import Advance
from fastreg.inputs import Data
from fastreg.kernels import leverage, threads
from fastreg.kernels.jit import Array
from fastreg.kernels.leverage import Factors, Shrinkage

_MOST_INFLATION = 1e6  # So the coefficients keep ten digits.
# Factors cost more for each alpha. But they are blind to scale, where a spectrum would need QR.
_FEW_ALPHAS, _MOST_FACTORED_ALPHAS = 4, 24


class LeftOut(NamedTuple):
    """Each field has axes of targets and alphas first."""

    squares: Array  # The weighted sums of squared residuals.
    residuals: Array  # Times √weight, along a last axis of rows, which is empty unless kept.
    coefs: Array
    intercepts: Array


def _over_rows(
    kernel: Any, data: Data, model: Any, row_work: float, kept: Array, advance: Advance
) -> Array:
    n, sums = len(data.y), np.zeros(kept.shape[:2])
    for span in threads.spans(n, row_work):
        work = row_work * (span.stop - span.start)
        parts = np.zeros((threads.task_count(work, n // 64), *sums.shape))
        kernel.sized(work)(data.X, data[1:3], model, (span.start, span.stop), parts, kept)
        sums += parts.sum(axis=0) if len(parts) > 1 else parts[0]
        advance(span.stop - span.start)
    return sums


def _by_factors(
    data: Data, moments: Moments, objective: Objective, alphas: Array, kept: Array, advance: Advance
) -> LeftOut | None:
    (p, k), count = moments[1:3], len(alphas)
    if count * p**3 > 3 * threads.CALL_WORK:
        return None
    metric = objective.scaled_by(moments).metric
    ridges = np.multiply.outer(alphas, np.ones(p) if metric is None else metric**2)
    model = Factors(
        moments.summary, np.zeros((count, p, p)), np.empty((count, k, p)), objective.centred
    )
    fits, inflations = np.empty((k, count, p + 1)), np.empty(count)
    leverage.factorise_each.sized(count * p**3 / 2)(model, ridges, fits, inflations)
    if max(inflations.tolist()) > _MOST_INFLATION:
        return None
    row_work = count * (p + 8) * (p / 2 + k + 8)
    squares = _over_rows(leverage.add_factored, data, model, row_work, kept, advance)
    # A row of leverage near 1 makes the sums NaN, since its residual would lose too many digits.
    return LeftOut(squares, kept, fits[:, :, :p], fits[:, :, p]) if squares.sum() >= 0 else None


def _by_spectrum(
    data: Data, spectrum: Spectrum, centred: bool, alphas: Array, kept: Array, advance: Advance
) -> LeftOut:
    weights, (n, k), rank = data.weights, data.y.shape, len(spectrum.singular)
    weight, count = (float(weights.sum()), np.count_nonzero(weights)) if len(weights) else (n, n)
    given_up = np.ones((len(alphas) + 1, rank))
    given_up[:-1] = alphas[:, None] / (spectrum.singular**2 + alphas[:, None])
    shortfalls = np.ascontiguousarray(given_up * spectrum.targets[:, None])
    centres, whitening = spectrum.centres, spectrum.scores
    if centres is None:
        data, centres, whitening = data._replace(X=whitening), np.empty((0, 0)), np.empty((0, 0))
    saturated = bool(rank + centred == count)
    model = Shrinkage(
        centres, spectrum.means[-k:], whitening, given_up, shortfalls, centred / weight, saturated
    )
    row_work = (rank + 8) * (data.shape[1] + (k + 1) * (len(alphas) + 8))
    with threads.beside_blas():
        squares = _over_rows(leverage.add_shrunk, data, model, row_work, kept, advance)
    return LeftOut(squares, kept, *spectrum.path(alphas))


def leave_one_out(
    data: Data, objective: Objective, alphas: Array, keep: bool, advance: Advance = bool
) -> LeftOut:
    (n, p), count = data.shape, len(alphas)
    kept = np.empty((data.y.shape[1], count, n * keep))
    if p > n:
        spectrum = of_wide(data, objective, _MOST_INFLATION)
    else:
        moments = summarise(data, objective.centred)

        def factored() -> LeftOut | None:
            return _by_factors(data, moments, objective, alphas, kept, advance)

        if count <= _FEW_ALPHAS and (found := factored()):
            return found
        quick = of_cross(moments, objective, _MOST_INFLATION)
        if not quick and _FEW_ALPHAS < count <= _MOST_FACTORED_ALPHAS and (found := factored()):
            return found
        spectrum = quick or of_factor(data, moments, objective)
    return _by_spectrum(data, spectrum, objective.centred, alphas, kept, advance)
