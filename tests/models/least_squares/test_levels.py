"""Tables with many levels, against the SVD of their indicators written out."""

import pickle

import numpy as np
import pandas as pd
import pytest

import fastreg
from benchmarks import datasets
from fastreg.core.level_moments import LevelMoments
from fastreg.data.arrays import as_dense, take_rows
from fastreg.data.reading import Reading, read
from fastreg.models.least_squares.levels import iterated, problem
from fastreg.models.least_squares.objective import Objective, Route
from fastreg.models.least_squares.routes import solve, solve_level_moments
from tests.helpers import assert_close, flat, peak_bytes, record_calls


def panel(n=400, workers=90, seed=0):
    """Two groups that share no row, singletons, nested columns, and a trait of each worker."""
    rng = np.random.default_rng(seed)
    worker = rng.integers(workers, size=n)
    worker[:5] = workers + np.arange(5)
    firm = rng.integers(6, size=n) + 6 * (worker % 2)
    X = pd.DataFrame({"a": rng.standard_normal(n) + firm, "worker": worker, "firm": firm})
    X = X.assign(b=rng.normal(50, 3, n), school=worker % 7, sector=firm // 3)
    X = X.assign(year=rng.integers(4, size=n), trait=np.sin(worker))
    y = X.a - X.b + np.cos(worker) + firm + rng.standard_normal(n)
    y = np.column_stack([y, rng.standard_normal(n)])
    return X, y, rng.integers(0, 4, n) * 0.7


def table(X, y, weights, columns, centred=True, penalised=True):
    reading = Reading(centred=centred, penalised=penalised, categorical=columns)
    return read(X[["a", *columns, "b", "trait"]], y, weights, reading)[0]


def by_svd(data, objective):
    """Targets × (coefficients, intercept), and the rank."""
    X, y = as_dense(data.X), data.y
    weights = data.weights if len(data.weights) else np.ones(len(y))
    x_mean, y_mean = (np.average(v, 0, weights) * objective.centred for v in (X, y))
    X, y = (v * np.sqrt(weights)[:, None] for v in (X - x_mean, y - y_mean))
    scales = np.linalg.norm(X, axis=0) / weights.sum() ** 0.5 if objective.standardize else 1.0
    u, s, vt = np.linalg.svd(X / scales, full_matrices=False)
    shares = np.where(s > 1e-9, s / (s**2 + objective.alpha + (s == 0)), 0.0)
    coef = (y.T @ u * shares) @ vt / scales
    return np.column_stack([coef, y_mean - coef @ x_mean]), np.count_nonzero(shares)


@pytest.fixture(params=["factored", "iterated"])
def system(request, monkeypatch):
    if request.param == "iterated":
        monkeypatch.setattr(problem, "MOST_FACTORED", 0)
        monkeypatch.setattr(iterated, "_MOST_FACTORED", 0)


COLUMNS = [["worker"], ["firm", "worker"], ["school", "worker", "firm", "sector", "year"]]


@pytest.mark.parametrize("columns", COLUMNS)
@pytest.mark.parametrize("alpha", [0.0, 1e-11, 2.0, 1e9])
@pytest.mark.parametrize(("centred", "is_weighted"), [(True, False), (True, True), (False, True)])
def test_the_fit_has_the_least_norm_with_or_without_the_rows(
    system, columns, alpha, centred, is_weighted
):
    X, y, weights = panel()
    data = table(X, y, weights if is_weighted else None, columns, centred, alpha > 0)
    objective = Objective(centred, alpha, standardize=is_weighted and alpha > 0)
    expected, rank = by_svd(data, objective)
    parts = [LevelMoments.of(take_rows(data, np.arange(i, 400, 3))) for i in range(3)]
    merged = pickle.loads(pickle.dumps(parts[0].merged(parts[1]).merged(parts[2])))
    with_rows = problem.LevelProblem(data, objective).solve(alpha, solve)
    for found in (with_rows, solve_level_moments(merged, objective)):
        assert_close(found.pairs[:, 0, :-1], expected[:, :-1])
        assert_close(found.pairs[:, 0, -1], expected[:, -1])
        assert alpha or found.rank == rank


def test_moments_take_new_levels_and_drop_references():
    X, y, _ = panel()
    columns, parts = ["firm", "worker"], []
    reading = Reading(categorical=columns)
    whole, intake = read(X[["a", *columns]], y, None, reading._replace(penalised=False))
    places = {name: j for j, name in enumerate(intake.names)}
    for rows in (X.worker < 4, X.worker >= 4):  # At first, the firms are the wider column.
        data, own = read(X[["a", *columns]][rows], y[rows], None, reading)
        terms = np.array([places.get(name, -1) for name in own.names])
        parts.append(LevelMoments.of(data).mapped(terms, whole.X.places, whole.X.spans))
    found = solve_level_moments(parts[0].merged(parts[1]), Objective(True))
    assert_close(found.pairs[:, 0], by_svd(whole, Objective(True))[0])


def test_nearly_collinear_numbers_keep_their_digits():
    X, _, _ = panel(2000, 700)
    X = X.assign(b=X.a + 1e-7 * X.b, trait=X.trait + 1e-7 * np.cos(np.arange(2000)))
    data = table(X, X.a + 2 * X.b + 3 * X.trait + X.firm, None, COLUMNS[1], penalised=False)
    solution = solve(data, Objective(True))
    assert solution.route is Route.LEVELS
    assert_close(solution.pairs[0, 0, data.X.places], [1, 2, 3], 1e-7)


@pytest.mark.parametrize(
    ("n", "workers", "objective", "route"),
    [
        (2000, 700, Objective(True, 1.0), Route.LEVELS),
        (700, 9000, Objective(True, 1.0), Route.LEVELS),
        (9000, 90, Objective(True, 1e-12), Route.LEVELS),
        (9000, 90, Objective(True), Route.DEPENDENT),
        (9000, 90, Objective(True, 1.0), Route.NORMAL),
    ],
)
def test_routes(n, workers, objective, route):
    X, y, _ = panel(n, workers)
    data = table(X, y, None, COLUMNS[2], penalised=objective.alpha > 0)
    solution = solve(data, objective)
    assert solution.route is route
    assert_close(solution.pairs[:, 0], by_svd(data, objective)[0])


def test_memory_follows_the_rows():
    rng, n = np.random.default_rng(0), 100_000
    codes = {"user": rng.integers(20_000, size=n), "item": rng.integers(4000, size=n)}
    X = pd.DataFrame({"x": rng.standard_normal(n)} | codes)
    X, y = X.astype(dict.fromkeys(codes, "category")), X.x + np.sin(X.user) + np.cos(X.item)
    fit = fastreg.ridge(X, y, 3.0)
    residuals = y - fit.predict(X)
    pulls = [[residuals @ X.x], *(residuals.groupby(X[k], observed=True).sum() for k in codes)]
    assert_close(np.concatenate(pulls), 3.0 * flat(fit)[:-1])
    assert peak_bytes(lambda: fastreg.ridge(X, y, 3.0)) < 300 * n


@pytest.mark.parametrize(("workers", "route"), [(150, Route.POSITIVE), (1500, Route.ITERATED)])
def test_positive_coefficients_need_no_qr_of_the_rows(workers, route, monkeypatch):
    X, y, _ = panel(6000, workers)
    data = table(X, y[:, 0], None, COLUMNS[1])
    calls = record_calls(monkeypatch, "fastreg.models.least_squares.routes", "moments_of")
    solution = solve(data, Objective(True, 2.0, positive=True))
    assert (solution.route, calls) == (route, [])
    line, dense = solution.pairs[0, 0], as_dense(data.X)
    pulls = (y[:, 0] - dense @ line[:-1] - line[-1]) @ dense - 2.0 * line[:-1]
    assert line[:-1].min() == 0
    assert np.where(line[:-1] > 0, np.abs(pulls), pulls).max() < 1e-7


def test_the_rounding_of_a_long_dependency_is_no_direction():
    """Here 1,108 cars have 1,133 indicators and numbers, of which 871 are independent."""
    cars = datasets.public("openintro/epa2021").dropna(subset="no_cylinders")
    X, y = cars.loc[:, cars.notna().mean() > 0.8].drop(columns="no_cylinders"), cars["no_cylinders"]
    dense = fastreg.ridge(X, y).encoding.transform(X)
    fit = fastreg.ols(dense, y)
    assert fit.rank == 871
    assert_close(
        fit.coef, np.linalg.lstsq(dense - dense.mean(axis=0), y - y.mean(), 1e-12)[0], 1e-7
    )
