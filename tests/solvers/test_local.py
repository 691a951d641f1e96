import numpy as np
import pytest
from statsmodels.nonparametric.smoothers_lowess import lowess

import fastreg
from benchmarks import baselines, datasets
from tests.helpers import assert_close, peak_bytes

KERNELS = list(baselines.KERNELS)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize(
    ("n", "d", "width"), [(80, 1, 0.6), (6000, 1, 0.25), (3000, 2, 0.4), (400, 4, 3.0)]
)
@pytest.mark.parametrize("by_span", [False, True])
def test_every_route_matches_the_oracle(kernel, degree, n, d, width, by_span, rng):
    X, y = datasets.curved(n, d)
    weights = rng.integers(1, 4, n).astype(float)
    queries = rng.uniform(-2, 2, (150, d))
    window = {"span": 0.3} if by_span else {"bandwidth": width}
    values, slopes = fastreg.lwlr(
        X,
        y,
        queries,
        kernel=kernel,
        degree=degree,
        sample_weight=weights,
        return_slopes=True,
        **window,
    )
    for i in range(0, 150, 13):
        if by_span:
            distances = np.sort(
                np.repeat(np.linalg.norm(X - queries[i], axis=1), weights.astype(int))
            )
            width = distances[int(np.ceil(0.3 * len(distances) - 1e-9)) - 1] ** (
                0.5 if kernel == "exponential" else 1
            )
        expected = baselines.local_operator(X, queries[i], width, kernel, degree, weights) @ y
        assert values[i] == pytest.approx(expected[0], abs=1e-10)
        assert slopes[i] == pytest.approx(expected[1 : 1 + d] if degree else 0, abs=1e-8)


@pytest.mark.parametrize(
    ("n", "d", "kernel"), [(400, 1, "gaussian"), (400, 1, "tricube"), (150, 2, "gaussian")]
)
def test_standard_errors(n, d, kernel, rng):
    X, y = datasets.curved(n, d)
    weights = rng.uniform(0.5, 2, n)
    smoother = np.array([baselines.local_operator(X, x, 0.7, kernel, 1, weights)[0] for x in X])
    variances = np.square(smoother) @ (1 / weights)
    noise = weights @ np.square(y - smoother @ y) / (n - 2 * smoother.trace() + weights @ variances)
    errors = fastreg.lwlr(X, y, X, 0.7, kernel, sample_weight=weights, return_std=True)[1]
    assert_close(errors, np.sqrt(noise * variances))


@pytest.mark.parametrize("kernel", ["gaussian", "exponential", "tricube"])
@pytest.mark.parametrize("d", [1, 2])
def test_automatic_bandwidth_minimises_the_exact_leave_one_out_error(kernel, d):
    X, y = datasets.curved(130, d)
    X = X * [1.0, 1e4][:d]
    fit = fastreg.local_fit(X, y, kernel=kernel)
    scaled = X / fit.bandwidth ** (2 if kernel == "exponential" else 1)
    left_out = [
        baselines.local_operator(np.delete(scaled, i, 0), scaled[i], 1.0, kernel)[0]
        @ np.delete(y, i)
        for i in range(130)
    ]
    assert fit.loo_errors.min() == pytest.approx(np.square(y - left_out).mean(), rel=1e-7)
    assert 0 < fit.loo_errors.argmin() < len(fit.loo_errors) - 1
    assert_close(fit.predict(X), fastreg.lwlr(X, y, X, fit.bandwidth, kernel))


@pytest.mark.parametrize(("scale", "shift"), [(1e9, 0), (1e-9, 0), (1024, 2.0**40)])
def test_units_do_not_matter(scale, shift):
    X, y = datasets.curved(500, 1)
    X = np.round(X * 1024) / 1024
    assert_close(
        fastreg.lwlr(X * scale + shift, y, X * scale + shift, 0.2 * scale),
        fastreg.lwlr(X, y, X, 0.2),
    )


def test_far_queries_extend_the_nearest_rows():
    x = np.linspace(0, 1, 300)
    assert_close(fastreg.lwlr(x, 100 + 2 * x, [5.0, -20.0], 0.05), [110, 60])
    assert fastreg.lwlr(x, 100 + 2 * x, [1e6], 0.05)[0] == pytest.approx(2e6 + 100)


