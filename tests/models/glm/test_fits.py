"""GLMs at one alpha and along paths, against their optimality conditions."""

import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from dask.callbacks import Callback

import fastreg
from benchmarks.datasets import public
from fastreg.data.reading import Reading
from fastreg.models.elastic_net.penalty import as_penalty
from fastreg.models.glm import quadratic, samples
from fastreg.models.glm.families import as_family
from fastreg.models.glm.fitting import read_problem
from fastreg.models.glm.screening import suits_screening
from tests.helpers import assert_close, flat
from tests.models.glm.oracles import FAMILIES, draw, problem, stored, violation

PENALTIES = {
    "none": {},
    "ridge": {"alpha": 0.1, "standardize": True},
    "lasso": {"alpha": 0.02, "l1_ratio": 1.0},
    "net": {"alpha": 0.02, "l1_ratio": 0.5, "standardize": True, "fit_intercept": False},
    "bounded": {"alpha": 0.01, "l1_ratio": 0.5, "bounds": (-0.05, 0.1)},
    "factors": {"alpha": 0.02, "l1_ratio": 0.9, "penalty_factor": [1, 0, np.inf, 2, 0.5, 1]},
    "groups": {"alpha": 0.03, "l1_ratio": 1.0, "column_groups": [0, 1, 1, 2, 2, 2]},
}


