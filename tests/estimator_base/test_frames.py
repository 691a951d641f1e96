import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fastreg
from benchmarks import baselines, datasets
from tests.estimator_base.test_protocol import NAMES
from tests.helpers import assert_close, flat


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
