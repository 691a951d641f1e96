"""Models pickled by a release must open, whole, in every later one.

Never rewrite a stored file. For a new format, add one: ``python -m tests.test_stored 2``.
"""

import dataclasses
import io
import pickle
import pickletools
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import fastreg
from tests.estimator_base.test_protocol import GLMS, NAMES
from tests.helpers import assert_close

FOLDER = Path(__file__).parent / "stored"
STEPS = np.arange(30.0)
X = np.column_stack([np.sin(STEPS), np.cos(STEPS**2)])
Y, GROUPS = X @ [2.0, -1.0] + np.sin(7 * STEPS) / 4, STEPS // 10
FRAME = pd.DataFrame({"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b")})
MIGRATED = {"PolynomialRegression.l1_ratio"}  # Stored values that change, each with its own test.


def samples():
    models = {name: getattr(fastreg, name)().fit(X, Y) for name in NAMES}
    models |= {name: getattr(fastreg, name)().fit(X, abs(Y)) for name in GLMS}
    framed = fastreg.LinearRegression().fit(FRAME, Y)
    records = [
        *(model.result_ for model in models.values()),
        models["SGDRegressor"].history_,
        framed.encoding_,
        summary := framed.summary(FRAME, Y),
        summary.intervals(FRAME),
        summary.test("kind"),
        framed.influence(FRAME, Y),
        fastreg.lasso_path(X, Y, alphas=3),
        fastreg.glm_path(X, abs(Y), "gamma", alphas=3),
        models["GLMRegressor"].summary(X, abs(Y)),
        fastreg.fit_groups(X, Y, GROUPS),
        fastreg.fit_rolling(X, Y, 10),
        fastreg.learning_curve(fastreg.Ridge(), X, Y),
        fastreg.bias_variance(fastreg.Ridge(), X, Y, n_rounds=9),
    ]
    gappy = FRAME.assign(when=pd.to_datetime(STEPS, unit="D"), x=FRAME["x"].mask(STEPS == 3))
    variants = {
        "table: stream": fastreg.LinearRegression().partial_fit(FRAME, Y),
        "table: descent": fastreg.SGDRegressor(shuffle=False).partial_fit(FRAME, Y),
        "table: absorbed": fastreg.ols(FRAME, Y, absorb="kind"),
        "table: gaps and dates": fastreg.lasso(gappy, Y, 0.01, missing="drop"),
    }
    return models | {type(record).__name__: record for record in records} | variants


def answer(model):
    """What a model computes when it is used. None for a record that only holds numbers."""
    if isinstance(model, fastreg.GroupFits):
        return model.predict(X, GROUPS)
    if isinstance(model, fastreg.RollingFits):  # Format 1 has no statistics.
        return model.standard_errors
    if isinstance(model, fastreg.Summary):
        return model.intervals(FRAME).prediction
    rows, encoding = X, getattr(getattr(model, "result_", model), "encoding", None)
    if encoding is not None:
        rows = FRAME.assign(when=pd.to_datetime(STEPS, unit="D"))[list(encoding.columns)]
    if hasattr(model, "partial_fit"):
        return pickle.loads(pickle.dumps(model)).partial_fit(rows[:1], Y[:1] + 1).predict(rows)
    return model.predict(rows) if hasattr(model, "predict") else None


class Bare:
    """Stands in for each of fastreg's classes, to show what a file holds before any migration."""


class BareUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        if module != "fastreg":
            return super().find_class(module, name)
        return (lambda _: Bare) if name == "_public" else Bare


def assert_kept(opened, stored, place):
    """Every stored value, however deep, is on the opened object."""
    if isinstance(stored, Bare):
        for name in vars(stored).keys() - {"_format"}:
            if f"{place}.{name}" not in MIGRATED:
                assert_kept(getattr(opened, name), getattr(stored, name), f"{place}.{name}")
    else:
        np.testing.assert_equal(opened, stored, place)


def assert_opens_whole(content):
    bare = BareUnpickler(io.BytesIO(content)).load()
    for name, (model, expected) in pickle.loads(content).items():
        assert_kept(model, bare[name][0], name)
        if (found := answer(model)) is not None:
            assert_close(found, expected)
        if dataclasses.is_dataclass(model):
            assert {field.name for field in dataclasses.fields(model)} <= set(vars(model))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.pickle")), ids=lambda path: path.name)
def test_stored_models_open_whole(path):
    assert_opens_whole(path.read_bytes())


def test_new_models_open_whole():
    assert_opens_whole(pickle.dumps({name: (m, answer(m)) for name, m in samples().items()}))


def test_format_1_is_migrated():
    stored = pickle.loads((FOLDER / "format-1.pickle").read_bytes())
    polynomial, predictions = stored["PolynomialRegression"]
    assert_close(clone(polynomial).fit(X, Y).predict(X), predictions)
    assert list(stored["RidgeCV"][0].alphas_) == [0.1, 1.0, 10.0]
    encoded = stored["Encoding"][0].transform(FRAME)
    assert_close(encoded, np.column_stack([X[:, 0], FRAME["kind"] == "b"]))


def test_format_1_keeps_its_labels_and_refuses_a_new_level():
    encoding = fastreg.Encoding.__new__(fastreg.Encoding)
    encoding.__setstate__({"columns": ("c",), "levels": {"c": ["10.0", "4.0"]}, "references": ()})
    assert encoding.names == ("c_10.0", "c_4.0")
    assert encoding.transform(pd.DataFrame({"c": [4, 10.0]})).tolist() == [[0, 1], [1, 0]]
    with pytest.raises(ValueError, match="never saw"):
        encoding.transform(pd.DataFrame({"c": [5]}))


def test_functions_and_classes_pickle_under_public_names():
    for name in set(fastreg.__all__) - {"ConvergenceWarning"}:
        content = pickle.dumps(getattr(fastreg, name), 3)
        assert pickle.loads(content) is getattr(fastreg, name)
        assert b"fastreg." not in content


class Subclass(fastreg.Ridge):
    pass


def test_a_subclass_pickles_as_itself():
    assert type(pickle.loads(pickle.dumps(Subclass().fit(X, Y)))) is Subclass


def test_every_class_has_a_sample_and_pickles_under_public_names():
    classes = {name for name in fastreg.__all__ if isinstance(getattr(fastreg, name), type)}
    newest = pickle.loads(max(FOLDER.glob("*.pickle")).read_bytes())
    assert {name for name in newest if ":" not in name} == classes - {"ConvergenceWarning"}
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
