"""Paths and cross-validation on tables with many levels, against their indicators written out."""

import numpy as np
import pytest

import fastreg
from fastreg.models.ridge import routes
from fastreg.models.ridge.routes import Route
from tests.helpers import assert_close
from tests.models.least_squares.test_levels import COLUMNS, panel

pytestmark = pytest.mark.filterwarnings("ignore:.*alpha.*:UserWarning")


def frames(columns, monkeypatch, n=200):
    X, y, weights = panel(n, 60)
    X = X[["a", "trait", *columns]].astype(dict.fromkeys(columns, "category"))
    choose = routes.choose_routes

    def only_levels(source, *task):
        return (
            [Route.LEVELS] if hasattr(getattr(source, "X", 0), "codes") else choose(source, *task)
        )

    monkeypatch.setattr(routes, "choose_routes", only_levels)
    monkeypatch.setattr("fastreg.models.ridge.cv.suits_moments", lambda *_: False)
    return X, y, weights


@pytest.mark.parametrize("columns", COLUMNS)
@pytest.mark.parametrize("is_plain", [True, False])
def test_leave_one_out_equals_that_of_the_indicators(columns, is_plain, monkeypatch):
    X, y, weights = frames(columns, monkeypatch)
    weights = None if is_plain else weights
    options = {"fit_intercept": is_plain, "standardize": not is_plain, "alpha_per_target": True}
    alphas = [1e-8, 0.01, 3.0, 1e3, 1e7]
    found = fastreg.RidgeCV(alphas, store_cv_results=True, **options).fit(X, y, weights)
    with pytest.warns(UserWarning, match="never saw") if not is_plain else np.errstate():
        dense = found.encoding_.transform(X)
    expected = fastreg.RidgeCV(alphas, store_cv_results=True, **options).fit(dense, y, weights)
    assert_close(found.cv_results_[..., 1:], expected.cv_results_[..., 1:])
    assert_close(found.cv_results_[..., 0], expected.cv_results_[..., 0], 1e-5)
    assert_close(found.coef_, expected.coef_, 1e-8)
    assert_close(found.path_.coefs, expected.path_.coefs, 1e-6)


@pytest.mark.parametrize("cv", [None, 4])
def test_the_default_grid_chooses_as_for_the_indicators(cv, monkeypatch):
    X, y, _ = frames(COLUMNS[2], monkeypatch)
    found = fastreg.RidgeCV(cv=cv).fit(X, y[:, 0])
    expected = fastreg.RidgeCV(cv=cv).fit(found.encoding_.transform(X), y[:, 0])
    assert found.alpha_ == pytest.approx(expected.alpha_)
    assert found.best_score_ == pytest.approx(expected.best_score_, rel=1e-9)


def test_a_path_spans_the_shrinkage(monkeypatch):
    X, y, _ = frames(COLUMNS[2], monkeypatch)
    path = fastreg.ridge_path(X, y, alphas=7, standardize=True)
    dense = path.encoding.transform(X)
    expected = fastreg.ridge_path(dense, y, alphas=path.alphas, standardize=True)
    assert_close(path.coefs, expected.coefs)
    assert_close(path.scales, expected.scales)
    assert np.abs(path.coefs[..., 0]).max() < 0.02 * np.abs(path.coefs[..., -1]).max()


def test_rows_that_are_all_but_fitted_exactly(monkeypatch):
    X, y, _ = frames(COLUMNS[1], monkeypatch)
    X["firm"] = X.firm.cat.add_categories([99])
    X.loc[9, "a"], X.loc[8, "firm"] = 1e8, 99
    found = fastreg.RidgeCV([1e-14], store_cv_results=True).fit(X, y[:, 0])
    dense = found.encoding_.transform(X)
    for row in (0, 8, 9):  # Alone in a worker, alone in a firm, and an outlier.
        others = fastreg.ridge(dense, y[:, 0], 1e-14, sample_weight=np.arange(200) != row)
        assert_close(found.cv_results_[row], (y[row, 0] - others.predict(dense[[row]])) ** 2, 1e-7)
    monkeypatch.setattr("fastreg.models.ridge.leave_one_out._MOST_REFITS", 0)
    with pytest.raises(ValueError, match="alpha=1e-14 is too small"):
        fastreg.RidgeCV([1e-14, 1.0]).fit(X, y)
