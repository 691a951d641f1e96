"""Ridge's exact leave-one-out residuals: from a factor for each alpha, or one spectrum for all."""

import functools
from typing import NamedTuple

import numpy as np

from fastreg.core.cholesky import FEW_COLUMNS, cholesky, factor_matrix
from fastreg.core.columns import predict
from fastreg.core.kernels.scores import ROWS
from fastreg.core.kernels.triangular import solve_rows
from fastreg.core.moments import CrossProducts, cross_products_of
from fastreg.core.scores import sum_over_rows
from fastreg.data.arrays import Data
from fastreg.data.designs import row_range
from fastreg.feedback import Advance
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.wide import Wide
from fastreg.models.ridge import thin
from fastreg.models.ridge.kernels.leverage import (
    LEAST_FREEDOM,
    Factors,
    Shrinkage,
    invert_diagonal,
    solve_each,
)
from fastreg.models.ridge.path import fit_path
from fastreg.models.ridge.spectrum import Spectrum, for_scores, of_cross, of_factor, of_wide

# Factors cost more for each alpha. But they are blind to scale, where a spectrum would need QR.
_FEW_ALPHAS, _FEW_WIDE_ALPHAS, _MOST_FACTORED_ALPHAS = 4, 8, 24
_MOST_REFITS = 32  # Rows that are really left out.
_MOST_FACTORED_ELEMENTS = 2**28


class LeftOut(NamedTuple):
    """Each field has axes of targets and alphas first."""

    squares: Array  # The weighted sums of squared residuals.
    residuals: Array  # Times √weight, along a last axis of rows, which is empty unless kept.
    coefs: Array
    intercepts: Array


class _Job(NamedTuple):
    alphas: Array
    kept: Array  # Room for `LeftOut.residuals`.
    advance: Advance
    least_freedom: float = LEAST_FREEDOM


def _by_factors(
    data: Data, moments: CrossProducts, objective: Objective, job: _Job, by_inverses: bool
) -> LeftOut | None:
    packed, p, k, (alphas, kept, advance, _) = moments.packed, moments.p, moments.k, job
    count, most, objective = len(alphas), for_scores(alphas).tall, objective.scaled_by(moments)
    model = Factors(
        packed, np.empty((count, p, p)), np.empty((count, k, p)), objective.centred, kept
    )
    if p > FEW_COLUMNS:
        for a, alpha in enumerate(alphas):
            ridge = objective._replace(alpha=alpha).ridge(p)
            model.factors[a], condition, _ = cholesky(moments, ridge)
            if condition > most:
                return None
        alphas = alphas[:0]
    fits, metric = np.empty((k, count, p + 1)), objective.metric
    if solve_each(model, alphas, alphas[:0] if metric is None else metric, fits) > most:
        return None
    if by_inverses:
        squares = thin.sum_by_inverses(data, moments, model, fits)
        advance(len(data.y))
    else:
        row_work = count * (p + 8) * (p / 2 + k + 8)
        squares = sum_over_rows(data, model, (k, count), row_work, advance)
    return LeftOut(squares, kept, fits[:, :, :p], fits[:, :, p])


