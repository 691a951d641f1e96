"""Ridge's exact leave-one-out residuals, with no fit for each row."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from fastreg.core.cholesky import factor_matrix
from fastreg.core.columns import is_far, predict
from fastreg.core.scores import sum_over_rows
from fastreg.data.arrays import Data, as_scipy
from fastreg.data.designs import Compressed, row_range
from fastreg.feedback import Advance
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.wide import Wide
from fastreg.models.ridge.kernels.leverage import LEAST_FREEDOM, Shrinkage
from fastreg.models.ridge.path import fit_for_scores
from fastreg.models.ridge.routes import Problem, Route, Task
from fastreg.models.ridge.spectrum import Fits, Spectrum

_MOST_REFITS = 32  # Of rows whose leverage is too near 1 to subtract from it.
_NOTHING = np.empty((0, 0))


class LeftOut(NamedTuple):
    squares: Array  # The weighted sums of squared residuals, targets × alphas.
    residuals: Array  # Times √weight, along a further axis of rows, which is empty unless kept.
    fits: Callable[[Array], Fits]  # To all the rows, as `Spectrum.fits`.
    spectrum: Spectrum | None = None


def _by_row_factors(wide: Wide, alphas: Array, most: float, kept: Array) -> LeftOut | None:
    """With G = Z·Zᵀ + αI, the residuals are G⁻¹·y over the diagonal of G⁻¹."""
    (y_means, targets), gram = wide.targets(), wide.row_products(1.0)
    null = wide.roots * (wide.centred / np.linalg.norm(wide.roots))
    squares, duals = gram.diagonal().copy(), np.empty((len(targets), len(alphas), len(null)))
    freedom = np.empty(duals.shape[1:])
    for a, alpha in enumerate(alphas):
        np.fill_diagonal(gram, squares + alpha)
        if (factor := factor_matrix(gram)).condition > most:
            return None
        solved = factor.solve(np.vstack([targets, null]))
        inverse = scipy.linalg.lapack.dtrtri(factor.lower.T, overwrite_c=True)[0]
        diagonal = np.einsum("ij,ij->i", inverse, inverse)
        # The intercept fits the null vector in full.
        duals[:, a], freedom[a] = solved[:-1], diagonal - null * solved[-1]
        if not (factor.condition * diagonal < 2 * most * freedom[a]).all():
            return None
    residuals = duals / freedom
    if kept.size:
        kept[:, :, wide.rows] = residuals

    def fits(chosen: Array) -> Fits:
        places = (chosen[..., None] == alphas).argmax(axis=-1)
        own = duals[np.arange(len(duals))[:, None], places]
        coefs = wide.slopes(own.reshape(-1, len(null))).reshape(*own.shape[:2], -1)
        return Fits(coefs, y_means[:, None] - wide.at_means(coefs))

    return LeftOut(np.vecdot(residuals, residuals), kept, fits)


def _is_thin(problem: Problem) -> bool:
    """Whether sparse rows are so short that they are best multiplied as they are, then centred."""
    X, moments = problem.data.X, problem.moments
    if type(X) is not Compressed or moments is None:
        return False
    far = is_far(moments.means, moments.squares, moments.weight)[: moments.p]
    return moments.p > 100 and len(X.values) < X.n_rows * moments.p / 20 and not far.any()


def _sum_thin_rows(data: Data, model: Shrinkage, advance: Advance) -> Array:
    """As `sum_over_rows`, with the scores from a sparse product."""
    (n, p), X, directions = data.shape, as_scipy(data.X, "csr"), model.whitening.T.copy()
    centre, rank = model.centres[:, :p].sum(axis=0) @ directions, len(model.values)
    sums, step = np.zeros(model.kept.shape[:2]), 2**20 // max(rank, 1) + 1
    for span in (slice(start, start + step) for start in range(0, n, step)):
        part = Data(X[span] @ directions, data.y[span], data.weights[span], None)
        part.X[:] -= centre
        if len(part.weights):
            part.X[:] *= np.sqrt(part.weights)[:, None]
        own = model._replace(centres=_NOTHING, whitening=_NOTHING, doubtful=model.doubtful[span])
        own = own._replace(kept=model.kept[:, :, span].copy())
        sums += sum_over_rows(part, own, sums.shape, 2.0 * rank * (sums.size + 8), advance)
        model.kept[:, :, span] = own.kept
    return sums


def _sum_rows(problem: Problem, spectrum: Spectrum, model: Shrinkage, advance: Advance) -> Array:
    data, (k, count, _) = problem.data, model.kept.shape
    if spectrum.centres is None:
        data = data._replace(X=spectrum.scores)
    else:
        model = model._replace(centres=spectrum.centres, whitening=spectrum.scores)
    row_work = (len(spectrum.values) + 8) * (model.whitening.shape[1] + (k + 1) * (count + 8))
    with threads.beside_blas():
        if _is_thin(problem):
            return _sum_thin_rows(data, model, advance)
        return sum_over_rows(data, model, (k, count), row_work, advance)


def _refit_without(problem: Problem, row: int, alphas: Array) -> Array:
    """The row's residuals times √weight, targets × alphas, from a fit that gives it no weight."""
    data = problem.data
    weights = data.weights.copy() if len(data.weights) else np.ones(len(data.y))
    root, weights[row] = math.sqrt(weights[row]), 0.0
    others = Problem(data._replace(weights=weights), problem.objective, Task.FOLD, problem.alphas)
    coefs, intercepts = fit_for_scores(others, alphas.min())(alphas)
    lines = np.ascontiguousarray(coefs.reshape(-1, data.shape[1]))
    fitted = predict(row_range(data.X, slice(row, row + 1)), lines, intercepts.flatten())
    return root * (data.y[row, :, None] - fitted.reshape(intercepts.shape))


