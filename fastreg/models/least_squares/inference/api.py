"""What a fit's `summary` and `influence` do."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.records import per_target
from fastreg.core.reports import column_labels
from fastreg.core.room import has_dense_room
from fastreg.data.arrays import is_lazy
from fastreg.data.labels import row_labels
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference.absorbed import Absorbed
from fastreg.models.least_squares.inference.covariance import squared_lengths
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
            f"the covariance of {p:,} terms would take {p * p / 2**27:.1f} GiB, which is out of "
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
    white, (tss, constant) = lines.white, Baseline.of(rows, lines.white)
    count, freedom, noise = white.n_rows, white.freedom, lines.rss / white.freedom
    fields, walds = estimate(fit, rows, lines, noise, level, constant)
    explained, df_model = squared_lengths(white.coordinates), fields["df_model"]
    if constant is not None:
        explained = (tss - lines.rss).clip(0.0)
        tss = (lines.rss + explained) * (tss > 0)  # Rounding must not take R² below zero.
    with np.errstate(divide="ignore", invalid="ignore"):
        varies = np.where(tss > 0, 1.0, np.nan)
        f_statistic = (
            (explained / noise if walds is None else walds) * varies / (df_model or np.nan)
        )
        unexplained, within, df_total = lines.rss / tss * varies, None, freedom + df_model
        if isinstance(rows, Absorbed):
            within, df_total = per_target(1 - unexplained), count - 1
            unexplained = lines.rss / np.where(
                (overall := rows.overall_squares()) > 0, overall, np.nan
            )
        deviance = count * (np.log(2 * math.pi / count * lines.rss) + 1) - rows.log_weights()
    unexplained, deviance = per_target(unexplained), per_target(deviance)
    return Summary(
        **fields,
        residual_std=per_target(np.sqrt(noise)),
        r_squared=1 - unexplained,
        adjusted_r_squared=1 - unexplained * (df_total / freedom),
        within_r_squared=within,
        f_statistic=per_target(f_statistic),
        log_likelihood=-deviance / 2,
        aic=deviance + 2 * (count - freedom),
        bic=deviance + math.log(count) * (count - freedom),
        encoding=fit.encoding,
    )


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
