import itertools

import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model, model_selection

import fastreg
from benchmarks import baselines, datasets
from tests.helpers import assert_close, flat, problem


@pytest.mark.parametrize("shape", [(40, 5), (14, 30), (12, 11)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_leave_one_out_is_exact(shape, fit_intercept):
    X, y, weights = problem(*shape)
    alphas, errors = [1e-4, 1.0, 100.0], np.empty((len(y), 3))
    for i, a in np.ndindex(errors.shape):
        fit = baselines.least_squares(
            X, y, alphas[a], weights * (np.arange(len(y)) != i), fit_intercept
        )
        errors[i, a] = weights[i] * (y[i] - X[i] @ fit[:-1] - fit[-1]) ** 2
    model = fastreg.RidgeCV(alphas, fit_intercept=fit_intercept, store_cv_results=True).fit(
        X, y, weights
    )
    assert_close(model.cv_results_, errors, 1e-7)
    assert model.alpha_ == alphas[errors.sum(axis=0).argmin()]


@pytest.mark.parametrize(
    "settings",
    [
        {"alpha_per_target": True, "store_cv_results": True},
        {"scoring": "neg_mean_absolute_error"},
        {"cv": 4},
        {
            "cv": model_selection.ShuffleSplit(3, test_size=0.3, random_state=0),
            "scoring": "neg_mean_squared_error",
            "fit_intercept": False,
        },
        {"cv": 3, "scoring": "neg_median_absolute_error"},
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(80, 6), (30, 50)])
def test_ridge_cv_matches_scikit_learn(settings, shape, rng):
    X, y, weights = problem(*shape)
    Y, alphas = np.column_stack([y, rng.standard_normal(len(y))]), np.geomspace(0.01, 1000, 9)
    expected = linear_model.RidgeCV(alphas, **settings).fit(X, Y, weights + 1)
    model = fastreg.RidgeCV(alphas, **settings).fit(X, Y, weights + 1)
    for name in {"alpha_", "best_score_", "coef_", "cv_results_"} & set(vars(expected)):
        assert_close(getattr(model, name), getattr(expected, name), 1e-7)


def hat_matrix_errors(X, y, alphas, weights):
    """Weighted squared leave-one-out errors, from the complement of the penalised design."""
    roots, p, errors = np.sqrt(weights), X.shape[1], []
    design = np.column_stack([X, np.ones(len(X))]) * roots[:, None]
    for alpha in alphas:
        q = np.linalg.qr(np.vstack([design, alpha**0.5 * np.eye(p, p + 1)]), "complete")[0]
        rest = q[: len(X), p + 1 :]
        errors.append(rest @ (rest.T @ (roots * y)) / np.square(rest).sum(axis=1))
    return np.square(errors).T


@pytest.mark.parametrize(
    ("shape", "count"), [*itertools.product([(900, 130), (50, 400)], [3, 9, 30]), ((400, 350), 2)]
)
@pytest.mark.parametrize("kind", ["repeated", "scaled", "sparse"])
def test_every_leave_one_out_route_agrees(shape, count, kind, rng):
    X, y = datasets.sparse(*shape, 0.03)
    X, alphas, weights = X.toarray(), np.geomspace(0.1, 100, count), rng.integers(0, 3, shape[0])
    X[:, 1], X[1], X[:, 2] = X[:, 0], X[0], 0.0
    X[:, 3] *= 1e4 if kind == "scaled" else 1.0
    model = fastreg.RidgeCV(alphas, store_cv_results=True)
    model.fit(scipy.sparse.csr_array(X) if kind == "sparse" else X, y, weights)
    assert_close(model.cv_results_, hat_matrix_errors(X, y, alphas, weights), 1e-6)
    assert_close(flat(model), flat(fastreg.ridge(X, y, model.alpha_, sample_weight=weights)), 1e-8)


@pytest.mark.parametrize("count", [2, 10])
def test_leave_one_out_of_a_row_with_a_column_to_itself(count):
    X, y = datasets.gaussian(24, 5)
    X[:, 2], alphas = 1e3 * (np.arange(24) == 3), np.geomspace(1e-6, 1e3, count)
    others = np.arange(24) != 3
    fits = [baselines.least_squares(X[others], y[others], alpha) for alpha in alphas]
    expected = [(y[3] - X[3] @ fit[:-1] - fit[-1]) ** 2 for fit in fits]
    found = fastreg.RidgeCV(alphas, store_cv_results=True).fit(X, y).cv_results_[3]
    np.testing.assert_allclose(found, expected, 1e-5)


def test_a_scorer_gets_a_real_model_and_nan_ranks_last():
    def scorer(model, X, y):
        return (
            np.nan if model.alpha == 100 else -np.abs(X @ model.coef_ + model.intercept_ - y).mean()
        )

    X, y, _ = problem(60, 4)
    model = fastreg.RidgeCV([100, 50, 0.1], cv=3, scoring=scorer).fit(X, y)
    expected = linear_model.RidgeCV([50, 0.1], cv=3, scoring="neg_mean_absolute_error").fit(X, y)
    assert model.alpha_ == expected.alpha_
    assert model.best_score_ == pytest.approx(expected.best_score_)
    with pytest.raises(ValueError, match="NaN for every alpha"):
        model.set_params(alphas=[100]).fit(X, y)


@pytest.mark.parametrize("count", [3, 30])
@pytest.mark.parametrize(("outlier", "weight"), [(1e8, 1.0), (1.0, 1e14)])
def test_leave_one_out_of_a_row_that_outweighs_the_rest(count, outlier, weight):
    (X, y), weights = datasets.gaussian(30, 4), np.append(weight, np.ones(29))
    X[0, 1], alphas = outlier, np.geomspace(0.1, 10, count)
    fits = np.array([baselines.least_squares(X[1:], y[1:], alpha) for alpha in alphas])
    model = fastreg.RidgeCV(alphas, store_cv_results=True).fit(X, y, weights)
    assert_close(model.cv_results_[0], weight * (y[0] - fits @ np.append(X[0], 1)) ** 2)
    assert model.best_score_ == pytest.approx(-model.cv_results_.mean(axis=0).min())


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_leave_one_out_of_very_short_sparse_rows(fit_intercept, rng):
    X, y = datasets.sparse(1500, 300, 0.008)
    X, Y = X.multiply(np.arange(300) != 5), np.column_stack([y + 1e9 * fit_intercept, y**2])
    weights, model = rng.integers(0, 3, 1500), fastreg.RidgeCV(store_cv_results=True)
    expected = (
        model.set_params(fit_intercept=fit_intercept).fit(X.toarray(), Y, weights).cv_results_
    )
    assert_close(model.fit(X, Y, weights).cv_results_, expected)
