"""The group lasso on every storage, and the elastic net on tables with many levels."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.model_selection import validation_curve
from sklearn.preprocessing import PolynomialFeatures

import fastreg
from benchmarks import datasets, group_checks
from fastreg.data.reading import Reading, read
from fastreg.models.elastic_net.routes import Route, table_route
from tests.helpers import assert_close, flat, peak_bytes, problem


def assert_exact(path, X, y, labels, weights=None, factors=1.0, every=4, **settings):
    """Check a path against the objective as the manual states it."""
    weights, ratio = np.ones(len(y)) if weights is None else weights, settings.get("l1_ratio", 1.0)
    rows, is_centred = np.column_stack([X, y]), settings.get("fit_intercept", True)
    means = np.average(rows, axis=0, weights=weights) * is_centred
    rows = (rows - means) * np.sqrt(weights / weights.sum())[:, None]
    rows[:, np.linalg.norm(rows, axis=0) < 1e-13 * np.abs(means)] = 0.0
    scales = np.linalg.norm(rows[:, :-1], axis=0) if settings.get("standardize") else 1.0
    scales, factors = np.where(scales > 0, scales, 1.0), np.broadcast_to(factors, len(labels))
    labels = np.unique(labels, return_inverse=True)[1]
    strengths = np.bincount(labels, factors) / np.sqrt(np.bincount(labels))
    for a in range(len(path.alphas) - 1, -1, -every):
        alpha, coef = path.alphas[a], path.coefs[:, a]
        penalty = alpha * ratio * strengths, alpha * (1 - ratio) * factors
        group_checks.exact(rows[:, :-1] / scales, rows[:, -1], coef * scales, labels, *penalty)
        assert path.intercepts[a] == pytest.approx(means[-1] - means[:-1] @ coef, abs=1e-8)


def random_settings(rng):
    return {
        "l1_ratio": rng.choice([1.0, 1.0, 0.4]),
        "standardize": bool(rng.integers(2)),
        "fit_intercept": bool(rng.integers(4)),
    }


def nested_frame(n, n_planes, seed):
    """Each plane has one carrier, and a number all but follows from the route."""
    rng = np.random.default_rng(seed)
    plane, route = (n_planes * rng.random(n) ** 1.5).astype(int), rng.integers(12, size=n)
    frame = pd.DataFrame(
        {
            "late": rng.normal(1e6, 30, n),
            "carrier": pd.Categorical(plane % 7),
            "plane": pd.Categorical(plane),
            "miles": 100.0 * route + rng.normal(0, 2, n),
            "route": pd.Categorical(route),
        }
    )
    y = frame["late"] - 1e6 + frame["miles"] / 50 + rng.normal(0, 3, n)
    return frame, (y + rng.normal(0, 4, n_planes)[plane] + plane % 7 + route % 3).to_numpy()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("shape", "storage"),
    [((200, 24), np.asarray), ((40, 700), np.asarray), ((150, 90), scipy.sparse.csr_array)],
)
def test_group_paths_and_fits_are_exact(shape, storage, seed):
    X, y, weights = problem(*shape, seed)
    rng = np.random.default_rng(seed)
    if storage is not np.asarray:
        X *= rng.random(shape) < 0.2
    X[:, 5], X[:, 6] = 0.0, X[:, 6] * 100
    labels, settings = rng.integers(shape[1] // 4, size=shape[1]), random_settings(rng)
    factors = rng.uniform(0.5, 2, shape[1])[labels] * (labels != labels[seed] if seed else 1)
    given = {"column_groups": labels, "penalty_factor": factors, "sample_weight": weights}
    path = fastreg.elastic_net_path(storage(X), y, alphas=13, **given, **settings)
    assert_exact(path, X, y, labels, weights, factors, **settings)
    assert not path.coefs[factors > 0, 0].any()
    just_under = fastreg.elastic_net(storage(X), y, 0.99 * path.alphas[0], **given, **settings)
    assert just_under.coef[factors > 0].any()
    fit = fastreg.elastic_net(storage(X), y, path.alphas[8], **given, **settings)
    assert_close(fit.predict(X), path.at(8).predict(X), 1e-4)


def test_groups_of_nearly_collinear_columns_on_wild_scales():
    x = np.linspace(1, 100, 300)
    X = np.column_stack([x**power for power in range(1, 7)] + [np.sin(x), x + 1e-3 * np.cos(x)])
    y, labels = np.sqrt(x) + np.sin(x) + 0.1 * np.cos(77 * x), [0, 0, 1, 1, 2, 2, 2, 3]
    path = fastreg.lasso_path(X, y, alphas=40, eps=1e-16, column_groups=labels)
    assert_exact(path, X, y, labels)


@pytest.mark.filterwarnings("ignore:.*never saw")  # A level may have no weight.
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("column_groups", [None, "categories"])
@pytest.mark.parametrize(("n_planes", "route"), [(40, Route.GRAM), (520, Route.LEVELS)])
def test_tables_are_exact(n_planes, route, column_groups, seed):
    frame, y = nested_frame(4000, n_planes, seed)
    assert table_route(read(frame, y, None, Reading())[0].X) is route
    rng = np.random.default_rng(seed)
    settings = random_settings(rng) if seed else {"l1_ratio": 1.0}
    weights = rng.integers(4, size=len(y)).astype(float) if seed else None
    frame["late"] -= 0 if settings.get("fit_intercept", True) else 1e6
    path = fastreg.elastic_net_path(
        frame,
        y,
        alphas=22,
        eps=1e-7,
        column_groups=column_groups,
        sample_weight=weights,
        **settings,
    )
    X = path.encoding.transform(frame)
    labels = np.repeat(range(5), path.encoding.widths) if column_groups else np.arange(X.shape[1])
    assert_exact(path, X, y, labels, weights, every=7, **settings)
    assert np.count_nonzero(path.coefs[:, -1]) > n_planes / 2


def test_cross_validation_and_bounds_on_many_levels():
    frame, y = nested_frame(3000, 600, 0)
    settings = {"alphas": 8, "eps": 1e-5, "cv": 3, "scoring": "r2", "bounds": {"plane": (0, 2)}}
    model = fastreg.LassoCV(**settings).fit(frame, y)
    X = pd.DataFrame(model.encoding_.transform(frame), columns=model.term_names_)
    settings["bounds"] = {name: (0, 2) for name in X.columns if name.startswith("plane")}
    dense = fastreg.LassoCV(**settings).fit(X, y)
    assert_close(model.cv_scores_, dense.cv_scores_, 1e-4)
    assert_close(model.predict(frame), dense.predict(X), 1e-5)


@pytest.mark.parametrize("column_groups", [None, "categories"])
def test_memory_follows_the_rows(column_groups):
    frame, y = datasets.categorical(60_000, 2, (10, 30_000, 3000))
    model = fastreg.Lasso(2e-5, column_groups=column_groups)
    assert peak_bytes(lambda: model.fit(frame, y)) < 1500 * len(y)
    residuals = y - model.predict(frame)
    sums = pd.Series(residuals).groupby(frame["c1"], observed=True).sum().to_numpy() / len(y)
    coef = model.coef_[[name.startswith("c1") for name in model.term_names_]]
    if column_groups:
        assert_close(sums, 2e-5 * len(coef) ** 0.5 * coef / np.linalg.norm(coef), 1e-4)
    else:
        assert_close(sums[coef != 0], 2e-5 * np.sign(coef[coef != 0]), 1e-4)
        assert np.abs(sums).max() < 2.001e-5


@pytest.mark.parametrize(("p", "levels"), [(1300, (3,)), (2, (50,) * 60)])
def test_a_wide_table_is_written_out(p, levels):
    frame, y = datasets.categorical(50, p, levels)
    assert table_route(read(frame, y, None, Reading())[0].X) is Route.WRITTEN_OUT
    model = fastreg.ElasticNetCV(alphas=5, eps=0.1, cv=2).fit(frame, y)
    X = model.encoding_.transform(frame)
    assert_exact(model.path_, X, y, np.arange(X.shape[1]), l1_ratio=0.5)


def test_groups_by_label_in_cross_validation_and_polynomials():
    frame, y = nested_frame(300, 9, 1)
    by_label = {"late": "numbers", "miles": "numbers", "carrier": 1, "plane": 1}
    model = fastreg.LassoCV(alphas=6, cv=3, column_groups=by_label).fit(frame, y)
    X = model.encoding_.transform(frame)
    labels = np.repeat(["numbers", 1, 1, "numbers", None], model.encoding_.widths)
    search = {"param_name": "alpha", "param_range": model.alphas_, "cv": 3}
    each = fastreg.Lasso(column_groups=labels)
    errors = -validation_curve(each, X, y, scoring="neg_mean_squared_error", **search)[1]
    assert_close(model.mse_path_, errors, 1e-5)
    by_position = fastreg.lasso(frame, y, model.alpha_, column_groups=["a", "b", "b", "a", None])
    assert_close(flat(by_position), flat(model), 1e-5)

    X, y, _ = problem(100, 3)
    fit = fastreg.polynomial(X, y, penalty="l1", alpha=0.3, column_groups=["a", "a", None])
    terms = PolynomialFeatures(include_bias=False).fit_transform(X)
    expected = fastreg.lasso(terms, y, 0.3, column_groups=[0, 0, 1, 0, 0, 2, 0, 2, 3])
    assert_close(flat(fit), flat(expected), 1e-5)


def test_groups_with_dask_several_targets_and_learning_curves():
    X, y, _ = problem(200, 6)
    labels, Y = [0, 0, 1, 1, 2, 2], np.column_stack([y, X[:, 4] - y])
    each = [fastreg.lasso(X, column, 0.4, column_groups=labels).coef for column in Y.T]
    lazy = fastreg.lasso(da.from_array(X, (70, 6)), da.from_array(Y, 70), 0.4, column_groups=labels)
    assert_close(lazy.coef, np.array(each), 1e-6)
    frame, y = nested_frame(300, 9, 1)
    model, split = fastreg.Lasso(0.3, column_groups="categories"), [(range(250), range(250, 300))]
    errors = clone(model).fit(frame[:250], y[:250]).predict(frame[250:]) - y[250:]
    curve = fastreg.learning_curve(model, frame, y, cv=split, train_sizes=[250])
    assert curve.validation_rmse.item() == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-6)


def test_an_excluded_column_leaves_its_group():
    X, y, _ = problem(100, 6)
    factors = [1, np.inf, 1, 1, 1, 1]
    fit = fastreg.lasso(X, y, 0.5, column_groups=[0, 0, 0, 1, 1, 2], penalty_factor=factors)
    expected = fastreg.lasso(np.delete(X, 1, 1), y, 0.5, column_groups=[0, 0, 1, 1, 2])
    assert_close(flat(fit), np.insert(flat(expected), 1, 0.0), 1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"column_groups": "columns"}, "'categories' or the columns' labels"),
        ({"column_groups": 2}, "a label for each column"),
        ({"column_groups": [0, 0]}, "2 labels, but X has 3 columns"),
        ({"column_groups": [[0, 1], [2]]}, "not lists"),
        ({"column_groups": {"age": 0}}, "no column of X"),
        ({"column_groups": [0, 1, 1], "positive": True}, "shares a group: see column 1"),
        ({"column_groups": [0, 1, 1], "penalty_factor": [1, 2, 3]}, "same throughout a group"),
    ],
)
def test_groups_that_are_refused(settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fastreg.lasso(*problem(20, 3)[:2], **settings)
