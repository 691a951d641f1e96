"""The quick ways to smooth: running sums, `delta`, and a surface through a few exact fits."""

import pickle

import numpy as np
import pytest
from statsmodels.nonparametric.smoothers_lowess import lowess

import fastreg
from benchmarks import datasets
from fastreg.models.local.smoother import Method, Smoother
from tests.helpers import assert_close

SPREADS = {
    "uniform": lambda rng, n: rng.uniform(size=n),
    "timestamps": lambda rng, n: 1.7e9 + rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.lognormal(size=n),
    "ties": lambda rng, n: rng.integers(200, size=n) / 50,
}


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("frac", [0.15, 1.0])
@pytest.mark.parametrize("delta", [0.0, 0.002, 0.1])
def test_lowess_equals_statsmodels_at_any_delta(spread, frac, delta, rng):
    x = SPREADS[spread](rng, 1501)
    origin = x.min()
    x -= origin
    y = np.sin(np.sqrt(x)) + rng.standard_t(3, 1501) / 5
    expected = lowess(y, x, frac, 2, delta, return_sorted=False)
    assert_close(fastreg.lowess(x + origin, y, frac, 2, delta=delta), expected, 1e-8)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_wide_span_takes_in_just_its_share(is_weighted, rng):
    X, weights = rng.lognormal(size=(5000, 2)).round(2), rng.integers(1, 2 + 3 * is_weighted, 5000)
    smoother = Smoother(X, X, weights * 1.0, np.ones(2), Method("tricube", 1, False))
    for span in (0.1, 0.6, 1.0):
        squares = np.sort(np.square(X[:30, None] - X.repeat(weights, 0)).sum(axis=2))
        assert_close(smoother.radii(X[:30], span), squares[:, int(span * weights.sum()) - 1], 1e-14)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        (2, {"kernel": "tricube", "span": 0.3, "degree": 2}),
        (2, {"bandwidth": 0.4, "iterations": 1}),
        (1, {"kernel": "epanechnikov", "bandwidth": 0.5}),
    ],
)
def test_a_surface_is_near_the_exact_fits(columns, options):
    X, y = datasets.curved(3000, columns)
    queries = np.vstack([datasets.curved(200, columns, 1)[0], np.full(columns, 2.4)])
    quick, exact = (fastreg.local_fit(X, y, interpolate=i, **options) for i in (True, False))
    found, expected = (
        fit.predict(queries, return_std=True, return_slopes=True) for fit in (quick, exact)
    )
    assert 1e-6 < np.abs(found[0] - expected[0]).max() < 0.03
    misses = np.abs(found[1] / expected[1] - 1)
    assert (np.median(misses) < 0.02, misses.max() < 0.2) == (True, True)
    assert_close(found[2], expected[2], 0.1)
    assert_close(pickle.loads(pickle.dumps(quick)).predict(queries[:3]), found[0][:3])
    if "iterations" not in options:  # The last query is far from every row.
        assert found[0][-1] == pytest.approx(expected[0][-1], rel=1e-9)


def test_rough_fits_are_not_interpolated(rng):
    X, y = rng.normal(size=(400, 2)), rng.normal(size=400)
    for options in ({"bandwidth": 0.05}, {"span": 0.02, "kernel": "tricube"}):
        quick, exact = (fastreg.lwlr(X, y, X, interpolate=i, **options) for i in (True, False))
        assert_close(quick, exact)
