"""Gradient descent: for the same epochs as the peer, to the same loss, and at the defaults."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

import fastreg

from .. import baselines, checks, datasets
from . import namesakes
from .case import Case, add
from .namesakes import sklearn_model

EPOCHS = {"max_iter": 5, "tol": None, "random_state": 0}


def per_sample(X, y, eta0, penalty, margin):
    ours = partial(fastreg.sgd, X, y, eta0=eta0, penalty=penalty, **EPOCHS)
    peers = {"sklearn": partial(sklearn_model("SGDRegressor", penalty=penalty, **EPOCHS).fit, X, y)}
    if isinstance(X, np.ndarray) and penalty == "l2":
        peers["numpy"] = partial(baselines.per_sample_descent, X, y, 0.01, 1e-4, 5, seed=0)
    fitted_peer = cache(peers["sklearn"])

    def verify(fit):
        assert checks.r_squared(y, X @ fit.coef + fit.intercept) > 0.1
        assert checks.keeps_up(X, y, fit.coef, fit.intercept, fitted_peer(), margin)

    return Case(ours, verify, peers)


def dense(n, p, eta0, penalty, size):
    X, y = datasets.gaussian(size(n), size(p))
    return per_sample(X, y, eta0, penalty, margin=1 / np.sqrt(len(y)))


def arranged(n, p, eta0, arrangement, size):
    """Column-major X, as an array or as a frame, and with its rows sorted by y or not."""
    import pandas as pd

    X, y = datasets.gaussian(size(n), size(p))
    order = y.argsort() if arrangement == "sorted frame" else slice(None)
    X = np.asfortranarray(X[order])
    X = X if arrangement == "column-major" else pd.DataFrame(X)
    case = per_sample(X, y[order], eta0, "l2", margin=1 / np.sqrt(len(y)))
    return replace(case, peers={"sklearn": case.peers["sklearn"]})


def sparse(eta0, size):
    X, y = datasets.sparse(size(200_000), size(100_000), 50 / size(100_000), layout="csr")
    return per_sample(X, y, eta0, "l2", margin=0.05)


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

    def verify(fit):
        """Only the textbook's full batches have one right answer: the others shuffle."""
        coef, intercept = peer()[-1]
        if full and not eta0:
            checks.close([*fit.coef, fit.intercept], [*coef, intercept])
        theirs = checks.r_squared(y, X @ coef + intercept)
        assert checks.r_squared(y, X @ fit.coef + fit.intercept) > theirs - 0.002

    return Case(ours, verify, {"numpy": peer})


def one_row(size):
    X, y = datasets.gaussian(100, 20)
    ours, peer = (
        model.partial_fit(X, y) for model in (fastreg.SGDRegressor(), sklearn_model("SGDRegressor"))
    )
    ours_call, peer_call = (partial(model.partial_fit, X[:1], y[:1]) for model in (ours, peer))
    before = ours.coef_.copy()

    def verify(model):
        assert (model.coef_ != before).all(), "it took no step"
        assert checks.r_squared(y, X @ model.coef_ + model.intercept_) > 0

    return Case(ours_call, verify, {"sklearn": peer_call})


def defaults(n, p, size):
    """The whole default call, to each library's own stopping rule.

    Wide rows have unit length, as those of texts do, since scikit-learn diverges on longer ones.
    """
    X, y = datasets.gaussian(size(n), size(p), 0.6)
    X, y = X / np.sqrt(X.shape[1]) if p > n else X, y / y.std()
    return namesakes.fits(*namesakes.pair("SGDRegressor", random_state=0), X, y)


def to_one_percent(n, p, size):
    """Each library's defaults, for the fewest epochs that come within 1% of the least loss."""
    X, y = datasets.gaussian(size(n), p, 0.6)
    y = (y - y.mean()) / y.std()
    best = baselines.least_squares(X, y)
    least = np.square(y - X @ best[:-1] - best[-1]).mean()

    def is_close(model):
        return np.square(y - X @ model.coef_ - model.intercept_).mean() <= 1.01 * least

    def ladder(make):
        return [
            partial(make(max_iter=epochs, tol=None, random_state=0).fit, X, y)
            for epochs in (1, 2, 3, 5, 10, 20, 50, 200)
        ]

    def verify(model):
        assert is_close(model)

    calls = ladder(fastreg.SGDRegressor)
    ours = next((call for call in calls if is_close(call())), calls[-1])
    return Case(ours, verify, {"sklearn": ladder(partial(sklearn_model, "SGDRegressor"))}, is_close)


for eta0, label in ((0.01, "numeric eta0"), ("auto", "auto")):
    for name, n, p, target in (
        ("1M×20", 1_000_000, 20, 10),
        ("200k×200", 200_000, 200, 7),
        ("10k×20", 10_000, 20, 4),
    ):
        add(f"sgd {name}, {label}", partial(dense, n, p, eta0, "l2"), sklearn=target, numpy=2)
        add(
            f"sgd {name}, elastic net, {label}", partial(dense, n, p, eta0, "elasticnet"), sklearn=5
        )
    for name, n, p in ("1M×20", 1_000_000, 20), ("200k×200", 200_000, 200):
        for kind, target in ("column-major", 5), ("frame", 5), ("sorted frame", 2):
            add(f"sgd {name}, {kind}, {label}", partial(arranged, n, p, eta0, kind), sklearn=target)
    add(f"sgd CSR 200k×100k, {label}", partial(sparse, eta0), sklearn=3)
    rate = "auto" if eta0 == "auto" else None
    add(f"sgd 1M×20, batches of 32, {label}", partial(batches, 32, rate), numpy=15)
    add(f"sgd 1M×20, full batch, {label}", partial(batches, "full", rate), numpy=3)
add("sgd partial_fit, one row", one_row, sklearn=15)
add("sgd defaults to 1% of the optimum, 1M×20", partial(to_one_percent, 1_000_000, 20))
add("sgd defaults to 1% of the optimum, 10k×20", partial(to_one_percent, 10_000, 20))
for name, n, p in ("200k×20", 200_000, 20), ("10k×200", 10_000, 200), ("500×20k", 500, 20_000):
    add(f"sgd defaults {name}", partial(defaults, n, p), sklearn=2)
