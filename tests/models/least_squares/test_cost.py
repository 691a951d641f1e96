"""Time and memory follow the size of the job, or the job is refused at once."""

import pickle

import dask.array
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.preprocessing import PolynomialFeatures

import fastreg
from benchmarks import baselines, datasets
from fastreg.core.kernels.moments import packed_shape
from tests.helpers import assert_close, flat, peak_bytes, problem


def many_targets(k, n=90, p=4):
    X, _, weights = problem(n, p)
    rng = np.random.default_rng(k)
    return X, X @ rng.standard_normal((p, k)) + rng.normal(50, 1, (n, k)), weights


def lazy(values):
    return dask.array.from_array(values, (30, -1))


def streamed(X, Y):
    model = fastreg.Ridge().fit(X[:30], Y[:30]).partial_fit(X[30:60], Y[30:60])
    return pickle.loads(pickle.dumps(model)).partial_fit(X[60:], Y[60:]).coef_


FITS = {
    "ols": lambda X, Y: fastreg.ols(X, Y).predict(X).T,
    "dependent": lambda X, Y: fastreg.ols(X[:, [0, 1, 1]], Y).coef,
    "near copy": lambda X, Y: fastreg.ols(X[:, :1] + 1e-7 * X, Y).coef * 1e-2,
    "sparse": lambda X, Y: fastreg.ridge(scipy.sparse.csr_array(X), Y).coef,
    "positive": lambda X, Y: fastreg.ols(X, Y, positive=True).coef,
    "alphas": lambda X, Y: fastreg.ridge(X, Y, Y[0] ** 2).coef,
    "path": lambda X, Y: fastreg.ridge_path(X, Y, alphas=[9.0, 0.1]).coefs,
    "leave one out": lambda X, Y: (
        fastreg.RidgeCV([9, 1], alpha_per_target=True).fit(X, Y).cv_scores_
    ),
    "folds": lambda X, Y: fastreg.RidgeCV([9, 1], cv=3, alpha_per_target=True).fit(X, Y).cv_scores_,
    "polynomial": lambda X, Y: fastreg.polynomial(X[:, :2], Y).coef,
    "lasso": lambda X, Y: fastreg.lasso(X, Y, 0.1).coef,
    "stream": streamed,
    "dask": lambda X, Y: fastreg.ols(lazy(X), lazy(Y), fit_intercept=False).coef,
    "dask, dependent": lambda X, Y: fastreg.ols(lazy(X[:, [0, 0, 1, 2, 1]]), lazy(Y)).coef,
}


@pytest.mark.filterwarnings("ignore:.*(edge|end) of")
@pytest.mark.parametrize("name", FITS)
def test_many_targets_are_fitted_apart_in_linear_memory(name):
    X, Y, _ = many_targets(1201)
    fits, some = FITS[name](X, Y), [0, 47, 48, 600, 1200]
    assert_close(fits[some], FITS[name](X, Y[:, some]), 1e-7)
    assert peak_bytes(lambda: FITS[name](X, Y)) < 7 * Y.nbytes  # A square takes 13 times.


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_many_weighted_targets_with_an_alpha_each(fit_intercept):
    X, Y, weights = many_targets(101)
    alphas = np.arange(101) % 7
    fit = fastreg.ridge(X, Y, alphas, sample_weight=weights, fit_intercept=fit_intercept)
    for t in (0, 33, 34, 100):
        expected = baselines.least_squares(X, Y[:, t], alphas[t], weights, fit_intercept)
        assert_close(np.append(fit.coef[t], fit.intercept[t]), expected)


@pytest.mark.parametrize(
    "model", [fastreg.Ridge(), fastreg.Lasso(0.1), fastreg.PolynomialRegression()]
)
def test_learning_curve_of_many_targets(model):
    X, Y, _ = many_targets(60)
    curves = [fastreg.learning_curve(model, X, part, cv=2) for part in (Y, Y[:, :30], Y[:, 30:])]
    assert_close(
        curves[0].validation_rmse, (curves[1].validation_rmse + curves[2].validation_rmse) / 2, 1e-6
    )


def test_a_bad_target_is_named_by_its_own_column():
    X, Y, _ = many_targets(200)
    Y[7, 150] = np.nan
    with pytest.raises(ValueError, match="row 7, column 150"):
        fastreg.ols(X, Y)


@pytest.mark.parametrize("factored", [False, True])
def test_a_square_summary_of_many_targets_continues(factored):
    X, Y, _ = many_targets(60)
    model, rows = fastreg.LinearRegression().fit(X[:70], Y[:70]), np.hstack([X, Y])[:70]
    summary, centred = np.zeros(packed_shape(64)), rows - rows.mean(axis=0)
    summary[0, :64], summary[2, :2] = rows.mean(axis=0), 70
    summary[3:67, :64] = np.linalg.qr(centred, "r").T if factored else centred.T @ centred
    model.moments_ = {"summary": summary, "p": 4, "k": 60, "factored": factored, "centred": True}
    assert_close(model.singular_, np.linalg.svdvals(centred[:, :4]))
    model.partial_fit(X[70:], Y[70:])
    assert_close(model.coef_[59], baselines.least_squares(X, Y[:, 59])[:-1])


