"""Iterative refinement, with gradients in doubled precision."""

from collections.abc import Callable

import numpy as np

from fastreg.core.kernels import doubled
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.kernels.moments import TOTALS, WEIGHT
from fastreg.data.arrays import Data
from fastreg.data.designs import Table, row_range
from fastreg.jit import threads
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.objective import Objective

_MOST_STEPS = 12


def with_intercepts(coef: Array, header: Array) -> Array:
    """A `Solution`'s pairs, from a row of slopes for each target and the moments' header."""
    k, p = coef.shape
    pairs = np.zeros((k, 2, p + 1))
    pairs[:, :, p] = header[:TOTALS, p : p + k].T
    doubled.take_steps(pairs, np.ascontiguousarray(coef), header, np.zeros(k))
    return pairs


def _exact_gradients(data: Data, pairs: Array, header: Array) -> Array:
    n, p = data.shape
    width = data.X.n_entries / n if type(data.X) is Table else p
    row_work, most_parts = 30.0 * (width + 1) * len(pairs), int(n * width / p) // 256
    parts = []
    for span in threads.spans(n, row_work):
        work = (span.stop - span.start) * row_work
        parts.append(np.zeros((threads.task_count(work, most_parts), *pairs.shape)))
        rows = row_range(data.X, span), data.y[span], data.weights[span]
        doubled.exact_gradients.sized(work)(*rows, pairs, parts[-1])
    gradients = np.empty((len(pairs), p + 1))
    doubled.gather_gradients(np.concatenate(parts), header, gradients)
    return gradients


def refine(
    data: Data,
    objective: Objective,
    pairs: Array,
    header: Array,
    norms: Array,
    solve: Callable[[Array], Array],
) -> None:
    """Correct `pairs` in place. `solve` turns rows of gradients into steps, and may overwrite them.

    Steps are measured in units of the columns' `norms`.
    """
    p = len(norms)
    sizes = previous = np.abs(pairs[:, HIGH, :p] * norms).max(axis=1)
    for _ in range(_MOST_STEPS):
        gradients = _exact_gradients(data, pairs, header)
        steps = solve(gradients[:, :p] - objective.pull(pairs[:, HIGH, :p]))
        lengths = np.abs(steps * norms).max(axis=1)
        shrinking = lengths <= previous / 2
        steps[~shrinking] = 0.0
        shifts = gradients[:, p] * (objective.centred / header[TOTALS, WEIGHT])
        doubled.take_steps(pairs, np.ascontiguousarray(steps), header, shifts)
        # Steps shrink geometrically, so the next would be about length²/previous.
        if not (shrinking & (lengths**2 > 1e-20 * sizes * previous)).any():
            return
        previous = lengths * shrinking
