"""A table gives every primitive the answer that its indicators, written out, would give."""

import pickle

import numpy as np
import pandas as pd
import pytest

from fastreg.core.columns import centred_copy, correlate, describe, predict
from fastreg.core.moments import CrossProducts, QRFactor, cross_products_of, moments_of
from fastreg.core.scores import contrast_products
from fastreg.data.arrays import as_compressed, as_scipy
from fastreg.data.designs import Table
from fastreg.data.reading import Reading, read
from fastreg.jit import threads
from fastreg.models.least_squares.refinement import _exact_gradients
from tests.helpers import assert_close


@pytest.fixture(params=[(False, True, 1), (True, False, 2), (True, True, 60)], ids=str)
def both(request, rng):
    """The same data as a table, and with pandas' indicators."""
    (is_weighted, penalised, k), n = request.param, 3001
    block = rng.normal(size=(n, 2)) + np.array([0, 1e6])  # Its columns have a stride of two.
    columns = {
        "few": rng.choice(list("abc"), n),
        "x": block[:, 0],
        "many": pd.Categorical(rng.integers(40, size=n)),
        "far": block[:, 1],
        "nearly_one": np.where(np.arange(n) % 1000 == 7, "rare", "usual"),
    }
    frame = pd.DataFrame(columns, copy=False)
    weights = rng.lognormal(size=n) if is_weighted else None
    data, _ = read(frame, rng.normal(size=(n, k)), weights, Reading(penalised=penalised))
    assert type(data.X) is Table
    dense = pd.get_dummies(frame, dtype=float)[list(data.names)].to_numpy()
    return data, data._replace(X=dense)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("kind", [CrossProducts, QRFactor])
def test_moments(both, kind, centred):
    for rows in ({}, {"rows": np.arange(5, 3000, 3)}):
        ours, theirs = (moments_of(kind, d, centred, **rows).cross_products() for d in both)
        norms = np.sqrt(theirs.squares[: theirs.p]) + 1e-9
        assert_close(ours.gram() / np.outer(norms, norms), theirs.gram() / np.outer(norms, norms))
        assert_close(ours.table[:, : ours.p] / norms, theirs.table[:, : ours.p] / norms)
        np.testing.assert_allclose(ours.squares, theirs.squares, 1e-11, 1e-20)
        np.testing.assert_allclose(ours.means, theirs.means, 1e-11, 1e-14)
        assert (ours.count, list(ours.live)) == (theirs.count, list(theirs.live))


def test_passes_over_the_rows(both, rng):
    table, dense = both
    (n, p), k = dense.shape, dense.y.shape[1]
    coefs, vectors = rng.normal(size=(2, p)), rng.normal(size=(3, n))
    assert_close(predict(table.X, coefs, np.ones(2)), coefs @ dense.X.T + 1)
    assert_close(correlate(table.X, vectors), vectors @ dense.X)
    assert (centred_copy(table.X, np.zeros((2, p))) == dense.X).all()
    assert (as_scipy(as_compressed(table.X), "csr").toarray() == dense.X).all()
    ours, theirs = describe(table, True), describe(dense, True)
    for name in ("means", "squares", "cross"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-9)
    moments, contrasts = cross_products_of(dense.target(0), True), rng.normal(size=(2, p + 1))
    found = [contrast_products(data.target(0), moments, contrasts) for data in both]
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours, theirs)
    pairs = rng.normal(size=(k, 2, p + 1)) * [[1], [1e-17]]
    header = cross_products_of(dense, True).header
    np.testing.assert_allclose(*(_exact_gradients(data, pairs, header) for data in both), 1e-13)


def test_threads_change_no_bit(both):
    with threads.threaded_from(np.inf):
        serial = cross_products_of(both[0], True).gram()
    with threads.threaded_from(0.0):
        assert (cross_products_of(both[0], True).gram() == serial).all()


def test_a_copy_of_a_table_reads_its_own_columns(both):
    table = pickle.loads(pickle.dumps(both[0].X))
    assert list(table.numbers[:, 0]) == [column.ctypes.data for column in table.numbers.columns]
    assert (centred_copy(table, np.zeros((2, table.n_columns))) == both[1].X).all()
