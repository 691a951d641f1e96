"""Least squares and ridge with no coefficient below zero."""

import math

import numpy as np

from fastreg.core.columns import centre_targets, weighted_squares
from fastreg.core.kernels.moments import TOTALS, WEIGHT
from fastreg.core.moments import varying
from fastreg.core.room import require_dense_room
from fastreg.data.arrays import Data, as_scipy
from fastreg.data.designs import EVERY
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.collinear import Reduced, independent
from fastreg.models.least_squares.kernels.conjugate_residuals import BASE, GAIN, MEAN, RIDGE
from fastreg.models.least_squares.objective import Objective, Route, Solution, measured
from fastreg.models.least_squares.refinement import with_intercepts
from fastreg.models.least_squares.sparse.iteration import PRECISION, Iterated, Iteration

_MOST_NEWTON_STEPS = 100


def solve_positive(problem: Reduced, objective: Objective) -> Solution:
    """Solve by the active sets of Lawson and Hanson, on columns and targets of unit norm."""
    from scipy.optimize import nnls

    design, targets, p = problem.design, problem.targets, problem.design.shape[1]
    live = varying(np.square(design).sum(axis=0), problem.means[:p], problem.header[TOTALS, WEIGHT])
    if objective.alpha:
        require_dense_room(design, p, p, "penalties")
        penalty = math.sqrt(objective.alpha) * measured(np.eye(p), objective.metric)
        design = np.vstack([design, penalty])
        targets = np.vstack([targets, np.zeros((p, targets.shape[1]))])
    coef, norms = np.zeros((targets.shape[1], p)), np.linalg.norm(design[:, live], axis=0)
    for t, target in enumerate(targets.T if live.any() else ()):
        if size := np.linalg.norm(target):
            unit = nnls(design[:, live] / norms, target / size, maxiter=30 * p)[0]
            coef[t, live] = unit * size / norms
    rank = independent(problem, objective.centred).rank
    return Solution(with_intercepts(coef, problem.header), rank, Route.POSITIVE)


def _descend_above_zero(iteration: Iteration, target: Array) -> bool:
    """Projected Newton steps (Bertsekas, 1982): solve for the columns off their bound, and clip."""
    data, space, gains = iteration.data, iteration.space, iteration.equal_gains()
    X, weights = as_scipy(data.X, "csr"), data.weights if len(data.weights) else 1.0
    coef, residual, is_best_inside = space[BASE], target, True
    rounding = 100 * PRECISION * math.sqrt(weighted_squares(target, data.weights))
    for _ in range(_MOST_NEWTON_STEPS):
        weighted = residual * weights
        pulls = gains * (weighted @ X - weighted.sum() * space[MEAN] - space[RIDGE] * coef)
        entering = (coef == 0) & (pulls > rounding)
        if is_best_inside and not entering.any():
            return True
        before, least = coef.copy(), iteration.loss(residual)
        # A column that its own pull would take past zero goes straight there.
        leaving = coef + gains * pulls <= 0
        coef[leaving], space[GAIN] = 0.0, gains * (~leaving & (coef > 0) | entering)
        if not iteration.descend(target):
            return False
        step, is_best_inside = coef - before, bool((coef >= 0).all())
        for length in 0.5 ** np.arange(30):
            coef[:] = np.maximum(before + length * step, 0.0)
            residual = iteration.residual(target)
            if iteration.loss(residual) <= least * (1 + PRECISION):
                break
            is_best_inside = False
    return False


def iterate_positive(data: Data, objective: Objective) -> Iterated:
    """Solve on CSR data without a factor."""
    iteration = Iteration.of(data, objective)
    y_means, y = centre_targets(iteration.data, objective.centred)
    coefs, is_solved = np.zeros((y.shape[1], data.shape[1])), True
    for coef, target in zip(coefs, y.T.copy(), strict=True):
        iteration.space[BASE] = 0.0
        is_solved &= _descend_above_zero(iteration, target)
        coef[:] = iteration.space[BASE].clip(0.0)
    return Iterated(coefs, y_means - np.einsum("tj,j", coefs, iteration.means), is_solved, EVERY)
