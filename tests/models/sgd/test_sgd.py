import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model
from sklearn.datasets import load_diabetes
from sklearn.metrics import r2_score

import fastreg
from benchmarks import baselines, datasets
from fastreg.models.sgd import epochs
from fastreg.models.sgd.kernels.objective import LOSSES
from tests.helpers import assert_close, flat, peak_bytes, problem

FIXED = {"shuffle": False, "tol": None, "max_iter": 3}


def shortfall(X, y, fit):
    return r2_score(y, fastreg.ols(X, y).predict(X)) - r2_score(y, fit.predict(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("penalty", [None, "l2", "l1", "elasticnet"])
@pytest.mark.parametrize("schedule", ["constant", "invscaling", "optimal", "adaptive"])
def test_textbook_update_matches_scikit_learn(loss, penalty, schedule):
    X, y = datasets.gaussian(150, 7)
    X = X / 4
    settings = {
        "loss": loss,
        "penalty": penalty,
        "learning_rate": schedule,
        "eta0": 0.02,
        "alpha": 0.5 if schedule == "optimal" else 0.02,
    }
    settings |= {
        **FIXED,
        "average": 40 if penalty in (None, "l2") and schedule == "constant" else False,
    }
    expected = linear_model.SGDRegressor(**settings).fit(X, y)
    assert_close(flat(fastreg.sgd(X, y, **settings)), flat(expected))


@pytest.mark.parametrize("settings", [{}, {"learning_rate": "adaptive"}, {"power_t": 0.4}])
def test_textbook_run_stops_where_scikit_learn_does(settings):
    X, y = datasets.gaussian(300, 5)
    expected = linear_model.SGDRegressor(shuffle=False, **settings).fit(X, y)
    assert fastreg.sgd(X, y, eta0=0.01, shuffle=False, **settings).n_iter == expected.n_iter_


@pytest.mark.parametrize("batch_size", [1, 7, 4000, "full"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "schedule", ["annealing", lambda t: 5 / (t + 200), lambda t: 5 / (int(t) + 200)]
)
def test_batches_and_schedules(batch_size, sparse, schedule):
    X, y = datasets.gaussian(9000 if batch_size in (4000, "full") else 100, 11)
    rows = len(y) if batch_size == "full" else batch_size
    iterates = np.array(
        [
            np.append(*it)
            for it in baselines.gradient_descent(X, y, lambda t: 5 / (t + 200), 3, rows)
        ]
    )
    X = scipy.sparse.csr_array(X) if sparse else X
    settings = {
        "batch_size": batch_size,
        "learning_rate": schedule,
        "t1": 200,
        "penalty": None,
        **FIXED,
    }
    assert_close(flat(fastreg.sgd(X, y, **settings)), iterates[-1])
    assert_close(flat(fastreg.sgd(X, y, average=True, **settings)), iterates.mean(axis=0))


@pytest.mark.parametrize("sparse", [False, True])
def test_average_with_l1_is_the_mean_of_the_iterates(sparse):
    X, y = datasets.sparse(60, 8, 0.5, layout="csr")
    X = X if sparse else X.toarray()
    settings = {
        "eta0": 0.05,
        "penalty": "elasticnet",
        "l1_ratio": 0.5,
        "alpha": 0.3,
        "shuffle": False,
    }
    stream = fastreg.SGDRegressor(**settings)
    iterates = [flat(stream.partial_fit(X[i : i + 1], y[i : i + 1])) for i in range(60)]
    assert_close(
        flat(fastreg.sgd(X, y, average=True, max_iter=1, tol=None, **settings)),
        np.mean(iterates, axis=0),
    )


@pytest.mark.parametrize("eta0", ["auto", 0.002])
@pytest.mark.parametrize(
    "settings",
    [{}, {"batch_size": 5}, {"average": True, "penalty": "l1", "alpha": 0.1}, {"loss": "huber"}],
)
def test_chunks_equal_one_pass(eta0, settings):
    X, y, weights = problem(400, 6)
    weights = weights + 1 if "batch_size" in settings else weights
    whole = fastreg.sgd(
        X, y, sample_weight=weights, eta0=eta0, shuffle=False, max_iter=1, tol=None, **settings
    )
    stream = fastreg.SGDRegressor(eta0=eta0, shuffle=False, **settings)
    for rows in np.split(
        np.arange(400), [5, 10, 135] if "batch_size" in settings else [5, 6, 7, 8, 9, 135]
    ):
        stream.partial_fit(X[rows], y[rows], weights[rows])
    assert_close(flat(stream), flat(whole), 1e-12)


def load(name):
    return (
        load_diabetes(return_X_y=True, scaled=False) if name == "diabetes" else datasets.real(name)
    )


@pytest.mark.parametrize("name", ["diabetes", "abalone", "prostate", "diamonds"])
@pytest.mark.parametrize("seed", range(8))
def test_defaults_are_right_on_raw_and_rescaled_data(name, seed):
    (X, y), rng = load(name), np.random.default_rng(seed)
    if seed:
        X, y = X * 10 ** rng.uniform(-3, 6, X.shape[1]), y * 10.0 ** rng.integers(-6, 6)
    exact = fastreg.ridge(X, y, 1e-4 * len(y))
    fit = fastreg.sgd(scipy.sparse.csr_array(X) if seed % 4 == 3 else X, y, random_state=seed)
    assert r2_score(y, fit.predict(X)) == pytest.approx(r2_score(y, exact.predict(X)), abs=0.005)


@pytest.mark.parametrize(
    "settings",
    [
        {"batch_size": 32},
        {"batch_size": "full"},
        {"batch_size": 10**6},
        {"replace": True},
        {"learning_rate": "constant"},
        {"learning_rate": "adaptive"},
        {"average": True},
        *({"loss": loss, "penalty": None} for loss in LOSSES[1:]),
    ],
    ids=str,
)
def test_automatic_steps_serve_every_option(settings):
    X, y = load("diabetes")
    assert shortfall(X, y, fastreg.sgd(X, y, random_state=0, **settings)) < 0.02


@pytest.mark.parametrize("sparse", [False, True])
def test_default_stream_is_safe_on_sorted_unscaled_rows(sparse, rng):
    X = np.column_stack(
        [1.7e12 + 1e3 * np.arange(6000), rng.uniform(0, 1000, 6000), rng.random(6000) < 0.01]
    )
    X[:500, 1] *= 1e-7
    y = (X - X[0]) @ [1e-6, 0.01, 20] + rng.standard_normal(6000) + 1e6
    model = fastreg.SGDRegressor(random_state=0)
    for rows in np.split(np.arange(6000), 60):
        model.partial_fit(scipy.sparse.csr_array(X[rows]) if sparse else X[rows], y[rows])
    assert shortfall(X, y, model) < 0.03


@pytest.mark.parametrize("eta0", ["auto", 0.01])
def test_penalised_weighted_objective(eta0):
    X, y = datasets.gaussian(3000, 10, nonzeros=5)
    weights = np.where(X[:, 0] > 0, 3.0, np.arange(3000) % 2)
    y = y + X[:, 0] ** 2
    exact = fastreg.elastic_net(X, y, 0.3, l1_ratio=0.7, sample_weight=weights, tol=1e-10)
    settings = {"penalty": "elasticnet", "alpha": 0.3, "l1_ratio": 0.7, "max_iter": 60, "tol": None}
    fit = fastreg.sgd(X, y, eta0=eta0, sample_weight=weights, random_state=0, **settings)
    assert_close(flat(fit), flat(exact), 0.08)
    assert not fit.coef[exact.coef == 0].any()


def test_early_stopping_keeps_the_best_epoch():
    X, y = datasets.gaussian(260, 50, nonzeros=3)
    fit = fastreg.sgd(
        X[:60], y[:60], X_val=X[60:], y_val=y[60:], keep_coefs=True, tol=0, random_state=0
    )
    history = fit.history
    losses = (
        np.square(X[60:] @ history.coef[1:].T + history.intercept[1:] - y[60:, None]).mean(axis=0)
        / 2
    )
    assert_close(history.validation_loss, losses)
    assert fit.best_epoch == losses.argmin() < fit.n_iter - 1
    assert_close(fit.coef, history.coef[1 + fit.best_epoch])
    held_out = fastreg.sgd(X, y, early_stopping=True, random_state=0)
    assert held_out.best_epoch == held_out.history.validation_loss.argmin()


def test_a_search_and_several_targets_equal_separate_runs():
    X, y = datasets.gaussian(500, 6)
    Y = np.column_stack([y, X[:, 0] ** 2])
    fits = fastreg.sgd(X, Y, eta0=[0.001, 0.02], alpha=[0.0, 0.5], random_state=3)
    for fit, (eta0, alpha) in zip(
        fits, [(0.001, 0.0), (0.001, 0.5), (0.02, 0.0), (0.02, 0.5)], strict=True
    ):
        for t in range(2):
            assert np.array_equal(
                fit.coef[t], fastreg.sgd(X, Y[:, t], eta0=eta0, alpha=alpha, random_state=3).coef
            )


@pytest.mark.parametrize("replace", [False, True])
def test_an_epoch_visits_the_rows_it_should(replace):
    settings = {"eta0": 1e-6, "learning_rate": "constant", "penalty": None, "fit_intercept": False}
    fit = fastreg.sgd(
        np.eye(300), np.ones(300), max_iter=2, tol=None, replace=replace, random_state=0, **settings
    )
    visits = np.round(fit.coef * 1e6)
    assert visits.sum() == 600
    assert (visits == 2).all() != replace


@pytest.mark.parametrize("eta0", [0.01, 1e-5])
def test_divergence_is_an_error(eta0, rng):
    X = rng.uniform(0, 1000, (40, 3))
    with pytest.raises(ValueError, match=r"diverged.*eta0"):
        fastreg.sgd(X, X[:, 0], eta0=eta0, learning_rate="constant", max_iter=1, tol=None)


def test_an_unconverged_run_warns():
    with pytest.warns(fastreg.ConvergenceWarning, match="max_iter=2"):
        fastreg.sgd(*load("diabetes"), max_iter=2)


@pytest.mark.parametrize("eta0", ["auto", 1e-9])
def test_warm_start(eta0):
    X, y = load("diabetes")
    exact = fastreg.ols(X, y)
    fit = fastreg.sgd(
        X,
        y,
        eta0=eta0,
        coef_init=exact.coef,
        intercept_init=exact.intercept,
        max_iter=1,
        tol=None,
        batch_size="full",
    )
    assert_close(flat(fit), flat(exact), 1e-3)


@pytest.mark.parametrize("batch_size", [1, 32, 9000])
def test_a_column_that_first_varies_in_the_last_rows(batch_size):
    X = np.column_stack([np.arange(40_000) >= 39_900, np.ones((40_000, 3))])
    start = {"coef_init": [0, 1, 0, 0], "intercept_init": -1}
    fit = fastreg.sgd(X, 5 * X[:, 0], shuffle=False, batch_size=batch_size, penalty=None, **start)
    assert fit.coef[0] == pytest.approx(5, rel=0.03)
    assert not fit.coef[1:].any()


def test_sorted_rows_taken_in_order():
    X, y = load("diabetes")
    X, y = X[y.argsort()], np.sort(y)
    assert shortfall(X, y, fastreg.sgd(X, y, shuffle=False)) < 0.002


@pytest.mark.parametrize("batch_size", [1, 16, 2000])
def test_batches_of_identical_rows_do_not_overshoot(batch_size, rng):
    X = rng.standard_normal((30, 20)).repeat(2000, axis=0)
    y = X.sum(axis=1)
    model = fastreg.SGDRegressor(batch_size=batch_size, random_state=0)
    for rows in np.split(np.arange(len(y)), 30) * 8:
        model.partial_fit(X[rows], y[rows])
    assert model.score(X, y) > 0.9


def hidden_signals():
    """Data whose signal lies where scaling each column cannot bring it out."""
    rng = np.random.default_rng(0)
    year, (a, b, noise) = rng.uniform(1990, 2020, 2000), rng.standard_normal((3, 2000))
    X, y = load("diabetes")
    return {
        "square": (np.column_stack([year, year**2]), (year - 2005) ** 2 + noise, True),
        "difference": (np.column_stack([a, a + 1e-4 * b]), b + noise / 10, True),
        "ones": (np.column_stack([np.ones(len(y)), X]), y, False),
        "ones and year": (np.column_stack([np.ones(2000), year]), year - 2000 + noise, False),
    }


@pytest.mark.parametrize("name", hidden_signals())
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"batch_size": 32},
        {"batch_size": "full"},
        {"average": True},
        {"loss": "huber"},
        {"penalty": "l1", "alpha": 1e-8},
    ],
    ids=str,
)
def test_a_stalled_descent_still_finds_the_minimum(name, sparse, settings):
    X, y, fit_intercept = hidden_signals()[name]
    settings = {"penalty": None, "fit_intercept": fit_intercept, "keep_coefs": True, **settings}
    fit = fastreg.sgd(scipy.sparse.csr_array(X) if sparse else X, y, random_state=0, **settings)
    assert shortfall(X, y, fit) < (0.02 if "loss" in settings else 0.002)
    assert np.array_equal(fit.history.coef[-1], fit.coef)


