"""No search ends at the edge of a grid that fastreg chose."""

import warnings

import dask.array
import numpy as np
import pytest
import scipy.sparse
import sklearn
from sklearn import linear_model, model_selection
from sklearn.metrics import make_scorer, mean_absolute_error

import fastreg
from benchmarks import baselines
from tests.helpers import assert_close, flat, problem

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def raw_scales(n, p, seed, noise=1.0):
    """Scales over eight decades, with a true coefficient of about 1 on six columns of them."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) * np.append(
        10.0 ** np.array([8, 0, 4, 0, 1, 0]), np.ones(p - 6)
    )
    coef = np.append(rng.choice([-2.0, 1.0, 3.0], 6), np.zeros(p - 6))
    coef[0] *= 1e-4
    return X, X @ coef + noise * rng.standard_normal(n), coef


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("model", "shape", "storage"),
    [
        (fastreg.LassoCV(), (400, 10), np.asarray),
        (fastreg.LassoCV(), (100, 150), np.asarray),
        (fastreg.LassoCV(), (400, 10), scipy.sparse.csc_array),
        (fastreg.LassoCV(), (400, 10), dask.array.from_array),
        (fastreg.ElasticNetCV(l1_ratio=[0.5, 1.0]), (400, 10), np.asarray),
        (fastreg.RidgeCV(), (400, 10), np.asarray),
        (fastreg.RidgeCV(cv=4), (400, 10), np.asarray),
        (fastreg.RidgeCV(cv=4), (400, 10), dask.array.from_array),
    ],
)
def test_quiet_columns_are_found_beside_loud_ones(model, shape, storage, standardize, seed):
    X, y, coef = raw_scales(*shape, seed)
    model = sklearn.clone(model).set_params(standardize=standardize).fit(storage(X), y)
    assert (np.abs(model.coef_ - coef) * X.std(axis=0)).max() < 0.6


@pytest.mark.parametrize("model", [fastreg.LassoCV(), fastreg.RidgeCV(), fastreg.RidgeCV(cv=5)])
def test_a_year_beside_its_square(model, rng):
    year = rng.uniform(2000, 2020, 300)
    X, y = np.column_stack([year, year**2]), (year - 2008) ** 2 + rng.standard_normal(300)
    assert np.std(model.fit(X, y).predict(X) - y) < 1.1


@pytest.mark.parametrize("model", [fastreg.LassoCV(), fastreg.RidgeCV()])
def test_the_search_ends_on_an_exact_fit_and_on_a_constant(model):
    X, _, _ = problem(60, 4)
    assert_close(model.fit(X, X @ [1.0, 2, 3, 4]).coef_, [1, 2, 3, 4], 1e-6)
    assert not model.fit(X, np.ones(60)).coef_.any()


def test_a_second_minimum_of_few_rows_is_not_missed():
    found = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((25, 6))
        y, X = X @ [3, 0, 0, 0, 1, 1] + rng.standard_normal(25), X * np.geomspace(1e5, 1, 6)
        models = fastreg.LassoCV().fit(X, y), fastreg.LassoCV(alphas=400, eps=1e-12)
        with warnings.catch_warnings(action="ignore"):
            models[1].fit(X, y)
        found.append(np.divide(*(model.mse_path_.mean(axis=1).min() for model in models)))
    assert max(found) < 1.02


def test_an_extended_path_has_the_errors_of_scikit_learn():
    X, y, _ = problem(120, 6)
    y = y + 300 * X[:, 5]
    model = fastreg.LassoCV(alphas=16).fit(X, y)
    assert len(model.alphas_) > 16
    assert_close(np.diff(np.log10(model.alphas_)), np.full(len(model.alphas_) - 1, -0.2))
    expected = linear_model.LassoCV(alphas=model.alphas_, tol=1e-14, max_iter=10**5).fit(X, y)
    np.testing.assert_allclose(model.mse_path_, expected.mse_path_, 1e-5)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("shape", [(150, 120), (40, 300), (500, 5)])
def test_the_default_ridge_grid_is_as_good_as_a_fine_one(shape, scale, rng):
    X = rng.standard_normal(shape)
    y = X @ rng.normal(0, shape[1] ** -0.5, shape[1]) + rng.standard_normal(shape[0])
    best = linear_model.RidgeCV(np.geomspace(1e-2, 1e7, 200)).fit(X, y).best_score_
    assert fastreg.RidgeCV().fit(scale * X, y).best_score_ == pytest.approx(best, rel=3e-3)


@pytest.mark.parametrize(
    ("model", "side"),
    [
        (fastreg.RidgeCV([1e4, 1e5]), "smallest"),
        (fastreg.RidgeCV([1e-9, 1e-8]), "largest"),
        (fastreg.LassoCV(alphas=[1.0, 3.0]), "smallest"),
        (fastreg.LassoCV(alphas=2, eps=0.5), "smallest"),
    ],
)
def test_a_given_grid_is_kept_with_a_warning(model, side):
    with pytest.warns(UserWarning, match=f"the {side} of the alphas, at the edge"):
        assert len(model.fit(*problem(60, 12)[:2]).alphas_) == 2


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array, dask.array.from_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_refit_without_an_l1_term_is_ridge(storage, fit_intercept):
    X, y, _ = problem(80, 4)
    model = fastreg.ElasticNetCV(l1_ratio=0, alphas=[0.5], fit_intercept=fit_intercept)
    expected = baselines.least_squares(X, y, 40.0, None, fit_intercept)
    assert_close(flat(model.fit(storage(X), y)), expected)


@pytest.mark.parametrize("shape", [(30, 4), (20, 40)])
@pytest.mark.parametrize("scoring", [None, "r2"])
def test_folds_of_one_row_choose_as_leave_one_out_does(shape, scoring):
    X, y, _ = problem(*shape)
    model = fastreg.RidgeCV(cv=model_selection.LeaveOneOut(), scoring=scoring).fit(X, y)
    expected = fastreg.RidgeCV().fit(X, y)
    assert model.alpha_ == expected.alpha_
    assert model.best_score_ == pytest.approx(1 + expected.best_score_ / y.var())


@pytest.mark.parametrize("model", [fastreg.LassoCV, fastreg.RidgeCV])
def test_groups_go_to_whichever_splitter_asks(model):
    (X, y, _), groups = problem(90, 4), np.arange(90) % 6
    outer, inner = model_selection.GroupKFold(2), model_selection.GroupKFold(3)
    folds = list(outer.split(X, y, groups))
    for cv in (3, inner):
        expected = [
            model(cv=cv)
            .fit(X[a], y[a], groups=groups[a] if cv is inner else None)
            .score(X[b], y[b])
            for a, b in folds
        ]
        with sklearn.config_context(enable_metadata_routing=True):
            scores = model_selection.cross_val_score(
                model(cv=cv), X, y, cv=outer, params={"groups": groups}
            )
        assert_close(scores, expected)


@pytest.mark.parametrize("cv", [None, 3])
def test_a_scorer_gets_the_metadata_that_it_asks_for(cv):
    X, y, weights = problem(90, 4)
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(mean_absolute_error, greater_is_better=False)
        scorer.set_score_request(sample_weight="stakes")
        ours, theirs = (
            library.RidgeCV([9.0], cv=cv, scoring=scorer).fit(X, y, stakes=weights)
            for library in (fastreg, linear_model)
        )
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
