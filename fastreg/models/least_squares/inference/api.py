"""What a fit's `summary` and `influence` do."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.records import PerTarget
from fastreg.core.reports import column_labels
from fastreg.core.room import has_dense_room
from fastreg.data.arrays import is_lazy
from fastreg.data.labels import row_labels
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference.absorbed import Absorbed
from fastreg.models.least_squares.inference.estimates import as_level
from fastreg.models.least_squares.inference.estimation import (
    Baseline,
    Lines,
    estimate,
    lines_of,
    require_fitted,
)
from fastreg.models.least_squares.inference.influence import Influence, measures
from fastreg.models.least_squares.inference.rows import Errors, InMemory, Rows
from fastreg.models.least_squares.inference.summary import Summary
from fastreg.models.least_squares.levels.absorb import Within

if TYPE_CHECKING:
    from fastreg.models.least_squares.records import LeastSquaresFit


def _in_memory(
    fit: LeastSquaresFit, X: Any, y: Any, sample_weight: Any, errors: Errors
) -> tuple[InMemory, Array | None]:
    """The rows, and which of the user's they are if some had gaps."""
    if fit.absorbed:
        within = Within(fit, X, y, sample_weight)
        return Absorbed(within, errors, X, y), within.kept
    data, kept = fit._training(X, y, sample_weight, fit.n_features, fit._sparse)
    data = data._replace(X=fit._design(data.X))
    if not has_dense_room(data.X, p := data.shape[1], p):
        raise ValueError(
            f"a {p:,} × {p:,} covariance would take {p * p / 2**27:.1f} GiB, which is out of "
            "proportion to X. Fit the columns that have many levels as fixed effects, with absorb="
        )
    return InMemory.of(data, kept, errors, X, y), kept


def _checked_lines(fit: LeastSquaresFit, rows: Rows, caller: str) -> Lines:
    coefs, intercepts = fit._working()
    if fit.absorbed:
        lines = lines_of(rows, False, coefs, np.zeros(len(coefs)))
    else:
        lines = lines_of(rows, fit.fit_intercept, coefs, intercepts)
    require_fitted(lines, fit.rank is None or bool(fit.absorbed), caller)
    return lines


def _require_unconstrained(fit: LeastSquaresFit, caller: str) -> None:
    if not fit.is_unconstrained:
        raise ValueError(f"{caller} needs a fit without a penalty and with positive=False")


@np.errstate(divide="ignore", invalid="ignore")
def _statistics(
    rows: Rows, lines: Lines, baseline: Baseline, walds: Array | None, df_model: int
) -> dict[str, PerTarget]:
    """Of the whole fit. For one target they are worked out on scalars, which is far quicker."""
    white, own = lines.white, 0 if len(lines.rss) == 1 else slice(None)
    count, freedom, rss, tss = white.n_rows, white.freedom, lines.rss[own], baseline.tss[own]
    varies, noise = tss / tss, rss / freedom  # The first is NaN if y is constant.
    if baseline.constant is None:
        explained = lines.explained[own]
    else:
        explained = np.maximum(tss - rss, 0.0)
        tss = rss + explained  # Rounding must not take R² below zero.
    wald = explained / noise if walds is None else walds[own]
    found = {"f_statistic": wald * varies / (df_model or math.nan), "residual_std": noise**0.5}
    unexplained, df_total = rss / tss * varies, freedom + df_model
    if isinstance(rows, Absorbed):
        found["within_r_squared"], tss = 1 - unexplained, rows.overall_squares()[own]
        unexplained, df_total = rss / tss * (tss / tss), count - 1
    deviance = count * np.log(2 * math.pi * math.e / count * rss) - rows.log_weights()
    found["r_squared"] = 1 - unexplained
    found["adjusted_r_squared"] = 1 - unexplained * (df_total / freedom)
    found["log_likelihood"] = -0.5 * deviance
    found["aic"] = deviance + 2 * (count - freedom)
    found["bic"] = deviance + math.log(count) * (count - freedom)
    return found if own else {name: float(value) for name, value in found.items()}


def summarise(
    fit: LeastSquaresFit, X: Any, y: Any, sample_weight: Any, errors: Errors, level: float
) -> Summary:
    _require_unconstrained(fit, "summary")
    level = as_level(level)
    if is_lazy(X) and not fit.absorbed:
        from fastreg.models.least_squares.inference.chunks import InChunks

        rows: Rows = InChunks(fit, X, y, sample_weight, errors)
    else:
        rows = _in_memory(fit, X, y, sample_weight, errors)[0]
    lines = _checked_lines(fit, rows, "summary")
    baseline, noise = Baseline.of(rows, lines.white), lines.rss / lines.white.freedom
    fields, walds = estimate(fit, rows, lines, noise, level, baseline.constant)
    statistics = _statistics(rows, lines, baseline, walds, fields["df_model"])
    return Summary(**fields, **statistics, encoding=fit.encoding)


def measure_influence(fit: LeastSquaresFit, X: Any, y: Any, sample_weight: Any) -> Influence:
    _require_unconstrained(fit, "influence")
    rows, kept = _in_memory(fit, X, y, sample_weight, Errors())
    lines, labels = _checked_lines(fit, rows, "influence"), row_labels(X)
    leverage, studentized, cooks = measures(
        rows, lines, kept, len(rows.data.y if kept is None else y)
    )
    targets = column_labels(fit.target_names, len(lines.rss), "y") if cooks.ndim > 1 else None
    labels = None if labels is None else labels.to_numpy(copy=True)
    return Influence(leverage, studentized, cooks, labels, targets)
