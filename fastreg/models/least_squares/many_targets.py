"""Least squares and ridge for very many targets, by the inverse of a well-conditioned X."""

import numpy as np

from fastreg.core.cholesky import cholesky
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.moments import TOTALS
from fastreg.core.kernels.normal import ONE_PASS
from fastreg.core.kernels.targets import solve_table
from fastreg.core.moments import CrossProducts
from fastreg.core.targets import with_all_targets
from fastreg.data.arrays import Data
from fastreg.jit import threads
from fastreg.jit.simd import LANES
from fastreg.models.least_squares.objective import Objective, Route, Solution


def solve_many(data: Data, first: CrossProducts, objective: Objective) -> Solution | None:
    """`first` has the moments of X and one target. None if the inverse would not be accurate."""
    p, k = first.p, data.y.shape[1]
    if objective.positive or (objective.alpha and objective.couples_columns):
        return None
    if (factor := cholesky(first, objective.ridge(p))).condition > ONE_PASS:
        return None
    inverse, pairs = np.zeros((p + 2, p + -p % LANES)), np.zeros((2, k, p + 1))
    inverse[:p, :p], inverse[p:, :p] = factor.solve(np.eye(p)), first.packed[:TOTALS, :p]
    moments, work = with_all_targets(data, first, objective.centred), k * (p + 16) ** 2
    solve_table.sized(work)(moments.table, inverse, pairs[HIGH], threads.task_count(work, k))
    # The low parts lie apart, where they cost no memory until they are written.
    return Solution(pairs.swapaxes(0, 1), factor.rank, Route.MANY_TARGETS, moments)
