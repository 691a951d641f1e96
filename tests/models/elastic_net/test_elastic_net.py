import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import fastreg
from benchmarks import baselines, datasets
from tests.helpers import assert_close, flat, peak_bytes, problem


def violation(X, y, weights, fit, l1, l2, lower, upper):
    """How far one proximal gradient step moves the coefficients: zero only at the optimum."""
    residuals = weights * (y - X @ fit.coef - fit.intercept) / weights.sum()
    moved = fit.coef + residuals @ X - l2 * fit.coef
    return np.abs(
        (np.sign(moved) * (np.abs(moved) - l1).clip(0)).clip(lower, upper) - fit.coef
    ).max()


@pytest.mark.parametrize("seed", range(96))
def test_optimality_conditions(seed):
    rng = np.random.default_rng(seed)
    n, p = [(120, 9), (40, 150), (130, 100), (12, 700)][seed % 4]
    X, y, weights = problem(n, p, seed)
    X[:, 5], X[:, 6] = X[:, 1], 0.0
    X *= rng.random(X.shape) < (0.3 if seed % 3 == 0 else 1)
    weights = weights if rng.random() < 0.5 else np.ones(n)
    centred, standardize, limited, factored = rng.random(4) < 0.5
    alpha, l1_ratio = 10 ** rng.uniform(-2, 0), rng.choice([1.0, 1.0, 0.5, 0.01])
    factors = np.append([0.0, 2.0, 0.0], rng.uniform(0.5, 2, p - 3)) if factored else np.ones(p)
    lower, upper = np.full(p, -np.inf), np.full(p, np.inf)
    if limited:
        lower, upper = rng.choice([-np.inf, -0.3, 0.0], p), rng.choice([np.inf, 0.4], p)
        lower[3] = 0.2
    fit = fastreg.elastic_net(
        scipy.sparse.csr_array(X) if seed % 3 == 0 else X,
        y,
        alpha,
        l1_ratio=l1_ratio,
        sample_weight=weights,
        fit_intercept=centred,
        standardize=standardize,
        penalty_factor=factors,
        bounds=(lower, upper) if limited else None,
        coef_init=rng.standard_normal(p) * (rng.random(p) < 0.05) if seed % 5 == 0 else None,
        tol=1e-12,
        max_iter=20_000,
    )
    scale = np.ones(p)
    if standardize:
        scale = (
            np.linalg.norm(baselines.centre(X, y, weights, centred)[0], axis=0)
            / weights.sum() ** 0.5
        )
    l1, l2 = alpha * l1_ratio * factors * scale, alpha * (1 - l1_ratio) * factors * scale**2
    assert violation(X, y, weights, fit, l1, l2, lower, upper) < 1e-5
    mean_residual = np.average(y - fit.predict(X), weights=weights)
    assert abs(mean_residual if centred else fit.intercept) < 1e-9


@pytest.mark.parametrize("l1_ratio", [1.0, 0.4])
@pytest.mark.parametrize(
    "make",
    [
        lambda: problem(300, 20)[:2],
        lambda: problem(50, 900)[:2],
        lambda: datasets.sparse(400, 900, 0.02, 30),
    ],
)
def test_path_reports_its_true_gaps(make, l1_ratio):
    X, y = make()
    path = fastreg.elastic_net_path(
        X, y, alphas=30, eps=1e-2, l1_ratio=l1_ratio, fit_intercept=False
    )
    gaps = baselines.duality_gaps(X, y, path.alphas, path.coefs, l1_ratio)
    assert gaps.max() <= 1e-4 * (y @ y)
    np.testing.assert_allclose(path.dual_gaps * len(y), gaps, atol=1e-9 * (y @ y))
    assert not path.coefs[:, 0].any()
    assert path.coefs[:, 1].any()


@pytest.mark.parametrize("shape", [(260, 300), (2000, 540), (1500, 720)])
@pytest.mark.parametrize("rho", [0.3, 0.98])
@pytest.mark.parametrize("share", [0.002, 0.3])
def test_squarish_data_meets_its_gap_by_every_route(shape, rho, share):
    X, y = datasets.gaussian(*shape, rho, 30)
    alpha = 2 * share * np.abs(y @ X).max() / len(y)
    fit = fastreg.elastic_net(X, y, alpha, fit_intercept=False)
    assert baselines.duality_gaps(X, y, [alpha], fit.coef[:, None], 0.5) <= 1e-4 * (y @ y)


