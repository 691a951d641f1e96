import numpy as np
import pytest

from fastreg.core.cholesky import cholesky, factor_matrix
from fastreg.core.moments import cross_products_of
from fastreg.data.arrays import as_data
from fastreg.jit import threads
from tests.helpers import assert_close


@pytest.mark.parametrize("p", [1, 23, 24, 25, 27, 49, 89, 330])
def test_panels_give_lapacks_factor(p, rng, monkeypatch):
    X = rng.standard_normal((3 * p, p))
    monkeypatch.setattr(threads, "CALL_WORK", 2e6)
    factor, _, rank = factor_matrix(X.T @ X + np.triu(np.full((p, p), np.nan), 1))
    assert rank == p
    assert_close(factor, np.linalg.cholesky(X.T @ X), 1e-13)


def test_a_dependent_column_fails_or_is_left_out(rng):
    X = rng.integers(-3, 4, (200, 60)).astype(float)
    X[:, 30] = X[:, 2] - X[:, 29]
    assert factor_matrix(X.T @ X)[1] > 1e13
    factor = cholesky(cross_products_of(as_data(X, X[:, 0], None), False), np.zeros(60), 1e-13)[0]
    assert np.argwhere(np.isinf(factor)).tolist() == [[30, 30]]
    factor[30, 30] = 0.0
    assert_close(factor @ factor.T, X.T @ X, 1e-13)
