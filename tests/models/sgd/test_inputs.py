"""Gradient descent honours labels and what users set by hand, or refuses the call."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import linear_model

import fastreg
from tests.helpers import assert_close, flat, peak_bytes, problem

STILL = {"eta0": 1e-14, "max_iter": 1, "tol": None}  # The fit stays at its start.


@pytest.fixture
def frames():
    X = pd.DataFrame(problem(200, 3)[0], columns=list("abc"))
    return X, pd.DataFrame({"u": X @ [1, -2, 3], "v": X @ [4, 0, -1] + 7})


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_a_start_is_matched_by_label(frames, kind):
    X, Y = frames
    start = kind({"c": 3.0, "a": 1.0})
    assert_close(fastreg.sgd(X, Y.u, coef_init=start, **STILL).coef, [1, 0, 3])
    text = X.assign(b=np.where(X.b > X.b.median(), "high", "low"))
    model = fastreg.SGDRegressor(**STILL).fit(text, Y.u, kind({"b_low": 2.0, "c": 3.0}))
    assert_close(model.coef_, [0, 0, 2, 3])
    with pytest.raises(ValueError, match="coef_init has the label 'z'"):
        fastreg.sgd(X, Y.u, coef_init=kind({"z": 1.0}))


def test_a_start_for_several_targets(frames):
    coef = pd.DataFrame([[6, 5, 4], [3, 2, 1]], ["v", "u"], list("cba"))
    fit = fastreg.sgd(*frames, coef_init=coef, intercept_init={"v": 8, "u": 7}, **STILL)
    assert_close(flat(fit), np.arange(1, 9))
    with pytest.raises(ValueError, match="a row for each target"):
        fastreg.sgd(*frames, coef_init=np.ones((3, 2)))


@pytest.mark.parametrize("has_text", [False, True])
def test_warm_start_follows_the_columns(frames, has_text):
    X, Y = frames
    X = X.assign(d=np.where(X.a > X.a.median(), "high", "low")) if has_text else X
    model = fastreg.SGDRegressor(warm_start=True, random_state=0).fit(X, Y)
    expected = model.predict(X)
    model.set_params(**STILL).fit(X.iloc[:, ::-1], Y[["v", "u"]])
    assert_close(model.predict(X)[:, ::-1], expected)
    with pytest.raises(ValueError, match=r"warm start.*Unseen: \['z'\]"):
        model.fit(X.rename(columns={"a": "z"}), Y)


def test_validation_data_is_matched_or_refused(frames):
    X, Y = frames
    fit = fastreg.sgd(X, Y, X_val=X, y_val=Y[["v", "u"]], random_state=0)
    assert_close(fit.predict(X), Y.to_numpy(), 1e-3)
    for table in X, X.assign(d="level"):
        for odd in {"y_val": Y[::-1]}, {"y_val": Y, "sample_weight_val": X.a.abs()[::-1]}:
            with pytest.raises(ValueError, match="index labels in different orders"):
                fastreg.SGDRegressor().fit(table, Y, X_val=table, **odd)
    with pytest.raises(ValueError, match="X_val"):
        fastreg.sgd(X, Y, sample_weight_val=np.ones(200))


def test_an_idle_l1_ratio_warns(frames):
    model = fastreg.SGDRegressor(l1_ratio=0.5)
    for call in model.fit, model.partial_fit, lambda *data: fastreg.sgd(*data, l1_ratio=0.5):
        with pytest.warns(UserWarning, match="l1_ratio has no effect") as caught:
            call(*frames)
        assert len(caught) == 1
    for penalty, l1_ratio in ("l2", None), ("l2", 0), ("l1", 1), ("elasticnet", 0.5):
        fastreg.sgd(*frames, penalty=penalty, l1_ratio=l1_ratio)


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize(
    "damage",
    [
        lambda state: {"vectors": state["vectors"][:, :, :1]},
        lambda state: {"vectors": state["vectors"][:, :2]},
        lambda state: {"vectors": state["vectors"][:0]},
        lambda state: {"vectors": state["vectors"][0]},
        lambda state: {"states": state["states"][:, :6]},
        lambda state: {"states": state["states"][:0]},
        lambda state: {"states": state["states"].astype(np.float32)},
        lambda state: {"states": None},
        lambda state: {"levels": np.ones(1)},
    ],
)
def test_a_damaged_state_is_refused(damage, rows):
    X, y, _ = problem(50, 20)
    model = fastreg.SGDRegressor().partial_fit(X, y)
    state = model.result_.state
    model.result_ = dataclasses.replace(model.result_, state=state | damage(state))
    with pytest.raises(ValueError, match="state"):
        model.partial_fit(X[:rows], y[:rows])


def test_attributes_of_the_wrong_width_are_refused():
    X, y, _ = problem(50, 200)
    model = fastreg.SGDRegressor().partial_fit(X[:, :2], y)
    model.coef_ = np.ones(1)
    with pytest.raises(ValueError, match="coef_"):
        model.partial_fit(X[:1, :2], y[:1])
    model.coef_, model.n_features_in_ = model.result_.coef, 200
    with pytest.raises(ValueError, match="200 features"):
        model.partial_fit(X[:1], y[:1])


@pytest.mark.parametrize("rates", [[], [0.1, 0.1]])
def test_a_schedule_must_give_one_rate_a_step(rates):
    with pytest.raises(ValueError, match="one number a step"):
        fastreg.sgd(*problem(50, 3)[:2], learning_rate=lambda t: rates)


@pytest.mark.parametrize("rows", [1, 30])
def test_partial_fit_goes_on_from_coefficients_set_by_hand(rows):
    X, y, _ = problem(30, 3)
    ours, theirs = (
        library.SGDRegressor(eta0=0.001, shuffle=False).partial_fit(X, y)
        for library in (fastreg, linear_model)
    )
    for model in ours, theirs:
        model.coef_[0], model.intercept_ = 5.0, np.array([-2.0])
        model.partial_fit(X[:rows], y[:rows])
    assert_close(flat(ours), flat(theirs))


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_an_automatic_stream_stays_at_a_solution_set_by_hand(storage, is_fitted):
    X, y, _ = problem(300, 3)
    model = fastreg.SGDRegressor(penalty=None, average=True, random_state=0)
    if is_fitted:
        model.partial_fit(storage(X), y)
    model.coef_, model.intercept_ = np.array([1.0, 2.0, 3.0]), 4.0
    model.partial_fit(storage(X), X @ model.coef_ + 4)
    assert_close(flat(model), [1, 2, 3, 4], 1e-9 if is_fitted else 0.02)  # Scales are yet to learn.


def test_a_sparse_stream_of_timestamps_takes_a_dense_chunk(rng):
    X = np.column_stack([1.7e9 + rng.uniform(0, 100, 400), rng.standard_normal(400)])
    y = (X - X[0]) @ [0.1, 2]
    model = fastreg.SGDRegressor(random_state=0).partial_fit(scipy.sparse.csr_array(X), y)
    assert model.partial_fit(X, y).score(X, y) > 0.999


def test_memory_follows_the_targets(rng):
    X, Y = rng.standard_normal((100, 5)), rng.standard_normal((100, 3000))
    assert peak_bytes(lambda: fastreg.sgd(X, Y, random_state=0)) < 6 * Y.nbytes


def test_a_misspelt_option_names_the_function():
    with pytest.raises(TypeError, match=r"sgd\(\) got an unexpected keyword argument 'eta'"):
        fastreg.sgd(*problem(50, 3)[:2], eta=0.1)


def test_the_function_and_the_estimator_share_their_defaults():
    defaults = fastreg.SGDRegressor().get_params()
    del defaults["warm_start"]
    assert defaults.items() <= fastreg.sgd.__kwdefaults__.items()
