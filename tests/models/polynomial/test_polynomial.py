import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge
from sklearn.preprocessing import PolynomialFeatures

import fastreg
from benchmarks import baselines
from fastreg.models.polynomial import routes
from fastreg.models.polynomial.routes import Route
from tests.helpers import assert_close, flat, problem


@pytest.mark.parametrize(("n", "p", "degree"), [(300, 1, 4), (600, 3, 3), (12, 4, 2), (3, 1, 4)])
@pytest.mark.parametrize("interaction_only", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("alpha", [0.0, 3.0])
def test_equals_a_fit_to_the_expanded_matrix(n, p, degree, interaction_only, fit_intercept, alpha):
    X, y, weights = problem(n, p)
    terms = PolynomialFeatures(degree, interaction_only=interaction_only, include_bias=False)
    expanded = terms.fit_transform(X)
    settings = {
        "interaction_only": interaction_only,
        "fit_intercept": fit_intercept,
        "sample_weight": weights + 1,
    }
    fit = fastreg.polynomial(X, y, degree, penalty="l2" if alpha else None, alpha=alpha, **settings)
    expected = baselines.least_squares(expanded, y, alpha, weights + 1, fit_intercept)
    assert_close(flat(fit), expected, 1e-7)
    assert_close(fit.predict(X), expanded @ expected[:-1] + expected[-1], 1e-8)
    assert fit.term_names == list(terms.get_feature_names_out())


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("penalty", "model"),
    [("l1", fastreg.lasso), ("elasticnet", fastreg.elastic_net), ("l2", fastreg.ridge)],
)
def test_penalties_act_on_the_raw_terms(penalty, model, standardize):
    X, y, _ = problem(200, 2)
    expanded = PolynomialFeatures(3, include_bias=False).fit_transform(X)
    fit = fastreg.polynomial(X, y, 3, penalty=penalty, alpha=0.1, standardize=standardize)
    assert_close(
        fit.predict(X), model(expanded, y, 0.1, standardize=standardize).predict(expanded), 1e-6
    )


@pytest.mark.parametrize(
    ("n", "p", "penalty", "route"),
    [
        (200, 3, "l2", Route.SHIFTED),
        (8, 3, "l2", Route.SHIFTED),
        (200, 3, "l1", Route.RAW),
        (40, 22, "l2", Route.WRITTEN_OUT),
        (40, 22, "l1", Route.WRITTEN_OUT),
    ],
)
def test_each_route_equals_scikit_learn(n, p, penalty, route, rng, monkeypatch):
    taken, choose = [], routes.choose_route
    monkeypatch.setattr(routes, "choose_route", lambda *a: taken.append(choose(*a)) or taken[-1])
    X = rng.standard_normal((n, p))
    y = X[:, 0] * X[:, 1] + rng.standard_normal(n)
    fit = fastreg.polynomial(X, y, penalty=penalty, alpha=0.2, tol=1e-12)
    peer = Ridge(0.2) if penalty == "l2" else Lasso(0.2, tol=1e-12, max_iter=10**5)
    peer.fit(PolynomialFeatures(include_bias=False).fit_transform(X), y)
    assert taken == [route]
    assert_close(flat(fit), flat(peer), 1e-7)


def test_exact_quintic():
    x, coef = np.arange(101.0), [3.0, -2.0, 1.0, 0.5, -0.25]
    assert_allclose(
        flat(fastreg.polynomial(x, np.polyval([*coef[::-1], 7], x), 5)), [*coef, 7], 1e-13
    )


@pytest.mark.parametrize(("start", "step"), [(1990, 1), (1.7e12, 1000)])
def test_years_and_timestamps(start, step):
    t = np.arange(40.0)
    y = np.polyval([1e-4, -3e-3, 0.1, -1, 5], t)
    fit = fastreg.polynomial(start + step * t, y, 4)
    assert_close(fit.predict(start + step * t), y, 1e-13)


def test_too_many_terms_are_counted_and_refused():
    with pytest.raises(ValueError, match="46,897,636,623,980 terms"):
        fastreg.polynomial(np.ones((5, 100)), np.ones(5), 10)
