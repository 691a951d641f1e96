"""Kernels do not check their indices, so no value that a user can build may reach one unchecked."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fastreg
from tests.data.test_inputs import MODELS, SPARSE_MODELS
from tests.helpers import assert_close, problem


def test_a_model_built_by_hand_predicts():
    model = fastreg.Lasso()
    model.coef_, model.intercept_ = [[1, 2], [0, -1]], 3
    assert_close(model.predict([[1.0, 1.0]]), [[6.0, 2.0]])
    model.feature_names_in_, model.coef_ = ["a", "b"], pd.Series({"b": 10, "a": 1})
    assert_close(model.predict(pd.DataFrame({"b": [1], "a": [2]})), [15.0])
    assert_close(fastreg.Fit([1, 2], 0, None).predict([[3, 4]]), [11.0])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("intercept_", np.zeros(2)),
        ("intercept_", np.zeros((4, 4))),
        ("intercept_", []),
        ("coef_", np.zeros((0, 3))),
        ("coef_", np.zeros((4, 2))),
        ("coef_", np.zeros((2, 2, 3))),
    ],
)
def test_attributes_of_the_wrong_shape_are_refused(name, value):
    X, _, _ = problem(40, 3)
    model = fastreg.Ridge().fit(X, X[:, [0, 1, 2, 0]])
    setattr(model, name, value)
    with pytest.raises(ValueError, match=r"intercept must|coef must|features"):
        model.predict(X)


@pytest.mark.parametrize(
    ("make", "changes"),
    [
        (fastreg.polynomial, {"degree": 5}),
        (fastreg.polynomial, {"degree": 0}),
        (fastreg.polynomial, {"scale": np.ones(1)}),
        (fastreg.polynomial, {"shifted_coef": np.ones((1, 2))}),
        (fastreg.polynomial, {"shifted_intercept": np.ones(0)}),
        (fastreg.lasso_path, {"intercepts": np.ones(2)}),
        (fastreg.stagewise, {"n_iter": 10**6}),
        (fastreg.stagewise, {"coef": np.ones(1)}),
        (fastreg.stagewise, {"moves": np.zeros(3, np.int32)}),
    ],
)
def test_inconsistent_records_are_refused(make, changes):
    X, y, _ = problem(40, 3)
    record = dataclasses.replace(make(X, y), **changes)
    with pytest.raises(ValueError, match=next(iter(changes))[-4:-1] + "|must"):
        record.path() if make is fastreg.stagewise else record.predict(X)


@pytest.mark.parametrize("name", SPARSE_MODELS)
@pytest.mark.parametrize("layout", [scipy.sparse.csr_array, scipy.sparse.csc_array])
@pytest.mark.parametrize(
    ("part", "place", "value"),
    [("indices", 5, 10**9), ("indices", 0, -1), ("indptr", 1, 10**9), ("indptr", -1, 10**9)],
)
def test_sparse_indices_outside_the_matrix_are_refused(name, layout, part, place, value):
    X, y, _ = problem(40, 3)
    X = layout(X)
    getattr(X, part)[place] = value
    with pytest.raises(ValueError, match="indices or an indptr that do not fit"):
        MODELS[name](X, y)


def test_a_polynomial_uses_coefficients_that_were_set_by_hand():
    X, y, _ = problem(40, 1)
    model = fastreg.PolynomialRegression().fit(X, y)
    model.coef_[:], model.intercept_ = [2, 3], 1
    assert_close(model.predict([[10.0]]), [321.0])


@pytest.mark.parametrize("row", [-50, 10**9])
def test_a_split_outside_the_rows_is_refused(row):
    X, y, _ = problem(40, 3)
    cv = [(np.append(row, np.arange(30)), np.arange(30, 40))]
    with pytest.raises(ValueError, match="rows outside"):
        fastreg.learning_curve(fastreg.Ridge(), X, y, cv=cv)
    with pytest.raises(ValueError, match="rows outside"):
        fastreg.LassoCV(cv=cv).fit(X, y)


def test_a_fit_replaces_only_its_own_attributes():
    X, y, _ = problem(40, 3)
    model = fastreg.Ridge().fit(pd.DataFrame(X, columns=list("abc")), y)
    model.note_ = "kept"
    assert model.fit(X, y).note_ == "kept"
    assert not hasattr(model, "feature_names_in_")
    assert type(model.intercept_) is np.float64
