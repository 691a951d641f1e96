import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold

import fastreg
from benchmarks import datasets
from tests.helpers import assert_close, flat, problem


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(**settings) as cluster, Client(cluster):
        yield


MODELS = [
    fastreg.LinearRegression(),
    fastreg.Ridge(2.0, fit_intercept=False, standardize=True),
    fastreg.ElasticNet(0.1, tol=1e-12),
    fastreg.LassoCV(alphas=10, tol=1e-12),
    fastreg.RidgeCV(cv=KFold(3, shuffle=True, random_state=0)),
]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("framed", [False, True])
def test_gives_the_answer_in_memory(model, framed):
    X, y, weights = problem(503, 4)
    weights[:60] = 0
    expected = clone(model).fit(X, y, weights)
    if framed:
        table = dd.from_pandas(
            pd.DataFrame(X, columns=list("abcd")).assign(y=y, w=weights), npartitions=10
        )
        lazy = table[list("abcd")], table["y"], table["w"]
    else:
        lazy = da.from_array(X, chunks=(50, 3)), da.from_array(y, chunks=77), weights
    found = clone(model).fit(*lazy)
    assert_close(flat(found), flat(expected))
    predicted = found.predict(lazy[0])
    assert isinstance(predicted, da.Array)
    assert_close(predicted.compute(), expected.predict(X))


def test_paths_and_ill_conditioned_data():
    X, y, _ = problem(300, 4)
    for path in (fastreg.lasso_path, fastreg.ridge_path):
        assert_close(path(da.from_array(X, 70), y, alphas=5).coefs, path(X, y, alphas=5).coefs)
    X, _ = datasets.ill_conditioned(300, 5, 1e8)
    assert_close(fastreg.ols(da.from_array(X, 70), X.sum(axis=1)).coef, np.ones(5), 1e-6)


def test_each_chunk_is_read_once(tmp_path):
    def load(block):
        with open(tmp_path / "reads", "a") as log:
            log.write("x")
        return block

    X, y, _ = problem(400, 3)
    rows = da.from_array(np.column_stack([X, y]), (50, 4)).map_blocks(load, meta=X[:0])
    fastreg.LassoCV().fit(rows[:, :3], rows[:, 3])
    assert (tmp_path / "reads").read_text() == "x" * 8


def test_refusals():
    X, y, _ = problem(100, 2)
    for model in (
        fastreg.SGDRegressor(),
        fastreg.LocalRegression(),
        fastreg.RidgeCV(),
        fastreg.PolynomialRegression(),
    ):
        with pytest.raises(TypeError, match="in memory"):
            model.fit(da.from_array(X), y)
    X[57, 1] = np.nan
    with pytest.raises(ValueError, match="chunk 1: X contains NaN at row 7, column 1"):
        fastreg.ols(da.from_array(X, 50), y)


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
def test_shuffled_rows_match_or_are_refused(method, rng):
    table = pd.DataFrame({"x": rng.standard_normal(800), "key": rng.integers(50, size=800)})
    with dask.config.set({"dataframe.shuffle.method": method}):
        table = dd.from_pandas(table.assign(y=2 * table["x"]), npartitions=8).shuffle("key")
        model = fastreg.LinearRegression().fit(table[["x"]], table["y"])
        assert model.coef_ == pytest.approx([2.0])
        assert model.score(table[["x"]], table["y"]) == pytest.approx(1.0)
        if method == "disk":
            with pytest.raises(ValueError, match="shuffle X and y apart"):
                fastreg.ols(table[["x"]], table["y"].values)
            table = table.persist()
        assert fastreg.ols(table[["x"]], table["y"].values).coef == pytest.approx([2.0])


def test_parquet_partitions_that_dask_would_fuse(tmp_path):
    X, y, _ = problem(800, 12)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
    dd.from_pandas(frame, npartitions=8).to_parquet(tmp_path)
    table, expected = dd.read_parquet(tmp_path), fastreg.RidgeCV(cv=3).fit(X[:, :2], y)
    for lazy in (
        (table[["x0", "x1"]], table["y"]),
        (table[["x0", "x1"]], y),
        (table[["x0", "x1"]].values, table["y"]),
    ):
        found = fastreg.RidgeCV(cv=3).fit(*lazy)
        assert_close(found.cv_scores_, expected.cv_scores_)
        assert found.score(*lazy) == pytest.approx(expected.score(X[:, :2], y))


@pytest.fixture
def line(rng):
    table = pd.DataFrame({"x": rng.standard_normal(400), "key": rng.integers(20, size=400)})
    return table.assign(y=2 * table["x"], w=1.0)


@pytest.mark.parametrize("method", ["disk", "tasks", "p2p"])
def test_shuffled_rows_beside_values_from_elsewhere(method, line):
    model, folded = fastreg.LinearRegression(), fastreg.RidgeCV(1e-9, cv=GroupKFold(2))
    with dask.config.set({"dataframe.shuffle.method": method}):
        table = dd.from_pandas(line, npartitions=4).shuffle("key", ignore_index=True)
        X, y, held = table[["x"]], table["y"], table.compute()
        for call in (
            lambda: model.fit(X, held["y"].to_numpy()).coef_[0] / 2,
            lambda: model.fit(held[["x"]], held["y"]).score(X, held["y"].to_numpy()),
            lambda: model.fit(X, y, held["w"].to_numpy()).coef_[0] / 2,
            lambda: model.fit(dd.from_pandas(held[["x"]], 3, sort=False).values, y).coef_[0] / 2,
            lambda: folded.fit(X, y, groups=held["key"].to_numpy()).coef_[0] / 2,
        ):
            if method == "disk":
                with pytest.raises(ValueError, match="would shuffle X"):
                    call()
            else:
                assert call() == pytest.approx(1.0)


@pytest.mark.parametrize("partitions", [None, 3, 4])
def test_row_labels_in_another_order_are_refused(partitions, line):
    def lazy(y):
        return dd.from_pandas(y, partitions, sort=False) if partitions else y

    X, y = dd.from_pandas(line[["x"]], 4), line["y"]
    for same in y, y.set_axis(y.index + 1):
        assert fastreg.ols(X, lazy(same)).coef == pytest.approx([2.0])
    for other in y[::-1], y.iloc[[1, 0, *range(2, 400)]]:
        with pytest.raises(ValueError, match="X and y have the same index labels"):
            fastreg.ols(X, lazy(other))
    with pytest.raises(ValueError, match="y and sample_weight have the same index labels"):
        fastreg.ols(X.values, y, sample_weight=lazy(line["w"][::-1]))


def test_labels_are_checked_in_scores_and_fold_groups(line):
    table = dd.from_pandas(line, 4)
    X, y, model = table[["x"]], table["y"], fastreg.RidgeCV(1e-9, cv=GroupKFold(2))
    assert model.fit(X, y, groups=line["key"]).score(X, line["y"]) == pytest.approx(1.0)
    with pytest.raises(ValueError, match="X and y have the same index labels"):
        model.score(X, line["y"][::-1])
    with pytest.raises(ValueError, match="and groups have the same index labels"):
        model.fit(X, y, groups=line["key"][::-1])


def test_random_folds_need_no_order(line):
    model = fastreg.RidgeCV(1e-9, cv=KFold(2, shuffle=True))
    with dask.config.set({"dataframe.shuffle.method": "disk"}):
        table = dd.from_pandas(line, 4).shuffle("key")
        assert model.fit(table[["x"]], table["y"]).coef_ == pytest.approx([2.0])
