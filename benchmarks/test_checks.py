"""Each kind of check refuses a slightly wrong answer, and the NumPy baselines are right."""

import copy
import itertools
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import fastreg

from . import baselines, checks, compare, datasets, timing
from .asv_suite import calls
from .workloads import TABLE, lasso, namesakes
from .workloads.case import Case, Workload

pytestmark = pytest.mark.filterwarnings("ignore:.*edge of")

# A workload, the part of its answer to spoil, and the relative error that must be noticed.
ERRORS = [
    ("ols 1M×50 C", "coef", 1e-6),
    ("ols 1M×50 C", "intercept", 1e-4),
    ("ols 100×2", "intercept", 1e-4),
    ("ols and summary 1M×50", "standard_errors", 1e-6),
    ("ols and summary 1M×50", "coef", 1e-6),
    ("sweep: LinearRegression.summary 1900×12", "coef", 1e-6),
    ("ridge path 200k×100", "intercepts", 1e-4),
    ("lasso path, wide C", None, 1e-3),
    ("lasso path, sparse", None, 1e-3),
    ("one lasso, tall C", None, 1e-3),
    ("elastic net with intercept, tall", None, 1e-3),
    ("LassoCV 500×5k", "mse_path_", 1e-2),
    ("sgd 1M×20, numeric eta0", "coef", 0.2),
    ("sgd 1M×20, batches of 32, auto", "coef", 0.1),
    ("sgd 1M×20, full batch, numeric eta0", "coef", 1e-6),
    ("sgd defaults 200k×20", "coef_", 0.05),
    ("sgd defaults 500×20k", "coef_", 0.05),
    ("lwlr 20k×4", None, 1e-6),
    ("lowess 100k", None, 1e-6),
    ("automatic bandwidth 1k×2", "bandwidth", 1.0),
    ("fit_groups 20k×50×5, shuffled", "intercept", 1e-4),
    ("fit_rolling 200k×5", "coef", 1e-6),
    ("learning_curve 100k×20", "train_rmse", 1e-6),
    ("Ridge.fit 100×2", "coef_", 1e-6),
    ("sweep: LinearRegression.fit 170×2600", "coef_", 1e-6),
    ("sweep: Ridge.fit 26000×83 weighted", "intercept_", 1e-4),
    ("sweep: Ridge.fit 27000×2200 sparse", "coef_", 1e-6),
    ("sweep: RidgeCV.fit 1900×12", "best_score_", 1e-4),
    ("sweep: RidgeCV.fit 1900×12, 50 alphas", "coef_", 1e-6),
    ("sweep: Lasso.fit 26000×83 3 targets", "coef_", 1e-3),
    ("sweep: ElasticNet.fit 580×620", "coef_", 1e-3),
    ("sweep: ElasticNetCV.fit 1900×12", "coef_", 1e-3),
    ("sweep: SGDRegressor.fit 350000×38", "coef_", 0.3),
    ("sweep: Ridge.predict 1900×12", None, 1e-6),
    ("sweep: Ridge.score 1900×12", None, 1e-6),
    ("sweep: PolynomialRegression.fit 1900×3", "coef_", 1e-6),
    ("sweep: PolynomialRegression.predict 1900×3", None, 1e-6),
    ("sweep: StagewiseRegressor.fit 1900×12", "coef_", 1e-6),
    ("sweep: bias_variance 1900×12", "error", 1e-6),
    ("sweep: elastic_net 1900×12", "coef", 1e-3),
    ("sweep: elastic_net_path 1900×12", "coefs", 1e-3),
    ("sweep: LocalRegression.fit 1100×1", None, 1.0),
]


def spoiled(answer, part, error):
    if part is not None:
        answer = copy.copy(answer)
        object.__setattr__(answer, part, getattr(answer, part) * (1 + error))
        return answer
    if hasattr(answer, "bandwidth_"):
        wider = spoiled(answer.result_, "bandwidth", error)
        return SimpleNamespace(result_=wider, loo_errors_=answer.loo_errors_)
    return answer * (1 + error)


@pytest.mark.parametrize(("name", "part", "error"), ERRORS)
def test_a_spoiled_answer_is_refused(name, part, error):
    case = TABLE[name].case(small=True)
    case.verify(answer := case.ours())
    with pytest.raises(AssertionError):
        case.verify(spoiled(answer, part, error))


