"""Training and validation error against the number of training rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.utils import check_random_state

from fastreg.core.cholesky import as_factored, cholesky
from fastreg.core.folds import as_splits, moments_of_rows
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.moments import CrossProducts, Moments, QRFactor, cross_products_of
from fastreg.data import options
from fastreg.data.arrays import Data, as_data, as_frame, is_sparse
from fastreg.data.labels import require_same_rows
from fastreg.diagnostics.records import LearningCurve
from fastreg.estimator_base.regressor import Regressor
from fastreg.feedback import progress
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.estimators import ElasticNet, Lasso
from fastreg.models.elastic_net.path import Descent
from fastreg.models.elastic_net.penalty import as_penalty
from fastreg.models.elastic_net.working_set import GramRows
from fastreg.models.least_squares.api import as_objective
from fastreg.models.least_squares.estimators import LinearRegression
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve_moments, solve_normal
from fastreg.models.polynomial.api import as_monomials, raw_terms, shifted_problem
from fastreg.models.polynomial.estimators import PolynomialRegression
from fastreg.models.ridge.estimators import Ridge

Solver = Callable[[Moments], Array | None]
"""Gives targets × (columns + 1) from centred moments, or None where only a refit will do."""


def _least_squares_solver(objective: Objective) -> Solver:
    def solve(moments: Moments) -> Array | None:
        moments = moments if objective.centred else moments.uncentred()
        if isinstance(moments, CrossProducts):
            solution = solve_normal(moments, objective.scaled_by(moments))
            return None if solution is None else solution.pairs[:, HIGH]
        assert isinstance(moments, QRFactor)
        # A polynomial's terms suit all the rows, and a narrow run of them may need its own.
        if (
            objective.metric is not None
            and cholesky(moments.cross_products(), np.zeros(moments.p))[1] > 1e12
        ):
            return None
        return solve_moments(moments, objective).pairs[:, HIGH]

    return solve


def _elastic_net_solver(penalty: Any, alpha: float) -> Solver:
    def solve(moments: Moments) -> Array | None:
        moments = moments if penalty.centred else moments.uncentred()
        paths = [
            Descent(GramRows(moments.target(t)), penalty).path(np.array([alpha]))
            for t in range(moments.k)
        ]
        if not all(path.converged[0] for path in paths):
            return None
        return np.array([np.append(path.dense(moments.p), path.intercepts) for path in paths])

    return solve


def _as_moment_model(model: Any, X: Any, y: Any) -> tuple[Data, Solver, bool] | None:
    """The model's design, its solver, and whether it needs QR; None if it must be refitted."""
    kind = type(model)
    if kind not in (LinearRegression, Ridge, Lasso, ElasticNet, PolynomialRegression):
        return None
    if is_sparse(X) or isinstance(alpha := getattr(model, "alpha", 0), dict) or np.ndim(alpha):
        return None
    data, standardize = as_data(X, y, None), getattr(model, "standardize", False)
    if kind is PolynomialRegression:
        penalty, alpha, l1_ratio = options.optional_penalty(
            model.penalty, model.alpha, model.l1_ratio
        )
        terms = as_monomials(data, model.degree, model.interaction_only)
        if len(terms.factors) > len(data.y):
            return None
        if alpha and penalty != "l2":
            limits = model.fit_intercept, model.tol, model.max_iter, standardize
            solver = _elastic_net_solver(as_penalty(len(terms.factors), l1_ratio, *limits), alpha)
            return raw_terms(data, terms), solver, False
        if alpha and standardize:
            return None
        data, objective = shifted_problem(
            data, terms, options.flag("fit_intercept", model.fit_intercept), alpha
        )
        return data, _least_squares_solver(objective), True
    alpha = options.number("alpha", getattr(model, "alpha", 0.0))
    if kind in (Lasso, ElasticNet):
        penalty = model._penalty(data.shape[1], data.names, model.l1_ratio, None)
        return (
            (data, _elastic_net_solver(penalty, alpha), False) if alpha * penalty.l1_ratio else None
        )
    objective = as_objective(model.fit_intercept, standardize, model.positive)._replace(alpha=alpha)
    return data, _least_squares_solver(objective), objective.positive


