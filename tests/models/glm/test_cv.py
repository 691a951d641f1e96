"""The GLM estimators, and cross-validation against plain refits."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn import metrics

import fastreg
from tests.helpers import assert_close, flat
from tests.models.glm.oracles import problem, stored

FOLDS, ALPHAS = np.arange(300) % 3, [0.3, 0.05, 0.01, 0.001]


def refitted(family, X, y, weights, offset, metric, **options):
    """The metric for each alpha and fold."""
    found = np.empty((len(ALPHAS), 3))
    for a, fold in np.ndindex(found.shape):
        train, test = fold != FOLDS, fold == FOLDS
        rows = {"sample_weight": weights[train], "offset": offset[train]}
        fit = fastreg.glm(X[train], y[train], family, ALPHAS[a], 1.0, **rows, **options)
        predicted = fit.predict(X[test], offset[test])
        found[a, fold] = metric(y[test], predicted, sample_weight=weights[test])
    return found


@pytest.mark.parametrize("storage", ["dense", "sparse", "table"])
def test_deviances_are_those_of_refits(storage):
    X, y, weights, offset = problem("poisson")
    X, metric = stored(X, storage)[0], metrics.mean_poisson_deviance
    model = fastreg.GLMRegressorCV(alphas=ALPHAS, cv=FOLDS, rule="1se", standardize=True)
    model.fit(X, y, weights, offset=offset)
    expected = refitted("poisson", X, y, weights, offset, metric, standardize=True)
    assert_close(model.deviance_path_, expected, 1e-6)
    assert model.alpha_ == model.alpha_1se_ >= model.alpha_min_ == ALPHAS[expected.mean(1).argmin()]
    alone = fastreg.GLMRegressor("poisson", model.alpha_, 1.0, standardize=True)
    assert_close(flat(model), flat(alone.fit(X, y, weights, offset)), 1e-5)
    assert_close(model.path_.predict(X)[:, ALPHAS.index(model.alpha_)], model.predict(X))


@pytest.mark.parametrize(
    ("scoring", "metric", "sign"),
    [
        ("roc_auc", metrics.roc_auc_score, 1),
        ("neg_log_loss", metrics.log_loss, -1),
        ("neg_mean_absolute_error", metrics.mean_absolute_error, -1),
        (metrics.make_scorer(metrics.r2_score), metrics.r2_score, 1),
    ],
)
def test_scorers(scoring, metric, sign):
    X, y, weights, offset = problem("binomial")
    model = fastreg.GLMRegressorCV("binomial", alphas=ALPHAS, cv=FOLDS, scoring=scoring)
    model.fit(X, y, weights, offset=offset)
    assert_close(model.cv_scores_, sign * refitted("binomial", X, y, weights, offset, metric), 1e-5)


def test_the_grid_goes_on_past_a_loud_column_and_sorted_classes_are_stratified():
    X, y, _, _ = problem("binomial", 600)
    X[:, 5] *= 1e6
    X, y = X[y.argsort()], np.sort(y)
    model = fastreg.GLMRegressorCV("binomial", l1_ratio=[0.5, 1], alphas=7, cv=2).fit(X, y)
    assert model.deviance_path_.shape == (2, model.alphas_.shape[1], 2)
    assert model.score(X, y) > 0.9 * fastreg.GLMRegressor("binomial").fit(X, y).score(X, y)
    assert "deviance" in fastreg.plot.cv_curve(model).get_ylabel()
    assert len(fastreg.plot.path(model).lines) >= 6
    plt.close("all")


def test_the_score_is_the_share_of_deviance():
    X, y, weights, _ = problem("tweedie")
    model = fastreg.GLMRegressor("tweedie", warm_start=True).fit(X, y)
    expected = metrics.d2_tweedie_score(y, model.predict(X), sample_weight=weights, power=1.5)
    assert model.score(X, y, weights) == pytest.approx(expected)
    assert model.n_iter_ > model.fit(X, y).n_iter_
