"""Ridge's coefficients at many alphas."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np
import scipy

from fastreg.core.cholesky import cholesky
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.normal import EPS, ONE_PASS, REFINABLE, REUSABLE
from fastreg.core.moments import CrossProducts
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.dependence import find_dependence
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve
from fastreg.models.ridge.kernels.series import Series, add_terms
from fastreg.models.ridge.routes import Problem, Route
from fastreg.models.ridge.spectrum import Fits, Pencil

Grid = Array | Callable[[Array], Array]
"""Falling alphas, or a function that gives them from the least and greatest eigenvalues."""

_WIDEST_RUN = 101.0  # The ratio of the alphas that share a factor.


def _runs(alphas: Array) -> Iterator[slice]:
    """Cut falling alphas into runs that can share a factor."""
    start = 0
    while start < len(alphas):
        stop = start + int(np.count_nonzero(alphas[start:] >= alphas[start] / _WIDEST_RUN))
        yield slice(start, stop)
        start = stop


def _sum_series(moments: CrossProducts, objective: Objective, alphas: Array) -> tuple[Array, float]:
    """The coefficients, and the worst condition on the way to them."""
    p, coefs, worst = moments.p, np.zeros((moments.k, len(alphas), moments.p)), 0.0
    for run in _runs(alphas):
        high, low = alphas.item(run.start), alphas.item(run.stop - 1)
        reach = math.sqrt(high / low) if low else 1.0  # From the run's centre to either end.
        ridge = objective._replace(alpha=low * reach).ridge(p)
        factor = cholesky(moments, ridge)
        if (worst := max(worst, factor.condition * reach)) > REFINABLE:
            break
        decay = max((reach**0.5 - 1) / (reach**0.5 + 1), EPS)
        terms = 1 + math.ceil(math.log(EPS) / math.log(decay)) if high > low else 1
        roots = np.sqrt(alphas[run] / (low * reach)) if low else np.ones(run.stop - run.start)
        series = Series(factor.lower, ridge, roots, np.empty((3, p)))
        for t, span in itertools.product(range(moments.k), threads.spans(terms, 5 * p * p)):
            add_terms(series, moments.products[p + t, :p], (span.start, span.stop), coefs[t, run])
    return coefs, worst


def _is_as_good_as_qr(moments: CrossProducts, coefs: Array, condition: float) -> bool:
    """QR's error also grows with the condition, in proportion to the size of the residual."""
    p = moments.p
    explained = np.vecdot(coefs[:, -1], moments.products[p:, :p])
    is_noisy = bool((explained < 0.99 * moments.squares[p:]).all())
    return condition <= (REUSABLE if is_noisy else ONE_PASS)


def _extreme_eigenvalues(pencil: Pencil) -> Array:
    """Only the greatest eigenvalue of a problem is accurate, so the least is its inverse's."""
    inverse = scipy.linalg.eigvalsh(pencil.penalty, pencil.gram)[-1]
    return np.array([1 / inverse, scipy.linalg.eigvalsh(pencil.gram, pencil.penalty)[-1]])


def _by_series(problem: Problem, moments: CrossProducts, grid: Grid) -> tuple[Array, Fits] | None:
    objective, found = problem.objective, None
    if callable(grid):
        if (
            not (found := find_dependence(problem.data, moments, objective.metric))
            or not found.rank
        ):
            return None
        grid = grid(_extreme_eigenvalues(Pencil.of(moments, objective, found)))
    coefs, condition = _sum_series(moments, objective, grid)
    if condition > REFINABLE:
        return None
    if not _is_as_good_as_qr(moments, coefs, condition):
        found = found or find_dependence(problem.data, moments, objective.metric)
        if not found or not _is_as_good_as_qr(moments, coefs, found.condition):
            return None
        # The rest of the error lies in the null space, where a ridge fit has no part.
        coefs = np.array([found.least_norm(own) for own in coefs])
    return grid, Fits.of(coefs, moments.means)


def _iterate(problem: Problem, alphas: Array) -> Fits:
    data, start = problem.data, None
    fits = np.empty((data.y.shape[1], len(alphas), data.shape[1] + 1))
    for a in np.argsort(-alphas):
        solution = solve(data, problem.objective._replace(alpha=alphas.item(a)), start)
        fits[:, a], start = solution.pairs[:, HIGH], fits[:, a, :-1]
    return Fits(fits[:, :, :-1], fits[:, :, -1])


def _fitter(problem: Problem, least_alpha: float) -> Callable[[Array], Fits] | None:
    if problem.route is Route.ITERATED:
        return functools.partial(_iterate, problem)
    if problem.route is Route.LEVELS:
        return problem.levels.fits
    spectrum = problem.spectrum(least_alpha)
    return spectrum.fits if spectrum else None


def fit_for_scores(problem: Problem, least_alpha: float) -> Callable[[Array], Fits]:
    """The function that fits alphas down to the least, with the digits that choosing one needs."""
    return problem.first_accurate(lambda: _fitter(problem, least_alpha))


def fit_path(problem: Problem, grid: Grid) -> tuple[Array, Fits]:
    """The alphas and their fits, which are as accurate as QR's."""

    def attempt() -> tuple[Array, Fits] | None:
        if problem.route is Route.SERIES and problem.moments:
            return _by_series(problem, problem.moments, grid)
        if not callable(grid):
            fitter = _fitter(problem, 0.0)
            return (grid, fitter(grid)) if fitter else None
        if problem.route is Route.LEVELS:
            alphas = grid(problem.levels.eigenvalue_guesses())
            return alphas, problem.levels.fits(alphas)
        if (spectrum := problem.spectrum(0.0)) is None:
            return None
        alphas = grid(spectrum.values - spectrum.shift)
        return alphas, spectrum.fits(alphas)

    return problem.first_accurate(attempt)