def _is_benign(data: Data) -> bool:
    """Whether cross-products keep enough digits, of the coefficients and of the error."""
    factored = as_factored(cross_products_of(data, True))
    if factored is None:
        return False
    return bool((factored.residual_norms**2 > 1e-5 * factored.squares[factored.p :]).all())


def _rmse(moments: Moments, fits: Array) -> Array:
    """For each of fits, points × targets × (columns + 1), averaged over targets."""
    fits = fits.swapaxes(0, 1)
    errors = moments.squared_errors(fits[:, :, :-1], fits[:, :, -1], slice(None))
    return np.sqrt(errors / moments.weight).mean(axis=0)


def _grow(data: Data, solve: Solver, factored: bool, split: Any, sizes: Array) -> Array:
    """Training and validation RMSE, 2 × sizes, from growing moments. NaN marks a size to refit."""
    train, test = split
    errors, fits = np.full((2, len(sizes)), np.nan), {}
    kind: type[Moments] = QRFactor if factored else CrossProducts
    seen, done = None, 0
    for index, size in enumerate(np.minimum(sizes, len(train)).tolist()):
        if size <= data.shape[1] + 1:
            continue
        if size > done:
            added = moments_of_rows(kind, data, train[done:size])
            seen, done = added if seen is None else seen.merged(added), size
        assert seen is not None
        if (fit := solve(seen)) is not None:
            fits[index] = fit
            errors[0, index] = _rmse(seen, fit[None])[0]
    if fits:
        errors[1, list(fits)] = _rmse(
            moments_of_rows(kind, data, test), np.array(list(fits.values()))
        )
    return errors


def _as_sizes(train_sizes: Any, most: int) -> Array:
    if isinstance(train_sizes, str):
        options.choice("train_sizes", train_sizes, ("all",))
        return np.arange(1, most + 1)
    if np.asarray(train_sizes).dtype.kind == "f":
        sizes = (options.several("train_sizes", train_sizes, 0.0, 1.0, above=True) * most).clip(1)
    else:
        sizes = options.several("train_sizes", train_sizes, 1, most)
    return np.unique(sizes.astype(np.int64))


def learning_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    train_sizes: Any = (0.1, 0.325, 0.55, 0.775, 1.0),
    cv: Any = None,
    groups: Any = None,
    shuffle: bool = False,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> LearningCurve:
    """The RMSE of any scikit-learn regressor on the first so many rows of each training set.

    `train_sizes` holds counts, or fractions of the first training set, or is "all". The other
    options, and the numbers, are those of scikit-learn's `learning_curve`. fastreg's least
    squares, ridge, lasso, elastic net and polynomials add rows to their moments and do not refit.
    """
    require_same_rows(X=X, y=y, groups=groups)
    splits = list(model_selection.check_cv(cv).split(X, y, groups))
    if isinstance(estimator, Regressor) and as_frame(X) is not None:
        estimator, X = estimator._on_numbers(X)
    sizes = _as_sizes(train_sizes, len(splits[0][0]))
    if options.flag("shuffle", shuffle):
        is_modern = isinstance(random_state, np.random.Generator)
        generator = random_state if is_modern else check_random_state(random_state)
        splits = [(generator.permutation(train), test) for train, test in splits]
    model = _as_moment_model(estimator, X, y)
    if model is not None and sizes[-1] > model[0].shape[1] + 1:
        model = model[0], model[1], model[2] or not _is_benign(model[0])
    splits = splits if model is None else as_splits(splits, model[0])
    errors = np.full((2, len(sizes), len(splits)), np.nan)
    with progress(verbose, len(splits), "fold") as advance:
        for k, (train, test) in enumerate(splits):
            if model is not None:
                errors[:, :, k] = _grow(*model, (train, test), sizes)
            if (left := np.isnan(errors[0, :, k])).any():
                wanted, places = np.unique(np.minimum(sizes[left], len(train)), return_inverse=True)
                _, *scores = model_selection.learning_curve(
                    estimator,
                    X,
                    y,
                    train_sizes=wanted,
                    cv=[(train, test)],
                    scoring="neg_root_mean_squared_error",
                    n_jobs=n_jobs,
                    error_score="raise",
                )
                errors[:, left, k] = -np.array(scores)[:, places, 0]
            advance(1)
    return LearningCurve(sizes, errors[0], errors[1])
