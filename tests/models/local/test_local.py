import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from statsmodels.nonparametric.smoothers_lowess import lowess

import fastreg
from benchmarks import baselines, datasets
from fastreg.models.local import api
from fastreg.models.local.kernels.chebyshev import TARGETS
from fastreg.models.local.routes import Route
from tests.helpers import assert_close, peak_bytes

KERNELS = list(baselines.KERNELS)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize(
    ("n", "d", "width"), [(80, 1, 0.6), (6000, 1, 0.25), (3000, 2, 0.4), (400, 4, 3.0)]
)
@pytest.mark.parametrize("by_span", [False, True])
def test_values_and_slopes_match_the_oracle(kernel, degree, n, d, width, by_span, rng):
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
            width = distances[int(0.3 * len(distances) + 1e-9) - 1] ** (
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

    def error(width):
        left_out = [
            baselines.local_operator(np.delete(scaled, i, 0), scaled[i], width, kernel)[0]
            @ np.delete(y, i)
            for i in range(130)
        ]
        return np.square(y - left_out).mean()

    assert fit.loo_errors.min() == pytest.approx(error(1.0), rel=1e-7)
    assert fit.loo_errors.min() < min(error(0.95), error(1.05))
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


def test_a_constant_column_has_no_slope_and_leaves_the_others_in_place():
    X, y = datasets.curved(200, 2)
    padded, wanted = np.insert(X, 1, 7.0, axis=1), {"degree": 2, "return_slopes": True}
    _, slopes = fastreg.lwlr(padded, y, padded[:9], 0.8, **wanted)
    expected = [baselines.local_operator(X, x, 0.8, "gaussian", 2)[1:3] @ y for x in X[:9]]
    assert_close(slopes, np.insert(expected, 1, 0.0, axis=1))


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
    for t, target in enumerate([y, y**3]):
        alone = fastreg.lwlr(X, target, X, 0.5, iterations=iterations, return_std=True)
        for whole, part in zip(both, alone, strict=True):
            assert_close(whole[:, t], part)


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


@pytest.mark.parametrize(
    ("n", "frac", "ties", "given", "routes"),
    [
        (300, 0.5, 1, {}, [Route.SLIDING]),
        (300, 0.1, 100, {}, [Route.SLIDING, Route.INDEXED]),  # A window of ties has no slope.
        (40_000, 0.5, 1, {}, [Route.SLIDING]),
        (300, 0.5, 1, {"x_new": [1.0]}, [Route.INDEXED]),
        (300, 0.5, 1, {"sample_weight": np.ones(300)}, [Route.INDEXED]),
    ],
)
def test_lowess_takes_the_route_that_suits(n, frac, ties, given, routes, rng, monkeypatch):
    taken = []

    def watch(name, route):
        real = getattr(api, name)
        monkeypatch.setattr(api, name, lambda *a, **k: taken.append(route) or real(*a, **k))

    watch("fit_sliding", Route.SLIDING)
    watch("local_fit", Route.INDEXED)
    fastreg.lowess(np.arange(n) // ties, rng.standard_normal(n), frac, 1, **given)
    assert taken == routes


@pytest.mark.parametrize("kernel", KERNELS)
def test_proxies_serve_wide_windows_and_rotations_serve_far_queries(kernel):
    x = np.linspace(0, 1, 5000)
    fit = fastreg.local_fit(x, 2 * x, 0.2, kernel)
    assert fit.predict([0.3])[0] == pytest.approx(0.6)
    fit._smoothers[0]._proxies[:, TARGETS] = 0.0  # Now only a fit that avoids them can be right.
    assert abs(fit.predict([0.3])[0] - 0.6) > 0.01
    if kernel in ("gaussian", "exponential"):
        assert fit.predict([5.0])[0] == pytest.approx(10.0)


def test_a_misspelt_option_names_lwlr():
    with pytest.raises(TypeError, match=r"lwlr\(\).*'spam'"):
        fastreg.lwlr([1.0, 2.0], [1.0, 2.0], [1.5], spam=0.5)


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


@pytest.mark.parametrize("curve", [np.exp, lambda x: np.cos(x**2), lambda x: np.tanh(6 * x - 24)])
@pytest.mark.parametrize("size", [5, 9, 21])
def test_robust_lowess_keeps_to_a_curve_that_has_no_outliers(curve, size):
    x, between = np.linspace(0, 5, 300), np.linspace(0.1, 4.9, 777)
    plain = np.abs(fastreg.lowess(x, curve(x), size / 300, 0) - curve(x)).max()
    robust = fastreg.lowess(x, curve(x), size / 300)
    assert np.abs(robust - curve(x)).max() < 3 * plain
    assert_close(fastreg.lowess(x, curve(x), size / 300, sample_weight=1.0), robust, 1e-8)
    assert np.abs(fastreg.lowess(x, curve(x), size / 300, x_new=between) - curve(between)).max() < (
        3 * plain
    )


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("d", [1, 2])
def test_robust_fits_keep_a_sharp_peak(kernel, degree, d, rng):
    X = rng.uniform(-1, 1, (200 * d * d, d))
    y = np.exp(-15 * np.square(X).sum(axis=1))
    span = 0.015 if kernel in ("gaussian", "exponential") else 0.05
    plain, robust = (
        np.abs(fastreg.lwlr(X, y, X, kernel=kernel, degree=degree, span=span, iterations=i) - y)
        for i in (0, 3)
    )
    assert robust.max() < 4 * plain.max()


@pytest.mark.parametrize("size", [7, 15, 60])
def test_a_row_wild_enough_to_drag_its_whole_window_is_discounted(size, rng):
    x = np.linspace(0, 1, 150)
    y = x + 0.01 * rng.standard_normal(150) + 1000 * (np.arange(150) == 70)
    assert np.abs(fastreg.lowess(x, y, size / 150) - x).max() < 0.04


@pytest.mark.parametrize("span", [0.01, 0.13, 0.5])
def test_a_span_is_rounded_down_to_whole_rows(span, rng):
    x, y = rng.random(101), rng.standard_normal(101)
    expected = y if span == 0.01 else lowess(y, x, span, 0, return_sorted=False)
    assert_close(fastreg.lwlr(x, y, x, kernel="tricube", span=span), expected)


@pytest.mark.parametrize("iterations", [0, 3])
@pytest.mark.parametrize("noise", ["normal", "heavy tails", "weighted"])
def test_bands_cover_as_they_claim(iterations, noise, rng):
    x, at = rng.random(150), np.linspace(0.05, 0.95, 6)
    weights = rng.uniform(0.3, 3, 150) if noise == "weighted" else np.ones(150)
    errors = rng.standard_t(3 if noise == "heavy tails" else 1e6, (150, 300))
    Y = x[:, None] + errors / np.sqrt(weights)[:, None]
    values, std = fastreg.lwlr(
        x, Y, at, 0.25, "tricube", iterations=iterations, sample_weight=weights, return_std=True
    )
    assert np.mean(np.abs(values - at[:, None]) < 1.96 * std) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("options", [{}, {"iterations": 1}])
def test_the_automatic_bandwidth_widens_across_a_gap(kernel, degree, d, options, rng):
    X = np.vstack([rng.uniform(0, 6, (300, d)), 30 + 0.1 * rng.random((d + 2, d))])
    y = np.sin(X[:, 0]) + 0.2 * rng.standard_normal(len(X))
    across = np.linspace(6, 30, 200)[:, None].repeat(d, axis=1)
    model = fastreg.LocalRegression(kernel=kernel, degree=degree, **options).fit(X, y)
    # In several columns nothing is bridged, and the nearer rows' true trend may still be followed.
    assert np.abs(model.predict(across)).max() < (2 if d == 1 else 6)


def test_a_bridge_joins_the_fits_at_the_ends_of_a_gap(rng):
    x = np.append(np.linspace(0, 1, 60), np.linspace(9, 10, 60))
    fit = fastreg.local_fit(x, np.sin(4 * x) + 0.1 * rng.standard_normal(120))
    values, errors, slopes = fit.predict([1, 3, 9], return_std=True, return_slopes=True)
    assert values[1] == pytest.approx(0.75 * values[0] + 0.25 * values[2])
    assert slopes[1, 0] == pytest.approx((values[2] - values[0]) / 8)
    assert errors[::2].min() <= errors[1] <= errors[::2].max()


def test_lowess_does_not_carry_a_noisy_slope_across_a_gap(rng):
    x = np.append(rng.random(80), 1000 + rng.random(20))
    across = np.linspace(0, 1000, 200)
    assert np.abs(fastreg.lowess(x, rng.standard_normal(100), x_new=across)).max() < 3


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("apart", "trend"), [(1e6, 0.0), (0.0, 1e5)])
def test_the_search_finds_wiggles_in_far_clusters_and_on_a_loud_trend(kernel, apart, trend, rng):
    x = rng.random(400)
    truth = trend * x + np.sin(20 * x)
    x = x + apart * (np.arange(400) % 2)
    found = fastreg.lwlr(x, truth + 0.1 * rng.standard_normal(400), x, kernel=kernel)
    assert np.sqrt(np.mean(np.square(found - truth))) < 0.06


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_search_widens_until_the_bandwidth_stops_mattering(kernel):
    x = np.arange(12.0)
    y = x + (-1.0) ** x
    left_out = [np.polyval(np.polyfit(np.delete(x, i), np.delete(y, i), 1), i) for i in range(12)]
    best = fastreg.local_fit(x, y, kernel=kernel).loo_errors.min()
    assert best == pytest.approx(np.mean(np.square(y - left_out)), rel=1e-4)


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_bandwidths_are_matched_by_label(kind):
    X, y = datasets.curved(60, 2)
    frame, widths = pd.DataFrame(X, columns=["a", "b"]), kind({"b": 2.0, "a": 0.4})
    assert_close(fastreg.lwlr(frame, y, frame, widths), fastreg.lwlr(X, y, X, [0.4, 2.0]))
    assert list(fastreg.LocalRegression(widths).fit(frame, y).bandwidth_) == [0.4, 2.0]
    mixed = frame.assign(b=np.where(X[:, 1] > 0, "u", "v"))
    assert list(fastreg.LocalRegression(widths).fit(mixed, y).bandwidth_) == [0.4, 2.0, 2.0]
    with pytest.raises(ValueError, match="no value for column 'a'"):
        fastreg.local_fit(frame, y, kind({"b": 2.0}))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("X", np.ones((0, 2))),
        ("X", np.ones(50)),
        ("X", np.full((50, 2), np.nan)),
        ("y", np.ones((49, 1))),
        ("y", np.ones((50, 0))),
        ("weights", np.ones((50, 2))),
        ("weights", -np.ones(50)),
        ("bandwidth", np.ones(3)),
        ("bandwidth", np.zeros(2)),
        ("bandwidth", None),
        ("span", 0.5),
        ("degree", 3),
        ("kernel", "box"),
        ("robustness", np.ones((5, 1))),
        ("robustness", np.full((50, 1), -1.0)),
    ],
)
def test_a_record_made_by_hand_is_checked_before_any_kernel_sees_it(name, value):
    X, y = datasets.curved(50, 2)
    changed = dataclasses.replace(fastreg.local_fit(X, y, 1.0), **{name: value})
    for fit in changed, pickle.loads(pickle.dumps(changed)):
        with pytest.raises(ValueError, match=rf"(^|LocalFit's |either a |or a ){name}\b"):
            fit.predict(X, return_std=True)


@pytest.mark.parametrize(("n", "d"), [(40, 3), (300, 1)])
def test_memory_follows_the_number_of_targets(n, d, rng):
    X, Y = rng.random((n, d)), rng.standard_normal((n, 3000))
    wanted = {"degree": 2, "return_std": True, "return_slopes": True}
    together = fastreg.lwlr(X, Y, X[:5], 0.5, **wanted)
    for whole, alone in zip(together, fastreg.lwlr(X, Y[:, -1], X[:5], 0.5, **wanted), strict=True):
        assert_close(whole[:, -1], alone)
    assert peak_bytes(lambda: fastreg.lwlr(X, Y, X[:5], 0.5, **wanted)) < 12 * Y.nbytes