def test_matches_the_numpy_oracle_and_scikit_learn():
    X, y, weights = problem(200, 12)
    assert_close(
        flat(fastreg.elastic_net(X, y, 0.2, tol=1e-12)),
        baselines.elastic_net(X, y, 0.2, 0.5, 1e-13),
        1e-6,
    )
    Y = np.column_stack([y, -X[:, 7]])
    expected = linear_model.Lasso(0.1, positive=True, tol=1e-13, max_iter=10**5).fit(X, Y, weights)
    assert_close(
        flat(fastreg.lasso(X, Y, 0.1, positive=True, sample_weight=weights, tol=1e-12)),
        flat(expected),
        1e-7,
    )


@pytest.mark.parametrize("hidden", [False, True])
def test_tall_fit_from_a_few_gram_rows(hidden):
    X, y = datasets.gaussian(24_000, 160, 0.5, 6)
    if hidden:  # A column that the scouting sample cannot see.
        X[np.arange(24_000) % 128 < 8, 50] = 0
        y = y + 2 * X[:, 50]
    assert_close(
        flat(fastreg.lasso(X, y, 0.1, tol=1e-12)),
        baselines.elastic_net(X, y, 0.1, 1.0, 1e-13),
        1e-6,
    )


def test_smooth_limits_are_exact():
    X, y, _ = problem(50, 8)
    assert_close(flat(fastreg.lasso(X, y, 0.0)), baselines.least_squares(X, y), 1e-12)
    expected = baselines.least_squares(X, y, 50 * 0.3)
    assert_close(flat(fastreg.elastic_net(X, y, 0.3, l1_ratio=0)), expected, 1e-12)
    path = fastreg.elastic_net_path(X, y, alphas=[0.3, 0.0], l1_ratio=0)
    assert_close(flat(path.at(0)), expected)
    assert_close(flat(path.at(1)), baselines.least_squares(X, y))


def test_a_fit_that_stops_short_warns_with_its_gap():
    X, y = datasets.gaussian(300, 300, 0.99)
    with pytest.warns(fastreg.ConvergenceWarning, match="duality gap reached") as caught:
        fit = fastreg.lasso(X, y, 1e-3, max_iter=1, fit_intercept=False)
    assert caught[0].filename == __file__
    assert fit.dual_gap * 300 == pytest.approx(
        baselines.duality_gaps(X, y, [1e-3], fit.coef[:, None])[0]
    )


def test_wide_fit_holds_no_full_gram_matrix():
    X, y = datasets.gaussian(100, 10_000, 0.3, 10)
    assert peak_bytes(lambda: fastreg.lasso_path(X, y, alphas=20)) < 3 * X.nbytes


def test_diabetes_entry_order():
    path = fastreg.lasso_path(*load_diabetes(return_X_y=True), alphas=1500, eps=1e-7, tol=1e-12)
    assert list(np.argsort((path.coefs != 0).argmax(axis=1)) + 1) == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]
    assert np.abs(path.coefs[:, -1]).sum() == pytest.approx(3460.0, abs=0.1)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", ["riboflavin", "tecator", "ames", "we8there"])
def test_default_path_converges_on_real_data(name, standardize):
    X, y = datasets.real(name)
    path = fastreg.lasso_path(X, y, standardize=standardize)
    Z, t, _, _ = baselines.centre(X.toarray() if name == "we8there" else X, y)
    scale = np.where(Z.any(axis=0), Z.std(axis=0), 1.0) if standardize else np.ones(Z.shape[1])
    gaps = baselines.duality_gaps(Z / scale, t, path.alphas, path.coefs * scale[:, None])
    assert gaps.max() <= 1.001e-4 * (t @ t)


def test_columns_dependent_to_rounding_get_no_false_certificate():
    u = np.linspace(-1, 1, 60)
    with pytest.warns(fastreg.ConvergenceWarning):
        fit = fastreg.lasso((1.7e9 + 86400 * u[:, None]) ** np.arange(1, 5), u**3, 1e-3)
    assert fit.dual_gap > 1e-3


@pytest.mark.parametrize("shape", [(60, 5), (40, 90)])
def test_a_huge_column_converges(shape):
    X, y, _ = problem(*shape)
    X[:, 0] *= 1e16
    expected = fastreg.lasso(
        X / np.append(1e16, np.ones(shape[1] - 1)), y, 0.1, penalty_factor=np.arange(shape[1]) > 0
    )
    assert_close(
        fastreg.lasso(X, y, 0.1).predict(X),
        expected.predict(X / np.append(1e16, np.ones(shape[1] - 1))),
        1e-2,
    )
