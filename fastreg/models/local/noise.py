"""The variance of the noise about a local regression, which scales its standard errors."""

import numpy as np

from fastreg.jit.decorators import Array
from fastreg.models.local.smoother import Smoother, Wanted
from fastreg.models.local.windows import Window, fit_at


def noise_variance(smoother: Smoother, window: Window) -> Array:
    """For each target, what turns `Fitted.variances` into squared standard errors.

    For a plain fit, that is the variance of a unit-weight row. A robust fit's weights depend on the
    noise, so there it is Huber's E[ψ²]/E[ψ′]² for the bisquare ψ.
    """
    weights, robustness = smoother.weights, smoother.robustness
    fitted = fit_at(smoother, window, smoother.rows, Wanted(variances=True))
    squares = np.square(fitted.values - smoother.targets)
    kept = weights if robustness is None else weights * robustness
    leverages, variances = np.where(kept > 0, (fitted.leverages, fitted.variances), 0.0)
    freedom = 1 - kept * (2 * leverages - variances)
    if not freedom.sum() > 1e-9:
        return np.full(squares.shape[1], np.nan)
    if robustness is None:
        return weights @ squares / freedom.sum()
    # Heavy rows set the fit's variance, but a few of them must not decide the estimate alone.
    shares = weights.clip(max=np.quantile(weights, 0.9))
    shares /= shares.sum()
    spread = (shares * weights * np.square(robustness)) @ squares / (shares @ freedom)
    slope = max(shares @ (5 * robustness - 4 * np.sqrt(robustness)), 0.25)
    # The fit's variance has already grown by the share of the weight that was discounted.
    return spread * (shares @ robustness) / slope**2
