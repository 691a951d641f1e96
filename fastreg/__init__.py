"""Fast, accurate linear regression, compiled by Numba."""

import importlib
import inspect
from typing import TYPE_CHECKING, Any

from fastreg.core.records import Fit, Path
from fastreg.data.encoding import Encoding
from fastreg.diagnostics.records import BiasVariance, LearningCurve
from fastreg.feedback import ConvergenceWarning
from fastreg.jit.threads import set_serial
from fastreg.models.elastic_net.api import elastic_net, elastic_net_path, lasso, lasso_path
from fastreg.models.elastic_net.records import ElasticNetFit
from fastreg.models.glm.api import glm, glm_path, huber, quantile
from fastreg.models.glm.records import GLMFit, GLMPath, HuberFit, QuantileFit
from fastreg.models.glm.summary import GLMSummary
from fastreg.models.groups.api import fit_groups
from fastreg.models.groups.records import GroupFits
from fastreg.models.least_squares.api import ols
from fastreg.models.least_squares.inference.influence import Influence
from fastreg.models.least_squares.inference.summary import Intervals, Summary
from fastreg.models.least_squares.inference.wald import WaldTest
from fastreg.models.least_squares.records import LeastSquaresFit
from fastreg.models.local.api import local_fit, lowess, lwlr
from fastreg.models.local.records import LocalFit
from fastreg.models.polynomial.api import polynomial
from fastreg.models.polynomial.records import PolynomialFit
from fastreg.models.ridge.api import ridge, ridge_path
from fastreg.models.rolling.api import fit_rolling
from fastreg.models.rolling.records import RollingFits
from fastreg.models.sgd.api import sgd
from fastreg.models.sgd.records import History, SGDFit
from fastreg.models.stagewise.api import stagewise
from fastreg.models.stagewise.records import StagewiseFit
from fastreg.warmup import warmup

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fastreg.diagnostics.bias_variance import bias_variance
    from fastreg.diagnostics.learning_curve import learning_curve
    from fastreg.models.elastic_net.cv_estimators import ElasticNetCV, LassoCV
    from fastreg.models.elastic_net.estimators import ElasticNet, Lasso
    from fastreg.models.glm.cv_estimator import GLMRegressorCV
    from fastreg.models.glm.estimators import GLMRegressor, HuberRegressor, QuantileRegressor
    from fastreg.models.least_squares.estimators import LinearRegression
    from fastreg.models.local.estimators import LocalRegression
    from fastreg.models.polynomial.estimators import PolynomialRegression
    from fastreg.models.ridge.cv_estimator import RidgeCV
    from fastreg.models.ridge.estimators import Ridge
    from fastreg.models.sgd.estimators import SGDRegressor
    from fastreg.models.stagewise.estimators import StagewiseRegressor

# These import scikit-learn, so they load on first use.
_LAZY = {
    "bias_variance": "diagnostics.bias_variance",
    "learning_curve": "diagnostics.learning_curve",
    "ElasticNet": "models.elastic_net.estimators",
    "ElasticNetCV": "models.elastic_net.cv_estimators",
    "GLMRegressor": "models.glm.estimators",
    "GLMRegressorCV": "models.glm.cv_estimator",
    "HuberRegressor": "models.glm.estimators",
    "QuantileRegressor": "models.glm.estimators",
    "Lasso": "models.elastic_net.estimators",
    "LassoCV": "models.elastic_net.cv_estimators",
    "LinearRegression": "models.least_squares.estimators",
    "LocalRegression": "models.local.estimators",
    "PolynomialRegression": "models.polynomial.estimators",
    "Ridge": "models.ridge.estimators",
    "RidgeCV": "models.ridge.cv_estimator",
    "SGDRegressor": "models.sgd.estimators",
    "StagewiseRegressor": "models.stagewise.estimators",
}

__all__ = [
    "BiasVariance",
    "ConvergenceWarning",
    "ElasticNet",
    "ElasticNetCV",
    "ElasticNetFit",
    "Encoding",
    "Fit",
    "GLMFit",
    "GLMPath",
    "GLMRegressor",
    "GLMRegressorCV",
    "GLMSummary",
    "GroupFits",
    "History",
    "HuberFit",
    "HuberRegressor",
    "Influence",
    "Intervals",
    "Lasso",
    "LassoCV",
    "LearningCurve",
    "LeastSquaresFit",
    "LinearRegression",
    "LocalFit",
    "LocalRegression",
    "Path",
    "PolynomialFit",
    "PolynomialRegression",
    "QuantileFit",
    "QuantileRegressor",
    "Ridge",
    "RidgeCV",
    "RollingFits",
    "SGDFit",
    "SGDRegressor",
    "StagewiseFit",
    "StagewiseRegressor",
    "Summary",
    "WaldTest",
    "bias_variance",
    "elastic_net",
    "elastic_net_path",
    "fit_groups",
    "fit_rolling",
    "glm",
    "glm_path",
    "huber",
    "lasso",
    "lasso_path",
    "learning_curve",
    "local_fit",
    "lowess",
    "lwlr",
    "ols",
    "polynomial",
    "quantile",
    "ridge",
    "ridge_path",
    "set_serial",
    "sgd",
    "stagewise",
    "warmup",
]


def _export(value: Any) -> Any:
    if inspect.isfunction(value):
        value.__module__ = __name__  # So that it pickles under this name.
    globals()[value.__name__] = value
    return value


for _name in set(__all__) - set(_LAZY):
    _export(globals()[_name])


def _public(name: str) -> Any:
    """Pickled classes call this, so it must keep its name."""
    return globals().get(name) or __getattr__(name)


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("fastreg.plot")
    if name not in _LAZY:
        raise AttributeError(f"module 'fastreg' has no attribute {name!r}")
    return _export(getattr(importlib.import_module(f"fastreg.{_LAZY[name]}"), name))


def __dir__() -> list[str]:
    return [*__all__, "plot"]
