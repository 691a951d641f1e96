"""Frames as users hold them: categories, gaps, dates and names, through every function."""

import datetime
import pickle

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import fastreg
from benchmarks import baselines
from tests.helpers import assert_close, flat, run_python

FUNCTIONS = {
    "ols": fastreg.ols,
    "ridge": fastreg.ridge,
    "lasso": lambda X, y, **options: fastreg.lasso(X, y, 0.01, tol=1e-10, **options),
    "ridge_path": lambda X, y, **options: fastreg.ridge_path(X, y, alphas=[9, 1], **options),
    "lasso_path": lambda X, y, **options: fastreg.lasso_path(X, y, alphas=3, tol=1e-10, **options),
    "polynomial": lambda X, y, **options: fastreg.polynomial(X, y, alpha=1.0, **options),
    "stagewise": lambda X, y, **options: fastreg.stagewise(X, y, 0.011, n_steps=50, **options),
    "sgd": lambda X, y, **options: fastreg.sgd(X, y, random_state=0, **options),
    "local_fit": lambda X, y, **options: fastreg.local_fit(X, y, 2.0, **options),
}
every_function = pytest.mark.parametrize("fit", FUNCTIONS.values(), ids=FUNCTIONS)


@pytest.fixture
def table(rng):
    n = 240
    X = pd.DataFrame(
        {
            "town": rng.choice(["west", "east", "north"], n, p=[0.5, 0.3, 0.2]),
            "size": rng.normal(size=n),
            "grade": pd.Categorical(rng.choice([10, 9, 2], n)),
            "rooms": rng.integers(5, size=n),
        }
    )
    return X, X["size"] + 2 * (X["town"] == "north") - (X["grade"] == 9) + rng.normal(size=n) / 4


def indicators(X, fit):
    return pd.get_dummies(X, dtype=float)[list(fit.feature_names)].to_numpy(float)


def as_polars(X):
    return pl.from_pandas(X.astype({"grade": str})).cast({"grade": pl.Categorical})


@every_function
def test_a_frame_of_any_library_gives_the_fit_to_its_indicators(fit, table):
    X, y = table
    ours = fit(X, y)
    dense = indicators(X, ours)
    expected = fit(dense, y.to_numpy()).predict(dense)
    tolerance = 1e-3 if fit is FUNCTIONS["sgd"] else 1e-8
    for frame in (X, X.astype({"town": object}), as_polars(X), pa.Table.from_pandas(X)):
        found = fit(frame, y.to_numpy())
        assert found.feature_names == ours.feature_names
        assert_close(found.predict(X[X.columns[::-1]]), expected, tolerance)
        assert_close(ours.predict(frame[:2]), ours.predict(frame)[:2], 1e-12)
    assert_close(ours.predict(dense), expected, tolerance)


@every_function
def test_an_unseen_level_predicts_the_weighted_mean_of_the_others(fit, table, rng):
    (X, y), weights = table, rng.uniform(size=240)
    fitted, new = fit(X, y, sample_weight=weights), X[:3].assign(town=["south", None, "east"])
    shares = pd.Series(weights).groupby(X["town"]).sum() / weights.sum()
    expected = sum(share * fitted.predict(new.assign(town=k)) for k, share in shares.items())
    expected[2] = fitted.predict(new[2:])[0]
    with pytest.warns(UserWarning, match="'town' has the levels None, 'south'"):
        assert_close(fitted.predict(new), expected)
    with pytest.raises(ValueError, match="'town' has the level 'south'"):
        fit(X, y, unseen="error").predict(new[:1])


def test_a_new_level_has_no_interval(table):
    summary = fastreg.ols(*table).summary(*table)
    with pytest.warns(UserWarning, match="never saw"):
        found = summary.intervals(table[0][:2].assign(town=["south", "east"]))
    assert np.isfinite(found.mean).all()
    assert list(np.isnan(found.standard_errors)) == [True, False]


def test_levels_keep_a_declared_order_and_otherwise_sort():
    def levels(column, library=pd.DataFrame):
        return fastreg.ols(library({"c": column}), [1, 2, 3, 4]).encoding.levels["c"]

    text = ["mid", "low", None, "high"]
    order = ["unused", "low", "mid", "high"]
    assert levels(text) == levels(text, pl.DataFrame) == ["high", "low", "mid", None]
    assert levels(pd.Categorical(text, order)) == ["low", "mid", "high", None]
    assert levels(pl.Series(text, dtype=pl.Enum(order)), pl.DataFrame) == [*order[1:], None]
    assert levels(pa.array(pd.Categorical(text, order, True)), pa.table) == [*order[1:], None]
    assert levels(pd.Categorical(["10", "9", "2.5", "9"])) == ["2.5", "9", "10"]
    assert levels(pd.Categorical([10.0, 4.0, np.nan, 2.5])) == ["2.5", "4", "10", None]


