"""Inference for least squares: the summary of a fit, with its tests and intervals."""

from __future__ import annotations

import functools
import html
import math
from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from fastreg.core.columns import centred_chunks
from fastreg.core.reports import as_text, with_intercept
from fastreg.data import options
from fastreg.data.arrays import as_weights, require_one_target
from fastreg.data.designs import shape_of
from fastreg.data.labels import require_same_rows
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference.covariance import (
    LEVERAGE_POWERS,
    Limits,
    infer,
    overall_test,
    require_fitted,
    whiten,
)
from fastreg.models.least_squares.inference.kernels import tabulate
from fastreg.public import Record, record

if TYPE_CHECKING:
    from fastreg.data.encoding import Encoding
    from fastreg.models.least_squares.records import LeastSquaresFit

_NO_RESIDUAL_NOTE = (
    "no residual: this rests on rows that are fitted exactly, so has no robust error"
)


@record
class Intervals(Record):
    """Predictions for new rows, with their uncertainty, from ``Summary.intervals``.

    A row that the fitted data cannot determine has a mean, but NaN for its error and bounds.

    Attributes
    ----------
    mean : ndarray of shape (n_rows,)
        The predictions.
    standard_errors : ndarray of shape (n_rows,)
        The standard error of each prediction, without the noise of a new observation.
    confidence : ndarray of shape (n_rows, 2)
        The low and high bounds for the mean of y at each row.
    prediction : ndarray of shape (n_rows, 2)
        The low and high bounds for one new observation at each row.

    Examples
    --------
    >>> import fastreg
    >>> x, y = [1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]
    >>> intervals = fastreg.ols(x, y).summary(x, y).intervals([[5]])
    >>> intervals.mean.round(2), intervals.confidence.round(2)
    (array([10.85]), array([[ 9.78, 11.92]]))
    """

    mean: Array
    standard_errors: Array
    confidence: Array
    prediction: Array


