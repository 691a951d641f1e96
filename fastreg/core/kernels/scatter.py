"""Passes over CSR rows that add into sums for the columns. Each task has sums of its own."""

import numpy as np

from fastreg.core.kernels.storage import entries, share
from fastreg.data.designs import Compressed, Design
from fastreg.jit.decorators import Array, Borrowed, helper, kernel, prange, serial, signed
from fastreg.jit.simd import fma


@helper
def _describe(X: Compressed, weights: Array, y: Array, span: tuple[int, int], sums: Array) -> None:
    for i in range(span[0], span[1]):
        weight, target = weights[i] if len(weights) else 1.0, y[i]
        for k in entries(X, i):
            j, weighted = X.indices[k], weight * X.values[k]
            sums[j, 0] += weighted
            sums[j, 1] = fma(weighted, target, sums[j, 1])
            sums[j, 2] = fma(weighted, X.values[k], sums[j, 2])


@kernel
def describe_rows(X: Design, weights: Borrowed, y: Array, parts: Array) -> None:
    """Add the weighted x, x·y and x² of a share of the rows to each of `parts`, columns × 3."""
    for task in prange(len(parts)):
        _describe(X, weights, y, share(X.n_rows, signed(task), len(parts)), parts[task])


@serial
def add_outer_products(X: Design, weights: Borrowed, lower: Array) -> None:
    """Add each row's weighted products with itself to a lower triangle."""
    for i in range(X.n_rows):
        weight, start = weights[i] if len(weights) else 1.0, np.uint64(X.starts[i])
        for k in entries(X, i):
            j, weighted = X.indices[k], weight * X.values[k]
            for m in range(start, k + np.uint64(1)):
                lower[j, X.indices[m]] = fma(weighted, X.values[m], lower[j, X.indices[m]])