@pytest.mark.parametrize(
    "name",
    [
        "sgd partial_fit, one row",
        "sweep: SGDRegressor.partial_fit 1900×12",
        "sweep: LinearRegression.partial_fit 1900×12",
    ],
)
def test_a_chunk_that_is_ignored_is_noticed(name):
    case = TABLE[name].case(small=True)
    if hasattr(case.ours, "func"):
        untouched = case.ours.func.__self__
    else:
        untouched = copy.deepcopy(case.ours())
        case.ours()
    with pytest.raises(AssertionError):
        case.verify(untouched)


def test_a_lasso_within_the_peers_gap_is_not_exact_enough():
    X, y = datasets.gaussian(300, 40, 0.9, 10)
    case = lasso.single_case(X, y, 1e-2)
    loose = case.peers["sklearn"]()
    assert case.accepts(loose)
    assert not case.accepts(0.9 * loose)
    with pytest.raises(AssertionError, match="a term is off"):
        case.verify(loose)


def test_a_ridge_search_that_picks_the_wrong_alpha_is_refused():
    X, y = datasets.gaussian(60, 20)
    case = namesakes.fits(*namesakes.pair("RidgeCV", alphas=[30.0, 100.0]), X, y)
    model = case.ours()
    model.alphas = [1.0, 30.0, 100.0]
    with pytest.raises(AssertionError):
        case.verify(model)


@pytest.mark.parametrize("found", [[np.nan, 1.0], [1.0]])
def test_nan_and_missing_values_are_close_to_nothing(found):
    with pytest.raises(AssertionError):
        checks.close(found, np.resize(found, 2))


@pytest.fixture
def right_only_once(monkeypatch):
    """A workload whose warm-up call is right, and whose timed calls are wrong."""

    def make(size):
        counter = itertools.count(1)
        return Case(lambda: next(counter), lambda count: checks.close(count, 1))

    monkeypatch.setitem(TABLE, "right only once", Workload(make, {}))
    return "right only once"


def test_compare_checks_the_timed_answer(right_only_once, capsys):
    assert compare.main([right_only_once, "--small"]) == 1
    assert "wrong answer" in capsys.readouterr().out


def test_asv_checks_the_timed_answer(right_only_once):
    suite = calls.Ridge()
    suite.setup(right_only_once)
    suite.time_call(right_only_once)
    with pytest.raises(AssertionError):
        suite.teardown(right_only_once)


def test_a_peer_is_judged_by_its_timed_answer():
    counter = itertools.count(1)
    assert timing.peer_seconds(lambda: next(counter), lambda count: count == 1, small=True) is None


def test_peak_memory_counts_the_call_and_not_its_data():
    data = np.ones(4_000_000)
    assert timing.peak_bytes(lambda: data[:1_000_000].copy().sum()) == pytest.approx(8e6, rel=0.01)


@pytest.mark.parametrize("suite", calls._Calls.__subclasses__())
def test_each_tracked_workload_has_its_baseline(suite, monkeypatch):
    monkeypatch.setattr(timing, "SMALL", True)
    for name in suite.params:
        (tracked := suite()).setup(name)
        assert tracked.track_time_over_baseline(name) > 0


def test_only_public_names_are_used():
    """Private modules move, and asv runs these files on other commits."""
    # The projection has to watch the kernels, and asv never imports it.
    paths = [path for path in Path(__file__).parent.rglob("*.py") if path.name != "projection.py"]
    source = "".join(path.read_text("utf-8") for path in paths)
    assert not re.search(r"^\s*from fastreg", source, re.MULTILINE)
    assert set(re.findall(r"\bfastreg\.(\w+)", source)) <= {*fastreg.__all__, "__all__"}


def test_the_baseline_of_per_sample_descent_takes_scikit_learns_steps():
    X, y = datasets.gaussian(150, 7)
    settings = {"alpha": 0.05, "max_iter": 3, "tol": None, "shuffle": False}
    peer = namesakes.sklearn_model("SGDRegressor", **settings).fit(X, y)
    checks.close(baselines.per_sample_descent(X, y, 0.01, 0.05, 3), [*peer.coef_, *peer.intercept_])


def test_the_baseline_of_wide_ridge_is_ridge():
    X, y = datasets.gaussian(20, 50)
    checks.close(baselines.dual_ridge(X + 1, y, 2.0), baselines.least_squares(X + 1, y, 2.0)[:-1])


def test_the_baselines_of_a_chunk_agree():
    peers = TABLE["sweep: LinearRegression.partial_fit 43×4"].case(small=True).peers
    checks.close(peers["numpy"](), peers["numpy by QR"]())