@pytest.mark.parametrize(
    "change", [{"summary": np.zeros((3, 3))}, {"summary": None}, {"p": 4000}, {"k": 2}]
)
@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_moments_of_the_wrong_shape_are_refused(first, change):
    X, y, _ = problem(40, 4)
    model = getattr(fastreg.LinearRegression(), first)(X, y)
    model.moments_ = model.moments_ | change
    for call in (lambda: model.partial_fit(X, y), lambda: model.singular_):
        with pytest.raises(ValueError, match="moments_ does not belong"):
            call()


@pytest.mark.parametrize("labelled", [dict, pd.Series])
def test_alphas_are_matched_to_targets_by_name(labelled):
    X, Y, _ = many_targets(2)
    frame, alpha = pd.DataFrame(Y, columns=["a", "b"]), labelled({"b": 300.0, "a": 1.0})
    expected = [baselines.least_squares(X, Y[:, t], a)[:-1] for t, a in enumerate([1.0, 300.0])]
    assert_close(fastreg.ridge(X, frame, alpha).coef, expected)
    model = fastreg.Ridge(alpha).fit(X[:40], frame[:40])
    assert_close(model.partial_fit(X[40:], frame[["b", "a"]][40:]).coef_, expected)
    with pytest.raises(ValueError, match="no column of y"):
        fastreg.ridge(X, frame.rename(columns={"b": "c"}), alpha)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("penalty", "model"), [(None, fastreg.ridge), ("l2", fastreg.ridge), ("l1", fastreg.lasso)]
)
def test_more_terms_than_rows(penalty, model, standardize):
    X, y, _ = problem(100, 70)
    terms, alpha = PolynomialFeatures(include_bias=False).fit_transform(X), 0.5 * bool(penalty)

    def fit():
        return fastreg.polynomial(X, y, penalty=penalty, alpha=alpha, standardize=standardize)

    expected = model(terms, y, alpha, standardize=standardize)
    assert_close(flat(fit()), flat(expected), 1e-6)
    assert_close(fit().predict(X), expected.predict(terms), 1e-6)
    assert peak_bytes(fit) < 8 * terms.nbytes  # A square takes 25 times.


@pytest.fixture(scope="module")
def large_sparse():
    return datasets.sparse(30_000, 9000, 6e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: fastreg.RidgeCV([1.0]).fit(X, y),
        lambda X, y: fastreg.RidgeCV([1.0]).fit(X.T, y[:9000]),
        lambda X, y: fastreg.ridge_path(X, y),
        lambda X, y: fastreg.Ridge().partial_fit(X, y),
        lambda X, y: fastreg.Ridge().partial_fit(X[:5].toarray(), y[:5]),
        lambda X, y: fastreg.ols(X, y).summary(X, y),
        lambda X, y: fastreg.ols(dask.array.from_array(X.tocsr(), (10_000, -1), asarray=False), y),
    ],
)
def test_a_matrix_out_of_proportion_is_refused(call, large_sparse):
    with pytest.raises(ValueError, match=r"9,000 × 9,000 .* out of proportion"):
        call(*large_sparse)


def assert_stationary(X, y, coef, intercept, alpha, positive=False):
    residual = y - X @ coef - intercept
    gradient = X.T @ residual - alpha * coef
    gradient = np.where(coef > 0, gradient, gradient.clip(0)) if positive else gradient
    assert max(np.abs(gradient).max(), abs(residual.sum())) < 1e-8 * np.abs(X.T @ y).max()


def test_a_path_on_large_sparse_data_is_iterated(large_sparse):
    (X, y), alphas = large_sparse, [30.0, 3.0]
    assert peak_bytes(lambda: fastreg.ridge_path(X, y, alphas=alphas)) < 20e6
    path = fastreg.ridge_path(X, y, alphas=alphas)
    for a, alpha in enumerate(alphas):
        assert_stationary(X, y, path.coefs[:, a], path.intercepts[a], alpha)


@pytest.mark.parametrize("alpha", [0.0, 2.0])
def test_positive_on_large_sparse_data_is_iterated(alpha, large_sparse):
    X, y = large_sparse
    fit = fastreg.ridge(X, y, alpha, positive=True)
    assert fit.coef.min() == 0
    assert_stationary(X, y, fit.coef, fit.intercept, alpha, positive=True)


def test_positive_ridge_on_wide_data_has_no_square():
    X, y, _ = problem(20, 3000)
    assert peak_bytes(lambda: fastreg.ridge(X, y, 50.0, positive=True)) < 10 * X.nbytes
    fit = fastreg.ridge(X, y, 50.0, positive=True)
    assert_stationary(X, y, fit.coef, fit.intercept, 50.0, positive=True)


def test_a_path_on_wide_sparse_data_with_repeated_rows():
    X, y = datasets.sparse(800, 100_000, 2e-4)
    X, y = scipy.sparse.vstack([X, X.tocsr()[:50]]), np.append(y, y[:50] + 1)
    path = fastreg.ridge_path(X, y, alphas=[0.5])
    assert_stationary(X, y, path.coefs[:, 0], path.intercepts[0], 0.5)


def test_folds_of_large_sparse_data_are_iterated(large_sparse):
    (X, y), alphas, rows = large_sparse, [3.0, 30.0], np.arange(30_000)
    X, split = X.tocsr(), (rows[:20_000], rows[20_000:])
    model = fastreg.RidgeCV(alphas, cv=[split]).fit(X, y)
    fits = [fastreg.Ridge(alpha, tol=0).fit(X[:20_000], y[:20_000]) for alpha in alphas]
    assert_close(model.cv_scores_[:, 0], [fit.score(X[20_000:], y[20_000:]) for fit in fits])
