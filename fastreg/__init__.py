"""Fast, accurate linear regression, compiled by Numba."""

import importlib
from typing import TYPE_CHECKING, Any

from fastreg.feedback import ConvergenceWarning
from fastreg.kernels.threads import set_serial
from fastreg.results.curves import BiasVariance, LearningCurve
from fastreg.results.linear import (
    ElasticNetFit,
    Fit,
    History,
    LeastSquaresFit,
    Path,
    PolynomialFit,
    SGDFit,
    StagewiseFit,
)
from fastreg.results.local import LocalFit
from fastreg.results.many import GroupFits, RollingFits
from fastreg.results.summary import Intervals, Summary
from fastreg.solvers.elastic_net import elastic_net, elastic_net_path, lasso, lasso_path
from fastreg.solvers.groups import fit_groups
from fastreg.solvers.least_squares import ols, ridge, ridge_path
from fastreg.solvers.local import local_fit, lowess, lwlr
from fastreg.solvers.polynomial import polynomial
from fastreg.solvers.rolling import fit_rolling
from fastreg.solvers.sgd import sgd
from fastreg.solvers.stagewise import stagewise
from fastreg.solvers.warmup import warmup

__version__ = "0.1.0"

if TYPE_CHECKING:
    from fastreg.diagnostics.bias_variance import bias_variance
    from fastreg.diagnostics.learning_curve import learning_curve
    from fastreg.estimators.elastic_net import ElasticNet, ElasticNetCV, Lasso, LassoCV
    from fastreg.estimators.encoding import Encoding
    from fastreg.estimators.least_squares import LinearRegression, Ridge
    from fastreg.estimators.local import LocalRegression
    from fastreg.estimators.polynomial import PolynomialRegression
    from fastreg.estimators.ridge_cv import RidgeCV
    from fastreg.estimators.sgd import SGDRegressor
    from fastreg.estimators.stagewise import StagewiseRegressor

# These import scikit-learn, so they load on first use.
_LAZY = {
    "bias_variance": "diagnostics.bias_variance",
    "learning_curve": "diagnostics.learning_curve",
    "ElasticNet": "estimators.elastic_net",
    "ElasticNetCV": "estimators.elastic_net",
    "Encoding": "estimators.encoding",
    "Lasso": "estimators.elastic_net",
    "LassoCV": "estimators.elastic_net",
    "LinearRegression": "estimators.least_squares",
    "LocalRegression": "estimators.local",
    "PolynomialRegression": "estimators.polynomial",
    "Ridge": "estimators.least_squares",
    "RidgeCV": "estimators.ridge_cv",
    "SGDRegressor": "estimators.sgd",
    "StagewiseRegressor": "estimators.stagewise",
}

__all__ = [
    "BiasVariance",
    "ConvergenceWarning",
    "ElasticNet",
    "ElasticNetCV",
    "ElasticNetFit",
    "Encoding",
    "Fit",
    "GroupFits",
    "History",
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
    "Ridge",
    "RidgeCV",
    "RollingFits",
    "SGDFit",
    "SGDRegressor",
    "StagewiseFit",
    "StagewiseRegressor",
    "Summary",
    "bias_variance",
    "elastic_net",
    "elastic_net_path",
    "fit_groups",
    "fit_rolling",
    "lasso",
    "lasso_path",
    "learning_curve",
    "local_fit",
    "lowess",
    "lwlr",
    "ols",
    "polynomial",
    "ridge",
    "ridge_path",
    "set_serial",
    "sgd",
    "stagewise",
    "warmup",
]


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("fastreg.plot")
    if name not in _LAZY:
        raise AttributeError(f"module 'fastreg' has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"fastreg.{_LAZY[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "plot"]
