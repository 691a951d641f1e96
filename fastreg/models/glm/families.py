"""The table of families, with their means and deviances, and the checks of y and the offsets."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from fastreg.data import options
from fastreg.data.arrays import Data, as_numbers, require_finite, require_one_target
from fastreg.data.designs import UNWEIGHTED
from fastreg.jit.decorators import Array
from fastreg.models.glm.kernels import LOGISTIC, TWEEDIE, Loss
from fastreg.models.glm.samples import Sample

_POWERS = {"binomial": None, "poisson": 1.0, "gamma": 2.0, "tweedie": 1.5}


class Family(NamedTuple):
    """Binomial with the logit link, or a variance of mean^power with the log link."""

    name: str
    power: float | None

    @property
    def loss(self) -> Loss:
        return Loss(LOGISTIC) if self.power is None else Loss(TWEEDIE, self.power)

    def require_in_range(self, y: Array, kept: Array | None = None) -> None:
        """Name the first bad row, among the user's if only some were `kept`."""
        low, high, has_zero = y.min(), y.max(), self.power is None or self.power < 2
        most = 1.0 if self.power is None else 1e140
        if high <= most and (low >= 0 if has_zero else low > 0):
            return
        row = int(((y > most) | (y < 0 if has_zero else y <= 0)).argmax())
        rule = "at least 0" if has_zero else "above 0"
        if self.power is None:
            rule = "from 0 to 1 (for counts, give shares, with the trials as sample_weight)"
        raise ValueError(
            f"y is {y[row]:g} at row {row if kept is None else kept[row]}, but the {self.name} "
            f"family needs y {'under 1e140' if y[row] > most > 1 else rule}"
        )

    def mean(self, eta: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(eta) if self.power else 1 / (1 + np.exp(-eta))

    def deviances(self, y: Array, eta: Array) -> Array:
        """For each row. They are written in y over the mean, so that huge counts do not cancel."""
        if self.power is None:
            best = scipy.special.xlogy(y, y) + scipy.special.xlogy(1 - y, 1 - y)
            misses = np.log1p(np.exp(-np.abs(eta))) + eta * ((eta > 0) - y)
            return np.asarray(2 * (best + misses))
        low, high, some = 1 - self.power, 2 - self.power, np.where(y > 0, y, 1.0)
        with np.errstate(over="ignore", invalid="ignore"):
            gap = eta - np.log(some)
            first, second = (np.expm1(k * gap) / k if k else gap for k in (high, low))
            halves = some**high * (first - second)
            return 2 * (np.where(y > 0, halves, np.exp(high * eta) / high) if high > 0 else halves)

    def mean_deviance(self, rows: Sample, etas: Array) -> float:
        """The rows' offsets are added to these predictors. NaN if the rows have no weight."""
        y, weights, offsets = rows.targets
        deviances = self.deviances(y, etas + offsets if len(offsets) else etas)
        if len(weights):
            deviances = np.where(weights > 0, deviances, 0.0) * weights
        return float(deviances.sum() / rows.weight) if rows.weight else math.nan

    def working(self, y: Array, eta: Array) -> tuple[Array, Array]:
        """Each row's residual on the scale of the link, and Fisher's information in it."""
        eta = eta.clip(-300, 300)
        if self.power is None:
            up, down = self.mean(eta), self.mean(-eta)
            return y / up - (1 - y) / down, up * down
        return y / self.mean(eta) - 1, self.mean((2 - self.power) * eta)

    def log_likelihood(self, y: Array, eta: Array, weights: Array, dispersion: float) -> float:
        """NaN for the Tweedie family, whose density has no closed form."""
        xlogy, gammaln = scipy.special.xlogy, scipy.special.gammaln
        if self.power is None:  # A share of 0 or 1 has one arrangement, whatever its weight.
            ways = gammaln(weights + 1) - gammaln(weights * y + 1) - gammaln(weights * (1 - y) + 1)
            best = ways + weights * (xlogy(y, y) + xlogy(1 - y, 1 - y))
        elif self.name == "poisson":
            best = weights * (xlogy(y, y) - y - gammaln(y + 1))
        elif self.name == "gamma" and dispersion > 0:
            shapes = weights / dispersion
            best = shapes * (np.log(shapes) - 1) - gammaln(shapes) - np.log(y)
        else:
            return math.nan
        return float((best - weights * self.deviances(y, eta) / (2 * dispersion)).sum())


def as_family(family: Any, power: Any) -> Family:
    name = options.choice("family", family, _POWERS)
    if power is None or (name != "tweedie" and power == _POWERS[name]):
        return Family(name, _POWERS[name])
    if name != "tweedie":
        raise ValueError(f'power is for family="tweedie", and the family is {name!r}')
    return Family(name, options.number("power", power, 1.0))


def _as_floats(name: str, values: Any) -> Array:
    """A masked value is NaN."""
    return as_numbers(name, np.ma.filled(values * 1.0, np.nan) if np.ma.isMA(values) else values)


def as_offsets(offset: Any, n: int, kept: Array | None = None, has_gaps: bool = False) -> Array:
    """For the rows that were `kept` of n. None gives an empty array."""
    if offset is None:
        return UNWEIGHTED
    offsets = _as_floats("offset", offset)
    if offsets.shape not in ((), (n,), (n, 1)):
        raise ValueError(f"X has {n} rows but offset has shape {offsets.shape}")
    offsets = np.ascontiguousarray(np.broadcast_to(offsets.ravel(), n), np.float64)
    if has_gaps or kept is not None:
        require_finite("offset", np.where(np.isnan(offsets), 0.0, offsets))
    else:
        require_finite("offset", offsets)
    return offsets if kept is None else offsets[kept]


def with_offset_gaps(y: Any, offset: Any, missing: str) -> Any:
    """With missing="drop", y with a gap wherever the offset has one."""
    if missing != "drop" or offset is None or y is None:
        return y
    y = _as_floats("y", y)
    return np.where(np.isnan(as_offsets(offset, len(y), has_gaps=True)), np.nan, y.T).T


def as_sample(data: Data, offset: Any, family: Family, n: int, kept: Array | None) -> Sample:
    """Check the y and the offsets of data that has been read."""
    require_one_target(data.y, "a GLM")
    require_finite("y", data.y)
    family.require_in_range(data.y[:, 0], kept)
    return Sample(data, as_offsets(offset, n, kept), family.loss)


def row_count(y: Any) -> int:
    return int(y.shape[0] if hasattr(y, "shape") else len(as_numbers("y", y)))
