"""Inference for a GLM, which is that of least squares on the last step's weights and residuals."""

from __future__ import annotations

import math
from dataclasses import field
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.kernels.normal import EPS
from fastreg.core.room import require_dense_room
from fastreg.data.labels import require_same_rows
from fastreg.docstrings import documented
from fastreg.models.glm.families import as_family, as_sample, row_count, with_offset_gaps
from fastreg.models.glm.fitting import null_deviance
from fastreg.models.least_squares.inference.estimates import Estimates, as_level
from fastreg.models.least_squares.inference.estimation import estimate, lines_of
from fastreg.models.least_squares.inference.rows import Errors, InMemory
from fastreg.public import record

if TYPE_CHECKING:
    from fastreg.models.glm.records import GLMFit

_MOST_MISFIT, _SOLVED = 1e-3, 1e-7  # In standard errors, and in the linear predictor.


@documented(Estimates)
@record
class GLMSummary(Estimates):
    """The table of a GLM's coefficients, and the statistics of the whole fit.

    Tests and intervals use the normal distribution, so ``t_values`` are z statistics.

    Attributes
    ----------
    {names, coef, standard_errors, t_values, p_values, confidence_intervals, covariance}
    {aliased, lacks_residuals, not_positive, cov_type, n_clusters, max_lags, level}
    {n_rows, df_model, df_residual, df_tests}
    deviance : float
        Twice the log-likelihood of a perfect fit less that of this one, for a dispersion of 1.
    null_deviance : float
        The deviance of the offsets and any intercept alone.
    pearson_chi2 : float
        The weighted sum of squared residuals over their variances. For counts, a value well above
        ``df_residual`` shows overdispersion, which calls for robust errors.
    dispersion : float
        What scales the classical covariance: 1 for the binomial and Poisson families, and otherwise
        ``pearson_chi2`` over ``df_residual``.
    log_likelihood : float
        The log-likelihood of the fit, at that dispersion. It is NaN for the Tweedie family.
    aic : float
        Akaike's information criterion. As in statsmodels, it does not count the dispersion.
    bic : float
        The Bayesian information criterion, with the same count.
    fit : GLMFit
        The fit that is summarised.
    {centres, spread, limits, scales, by_target}

    Examples
    --------
    >>> import fastreg
    >>> x, y = [0, 0, 1, 1], [1, 3, 5, 7]
    >>> summary = fastreg.glm(x, y, "poisson").summary(x, y)
    >>> summary.z_values.round(2), round(summary.deviance, 3)
    (array([1.39, 1.9 ]), 1.381)
    """

    fit: GLMFit = field(repr=False)
    deviance: float
    null_deviance: float
    pearson_chi2: float
    dispersion: float
    log_likelihood: float
    aic: float
    bic: float

    @property
    def z_values(self) -> Any:
        """Each estimate over its standard error."""
        return self.t_values

    def _notes(self, at: tuple[int, ...]) -> list[str]:
        fit = self.fit
        power = f" with power {fit.power:g}" if fit.family == "tweedie" else ""
        criteria = f", AIC {self.aic:.1f}, BIC {self.bic:.1f}" * math.isfinite(self.aic)
        return [
            f"{fit.family} family{power}, {'log' if fit.power else 'logit'} link, "
            f"{self._errors_note()}",
            f"deviance {self.deviance:.6g} on {self.df_residual:,} degrees of freedom, "
            f"null deviance {self.null_deviance:.6g}",
            f"Pearson χ² {self.pearson_chi2:.6g}, dispersion {self.dispersion:.4g}{criteria}",
            *super()._notes(at),
        ]


def summarise(
    fit: GLMFit, X: Any, y: Any, sample_weight: Any, offset: Any, errors: Errors, level: float
) -> GLMSummary:
    if not fit.is_unconstrained:
        raise ValueError("summary needs a fit from glm with alpha=0 and no bounds")
    require_same_rows(X=X, y=y, sample_weight=sample_weight, offset=offset)
    family, level, p = as_family(fit.family, fit.power), as_level(level), fit.n_features
    data, kept = fit._training(X, with_offset_gaps(y, offset, fit.missing), sample_weight, p)
    require_dense_room(data.X, p, p, "covariances")
    sample, (coefs, intercepts) = (
        as_sample(data, offset, family, row_count(y), kept),
        fit._working(),
    )
    linear = sample.etas(np.append(coefs[0], intercepts[0]))
    weights = data.weights if len(data.weights) else np.ones(len(linear))
    etas = np.where(weights > 0, linear + sample.offsets if len(sample.offsets) else linear, 0.0)
    residuals, curvatures = family.working(sample.y, etas)
    working = data._replace(y=residuals[:, None], weights=curvatures * weights)
    rows = InMemory.of(working, kept, errors, X, y)
    lines = lines_of(rows, fit.fit_intercept, np.zeros((1, p)), np.zeros(1))
    count, freedom, pearson = lines.white.n_rows, lines.white.freedom, lines.rss.item()
    if freedom < 1:
        raise ValueError(
            f"summary needs more rows than coefficients: {count} fit {count - freedom}"
        )
    rounding = lines.white.weight * (_SOLVED + 4 * EPS * abs(intercepts[0])) ** 2
    if not lines.misfits.item() <= _MOST_MISFIT**2 * pearson / freedom + rounding:
        raise ValueError(
            "summary needs the X, y, sample_weight and offset that this model was fitted to"
        )
    dispersion = 1.0 if family.name in ("binomial", "poisson") else pearson / freedom
    fields = estimate(fit, rows, lines, np.array([dispersion]), level).fields
    fields["df_tests"] = math.inf
    used = weights > 0
    likelihood = family.log_likelihood(sample.y[used], etas[used], weights[used], dispersion)
    return GLMSummary(
        **fields,
        deviance=family.mean_deviance(sample, linear) * sample.weight,
        null_deviance=null_deviance(sample, family, fit.fit_intercept) * sample.weight,
        pearson_chi2=pearson,
        dispersion=dispersion,
        log_likelihood=likelihood,
        aic=2 * (count - freedom - likelihood),
        bic=math.log(count) * (count - freedom) - 2 * likelihood,
    )
