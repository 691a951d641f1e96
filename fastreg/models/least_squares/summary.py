"""Inference for least squares: the summary of a fit, with its tests and intervals."""

import functools
import html
import math
from dataclasses import field
from typing import Any

import numpy as np
import scipy

from fastreg.core.columns import centred_chunks
from fastreg.data import options
from fastreg.data.arrays import Data, as_targets, as_weights, require_one_target
from fastreg.data.designs import shape_of
from fastreg.data.labels import require_same_rows
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.covariance import (
    LEVERAGE_POWERS,
    Limits,
    infer,
    overall_test,
    require_fitted,
    whiten,
)
from fastreg.models.least_squares.kernels.covariance import tabulate
from fastreg.public import Record, record

_NO_RESIDUAL_NOTE = (
    "no residual: this rests on rows that are fitted exactly, so has no robust error"
)


@record
class Intervals(Record):
    """Predictions, with rows × (low, high) bounds for the mean and for a new observation.

    A row's error and bounds are NaN if they cannot be estimated, as for a `Summary`'s terms.
    """

    mean: Array
    standard_errors: Array
    confidence: Array
    prediction: Array


@record
class Summary(Record):
    """The coefficients' table and the statistics of the fit. Arrays follow `names`.

    `aliased` marks the terms, the intercept included, whose errors cannot be estimated. Their
    statistics and covariances are NaN. Such a term is constant or a combination of others; or,
    for a robust covariance, it `lacks_residuals`: it rests on rows that are fitted exactly, as a
    level seen once is. Tests and intervals use Student's t. A constant that is among the columns,
    or is a combination of them, counts as an intercept for R² and F.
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
    # For `intervals`: the variance of a prediction is ‖[row - centres, 1]·spread‖².
    fit: Any = field(repr=False)
    centres: Array = field(repr=False)
    spread: Array = field(repr=False)
    limits: dict[str, Any] | None = field(repr=False)  # The fields of any `Limits`.
    encoding: Any = field(default=None, repr=False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        unmarked = np.zeros_like(state["aliased"])
        vars(self).update({"limits": None, "lacks_residuals": unmarked} | state)

    def intervals(
        self, X: Any, *, level: float | None = None, sample_weight: Any = None
    ) -> Intervals:
        """Confidence and prediction intervals for new rows, whose weights default to 1."""
        require_same_rows(X=X, sample_weight=sample_weight)
        X = X if self.encoding is None else self.encoding.transform(X)
        mean, design = self.fit.predict(X), self.fit._design(X)
        centres, variance = np.asarray(self.centres, np.float64), np.empty(len(mean))
        if centres.shape != (2, p := shape_of(design)[1]):
            raise ValueError(f"Summary's centres have shape {centres.shape}, not (2, {p})")
        for span, rows in centred_chunks(design, centres):
            variance[span] = np.square(rows @ self.spread[:-1] + self.spread[-1]).sum(axis=1)
            if self.limits:
                functions = np.column_stack([rows, np.ones(len(rows))])
                causes = Limits(**self.limits).causes(functions, variance[span], centres.sum(0))
                variance[span][np.logical_or(*causes)] = np.nan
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
        rows = self._table()
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip()
            for row in rows
        ]
        return "\n".join([*lines, "", *self._notes()])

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
    fit: Any, X: Any, y: Any, sample_weight: Any, cov_type: str, level: float
) -> Summary:
    cov_type, level = options.choice("cov_type", cov_type, LEVERAGE_POWERS), _as_level(level)
    if type(y) is not np.ndarray or sample_weight is not None:
        require_same_rows(X=X, y=y, sample_weight=sample_weight)
    design, centred, (coefs, intercepts) = fit._design(X), fit.fit_intercept, fit._working()
    n, p = shape_of(design)
    data = Data(design, as_targets(y, n), as_weights(sample_weight, n), fit.feature_names)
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
        names=["intercept", *fit.term_names][not centred :],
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
    )
