"""Models pickled by a release must open, whole, in every later one.

Never rewrite a stored file. For a new format, add one: ``python -m tests.test_stored 2``.
"""

import dataclasses
import pickle
import pickletools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastreg
from tests.estimator_base.test_protocol import NAMES
from tests.helpers import assert_close

FOLDER = Path(__file__).parent / "stored"
STEPS = np.arange(30.0)
X = np.column_stack([np.sin(STEPS), np.cos(STEPS**2)])
Y, GROUPS = X @ [2.0, -1.0] + np.sin(7 * STEPS) / 4, STEPS // 10
FRAME = pd.DataFrame({"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b")})


def samples():
    models = {name: getattr(fastreg, name)().fit(X, Y) for name in NAMES}
    framed = fastreg.LinearRegression().fit(FRAME, Y)
    records = [
        *(model.result_ for model in models.values()),
        models["SGDRegressor"].history_,
        framed.encoding_,
        summary := framed.summary(FRAME, Y),
        summary.intervals(FRAME),
        fastreg.lasso_path(X, Y, alphas=3),
        fastreg.fit_groups(X, Y, GROUPS),
        fastreg.fit_rolling(X, Y, 10),
        fastreg.learning_curve(fastreg.Ridge(), X, Y),
        fastreg.bias_variance(fastreg.Ridge(), X, Y, n_rounds=9),
    ]
    return models | {type(record).__name__: record for record in records}


def answer(model):
    if isinstance(model, fastreg.GroupFits):
        return model.predict(X, GROUPS)
    if isinstance(model, fastreg.Summary):
        return model.intervals(FRAME).prediction
    if hasattr(model, "partial_fit"):
        return pickle.loads(pickle.dumps(model)).partial_fit(X[:1], Y[:1] + 1).predict(X)
    return model.predict(X) if hasattr(model, "predict") else 1.0


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pickle")), ids=lambda path: path.name)
def test_stored_models_open_whole(path):
    for model, expected in pickle.loads(path.read_bytes()).values():
        assert_close(answer(model), expected)
        if dataclasses.is_dataclass(model):
            assert {field.name for field in dataclasses.fields(model)} <= set(vars(model))
        else:
            model.get_params()


def test_every_class_has_a_sample_and_pickles_under_public_names():
    classes = {name for name in fastreg.__all__ if isinstance(getattr(fastreg, name), type)}
    newest = pickle.loads(max(FOLDER.glob("*.pickle")).read_bytes())
    assert set(newest) == classes - {"ConvergenceWarning"}
    fresh = samples()
    for model in fresh.values():
        answer(model)  # Whatever this caches must stay out of the pickle.
    imported = [
        name for op, name, _ in pickletools.genops(pickle.dumps(fresh, 3)) if op.name == "GLOBAL"
    ]
    assert {name.split()[0] for name in imported if not name.startswith("numpy")} == {"fastreg"}


if __name__ == "__main__":
    with open(FOLDER / f"format-{sys.argv[1]}.pickle", "xb") as file:
        pickle.dump({name: (model, answer(model)) for name, model in samples().items()}, file, 4)
