import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.feature_selection import RFE, RFECV, SelectFromModel
from sklearn.inspection import permutation_importance
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline

import fastreg
from benchmarks import baselines, datasets
from tests.estimator_base.test_protocol import NAMES
from tests.helpers import assert_close, flat, peak_bytes


@pytest.fixture
def table(rng):
    frame = pd.DataFrame(
        {
            "town": rng.choice(["b", "a", "c"], 90),
            "size": rng.random(90),
            "grade": pd.Categorical(rng.choice([1, 2], 90)),
        }
    )
    return frame, frame["size"] + 2 * (frame["town"] == "c") + rng.standard_normal(90) / 9


def test_unpenalised_models_drop_a_reference_level(table):
    frame, y = table
    model = fastreg.LinearRegression().fit(frame, y)
    assert list(model.term_names_) == ["town_b", "town_c", "size", "grade_2"]
    assert list(model.feature_names_in_) == list(frame)
    expected = pd.get_dummies(frame, drop_first=True)[model.term_names_].to_numpy(float)
    assert_close(flat(model), baselines.least_squares(expected, y.to_numpy()))
    summary = model.summary(frame, y)
    assert summary.names == ["intercept", *model.term_names_]
    assert_close(summary.intervals(frame).mean, model.predict(frame))
    assert_close(
        fastreg.LinearRegression(fit_intercept=False).fit(frame, y).predict(frame),
        model.predict(frame),
    )
    penalised = fastreg.Lasso(10.0, penalty_factor=[1, 0, 1]).fit(frame, y)
    assert list(penalised.term_names_[penalised.coef_ != 0]) == ["size"]
    assert len(penalised.coef_) == 6


@pytest.mark.parametrize("name", NAMES)
def test_every_estimator_takes_either_kind_of_frame(name, table):
    frame, y = table
    polar = pl.DataFrame(
        {
            "grade": [str(g) for g in frame["grade"]],
            "size": list(frame["size"]),
            "town": list(frame["town"]),
        }
    )
    model = getattr(fastreg, name)().fit(frame, y)
    assert_close(model.predict(polar.cast({"town": pl.Categorical})), model.predict(frame))


def test_search_routes_weights_through_a_pipeline(table, rng):
    (frame, y), weights = table, rng.random(90)
    with sklearn.config_context(enable_metadata_routing=True):
        ridge = fastreg.Ridge().set_fit_request(sample_weight=True)
        scorer = make_scorer(r2_score).set_score_request(sample_weight=True)
        search = GridSearchCV(make_pipeline(ridge), {"ridge__alpha": [1e3, 0.1]}, scoring=scorer)
        search.fit(frame, y, sample_weight=weights)
    assert_close(search.predict(frame), fastreg.Ridge(0.1).fit(frame, y, weights).predict(frame))


def test_raw_ames():
    frame, y = datasets.table("ames")
    tuned = fastreg.ElasticNetCV(l1_ratio=[0.5, 1], standardize=True, rule="1se").fit(
        frame, np.log(y)
    )
    assert "Gr_Liv_Area" in tuned.term_names_[tuned.coef_ != 0]
    summary = fastreg.LinearRegression().fit(frame, y).summary(frame, y)
    assert (len(summary.names), summary.df_model) == (275, 270)


def test_text_columns_ignore_scikit_learns_output_setting(table):
    expected = fastreg.Ridge().fit(*table).coef_
    with sklearn.config_context(transform_output="pandas"):
        assert_close(fastreg.Ridge().fit(*table).coef_, expected)


def test_arrow_tables_and_lazy_frames(table):
    frame, y = table
    arrow, model = pa.Table.from_pandas(frame[frame.columns[::-1]]), fastreg.Ridge().fit(frame, y)
    assert_close(model.predict(arrow), model.predict(frame))
    with pytest.raises(TypeError, match=r"X\.collect"):
        model.fit(pl.from_arrow(arrow).lazy(), y)


def test_cross_validation_survives_levels_that_a_fold_never_sees():
    frame, y = datasets.table("ames")
    with pytest.warns(UserWarning, match="never saw"):
        assert cross_val_score(fastreg.Ridge(), frame, np.log(y)).min() > 0.75


@pytest.mark.parametrize("name", NAMES)
def test_every_estimator_drops_rows_with_gaps(name, table):
    frame, y = table
    frame.loc[4, "size"], y[8] = np.nan, np.nan
    clean, model = (frame.drop([4, 8]), y.drop([4, 8])), getattr(fastreg, name)()
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    expected = clone(model).fit(*clean)
    model.set_params(missing="drop").fit(frame, y)
    assert model.result_.n_rows == 88
    assert_close(model.predict(clean[0]), expected.predict(clean[0]))
    assert model.score(frame, y) == pytest.approx(expected.score(*clean))


