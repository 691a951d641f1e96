"""Each estimator beside its scikit-learn namesake, over many shapes and kinds of storage."""

from functools import partial

import numpy as np

import fastreg

from .. import datasets
from .case import Case, add, sklearn_model

MODELS = {
    "LinearRegression": {},
    "Ridge": {},
    "RidgeCV": {},
    "Lasso": {"alpha": 0.03},
    "ElasticNet": {"alpha": 0.03, "l1_ratio": 0.2},
    "LassoCV": {},
    "SGDRegressor": {"max_iter": 5, "tol": None, "random_state": 0},
}
SHAPES = (
    (37, 3),
    (1500, 13),
    (1700, 13),
    (30_000, 70),
    (3000, 550),
    (3000, 650),
    (700, 650),
    (150, 3000),
)


def as_frame(X):
    import pandas as pd

    return pd.DataFrame(X).add_prefix("x")


FORMS = {
    "C": lambda X, y: (X, y, None),
    "F": lambda X, y: (np.asfortranarray(X), y, None),
    "strided": lambda X, y: (np.repeat(X, 2, axis=1)[:, ::2], y, None),
    "float32": lambda X, y: (X.astype(np.float32), y.astype(np.float32), None),
    "frame": lambda X, y: (as_frame(X), y, None),
    "weighted": lambda X, y: (X, y, 1 + np.cos(np.arange(len(y))) / 2),
    "3 targets": lambda X, y: (X, y[:, None] * [1, 2, 3] + X[:, :3], None),
}


def pair(model, method, X, y, weights=None):
    ours, peer = getattr(fastreg, model)(**MODELS[model]), sklearn_model(model, **MODELS[model])
    ours.fit(X, y, sample_weight=weights), peer.fit(X, y, sample_weight=weights)
    least = peer.score(X, y, weights)

    def verify(_):
        assert ours.score(X, y, weights) > least - 0.05

    arguments = {"X": X} if method == "predict" else {"X": X, "y": y, "sample_weight": weights}
    ours_call, peer_call = (
        partial(getattr(fitted, method), **arguments) for fitted in (ours, peer)
    )
    return Case(ours_call, verify, {"sklearn": peer_call})


def dense(model, method, shape, form, size):
    X, y = datasets.gaussian(size(shape[0]), size(shape[1]), 0.4, 12, seed=77)
    return pair(model, method, *FORMS[form](X, y))


def sparse(model, method, size):
    return pair(
        model, method, *datasets.sparse(size(30_000), size(2500), 0.01, 300, "csr", seed=77)
    )


def real(model, name, size):
    return pair(model, "fit", *datasets.real(name))


for model in MODELS:
    for shape in SHAPES:
        add(
            f"sweep: {model}.fit {shape[0]}×{shape[1]}",
            partial(dense, model, "fit", shape, "C"),
            best=2,
        )
    for form in list(FORMS)[1 : -1 if model in ("LassoCV", "SGDRegressor") else None]:
        add(
            f"sweep: {model}.fit 30000×70 {form}",
            partial(dense, model, "fit", (30_000, 70), form),
            best=2,
        )
    if model != "RidgeCV":
        add(f"sweep: {model}.fit sparse", partial(sparse, model, "fit"), best=2)
    if model != "SGDRegressor":  # scikit-learn's diverges on them.
        for name in ("diamonds", "ames", "riboflavin"):
            add(f"sweep: {model}.fit {name}", partial(real, model, name), best=2)
for method in ("predict", "score"):
    for form in FORMS:
        add(
            f"sweep: Ridge.{method} 30000×70 {form}",
            partial(dense, "Ridge", method, (30_000, 70), form),
            best=2,
        )
    add(f"sweep: Ridge.{method} 37×3", partial(dense, "Ridge", method, (37, 3), "C"), best=2)
    add(f"sweep: Ridge.{method} sparse", partial(sparse, "Ridge", method), best=2)
add(
    "sweep: SGDRegressor.partial_fit 1500×13",
    partial(dense, "SGDRegressor", "partial_fit", (1500, 13), "C"),
    best=2,
)
