"""An epoch visits each row once, and its order costs no accuracy on sorted or clustered rows."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import fastreg
from fastreg.models.sgd import epochs
from fastreg.models.sgd.kernels import sampling
from tests.helpers import assert_close, flat


def ordered(kind, n, p):
    rng, cluster = np.random.default_rng(0), np.arange(n) // 100
    own, shared = rng.standard_normal((2, n, p + 1))
    rows = 0.3 * own + shared[cluster] if kind == "clustered" else own
    X, y = rows[:, 1:], rows[:, 1:].sum(axis=1) / p**0.5 + rows[:, 0]
    if kind == "offset":  # Each cluster is measured with an error of its own, which y hides.
        X = X + shared[cluster, 1:]
    order = y.argsort() if kind == "sorted" else np.arange(n)
    return X[order], y[order]


@pytest.fixture
def runs(monkeypatch):
    """The length of the runs in each fit."""
    choose, lengths = epochs.choose_runs, []

    def spy(*arguments):
        length, count = choose(*arguments)
        lengths.append(length)
        return length, count

    monkeypatch.setattr(epochs, "choose_runs", spy)
    return lengths


@pytest.mark.parametrize(("length", "n_runs"), [(1, 0), (64, 14), (8, 125)])
@pytest.mark.parametrize("subset", [np.arange(0), np.arange(5, 3005, 3)], ids=["all", "subset"])
def test_an_order_has_each_row_once_however_it_is_cut(length, n_runs, subset):
    def draw(seed, epoch, cuts=(0, 1000)):
        order, rows = np.zeros(1000, np.uint32), subset.astype(np.uint32)
        sampler = sampling.Sampler(sampling.SHUFFLED, seed, rows, order, length, n_runs)
        for start, stop in itertools.pairwise(cuts):
            sampling.draw_order(sampler, epoch, start, stop)
        return order

    assert np.array_equal(np.sort(draw(1, 0)), subset if len(subset) else np.arange(1000))
    assert np.array_equal(draw(1, 0), draw(1, 0, (0, 300, 950, 1000)))
    assert min(np.mean(draw(1, 0) != other) for other in (draw(2, 0), draw(1, 1))) > 0.7


@pytest.mark.parametrize("kind", ["sorted", "clustered", "offset"])
@pytest.mark.parametrize(
    ("shape", "settings", "length"),
    [
        ((300_000, 4), {}, 8),
        ((300_000, 4), {"max_iter": 1}, 8),
        ((300_000, 4), {"eta0": 0.003}, 8),
        ((300_000, 4), {"sample_weight": np.arange(300_000) % 4}, 8),
        ((300_000, 4), {"early_stopping": True}, 8),
        ((300_000, 4), {"learning_rate": "constant"}, 1),
        ((300_000, 4), {"batch_size": 32}, 1),
        ((20_000, 30), {}, 1),
        ((3000, 4), {}, 1),
    ],
)
def test_ordered_rows_end_as_a_uniform_shuffle_does(kind, shape, settings, length, runs):
    X, y = ordered(kind, *shape)
    weights, mixed = settings.get("sample_weight"), np.random.default_rng(1).permutation(len(y))
    settings = {"max_iter": 3 if len(y) > 10**5 else 10, "tol": None} | settings

    def loss(rows):
        given = settings | {"sample_weight": None if weights is None else weights[rows]}
        data = X[rows], y[rows]
        fits = (fastreg.sgd(*data, random_state=seed, **given) for seed in range(3))
        return np.mean([np.average((y - fit.predict(X)) ** 2, weights=weights) for fit in fits])

    ours = loss(slice(None))
    assert set(runs) == {length}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(epochs, "choose_runs", lambda *_: (1, 0))
        assert ours < 1.002 * loss(mixed)


def test_every_storage_takes_unordered_rows_in_the_same_long_runs(runs):
    X, y = ordered("not", 70_000, 4)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(e=np.where(X[:, 0] > 0, "up", "down"))
    X = pd.get_dummies(frame).to_numpy(float)
    first, *others = (
        flat(fastreg.sgd(design, y, eta0=0.01, max_iter=2, tol=None, random_state=0))
        for design in (
            np.ascontiguousarray(X),
            np.asfortranarray(X),
            scipy.sparse.csr_array(X),
            frame,
        )
    )
    assert runs == [64] * 4
    assert_close(others, [first] * 3)
