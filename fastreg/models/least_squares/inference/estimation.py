"""From a fit and its rows to the errors of its coefficients."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.columns import predict, weighted_squares
from fastreg.core.kernels.normal import EPS, ONE_PASS
from fastreg.core.records import Fit
from fastreg.core.reports import with_intercept
from fastreg.core.scores import contrast_sums
from fastreg.data.arrays import Data
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference import kernels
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
_FIRST = np.zeros(1, int)
_BATCH = 24  # Targets in one pass.
_MOST_KEPT = 2**22  # Numbers, in the robust covariances of many targets.
_MOST_MISFIT = 1e-3  # In standard errors, between a fit and the fit to the data given for it.
# The error of the solvers' predictions, relative to the terms that they sum.
_DIRECT_ERROR, _ITERATED_ERROR = 1e-12, 1e-9


class Lines(NamedTuple):
    """A `Line` for each target."""

    white: Whitening
    coefs: Array
    rss: Array
    misfits: Array  # With what the intercept misses.
    explained: Array  # The squares of the least-squares fit itself.

    def line(self, target: int) -> Line:
        white = self.white.select(np.array([target])) if len(self.rss) > 1 else self.white
        numbers = self.rss.item(target), self.misfits.item(target)
        return Line(white, target, self.coefs[target], *numbers)


def _residual_sums(white: Whitening, coefs: Array, targets: Array, data: Data) -> Array:
    """For each of the targets: the centred residuals' products with X, and then their squares."""
    (count, p), header = coefs.shape, white.select(targets).header
    data = data._replace(y=data.y[:, targets]) if count < data.y.shape[1] else data
    contrasts = np.zeros((count, p + count))
    contrasts[:, :p], contrasts.flat[p :: p + count + 1] = -coefs, 1.0
    return contrast_sums(data, header, contrasts)


def lines_of(rows: Rows, centred: bool, coefs: Array, intercepts: Array) -> Lines:
    """Whiten the rows, and find the residual sums of squares of these fits to them."""
    white = rows.whiten(centred)
    p, k = white.p, len(white.coordinates)
    if coefs.shape != (k, p):
        raise ValueError(
            f"X has {p} columns and y has {k} target(s), but the fit has {coefs.shape[1]} and "
            f"{len(coefs)}"
        )
    offsets, explained = np.empty(k), squared_lengths(white.coordinates)
    kernels.fill_offsets(white.header, coefs, intercepts, offsets)

    def from_rows(targets: Array) -> tuple[Array, Array]:
        sums = rows.total(functools.partial(_residual_sums, white, coefs[targets], targets))
        return sums[:, p], squared_lengths(sums[:, :p].dot(white.matrix[:p]))

    if k == 1 and white.n_rows * p <= _FEW_ELEMENTS and isinstance(rows, InMemory):
        rss, misfits = from_rows(_FIRST)
    else:
        misses, tss = each_times(coefs, white.inverse), white.squares[p:]
        misfits = squared_lengths(np.subtract(misses, white.coordinates, out=misses))
        rss = tss - explained + misfits
        unsure = np.flatnonzero(rss < white.rounding / _MOST_RSS_ERROR * tss)
        for start in range(0, len(unsure), _BATCH):
            some = unsure[start : start + _BATCH]
            rss[some], misfits[some] = from_rows(some)
    return Lines(white, coefs, rss, misfits + white.weight * offsets * offsets, explained)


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
    if np.count_nonzero(lines.misfits < _MOST_MISFIT**2 / white.freedom * rss) == len(rss):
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


def _marked(variances: Variances, marks: Array) -> Array:
    """Fill in the three zeroed marks of `Estimates`, and return the values."""
    if variances.marks is not None:
        marks[0], marks[1], marks[2] = variances.marks
    return variances.values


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
    shape = white.p + white.centred, k
    functions = term_functions(white.means, fit._expansion(), white.centred)
    # The targets' axis is last in memory, so that each loop runs along it.
    table, marks = np.empty((3, *shape)), np.zeros((3, *shape), bool)
    more: dict[str, Any] = {}
    if errors.cov_type == "classical":
        scales, walds = np.sqrt(noise), None
        shared = Covariance.classical(white, scales.item() if k == 1 else 1.0)
        variances = _marked(shared.variances(functions), marks.swapaxes(1, 2))[:, None]
        more = {"scales": scales} if k > 1 else {}
    else:
        variances, walds, kept = np.empty(shape), np.empty(k), []
        for target in range(k):
            shared, walds[target], n_clusters = _robust(rows, lines.line(target), constant)
            variances[:, target] = _marked(shared.variances(functions), marks[..., target])
            kept += [_stored(shared)] * (1 < k <= _MOST_KEPT / white.matrix.size)
        more = {"n_clusters": n_clusters, "by_target": kept if k > 1 else None}
        more["df_tests"] = min(n_clusters) - 1 if n_clusters else white.freedom
    coef, standard_errors, t_values = table[..., 0] if k == 1 else table.swapaxes(1, 2)
    aliased, lacks_residuals, not_positive = marks[..., 0] if k == 1 else marks.swapaxes(1, 2)
    coef[..., 0], coef[..., -white.p :] = fit.intercept, fit.coef
    np.multiply(np.sqrt(variances), scales if "scales" in more else 1.0, out=table[1])
    with np.errstate(divide="ignore", invalid="ignore"):
        np.divide(table[0], table[1], out=table[2])
    fields = {
        "names": with_intercept(fit.term_names)[not white.centred :],
        "coef": coef,
        "standard_errors": standard_errors,
        "t_values": t_values,
        "aliased": aliased,
        "lacks_residuals": lacks_residuals,
        "not_positive": not_positive,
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
