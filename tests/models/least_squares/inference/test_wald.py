import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastreg
from tests.helpers import problem


@pytest.fixture
def frame(rng):
    X = pd.DataFrame({"a": rng.random(120), "town": np.resize(list("wxyz"), 120)})
    return X.assign(b=rng.random(120)), rng.standard_normal(120)


@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HC3"}, {"cov_type": "cluster", "groups": np.arange(120) // 7}]
)
def test_agrees_with_statsmodels(frame, options):
    X, y = frame
    summary, eye = (fit := fastreg.ols(X, y)).summary(X, y, **options), np.eye(6)
    kinds = {"cov_type": options.get("cov_type", "nonrobust")}
    kinds["cov_kwds"] = {"groups": options["groups"]} if "groups" in options else None
    theirs = sm.OLS(y, sm.add_constant(fit.encoding.transform(X))).fit(**kinds, use_t=True)
    mixed = np.array([eye[0] + 3 * eye[1], eye[2] - eye[5]])
    for terms, matrix, values in (
        ("a", eye[[1]], 0.0),
        ("town", eye[2:5], 0.0),
        (["intercept", "town", "town_x"], eye[[0, 2, 3, 4]], 0.0),
        (mixed, mixed, [1.0, 0.5]),
        (mixed[0].tolist(), mixed[:1], 2.0),
        ([{"intercept": 1, "a": 3}, {"town_x": 1, "b": -1}], mixed, [1.0, 0.5]),
        (pd.DataFrame(mixed, columns=summary.names).iloc[:, ::-1], mixed, 0.0),
        (np.vstack([mixed, mixed.sum(axis=0)]), mixed, 0.0),
    ):
        found, expected = (
            summary.test(terms, values),
            theirs.f_test((matrix, values + 0 * matrix[:, 0])),
        )
        assert (found.df, found.df_tests) == (expected.df_num, expected.df_denom)
        assert_allclose([found.f_statistic, found.p_value], [expected.fvalue, expected.pvalue])


def test_only_what_the_data_can_tell_is_tested(frame):
    X, y = frame
    X["region"] = np.where(X["town"] < "y", "north", "south")
    summary, without = (fastreg.ols(own, y).summary(own, y) for own in (X, X.drop(columns="town")))
    with pytest.warns(UserWarning, match="cannot test 1 of the 3"):
        found = summary.test("town")
    gain = (summary.r_squared - without.r_squared) / (1 - summary.r_squared)
    assert found.f_statistic == pytest.approx(gain * summary.df_residual / 2)
    assert str(found).startswith("F(2, 114)")
    assert "without 1 restriction" in str(found)
    with pytest.warns(UserWarning, match="cannot test 1 of the 1"):
        assert np.isnan(summary.test("region").p_value)
    assert summary.test({"town_y": 1, "town_z": -1}).df == 1


def test_polynomials(frame, rng):
    year, y = rng.uniform(1990, 2020, 60), rng.standard_normal(60)
    summary = fastreg.polynomial(year, y, 3).summary(year, y)
    assert summary.test(summary.names[1:]).f_statistic == pytest.approx(summary.f_statistic, 1e-6)
    X, y = frame[0][["a"]].assign(town=np.resize(["p", "q"], 120)), frame[1]
    assert fastreg.polynomial(X, y, 2, interaction_only=True).summary(X, y).test("town").df == 2


def test_bad_restrictions_are_refused():
    X, y, _ = problem(30, 2)
    summary = fastreg.ols(X, y).summary(X, y)
    for arguments, message in (
        (["x9"], "no term 'x9'"),
        ([[1, 0]], "each of the 3 terms"),
        ([[]], "each of the 3 terms"),
        ([[0, 0, 0]], "not zero"),
        (["x0", [1, 2]], "values must be"),
        ([["x0", "x0"], [1, 2]], "contradict"),
    ):
        with pytest.raises(ValueError, match=message):
            summary.test(*arguments)


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_frames(frame, backend):
    X, y = frame
    summary = fastreg.ols(X, y).summary(X, y)
    table, bands = summary.to_frame(backend), summary.intervals(X)
    assert list(table["term"]) == summary.names
    assert list(table["high"]) == list(summary.confidence_intervals[:, 1])
    assert list(bands.to_frame(backend)["prediction_low"]) == list(bands.prediction[:, 0])
    assert list(summary.test("town").to_frame(backend)["df"]) == [3]