def test_a_stream_continues_from_a_polished_fit():
    X, y, _ = hidden_signals()["square"]
    model = fastreg.SGDRegressor(penalty=None, random_state=0).fit(X, y)
    assert shortfall(X, y, model.partial_fit(X[:200], y[:200])) < 0.002


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("batch_size", [1, 6, "full"])
@pytest.mark.parametrize("eta0", ["auto", 0.001])
def test_every_dense_layout_gives_the_same_bits(dtype, batch_size, eta0, monkeypatch):
    X, y, weights = problem(8000, 7)
    X, settings = X.astype(dtype), {"sample_weight": weights, "eta0": eta0, "random_state": 0}
    settings |= {"batch_size": batch_size} | (
        {} if eta0 == "auto" else {"tol": None, "max_iter": 3}
    )
    monkeypatch.setattr(epochs, "_CACHED", 2000)
    expected = flat(fastreg.sgd(X, y, **settings))
    assert np.array_equal(flat(fastreg.sgd(np.asfortranarray(X), y, **settings)), expected)


@pytest.mark.parametrize(
    ("rows", "arrange", "batch_size", "route"),
    [
        (30_000, np.ascontiguousarray, 1, epochs.Route.SMALL_STEPS),
        (30_000, np.ascontiguousarray, 32, epochs.Route.SMALL_STEPS),
        (30_000, scipy.sparse.csr_array, 1, epochs.Route.SMALL_STEPS),
        (300, np.asfortranarray, 1, epochs.Route.SMALL_STEPS),
        (30_000, np.asfortranarray, 1, epochs.Route.SMALL_STEPS),
        (30_000, np.asfortranarray, "full", epochs.Route.LARGE_BATCHES),
        (30_000, scipy.sparse.csr_array, 4000, epochs.Route.LARGE_BATCHES),
    ],
)
def test_each_route_runs_where_it_suits(rows, arrange, batch_size, route, monkeypatch):
    X, y, _ = problem(rows, 10)
    choose, chosen = epochs.choose_route, []

    def spy(*arguments):
        chosen.append(choose(*arguments))
        return chosen[-1]

    monkeypatch.setattr(epochs, "choose_route", spy)
    fit = fastreg.sgd(arrange(X), y, batch_size=batch_size, penalty=None, random_state=0)
    assert chosen == [route]
    assert shortfall(X, y, fit) < 1e-3