@pytest.mark.parametrize("make", [fastreg.LassoCV, fastreg.RidgeCV])
def test_folds_follow_the_rows_that_are_kept(make, table):
    (frame, y), groups = table, np.arange(90) % 3
    y[:4] = np.nan
    expected = make(cv=GroupKFold(3)).fit(frame[4:], y[4:], groups=groups[4:]).alpha_
    assert make(cv=GroupKFold(3), missing="drop").fit(frame, y, groups=groups).alpha_ == expected
    for cv in (PredefinedSplit(groups), list(PredefinedSplit(groups).split())):
        assert make(cv=cv, missing="drop").fit(frame, y).alpha_ == pytest.approx(expected)


@pytest.mark.parametrize("make", [fastreg.LinearRegression, fastreg.Ridge])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("n_levels", [3, 20, 3000])
def test_partial_fit_takes_new_levels(make, fit_intercept, n_levels, rng):
    codes = np.sort(rng.integers(n_levels, size=600))[::-1]  # The reference level comes last.
    frame = pd.DataFrame({"kind": rng.choice(list("ab"), 600), "x": rng.normal(size=600) + 50})
    frame["level"] = [f"l{code:02}" for code in codes]
    y, weights = rng.normal(size=(600, 2)) + codes[:, None] / n_levels, rng.uniform(size=600)
    model = make(fit_intercept=fit_intercept)
    for rows in np.split(np.arange(600), [40, 41, 200, 400]):
        model = pickle.loads(
            pickle.dumps(model.partial_fit(frame.iloc[rows], y[rows], weights[rows]))
        )
    expected = make(fit_intercept=fit_intercept).fit(frame, y, weights)
    assert list(model.term_names_) == list(expected.term_names_)
    assert model.result_.n_rows == 600
    assert_close(model.coef_, expected.coef_)
    with pytest.warns(UserWarning, match="never saw"):
        assert_close(*(m.predict(frame.assign(level="new")) for m in (model, expected)))


@pytest.mark.parametrize("options", [{}, {"batch_size": 4}, {"eta0": 0.01}])
def test_gradient_descent_reads_a_table_as_it_would_its_indicators(options, table):
    frame, y = table
    if "eta0" in options:  # Its steps do not depend on the width, so new levels change nothing.
        frame, y = (part.loc[frame.sort_values("town", ascending=False).index] for part in table)
    else:
        frame["size"] += 1e9
    sparse = csr_array(fastreg.Ridge().fit(frame, y).encoding_.transform(frame))
    ours, plain = (fastreg.SGDRegressor(shuffle=False, **options) for _ in range(2))
    for rows in (slice(start, start + 15) for start in range(0, 90, 15)):
        ours.partial_fit(frame[rows], y[rows])
        plain.partial_fit(sparse[rows], y[rows])
    assert_close(ours.predict(frame), plain.predict(sparse), 1e-6)


def test_a_stream_of_very_many_levels_keeps_memory_to_its_rows():
    frame, y = datasets.categorical(60_000, 2, (5, 100_000))

    def stream():
        model = fastreg.Ridge()
        for rows in (slice(100), slice(100, 900), slice(900, None)):
            model.partial_fit(frame[rows], y[rows])
        return model

    assert peak_bytes(stream) < 1e8
    assert_close(stream().coef_, fastreg.ridge(frame, y).coef)


def test_automatic_descent_learns_a_level_that_comes_late(table):
    frame, y = table
    early, model = frame["town"] != "a", fastreg.SGDRegressor(penalty=None, random_state=0)
    model.partial_fit(frame[early], y[early])
    for _ in range(100):
        model.partial_fit(frame, y)
    assert_close(model.coef_, fastreg.ols(frame, y).coef, 0.01)


def test_selection_and_importance_work_on_whole_columns(table):
    frame, y = table
    with pytest.raises(ValueError, match="column_importances_"):
        SelectFromModel(fastreg.Lasso(0.1)).fit(frame, y)
    for eliminate, columns in ((RFE, list(frame)), (RFECV, ["size", "grade"])):
        with pytest.raises(ValueError, match="holds categories: encode X first"):
            eliminate(fastreg.Ridge()).fit(frame[columns], y)
    assert RFE(fastreg.Ridge(), n_features_to_select=4).fit(pd.get_dummies(frame), y).support_[0]
    selector = SelectFromModel(fastreg.Lasso(0.1), importance_getter="column_importances_")
    assert list(selector.fit(frame, y).get_feature_names_out()) == ["town", "size"]
    model = fastreg.Ridge().fit(frame, y)
    found = permutation_importance(model, frame, y, random_state=0).importances_mean
    assert found[2] < 0.01 < found[:2].min()
    assert f"size {model.coef_[3]:.6g}" in " ".join(str(model).split())
    assert list(model.to_frame()["term"]) == ["intercept", *model.term_names_]
