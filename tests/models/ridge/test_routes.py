"""Which of ridge's routes gives the answer, and that the answer is the SVD's."""

import numpy as np
import pytest
from scipy.sparse import random_array

import fastreg
from fastreg.data.arrays import as_data, as_dense, as_scipy
from fastreg.data.designs import Compressed, Table
from fastreg.models.least_squares.objective import Objective
from fastreg.models.ridge import routes
from fastreg.models.ridge.leave_one_out import leave_one_out
from fastreg.models.ridge.path import fit_for_scores, fit_path
from fastreg.models.ridge.routes import Problem, Route, Task
from tests.helpers import assert_close, problem, record_calls
from tests.models.least_squares.test_levels import COLUMNS, panel, table

FEW, MANY = np.array([10.0, 1.0, 0.1]), np.geomspace(100, 0.01, 12)


def plain(n, p, scale=1.0):
    X, y, _ = problem(n, p)
    X[:, 0] *= scale
    return as_data(X, y, None)


def nearly_repeated():
    X, y, _ = problem(200, 20)
    X[:, 1] = X[:, 0] + 1e-6 * X[:, 1]
    return as_data(X * 1e4, y, None)


def thin(n=600, p=120):
    X = random_array((n, p), density=0.03, rng=np.random.default_rng(0)).tocsr()
    return as_data(X, np.cos(np.arange(n)), None)


def levels(n, workers):
    X, y, _ = panel(n, workers)
    return table(X, y[:, 0], None, COLUMNS[1])


def dense_of(X):
    if type(X) is Compressed:
        return as_scipy(X, "csr").toarray()
    return as_dense(X) if type(X) is Table else X


def by_svd(data, alphas):
    """The coefficients and the leave-one-out sums of squares, at each alpha."""
    X, y = dense_of(data.X), data.y[:, 0] - data.y.mean()
    u, s, vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    shares = s**2 / (s**2 + alphas[:, None])
    errors = (y - shares * (y @ u) @ u.T) / (1 - 1 / len(y) - shares @ (u**2).T)
    return s / (s**2 + alphas[:, None]) * (y @ u) @ vt, np.square(errors).sum(axis=1)


@pytest.mark.parametrize(
    ("make", "task", "alphas", "route"),
    [
        (lambda: plain(100, 5), Task.LEAVE_ONE_OUT, FEW, Route.JACOBI),
        (lambda: plain(100, 5), Task.PATH, FEW, Route.JACOBI),
        (lambda: plain(200, 20), Task.LEAVE_ONE_OUT, FEW, Route.EIGENVALUES),
        (lambda: plain(200, 20), Task.FOLD, FEW, Route.EIGENVALUES),
        (lambda: plain(200, 20, 1e5), Task.LEAVE_ONE_OUT, FEW, Route.PENCIL),
        (lambda: plain(200, 20), Task.PATH, MANY, Route.SERIES),
        (nearly_repeated, Task.PATH, FEW, Route.SVD),
        (nearly_repeated, Task.LEAVE_ONE_OUT, FEW, Route.SVD),
        (lambda: plain(30, 80), Task.LEAVE_ONE_OUT, FEW, Route.ROW_FACTORS),
        (lambda: plain(30, 80), Task.LEAVE_ONE_OUT, MANY, Route.ROW_EIGENVALUES),
        (lambda: plain(30, 80), Task.PATH, FEW, Route.ROW_EIGENVALUES),
        (lambda: thin(1100, 1500), Task.PATH, FEW, Route.ITERATED),
        (lambda: levels(1500, 700), Task.PATH, FEW, Route.LEVELS),
        (lambda: levels(1500, 700), Task.FOLD, FEW, Route.LEVELS),
        (lambda: levels(6000, 150), Task.LEAVE_ONE_OUT, FEW, Route.LEVELS),
        (lambda: levels(6000, 150), Task.PATH, FEW, Route.SERIES),
        (lambda: levels(400, 20), Task.LEAVE_ONE_OUT, FEW, Route.EIGENVALUES),
    ],
)
def test_the_route_that_answers(make, task, alphas, route, monkeypatch):
    monkeypatch.setattr(routes, "_MOST_DECOMPOSED", 1000)
    data = make()
    posed, (coefs, squares) = Problem(data, Objective(True), task, alphas), by_svd(data, alphas)
    if task is Task.LEAVE_ONE_OUT:
        found = leave_one_out(posed, alphas, False)
        assert_close(found.squares[0], squares, 1e-7)
        fits = found.fits(alphas)
    elif task is Task.FOLD:
        fits = fit_for_scores(posed, alphas.min())(alphas)
    else:
        fits = fit_path(posed, alphas)[1]
    assert posed.route is route
    assert_close(fits.coefs[0], coefs, 1e-7)


def test_thin_rows_are_multiplied_as_they_are(monkeypatch):
    calls = record_calls(monkeypatch, "fastreg.models.ridge.leave_one_out", "_sum_thin_rows")
    posed = Problem(data := thin(), Objective(True), Task.LEAVE_ONE_OUT, FEW)
    assert_close(leave_one_out(posed, FEW, False).squares[0], by_svd(data, FEW)[1])
    assert calls == ["_sum_thin_rows"]


def test_a_small_search_is_one_kernel_that_also_gives_the_path(monkeypatch):
    X, y, _ = problem(100, 5)
    assert routes.choose_routes(as_data(X, y, None), Task.LEAVE_ONE_OUT, 3)[0] is Route.SMALL
    calls = record_calls(monkeypatch, "fastreg.models.ridge.cv", "search_small", "leave_one_out")
    model = fastreg.RidgeCV([1.0, 1e3, 1e-4]).fit(X, y)
    expected = fastreg.ridge_path(X, y, alphas=[1e3, 1.0, 1e-4])
    assert calls == ["search_small"]
    assert_close(model.cv_scores_[:, 0], by_svd(as_data(X, y, None), model.alphas_)[1] / -100)
    for name in ("alphas", "coefs", "intercepts", "scales"):
        assert_close(getattr(model.path_, name), getattr(expected, name))