def _by_spectrum(
    problem: Problem, spectrum: Spectrum, alphas: Array, kept: Array, advance: Advance
) -> LeftOut | None:
    (n, k), weights, centred = problem.data.y.shape, problem.data.weights, problem.objective.centred
    weight, rows = (float(weights.sum()), np.count_nonzero(weights)) if len(weights) else (n, n)
    model = Shrinkage(
        centres=_NOTHING,
        whitening=_NOTHING,
        y_means=spectrum.means[-k:],
        values=spectrum.values,
        targets=spectrum.targets,
        alphas=alphas - spectrum.shift,
        intercept_leverage=centred / weight,
        interpolates=bool(len(spectrum.values) + centred == rows and not spectrum.shift),
        least_freedom=LEAST_FREEDOM / math.sqrt(problem.tolerance.slack),
        doubtful=np.empty(n, bool),
        kept=kept,
    )
    squares = _sum_rows(problem, spectrum, model, advance)
    if np.count_nonzero(model.doubtful) > _MOST_REFITS:
        if problem.route is not Route.SVD:
            return None
        # So many are no outliers, but rows that least squares fits exactly.
        squares = _sum_rows(problem, spectrum, model._replace(least_freedom=0.0), bool)
    for row in model.doubtful.nonzero()[0].tolist():
        residuals = _refit_without(problem, row, alphas)
        squares += residuals**2
        kept[:, :, row : row + 1] = residuals[:, :, None]
    return LeftOut(squares, kept, spectrum.fits, spectrum)


def _by_levels(problem: Problem, alphas: Array, kept: Array, advance: Advance) -> LeftOut | None:
    (n, k), path = problem.data.y.shape, problem.levels
    squares, own = np.empty((k, len(alphas))), np.zeros((k, kept.shape[2]))
    for done, a in enumerate(np.argsort(alphas).tolist()):
        doubtful, alpha = np.zeros(n, bool), alphas[a : a + 1]
        squares[:, a] = path.left_out(alpha.item(), doubtful, own)
        rows = doubtful.nonzero()[0].tolist()
        if len(rows) <= _MOST_REFITS:
            for row in rows:
                residuals = _refit_without(problem, row, alpha)
                squares[:, a] += residuals[:, 0] ** 2
                own[:, row : row + 1] = residuals
        elif problem.alphas is None:
            squares[:, a] = np.inf  # The default grid has gone lower than it needed to.
        elif len(problem.routes) > 1:
            return None
        else:
            raise ValueError(
                f"alpha={alpha.item():g} is too small for leave-one-out, since it all but fits "
                f"{len(rows):,} rows exactly: leave it out of alphas, or use cv=5"
            )
        kept[:, a] = own
        advance(n * (done + 1) // len(alphas) - n * done // len(alphas))
    return LeftOut(squares, kept, path.fits)


def leave_one_out(problem: Problem, alphas: Array, keep: bool, advance: Advance = bool) -> LeftOut:
    """`keep` asks for each row's residuals."""
    n, k = problem.data.y.shape
    kept = np.zeros((k, len(alphas), n * keep))

    def attempt() -> LeftOut | None:
        if problem.route is Route.LEVELS:
            return _by_levels(problem, alphas, kept, advance)
        if problem.route is not Route.ROW_FACTORS:
            spectrum = problem.spectrum(alphas.item(alphas.argmin()))
            return spectrum and _by_spectrum(problem, spectrum, alphas, kept, advance)
        with threads.beside_blas():
            most = problem.tolerance.wide
            found = problem.wide and _by_row_factors(problem.wide, alphas, most, kept)
        advance(n if found else 0)
        return found

    return problem.first_accurate(attempt)
