import numpy as np
import pytest
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score

import fastreg
from benchmarks import baselines
from tests.helpers import assert_close, problem


@pytest.mark.parametrize("shape", [(60, 5), (25, 70)])
def test_takes_the_classic_steps(shape):
    X, y, weights = problem(*shape)
    Z, t, _, _ = baselines.centre(X, y, weights)
    scale = np.linalg.norm(Z, axis=0) / weights.sum() ** 0.5
    fit = fastreg.stagewise(X, y, step=0.05, n_steps=700, sample_weight=weights)
    assert fit.n_iter == 700
    assert_close(fit.coef * scale, baselines.stagewise(Z / scale, t, 0.05, 700))
    assert_close(fit.path()[:, 99] * scale, baselines.stagewise(Z / scale, t, 0.05, 100))
    assert_close(fit.path(every=64)[:, -1], fit.coef)


def test_ties_go_to_the_first_column_minus_first():
    X = np.tile([[1.0], [-1.0]], (1, 9))
    fit = fastreg.stagewise(X, [0.0, 0.0], step=1.0, n_steps=1)
    assert list(fit.coef) == [-1] + [0] * 8


def test_defaults_reach_least_squares_on_any_scale():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X, y = X * np.geomspace(1e-6, 1e6, 10), y * 1e-5
    exact = r2_score(y, fastreg.ols(X, y).predict(X))
    assert r2_score(y, fastreg.stagewise(X, y).predict(X)) == pytest.approx(exact, abs=1e-6)


def test_warns_when_it_stalls_on_collinear_columns(rng):
    x, change = rng.standard_normal((2, 200))
    with pytest.warns(fastreg.ConvergenceWarning, match="short of least squares"):
        fastreg.stagewise(np.column_stack([x, x + 1e-7 * change]), x + change)
