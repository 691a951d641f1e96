"""What every estimator that cross-validates a path offers: scorers, fold labels, rules, path_."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import linear_model
from sklearn.model_selection import PredefinedSplit, validation_curve

import fastreg
from tests.helpers import assert_close, flat, problem

pytestmark = pytest.mark.filterwarnings("ignore:.*edge")
ALPHAS = np.geomspace(30, 1e-3, 7)


def sparsity_and_fit(model, X, y):
    return model.score(X, y) - 0.01 * np.count_nonzero(model.coef_) + model.alpha / 1000


@pytest.mark.parametrize("scoring", ["r2", "neg_median_absolute_error", sparsity_and_fit])
@pytest.mark.parametrize(
    ("shape", "storage"),
    [((150, 8), np.asarray), ((45, 60), np.asarray), ((90, 20), scipy.sparse.csr_array)],
)
def test_the_lasso_takes_any_scorer(scoring, shape, storage):
    X, y, _ = problem(*shape)
    alphas = ALPHAS[:5]
    model = fastreg.LassoCV(alphas=alphas, scoring=scoring, cv=3, tol=1e-10).fit(storage(X), y)
    peer = linear_model.Lasso(tol=1e-12, max_iter=10**5)
    search = {"param_name": "alpha", "param_range": alphas, "scoring": scoring, "cv": 3}
    scores = validation_curve(peer, X, y, **search)[1]
    assert_close(model.cv_scores_, scores, 1e-5)
    assert model.alpha_ == alphas[scores.mean(axis=1).argmax()]


@pytest.mark.parametrize("kind", [fastreg.LassoCV, fastreg.RidgeCV])
def test_fold_labels(kind):
    X, y, _ = problem(90, 5)
    codes = np.random.default_rng(0).integers(3, size=90)
    labels = np.array(["a", "b", "c"])[codes]

    def scores(cv, X=X, y=y, **settings):
        return kind(alphas=ALPHAS, cv=cv, **settings).fit(X, y).cv_scores_

    expected = scores(PredefinedSplit(codes))
    for ids in (codes + 1, codes.tolist(), labels, pd.Series(labels, dtype="category")):
        assert_close(scores(ids), expected)
    lazy = [da.from_array(values, chunks=40) for values in (X, y)]
    for ids in (labels, da.from_array(codes, chunks=40)):
        assert_close(scores(ids, *lazy), expected, 1e-6)
    gappy = np.where(np.arange(90) % 7, y, np.nan)
    kept = ~np.isnan(gappy)
    expected = scores(PredefinedSplit(codes[kept]), X[kept], y[kept])
    assert_close(scores(np.where(kept, codes, np.nan), y=gappy, missing="drop"), expected)
    assert_close(scores(codes, lazy[0], da.from_array(gappy, 40), missing="drop"), expected, 1e-6)
    for ids, message in (
        (codes[1:], "89 fold labels, but X has 90 rows"),
        (np.ones(90), "at least two folds"),
        (np.where(kept, codes, np.nan), "no fold label for row 0"),
    ):
        with pytest.raises(ValueError, match=message):
            scores(ids)


def test_the_one_standard_error_rule_of_ridge():
    X, y, weights = problem(40, 8)
    alphas, weights = np.geomspace(0.01, 1e3, 40), weights + 1
    errors = np.empty((40, len(alphas)))
    for i in range(40):
        rest = np.arange(40) != i
        path = fastreg.ridge_path(X[rest], y[rest], alphas=alphas, sample_weight=weights[rest])
        errors[i] = (path.predict(X[[i]])[0, ::-1] - y[i]) ** 2
    means = np.average(errors, axis=0, weights=weights)
    deviations = weights * (errors[:, means.argmin()] - means.min()) / weights.mean()
    model = fastreg.RidgeCV(alphas, rule="1se").fit(X, y, weights)
    assert model.alpha_ == alphas[means <= means.min() + deviations.std(ddof=1) / 40**0.5].max()
    assert model.alpha_ == model.alpha_1se_ > model.alpha_min_ == alphas[means.argmin()]
    assert_close(flat(model), flat(linear_model.Ridge(model.alpha_).fit(X, y, weights)))

    both = fastreg.RidgeCV(alphas, rule="1se", alpha_per_target=True)
    assert both.fit(X, np.c_[X[:, 0] ** 2, y], weights).alpha_[1] == model.alpha_
    model = fastreg.RidgeCV(alphas, rule="1se", cv=4).fit(X, y)
    scores = validation_curve(
        linear_model.Ridge(), X, y, param_name="alpha", param_range=alphas, cv=4
    )[1]
    best = scores[scores.mean(axis=1).argmax()]
    assert model.alpha_ == alphas[scores.mean(axis=1) >= best.mean() - best.std(ddof=1) / 2].max()
    with pytest.raises(ValueError, match="needs folds"):
        fastreg.RidgeCV(rule="1se", scoring="neg_max_error").fit(X, y)


@pytest.mark.parametrize("shape", [(60, 5), (400, 30), (30, 70)])
@pytest.mark.parametrize(
    "model",
    [
        fastreg.LassoCV(alphas=12),
        fastreg.ElasticNetCV(alphas=12, l1_ratio=[0.2, 0.9]),
        fastreg.RidgeCV(standardize=True),
        fastreg.RidgeCV(cv=3, standardize=True),
    ],
    ids=repr,
)
def test_the_path_on_all_the_rows(model, shape):
    X, y, _ = problem(*shape)
    frame = pd.DataFrame(X).add_prefix("v").assign(kind=np.where(y > y.mean(), "high", "low"))
    frame = frame if shape == (400, 30) else frame.drop(columns="kind")
    path = pickle.loads(pickle.dumps(model.fit(frame, y))).path_
    if isinstance(model, fastreg.RidgeCV):
        expected = fastreg.ridge_path(frame, y, alphas=model.alphas_, standardize=True)
    else:
        expected = fastreg.elastic_net_path(frame, y, alphas=path.alphas, l1_ratio=model.l1_ratio_)
    assert path.term_names == expected.term_names
    assert_close(path.alphas, expected.alphas)
    assert_close(path.predict(frame), expected.predict(frame), 1e-5)
    assert_close(path.scales, pd.get_dummies(frame).std(ddof=0).to_numpy(float))
    assert_close(flat(path.at(path.alphas.tolist().index(model.alpha_))), flat(model), 1e-6)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])
@pytest.mark.parametrize("shape", [(100, 8), (30, 70)])
def test_an_infinite_penalty_factor_excludes_its_column(l1_ratio, shape):
    X, y, _ = problem(*shape)
    factors = np.linspace(0.5, 2, shape[1])
    factors[[0, 5]] = np.inf
    kept, settings = np.isfinite(factors), {"l1_ratio": l1_ratio, "tol": 1e-9}
    settings["alphas"] = 10 if l1_ratio else ALPHAS[:4]
    model = fastreg.ElasticNetCV(penalty_factor=factors, eps=0.01, **settings).fit(X, y)
    rest = fastreg.ElasticNetCV(penalty_factor=factors[kept], eps=0.01, **settings)
    assert not model.path_.coefs[~kept].any()
    assert_close(model.path_.coefs[kept], rest.fit(X[:, kept], y).path_.coefs, 1e-5)
    assert_close(model.mse_path_, rest.mse_path_, 1e-5)
