"""The lasso and the elastic net, at a given alpha or a cross-validated one."""

from typing import Any, Self

import numpy as np

from fastreg.core.folds import Folds
from fastreg.core.moments import Moments
from fastreg.core.sources import as_source, size_of
from fastreg.data import options
from fastreg.data.arrays import Data, as_data, is_lazy
from fastreg.data.labels import Names
from fastreg.data.options import as_grid
from fastreg.estimator_base.encoding import Encoding
from fastreg.estimator_base.regressor import LinearRegressor, is_column, warn_if_column
from fastreg.estimator_base.splitting import CrossValidated, lazy_folds, split_metadata, split_rows
from fastreg.feedback import warn_if_at_edge
from fastreg.models.elastic_net.api import as_penalty, bound_sides, fit_elastic_net
from fastreg.models.elastic_net.cv import (
    Grid,
    elastic_net_folds,
    one_standard_error,
    validate_elastic_net,
)
from fastreg.models.elastic_net.penalty import Penalty


class _Descending(LinearRegressor):
    l1_ratio: Any = 1.0
    tol: float
    max_iter: int
    selection: str
    standardize: bool
    penalty_factor: Any
    positive: bool
    bounds: Any

    def _by_column(self, encoding: Encoding | None) -> dict[str, Any]:
        factors, bounds = self.penalty_factor, self.bounds
        if encoding is not None:
            factors = encoding.spread("penalty_factor", factors, 1.0)
            if bounds is not None:
                lower, upper = bound_sides(bounds)
                bounds = (
                    encoding.spread("bounds", lower, -np.inf),
                    encoding.spread("bounds", upper, np.inf),
                )
        return {"penalty_factor": factors, "bounds": bounds}

    def _penalty(self, p: int, names: Names, l1_ratio: Any, encoding: Encoding | None) -> Penalty:
        options.choice("selection", self.selection, ("cyclic", "random"))
        return as_penalty(
            p,
            l1_ratio,
            self.fit_intercept,
            self.tol,
            self.max_iter,
            self.standardize,
            positive=self.positive,
            names=names,
            **self._by_column(encoding),
        )

    @property
    def sparse_coef_(self) -> Any:
        from scipy.sparse import csr_matrix

        return csr_matrix(self.coef_)


class ElasticNet(_Descending):
    """As `fastreg.elastic_net`.

    `precompute`, `copy_X`, `selection` and `random_state` have no effect.
    """

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds

    def _is_penalised(self) -> bool:
        return self.alpha != 0

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:
        """Fit. The input is checked whatever `check_input` says, since that costs no pass."""
        X, encoding = self._encode(X, y=y, sample_weight=sample_weight)
        source, names = as_source(X, y, sample_weight, self.fit_intercept, "csc")
        penalty = self._penalty(size_of(source)[0], names, self.l1_ratio, encoding)
        start = self.__dict__.get("coef_") if options.flag("warm_start", self.warm_start) else None
        fit = fit_elastic_net(source, names, penalty, self.alpha, start)
        intercept = np.array([fit.intercept]) if is_column(y) else fit.intercept
        sweeps = fit.n_iter if fit.coef.ndim == 1 else fit.n_iter.tolist()
        return self._keep_fit(
            fit, encoding, y, intercept_=intercept, dual_gap_=fit.dual_gap, n_iter_=sweeps
        )


class Lasso(ElasticNet):
    """As `fastreg.lasso`. `precompute`, `copy_X`, `selection` and `random_state` have no effect."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
    ) -> None:
        super().__init__(
            l1_ratio=1.0,
            alpha=alpha,
            fit_intercept=fit_intercept,
            precompute=precompute,
            max_iter=max_iter,
            tol=tol,
            copy_X=copy_X,
            warm_start=warm_start,
            positive=positive,
            random_state=random_state,
            selection=selection,
            standardize=standardize,
            penalty_factor=penalty_factor,
            bounds=bounds,
        )


class ElasticNetCV(_Descending, CrossValidated):
    """The elastic net at the alpha, and the `l1_ratio` of those given, that cross-validate best.

    `rule="1se"` takes the largest alpha within a standard error of the least mean error. Either
    way, `alpha_min_` and `alpha_1se_` hold both choices. `standardize` applies within each fold.
    Folds run on Numba's number of threads. `n_jobs`, `precompute`, `copy_X`, `selection` and
    `random_state` have no effect.
    """

    _takes_several_targets = False

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float | None = None,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        rule: str = "min",
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.cv = cv
        self.rule = rule
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.standardize = standardize
        self.penalty_factor = penalty_factor
        self.bounds = bounds

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any
    ) -> Self:
        rule = options.choice("rule", self.rule, ("min", "1se"))
        ratios = options.several("l1_ratio", self.l1_ratio, 0.0, 1.0).tolist()
        alphas, relative = as_grid(self.alphas, 1e-3 if self.eps is None else self.eps)
        grid = Grid(alphas, relative, relative and self.eps is None)
        metadata = split_metadata(self._routed(X, y, sample_weight, groups, params), groups)
        X, encoding = self._encode(X, y=y, sample_weight=sample_weight)
        folds: Folds[Data | Moments]
        if is_lazy(X):
            from fastreg.core.distributed import names_of

            folds, names = (
                lazy_folds(self.cv, X, y, sample_weight, metadata, self.fit_intercept),
                names_of(X),
            )
        else:
            data = as_data(X, y, sample_weight, "csc")
            splits, names = split_rows(self.cv, X, data, metadata), data.names
            folds = elastic_net_folds(data, splits, self.fit_intercept)
        if (targets := size_of(folds.whole)[1]) > 1:
            raise ValueError(f"{type(self).__name__} fits one target, but y has {targets} columns")
        warn_if_column(y)
        penalties = [self._penalty(X.shape[1], names, ratio, encoding) for ratio in ratios]

        alphas, errors = validate_elastic_net(folds, penalties, grid, self.verbose)
        mix = int(np.nanmean(errors, axis=2).min(axis=1).argmin())
        least, simplest = alphas[mix, list(one_standard_error(errors[mix]))].tolist()
        alpha = least if rule == "min" else simplest
        if not grid.is_open:
            cure = "leave eps unset" if relative else "extend them, or give a count of alphas"
            warn_if_at_edge(least, alphas[mix], cure, may_rise=not relative)
        fit = fit_elastic_net(folds.whole, names, penalties[mix], alpha, moments=folds.moments)
        return self._keep_fit(
            fit,
            encoding,
            y,
            alpha_=alpha,
            alpha_min_=least,
            alpha_1se_=simplest,
            l1_ratio_=ratios[mix],
            alphas_=alphas if relative and len(ratios) > 1 else alphas[0],
            mse_path_=errors if len(ratios) > 1 else errors[0],
            dual_gap_=fit.dual_gap,
            n_iter_=fit.n_iter,
        )


class LassoCV(ElasticNetCV):
    """The lasso at the alpha that cross-validates best. See `ElasticNetCV`."""

    def __init__(
        self,
        *,
        eps: float | None = None,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        rule: str = "min",
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        penalty_factor: Any = None,
        bounds: Any = None,
    ) -> None:
        super().__init__(
            l1_ratio=1.0,
            eps=eps,
            alphas=alphas,
            fit_intercept=fit_intercept,
            precompute=precompute,
            max_iter=max_iter,
            tol=tol,
            copy_X=copy_X,
            cv=cv,
            rule=rule,
            verbose=verbose,
            n_jobs=n_jobs,
            positive=positive,
            random_state=random_state,
            selection=selection,
            standardize=standardize,
            penalty_factor=penalty_factor,
            bounds=bounds,
        )
