"""Gradient descent, for the same number of epochs as the peer."""

from functools import partial

import numpy as np

import fastreg
from fastreg.core.kernels.predict import row_dot
from fastreg.data.arrays import as_design
from fastreg.jit.decorators import serial
from fastreg.jit.simd import address_of, prefetch
from fastreg.models.sgd.kernels.one_row import fetch, locate

from .. import baselines, datasets
from .case import Case, add, sklearn_model

EPOCHS = {"max_iter": 5, "tol": None, "random_state": 0}


@serial
def _sum_errors(X, y, coef, order):
    total = 0.0
    for k in range(len(order) - 16):
        locate(X, order[k + 16])
        fetch(X, order[k + 8])
        prefetch(address_of(y, order[k + 8]))
        total += row_dot(X, order[k], coef) - y[order[k]]
    return total


def read_shuffled(X, y, order):
    """The memory limit: predict each epoch's rows on one thread, and take no steps."""
    design, coef = as_design(X)[0], np.ones(X.shape[1])
    return [_sum_errors(design, y, coef, order) for _ in range(EPOCHS["max_iter"])]


def learns(X, y, share=0.5):
    """A check that a fit leaves at most this share of the variance."""

    def verify(fit):
        assert np.square(y - X @ fit.coef - fit.intercept).mean() < share * y.var()

    return verify


def per_sample(X, y, eta0, penalty):
    ours = partial(fastreg.sgd, X, y, eta0=eta0, penalty=penalty, **EPOCHS)
    peer = partial(sklearn_model("SGDRegressor", penalty=penalty, **EPOCHS).fit, X, y)
    peers = {"sklearn": peer}
    if X.size > 1e6 and penalty == "l2":
        peers["read"] = partial(read_shuffled, X, y, np.random.default_rng(0).permutation(len(y)))
    return Case(ours, learns(X, y, 0.9), peers)


def dense(n, p, eta0, penalty, size):
    return per_sample(*datasets.gaussian(size(n), size(p)), eta0, penalty)


def sparse(eta0, size):
    X, y = datasets.sparse(size(200_000), size(100_000), 50 / size(100_000), layout="csr")
    return per_sample(X, y, eta0, "l2")


def batches(batch_size, eta0, size):
    X, y = datasets.gaussian(size(1_000_000), 20)
    full = batch_size == "full"
    rate, epochs = (0.5, 20) if full else (0.01, 5)
    ours = partial(
        fastreg.sgd,
        X,
        y,
        batch_size=batch_size,
        eta0=eta0 or rate,
        learning_rate="constant",
        penalty=None,
        **{**EPOCHS, "max_iter": epochs},
    )
    rows, seed = (len(y), None) if full else (batch_size, 0)
    peer = partial(baselines.gradient_descent, X, y, lambda _: rate, epochs, rows, seed)
    return Case(ours, learns(X, y), {"numpy": peer})


def one_row(size):
    X, y = datasets.gaussian(100, 20)
    ours, peer = (
        model.partial_fit(X, y) for model in (fastreg.SGDRegressor(), sklearn_model("SGDRegressor"))
    )
    ours_call, peer_call = (partial(model.partial_fit, X[:1], y[:1]) for model in (ours, peer))
    return Case(ours_call, lambda model: learns(X, y, 1.0)(model.result_), {"sklearn": peer_call})


def to_one_percent(n, p, size):
    """Each library's defaults, for the fewest epochs that come within 1% of the least loss."""
    X, y = datasets.gaussian(size(n), p, 0.6)
    y = (y - y.mean()) / y.std()
    least = np.square(y - fastreg.ols(X, y).predict(X)).mean()

    def is_close(model):
        return np.square(y - model.predict(X)).mean() <= 1.01 * least

    def ladder(make):
        return [
            partial(make(max_iter=epochs, tol=None, random_state=0).fit, X, y)
            for epochs in (1, 2, 3, 5, 10, 20, 50, 200)
        ]

    def verify(model):
        assert is_close(model)

    ours = next(call for call in ladder(fastreg.SGDRegressor) if is_close(call()))
    return Case(ours, verify, {"sklearn": ladder(partial(sklearn_model, "SGDRegressor"))}, is_close)


for eta0, label in ((0.01, "numeric eta0"), ("auto", "auto")):
    for name, n, p, target in (
        ("1M×20", 1_000_000, 20, 10),
        ("200k×200", 200_000, 200, 7),
        ("10k×20", 10_000, 20, 4),
    ):
        add(f"sgd {name}, {label}", partial(dense, n, p, eta0, "l2"), sklearn=target)
        add(
            f"sgd {name}, elastic net, {label}", partial(dense, n, p, eta0, "elasticnet"), sklearn=5
        )
    add(f"sgd CSR 200k×100k, {label}", partial(sparse, eta0), sklearn=3)
    rate = "auto" if eta0 == "auto" else None
    add(f"sgd 1M×20, batches of 32, {label}", partial(batches, 32, rate), rate is None, numpy=15)
    add(f"sgd 1M×20, full batch, {label}", partial(batches, "full", rate), rate is None, numpy=3)
add("sgd partial_fit, one row", one_row, sklearn=15)
add("sgd defaults to 1% of the optimum, 1M×20", partial(to_one_percent, 1_000_000, 20))
add("sgd defaults to 1% of the optimum, 10k×20", partial(to_one_percent, 10_000, 20))
