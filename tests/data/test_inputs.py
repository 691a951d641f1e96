"""Every kind of input, and every refusal, through every model."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse

import fastreg
from tests.helpers import assert_close, problem

QUERIES = np.array([[1.0, 0, 3], [-2, 1, 0]])
MODELS = {
    "ols": lambda X, y, **w: fastreg.ols(X, y, **w).coef,
    "ridge": lambda X, y, **w: fastreg.ridge(X, y, 2.0, **w).coef,
    "ridge_path": lambda X, y, **w: fastreg.ridge_path(X, y, alphas=3, **w).coefs,
    "lasso": lambda X, y, **w: fastreg.lasso(X, y, 0.1, tol=1e-13, **w).coef,
    "elastic_net_path": lambda X, y, **w: (
        fastreg.elastic_net_path(X, y, alphas=3, tol=1e-13, **w).coefs
    ),
    "sgd": lambda X, y, **w: fastreg.sgd(X, y, random_state=0, **w).coef,
    "polynomial": lambda X, y, **w: fastreg.polynomial(X, y, 2, **w).coef,
    "stagewise": lambda X, y, **w: fastreg.stagewise(X, y, step=0.01, n_steps=90, **w).coef,
    "lwlr": lambda X, y, **w: fastreg.lwlr(X, y, QUERIES, 4.0, **w),
    "fit_groups": lambda X, y, **w: fastreg.fit_groups(X, y, np.zeros(len(X)), **w).coef,
    "fit_rolling": lambda X, y, **w: fastreg.fit_rolling(X, y, None, **w).coef[-1],
}
SPARSE_MODELS = list(MODELS)[:6]
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def whole_numbers():
    X, y, weights = problem(60, 3)
    X[:, 1] = X[:, 1] > X[:, 1].mean()
    return X.round(), y.round(), weights


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "lists": lambda a: a.tolist(),
    "int8": lambda a: a.astype(np.int8),
    "objects": lambda a: a.astype(object),
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "big-endian": lambda a: a.astype(">f8"),
    "read-only": read_only,
    "unmasked": np.ma.masked_invalid,
    "column": lambda a: a.reshape(len(a), -1),
    "nullable": lambda a: pd.DataFrame(a).astype("Int64"),
    "polars": lambda a: pl.DataFrame(a) if a.ndim > 1 else pl.Series(a),
}


@every_model
def test_any_form_gives_the_same_fit(model, tmp_path):
    X, y, weights = whole_numbers()
    expected = model(X, y, sample_weight=weights)
    for form in FORMS.values():
        assert_close(model(form(X), form(y), sample_weight=form(weights)), expected)
    np.save(tmp_path / "X.npy", X)
    assert_close(
        model(np.load(tmp_path / "X.npy", mmap_mode="r"), y, sample_weight=weights), expected
    )
    mixed = pd.DataFrame(X).astype({0: int, 1: bool})
    assert_close(model(mixed, y, sample_weight=weights), expected)
    assert all(map(np.array_equal, (X, y, weights), whole_numbers()))


@every_model
def test_float32_is_the_float64_fit_of_its_values(model):
    X, y, _ = (values.astype(np.float32) for values in problem(60, 3))
    assert_close(model(np.asfortranarray(X), y), model(X.astype(float), y.astype(float)))


@pytest.mark.parametrize("name", SPARSE_MODELS)
def test_untidy_sparse_input_gives_the_dense_fit(name):
    X, y, weights = whole_numbers()
    X[:, 2] += 1.7e12 * (name != "sgd")
    halves = np.tile(X[:, ::-1] / 2, 2).ravel()
    untidy = scipy.sparse.csr_array((halves, np.tile([2, 1, 0], 120), 6 * np.arange(61)))
    expected = MODELS[name](X, y, sample_weight=weights)
    for matrix in (untidy, scipy.sparse.coo_matrix(X), scipy.sparse.csc_array(X)):
        assert_close(MODELS[name](matrix, y, sample_weight=weights), expected, 1e-6)
    assert untidy.nnz == 360


@pytest.mark.parametrize("name", [name for name in MODELS if name != "sgd"])
def test_weights_are_repeats(name):
    X, y, weights = problem(60, 3)
    counts = weights.astype(int)
    X[counts == 0] *= 1e6
    assert_close(
        MODELS[name](X, y, sample_weight=weights),
        MODELS[name](X.repeat(counts, 0), y.repeat(counts)),
    )


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("lwlr", "polynomial")])
def test_timestamps_and_constants(name):
    X, y, weights = whole_numbers()
    X[:, 1] = np.where(weights > 0, 0.1, 5.0)
    found = MODELS[name](X + np.array([1.7e12, 0, 0]), y, sample_weight=weights)
    assert_close(found, MODELS[name](X, y, sample_weight=weights), 1e-3 if name == "sgd" else 1e-9)
    assert not found.reshape(3, -1)[1].any()


def spoilt(array, index, value):
    array = array.astype(object if not isinstance(value, float) else float)
    array[index] = value
    return array


REFUSALS = {
    "X contains NaN at row 7, column 2": lambda X, y, w: (spoilt(X, (7, 2), np.nan), y, None),
    "X contains infinity at row 9, column 0": lambda X, y, w: (
        spoilt(X, (9, 0), -np.inf),
        y,
        spoilt(w, 9, 0.0),
    ),
    "y contains NaN at row 59": lambda X, y, w: (X, spoilt(y, 59, np.nan), w),
    "NaN at row 3, column 1.*missing=.drop": lambda X, y, w: (spoilt(X, (3, 1), pd.NA), y, w),
    "masked value at row 0, column 0": lambda X, y, w: (np.ma.masked_equal(X, X[0, 0]), y, w),
    "X has 'a' at row 2": lambda X, y, w: (spoilt(X, (2, 0), "a"), y, w),
    "60 rows but y has 59": lambda X, y, w: (X, y[1:], None),
    "sample_weight has shape": lambda X, y, w: (X, y, w[1:]),
    "no rows": lambda X, y, w: (X[:0], y[:0], None),
    "Complex": lambda X, y, w: (X + 1j, y, w),
    "negative at row 4": lambda X, y, w: (X, y, spoilt(w, 4, -1.0)),
    "sample_weight contains NaN": lambda X, y, w: (X, y, spoilt(w, 4, np.nan)),
    "zero for every row": lambda X, y, w: (X, y, 0 * w),
    "too large": lambda X, y, w: (X * 1e200, y, w),
}


@every_model
@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_refused_with_its_cause(model, message):
    X, y, weights = REFUSALS[message](*problem(60, 3))
    with pytest.raises((ValueError, TypeError), match=message):
        model(X, y, sample_weight=weights)


@pytest.mark.parametrize("name", SPARSE_MODELS)
@pytest.mark.parametrize("shape", [(5, 200), (3000, 100)])
@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
def test_nan_is_found_on_every_route(name, shape, storage):
    X, y, _ = problem(*shape)
    with pytest.raises(ValueError, match="NaN at row 4, column 77"):
        MODELS[name](storage(spoilt(X, (4, 77), np.nan)), y)


@pytest.mark.parametrize(
    ("function", "option", "value"),
    [
        (fastreg.ridge, "alpha", -1),
        (fastreg.ridge, "alpha", [1, 2]),
        (fastreg.ols, "fit_intercept", "no"),
        (fastreg.lasso, "alpha", np.nan),
        (fastreg.lasso, "tolerance", 1),
        (fastreg.lasso, "bounds", (1, 0)),
        (fastreg.lasso, "penalty_factor", [1, 1]),
        (fastreg.elastic_net, "l1_ratio", 1.5),
        (fastreg.lasso_path, "alphas", 0),
        (fastreg.sgd, "loss", "hubber"),
        (fastreg.sgd, "batch_size", 0),
        (fastreg.sgd, "learning_rate", lambda t: -1.0),
        (fastreg.polynomial, "degree", 1.5),
        (fastreg.polynomial, "penalty", "L2"),
        (fastreg.stagewise, "step", 0),
        (fastreg.local_fit, "bandwidth", 0),
        (fastreg.local_fit, "kernel", "gauss"),
        (fastreg.fit_rolling, "window", 0),
    ],
)
def test_bad_options_are_named(function, option, value):
    with pytest.raises((ValueError, TypeError), match=option):
        function(*problem(60, 3)[:2], **{option: value})


@pytest.mark.parametrize("function", [fastreg.ols, fastreg.polynomial, fastreg.local_fit])
def test_new_rows_are_checked_and_matched_by_name(function):
    X, y, _ = problem(60, 3)
    frame = pd.DataFrame(X, columns=list("abc"))
    fit = function(frame, y)
    assert_close(
        fit.predict(pl.DataFrame({name: frame[name].to_numpy() for name in "cab"})), fit.predict(X)
    )
    with pytest.raises(ValueError, match=r"Missing: \['c'\]. Unseen: \['d'\]"):
        fit.predict(frame.rename(columns={"c": "d"}))
    with pytest.raises(ValueError, match="2 features"):
        fit.predict(X[:, :2])
    with pytest.raises(ValueError, match=r"NaN at row 30, column 1 \('b'\)"):
        fit.predict(spoilt(X, (30, 1), np.nan))


def test_an_array_that_only_could_be_lazy_is_read():
    class Labelled:
        """As xarray's, which has Dask's protocol even when it is in memory."""

        def __dask_graph__(self):
            return None

        def __array__(self, dtype=None, copy=None):
            return np.arange(4.0)

    assert fastreg.ols(Labelled(), Labelled()).coef == pytest.approx([1.0])
