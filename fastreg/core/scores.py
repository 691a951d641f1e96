"""Passes over the data that sum functions of each row's scores."""

from typing import Any

import numpy as np

from fastreg.core.columns import correlate, predict
from fastreg.core.kernels.scores import ROWS, Contrasts, add_scores
from fastreg.core.moments import Moments
from fastreg.data.arrays import Data
from fastreg.data.designs import Table
from fastreg.feedback import Advance
from fastreg.jit import threads
from fastreg.jit.decorators import Array


def sum_over_rows(
    data: Data, model: Any, shape: tuple[int, ...], row_work: float, advance: Advance = bool
) -> Array:
    """The sums that a model from `kernels.scores` or `kernels.leverage` asks for."""
    n, sums = len(data.y), None
    most_parts = min(n // ROWS, max(2, 2**20 // (shape[0] * shape[1])))
    for span in threads.spans(n, row_work):
        work = row_work * (span.stop - span.start)
        parts = np.zeros((threads.task_count(work, most_parts), *shape))
        add_scores.sized(work)(data.X, data.responses, model, (span.start, span.stop), parts)
        added = parts.sum(axis=0) if len(parts) > 1 else parts[0]
        sums = added if sums is None else sums + added
        advance(span.stop - span.start)
    return np.asarray(sums)


def _table_contrast(data: Data, header: Array, contrast: Array) -> Array:
    """One row of the sums of `Contrasts`. The origins go first, so that nothing large cancels."""
    p = data.shape[1]
    origins, places = header[0, : len(contrast)], data.X.places
    offsets = header[1, : len(contrast)] + origins  # What is left to subtract.
    offsets[places], offsets[p:] = header[1, places], header[1, p : len(contrast)]
    X = data.X._replace(shifts=data.X.shifts + origins[places])
    scores = predict(X, contrast[None, :p].copy(), -(offsets * contrast).sum(keepdims=True))[0]
    scores += np.einsum("it,t", data.y - origins[p:], contrast[p:])
    weighted = scores * data.weights if len(data.weights) else scores
    products = correlate(X, weighted[None])[0] - weighted.sum() * offsets[:p]
    return np.append(products, np.einsum("i,i", weighted, scores))


def contrast_sums(data: Data, header: Array, contrasts: Array) -> Array:
    """The two results of `contrast_products` side by side, from the moments' header alone."""
    if type(data.X) is Table:
        return np.array([_table_contrast(data, header, row) for row in contrasts])
    count, p = len(contrasts), data.shape[1]
    return sum_over_rows(
        data, Contrasts(header, contrasts), (count, p + 1), (p + 8) * (2 * count + 8)
    )


def contrast_products(data: Data, moments: Moments, contrasts: Array) -> tuple[Array, Array]:
    """For each row c of `contrasts`, and z = [X y]·c centred: Xᵀ·z and z·z, both weighted.

    The moments give these too, but lose what is small beside the columns. They must be square.
    """
    sums = contrast_sums(data, moments.packed, contrasts)
    return sums[:, :-1].copy(), sums[:, -1]