def test_defaults_on_a_smooth_grid_with_a_gap():
    x = np.append(np.arange(40.0), np.arange(56.0, 100))
    fit = fastreg.local_fit(x, 3 * x + np.sin(x))
    queries = np.append(np.arange(39, 57), [100, 105, 200])
    values, errors, slopes = fit.predict(queries, return_std=True, return_slopes=True)
    assert np.abs(values - 3 * queries)[:-1].max() < 10
    assert ((slopes > 2) & (slopes < 4)).all()
    assert np.isfinite(errors).all()


def test_undetermined_slopes_are_dropped():
    X, y = datasets.curved(100, 1)
    padded = np.column_stack([np.full(100, 7.0), X, 2 * X + 1])
    assert_close(fastreg.lwlr(padded, y, padded, 0.5 * 5**0.5), fastreg.lwlr(X, y, X, 0.5))
    assert fastreg.lwlr([1.0, 1.0, 9.0], [2.0, 4.0, 50.0], [1.5], 1.0, "tricube")[
        0
    ] == pytest.approx(3)
    assert fastreg.lwlr([[1.0, 2.0]], [5.0], [[0.0, 0.0]])[0] == 5


def test_empty_neighbourhoods_are_nan_with_one_warning():
    with pytest.warns(UserWarning, match="2 of 3 queries") as caught:
        found = fastreg.lwlr(
            [0.0, 0.1, 0.2], [1.0, 2.0, 3.0], [0.1, 5.0, -4.0], 1.0, "epanechnikov"
        )
    assert len(caught) == 1
    np.testing.assert_allclose(found, [2, np.nan, np.nan])


def test_lines_through_the_origin():
    X, y = datasets.curved(100, 2)
    roots = np.exp(-np.square(X - X[3]).sum(axis=1) / 4)
    expected = X[3] @ np.linalg.lstsq(X * roots[:, None], y * roots)[0]
    assert fastreg.lwlr(X, y, X, 1.0, fit_intercept=False)[3] == pytest.approx(expected)


@pytest.mark.parametrize("iterations", [0, 2])
def test_targets_are_fitted_apart(iterations):
    X, y = datasets.curved(300, 2)
    both = fastreg.lwlr(
        X, np.column_stack([y, y**3]), X, 0.5, iterations=iterations, return_std=True
    )
    assert_close(
        np.array(both)[:, :, 1],
        fastreg.lwlr(X, y**3, X, 0.5, iterations=iterations, return_std=True),
    )


@pytest.mark.parametrize(("n", "frac"), [(25, 0.5), (300, 0.08), (3000, 0.3), (1000, 1.0)])
@pytest.mark.parametrize("iterations", [0, 3])
@pytest.mark.parametrize("tied", [False, True])
def test_lowess_equals_statsmodels(n, frac, iterations, tied, rng):
    x = rng.gamma(3, size=n)
    x = x.round(1 + (n > 100)) if tied else x
    y = np.sin(x) + 0.2 * rng.standard_t(3, n)
    assert_close(
        fastreg.lowess(x, y, frac, iterations),
        lowess(y, x, frac, iterations, return_sorted=False),
        1e-8,
    )
    new = np.linspace(1, 5, 9)
    assert_close(
        fastreg.lowess(x, y, frac, iterations, x_new=new),
        lowess(y, x, frac, iterations, xvals=new),
        1e-8,
    )


def test_lowess_of_heavy_ties_is_their_mean(rng):
    x, y = np.repeat([0.0, 1.0, 2.0], 200), rng.standard_normal(600)
    assert_close(fastreg.lowess(x, y, 0.2, 0), np.repeat(y.reshape(3, -1).mean(axis=1), 200))


def test_lowess_weights_are_repeats(rng):
    x, y, counts = rng.random(200), rng.standard_normal(200), rng.integers(0, 4, 200)
    repeated = fastreg.lowess(x.repeat(counts), y.repeat(counts), 0.3, x_new=x)
    assert_close(fastreg.lowess(x, y, 0.3, sample_weight=counts), repeated)


def test_no_queries_by_rows_matrix():
    X, y = datasets.curved(5000, 3)
    assert peak_bytes(lambda: fastreg.lwlr(X, y, X, 1.0)) < 5000 * 5000 * 8 / 20


@pytest.mark.parametrize("far", [3.5, 20.0, 1e7])
@pytest.mark.parametrize(("n", "d"), [(40, 1), (400, 1), (400, 2), (3000, 1)])
def test_an_isolated_row_does_not_steer_the_bandwidth(n, d, far):
    X, y = datasets.curved(n, d)
    stray = fastreg.local_fit(np.vstack([X, np.full(d, far)]), np.append(y, 0.0))
    assert stray.bandwidth == pytest.approx(fastreg.local_fit(X, y).bandwidth, rel=0.25)
