import dataclasses

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.metrics import r2_score

import fastreg
from benchmarks import baselines
from tests.helpers import assert_close, flat, problem, record_calls

KEYS = {
    "dense integers": lambda codes: codes - 3,
    "sparse integers": lambda codes: codes * 10**15,
    "floats": lambda codes: codes / 2,
    "strings": lambda codes: [f"g{code}" for code in codes],
    "categories": lambda codes: pd.Series(codes.astype(str), dtype="category"),
    "dates": lambda codes: codes.astype("datetime64[D]"),
    "tuples": lambda codes: [(code // 2, str(code % 2)) for code in codes.tolist()],
    "frame": lambda codes: pd.DataFrame({"a": codes // 2, "b": (codes % 2).astype(str)}),
}


@pytest.mark.parametrize("kind", KEYS)
def test_groups_match_statsmodels(kind, rng):
    X, y, weights = problem(900, 3)
    codes = rng.choice(4, 900, p=[0.03, 0.6, 0.3, 0.07])
    fits = fastreg.fit_groups(X, y, KEYS[kind](codes), sample_weight=weights + 1)
    predicted = fits.predict(X, KEYS[kind](codes))
    for g in range(4):
        own = codes == g
        expected = sm.WLS(y[own], sm.add_constant(X[own], prepend=False), weights[own] + 1).fit()
        assert_close(np.append(fits.coef[g], fits.intercept[g]), expected.params)
        assert_close(
            np.append(fits.standard_errors[g], fits.intercept_standard_errors[g]), expected.bse
        )
        assert_close(predicted[own], expected.fittedvalues)
    assert list(fits.status) == ["ok"] * 4


@pytest.mark.parametrize(
    ("penalty", "model"),
    [("l2", fastreg.ridge), ("l1", fastreg.lasso), ("elasticnet", fastreg.elastic_net)],
)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_penalised_groups(penalty, model, fit_intercept):
    X, y, _ = problem(30_100, 30)
    codes = np.minimum(np.arange(30_100) // 20, 5)  # The last group is too large for the kernel.
    fits = fastreg.fit_groups(
        X, y, codes, penalty=penalty, alpha=0.3, fit_intercept=fit_intercept, tol=1e-12
    )
    for g in range(6):
        tight = {} if penalty == "l2" else {"tol": 1e-12}
        expected = model(X[codes == g], y[codes == g], 0.3, fit_intercept=fit_intercept, **tight)
        assert_close(np.append(fits.coef[g], fits.intercept[g]), flat(expected), 1e-6)


def test_a_bad_group_spoils_no_other():
    X, y, _ = problem(102, 3)
    codes, weights = np.arange(102) // 20, np.ones(102)
    X[codes == 1, 1], X[codes == 2, 0], weights[codes == 3] = X[codes == 1, 0], 4.0, 0.0
    fits = fastreg.fit_groups(X, y, codes, sample_weight=weights)
    assert list(fits.status) == ["ok", "singular", "singular", "no_weight", "ok", "too_few_rows"]
    for g in (0, 1, 2, 4, 5):
        assert_close(fits.coef[g], baselines.least_squares(X[codes == g], y[codes == g])[:-1])
    assert np.isnan(fits.coef[3]).all()
    with pytest.raises(ValueError, match="holds 9"):
        fits.predict(X[:1], [9])
    with pytest.raises(ValueError, match="missing key at row 1"):
        fastreg.fit_groups(X[:2], y[:2], ["a", None])


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("scale", [1.0, 300.0, 1e9])
def test_small_and_singular_groups_equal_their_own_fits(fit_intercept, scale, rng):
    codes = rng.permutation(np.arange(300).repeat(rng.integers(1, 10, 300)))
    X, y, weights = problem(len(codes), 4)
    X[codes % 3 == 0, 1], X[codes % 5 == 0, 2] = X[codes % 3 == 0, 0], 0.1
    X[:, 3] *= scale
    fits = fastreg.fit_groups(X, y, codes, sample_weight=weights + 1, fit_intercept=fit_intercept)
    for g in range(300):
        own = {"X": X[codes == g], "y": y[codes == g], "sample_weight": weights[codes == g] + 1}
        alone = fastreg.ols(**own, fit_intercept=fit_intercept)
        assert_close(np.append(fits.coef[g], fits.intercept[g]), flat(alone), 1e-8)
        assert (fits.status[g] == "ok") == (alone.rank == 4)
        errors = np.append(fits.intercept_standard_errors[g], fits.standard_errors[g])
        expected = np.full(5, np.nan)
        if len(own["y"]) > alone.rank + fit_intercept:
            expected[not fit_intercept :] = alone.summary(**own).standard_errors
        np.testing.assert_allclose(errors, expected, 1e-7)


@pytest.mark.parametrize("keys", [[4, 5, 6], [-7, 0, 1, 9, 2**62], [-(2**63), 2**63 - 1]])
def test_predictions_by_integer_key(keys, rng):
    (X, y, _), chosen = problem(90, 9), rng.permutation(90) % len(keys)
    groups = np.array(keys)[chosen]
    fits = fastreg.fit_groups(X, y, groups)
    expected = (X * fits.coef[chosen]).sum(axis=1) + fits.intercept[chosen]
    for given in (groups, groups.tolist(), groups.repeat(2)[::2]):
        assert_close(fits.predict(np.asfortranarray(X), given), expected)
    for unknown in (-9, 3, 8):
        with pytest.raises(ValueError, match=f"holds {unknown}, which"):
            fits.predict(X[:2], np.array([keys[0], unknown]))
    with pytest.raises(ValueError, match="NaN at row 0, column 0"):
        fits.predict(X * np.nan, groups)


@pytest.mark.parametrize("size", [30, 60_000])  # The larger is too large for the kernel.
@pytest.mark.parametrize("constant", [0.0, 4.0])
def test_a_constant_column_blanks_only_what_it_hides(size, constant):
    X, y, _ = problem(size, 20)
    expected = sm.OLS(y, sm.add_constant(X[:, 1:])).fit().bse
    X[:, 0] = constant
    fits = fastreg.fit_groups(X, y, np.zeros(size, int))
    assert list(fits.status) == ["singular"]
    np.testing.assert_allclose(fits.standard_errors[0], [np.nan, *expected[1:]])
    np.testing.assert_allclose(fits.intercept_standard_errors, np.nan if constant else expected[0])


def test_key_columns_are_matched_by_name():
    X, y, _ = problem(80, 2)
    keys = pd.DataFrame({"s": np.arange(80) // 40, "t": np.arange(80) % 2})
    fits = fastreg.fit_groups(X, y, keys)
    expected = fits.predict(X, keys.to_numpy())
    for given in keys[["t", "s"]], pd.MultiIndex.from_frame(keys[["t", "s"]]), keys.values.tolist():
        assert_close(fits.predict(X, given), expected)
    with pytest.raises(ValueError, match=r"Missing: \['t'\]"):
        fits.predict(X, keys.rename(columns={"t": "u"}))


@pytest.mark.parametrize("large", [2**53, 2**63, 2**70])
def test_large_keys_stay_apart(large):
    X, y, _ = problem(30, 2)
    keys, expected = [large, large + 1, 1] * 10, fastreg.fit_groups(X, y, [1, 2, 0] * 10)
    pairs = [[key, 0.5] for key in keys]
    for groups in keys, [*keys[:-1], 1.0], pairs, pd.DataFrame({"id": keys, "size": 0.5}):
        fits = fastreg.fit_groups(X, y, groups)
        assert_close(fits.coef, expected.coef)
        assert_close(fits.predict(X, groups), expected.predict(X, [1, 2, 0] * 10))


def test_a_time_is_not_rounded_to_a_key():
    X, y, _ = problem(20, 2)
    days = (np.arange(20) % 2).astype("datetime64[D]")
    fits = fastreg.fit_groups(X, y, days)
    assert_close(fits.predict(X, days.astype("datetime64[s]")), fits.predict(X, days))
    with pytest.raises(ValueError, match="never saw"):
        fits.predict(X, days + np.timedelta64(5, "h"))


def test_keys_labelled_in_another_order_are_refused():
    X, y, _ = map(pd.DataFrame, problem(20, 2))
    keys = pd.Series(np.arange(20) % 2)
    with pytest.raises(ValueError, match="different orders"):
        fastreg.fit_groups(X.to_numpy(), y, keys[::-1])
    with pytest.raises(ValueError, match="different orders"):
        fastreg.fit_groups(X, y, keys).predict(X, keys[::-1])


def test_group_fits_changed_by_hand_are_right_or_refused():
    (X, y, _), groups = problem(90, 12), np.arange(90) % 3
    fits = fastreg.fit_groups(X, y, groups)
    turned = {name: getattr(fits, name)[::-1] for name in ("keys", "coef", "intercept")}
    for change in turned, {"coef": np.asfortranarray(fits.coef)}, {"keys": [0, 1, 2]}:
        changed = dataclasses.replace(fits, **change)
        assert_close(changed.predict(X, groups), fits.predict(X, groups))
    empty = {name: values[:0] for name, values in turned.items()}
    for change in empty, {"coef": fits.coef[:1]}, {"intercept": 0.0}, {"keys": np.arange(9)}:
        with pytest.raises(ValueError, match="for each key"):
            dataclasses.replace(fits, **change).predict(X, groups)


@pytest.mark.parametrize(
    ("size", "blur", "routes"),
    [
        (30, 1.0, []),
        (30, 0.0, ["solve_stacked"]),
        (30, 1e-6, ["solve_stacked", "solve"]),
        (300_000, 0.0, ["solve"]),
    ],
)
def test_each_route_gives_the_fit_and_the_errors_of_ols(size, blur, routes, monkeypatch):
    X, y, weights = problem(size, 3)
    X[:, 1] = X[:, 0] + blur * X[:, 1]
    ran = record_calls(monkeypatch, "fastreg.models.groups.routes", "solve_stacked", "solve")
    fits = fastreg.fit_groups(X, y, np.zeros(size, int), sample_weight=weights)
    assert ran == routes
    summary = fastreg.ols(X, y, sample_weight=weights).summary(X, y, weights)
    assert_close(np.append(fits.intercept, fits.coef), summary.coef)
    errors = np.append(fits.intercept_standard_errors, fits.standard_errors)
    np.testing.assert_allclose(errors, summary.standard_errors, rtol=1e-7)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_columns_too_small_to_square_are_refused(fit_intercept):
    X, y, _ = problem(40, 2)
    with pytest.raises(ValueError, match="too small to square"):
        fastreg.fit_groups(X * 1e-155, y, np.arange(40) % 2, fit_intercept=fit_intercept)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("is_sorted", [True, False])
def test_each_target_has_its_own_gaps(fit_intercept, is_sorted, rng):
    X, y, weights = problem(400, 2)
    Y, keys = (
        np.column_stack([y, X[:, 0] + rng.standard_normal(400)]),
        rng.integers(0, 4, 400) * 1.0,
    )
    Y[rng.random(Y.shape) < 0.1] = X[::30, 1] = weights[5] = np.nan
    keys = np.sort(keys) if is_sorted else np.where(np.arange(400) == 9, np.nan, keys)
    Y[keys == 3, 1], weights = np.nan, weights + 1
    given = {"sample_weight": weights, "fit_intercept": fit_intercept}
    fits = fastreg.fit_groups(X, Y, keys, **given, missing="drop")
    assert (fits.status[3, 1], fits.n_rows[3, 1]) == ("no_weight", 0)
    predicted = fits.predict(X, keys)
    design = np.column_stack([X, np.ones(400)]) if fit_intercept else X
    for g, t in list(np.ndindex(4, 2))[:-1]:
        own = (keys == g) & ~np.isnan(X[:, 1] + Y[:, t] + weights)
        expected = sm.WLS(Y[own, t], design[own], weights[own]).fit()
        assert_close(fits.t_values[g, t], expected.tvalues[:2])
        assert_close(predicted[own, t], expected.fittedvalues)
        assert (fits.n_rows[g, t], fits.r_squared[g, t]) == (
            own.sum(),
            pytest.approx(expected.rsquared),
        )
    assert (np.isnan(predicted[:, 0]) == np.isnan(X[:, 1] + keys)).all()
    assert np.isnan(fits.predict(X[:1], keys[:1])).all()
    with pytest.raises(ValueError, match=r"y contains NaN at row 1, column 1"):
        fastreg.fit_groups([1, 2], [[1, 2], [3, np.nan]], [0, 0])
    with pytest.raises(ValueError, match="X contains infinity at row 2"):
        fastreg.fit_groups([1, np.nan, np.inf], [1, 2, 3], [0, 0, 0], missing="drop")


@pytest.mark.parametrize("penalty", [None, "l2", "l1"])
def test_r_squared_is_that_of_the_predictions_on_every_route(penalty):
    X, y, weights = problem(30_100, 30)
    codes = np.minimum(np.arange(30_100) // 50, 2)  # The last group is too large for the kernel.
    X[:50, 1] = X[:50, 0]
    fits = fastreg.fit_groups(X, y, codes, penalty=penalty, sample_weight=weights)
    for g, own in enumerate(codes == np.arange(3)[:, None]):
        expected = r2_score(y[own], fits.predict(X, codes)[own], sample_weight=weights[own])
        assert fits.r_squared[g] == pytest.approx(expected)


def test_a_constant_column_needs_no_slow_route(monkeypatch):
    (X, y, _), codes = problem(600, 3), np.arange(600) // 20
    X[:, 1] = codes / 10
    ran = record_calls(monkeypatch, "fastreg.models.groups.routes", "solve_stacked", "solve")
    fits = fastreg.fit_groups(X, y, codes)
    assert (np.isnan(fits.t_values) == [False, True, False]).all()
    assert not ran


@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_a_frame_with_text_gives_a_frame_with_keys(backend, rng):
    frame = pd.DataFrame({"x": rng.random(80), "kind": ["a", "b"] * 40, "y": rng.random(80)})
    frame["day"], frame["shop"] = (np.arange(80) // 40).astype("M8[D]"), ["n", "n", "s", "s"] * 20
    fits = fastreg.fit_groups(frame[["x", "kind"]], frame["y"], [frame["shop"], frame["day"]])
    last = frame[(frame["shop"] == "s") & (frame["day"] == frame["day"].max())]
    expected = sm.formula.ols("y ~ x + kind", last).fit()
    assert_close(fits.predict(last[["kind", "x"]], last[["day", "shop"]]), expected.fittedvalues)
    table = fits.to_frame(backend)
    row = (table.to_dicts() if backend == "polars" else table.to_dict("records"))[-2]
    assert len(table) == 4 * 3
    assert list(row.items())[:3] == [("shop", "s"), ("day", frame["day"].max()), ("term", "x")]
    assert_close(
        [row[name] for name in ("coef", "standard_error", "t_value", "r_squared", "n_rows")],
        [expected.params["x"], expected.bse["x"], expected.tvalues["x"], expected.rsquared, 20],
    )


def test_a_level_found_only_in_dropped_rows_has_no_term(rng):
    X = pd.DataFrame({"x": rng.random(30), "kind": ["a", "a", *"bc" * 14]})
    y, weights, keys = rng.random(30), np.ones(30), [0] * 30
    y[0] = weights[1] = np.nan
    fits = fastreg.fit_groups(X, y, keys, sample_weight=weights, missing="drop")
    assert_close(fits.t_values, fastreg.fit_groups(X[2:], y[2:], keys[2:]).t_values)
    with pytest.warns(UserWarning, match="'a'"):
        assert np.isfinite(fits.predict(X, keys)).all()


def test_sorted_keys_give_the_same_groups():
    (X, y, _), days = problem(60, 2), (np.arange(60) // 20).astype("M8[s]")
    expected = fastreg.fit_groups(X[::-1], y[::-1], days[::-1])
    fits = fastreg.fit_groups(X, y, pd.Series(days, name="day"))
    assert (fits.key_names, fits.keys.tolist()) == (("day",), expected.keys.tolist())
    assert_close(fits.coef, expected.coef)
    days[0] = "NaT"
    for rows in slice(1), slice(None):
        with pytest.raises(ValueError, match="missing key at row 0"):
            fastreg.fit_groups(X[rows], y[rows], days[rows])


@pytest.mark.parametrize(
    "given", [{}, {"fit_intercept": False}, {"alpha": 2.0}, {"sample_weight": None}]
)
def test_many_short_groups_in_lanes_equal_those_fitted_singly(given, rng, monkeypatch):
    codes = rng.permutation(np.arange(301).repeat(rng.integers(8, 30, 301)))
    X, y, weights = problem(len(codes), 3)
    X[codes % 5 == 0, 1], y[codes == 1], y[codes == 2], weights[codes == 3] = 0.1, np.nan, 0.7, 0.0
    X[:, 0] += 1.7e12 * given.get("fit_intercept", True)
    given = {"sample_weight": weights, "missing": "drop"} | given
    ran = record_calls(
        monkeypatch, "fastreg.models.groups.routes", "_fit_in_lanes", "_fit_in_kernel"
    )
    fits = fastreg.fit_groups(X, y, codes, **given)
    monkeypatch.setattr("fastreg.models.groups.routes._LEAST_LANE_GROUPS", 999)
    expected = fastreg.fit_groups(X, y, codes, **given)
    assert ran == ["_fit_in_lanes", "_fit_in_kernel"]
    pd.testing.assert_frame_equal(fits.to_frame(), expected.to_frame(), rtol=1e-7)


@pytest.mark.parametrize(("scale", "message"), [(np.nan, "contains NaN"), (1e-170, "too small")])
def test_lanes_refuse_bad_values(scale, message):
    X, y, _ = problem(3000, 2)
    X[20:30] *= scale
    with pytest.raises(ValueError, match=message):
        fastreg.fit_groups(X, y, np.arange(3000) // 10)
