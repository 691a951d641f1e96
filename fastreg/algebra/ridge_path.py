"""The route that a ridge path takes, and its refinement."""

from collections.abc import Callable

import numpy as np

from fastreg.algebra.dependence import Dependence, find_dependence
from fastreg.algebra.factors import FEW_COLUMNS
from fastreg.algebra.least_squares import Objective
from fastreg.algebra.moments import Moments, summarise
from fastreg.algebra.scores import contrast_products
from fastreg.algebra.spectrum import (
    FOR_PATHS,
    Spectrum,
    decompose,
    factor_each,
    of_cross,
    of_factor,
)
from fastreg.inputs import Data
from fastreg.kernels import threads
from fastreg.kernels.each_alpha import fit_small_path
from fastreg.kernels.jit import Array

Grid = Array | Callable[[Array], Array]
"""Alphas, or a function that gives them from the squared singular values."""
Fits = tuple[Array, Array, Array]
"""The alphas, and the result of `Spectrum.path`."""

_MOST_FACTORING = 1e8  # Alphas × columns³. Below it, a factor for each alpha is quickest.
_REFINABLE = FOR_PATHS._replace(tall=1e7)


def _follow(spectrum: Spectrum, grid: Grid) -> Fits:
    alphas = grid(spectrum.singular**2) if callable(grid) else grid
    return alphas, *spectrum.path(alphas)


def _by_eigenvalues(
    data: Data, moments: Moments, objective: Objective, found: Dependence, grid: Grid
) -> Fits | None:
    """From the cross-products. If they have lost some digits, one pass restores them."""
    p, k = moments[1:3]
    if (spectrum := of_cross(moments, objective, _REFINABLE, p - found.rank)) is None:
        return None
    alphas, coefs, intercepts = _follow(spectrum, grid)
    if spectrum.singular[-1] ** 2 < FOR_PATHS.tall * spectrum.singular[0] ** 2:
        return alphas, coefs, intercepts
    pulls, kept = (
        np.outer(alphas, objective._replace(alpha=1.0).ridge(p)),
        1 - spectrum.shrinkage(alphas),
    )
    for t, own in enumerate(coefs):
        residuals = np.pad(-own, ((0, 0), (0, k)))
        residuals[:, p + t] = 1.0
        with threads.beside_blas():
            gradients = contrast_products(data, moments, residuals)[0] - pulls * own
        own[:] = found.least_norm(own + (gradients @ spectrum.scores.T * kept) @ spectrum.scores)
    return alphas, coefs, spectrum.intercepts(coefs)


def _by_factors(data: Data, objective: Objective, alphas: Array) -> Array | Moments:
    """The fits from a factor for each alpha or, if those would lose digits, the moments."""
    (n, p), k = data.shape, data.y.shape[1]
    if objective.is_plain and n * p * (p / 2 + 8) < threads.PARALLEL_WORK and p <= FEW_COLUMNS:
        fits = np.empty((k, len(alphas), p + 1))
        if fit_small_path(*data[:3], objective.centred, alphas, fits) <= FOR_PATHS.tall:
            return fits
    moments = summarise(data, objective.centred)
    found = factor_each(moments, objective, alphas, FOR_PATHS.tall)
    return found[1] if found else moments


def fit_path(source: Data | Moments, objective: Objective, grid: Grid) -> Fits:
    if isinstance(source, Moments) or (p := source.shape[1]) > len(source.y):
        return _follow(decompose(source, objective), grid)
    if callable(grid) or len(grid) * (p + 8) ** 3 > _MOST_FACTORING:
        moments = summarise(source, objective.centred)
    elif isinstance(outcome := _by_factors(source, objective, grid), Moments):
        moments = outcome
    else:
        return grid, outcome[:, :, :p], outcome[:, :, p]
    objective = objective.scaled_by(moments)
    found = find_dependence(source, moments, objective.metric)
    fits = found and _by_eigenvalues(source, moments, objective, found, grid)
    return fits or _follow(of_factor(source, moments, objective), grid)