def path_violation(family, X, y, path, l1_ratio=1.0, **options):
    fits = zip(path.coefs.T, path.intercepts, path.alphas, strict=True)
    return max(violation(family, X, y, *fit, l1_ratio, **options) for fit in fits)


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("storage", ["dense", "sparse", "table"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_fit_is_optimal(family, storage, penalty):
    X, y, weights, offset = problem(family, seed=len(family + storage + penalty))
    options = dict(PENALTIES[penalty], sample_weight=weights, offset=offset)
    given, terms = stored(X, storage, every_level=penalty != "none")
    fit = fastreg.glm(given, y, family, **options)
    for name in {"penalty_factor", "column_groups"} & set(options):
        options[name] = np.repeat(options[name], [terms.shape[1] - 5, 1, 1, 1, 1, 1])
    assert violation(family, terms, y, fit.coef, fit.intercept, **options) < 1e-7


@pytest.mark.parametrize("power", [1.0, 1.01, 1.9, 3.0])
def test_other_tweedie_powers(power):
    X, y, _, _ = problem("gamma")
    fit = fastreg.glm(X, y, "tweedie", power=power)
    assert violation("tweedie", X, y, fit.coef, fit.intercept, power=power) < 1e-7


@pytest.mark.parametrize(
    ("family", "storage", "more"),
    [
        ("binomial", "dense", {}),
        ("poisson", "sparse", {"standardize": True}),
        ("gamma", "dense", {"column_groups": np.arange(400) // 4}),
        ("tweedie", "table", {}),
        ("poisson", "dense", {"positive": True, "penalty_factor": np.arange(400) > 0}),
    ],
)
def test_wide_paths_are_optimal_and_start_at_the_first_entry(family, storage, more):
    X, y, weights, offset = problem(family, 80, 400)
    (given, terms), options = stored(X, storage), dict(more, sample_weight=weights, offset=offset)
    path = fastreg.glm_path(given, y, family, 0.8, alphas=20, eps=0.03, **options)
    assert path_violation(family, terms, y, path, 0.8, **options) < 1e-5
    assert not path.coefs[1:, 0].any()
    below = fastreg.glm(given, y, family, 0.999 * path.alphas[0], 0.8, **options)
    assert below.coef[int("penalty_factor" in more) :].any()


@pytest.mark.parametrize("alpha", [0.0, 0.1])
def test_wide_ridge_and_repeated_columns(alpha):
    X, y, _, _ = problem("gamma", 30, 50)
    fit = fastreg.glm(X := np.column_stack([X[:, 0], X]), y, "gamma", alpha)
    assert violation("gamma", X, y, fit.coef, fit.intercept, alpha) < 1e-7
    assert fit.coef[0] == pytest.approx(fit.coef[1])


@pytest.mark.parametrize("storage", ["dense", "by columns"])
def test_the_fused_pass_of_large_data(monkeypatch, storage):
    X, y, weights, offset = problem("binomial", 10_003, 11)
    options = {"sample_weight": weights, "offset": offset}
    expected = fastreg.glm(X, y, "binomial", **options)
    monkeypatch.setattr(samples, "_LEAST_LARGE", 0)
    fit = fastreg.glm(X := stored(X, storage)[0], y, "binomial", **options)
    assert_close(flat(fit), flat(expected), 1e-7)
    assert fit.n_iter <= expected.n_iter
    path = fastreg.glm_path(X, y, "binomial", alphas=60, **options)
    assert path_violation("binomial", X, y, path, **options) < 1e-4 / 4
    X[9_000, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 9000, column 3"):
        fastreg.glm(X, y, "binomial")


@pytest.mark.parametrize(
    ("shape", "l1_ratio", "route", "is_screened"),
    [((300, 6), 1, "GRAM", False), ((30, 50), 0, "ROWS", False), ((30, 1300), 1, "ROWS", True)],
)
def test_routes(shape, l1_ratio, route, is_screened):
    X, y, _, _ = problem("poisson", *shape)
    rows = read_problem(X, y, None, None, as_family("poisson", None), Reading()).rows
    charges = quadratic.Charges.of(as_penalty(shape[1], l1_ratio), shape[1])
    assert quadratic.choose_route(rows, charges.penalty).name == route
    assert suits_screening(rows, charges) == is_screened


def test_a_path_matches_glmnet():
    births = public("MASS/birthwt")
    X, y = births[["age", "lwt", "smoke", "ht", "ui"]], births["low"] == 1
    path = fastreg.glm_path(X, y, "binomial", alphas=[0.06, 0.01], standardize=True)
    expected = [
        [0.0, -0.00303584771, 0.120353151, 0.317357273, 0.207940596, -0.498043770],
        [-0.0251996074, -0.01289735828, 0.549877636, 1.593800740, 0.762811874, 0.965996897],
    ]
    assert_close([flat(path.at(a)) for a in range(2)], expected, 1e-6)
    assert_close(path.predict(X)[:, 1], path.at(1).predict(X))
    largest = fastreg.glm_path(X, y, "binomial", alphas=2, standardize=True).alphas[0]
    assert largest == pytest.approx(0.0786014765)


@pytest.mark.parametrize("storage", ["dense", "sparse", "table"])
@pytest.mark.parametrize("family", FAMILIES)
def test_raw_columns_change_nothing(family, storage):
    X, y, _, _ = problem(family)
    X[:, 1] = (1000 * X[:, 1]).round()
    scales = np.array([1, 1, 1e-4, 1e4, 1e-2, 1])
    raw = stored(X * scales + [0, 1.7e12, 0, 0, 0, 0], storage)[0]
    fit, expected = (fastreg.glm(own, y, family) for own in (raw, stored(X, storage)[0]))
    assert_close(fit.coef[-5:] * scales[1:], expected.coef[-5:], 1e-7)
    assert_close(fit.predict(raw), expected.predict(stored(X, storage)[0]), 1e-6)


@pytest.mark.parametrize("family", ["poisson", "gamma", "tweedie"])
def test_huge_counts_and_offsets(family):
    X, y, _, offset = problem(family)
    expected = fastreg.glm(X, y, family, offset=offset)
    fit = fastreg.glm(X, y * 1e15, family, offset=offset + 900)
    assert_close(fit.coef, expected.coef, 1e-7)
    assert fit.intercept + 900 - np.log(1e15) == pytest.approx(expected.intercept, abs=1e-7)
    design, far = np.column_stack([X, np.ones(300)]), offset + 900 + 300 * X[:, 0]
    fit = fastreg.glm(design, y, family, offset=far, fit_intercept=False)
    assert_close(fit.coef + np.array([300, 0, 0, 0, 0, 0, 900]), flat(expected), 1e-7)
    steep = fastreg.glm(X, np.exp(9 * X[:, 0]), family)
    assert_close(flat(steep), [9, 0, 0, 0, 0, 0, 0], 1e-6)


def test_shares_with_trials_are_repeated_rows():
    X, y, _, _ = problem("binomial")
    other = draw("binomial", X[:, 0], np.random.default_rng(1))
    shares = fastreg.glm(X, (y + other) / 2, "binomial", sample_weight=np.full(300, 2))
    assert_close(flat(shares), flat(fastreg.glm(np.r_[X, X], np.r_[y, other], "binomial")), 1e-7)


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("family", ["binomial", "poisson", "tweedie"])
def test_a_level_of_zeros_is_separation(family, level):
    X, y, _, _ = problem(family)
    frame = stored(X, "table")[0]
    y[frame["x0"] == level] = 0
    with pytest.raises(ValueError, match=r"separated by 'x0.*alpha=1e-4"):
        fastreg.glm(frame, y, family)
    assert fastreg.glm(frame, y, family, 1e-4).predict(frame)[frame["x0"] == level].max() < 0.02


def test_separated_classes_are_refused_unless_something_holds_them():
    X, noise, _, _ = problem("binomial")
    y = X[:, 1] > 0.1
    for options in ({}, {"tol": 0.1}, {"alpha": 1, "penalty_factor": [1, 0, 1, 1, 1, 1]}):
        with pytest.raises(ValueError, match="separated by 'x1'"):
            fastreg.glm(X, y, "binomial", **options)
    assert fastreg.glm(X, y, "binomial", bounds=(-3, 3)).coef[1] == 3
    X[0, 1], noise[0] = 1e6, 1  # One row that is fitted exactly is no separation.
    fit = fastreg.glm(X, noise, "binomial")
    assert violation("binomial", X, noise, fit.coef, fit.intercept) < 1e-7


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, 2, 1], {"family": "binomial"}, "y is 2 at row 2, but the binomial"),
        ([np.nan, 1, -2, 1], {"missing": "drop"}, "y is -2 at row 2"),
        ([1, 0, 2, 1], {"family": "gamma"}, "y is 0 at row 1.*above 0"),
        ([0, 0, 0, 0], {"alpha": 1}, "y is 0 in every row"),
        ([1, 1, 1, 1], {"family": "binomial"}, "y is 1 in every row"),
        ([1, 1, 2, 1], {"offset": [0, -np.inf, 0, 0]}, "offset contains infinity at row 1"),
        ([1, 1, 2, 1], {"offset": [0, np.nan, 0, 0]}, "offset contains NaN at row 1"),
        ([1, 1, 2, 1], {"offset": [0, 0]}, "4 rows but offset has shape"),
        (pd.Series([1, 1, 2, 1]), {"offset": pd.Series(0.0, [3, 2, 1, 0])}, "different orders"),
        ([1, 1, 2, 1], {"power": 1.5}, "power is for"),
        ([1, 1, 2, 1], {"family": "logit"}, "family must be one of"),
        (np.ones((4, 2)), {}, "one target"),
    ],
)
def test_bad_input(y, options, message):
    with pytest.raises(ValueError, match=message):
        fastreg.glm([1, 2, 3, 4], y, **{"family": "poisson"} | options)


def test_a_column_that_the_sample_cannot_fit(monkeypatch):
    monkeypatch.setattr(samples, "_LEAST_LARGE", 0)
    X, y, _, _ = problem("poisson", 8000)
    X[:, 5], y[[0, 50]] = np.isin(np.arange(8000), [0, 50]), [0, 40]
    fit = fastreg.glm(X, y, "poisson")
    assert violation("poisson", X, y, fit.coef, fit.intercept) < 1e-7
    y[50] = 0
    with pytest.raises(ValueError, match="separated by 'x5':"):
        fastreg.glm(X, y, "poisson")
    assert_close(flat(fastreg.huber(X, 1 + y * (y > 4))), [0, 0, 0, 0, 0, 0, 1])


def test_too_few_steps_warn():
    with pytest.warns(fastreg.ConvergenceWarning, match="Raise max_iter"):
        fastreg.glm(*problem("poisson")[:2], "poisson", max_iter=2)


def test_gaps_in_offsets_are_dropped_and_predicted_as_gaps():
    X, y, _, offset = problem("poisson")
    X[0, 0] = offset[1] = np.nan
    fit = fastreg.glm(X, y, "poisson", offset=offset, missing="drop")
    assert_close(flat(fit), flat(fastreg.glm(X[2:], y[2:], "poisson", offset=offset[2:])))
    assert_close(fit.predict(X, offset), np.exp(X @ fit.coef + fit.intercept + offset))
    assert fit.summary(X, y, offset=offset).n_rows == fit.n_rows == 298


@pytest.mark.parametrize("penalty", ["none", "net"])
def test_dask_takes_one_pass_a_step(penalty):
    X, y, weights, offset = problem("poisson")
    X[:, 2] += 1e5 * (penalty == "none")
    options, passes = dict(PENALTIES[penalty], sample_weight=weights), []
    lazy, lazy_offset = dask.array.from_array(X, (110, -1)), dask.array.from_array(offset, 70)
    with Callback(start=passes.append), dask.config.set(scheduler="sync"):
        fit = fastreg.glm(lazy, y, "poisson", offset=lazy_offset, **options)
    assert len(passes) <= fit.n_iter + 2
    assert_close(flat(fit), flat(fastreg.glm(X, y, "poisson", offset=offset, **options)), 1e-7)
    assert_close(fit.predict(lazy, lazy_offset).compute(), fit.predict(X, offset))


def test_a_dask_frame_with_text():
    X, y, _, offset = problem("binomial")
    frame = stored(X, "table")[0].astype({"x0": str}).assign(y=y, offset=offset)
    lazy, terms = dask.dataframe.from_pandas(frame, 2), ["x0", "x1"]
    ours, expected = (
        fastreg.glm_path(own[terms], own["y"], "binomial", alphas=2, eps=0.3, offset=own["offset"])
        for own in (lazy, frame)
    )
    found = ours.predict(lazy[terms], lazy["offset"]).compute()
    assert_close(found, expected.predict(frame[terms], offset), 1e-4)


def test_many_sparse_columns():
    X = scipy.sparse.random_array((3000, 1300), density=0.004, rng=0)
    y = draw("poisson", X @ np.cos(np.arange(1300)), np.random.default_rng(0))
    fit = fastreg.glm(X, y, "poisson", 1e-3)
    assert violation("poisson", X.toarray(), y, fit.coef, fit.intercept, 1e-3) < 1e-7
