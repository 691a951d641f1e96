"""The ways to hold a working set, and the three things that descent asks of each."""

from typing import Any, NamedTuple

import numpy as np

from fastreg.jit.decorators import Array, by_storage, serial
from fastreg.jit.simd import LANES, add_scaled, address_of, dot, fma, load, prefetch, store, whole
from fastreg.models.elastic_net.kernels.tables import COEF, CROSS, MEAN, GramSet, Problem


class DenseSet(NamedTuple):
    """Centred, weighted copies of the working columns, and the residual."""

    columns: Array
    residual: Array
    stride: int  # The usual number of columns that move together.


class SparseSet(NamedTuple):
    """Weighted CSC columns, uncentred. The true residual is residual + shift[0]·√weights."""

    values: Array
    indices: Array
    spans: Array
    residual: Array
    shift: Array
    weight: float


class LevelSet(NamedTuple):
    """A table's Gram matrix as CSR, with its levels uncentred so that it stays sparse.

    The true gradient is gradient + shift[0]·weight·MEAN. The rest serves `block_newton`.
    """

    values: Array
    indices: Array
    starts: Array
    gradient: Array
    shift: Array
    weight: float
    is_eliminated: Array  # The levels of the largest column, no two of which share a row.
    factor: Array
    members: Array
    ledger: Array


Held = GramSet | DenseSet | SparseSet | LevelSet


class Grouped(NamedTuple):
    """A working set whose columns are in runs, each penalised by the norm of L1·coefficients.

    A run of one has the lasso's penalty, and only it may have bounds. In those scaled coefficients,
    a longer run's Gram matrix is at most Bᵀ·diag(CURVATURE)·B, for its orthogonal basis B.
    """

    held: Any  # One of `Held`.
    starts: Array
    offsets: Array  # Of each run's basis in `bases`, or -1 for the identity.
    bases: Array
    rows: Array  # They have an entry for each column.


CURVATURE, PULLED, MOVED, DIAGONAL, RADIAL, BEFORE, GROUP_ROWS = range(7)
"""All but the first are scratch."""
Storage = Held | Grouped


@by_storage
def gradient_of(S: GramSet, table: Array, j: int) -> float:
    """Column j times the residual."""
    return S.gradient[j]


@gradient_of.of(DenseSet)
def _dense_gradient(S: DenseSet, table: Array, j: int) -> float:
    return dot(S.columns[j], S.residual, len(S.residual))


@gradient_of.of(SparseSet)
def _sparse_gradient(S: SparseSet, table: Array, j: int) -> float:
    a = b = c = d = 0.0  # Four sums in turn, so that none waits for the last.
    for k in range(S.spans[j, 0], S.spans[j, 1]):
        a, b, c, d = b, c, d, fma(S.values[k], S.residual[S.indices[k]], a)
    return fma(S.shift[0], S.weight * table[MEAN, j], (a + b) + (c + d))


@gradient_of.of(LevelSet)
def _level_gradient(S: LevelSet, table: Array, j: int) -> float:
    return fma(S.shift[0], S.weight * table[MEAN, j], S.gradient[j])


@gradient_of.of(Grouped)
def _grouped_gradient(S: Grouped, table: Array, j: int) -> float:
    return gradient_of(S.held, table, j)


@by_storage
def move(S: GramSet, table: Array, j: int, step: float, size: int) -> int:
    """Update the residual for a step in coefficient j, and return the cost."""
    add_scaled(S.gradient, -step, S.matrix[j], size)
    return size


@move.of(DenseSet)
def _dense_move(S: DenseSet, table: Array, j: int, step: float, size: int) -> int:
    n, following = len(S.residual), address_of(S.columns, (j + S.stride, 0))
    for i in range(0, whole(n), LANES):
        prefetch(following + 8 * i)  # Column j is in cache by now, so the bus would be idle.
        store(S.residual, i, fma(-step, load(S.columns, (j, i)), load(S.residual, i)))
    add_scaled(S.residual[whole(n) :], -step, S.columns[j, whole(n) :], n - whole(n))
    return 2 * n


@move.of(SparseSet)
def _sparse_move(S: SparseSet, table: Array, j: int, step: float, size: int) -> int:
    for k in range(S.spans[j, 0], S.spans[j, 1]):
        i = S.indices[k]
        S.residual[i] = fma(-step, S.values[k], S.residual[i])
    S.shift[0] += step * table[MEAN, j]
    return 10 * np.int64(S.spans[j, 1] - S.spans[j, 0]) + 100  # type: ignore[return-value]


@move.of(LevelSet)
def _level_move(S: LevelSet, table: Array, j: int, step: float, size: int) -> int:
    for k in range(S.starts[j], S.starts[j + 1]):
        i = S.indices[k]
        S.gradient[i] = fma(-step, S.values[k], S.gradient[i])
    S.shift[0] += step * table[MEAN, j]
    return 4 * np.int64(S.starts[j + 1] - S.starts[j]) + 50  # type: ignore[return-value]


@move.of(Grouped)
def _grouped_move(S: Grouped, table: Array, j: int, step: float, size: int) -> int:
    return move(S.held, table, j, step, size)


@by_storage
def rss_of(S: GramSet, table: Array, problem: Problem) -> float:
    explained = dot(table[COEF], table[CROSS], problem.size)
    return max(problem.y_square - explained - dot(table[COEF], S.gradient, problem.size), 0.0)


@rss_of.of(DenseSet)
def _dense_rss(S: DenseSet, table: Array, problem: Problem) -> float:
    return dot(S.residual, S.residual, len(S.residual))


@rss_of.of(SparseSet)
def _sparse_rss(S: SparseSet, table: Array, problem: Problem) -> float:
    raw = dot(S.residual, S.residual, len(S.residual))
    return max(raw - S.weight * S.shift[0] ** 2, 0.0)


@rss_of.of(LevelSet)
def _level_rss(S: LevelSet, table: Array, problem: Problem) -> float:
    explained = dot(table[COEF], table[CROSS], problem.size) + S.weight * S.shift[0] ** 2
    return max(problem.y_square - explained - dot(table[COEF], S.gradient, problem.size), 0.0)


@rss_of.of(Grouped)
def _grouped_rss(S: Grouped, table: Array, problem: Problem) -> float:
    return rss_of(S.held, table, problem)


@serial
def fill_blocks(S: Held, table: Array, runs: Array, size: int, blocks: Array) -> None:
    """The Gram matrix of each run of columns from these starts. The residual must be zero."""
    for g in range(len(runs)):
        for a in range(blocks.shape[1]):
            move(S, table, runs[g] + a, -1.0, size)
            for b in range(a + 1):
                blocks[g, a, b] = gradient_of(S, table, runs[g] + b)
            move(S, table, runs[g] + a, 1.0, size)


@serial
def combine_sparse(S: SparseSet, coefs: Array, fitted: Array) -> None:
    """fitted += coefs·columns, skipping the zeros."""
    for t in range(len(coefs)):
        for j in range(coefs.shape[1]):
            if coefs[t, j]:
                for k in range(S.spans[j, 0], S.spans[j, 1]):
                    fitted[t, S.indices[k]] += coefs[t, j] * S.values[k]
