import sys

import llvmlite.binding
import numpy as np
import pytest
import scipy.sparse

import fastreg
from benchmarks import datasets
from fastreg.core.kernels.predict import predict_rows
from fastreg.jit import threads
from fastreg.jit.decorators import helper, serial
from fastreg.jit.simd import LANES, exp2, load, store
from tests.helpers import assert_close, run_python

CALLS = {
    "ols": lambda X, y: fastreg.ols(X, y).predict(X),
    "refined": lambda X, y: fastreg.ols(X[:, [0, 0, 1, 2]], y).coef,
    "wide ridge": lambda X, y: fastreg.RidgeCV().fit(X.reshape(200, -1), y[:200]).coef_,
    "sparse ridge": lambda X, y: (
        fastreg.ridge(scipy.sparse.csr_array(np.tile(X.reshape(200, -1), 3)), y[:200]).coef
    ),
    "summary": lambda X, y: fastreg.ols(X, y).summary(X, y, cov_type="HC3").covariance,
    "wide lasso": lambda X, y: (
        fastreg.lasso_path(X.reshape(200, -1), y[:200], alphas=9, tol=1e-13).coefs
    ),
    "sparse lasso": lambda X, y: fastreg.lasso(scipy.sparse.csc_array(X), y, 0.1).coef,
    "sgd": lambda X, y: fastreg.sgd(X, X[:, :3], max_iter=2, tol=None, random_state=0).coef,
    "batches": lambda X, y: (
        fastreg.sgd(X, y, batch_size=9000, max_iter=2, tol=None, random_state=0).coef
    ),
    "lwlr": lambda X, y: fastreg.lwlr(X[:, :2], y, X[:300, :2], 0.5),
    "lowess": lambda X, y: fastreg.lowess(X[:9000, 0], y[:9000]),
    "groups": lambda X, y: fastreg.fit_groups(X, y, np.arange(len(y)) % 500).coef,
    "rolling": lambda X, y: fastreg.fit_rolling(X[:, :3], y, 60).coef[60:],
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_twins_agree_to_the_bit(call):
    X, y = datasets.gaussian(40_000, 12)
    with threads.threaded_from(np.inf):
        expected = call(X, y)
    with threads.threaded_from(0):
        assert np.array_equal(call(X, y), expected)


@pytest.mark.parametrize(
    "name",
    [
        "ols",
        "refined",
        "wide ridge",
        "sparse ridge",
        "summary",
        "wide lasso",
        "sgd",
        "groups",
        "rolling",
    ],
)
def test_short_calls_give_the_same_answer(name, monkeypatch):
    X, y = datasets.gaussian(6000, 12)
    expected = CALLS[name](X, y)
    monkeypatch.setattr(threads, "CALL_WORK", 2e5)
    assert_close(CALLS[name](X, y), expected, 1e-6)


def test_one_compiled_version_serves_every_layout():
    X = np.ones((20, 4))
    fit = fastreg.ols(X, X[:, 0])
    fit.predict(X)
    compiled = len(predict_rows.serial.signatures)
    for view in (np.asfortranarray(X), X[::2], np.broadcast_to(1.0, (3, 4))):
        assert (fit.predict(view) == 1).all()
    assert len(predict_rows.serial.signatures) == compiled


def test_exp2():
    def powers(x):
        for i in range(0, len(x), LANES):
            store(x, i, exp2(load(x, i)))

    x = np.linspace(-700, 700, 80_000)
    found = x.copy()
    serial(powers)(found)
    np.testing.assert_allclose(found, np.exp2(x), 5e-16)


@helper
def tail(values):
    return values[1:], len(values)


def test_a_helper_may_hand_an_array_to_a_caller_that_allocates():
    def total(values):
        rest, count = tail(values)
        return rest[0] + count + np.zeros(1)[0]

    values = np.arange(3.0)
    references = sys.getrefcount(values)
    assert serial(total)(values) == 4.0
    assert sys.getrefcount(values) == references


def test_a_widened_call_is_filed_under_its_exact_types(monkeypatch):
    X = np.ones((20, 4))
    fit = fastreg.ols(X, X[:, 0])
    fit.predict(X)
    monkeypatch.setattr(predict_rows.serial, "_compile_for_args", None)
    assert (fit.predict(X) == 1).all()


def test_lanes_follow_the_processor():
    assert (8 if llvmlite.binding.get_host_cpu_features().get("avx512f") else 4) == LANES


def test_checked_indexing_covers_vector_loads():
    code = """
        import numpy as np
        from fastreg.jit.decorators import serial
        from fastreg.jit.simd import load, total
        try:
            serial(lambda x: total(load(x, 0)))(np.ones(3))
        except IndexError:
            print("caught")
    """
    assert run_python(code, NUMBA_BOUNDSCHECK="1") == "caught"
