"""A regression for every window of rows, with nothing ever subtracted.

Outputs come in chunks. A chunk's windows share a core; each adds a suffix of the rows before the
core and a prefix of the chunk. So a row outside a window never touches its sums, and nothing
drifts (the idea of van Herk's running maximum, 1992).
"""

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.kernels import moments, normal
from fastreg.core.kernels.moments import COUNT, MATRIX, ORIGIN, TOTALS, WEIGHT, clear, merge
from fastreg.core.kernels.storage import BLOCK, Rows, new_block, share, tiled
from fastreg.core.kernels.triangular import condition_estimate, solve_upper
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
    length: int  # Of a window.
    chunk: int  # How many consecutive windows share a core.
    alpha: float
    centred: bool
    factored: bool  # Whether moments are QR factors, or cross-products.
    totals: Array  # The moments of each chunk, if a core can span whole ones.
    fits: Array  # Rows × (columns + 1), the intercept last.
    unsolved: Array  # Marks the rows whose windows need a more careful route.
    spill: Array  # Empty, or room for the factors of one chunk's windows.
    every: Array  # No rows, which a `MomentsPlan` reads as all of them.


class _Workspace(NamedTuple):
    """The first four are packed moments."""

    suffixes: Array  # Of the core and the k rows before it, for each k.
    prefix: Array  # Of the chunk's rows so far.
    single: Array  # Zero, but for what `_add_row` writes.
    whole: Array  # Of one window.
    block: Array
    factor: Array  # With two more rows of scratch, and a last one of zeros.


@inline
def _assign(target: Array, source: Array, width: int) -> None:
    for row in range(MATRIX + width):
        copy(target[row], source[row], width)


@helper
def _add_row(
    data: Rows, windows: Windows, i: int, packed: Array, single: Array, block: Array
) -> None:
    """Merge row i into the packed moments, by way of the `_Workspace`'s `single`."""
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
def _solve(packed: Array, factored: bool, factor: Array, fit: Array) -> bool:
    """Solve one window, unless that would lose digits. Return whether it is solved."""
    p, norms, scratch, zeros = len(fit) - 1, factor[-3], factor[-2], factor[-1]
    if not moments.in_range(packed, p + 1, factored):
        return False
    if not factored:
        if normal.factorise(packed, zeros, factor, factor[-3:])[0] > normal.ONE_PASS:
            return False
        normal.solve_target(packed, factor, 0, fit[:0], fit)
        return True
    for j in range(p):
        copy(factor[j], packed[MATRIX + j], j + 1)
        norms[j] = math.sqrt(dot(factor[j], factor[j], j + 1))
        if norms[j] == 0.0:
            factor[j, j] = math.inf
        elif factor[j, j] ** 2 <= 16.0 * normal.storage_noise(packed, j):
            return False
    if condition_estimate(factor, norms, scratch, p) > _MOST_QR_CONDITION:
        return False
    copy(fit, packed[MATRIX + p], p)  # QR has already projected y.
    solve_upper(factor, fit, p)
    fit[p] = normal.intercept_of(packed, fit, p, 0)
    return True


@helper
def _fit_chunk(data: Rows, windows: Windows, chunk: int, space: _Workspace) -> None:
    suffixes, prefix, whole, block = space.suffixes, space.prefix, space.whole, space.block
    size, p, factored, core = windows.chunk, data[0].shape[1], windows.factored, suffixes[0]
    first, last = chunk * size, min((chunk + 1) * size, len(data[1]))
    core_start = min(max(last - windows.length, 0), first)
    boundary = min((core_start + size - 1) // size * size, first)
    clear(core)
    clear(prefix)
    for j in range(p):
        core[MATRIX + j, j] = math.sqrt(windows.alpha) if factored else windows.alpha
    plan = moments.MomentsPlan(windows.every, windows.every, windows.centred, factored, 1)
    moments.add_rows(data, plan, (core_start, boundary, 0), (block, core, core[MATRIX:]), factored)
    for other in range(boundary // size, chunk):
        merge(core, windows.totals[other], p + 1, factored, block)
    for k in range(1, core_start - max(first + 1 - windows.length, 0) + 1):
        _assign(suffixes[k], suffixes[k - 1], p + 1)
        _add_row(data, windows, core_start - k, suffixes[k], space.single, block)
    for i in range(first, last):
        _add_row(data, windows, i, prefix, space.single, block)
        if not windows.unsolved[i]:
            continue
        _assign(whole, suffixes[core_start - max(i + 1 - windows.length, 0)], p + 1)
        merge(whole, prefix, p + 1, factored, block)
        if whole[TOTALS, WEIGHT] == 0.0 or _solve(whole, factored, space.factor, windows.fits[i]):
            windows.unsolved[i] = False
        elif len(windows.spill):
            _assign(windows.spill[i - first], whole, p + 1)


@allocating
def _fit_chunks(data: Rows, windows: Windows, chunks: Array) -> None:
    p, n_suffixes = data[0].shape[1], windows.chunk if windows.length < len(data[1]) else 1
    side = tiled(p + 1)
    packed = np.zeros((n_suffixes + 3, MATRIX + side, side))
    block = new_block(side, max(BLOCK, side) + 8)
    space = _Workspace(packed[3:], packed[0], packed[1], packed[2], block, np.zeros((p + 3, p)))
    for k in range(len(chunks)):
        _fit_chunk(data, windows, chunks[k], space)


@kernel
def fit_windows(
    X: Design, y: Borrowed, weights: Borrowed, windows: Windows, chunks: Array, n_tasks: int
) -> None:
    """Fit the unsolved windows that end in the listed chunks."""
    for task in prange(n_tasks):
        start, stop = share(len(chunks), signed(task), n_tasks)
        _fit_chunks((X, y, weights), windows, chunks[start:stop])
