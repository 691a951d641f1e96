"""The route that a ridge path takes, and its refinement."""

import itertools
import math
from collections.abc import Callable

import numpy as np

from fastreg.core.cholesky import FEW_COLUMNS, cholesky
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.normal import ONE_PASS, REFINABLE, REUSABLE
from fastreg.core.moments import FEW_TARGETS, CrossProducts, QRFactor, cross_products_of
from fastreg.core.scores import contrast_products
from fastreg.data.arrays import Data
from fastreg.data.designs import Compressed
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.dependence import Dependence, find_dependence
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve
from fastreg.models.ridge.kernels.series import Series, add_terms, fit_small_path, plan_run
from fastreg.models.ridge.spectrum import (
    FOR_PATHS,
    Spectrum,
    Tolerance,
    decompose,
    for_scores,
    of_cross,
    of_factor,
    of_rows,
)

Grid = Array | Callable[[Array], Array]
"""Falling alphas, or a function that gives them from the squared singular values."""
Fits = tuple[Array, Array, Array]
"""The alphas, and the result of `Spectrum.path`."""

_FOR_REFINING = FOR_PATHS._replace(tall=1e7)
_MOST_DECOMPOSED = 4096  # Rows or columns of sparse data.


def _follow(spectrum: Spectrum, grid: Grid) -> Fits:
    alphas = grid(spectrum.singular**2) if callable(grid) else grid
    return alphas, *spectrum.path(alphas)


def _by_eigenvalues(
    data: Data, moments: CrossProducts, objective: Objective, found: Dependence, grid: Grid
) -> Fits | None:
    """From the cross-products. If they have lost some digits, one pass restores them."""
    p = moments.p
    if (spectrum := of_cross(moments, objective, _FOR_REFINING, p - found.rank)) is None:
        return None
    alphas, coefs, intercepts = _follow(spectrum, grid)
    if spectrum.singular[-1] ** 2 < FOR_PATHS.tall * spectrum.singular[0] ** 2:
        return alphas, coefs, intercepts
    pulls, kept = (
        np.outer(alphas, objective._replace(alpha=1.0).ridge(p)),
        1 - spectrum.shrinkage(alphas),
    )
    for t, own in enumerate(coefs):
        residuals = np.column_stack([-own, np.ones(len(own))])
        with threads.beside_blas():
            products, _ = contrast_products(data.target(t), moments.target(t), residuals)
        gradients = products - pulls * own
        own[:] = found.least_norm(own + (gradients @ spectrum.scores.T * kept) @ spectrum.scores)
    return alphas, coefs, spectrum.intercepts(coefs)


def _by_series(moments: CrossProducts, objective: Objective, alphas: Array) -> tuple[Array, float]:
    """Fits, targets × alphas × (columns + 1), and the worst condition on the way to them."""
    packed, p, k, first, worst = moments.packed, moments.p, moments.k, 0, 0.0
    fits = np.zeros((k, len(alphas), p + 1))
    while first < len(alphas):
        stop, centre, terms = plan_run(alphas, first, p)
        ridge, run = objective._replace(alpha=centre).ridge(p), (alphas[first:stop], centre)
        factor, condition, _ = cholesky(moments, ridge)
        worst = max(worst, condition * (centre / alphas[stop - 1] if centre else 1.0))
        if worst > REFINABLE:
            break
        series = Series(packed, factor, ridge, np.empty((3, p)))
        for t, span in itertools.product(range(k), threads.spans(terms, 5 * p * p)):
            add_terms(series, t, run, (span.start, span.stop), fits[t, first:stop])
        first = stop
    return fits, worst


def _is_as_good_as_qr(moments: CrossProducts, fits: Array, condition: float) -> bool:
    """QR's error also grows with the condition, in proportion to the size of the residual."""
    if condition <= ONE_PASS:
        return True
    p = moments.p
    explained = (fits[:, -1, :p] * moments.products[p:, :p]).sum(axis=1)
    return condition <= REUSABLE and bool((explained < 0.99 * moments.squares[p:]).all())


def _split(alphas: Array, fits: Array) -> Fits:
    return alphas, fits[:, :, :-1], fits[:, :, -1]


def _fit_tall(data: Data, objective: Objective, grid: Grid) -> Fits:
    moments, condition = cross_products_of(data, objective.centred), math.inf
    p, objective = moments.p, objective.scaled_by(moments)
    if not callable(grid) and moments.is_square:  # Many targets repay a decomposition.
        fits, condition = _by_series(moments, objective, grid)
        if _is_as_good_as_qr(moments, fits, condition):
            return _split(grid, fits)
    found = find_dependence(data, moments, objective.metric)
    if found and condition <= REFINABLE and _is_as_good_as_qr(moments, fits, found.condition):
        # The rest of the error lies in the null space, where a ridge fit has no part.
        coefs = np.array([found.least_norm(own) for own in fits[:, :, :p]])
        moved = np.einsum("taj,j->ta", fits[:, :, :p] - coefs, moments.means[:p])
        return np.asarray(grid), coefs, fits[:, :, p] + moved
    path = found and _by_eigenvalues(data, moments, objective, found, grid)
    return path or _follow(of_factor(data, moments, objective), grid)


def _is_large_sparse(data: Data) -> bool:
    return type(data.X) is Compressed and min(data.shape) * data.shape[1] > _MOST_DECOMPOSED**2


def _fit_large_sparse(
    data: Data, objective: Objective, alphas: Array, tolerance: Tolerance
) -> tuple[Array, Array]:
    """From the products of the rows if they are few. Otherwise each fit iterates from the last."""
    (n, k), p, objective = data.y.shape, data.shape[1], objective.scaled_for(data)
    if n <= _MOST_DECOMPOSED and (spectrum := of_rows(data, objective, tolerance)):
        return spectrum.path(alphas)
    fits, start = np.empty((k, len(alphas), p + 1)), None
    for a in np.argsort(-alphas):
        solution = solve(data, objective._replace(alpha=float(alphas[a])), start)
        fits[:, a], start = solution.pairs[:, HIGH], fits[:, a, :p]
    return fits[:, :, :p], fits[:, :, p]


def path_for_scores(
    source: Data | QRFactor, objective: Objective, alphas: Array
) -> tuple[Array, Array]:
    """As `Spectrum.path`, for alphas in any order, with the digits that choosing one needs."""
    if isinstance(source, Data) and _is_large_sparse(source):
        return _fit_large_sparse(source, objective, alphas, for_scores(alphas))
    return decompose(source, objective, for_scores(alphas)).path(alphas)


def fit_path(source: Data | QRFactor, objective: Objective, grid: Grid) -> Fits:
    if isinstance(source, Data) and not callable(grid) and _is_large_sparse(source):
        return grid, *_fit_large_sparse(source, objective, grid, FOR_PATHS)
    if isinstance(source, QRFactor) or (p := source.shape[1]) > len(source.y):
        return _follow(decompose(source, objective), grid)
    is_small = p <= FEW_COLUMNS and len(source.y) * p * (p / 2 + 8) < threads.PARALLEL_WORK
    if is_small and source.y.shape[1] <= FEW_TARGETS and objective.is_plain and not callable(grid):
        fits = np.zeros((source.y.shape[1], len(grid), p + 1))
        if fit_small_path(*source.rows, objective.centred, grid, fits) <= ONE_PASS:
            return _split(grid, fits)
    return _fit_tall(source, objective, grid)
