"""Leave-one-out sums for sparse rows so short that they are cheaper to multiply as they are."""

import numpy as np
import scipy.linalg

from fastreg.core.columns import is_far, predict
from fastreg.core.kernels.moments import OFFSET, ORIGIN
from fastreg.core.moments import Moments
from fastreg.core.scores import sum_over_rows
from fastreg.data.arrays import Data, as_scipy
from fastreg.data.designs import Compressed
from fastreg.feedback import Advance
from fastreg.jit.decorators import Array
from fastreg.models.ridge.kernels.leverage import LEAST_FREEDOM, Factors, Shrinkage


def is_thin_sparse(data: Data, moments: Moments) -> bool:
    """Whether sparse rows can be multiplied as they are, and centred afterwards."""
    n, p = data.shape
    is_sparse = type(data.X) is Compressed and p > 100 and len(data.X.values) < n * p / 20
    return is_sparse and not is_far(moments.means, moments.squares, moments.weight)[:p].any()


def sum_by_spectrum(data: Data, model: Shrinkage, advance: Advance) -> Array:
    """As `sum_over_rows`, from the sparse product with the directions."""
    (n, p), X, directions = data.shape, as_scipy(data.X, "csr"), model.whitening.T.copy()
    centre, rank = model.centres[:, :p].sum(axis=0) @ directions, len(model.whitening)
    kept, sums = model.kept, np.zeros(model.kept.shape[:2])
    model = model._replace(centres=np.empty((0, 0)), whitening=np.empty((0, 0)))
    step = 2**20 // max(rank, 1) + 1
    for span in (slice(start, start + step) for start in range(0, n, step)):
        scores, weights = X[span] @ directions, data.weights[span]
        scores -= centre
        if len(weights):
            scores *= np.sqrt(weights)[:, None]
        part, own = Data(scores, data.y[span], weights, None), kept[:, :, span].copy()
        sums += sum_over_rows(part, model._replace(kept=own), sums.shape, 20.0 * rank, advance)
        kept[:, :, span] = own
    return sums


def suits_inverses(X: Compressed, moments: Moments) -> bool:
    """Whether thin rows have few enough pairs of entries, and means small enough, to use those."""
    has_few_pairs = 50 * np.square(np.diff(X.starts)).sum() <= len(X.values) * X.n_columns
    return (
        has_few_pairs
        and not is_far(moments.means, moments.squares, moments.weight, 3.0)[: moments.p].any()
    )


def _inverse(factor: Array) -> Array:
    """(L·Lᵀ)⁻¹, which is zero for a column that the factor leaves out. The factor is destroyed."""
    out = np.flatnonzero(np.isinf(factor.diagonal()))
    factor[out, out] = 1.0
    upper = scipy.linalg.lapack.dpotri(factor.T, overwrite_c=True)[0]
    upper[out, out] = 0.0
    inverse: Array = upper + upper.T
    np.fill_diagonal(inverse, upper.diagonal())
    return inverse


def _quadratic_forms(X: Compressed, matrix: Array) -> Array:
    """row·matrix·row for each row, taking those of one length together."""
    lengths, forms = np.diff(X.starts), np.zeros(X.n_rows)
    order = np.argsort(lengths, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        length = lengths.item(rows[0])
        for some in np.array_split(rows, min(len(rows), len(rows) * length**2 // 2**20 + 1)):
            places = X.starts[some, None] + np.arange(length)
            columns, values = X.indices[places].astype(np.int64), X.values[places]
            pairs = matrix.take(columns[:, :, None] * len(matrix) + columns[:, None])
            forms[some] = np.einsum("ijk,ij,ik->i", pairs, values, values)
    return forms


def sum_by_inverses(data: Data, moments: Moments, model: Factors, fits: Array) -> Array:
    """As `sum_over_rows`, with each leverage from the inverse's entries at the row's pairs."""
    (k, count, _), p, means = fits.shape, moments.p, moments.means[: moments.p]
    weights = data.weights if len(data.weights) else 1.0
    coefs, header = fits[:, :, :p].reshape(-1, p).copy(), moments.packed[:, p : p + k, None]
    fitted = predict(data.X, coefs, -np.einsum("aj,j", coefs, means))
    targets = data.y.T - header[ORIGIN] - header[OFFSET]
    errors = (targets[:, None] - fitted.reshape(k, count, -1)) * np.sqrt(weights)
    for a, inverse in enumerate(map(_inverse, model.factors)):
        pulled = np.einsum("ij,j", inverse, means)
        forms = _quadratic_forms(data.X, inverse) - 2 * (as_scipy(data.X, "csr") @ pulled)
        freedom = 1 - weights * (forms + (means * pulled).sum() + model.centred / moments.weight)
        errors[:, a] /= np.where(freedom >= LEAST_FREEDOM, freedom, np.nan)
    if model.kept.size:
        model.kept[:] = errors
    return np.square(errors).sum(axis=2)
