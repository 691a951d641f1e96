"""Inference for least squares: the summary record, and how it is computed."""

import html
import math
from dataclasses import field
from typing import Any

import numpy as np
import scipy.linalg

from fastreg import options
from fastreg.algebra import columns, factors
from fastreg.inputs import Data, as_targets, as_weights, require_one_target
from fastreg.kernels.jit import Array
from fastreg.kernels.moments import TOTALS, WEIGHT
from fastreg.kernels.storage import shape_of
from fastreg.results.base import record

_LEVERAGE_POWERS = {"classical": 0, "HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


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
    from scipy.special import stdtrit

    level = options.number("level", level, 0.0, 1.0, above=True)
    return stdtrit(freedom, (1 + level) / 2) * np.array([-1.0, 1.0])


def _robust_root(data: Data, centres: Array, whitening: Array, squares: Array, power: int) -> Array:
    """A root of the sandwich's filling, in whitened coordinates. `squares` is weight·residual²."""
    filling = np.zeros((whitening.shape[1],) * 2)
    for span, rows in columns.centred_chunks(data.X, centres):
        scores = whitening[:-1].T @ rows.T + whitening[-1][:, None]
        weights = data.weights[span] if len(data.weights) else 1.0
        freedom = 1 - weights * np.einsum("ji,ji->i", scores, scores)
        # A row that fixes a coefficient by itself has no residual to tell of.
        inflation = np.where(freedom > 1e-10, freedom, np.inf) ** -power
        scores *= np.sqrt(weights * squares[span] * inflation)
        filling += scores @ scores.T
    values, vectors = np.linalg.eigh(filling)
    return vectors * np.sqrt(values.clip(0.0))


def summarise_fit(
    fit: Any, X: Any, y: Any, sample_weight: Any, cov_type: str, level: float
) -> Summary:
    from scipy.special import fdtrc, stdtr

    cov_type = options.choice("cov_type", cov_type, _LEVERAGE_POWERS)
    design, centred = fit._design(X), fit.fit_intercept
    n, p = shape_of(design)
    data = Data(design, as_targets(y, n), as_weights(sample_weight, n), fit.feature_names)
    require_one_target(data.y, "summary")
    require_one_target(fit._working()[0].T, "summary")
    expansion = fit._expansion()
    if p > n:
        problem = factors.reduce_wide(data, centred)
    else:
        problem = factors.reduce_moments(factors.factor_data(data, centred))
    system = factors.independent(problem, centred, None if expansion is None else expansion[:p, :p])
    rank, centres = system.rank, problem.header[:TOTALS, :p]
    weights = data.weights if len(data.weights) else 1.0
    count = int(np.count_nonzero(weights)) if len(data.weights) else n
    freedom = count - rank - centred
    if freedom < 1:
        raise ValueError(
            f"summary needs more rows than coefficients: {count} rows fit {rank + centred}"
        )
    sides = _sides(freedom, level)

    squares = weights * np.square(data.y[:, 0] - columns.predict(design, *fit._working())[0])
    rss, explained = float(squares.sum()), float(np.square(system.targets).sum())
    tss = float((weights * np.square(columns.centre_targets(data, centred)[1][:, 0])).sum())
    # Each prediction carries the rounding of an intercept that may dwarf it.
    rounding = 1e-28 * problem.header[TOTALS, WEIGHT] * fit._working()[1][0] ** 2
    if abs(tss - explained - rss) > 1e-5 * tss + rounding + math.sqrt(rounding * rss):
        raise ValueError("summary needs the X, y and sample_weight that this model was fitted to")

    # [row - centres, 1]·whitening has orthonormal columns under the weights.
    whitening = np.zeros((p + 1, rank + 1))
    whitening[:p, :rank] = scipy.linalg.solve_triangular(system.upper, system.basis.T, trans="T").T
    whitening[p, rank] = centred / math.sqrt(problem.header[TOTALS, WEIGHT])
    root = math.sqrt(rss / freedom) * np.eye(rank + 1)
    if cov_type != "classical":
        root = _robust_root(data, centres, whitening, squares, _LEVERAGE_POWERS[cov_type])
        root *= math.sqrt(count / freedom) if cov_type == "HC1" else 1.0
    spread = whitening @ root
    raw = np.vstack([spread[:p], spread[p] - problem.means[:p] @ spread[:p]])
    shown = np.append(p, np.arange(p))[not centred :]  # The intercept comes first.
    raw = (raw if expansion is None else expansion @ raw)[shown]
    coef, aliased = (
        np.append(fit.coef, fit.intercept)[shown],
        np.append(system.aliased, False)[shown],
    )
    errors = np.where(aliased, np.nan, np.linalg.norm(raw, axis=1))
    log_weights = np.log(data.weights[data.weights > 0]).sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        t_values = coef / errors
        wald = np.square(np.linalg.lstsq(root[:rank], system.targets)[0]).sum() if rss else np.inf
        f_statistic = float(np.divide(wald, rank))
        r_squared = float(1 - np.divide(rss, tss))
        likelihood = float(log_weights - count * (np.log(2 * np.pi * rss / count) + 1)) / 2
    return Summary(
        names=["intercept", *fit.term_names][not centred :],
        coef=coef,
        standard_errors=errors,
        t_values=t_values,
        p_values=2 * stdtr(freedom, -np.abs(t_values)),
        confidence_intervals=coef[:, None] + errors[:, None] * sides,
        aliased=aliased,
        covariance=raw @ raw.T,
        cov_type=cov_type,
        level=level,
        n_rows=count,
        df_model=rank,
        df_residual=freedom,
        residual_std=math.sqrt(rss / freedom),
        r_squared=r_squared,
        adjusted_r_squared=1 - (1 - r_squared) * (count - centred) / freedom,
        f_statistic=f_statistic,
        f_p_value=float(fdtrc(rank, freedom, f_statistic)),
        log_likelihood=likelihood,
        aic=2 * (rank + centred) - 2 * likelihood,
        bic=math.log(count) * (rank + centred) - 2 * likelihood,
        fit=fit,
        centres=centres.copy(),
        spread=spread,
    )