@record
class Summary(Record):
    """The table of a least-squares fit's coefficients, and the statistics of the whole fit.

    Tests and intervals use Student's t, whatever the covariance. A constant that is among the
    columns, or is a combination of them, counts as an intercept for R² and F.

    Attributes
    ----------
    names : list of str
        The terms, with any intercept first. The arrays follow this order.
    coef : ndarray of shape (n_terms,)
        The estimates.
    standard_errors : ndarray of shape (n_terms,)
        Their standard errors.
    t_values : ndarray of shape (n_terms,)
        Each estimate over its standard error.
    p_values : ndarray of shape (n_terms,)
        The two-sided tests that each coefficient is zero.
    confidence_intervals : ndarray of shape (n_terms, 2)
        The low and high bounds for each coefficient.
    aliased : ndarray of bool, of shape (n_terms,)
        The terms whose errors cannot be estimated, because they are constant, are a combination of
        others, or lack residuals. Their statistics and covariances are NaN.
    lacks_residuals : ndarray of bool, of shape (n_terms,)
        The terms that have no robust error, because they rest on rows that are fitted exactly. A
        level that is seen once is an example.
    covariance : ndarray of shape (n_terms, n_terms)
        The covariance of the estimates.
    cov_type : str
        How the covariance was estimated.
    level : float
        The coverage of the intervals.
    n_rows : int
        The number of rows of positive weight.
    df_model : int
        The number of independent terms, without the intercept.
    df_residual : int
        The number of rows, less the number of independent terms with the intercept.
    residual_std : float
        The estimated standard deviation of the noise, for a row of weight 1.
    r_squared : float
        The share of y's variation that the fit explains. Without an intercept, the variation is
        measured about zero.
    adjusted_r_squared : float
        R², adjusted for the number of terms.
    f_statistic : float
        The test that every coefficient but the intercept is zero. It is NaN if y is constant, if a
        robust covariance is singular, or if under one a row has leverage 1.
    f_p_value : float
        The p-value of that test.
    log_likelihood : float
        The log-likelihood of the fit, for normal errors.
    aic : float
        Akaike's information criterion. As in statsmodels, it does not count the noise's variance.
    bic : float
        The Bayesian information criterion, with the same count.
    fit : LeastSquaresFit
        The fit that is summarised.
    centres : ndarray of shape (2, n_columns)
        For ``intervals``: two rows whose sum is the means of the columns.
    spread : ndarray
        For ``intervals``: the variance of a prediction is ‖[row - means, 1]·spread‖².
    limits : dict or None
        For ``intervals``: what tells the rows that the data cannot determine, if there can be any.
    encoding : Encoding or None
        How the frame's categories and times became terms, if it had any.

    Examples
    --------
    >>> import fastreg
    >>> x, y = [1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]
    >>> summary = fastreg.ols(x, y).summary(x, y)
    >>> summary.p_values.round(3), round(summary.r_squared, 3)
    (array([0.043, 0.002]), 0.996)
    """

    names: list[str]
    coef: Array
    standard_errors: Array
    t_values: Array
    p_values: Array
    confidence_intervals: Array
    aliased: Array
    lacks_residuals: Array
    covariance: Array
    cov_type: str
    level: float
    n_rows: int
    df_model: int
    df_residual: int
    residual_std: float
    r_squared: float
    adjusted_r_squared: float
    f_statistic: float
    f_p_value: float
    log_likelihood: float
    aic: float
    bic: float
    fit: LeastSquaresFit = field(repr=False)
    centres: Array = field(repr=False)
    spread: Array = field(repr=False)
    limits: dict[str, Any] | None = field(repr=False)
    encoding: Encoding | None = field(default=None, repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        unmarked = np.zeros_like(state["aliased"])
        super().__setstate__({"limits": None, "lacks_residuals": unmarked} | state)
        vars(self.fit)["encoding"] = self.encoding  # In format 1, only the summary had it.

    def intervals(
        self, X: ArrayLike, *, level: float | None = None, sample_weight: ArrayLike | None = None
    ) -> Intervals:
        """Predict new rows, with confidence and prediction intervals.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
            New rows, in memory. A frame's columns are matched by name.
        level : float, optional
            The coverage of the intervals. By default it is the summary's own.
        sample_weight : array-like of shape (n_rows,), optional
            The precision of each new observation, 1 by default. A larger one narrows the
            prediction interval.

        Returns
        -------
        Intervals
            The predictions, their standard errors, and both kinds of bounds.

        Examples
        --------
        >>> import fastreg
        >>> x, y = [1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]
        >>> summary = fastreg.ols(x, y).summary(x, y)
        >>> summary.intervals([[5]], level=0.9).prediction.round(2)
        array([[ 9.92, 11.78]])
        """
        require_same_rows(X=X, sample_weight=sample_weight)
        fit = self.fit
        query = fit._query(X, fit.n_features, fit._sparse)
        mean, design = fit._predict(query)[0], fit._design(query.X)
        centres, variance = np.asarray(self.centres, np.float64), np.empty(len(mean))
        if centres.shape != (2, p := shape_of(design)[1]):
            raise ValueError(f"Summary's centres have shape {centres.shape}, not (2, {p})")
        for span, rows in centred_chunks(design, centres):
            variance[span] = np.square(rows @ self.spread[:-1] + self.spread[-1]).sum(axis=1)
            if self.limits:
                functions = np.column_stack([rows, np.ones(len(rows))])
                causes = Limits(**self.limits).causes(functions, variance[span], centres.sum(0))
                variance[span][np.logical_or(*causes)] = np.nan
        for unseen in query.unseen:  # A new level may lie anywhere.
            variance[unseen.rows] = np.nan
        mean, variance = query.restored(mean), query.restored(variance)
        weights = as_weights(sample_weight, len(mean))
        with np.errstate(divide="ignore"):
            noise = self.residual_std**2 / (weights if len(weights) else 1.0)
        reach = _reach(self.df_residual, _as_level(self.level if level is None else level))
        sides = np.array([-reach, reach])
        bounds = (mean[:, None] + np.sqrt(v)[:, None] * sides for v in (variance, variance + noise))
        return Intervals(mean, np.sqrt(variance), *bounds)

    def _table(self) -> list[list[str]]:
        tail = 50 * (1 - self.level)
        rows = [["", "coef", "std err", "t", "p", f"{tail:.3g}%", f"{100 - tail:.4g}%"]]
        for j, name in enumerate(self.names):
            low, high = self.confidence_intervals[j]
            tests = [f"{self.t_values[j]:.2f}", f"{self.p_values[j]:.2g}"]
            cells = [f"{self.standard_errors[j]:.5g}", *tests, f"{low:.5g}", f"{high:.5g}"]
            if self.aliased[j]:
                cells = ["no residual" if self.lacks_residuals[j] else "aliased", *[""] * 4]
            rows.append([name, f"{self.coef[j]:.6g}", *cells])
        return rows

    def _notes(self) -> list[str]:
        return [
            f"{self.n_rows:,} rows, {self.cov_type} standard errors, "
            f"residual standard deviation {self.residual_std:.5g}",
            f"R² {self.r_squared:.4f}, adjusted {self.adjusted_r_squared:.4f}, "
            f"AIC {self.aic:.1f}, BIC {self.bic:.1f}",
            f"F({self.df_model}, {self.df_residual}) = {self.f_statistic:.5g}, "
            f"p = {self.f_p_value:.2g}",
            *([_NO_RESIDUAL_NOTE] if self.lacks_residuals.any() else []),
        ]

    def __str__(self) -> str:
        return "\n".join([as_text(self._table()), "", *self._notes()])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        head, *body = self._table()
        # The classes stop notebooks from reading a name between dollar signs as a formula.
        return (
            f'<table class="tex2jax_ignore mathjax_ignore"><thead>{line(head, "th")}</thead>'
            f"<tbody>{''.join(line(row, 'td') for row in body)}</tbody></table>"
            f"<p>{'<br>'.join(self._notes())}</p>"
        )


def _as_level(level: float) -> float:
    return options.number("level", level, 0.0, 1.0, above=True)


@functools.lru_cache
def _reach(freedom: int, level: float) -> float:
    """Half the interval of Student's t. It is slow to find, and many small fits share it."""
    return float(scipy.special.stdtrit(float(freedom), (1 + level) / 2))


def summarise_fit(
    fit: LeastSquaresFit,
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    cov_type: str,
    level: float,
) -> Summary:
    cov_type, level = options.choice("cov_type", cov_type, LEVERAGE_POWERS), _as_level(level)
    data = fit._training(X, y, sample_weight, fit.n_features, fit._sparse)[0]
    data, centred = data._replace(X=fit._design(data.X)), fit.fit_intercept
    p, (coefs, intercepts) = data.shape[1], fit._working()
    require_one_target(data.y, "summary")
    require_one_target(coefs.T, "summary")
    white = whiten(data, centred)
    count, freedom, size = white.n_rows, white.freedom, white.n_rows - white.freedom
    if freedom < 1:
        raise ValueError(f"summary needs more rows than coefficients: {count} rows fit {size}")
    found = infer(data, white, coefs[0], intercepts.item(), cov_type)
    require_fitted(white, found, coefs[0], is_iterated=fit.rank is None)
    (tss, df_model, f_statistic), rss = overall_test(data, white, found), found.rss

    order = np.arange(-int(centred), p)  # The intercept comes first.
    covariance, aliased, lacks_residuals = found.coefficients(fit._expansion(), order)
    coef, tests, bounds = np.empty(len(order)), np.empty((3, len(order))), np.empty((len(order), 2))
    coef[0], coef[-p:] = fit.intercept, fit.coef
    tabulate(coef, covariance, _reach(freedom, level), tests, bounds)
    r_squared = 1 - rss / tss if tss else math.nan
    log_weights = float(np.log(data.weights[data.weights > 0]).sum()) if len(data.weights) else 0.0
    log_variance = math.log(2 * math.pi * rss / count) if rss else -math.inf
    likelihood = (log_weights - count * (log_variance + 1)) / 2
    return Summary(
        names=with_intercept(fit.term_names)[not centred :],
        coef=coef,
        standard_errors=tests[0],
        t_values=tests[1],
        p_values=2 * scipy.special.stdtr(float(freedom), tests[2]),
        confidence_intervals=bounds,
        aliased=aliased,
        lacks_residuals=lacks_residuals,
        covariance=covariance,
        cov_type=cov_type,
        level=level,
        n_rows=count,
        df_model=df_model,
        df_residual=freedom,
        residual_std=math.sqrt(rss / freedom),
        r_squared=r_squared,
        adjusted_r_squared=1 - (1 - r_squared) * (freedom + df_model) / freedom,
        f_statistic=f_statistic,
        f_p_value=float(scipy.special.fdtrc(float(df_model), float(freedom), f_statistic)),
        log_likelihood=likelihood,
        aic=2 * size - 2 * likelihood,
        bic=math.log(count) * size - 2 * likelihood,
        fit=fit,
        centres=found.centres,
        spread=found.spread,
        limits=None if found.limits is None else found.limits._asdict(),
        encoding=fit.encoding,
    )
