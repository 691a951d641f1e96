"""Streams of chunks, and very many targets."""

from functools import partial

import numpy as np

import fastreg

from .. import baselines, datasets
from ..checks import close
from .case import Case, add
from .namesakes import sklearn_model


def indicator_stream(n, n_chunks, size):
    """Every level's indicator, so that only the penalty makes the fit unique."""
    import pandas as pd

    frame, y = datasets.categorical(size(n), 1, (10, 30, 80))
    X = np.ascontiguousarray(pd.get_dummies(frame, dtype=float))
    chunks = list(zip(np.array_split(X, n_chunks), np.array_split(y, n_chunks), strict=True))

    def ours():
        model = fastreg.Ridge()
        for chunk in chunks:
            model.partial_fit(*chunk)
        return model

    def numpy():
        gram = cross = sums = total = count = 0.0
        for rows, targets in chunks:
            gram, cross = gram + rows.T @ rows, cross + targets @ rows
            sums, total, count = sums + rows.sum(axis=0), total + targets.sum(), count + len(rows)
            centred = gram - np.outer(sums, sums / count) + np.eye(len(gram))
            coef = np.linalg.solve(centred, cross - sums * total / count)
        return coef

    expected = baselines.least_squares(X, y, 1.0)
    return Case(ours, lambda m: close([*m.coef_, m.intercept_], expected), {"numpy": numpy})


def many_targets(n, p, k, size):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((n, p))
    Y = X @ generator.standard_normal((p, size(k))) + generator.standard_normal((n, size(k)))
    design = np.column_stack([X, np.ones(n)])
    peers = {
        "numpy": lambda: np.linalg.pinv(design) @ Y,
        "sklearn": partial(sklearn_model("LinearRegression").fit, X, Y),
    }

    def verify(fit):
        close(np.column_stack([fit.coef, fit.intercept]), np.linalg.lstsq(design, Y)[0].T)

    return Case(partial(fastreg.ols, X, Y), verify, peers)


add("Ridge.partial_fit 60k×121 indicators", partial(indicator_stream, 60_000, 30), numpy=1)
add("ols 300×10, 16,000 targets", partial(many_targets, 300, 10, 16_000), numpy=1, sklearn=20)
add("ols 2k×100, 5,000 targets", partial(many_targets, 2000, 100, 5000), numpy=1)
