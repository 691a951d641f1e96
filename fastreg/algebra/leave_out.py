"""Ridge's exact leave-one-out residuals: from a factor for each alpha, or one spectrum for all."""

from typing import NamedTuple

import numpy as np

from fastreg.algebra.columns import describe
from fastreg.algebra.factors import LAPACK_COLUMNS
from fastreg.algebra.least_squares import Objective
from fastreg.algebra.moments import Moments, summarise
from fastreg.algebra.spectrum import Spectrum, factor_each, for_scores, of_cross, of_factor, of_wide
from fastreg.feedback import Advance
from fastreg.inputs import Data, as_scipy
from fastreg.kernels import threads
from fastreg.kernels.jit import Array
from fastreg.kernels.leverage import Factors, Shrinkage, add_left_out
from fastreg.kernels.storage import Compressed

# Factors cost more for each alpha. But they are blind to scale, where a spectrum would need QR.
_FEW_ALPHAS, _MOST_FACTORED_ALPHAS = 4, 24
_MOST_FACTORED_ELEMENTS = 2**28


class LeftOut(NamedTuple):
    """Each field has axes of targets and alphas first."""

    squares: Array  # The weighted sums of squared residuals.
    residuals: Array  # Times √weight, along a last axis of rows, which is empty unless kept.
    coefs: Array
    intercepts: Array


def _over_rows(
    data: Data, model: Shrinkage | Factors, row_work: float, kept: Array, advance: Advance
) -> Array:
    n, sums = len(data.y), np.zeros(kept.shape[:2])
    for span in threads.spans(n, row_work):
        work = row_work * (span.stop - span.start)
        parts = np.zeros((threads.task_count(work, n // 64), *sums.shape))
        add_left_out.sized(work)(data.X, data[1:3], model, (span.start, span.stop), parts, kept)
        sums += parts.sum(axis=0) if len(parts) > 1 else parts[0]
        advance(span.stop - span.start)
    return sums


def _by_factors(
    data: Data, moments: Moments, objective: Objective, alphas: Array, kept: Array, advance: Advance
) -> LeftOut | None:
    if not (found := factor_each(moments, objective, alphas, for_scores(alphas).tall)):
        return None
    (model, fits), (p, k), count = found, moments[1:3], len(alphas)
    row_work = count * (p + 8) * (p / 2 + k + 8)
    squares = _over_rows(data, model, row_work, kept, advance)
    return LeftOut(squares, kept, fits[:, :, :p], fits[:, :, p])


def _is_thin(data: Data) -> bool:
    """Whether sparse rows can be multiplied as they are, and centred afterwards."""
    n, p = data.shape
    is_sparse = type(data.X) is Compressed and p > 100 and len(data.X.values) < n * p / 20
    return is_sparse and not describe(data, True).far().any()


def _over_sparse_rows(data: Data, model: Shrinkage, kept: Array, advance: Advance) -> Array:
    (n, p), X, directions = data.shape, as_scipy(data.X, "csr"), model.whitening.T.copy()
    centre, rank = model.centres[:, :p].sum(axis=0) @ directions, len(model.whitening)
    model = model._replace(centres=np.empty((0, 0)), whitening=np.empty((0, 0)))
    sums, step = np.zeros(kept.shape[:2]), 2**20 // max(rank, 1) + 1
    for span in (slice(start, start + step) for start in range(0, n, step)):
        scores, weights = X[span] @ directions - centre, data.weights[span]
        scores *= np.sqrt(weights)[:, None] if len(weights) else 1.0
        part, own = Data(scores, data.y[span], weights, None), kept[:, :, span].copy()
        sums += _over_rows(part, model, 20.0 * rank, own, advance)
        kept[:, :, span] = own
    return sums


def _by_spectrum(
    data: Data, spectrum: Spectrum, centred: bool, alphas: Array, kept: Array, advance: Advance
) -> LeftOut:
    weights, (n, k), rank = data.weights, data.y.shape, len(spectrum.singular)
    weight, count = (float(weights.sum()), np.count_nonzero(weights)) if len(weights) else (n, n)
    given_up = np.ones((len(alphas) + 1, rank))
    given_up[:-1] = spectrum.shrinkage(alphas)
    shortfalls = np.ascontiguousarray(given_up * spectrum.targets[:, None])
    centres, whitening = spectrum.centres, spectrum.scores
    if centres is None:
        data, centres, whitening = data._replace(X=whitening), np.empty((0, 0)), np.empty((0, 0))
    base = centred / weight, bool(rank + centred == count), bool(spectrum.shift)
    model = Shrinkage(centres, spectrum.means[-k:], whitening, given_up, shortfalls, *base)
    row_work = (rank + 8) * (data.shape[1] + (k + 1) * (len(alphas) + 8))
    with threads.beside_blas():
        if _is_thin(data):
            squares = _over_sparse_rows(data, model, kept, advance)
        else:
            squares = _over_rows(data, model, row_work, kept, advance)
    return LeftOut(squares, kept, *spectrum.path(alphas))


def leave_one_out(
    data: Data, objective: Objective, alphas: Array, keep: bool, advance: Advance = bool
) -> LeftOut:
    (n, p), count, tolerance = data.shape, len(alphas), for_scores(alphas)
    job = alphas, np.empty((data.y.shape[1], count, n * keep)), advance
    if p > n:
        return _by_spectrum(data, of_wide(data, objective, tolerance), objective.centred, *job)
    moments = summarise(data, objective.centred)
    factors_first = count <= _FEW_ALPHAS and p < LAPACK_COLUMNS and not _is_thin(data)
    spectrum = None if factors_first else of_cross(moments, objective, tolerance)
    may_factor = count <= _MOST_FACTORED_ALPHAS and count * p * p <= _MOST_FACTORED_ELEMENTS
    if spectrum:
        found: LeftOut | None = _by_spectrum(data, spectrum, objective.centred, *job)
    else:
        found = _by_factors(data, moments, objective, *job) if may_factor else None
    if found and found.squares.sum() >= 0:  # A row of leverage near 1 makes them NaN.
        return found
    return _by_spectrum(data, of_factor(data, moments, objective), objective.centred, *job)
