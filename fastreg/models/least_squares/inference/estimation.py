"""From a fit and its rows to the errors of its coefficients."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.columns import predict, weighted_squares
from fastreg.core.kernels.normal import EPS, ONE_PASS
from fastreg.core.moments import CrossProducts
from fastreg.core.records import Fit, per_target
from fastreg.core.reports import with_intercept
from fastreg.core.scores import contrast_products
from fastreg.data.arrays import Data
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference.covariance import (
    Covariance,
    Filling,
    Variances,
    squared_lengths,
    term_functions,
)
from fastreg.models.least_squares.inference.rows import InMemory, Rows
from fastreg.models.least_squares.inference.scores import Line
from fastreg.models.least_squares.inference.whitening import Whitening, each_times

_MOST_RSS_ERROR = 1e-10  # Relative. If the moments would lose more, the rows give the RSS.
_FEW_ELEMENTS = 200_000  # Up to here, they do so anyway for one target.
_BATCH = 24  # Targets in one pass.
_MOST_KEPT = 2**22  # Numbers, in the robust covariances of many targets.
_MOST_MISFIT = 1e-3  # In standard errors, between a fit and the fit to the data given for it.
# The error of the solvers' predictions, relative to the terms that they sum.
_DIRECT_ERROR, _ITERATED_ERROR = 1e-12, 1e-9


class Lines(NamedTuple):
    """A `Line` for each target."""

    white: Whitening
    coefs: Array
    offsets: Array
    rss: Array
    misfits: Array

    def line(self, target: int) -> Line:
        numbers = (values.item(target) for values in (self.offsets, self.rss, self.misfits))
        return Line(self.white.select(np.array([target])), target, self.coefs[target], *numbers)


def _residual_sums(white: Whitening, coefs: Array, targets: Array, data: Data) -> Array:
    """For each of the targets: the centred residuals' products with X, and then their squares."""
    header, contrasts = white.select(targets).header, np.hstack([-coefs, np.eye(len(coefs))])
    data = data._replace(y=data.y[:, targets]) if len(targets) < data.y.shape[1] else data
    moments = CrossProducts(header, white.p, len(targets))
    return np.column_stack(contrast_products(data, moments, contrasts))


def lines_of(rows: Rows, centred: bool, coefs: Array, intercepts: Array) -> Lines:
    """Whiten the rows, and find the residual sums of squares of these fits to them."""
    white = rows.whiten(centred)
    p, k = white.p, len(white.coordinates)
    if coefs.shape != (k, p):
        raise ValueError(
            f"X has {p} columns and y has {k} target(s), but the fit has {coefs.shape[1]} and "
            f"{len(coefs)}"
        )
    near, far = white.header[:2, p : p + k] - each_times(coefs, white.centres.T).T
    offsets, tss = intercepts - (near + far), white.squares[p:]
    if k == 1 and white.n_rows * p <= _FEW_ELEMENTS:
        rss, misfits, unsure = np.empty(1), np.empty(1), np.zeros(1, int)
    else:
        misfits = squared_lengths(white.coordinates - each_times(coefs, white.inverse))
        rss = tss - squared_lengths(white.coordinates) + misfits
        unsure = np.flatnonzero(rss * _MOST_RSS_ERROR < white.rounding * tss)
    for start in range(0, len(unsure), _BATCH):
        some = unsure[start : start + _BATCH]
        sums = rows.total(functools.partial(_residual_sums, white, coefs[some], some))
        rss[some], misfits[some] = sums[:, p], squared_lengths(sums[:, :p] @ white.matrix[:p])
    biases = white.weight * np.square(offsets)
    return Lines(white, coefs, offsets, rss + biases, misfits + biases)


def classical_errors(data: Data, centred: bool, fit: Array) -> Array:
    """The standard errors of one fit, whose intercept is last. NaN where there can be none."""
    lines = lines_of(InMemory(data), centred, fit[None, :-1], fit[-1:])
    if (white := lines.white).freedom < 1:
        return np.full(len(fit), np.nan)
    covariance = Covariance.classical(white, math.sqrt(lines.rss.item() / white.freedom))
    variances = covariance.variances(term_functions(covariance.means, None, True)).values
    return np.sqrt(np.roll(variances, -1))


def require_fitted(lines: Lines, is_iterated: bool, caller: str) -> None:
    """Refuse data whose own fit is not this one, judged by the noise and not by y's spread."""
    white, rss = lines.white, lines.rss
    if white.freedom < 1:
        count, size = white.n_rows, white.n_rows - white.freedom
        raise ValueError(f"{caller} needs more rows than coefficients: {count} rows fit {size}")
    if (lines.misfits <= _MOST_MISFIT**2 / white.freedom * rss).all() and rss.max() < math.inf:
        return
    sizes, p, norms = np.abs(lines.coefs), white.p, np.sqrt(white.squares)
    means = np.abs(white.header[:2, : len(norms)].sum(axis=0))
    # The rounding in a dependency moves the whole fit, as a coarser solver would.
    error = math.inf if is_iterated else 0.0 if white.null is None else white.rounding
    allowed = min(max(error, _DIRECT_ERROR), _ITERATED_ERROR) * (sizes @ norms[:p] + norms[p:])
    allowed += 4 * EPS * math.sqrt(white.weight) * (sizes @ means[:p] + means[p:])
    allowed += (_MOST_MISFIT / math.sqrt(white.freedom) + white.rounding) * np.sqrt(rss)
    if not ((np.sqrt(lines.misfits) <= allowed).all() and allowed.max() < math.inf):
        raise ValueError(f"{caller} needs the X, y and sample_weight that this model was fitted to")


