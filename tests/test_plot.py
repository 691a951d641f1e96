import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fastreg
from fastreg import plot
from tests.helpers import assert_close, problem

AWKWARD = [r"$\frac{$", "_hidden", "cost in $ or $"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def drawn(ax):
    """The axes' texts, once it has been rendered with both labels."""
    ax.figure.canvas.draw()
    legend = ax.get_legend()
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    return [
        ax.get_xlabel(),
        ax.get_ylabel(),
        *(text.get_text() for text in (legend.get_texts() if legend else ())),
    ]


@pytest.mark.parametrize(
    ("function", "bands"), [(fastreg.polynomial, 1), (fastreg.local_fit, 1), (fastreg.ridge, 0)]
)
def test_fit_and_residuals(function, bands):
    X, y, _ = problem(50, 1)
    frame = pd.DataFrame(X, columns=AWKWARD[:1])
    model = function(frame, y)
    ax = plot.fit(model, frame, y)
    assert drawn(ax)[0] == AWKWARD[0]
    assert len(ax.collections) == 1 + bands
    assert_close(ax.lines[0].get_ydata(), model.predict(ax.lines[0].get_xdata()))
    assert_close(
        plot.residuals(model, frame, y).collections[0].get_offsets().data[:, 1],
        y - model.predict(X),
    )


@pytest.mark.parametrize("function", [fastreg.lasso_path, fastreg.ridge_path, fastreg.stagewise])
def test_paths_name_the_largest_as_typed(function):
    X, y, _ = problem(300, 100)
    frame = pd.DataFrame(X, columns=[*AWKWARD, *map(str, range(97))])
    texts = drawn(plot.path(function(frame, y + X[:, :3].sum(axis=1) * 9)))
    assert set(AWKWARD) <= set(texts)
    assert len(texts) <= 12


def test_cv_curves_mark_their_choices():
    X, y, _ = problem(80, 5)
    net = fastreg.ElasticNetCV(l1_ratio=[0.5, 1]).fit(X, y)
    ridge, local = fastreg.RidgeCV().fit(X, y), fastreg.LocalRegression().fit(X[:, :1], y)
    for model, marks in (
        (net, [net.alpha_min_, net.alpha_1se_]),
        (ridge, [ridge.alpha_]),
        (local, list(local.bandwidth_)),
    ):
        ax = plot.cv_curve(model)
        drawn(ax)
        assert [line.get_xdata()[0] for line in ax.lines[1:]] == marks


def test_history_and_descent():
    X, y, _ = problem(80, 2)
    frame = pd.DataFrame(X, columns=AWKWARD[:2])
    model = fastreg.SGDRegressor(early_stopping=True, keep_coefs=True, random_state=0).fit(frame, y)
    assert f"best: epoch {model.best_epoch_ + 1}" in drawn(plot.history(model))
    ax = plot.descent({AWKWARD[2]: model}, frame, y)
    assert drawn(ax) == AWKWARD
    assert np.array_equal(ax.lines[0].get_xydata(), model.history_.coef)


def test_diagnostics():
    X, y, _ = problem(60, 1)
    assert "validation" in drawn(plot.learning_curve(fastreg.learning_curve(fastreg.Ridge(), X, y)))
    parts = fastreg.bias_variance(
        fastreg.Ridge(), X, y, n_rounds=9, param_name="alpha", param_range=[0.1, 9]
    )
    assert "bias² + noise" in drawn(plot.bias_variance(parts))
    assert (
        len(
            plot.bias_variance(
                fastreg.bias_variance(fastreg.Ridge(), X, y, n_rounds=9, noise_variance=1)
            ).patches
        )
        == 3
    )
