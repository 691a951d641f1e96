"""The summary of a least-squares fit, and its intervals for new rows."""

from __future__ import annotations

import functools
from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastreg.core.columns import centred_chunks
from fastreg.core.records import PerTarget, per_target
from fastreg.core.reports import long_frame
from fastreg.data.arrays import as_weights
from fastreg.data.designs import Design, shape_of
from fastreg.data.labels import require_same_rows
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference.estimates import Estimates, as_level, reach
from fastreg.models.least_squares.inference.wald import f_tail
from fastreg.public import Record, record

if TYPE_CHECKING:
    from fastreg.data.encoding import Encoding
    from fastreg.models.least_squares.records import LeastSquaresFit


@record
class Intervals(Record):
    """Predictions for new rows, with their uncertainty, from ``Summary.intervals``.

    A row that the fitted data cannot determine has a mean, but NaN for its error and bounds. With
    several targets, each array has an axis of them after that of the rows.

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
    targets : list of str or None
        The names of the targets, if there are several.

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
    targets: list[str] | None = field(default=None, repr=False)

    @documented()
    def to_frame(self, backend: str = "pandas") -> Any:
        """Give the predictions and their bounds as a data frame, in the order of the rows.

        Parameters
        ----------
        {backend}

        Returns
        -------
        data frame
            The columns ``mean``, ``standard_error``, ``confidence_low``, ``confidence_high``,
            ``prediction_low`` and ``prediction_high``. With several targets, the columns ``row``
            and ``target`` come first.

        Examples
        --------
        >>> import fastreg
        >>> x, y = [1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]
        >>> frame = fastreg.ols(x, y).summary(x, y).intervals([[5]]).to_frame()
        >>> frame[["mean", "prediction_low", "prediction_high"]].round(2)
            mean  prediction_low  prediction_high
        0  10.85            9.47            12.23
        """
        values = {"mean": self.mean, "standard_error": self.standard_errors}
        for name, bounds in ("confidence", self.confidence), ("prediction", self.prediction):
            values |= {f"{name}_low": bounds[..., 0], f"{name}_high": bounds[..., 1]}
        axes = {"row": np.arange(len(self.mean)), "target": self.targets} if self.targets else {}
        return long_frame(axes, values, backend)


@documented(Estimates)
@record
class Summary(Estimates):
    """The table of a least-squares fit's coefficients, and the statistics of the whole fit.

    Tests and intervals use Student's t, whatever the covariance. A constant that is among the
    columns, or is a combination of them, counts as an intercept for R² and F.

    With several targets, the arrays of terms have an axis of targets first, and each statistic from
    ``residual_std`` to ``bic`` is an array with a value for each target.

    Attributes
    ----------
    {names, coef, standard_errors, t_values, p_values, confidence_intervals, covariance}
    {aliased, lacks_residuals, not_positive, cov_type, n_clusters, max_lags, level}
    {n_rows, df_model, df_residual, df_tests}
    residual_std : float
        The estimated standard deviation of the noise, for a row of weight 1.
    r_squared : float
        The share of y's variation that the fit explains. Without an intercept, the variation is
        measured about zero.
    adjusted_r_squared : float
        R², adjusted for the number of terms.
    within_r_squared : float or None
        With fixed effects, the share that the other terms explain of what those leave.
    f_statistic : float
        The test that every coefficient but the intercept and any fixed effects is zero. It is NaN
        if y is constant, if a robust covariance is singular, or if under one a row has leverage 1.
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
    {centres, spread, limits, scales, by_target, encoding}

    Examples
    --------
    >>> import fastreg
    >>> x, y = [1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]
    >>> summary = fastreg.ols(x, y).summary(x, y)
    >>> summary.p_values.round(3), round(summary.r_squared, 3)
    (array([0.043, 0.002]), 0.996)
    """

    fit: LeastSquaresFit = field(repr=False)
    residual_std: PerTarget
    r_squared: PerTarget
    adjusted_r_squared: PerTarget
    f_statistic: PerTarget
    log_likelihood: PerTarget
    aic: PerTarget
    bic: PerTarget
    within_r_squared: PerTarget | None = None
    encoding: Encoding | None = field(default=None, repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        marks = dict.fromkeys(("lacks_residuals", "not_positive"), np.zeros_like(state["aliased"]))
        super().__setstate__({"limits": None, "df_tests": state["df_residual"]} | marks | state)
        vars(self.fit)["encoding"] = self.encoding  # In format 1, only the summary had it.

    @functools.cached_property
    def f_p_value(self) -> PerTarget:
        """The p-value of ``f_statistic``."""
        return per_target(f_tail(np.atleast_1d(self.f_statistic), self.df_model, self.df_tests))

    def _variances(self, design: Design) -> Array:
        """Of the predictions, as rows × targets."""
        centres, (n, p) = np.asarray(self.centres, np.float64), shape_of(design)
        if centres.shape != (2, p):
            raise ValueError(f"Summary's centres have shape {centres.shape}, not (2, {p})")
        covariances, found = self._covariances(), np.empty((n, np.size(self.residual_std)))
        for span, rows in centred_chunks(design, centres):
            functions = np.column_stack([rows, np.ones(len(rows))])
            parts = [np.outer(own.variances(functions).values, s * s) for own, s in covariances]
            found[span] = np.hstack(parts)
        return found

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
        if (fit := self.fit).absorbed:
            raise ValueError(
                "intervals need the errors of the fixed effects, which absorb leaves out: fit "
                "those columns as categories instead"
            )
        query = fit._query(X, fit.n_features, fit._sparse)
        mean, variance = fit._predict(query).T, self._variances(fit._design(query.X))
        for unseen in query.unseen:  # A new level may lie anywhere.
            variance[unseen.rows] = np.nan
        mean, variance = query.restored(mean), query.restored(variance)
        weights = as_weights(sample_weight, len(mean))
        with np.errstate(divide="ignore"):
            noise = np.square(self.residual_std) / (weights[:, None] if len(weights) else 1.0)
        errors = np.sqrt([variance, variance + noise])
        if (targets := self._targets()) is None:
            mean, errors = mean[:, 0], errors[..., 0]
        half = reach(self.df_tests, as_level(self.level if level is None else level))
        confidence, prediction = mean[..., None] + errors[..., None] * np.array([-half, half])
        return Intervals(mean, errors[0], confidence, prediction, targets)

    def _notes(self, at: tuple[int, ...]) -> list[str]:
        def own(name: str) -> float:
            return np.asarray(getattr(self, name))[at]

        absorbed = ", ".join(map(str, self.fit.absorbed))
        within = f"within {own('within_r_squared'):.4f}, " if absorbed else ""
        return [
            f"{self._errors_note()}, residual standard deviation {own('residual_std'):.5g}",
            *([f"fixed effects: {absorbed}"] if absorbed else []),
            f"R² {own('r_squared'):.4f}, adjusted {own('adjusted_r_squared'):.4f}, {within}"
            f"AIC {own('aic'):.1f}, BIC {own('bic'):.1f}",
            f"F({self.df_model}, {self.df_tests}) = {own('f_statistic'):.5g}, "
            f"p = {own('f_p_value'):.2g}",
            *super()._notes(at),
        ]
