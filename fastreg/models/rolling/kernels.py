"""A regression for every window of rows, with nothing ever subtracted.

Outputs come in chunks. A chunk's windows share a core; each adds a suffix of the rows before the
core and a prefix of the chunk. So a row outside a window never touches its sums, and nothing
drifts (the idea of van Herk's running maximum, 1992).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.kernels.moments import (
    COUNT,
    MATRIX,
    ORIGIN,
    TOTALS,
    WEIGHT,
    MomentsPlan,
    add_rows,
    clear,
    in_range,
    merge,
)
from fastreg.core.kernels.normal import ONE_PASS, factorise, intercept_of, storage_noise
from fastreg.core.kernels.storage import BLOCK, new_block, share, tiled
from fastreg.core.kernels.triangular import condition_estimate, solve_both, solve_upper
from fastreg.data.designs import Design
from fastreg.jit.decorators import (
    Array,
    Borrowed,
    allocating,
    helper,
    inline,
    kernel,
    prange,
    signed,
)
from fastreg.jit.simd import copy, dot

_MOST_QR_CONDITION = 1e18


class Windows(NamedTuple):
    length: int
    chunk: int
    alpha: float
    centred: bool
    factored: bool
    totals: Array  # The moments of each chunk, if a core can span whole ones.
    fits: Array  # Rows × (columns + 1), the intercept last.
    unsolved: Array  # Marks the rows whose windows need a more careful route.
    spill: Array  # Empty, or room for the partials of one chunk's windows.
    every: Array  # storage.EVERY


@helper
def _add_run(
    data: Any, windows: Windows, start: int, stop: int, packed: Array, block: Array
) -> None:
    every = windows.every
    plan = MomentsPlan(every, every, windows.centred, windows.factored, 1)
    add_rows(data, plan, (start, stop, 0), (block, packed, packed[MATRIX:]), windows.factored)


@inline
def _assign(target: Array, source: Array, width: int) -> None:
    for row in range(MATRIX + width):
        copy(target[row], source[row], width)


@helper
def _add_row(
    data: Any, windows: Windows, i: int, packed: Array, single: Array, block: Array
) -> None:
    """Merge in row i, by way of the otherwise zero moments `single`."""
    X, y, weights = data
    p, weight = X.shape[1], weights[i] if len(weights) else 1.0
    if weight == 0.0:
        return
    single[TOTALS, WEIGHT], single[TOTALS, COUNT] = weight, 1.0
    for j in range(p + 1):
        x = X[i, j] if j < p else y[i, 0]
        if windows.centred:
            single[ORIGIN, j] = x
        elif windows.factored:
            single[MATRIX + j, 0] = math.sqrt(weight) * x
        else:
            for k in range(j + 1):
                single[MATRIX + j, k] = weight * x * (X[i, k] if k < p else x)
    merge(packed, single, p + 1, windows.factored, block)


@helper
def _solve(packed: Array, factored: bool, space: Array, fit: Array) -> bool:
    """Solve one window, unless that would lose digits. The last row of `space` is zero."""
    p, norms = len(fit) - 1, space[-3]
    if not in_range(packed, p + 1, factored):
        return False
    if not factored:
        if factorise(packed, space[-1][:p], space, space[-3:])[0] > ONE_PASS:
            return False
        copy(fit, packed[MATRIX + p], p)
        solve_both(space, fit, p)
    else:
        for j in range(p):
            copy(space[j], packed[MATRIX + j], j + 1)
            norms[j] = math.sqrt(dot(space[j], space[j], j + 1))
            if norms[j] == 0.0:
                space[j, j] = math.inf
            elif space[j, j] ** 2 <= 16.0 * storage_noise(packed, j):
                return False
        if condition_estimate(space, norms, space[-2], p) > _MOST_QR_CONDITION:
            return False
        copy(fit, packed[MATRIX + p], p)
        solve_upper(space, fit, p)
    fit[p] = intercept_of(packed, fit, p, 0)
    return True


@helper
def _fit_chunk(data: Any, windows: Windows, chunk: int, spaces: Any) -> None:
    suffixes, own, block, space = spaces
    prefix, single, whole, core = own[0], own[1], own[2], suffixes[0]
    size, p, factored = windows.chunk, data[0].shape[1], windows.factored
    first, last = chunk * size, min((chunk + 1) * size, len(data[1]))
    core_start = min(max(last - windows.length, 0), first)
    boundary = min((core_start + size - 1) // size * size, first)
    clear(core)
    clear(prefix)
    for j in range(p):
        core[MATRIX + j, j] = math.sqrt(windows.alpha) if factored else windows.alpha
    _add_run(data, windows, core_start, boundary, core, block)
    for other in range(boundary // size, chunk):
        merge(core, windows.totals[other], p + 1, factored, block)
    for k in range(1, core_start - max(first + 1 - windows.length, 0) + 1):
        _assign(suffixes[k], suffixes[k - 1], p + 1)
        _add_row(data, windows, core_start - k, suffixes[k], single, block)
    for i in range(first, last):
        _add_row(data, windows, i, prefix, single, block)
        if not windows.unsolved[i]:
            continue
        _assign(whole, suffixes[core_start - max(i + 1 - windows.length, 0)], p + 1)
        merge(whole, prefix, p + 1, factored, block)
        if whole[TOTALS, WEIGHT] == 0.0 or _solve(whole, factored, space, windows.fits[i]):
            windows.unsolved[i] = False
        elif len(windows.spill):
            _assign(windows.spill[i - first], whole, p + 1)


@allocating
def _fit_chunks(data: Any, windows: Windows, chunks: Array) -> None:
    p = data[0].shape[1]
    side = tiled(p + 1)
    suffixes = np.zeros(
        (windows.chunk if windows.length < len(data[1]) else 1, MATRIX + side, side)
    )
    block = new_block(side, max(BLOCK, side) + 8)
    spaces = suffixes, np.zeros((3, MATRIX + side, side)), block, np.zeros((p + 3, p))
    for k in range(len(chunks)):
        _fit_chunk(data, windows, chunks[k], spaces)


@kernel
def fit_windows(
    X: Design, y: Borrowed, weights: Borrowed, windows: Windows, chunks: Array, n_tasks: int
) -> None:
    """Fit the unsolved windows that end in the listed chunks."""
    for task in prange(n_tasks):
        start, stop = share(len(chunks), signed(task), n_tasks)
        _fit_chunks((X, y, weights), windows, chunks[start:stop])