def test_a_level_matches_its_number_in_any_type(table):
    X, _ = table
    fit = fastreg.ridge(*table)
    for rows in (X, X[:1]):
        for kind in (int, float, "Int64", str):
            plain = rows.astype({"grade": kind})
            for frame in (plain, pl.from_pandas(plain), pa.Table.from_pandas(plain)):
                assert_close(fit.predict(frame), fit.predict(rows), 1e-14)


def test_a_missing_category_is_a_level_and_a_weightless_one_is_not(table):
    X, y = table
    gappy = fastreg.ols(X.assign(town=X["town"].mask(X["town"] == "west")), y, missing="drop")
    assert (gappy.term_names[:2], gappy.n_rows) == (["town_north", "town_missing"], 240)
    assert_close(flat(gappy), flat(fastreg.ols(X, y)))
    used = X["town"] != "east"
    assert_close(flat(fastreg.ols(X, y, sample_weight=used)), flat(fastreg.ols(X[used], y[used])))


@every_function
@pytest.mark.parametrize("form", ["frame", "polars", "nullable", "array", "masked"])
def test_rows_with_gaps_are_dropped_on_request(fit, form, table, rng):
    (X, y), weights = table, rng.uniform(size=240)
    X.loc[[3, 7], "size"], y[5], weights[9] = np.nan, np.nan, np.nan
    X.loc[7, "town"] = "only here"
    numbers = X[["size", "rooms"]]
    held = {
        "frame": X,
        "polars": as_polars(X),
        "nullable": numbers.convert_dtypes(),
        "array": numbers.to_numpy(),
        "masked": np.ma.masked_equal(numbers.fillna(-9).to_numpy(), -9),
    }[form]
    with pytest.raises(ValueError, match=r'(NaN|masked value) at row 3.*missing="drop"'):
        fit(held, y.fillna(0))
    clean = (X if form in ("frame", "polars") else numbers).drop([3, 5, 7, 9])
    expected = fit(clean, y[clean.index], sample_weight=weights[clean.index])
    found = pickle.loads(pickle.dumps(fit(held, y, sample_weight=weights, missing="drop")))
    predicted = found.predict(held)
    assert found.n_rows == 236
    assert list(np.flatnonzero(np.isnan(predicted).reshape(240, -1).any(axis=1))) == [3, 7]
    assert_close(predicted[clean.index], expected.predict(clean))
    assert np.isnan(found.predict(held[3:4])).all()


def test_dropping_leaves_infinity_an_error_and_reaches_sparse_rows_and_summaries(rng):
    X, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    X[4, 1] = np.nan
    clean = np.delete(X, 4, 0), np.delete(y, 4)
    for fit in (FUNCTIONS["ols"], FUNCTIONS["lasso"]):
        assert_close(flat(fit(scipy.sparse.csc_array(X), y, missing="drop")), flat(fit(*clean)))
    summary = fastreg.ols(X, y, missing="drop").summary(X, y)
    assert_close(summary.p_values, fastreg.ols(*clean).summary(*clean).p_values)
    smooth = fastreg.lowess(X[:, 1], y, missing="drop")
    assert_close(smooth, np.insert(fastreg.lowess(clean[0][:, 1], clean[1]), 4, np.nan))
    with pytest.raises(ValueError, match="none is left"):
        fastreg.ols(X, y * np.nan, missing="drop")
    X[6, :2] = np.inf, -np.inf
    with pytest.raises(ValueError, match="infinity at row 6"):
        fastreg.ols(X, y, missing="drop")


def test_dates_and_durations_are_days(rng):
    days, spans = 19_000 + rng.permutation(60), rng.integers(100, size=60) / 4
    y, when = days / 9 + spans + rng.normal(size=60), pd.to_datetime(days, unit="D")
    X = pd.DataFrame({"when": when, "span": pd.to_timedelta(spans, unit="D")})
    expected = baselines.least_squares(np.column_stack([days, spans]), y)
    elsewhere = X.assign(when=when.tz_localize("UTC").tz_convert("Asia/Tokyo"))
    for frame in (X, elsewhere, X.assign(when=when.date), elsewhere.astype(object)):
        assert_close(flat(fastreg.ols(frame, y)), expected)
    for frame in (X.assign(when=when.date), elsewhere):
        for convert in (pl.from_pandas, pa.Table.from_pandas):
            assert_close(flat(fastreg.ols(convert(frame), y)), expected)
    assert fastreg.ols(X.assign(when=X["when"].mask(y > y[0])), y, missing="drop").n_rows < 60
    with pytest.raises(TypeError, match="'span' holds dates, but the fit had durations"):
        fastreg.ols(X, y).predict(X.assign(span=when))
    with pytest.raises(TypeError, match="'when' holds dates, but the fit had numbers"):
        fastreg.ols(X.assign(when=1.0 * days), y).predict(X)
    week = datetime.timedelta(7)
    for x in (when, X["when"], when.to_numpy(), list(when.date), pl.Series(when.date.tolist())):
        assert_close(fastreg.lowess(x, y, x_new=x[:4]), fastreg.lowess(days, y)[:4])
        assert_close(fastreg.lwlr(x, y, x, week), fastreg.lwlr(days, y, days, 7.0))
        line = fastreg.plot.fit(fastreg.ols(x, y), x, y).lines[0]
        assert line.get_xdata()[0] == when.min()


