"""Each route is chosen for its kind of job, and solves it."""

import numpy as np
import pytest
import scipy.sparse

import fastreg
from benchmarks import baselines, datasets
from fastreg.models.elastic_net import fitting, routes
from fastreg.models.elastic_net.routes import Route
from tests.helpers import assert_close, flat


@pytest.mark.parametrize(
    ("route", "holder", "shape", "alpha"),
    [
        (Route.RIDGE, None, (200, 10), 0.0),
        (Route.SMALL, None, (200, 10), 0.1),
        (Route.GRAM, "GramRows", (2000, 100), 0.1),
        (Route.SCOUTED, "GramRows", (20_000, 160), 0.3),
        (Route.SCREENED, "DenseColumns", (60, 300), 0.3),
        (Route.SWEPT, "DenseColumns", (400, 220), 0.1),
        (Route.BY_PULL, "DenseColumns", (500, 150), 0.5),
        (Route.BY_PULL, "GramRows", (500, 150), 1e-3),
        (Route.SPARSE, "SparseColumns", (200, 10), 0.1),
    ],
)
def test_the_route_that_runs(route, holder, shape, alpha, monkeypatch):
    ran, descent = [], fitting.Descent

    def choose(*arguments):
        ran.append(routes.choose_route(*arguments))
        return ran[-1]

    def descend(working_set, *others):
        ran.append(type(working_set).__name__)
        return descent(working_set, *others)

    monkeypatch.setattr(fitting, "choose_route", choose)
    monkeypatch.setattr(fitting, "Descent", descend)
    X, y = datasets.gaussian(*shape, 0.0, 5)
    fit = fastreg.lasso(scipy.sparse.csr_array(X) if route is Route.SPARSE else X, y, alpha)
    assert ran == [route] + [holder] * bool(holder)
    expected = (
        baselines.elastic_net(X, y, alpha, 1.0, 1e-12) if alpha else baselines.least_squares(X, y)
    )
    assert_close(flat(fit), np.asarray(expected), 1e-4)