def _inverse_diagonal(factor: Array) -> Array:
    n = len(factor)
    diagonal = np.zeros(n)
    for span in threads.spans(-(-n // ROWS), ROWS * n * n / 2):
        invert_diagonal.sized(n**3 / 6)(factor, (span.start, span.stop), diagonal)
    return diagonal


def _by_row_factors(data: Data, objective: Objective, alphas: Array, kept: Array) -> LeftOut | None:
    """For wide X. With G = Z·Zᵀ + αI, the residuals are G⁻¹·y over the diagonal of G⁻¹."""
    if (wide := Wide.of(data, objective.centred, objective.metric)) is None:
        return None
    (y_means, targets), gram = wide.targets(), wide.row_products(1.0)
    null = wide.roots * (objective.centred / np.linalg.norm(wide.roots))
    squares, duals, residuals = gram.diagonal().copy(), [], []
    for alpha in alphas:
        np.fill_diagonal(gram, squares + alpha)
        factor, condition, _ = factor_matrix(gram)
        if not condition <= for_scores(alphas).wide:
            return None
        solved, whole = np.vstack([targets, null]), _inverse_diagonal(factor)
        solve_rows(factor, solved)
        freedom = whole - null * solved[-1]  # The intercept fits the null vector in full.
        if not (condition * whole < 2 * for_scores(alphas).wide * freedom).all():
            return None
        duals.append(solved[:-1])
        residuals.append(solved[:-1] / freedom)
    errors = np.stack(residuals, axis=1)
    if kept.size:
        kept[:] = 0.0
        kept[:, :, wide.rows] = errors
    coefs = wide.slopes(np.stack(duals, axis=1).reshape(-1, len(null))).reshape(
        *errors.shape[:2], -1
    )
    intercepts = y_means[:, None] - wide.at_means(coefs)
    return LeftOut(np.square(errors).sum(axis=2), kept, coefs, intercepts)


def _by_spectrum(
    data: Data, spectrum: Spectrum, centred: bool, job: _Job, is_thin: bool = False
) -> LeftOut:
    (alphas, kept, advance, least), weights = job, data.weights
    (n, k), rank = data.y.shape, len(spectrum.singular)
    weight, count = (float(weights.sum()), np.count_nonzero(weights)) if len(weights) else (n, n)
    given_up = np.ones((len(alphas) + 1, rank))
    given_up[:-1] = spectrum.shrinkage(alphas)
    shortfalls = np.ascontiguousarray(given_up * spectrum.targets[:, None])
    centres, whitening = spectrum.centres, spectrum.scores
    if centres is None:
        data, centres, whitening = data._replace(X=whitening), np.empty((0, 0)), np.empty((0, 0))
    interpolates = bool(rank + centred == count)
    # Then no freedom is found by subtracting from 1, and only its largest term sets the rounding.
    floors = given_up[:-1].max(axis=1, initial=0.0) if interpolates else np.ones(len(alphas))
    base = centred / weight, interpolates, bool(spectrum.shift), least * floors
    model = Shrinkage(centres, spectrum.means[-k:], whitening, given_up, shortfalls, *base, kept)
    row_work = (rank + 8) * (data.shape[1] + (k + 1) * (len(alphas) + 8))
    with threads.beside_blas():
        if is_thin:
            squares = thin.sum_by_spectrum(data, model, advance)
        else:
            squares = sum_over_rows(data, model, kept.shape[:2], row_work, advance)
    return LeftOut(squares, kept, *spectrum.path(alphas))


def _with_refits(
    data: Data, objective: Objective, spectrum: Spectrum, job: _Job, is_thin: bool = False
) -> LeftOut:
    """`_by_spectrum`, really leaving out each row whose leverage is too near 1 to subtract."""
    run = functools.partial(_by_spectrum, data, spectrum, objective.centred, is_thin=is_thin)
    if (found := run(job)).squares.sum() >= 0:
        return found
    residuals = run(_Job(job.alphas, np.empty((*job.kept.shape[:2], len(data.y))), bool)).residuals
    rows = np.flatnonzero(np.isnan(residuals).any(axis=(0, 1)))
    if len(rows) > _MOST_REFITS:  # So many are rows that least squares fits exactly.
        return run(job._replace(advance=bool, least_freedom=0.0))
    objective, falling = objective.scaled_for(data), np.argsort(-job.alphas)
    weights = data.weights if len(data.weights) else np.ones(len(data.y))
    for i in rows.tolist():
        others = data._replace(weights=weights * (np.arange(len(weights)) != i))
        _, coefs, intercepts = fit_path(others, objective, job.alphas[falling])
        flat = np.ascontiguousarray(coefs.reshape(-1, data.shape[1]))
        fitted = predict(row_range(data.X, slice(i, i + 1)), flat, intercepts.flatten())
        errors = data.y[i, :, None] - fitted.reshape(intercepts.shape)
        residuals[:, falling, i] = errors * weights[i] ** 0.5
    kept = residuals if job.kept.size else job.kept
    return found._replace(squares=np.square(residuals).sum(axis=2), residuals=kept)


def _leave_wide_out(data: Data, objective: Objective, job: _Job) -> LeftOut:
    alphas, kept, advance, _ = job
    objective = objective.scaled_for(data)
    is_few = len(alphas) <= _FEW_WIDE_ALPHAS
    if is_few and (found := _by_row_factors(data, objective, alphas, kept)):
        advance(len(data.y))
        return found
    return _with_refits(data, objective, of_wide(data, objective, for_scores(alphas)), job)


def leave_one_out(
    data: Data, objective: Objective, alphas: Array, keep: bool, advance: Advance = bool
) -> LeftOut:
    (n, p), count, centred = data.shape, len(alphas), objective.centred
    job = _Job(alphas, np.empty((data.y.shape[1], count, n * keep)), advance)
    if p > n:
        return _leave_wide_out(data, objective, job)
    moments = cross_products_of(data, centred)
    is_thin, found = thin.is_thin_sparse(data, moments), None
    may_factor = count <= _MOST_FACTORED_ALPHAS and count * p * p <= _MOST_FACTORED_ELEMENTS
    may_factor &= moments.is_square
    by_inverses = is_thin and thin.suits_inverses(data.X, moments)
    factors_first = may_factor and count <= _FEW_ALPHAS and (by_inverses or not is_thin)
    if not factors_first and (spectrum := of_cross(moments, objective, for_scores(alphas))):
        found = _by_spectrum(data, spectrum, centred, job, is_thin)
    elif may_factor:
        found = _by_factors(data, moments, objective, job, by_inverses)
    if found and found.squares.sum() >= 0:  # A row of leverage near 1 makes them NaN.
        return found
    return _with_refits(data, objective, of_factor(data, moments, objective), job, is_thin)
