import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import statsmodels.api as sm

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


def band(shading):
    """The x of a shaded band, and its lower and upper edges."""
    edges = pd.DataFrame(shading.get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
    return edges.index.to_numpy(), edges.to_numpy()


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
    assert_close(ax.collections[0].get_offsets().data, np.c_[X, y])
    grid, curve = ax.lines[0].get_data()
    assert (grid[0], grid[-1]) == (X.min(), X.max())
    assert_close(curve, model.predict(grid))
    points = plot.residuals(model, frame, y).collections[0].get_offsets().data
    assert_close(points, np.c_[model.predict(X), y - model.predict(X)])


def test_residuals_name_the_rows_that_matter():
    X, y, weights = problem(50, 2)
    X[3, 0], y[8], X[20], y[20], weights = np.nan, np.nan, 6.0, -90.0, weights + 1
    frame = pd.DataFrame(X, index=[f"${i}$" for i in range(50)])
    model = fastreg.LinearRegression(missing="drop").fit(frame, y, weights)
    ax = plot.residuals(model, frame, y, sample_weight=weights)
    points, rings = (own.get_offsets().data for own in ax.collections)
    assert (len(points), ax.texts[0].get_text()) == (48, "$20$")
    assert_close(rings[0], points[18])
    assert not plot.residuals(model, frame[:30], y[:30]).texts


def test_bands_are_confidence_intervals_at_the_level():
    X, y, weights = problem(50, 1)
    weights += 1
    line = fastreg.ols(X, y, sample_weight=weights)
    grid, edges = band(plot.fit(line, X, y, sample_weight=weights, level=0.8).collections[1])
    peer = sm.WLS(y, sm.add_constant(X), weights).fit()
    assert_close(edges, peer.get_prediction(sm.add_constant(grid)).conf_int(alpha=0.2))
    local = fastreg.local_fit(X, y)
    grid, edges = band(plot.fit(local, X, y, level=0.8).collections[1])
    assert_close(edges.T, scipy.stats.norm.interval(0.8, *local.predict(grid, return_std=True)))


@pytest.mark.parametrize("function", [fastreg.lasso_path, fastreg.ridge_path, fastreg.stagewise])
def test_paths_name_the_largest_as_typed(function):
    X, y, _ = problem(300, 100)
    frame = pd.DataFrame(X, columns=[*AWKWARD, *map(str, range(97))])
    fit = function(frame, y + X[:, :3].sum(axis=1) * 9)
    last = fit.coef if function is fastreg.stagewise else fit.coefs[:, -1]
    largest = np.argsort(-np.abs(last) * X.std(axis=0), kind="stable")[
        : min(10, np.count_nonzero(last))
    ]
    ax = plot.path(fit)
    names = drawn(ax)[2:]
    assert set(AWKWARD) <= set(names)
    assert names == list(frame.columns[largest])
    assert_close([line.get_ydata()[-1] for line in ax.lines[-len(names) :]], last[largest])


def test_cv_curves_mark_their_choices():
    X, y, _ = problem(80, 5)
    net = fastreg.ElasticNetCV(l1_ratio=[0.5, 1]).fit(X, y)
    ridge, local = fastreg.RidgeCV().fit(X, y), fastreg.LocalRegression().fit(X[:, :1], y)
    for model, marks, best in (
        (net, [net.alpha_min_, net.alpha_1se_], min),
        (ridge, [ridge.alpha_], min),
        (local, list(local.bandwidth_), min),
    ):
        ax = plot.cv_curve(model)
        drawn(ax)
        assert [line.get_xdata()[0] for line in ax.lines[1:]] == marks
        x, curve = ax.lines[0].get_data()
        assert curve[x == marks[0]] == pytest.approx([best(curve)], rel=1e-7)


def test_a_model_draws_its_path_and_counts_its_terms():
    X, y, _ = problem(200, 40)
    X[:, 0] *= 1e6  # Its coefficient is tiny, but it matters.
    lasso, ridge = fastreg.LassoCV(standardize=True).fit(X, y), fastreg.RidgeCV(cv=3).fit(X, y)
    panels = plt.subplots(1, 3)[1]
    colours = []
    for model, ax in zip((lasso, ridge), panels, strict=False):
        names = drawn(plot.path(model, standardize=True, ax=ax))[2:]
        heights = [line.get_ydata()[-1] for line in ax.lines[-10:]]
        terms = [int(name[1:]) for name in names]
        assert_close(heights, (model.path_.coefs[:, -1] * X.std(axis=0))[terms])
        assert ax.lines[0].get_xdata()[0] == model.alpha_
        colours.append({n: line.get_color() for n, line in zip(names, ax.lines[-10:], strict=True)})
        assert len(set(colours[-1].values())) == 10
    assert "x0" in colours[0]
    assert all(colours[1].get(name, own) == own for name, own in colours[0].items())

    ax = plot.cv_curve(lasso, ax=panels[2])
    assert drawn(ax)[1:3] == ["cross-validated MSE", f"best alpha = {lasso.alpha_min_:.3g}"]
    assert ax.xaxis_inverted() == panels[0].xaxis_inverted()
    (top,) = ax.child_axes
    for alpha, label in zip(top.get_xticks(), top.get_xticklabels(), strict=True):
        fit = fastreg.lasso(X, y, alpha, standardize=True)
        assert int(label.get_text()) == np.count_nonzero(fit.coef)
    scored = fastreg.LassoCV(alphas=5, scoring="neg_mean_absolute_error").fit(X, y)
    assert plot.cv_curve(scored).get_ylabel() == "cross-validated mean absolute error"


def test_history_and_descent():
    X, y, _ = problem(80, 2)
    frame = pd.DataFrame(X, columns=AWKWARD[:2])
    model = fastreg.SGDRegressor(early_stopping=True, keep_coefs=True, random_state=0).fit(frame, y)
    ax = plot.history(model)
    assert drawn(ax)[2:] == ["training", "validation", f"best: epoch {model.best_epoch_ + 1}"]
    training, validation, best = ax.lines
    assert np.array_equal(training.get_ydata(), model.history_.train_loss)
    assert np.array_equal(validation.get_ydata(), model.history_.validation_loss)
    assert best.get_xdata()[0] == validation.get_xdata()[model.best_epoch_]
    ax = plot.descent({AWKWARD[2]: model}, frame, y)
    assert drawn(ax) == AWKWARD
    assert np.array_equal(ax.lines[0].get_xydata(), model.history_.coef)
    contour = max(ax.collections[0].get_paths(), key=len).vertices
    residuals = y[:, None] - X @ contour.T - model.history_.intercept[-1]
    errors = np.square(residuals).sum(axis=0)
    assert errors.min() == pytest.approx(errors.max(), rel=0.01)


def test_a_learning_curve_shows_the_mean_and_range_of_the_folds():
    X, y, _ = problem(60, 1)
    curve = fastreg.learning_curve(fastreg.Ridge(), X, y)
    ax = plot.learning_curve(curve)
    assert drawn(ax)[2:] == ["training", "validation"]
    errors = curve.train_rmse, curve.validation_rmse
    for line, shading, folds in zip(ax.lines, ax.collections, errors, strict=True):
        assert_close(line.get_xydata(), np.c_[curve.train_sizes, folds.mean(axis=1)])
        assert_close(band(shading)[1], np.c_[folds.min(axis=1), folds.max(axis=1)])


def test_bias_and_variance_as_lines_and_as_bars():
    X, y, _ = problem(60, 1)
    search = {"param_name": "alpha", "param_range": [0.1, 9]}
    parts = fastreg.bias_variance(fastreg.Ridge(), X, y, n_rounds=9, random_state=0, **search)
    ax = plot.bias_variance(parts)
    assert drawn(ax)[2:] == ["bias² + noise", "variance", "total"]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0.1", "9"]
    heights = [line.get_ydata() for line in ax.lines]
    assert_close(heights, [parts.bias_squared, parts.variance, parts.error])
    parts = fastreg.bias_variance(fastreg.Ridge(), X, y, noise_variance=0.5, random_state=0)
    heights = [bar.get_height() for bar in plot.bias_variance(parts).patches]
    assert heights == [parts.bias_squared, parts.variance, 0.5]
