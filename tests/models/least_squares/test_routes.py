"""Each route runs where it should, hands on where it must, and gives the right answer."""

import numpy as np
import pytest

import fastreg
from benchmarks import baselines, datasets
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.moments import QRFactor, moments_of
from fastreg.data.arrays import as_data
from fastreg.models.least_squares.objective import Objective, Route
from fastreg.models.least_squares.routes import choose_route, solve, solve_moments
from tests.helpers import assert_close, problem


def near_copy(n, p, blur):
    """The second column is the first, but for `blur` times an independent one."""
    X, y, _ = problem(n, p)
    X[:, 1] = X[:, 0] + blur * X[:, 1]
    return X, y


def repeated_row(n, p):
    X, y, _ = problem(n, p)
    X[1] = X[0]
    return X, y


@pytest.mark.parametrize(
    ("rows", "first", "last"),
    [
        (near_copy(100, 4, 1.0), Route.SMALL, Route.SMALL),
        (near_copy(100, 4, 1e-4), Route.SMALL, Route.REFINED),
        (near_copy(100, 4, 0.0), Route.SMALL, Route.DEPENDENT),
        (near_copy(6000, 4, 1.0), Route.NORMAL, Route.NORMAL),
        (near_copy(6000, 4, 1e-3), Route.NORMAL, Route.REFINED),
        (near_copy(6000, 4, 5e-5), Route.NORMAL, Route.REFINED),  # It seems to be DEPENDENT.
        (near_copy(6000, 4, 1e-7), Route.NORMAL, Route.QR),
        (near_copy(600, 80, 0.0), Route.NORMAL, Route.DEPENDENT),
        (near_copy(20, 90, 1.0), Route.DUAL, Route.DUAL),
        (repeated_row(20, 90), Route.DUAL, Route.QR),
    ],
)
def test_dense_routes(rows, first, last):
    data = as_data(*rows, None)
    solution = solve(data, Objective(True))
    assert (choose_route(data, Objective(True)), solution.route) == (first, last)
    assert_close(solution.pairs[0, HIGH], baselines.least_squares(*rows), 1e-6)


@pytest.mark.parametrize(
    ("shape", "positive", "route"),
    [
        ((2000, 150, 0.05), False, Route.NORMAL),
        ((50, 2000, 0.05), False, Route.DUAL),
        ((5000, 1100, 0.01), False, Route.ITERATED),
        ((400, 4000, 0.01), False, Route.ITERATED),
        ((2000, 150, 0.05), True, Route.POSITIVE),
        ((5000, 1100, 0.01), True, Route.ITERATED),
    ],
)
def test_sparse_routes(shape, positive, route):
    X, y = datasets.sparse(*shape)
    data, objective = as_data(X, y, None), Objective(True, 1.0, positive=positive)
    solution = solve(data, objective)
    assert choose_route(data, objective) == solution.route == route
    coef, intercept = solution.pairs[0, HIGH, :-1], solution.pairs[0, HIGH, -1]
    gradient = X.T @ (y - X @ coef - intercept) - coef
    gradient = np.where(coef > 0, gradient, gradient.clip(0)) if positive else gradient
    assert np.abs(gradient).max() < 1e-8 * np.abs(X.T @ y).max()


def test_an_iteration_that_falls_short_hands_on(monkeypatch):
    monkeypatch.setattr("fastreg.models.least_squares.sparse.iteration.MOST_PASSES", 2)
    X, y = datasets.sparse(400, 4000, 0.01)
    data, objective = as_data(X, y, None), Objective(True, 1.0)
    assert choose_route(data, objective) is Route.ITERATED
    assert solve(data, objective).route is Route.DUAL


@pytest.mark.parametrize(
    ("rows", "route"),
    [
        (near_copy(300, 4, 1.0), Route.SMALL),
        (near_copy(3000, 70, 1.0), Route.NORMAL),
        (near_copy(300, 4, 1e-4), Route.QR),
    ],
)
def test_routes_from_a_factor(rows, route):
    solution = solve_moments(moments_of(QRFactor, as_data(*rows, None), True), Objective(True))
    assert solution.route is route
    assert_close(solution.pairs[0, HIGH], baselines.least_squares(*rows))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("offset", [0.0, 1e6])
def test_a_duplicate_beside_nearly_collinear_columns_changes_no_prediction(method, offset):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((200, 4))
        X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]
        y = X @ rng.standard_normal(4) + 1e-9 * rng.standard_normal(200)
        X = (X + offset * rng.standard_normal(4)) * 10 ** rng.uniform(-4, 4, 4)
        doubled, centred = X[:, [0, 1, 2, 3, seed % 3]], X - X[0] - (X - X[0]).mean(axis=0)
        q = np.linalg.qr(centred)[0]
        coef = getattr(fastreg.LinearRegression(), method)(doubled, y).coef_
        residual = y - y.mean() - centred[:, [0, 1, 2, 3, seed % 3]] @ coef
        # What the columns could still explain of the residual, in standard errors.
        assert np.linalg.norm(q.T @ residual) < 0.01 * residual.std()