def test_names_never_collide(rng):
    X = pd.DataFrame({"a": rng.choice(["b", "c", "missing", None], 40), "intercept": np.arange(40)})
    X["a_c"], X[1], X["1"] = rng.normal(size=(3, 40))
    y = rng.normal(size=40)
    fit = fastreg.ols(X, y)
    assert fit.term_names == ["a_c#2", "a_missing", "a_missing#2", "intercept", "a_c", "1", "1#2"]
    assert len(set(fit.summary(X, y).names)) == len(set(fit.to_frame()["term"])) == 8
    squares = fastreg.polynomial(X[["a_c", 1]].set_axis(["x", "x^2"], axis=1), y).term_names
    assert len(set(squares)) == 5


def test_a_result_lists_each_coefficient_beside_its_name(table):
    X, y = table
    fit, both = fastreg.ols(X, y), pd.DataFrame({"up": y, "down": -y})
    assert dict(fit.to_frame().to_numpy()) == dict(
        zip([*fit.term_names, "intercept"], flat(fit), strict=True)
    )
    assert f"town_north {fit.coef[0]:.6g}" in " ".join(str(fit).split())
    found = fastreg.ols(X, both).to_frame("polars").filter(target="down", term="size")
    assert found["coef"].item() == pytest.approx(-fit.coef[2])
    path = fastreg.ridge_path(X, both, alphas=[1, 9]).to_frame()
    found = path.query("target == 'down' and alpha == 9")["coef"]
    assert_close(found, fastreg.ridge(X, -y, 9).to_frame()["coef"])
    assert len(str(fastreg.ridge(np.eye(500), np.eye(500))).splitlines()) < 70


def test_options_by_column_reach_a_column_or_one_of_its_levels(table):
    fit = fastreg.lasso(*table, 9.0, penalty_factor={"town": 0, "town_west": 1, "grade_9": 0})
    assert np.array(fit.term_names)[fit.coef != 0].tolist() == [
        "town_east",
        "town_north",
        "grade_9",
    ]


def test_a_series_and_a_model_matrix_keep_their_names(table):
    X, y = table
    for column in (X["size"], pl.from_pandas(X["size"])):
        fit = fastreg.ols(column, y)
        assert fit.term_names == ["size"]
        assert_close(fit.predict(X["rooms"]), fit.predict(X["rooms"].to_numpy()))
    fit = fastreg.ols(X["town"], y)
    assert_close(fit.predict(X["town"]), y.groupby(X["town"]).transform("mean"))
    assert fit.summary(X["town"], y).names == ["intercept", "town_north", "town_west"]
    for output in ("pandas", "numpy", "sparse"):
        target, matrix = formulaic.model_matrix("y ~ size * town", X.assign(y=y), output=output)
        fit = fastreg.ols(matrix, y if output == "sparse" else target, fit_intercept=False)
        assert fit.term_names == list(matrix.model_spec.column_names)
        model = fastreg.LinearRegression(fit_intercept=False).fit(matrix, y)
        assert_close(model.predict(matrix), fit.predict(matrix))
        assert list(model.term_names_) == fit.term_names


@pytest.mark.parametrize("kind", ["category", "str"])
def test_dask_frames_with_categories_and_gaps(table, kind):
    X, y = table
    X.loc[:40, "size"] = np.nan  # The first chunk has no row left.
    whole = X.assign(y=y).sort_values("town").astype({"town": kind}).reset_index(drop=True)
    whole.loc[:39, "y"] = np.nan
    lazy = dd.from_pandas(whole, npartitions=6)
    for make in (fastreg.LinearRegression, fastreg.Ridge):
        found = make(missing="drop").fit(lazy[list(X)], lazy["y"])
        expected = make(missing="drop").fit(whole[list(X)], whole["y"])
        assert list(found.term_names_) == list(expected.term_names_)
        assert found.result_.n_rows == len(whole.dropna())
        assert_close(flat(found), flat(expected))
        assert_close(found.predict(lazy[list(X)]).compute(), expected.predict(whole[list(X)]))
        score = expected.score(whole.dropna()[list(X)], whole.dropna()["y"])
        assert found.score(lazy[list(X)], lazy["y"]) == pytest.approx(score)


def test_functions_read_a_polars_frame_without_pandas_or_scikit_learn():
    code = """
import sys, polars as pl, fastreg
X = pl.DataFrame({"c": list("abab"), "x": [1.0, 2.0, 4.0, 3.0]})
fit = fastreg.ridge(X, X["x"], missing="drop")
fit.predict(X), fit.to_frame("polars"), str(fit)
assert not {"pandas", "sklearn"} & set(sys.modules)
"""
    run_python(code)
