"""The moments of very many targets, for one factor of X and one pass over them."""

from collections.abc import Iterable

import numpy as np

from fastreg.core.columns import centred_chunks, centred_copy
from fastreg.core.kernels.moments import MATRIX, ORIGIN, TOTALS
from fastreg.core.kernels.targets import ROWS, Projection, project_targets
from fastreg.core.moments import CrossProducts, Kind, Moments, QRFactor, cross_products_of
from fastreg.data.arrays import Data
from fastreg.data.designs import Terms
from fastreg.jit import threads
from fastreg.jit.decorators import Array

_LEAST_TARGETS, _TARGETS_A_COLUMN = 256, 4
_MOST_WRITTEN_COLUMNS = 64  # Of an X that is not dense already.


def has_many_targets(data: Data) -> bool:
    """Whether X is small beside y, so that it costs little to write out and centre."""
    (n, p), k = data.shape, data.y.shape[1]
    is_dense = type(data.X) is np.ndarray or p <= _MOST_WRITTEN_COLUMNS
    return (
        k >= _LEAST_TARGETS
        and k >= _TARGETS_A_COLUMN * p
        and p < n
        and is_dense
        and type(data.X) is not Terms
    )


def _project(
    kind: type[Kind],
    data: Data,
    first: Moments,
    bases: Iterable[tuple[slice, Array]],
    centred: bool,
) -> Kind:
    """Moments with X's part from `first`. Each run of rows has a basis, which is weighted here."""
    (n, p), k, y = data.shape, data.y.shape[1], data.y
    moments = kind(np.zeros((MATRIX + p + k, p + 3)), p, k)
    moments.packed[: MATRIX + p, :p] = first.packed[: MATRIX + p, :p]
    moments.packed[TOTALS, :2] = first.weight, first.count
    heaviest = data.weights.argmax() if len(data.weights) else 0
    origins, table = y[heaviest].copy() if centred else np.zeros(k), moments.table
    for rows, columns in bases:
        basis = np.zeros((len(columns) + -len(columns) % ROWS, p + 1))
        basis[: len(columns), :p], basis[: len(columns), p] = columns, 1.0
        if len(data.weights):
            basis[: len(columns)] *= data.weights[rows, None]
        centring, work = centred * (rows.stop == n) / first.weight, len(basis) * (p + 12)
        for span in threads.spans(k, work):
            part, projection = work * len(table[span]), Projection(basis, origins[span], centring)
            run, tasks = project_targets.sized(part), threads.task_count(part, k // 128)
            if run(y[rows, span], projection, table[span], tasks):
                data.refuse_values()
    if not centred:
        table[:, -1] = 0.0
    return moments


def with_all_targets(data: Data, first: CrossProducts, centred: bool) -> CrossProducts:
    """The cross-products of every target, from those of X and the first."""
    return _project(
        CrossProducts, data, first, centred_chunks(data.X, first.packed[:TOTALS]), centred
    )


def all_cross_products(data: Data, centred: bool) -> CrossProducts:
    """As `cross_products_of`, and quicker if there are many targets."""
    if not has_many_targets(data):
        return cross_products_of(data, centred)
    return with_all_targets(data, cross_products_of(data.target(0), centred), centred)


def factor_with_all_targets(data: Data, first: Moments, centred: bool) -> QRFactor:
    """As accurate as QR in all but the residuals' norms. `first` gives the means of X."""
    (n, p), centres = data.shape, first.packed[ORIGIN:TOTALS]
    roots = np.sqrt(data.weights)[:, None] if len(data.weights) else np.ones((n, 1))
    # With the constant first, even a direction that X lacks is at right angles to it.
    columns = np.hstack([np.ones((n, int(centred))), centred_copy(data.X, centres)]) * roots
    q, r = np.linalg.qr(columns)
    basis = np.divide(q[:, -p:], roots, out=np.zeros((n, p)), where=roots > 0)
    with threads.beside_blas():
        factor = _project(QRFactor, data, first, [(slice(0, n), basis)], centred)
    factor.triangle[:p, :p], table = r[-p:, -p:].T, factor.table
    table[:, p] = np.sqrt((table[:, p] - np.einsum("tj,tj->t", table[:, :p], table[:, :p])).clip(0))
    return factor
