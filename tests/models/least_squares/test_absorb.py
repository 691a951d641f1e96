"""Fixed effects, against their indicators written out."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import cross_val_score

import fastreg
from fastreg.models.least_squares.levels.absorb import Within
from tests.helpers import assert_close
from tests.models.least_squares.test_levels import COLUMNS, panel, system  # noqa: F401


def indicators(X, columns):
    return pd.get_dummies(X[columns].astype(str)).to_numpy(float)


@pytest.mark.usefixtures("system")
@pytest.mark.parametrize("columns", COLUMNS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_absorbing_equals_explicit_indicators(columns, is_weighted):
    X, y, weights = panel()
    X, given = X[["a", *columns, "b", "trait"]], weights if is_weighted else None
    roots = np.sqrt(weights)[:, None] if is_weighted else np.ones((len(y), 1))
    D, used = indicators(X, columns) * roots, roots[:, 0] > 0
    design = np.hstack([X[["a", "b"]] * roots, D])
    expected = np.linalg.lstsq(design, y * roots, rcond=1e-10)[0]
    fit = fastreg.ols(X, y, sample_weight=given, absorb=columns)
    assert (fit.term_names, fit.rank) == (["a", "b", "trait"], 2)
    assert_close(fit.coef[:, :2], expected[:2].T, 1e-11)
    assert not fit.coef[:, 2].any()
    assert_close(fit.predict(X[used]), (design @ expected)[used] / roots[used], 1e-11)
    within, hat = Within(fit, X, y, given), D @ np.linalg.pinv(D, 1e-10)
    assert within.rank == np.linalg.matrix_rank(D)
    assert_close(within.leverage(), hat.diagonal(), 1e-11)
    assert_close(within.data.y * roots, y * roots - hat @ (y * roots), 1e-11)
    assert not within.data.X[:, 2].any()


def test_a_sum_of_terms_that_the_effects_make_up_gets_the_least_norm():
    X, y, _ = panel()
    X = X[["a", "worker"]].assign(rest=1e3 * X.trait - X.a)
    slope = fastreg.ols(X[["a", "worker"]], y[:, 0], absorb="worker").coef[0]
    fit = fastreg.ols(X, y[:, 0], absorb="worker")
    assert fit.rank == 1
    assert_close(fit.coef, [slope / 2, -slope / 2])


def test_effects_are_listed_and_an_unseen_level_is_the_average():
    X = pd.DataFrame({"firm": list("aabbbb"), "hours": [1, 2, 1, 2, 1, 2]})
    y = 2 * X.hours + 6 * (X.firm == "b") + 1
    fit = pickle.loads(pickle.dumps(fastreg.ols(X, y, absorb=["firm"])))
    assert fit.effects().round(9).values.tolist() == [["firm", "a", -4], ["firm", "b", 2]]
    assert fit.to_frame().round(9).values.tolist() == [["intercept", 5], ["hours", 2]]
    with pytest.warns(UserWarning, match="'firm' has the level 'c'"):
        assert_close(fit.predict(pd.DataFrame({"hours": [1, 1], "firm": ["c", "a"]})), [7, 3])
    bare = fastreg.ols(X, y, absorb=["firm"], fit_intercept=False)
    assert bare.intercept == 0
    assert_close(bare.effects("polars")["effect"], [1, 7])
    both = fastreg.ols(X, pd.DataFrame({"u": y, "v": -y}), absorb=["firm"]).effects()
    assert both.round(9).values.tolist()[2] == ["v", "firm", "a", 4]


def test_any_container_gaps_and_reported_categories():
    X, y, _ = panel()
    X, y = X[["a", "worker", "year"]], y[:, 0]
    X.loc[7, "a"] = np.nan
    options = {"missing": "drop", "absorb": ["worker"]}
    expected = fastreg.ols(X.drop(7), np.delete(y, 7), **options)
    for rows, absorb in [(pl.from_pandas(X), ["worker"]), (X.to_numpy(), [1])]:
        model = fastreg.LinearRegression(missing="drop", absorb=absorb).fit(rows, y)
        assert (model.n_features_in_, model.result_.n_rows) == (3, 399)
        assert_close(model.coef_, expected.coef)
        assert_close(model.predict(rows), expected.predict(X))
    assert not hasattr(model, "feature_names_in_")
    X = X.astype({"year": "category"})
    fit, whole = (
        fastreg.ols(X, y, **options),
        fastreg.ols(X.astype({"worker": "category"}), y, missing="drop"),
    )
    assert fit.term_names == ["a", "year_1", "year_2", "year_3"]
    assert_close(fit.coef, whole.coef[[0, -3, -2, -1]])


def test_the_estimator_cross_validates_and_keeps_its_bounds():
    X, y, _ = panel()
    X, model = X[["a", "b", "firm"]], fastreg.LinearRegression(absorb=["firm"])
    assert cross_val_score(model, X, y[:, 0]).min() > 0.9
    assert model.set_params(positive=True).fit(X, y[:, 0]).coef_[1] == 0
    assert model.column_importances_.tolist() == [model.coef_[0], 0, 0]


def test_refusals():
    X, y, _ = panel()
    for rows, absorb, kind, message in [
        (X, ["town"], ValueError, "no column 'town'"),
        (X, X.firm, TypeError, "names of columns"),
        (X[["firm"]], ["firm"], ValueError, "a column to report"),
        (X.to_numpy(), ["firm"], TypeError, "must be a data frame"),
        (X.to_numpy(), [8], ValueError, "X has 8 columns"),
        (X.assign(b=np.nan), ["worker"], ValueError, r"NaN at row 0.*'b'"),
    ]:
        with pytest.raises(kind, match=message):
            fastreg.ols(rows, y, absorb=absorb)
    with pytest.raises(ValueError, match="absorb works only with fit"):
        fastreg.LinearRegression(absorb=["firm"]).partial_fit(X, y)
    with pytest.raises(ValueError, match="no fixed effects"):
        fastreg.ols(X, y).effects()


def test_a_long_chain_of_levels_converges():
    rows = np.arange(60_000)
    X = pd.DataFrame({"x": np.cos(rows) + rows / 1e4, "worker": (rows + 1) // 3, "firm": rows // 6})
    y = 2 * X.x + np.sin(X.worker) + X.firm / 100
    fit = fastreg.ols(X, y, absorb=["worker", "firm"])
    assert_close(fit.coef, [2])
    assert_close(fit.predict(X), y)
