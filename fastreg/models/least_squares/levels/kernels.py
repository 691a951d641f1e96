"""Passes over a table's rows, once its levels' own equations are solved."""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.storage import Responses, entries, fill_numbers, share
from fastreg.data.designs import Compressed, Design, Table
from fastreg.jit.decorators import Array, Borrowed, allocating, helper, kernel, prange, signed

_ROWS = 2048


@allocating
def _subtract_run(
    X: Table, y: Array, centres: Array, effects: Array, span: tuple[int, int], left: Array
) -> None:
    every, width = np.empty(0, np.int64), len(X.places)
    for start in range(span[0], span[1], _ROWS):
        count = min(_ROWS, span[1] - start)
        for j in range(len(left)):
            values, own = left[j, start:], effects[j]
            if j < width:
                fill_numbers(X, j, every, (start, count), values)
            else:
                for i in range(count):
                    values[i] = y[np.uint64(start + i), j - width]
            origin, offset = centres[0, j], centres[1, j] + own[-1]
            for i in range(count):
                values[i] = values[i] - origin - offset
            for column in range(len(X.codes)):
                codes = X.codes[column, start:]
                for i in range(count):
                    values[i] -= own[np.uint64(codes[i] + 1)]


@kernel
def subtract_levels(
    X: Design, responses: Responses, centres: Borrowed, effects: Array, left: Array, tasks: int
) -> None:
    """Fill a row of `left` with each of [numbers y], less its centres and its levels' effects.

    A row of `effects` has a zero for NO_TERM, then a value for each term, then the constant.
    """
    y = responses[0]
    for task in prange(tasks):
        _subtract_run(X, y, centres, effects, share(X.n_rows, signed(task), tasks), left)


class Forms(NamedTuple):
    """A row's leverage over its weight is γ + vᵀAv - 2αg·vᵀBc + αg²·cᵀWc, where v = e - γc.

    e indicates the row's other levels, and c is its eliminated level's row of the links.
    """

    matrices: Array  # A, B and W, along the last axis.
    inverses: Array  # γ, for each eliminated level.
    gains: Array  # g.
    alpha: float


@helper
def _level_forms(links: Compressed, forms: Forms, level: int, pulls: Array) -> float:
    """Return the part that a level's rows share, and fill in the part that is linear in e."""
    inverse, gain = forms.inverses[level], forms.gains[level]
    shared, strength = inverse, forms.alpha * gain
    for k in entries(links, level):
        row, a, b, w = forms.matrices[links.indices[k]], 0.0, 0.0, 0.0
        for m in entries(links, level):
            j, weight = links.indices[m], links.values[m]
            a, b, w = a + row[j, 0] * weight, b + row[j, 1] * weight, w + row[j, 2] * weight
        pulls[links.indices[k]] = -2.0 * (inverse * a + strength * b)
        own = inverse * (inverse * a + 2.0 * strength * b) + strength * gain * w
        shared += links.values[k] * own
    return shared


@allocating
def _leverage_run(
    links: Compressed, forms: Forms, rows: tuple[Array, Array], span: tuple[int, int], out: Array
) -> None:
    (starts, others), pulls = rows, np.zeros(links.n_columns)
    for level in range(span[0], span[1]):
        shared = _level_forms(links, forms, level, pulls)
        for i in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
            own, cross = shared, 0.0
            for j in range(others.shape[1]):
                slot = others[i, j]
                if slot >= 0:
                    row = forms.matrices[np.uint64(slot)]
                    own += pulls[np.uint64(slot)] + row[np.uint64(slot), 0]
                    for m in range(j):
                        cross += row[np.uint64(others[i, m]), 0] if others[i, m] >= 0 else 0.0
            out[i] = own + 2.0 * cross


@kernel
def level_leverages(
    links: Design, forms: Forms, rows: tuple[Array, Array], cuts: Array, out: Array
) -> None:
    """For rows sorted by their eliminated level: where each level starts, and their other slots."""
    starts, others = rows
    for task in prange(len(cuts) - 1):
        _leverage_run(links, forms, (starts, others), (cuts[task], cuts[signed(task) + 1]), out)