def _misses_of_one(slopes: Array, data: Data) -> Array:
    misses = predict(data.X, slopes[None], np.array([-1.0]))[0]
    return np.array(weighted_squares(misses, data.weights))


class Baseline(NamedTuple):
    """What R² and F compare a fit with: a constant, or zero if it cannot fit a constant."""

    tss: Array
    constant: Array | None = None  # The unit coordinates of ones, if the columns make them up.

    @classmethod
    def of(cls, rows: Rows, white: Whitening) -> "Baseline":
        plain = cls(white.squares[white.p :])
        if white.centred or rows.n_absorbed:
            return plain
        (means, tss), weight, slopes = rows.about_means(), white.weight, white.matrix[:-1, :-1]
        ones, doubt = weight * means.dot(slopes), min(max(white.rounding, EPS * ONE_PASS), 1e-4)
        if not (length := float(ones.dot(ones))) > weight * (1 - 1e3 * doubt):
            return plain
        # The length loses half the digits of the distance, so the rows have the last word.
        misses = rows.total(functools.partial(_misses_of_one, slopes.dot(ones)))
        is_plain = misses < weight * (EPS * ONE_PASS) ** 2
        # If rounding leaves a doubt: a constant is among the columns just if centring costs a rank.
        if is_plain or rows.whiten(True).coordinates.shape[1] < len(ones):
            return cls(tss, ones / math.sqrt(length))
        return plain


class Robust(NamedTuple):
    covariance: Covariance
    wald: float  # Of the fit against its `Baseline`.
    n_clusters: tuple[int, ...]


def _robust(rows: Rows, line: Line, constant: Array | None) -> Robust:
    white, (products, lone, n_clusters, twice) = line.white, rows.filling(line)
    if n_clusters:  # Stata's factor, with that for the number of clusters in the filling.
        products.packed *= (factor := (white.n_rows - 1) / (white.freedom + rows.n_nested))
        twice = None if twice is None else twice * factor
    elif rows.errors.cov_type == "HC1":
        products.packed *= white.n_rows / white.freedom
    # The scores of a cluster can cancel, which leaves only the error of the fit.
    least = 64 * EPS * line.rss / white.n_rows + 4 * line.misfit if n_clusters else 0.0
    filling, wald = Filling.of(products, white, least, twice), math.nan
    if not lone.size and white.coordinates.size > (constant is not None):
        wald = filling.wald(white.coordinates[0], constant) if line.rss else math.inf
    return Robust(Covariance.robust(white, filling, lone), wald, n_clusters)


def _stored(covariance: Covariance) -> dict[str, Any]:
    limits = covariance.limits
    return {"spread": covariance.spread, "limits": None if limits is None else limits._asdict()}


class Estimation(NamedTuple):
    fields: dict[str, Any]  # Of `Estimates`.
    walds: Array | None  # Of each target against its `Baseline`, if the covariance is robust.


def estimate(
    fit: Fit, rows: Rows, lines: Lines, noise: Array, level: float, constant: Array | None = None
) -> Estimation:
    """The table of a fit. For classical errors, `noise` has the variance of each target's.

    A GLM can pass its working residuals as y and its working weights, with `lines` of zeros.
    """
    white, k, errors = lines.white, len(lines.coefs), rows.errors
    functions = term_functions(white.centres.sum(axis=0), fit._expansion(), white.centred)
    more: dict[str, Any] = {}
    if errors.cov_type == "classical":
        deviations, walds = np.sqrt(noise), None
        shared = Covariance.classical(white, deviations.item() if k == 1 else 1.0)
        variances = shared.variances(functions)
        standard_errors, marks = np.sqrt(variances.values), np.array(variances[1:])
        if k > 1:
            standard_errors, more["scales"] = np.outer(standard_errors, deviations).T, deviations
            marks = marks[..., None].repeat(k, axis=2).swapaxes(1, 2)
    else:
        keeps, kept = k * white.matrix.size <= _MOST_KEPT, []
        found, walds = list[Variances](), np.empty(k)
        for target in range(k):
            shared, walds[target], n_clusters = _robust(rows, lines.line(target), constant)
            found.append(shared.variances(functions))
            kept += [_stored(shared)] * keeps
        standard_errors = np.sqrt(per_target(np.array([own.values for own in found])))
        marks = per_target(np.array([own[1:] for own in found])).swapaxes(0, -2)
        more = {"n_clusters": n_clusters, "by_target": kept if k > 1 else None}
        more["df_tests"] = min(n_clusters) - 1 if n_clusters else white.freedom
    coef = np.empty_like(standard_errors)
    coef[..., 0], coef[..., -white.p :] = fit.intercept, fit.coef
    with np.errstate(divide="ignore", invalid="ignore"):
        t_values = coef / standard_errors
    fields = {
        "names": with_intercept(fit.term_names)[not white.centred :],
        "coef": coef,
        "standard_errors": standard_errors,
        "t_values": t_values,
        "aliased": marks[0] | marks[1] | marks[2],
        "lacks_residuals": marks[1],
        "not_positive": marks[2],
        "cov_type": errors.cov_type,
        "max_lags": errors.lags(white.n_rows),
        "level": level,
        "n_rows": white.n_rows,
        "df_model": white.coordinates.shape[1] - (constant is not None),
        "df_residual": white.freedom,
        "df_tests": white.freedom,
        "fit": fit,
        "centres": white.centres.copy(),
    }
    return Estimation(fields | _stored(shared) | more, walds)