@pytest.mark.parametrize("order", "CF")
def test_extra_memory_is_an_index_a_row(order):
    X, y = datasets.gaussian(400_000, 10, order=order)
    assert peak_bytes(lambda: fastreg.sgd(X, y, random_state=0)) < 8 * len(y) + 10**5


def test_a_row_that_is_never_drawn_is_still_checked():
    X, y = datasets.gaussian(50, 5)
    X[-1, -1] = np.nan
    with pytest.raises(ValueError, match="row 49, column 4"):
        fastreg.sgd(X, y, replace=True, max_iter=1, random_state=0)


def test_a_constant_target_converges_without_an_intercept():
    X, y = problem(300, 5)[0], np.full(300, 0.1)
    fit = fastreg.sgd(X, y, fit_intercept=False, batch_size="full")
    assert_close(fit.predict(X), fastreg.ols(X, y, fit_intercept=False).predict(X), 0.1)


@pytest.mark.parametrize("seed", range(12))
def test_a_strong_l1_penalty_on_wide_data_reaches_its_minimum(seed):
    X, y, _ = problem(12, 60, seed)
    X, settings = X + 20 * (seed % 3 == 0), {"alpha": 0.2, "fit_intercept": seed % 2 == 0}
    fit = fastreg.sgd(X, y, penalty="l1", random_state=0, **settings)
    exact = fastreg.lasso(X, y, tol=1e-9, **settings)
    found, least = (
        np.square(y - m.predict(X)).mean() / 2 + 0.2 * np.abs(m.coef).sum() for m in (fit, exact)
    )
    assert found - least < 0.01 * y.var() / 2
