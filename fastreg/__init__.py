"""Fast, accurate linear regression, compiled by Numba."""

import importlib
import inspect
from typing import TYPE_CHECKING, Any

from fastreg.core.records import Fit, Path
from fastreg.data.encoding import Encoding
from fastreg.feedback import ConvergenceWarning
from fastreg.jit.threads import set_serial
from fastreg.warmup import warmup

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fastreg.diagnostics.bias_variance import bias_variance
    from fastreg.diagnostics.learning_curve import learning_curve
    from fastreg.diagnostics.records import BiasVariance, LearningCurve
    from fastreg.models.elastic_net.api import elastic_net, elastic_net_path, lasso, lasso_path
    from fastreg.models.elastic_net.cv.estimators import ElasticNetCV, LassoCV
    from fastreg.models.elastic_net.estimators import ElasticNet, Lasso
    from fastreg.models.elastic_net.records import ElasticNetFit
    from fastreg.models.glm.api import glm, glm_path, huber, quantile
    from fastreg.models.glm.cv_estimator import GLMRegressorCV
    from fastreg.models.glm.estimators import GLMRegressor
    from fastreg.models.glm.records import GLMFit, GLMPath, HuberFit, QuantileFit
    from fastreg.models.glm.robust.estimators import HuberRegressor, QuantileRegressor
    from fastreg.models.glm.summary import GLMSummary
    from fastreg.models.groups.api import fit_groups
    from fastreg.models.groups.records import GroupFits
    from fastreg.models.least_squares.api import ols
    from fastreg.models.least_squares.estimators import LinearRegression
    from fastreg.models.least_squares.inference.influence import Influence
    from fastreg.models.least_squares.inference.summary import Intervals, Summary
    from fastreg.models.least_squares.inference.wald import WaldTest
    from fastreg.models.least_squares.records import LeastSquaresFit
    from fastreg.models.local.api import local_fit, lowess, lwlr
    from fastreg.models.local.estimators import LocalRegression
    from fastreg.models.local.records import LocalFit
    from fastreg.models.polynomial.api import polynomial
    from fastreg.models.polynomial.estimators import PolynomialRegression
    from fastreg.models.polynomial.records import PolynomialFit
    from fastreg.models.ridge.api import ridge, ridge_path
    from fastreg.models.ridge.cv_estimator import RidgeCV
    from fastreg.models.ridge.estimators import Ridge
    from fastreg.models.rolling.api import fit_rolling
    from fastreg.models.rolling.records import RollingFits
    from fastreg.models.sgd.api import sgd
    from fastreg.models.sgd.estimators import SGDRegressor
    from fastreg.models.sgd.records import History, SGDFit
    from fastreg.models.stagewise.api import stagewise
    from fastreg.models.stagewise.estimators import StagewiseRegressor
    from fastreg.models.stagewise.records import StagewiseFit

# Models load on first use, so a process pays only for those that it fits, and for scikit-learn
# only if it needs an estimator.
_HOMES = {
    "diagnostics.bias_variance": "bias_variance",
    "diagnostics.learning_curve": "learning_curve",
    "diagnostics.records": "BiasVariance LearningCurve",
    "models.elastic_net.api": "elastic_net elastic_net_path lasso lasso_path",
    "models.elastic_net.cv.estimators": "ElasticNetCV LassoCV",
    "models.elastic_net.estimators": "ElasticNet Lasso",
    "models.elastic_net.records": "ElasticNetFit",
    "models.glm.api": "glm glm_path huber quantile",
    "models.glm.cv_estimator": "GLMRegressorCV",
    "models.glm.estimators": "GLMRegressor",
    "models.glm.records": "GLMFit GLMPath HuberFit QuantileFit",
    "models.glm.robust.estimators": "HuberRegressor QuantileRegressor",
    "models.glm.summary": "GLMSummary",
    "models.groups.api": "fit_groups",
    "models.groups.records": "GroupFits",
    "models.least_squares.api": "ols",
    "models.least_squares.estimators": "LinearRegression",
    "models.least_squares.inference.influence": "Influence",
    "models.least_squares.inference.summary": "Intervals Summary",
    "models.least_squares.inference.wald": "WaldTest",
    "models.least_squares.records": "LeastSquaresFit",
    "models.local.api": "local_fit lowess lwlr",
    "models.local.estimators": "LocalRegression",
    "models.local.records": "LocalFit",
    "models.polynomial.api": "polynomial",
    "models.polynomial.estimators": "PolynomialRegression",
    "models.polynomial.records": "PolynomialFit",
    "models.ridge.api": "ridge ridge_path",
    "models.ridge.cv_estimator": "RidgeCV",
    "models.ridge.estimators": "Ridge",
    "models.rolling.api": "fit_rolling",
    "models.rolling.records": "RollingFits",
    "models.sgd.api": "sgd",
    "models.sgd.estimators": "SGDRegressor",
    "models.sgd.records": "History SGDFit",
    "models.stagewise.api": "stagewise",
    "models.stagewise.estimators": "StagewiseRegressor",
    "models.stagewise.records": "StagewiseFit",
}
_LAZY = {name: home for home, names in _HOMES.items() for name in names.split()}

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
