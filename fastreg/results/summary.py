"""Inference for least squares: the summary of a fit, with its tests and intervals."""

import html
import math
from dataclasses import field
from typing import Any

import numpy as np
import scipy

from fastreg import options
from fastreg.algebra import columns
from fastreg.algebra.inference import LEVERAGE_POWERS, infer, whiten
from fastreg.inputs import Data, as_targets, as_weights, require_one_target
from fastreg.kernels.jit import Array
from fastreg.kernels.storage import shape_of
from fastreg.results.base import record


@record
class Intervals:
    """Predictions, with rows × (low, high) bounds for the mean and for a new observation."""

    mean: Array
    standard_errors: Array
    confidence: Array
    prediction: Array


@record
class Summary:
    """The coefficients' table and the statistics of the fit. Arrays follow `names`.

    An aliased column is constant or a combination of others, so the data cannot test it and its
    statistics are NaN. Tests and intervals use Student's t.
    """

    names: list[str]
    coef: Array
    standard_errors: Array
    t_values: Array
    p_values: Array
    confidence_intervals: Array
    aliased: Array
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
    encoding: Any = field(default=None, repr=False)

    def intervals(
        self, X: Any, *, level: float | None = None, sample_weight: Any = None
    ) -> Intervals:
        """Confidence and prediction intervals for new rows, whose weights default to 1."""
        X = X if self.encoding is None else self.encoding.transform(X)
        mean, design = self.fit.predict(X), self.fit._design(X)
        variance = np.empty(len(mean))
        for span, rows in columns.centred_chunks(design, self.centres):
            variance[span] = np.square(rows @ self.spread[:-1] + self.spread[-1]).sum(axis=1)
        weights = as_weights(sample_weight, len(mean))
        with np.errstate(divide="ignore"):
            noise = self.residual_std**2 / (weights if len(weights) else 1.0)
        sides = _sides(self.df_residual, self.level if level is None else level)
        bounds = (mean[:, None] + np.sqrt(v)[:, None] * sides for v in (variance, variance + noise))
        return Intervals(mean, np.sqrt(variance), *bounds)

    def _table(self) -> list[list[str]]:
        tail = 50 * (1 - self.level)
        rows = [["", "coef", "std err", "t", "p", f"{tail:.3g}%", f"{100 - tail:.4g}%"]]
        for j, name in enumerate(self.names):
            low, high = self.confidence_intervals[j]
            tests = [f"{self.t_values[j]:.2f}", f"{self.p_values[j]:.2g}"]
            cells = [f"{self.standard_errors[j]:.5g}", *tests, f"{low:.5g}", f"{high:.5g}"]
            rows.append(
                [
                    name,
                    f"{self.coef[j]:.6g}",
                    *(["aliased", *[""] * 4] if self.aliased[j] else cells),
                ]
            )
        return rows

    def _notes(self) -> list[str]:
        return [
            f"{self.n_rows:,} rows, {self.cov_type} standard errors, "
            f"residual standard deviation {self.residual_std:.5g}",
            f"R² {self.r_squared:.4f}, adjusted {self.adjusted_r_squared:.4f}, "
            f"AIC {self.aic:.1f}, BIC {self.bic:.1f}",
            f"F({self.df_model}, {self.df_residual}) = {self.f_statistic:.5g}, "
            f"p = {self.f_p_value:.2g}",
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


def _sides(freedom: int, level: float) -> Array:
    level = options.number("level", level, 0.0, 1.0, above=True)
    reach = scipy.special.stdtrit(float(freedom), (1 + level) / 2)
    return np.array([-reach, reach])


def summarise_fit(
    fit: Any, X: Any, y: Any, sample_weight: Any, cov_type: str, level: float
) -> Summary:
    cov_type = options.choice("cov_type", cov_type, LEVERAGE_POWERS)
    design, centred, (coefs, intercepts) = fit._design(X), fit.fit_intercept, fit._working()
    n, p = shape_of(design)
    data = Data(design, as_targets(y, n), as_weights(sample_weight, n), fit.feature_names)
    require_one_target(data.y, "summary")
    require_one_target(coefs.T, "summary")
    expansion = fit._expansion()
    white = whiten(data, centred, None if expansion is None else expansion[:p, :p])
    found = infer(data, white, (coefs[0], intercepts.item()), centred, cov_type)
    (count, freedom, rss, tss, centres, spread, wald), rank = found, len(white.coordinates)

    raw = found.coefficient_spread()
    raw = raw if expansion is None else expansion @ raw
    raw = np.concatenate((raw[p : p + centred], raw[:p]))  # The intercept comes first.
    coef, aliased = np.empty(len(raw)), np.zeros(len(raw), bool)
    coef[0], coef[-p:], aliased[-p:] = fit.intercept, fit.coef, white.aliased
    covariance = raw.dot(raw.T)
    errors = np.sqrt(covariance.diagonal())
    errors[aliased] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        t_values = coef / errors
    f_statistic, r_squared = wald / rank if rank else math.nan, 1 - rss / tss if tss else math.nan
    log_weights = float(np.log(data.weights[data.weights > 0]).sum()) if len(data.weights) else 0.0
    log_variance = math.log(2 * math.pi * rss / count) if rss else -math.inf
    likelihood = (log_weights - count * (log_variance + 1)) / 2
    return Summary(
        names=["intercept", *fit.term_names][not centred :],
        coef=coef,
        standard_errors=errors,
        t_values=t_values,
        p_values=2 * scipy.special.stdtr(float(freedom), -np.abs(t_values)),
        confidence_intervals=coef[:, None] + errors[:, None] * _sides(freedom, level),
        aliased=aliased,
        covariance=covariance,
        cov_type=cov_type,
        level=level,
        n_rows=count,
        df_model=rank,
        df_residual=freedom,
        residual_std=math.sqrt(rss / freedom),
        r_squared=r_squared,
        adjusted_r_squared=1 - (1 - r_squared) * (count - centred) / freedom,
        f_statistic=f_statistic,
        f_p_value=float(scipy.special.fdtrc(float(rank), float(freedom), f_statistic)),
        log_likelihood=likelihood,
        aic=2 * (rank + centred) - 2 * likelihood,
        bic=math.log(count) * (rank + centred) - 2 * likelihood,
        fit=fit,
        centres=centres,
        spread=spread,
    )
