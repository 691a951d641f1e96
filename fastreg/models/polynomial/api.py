"""Polynomial regression, without the expanded matrix unless that is wide."""

from typing import Any

import numpy as np

from fastreg.core.columns import centred_copy, describe
from fastreg.core.kernels.doubled import HIGH
from fastreg.core.records import per_target
from fastreg.core.terms import MAX_DEGREE, Monomials, monomials, require_term_room, standard_units
from fastreg.data import options
from fastreg.data.arrays import Data, as_data
from fastreg.models.elastic_net.fitting import fit_elastic_net
from fastreg.models.elastic_net.penalty import as_penalty
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve
from fastreg.models.polynomial.records import PolynomialFit

_FEW_TERMS = 256  # Up to here, a terms × terms matrix is cheap however few the rows.


def as_monomials(data: Data, degree: Any, interaction_only: Any) -> Monomials:
    degree = options.integer("degree", degree, 1, MAX_DEGREE)
    interaction_only = options.flag("interaction_only", interaction_only)
    require_term_room(*data.shape, degree, interaction_only)
    return monomials(data.shape[1], degree, interaction_only)


def raw_terms(data: Data, terms: Monomials) -> Data:
    p = data.shape[1]
    return data._replace(X=terms.over(data.X, np.zeros(p), np.ones(p)))


def _written_out(data: Data, terms: Monomials) -> Data:
    """The raw terms as a dense matrix, which is smaller than their products when they are wide."""
    data.require_finite()
    matrix = centred_copy(raw_terms(data, terms).X, np.zeros((2, len(terms.factors))))
    if not np.isfinite(matrix).all():
        data.refuse_values()
    return data._replace(X=matrix, names=None)


def shifted_problem(
    data: Data, terms: Monomials, centred: bool, alpha: float
) -> tuple[Data, Objective]:
    """The data in well-conditioned terms, and the ridge objective of the raw terms in those."""
    centre, scale = standard_units(data, centred)
    metric = terms.expansion(centre, scale)[:-1, :-1]
    return data._replace(X=terms.over(data.X, centre, scale)), Objective(centred, alpha, metric)


def polynomial(
    X: Any,
    y: Any,
    degree: int = 2,
    *,
    interaction_only: bool = False,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    penalty: str | None = None,
    alpha: float | None = None,
    l1_ratio: float | None = None,
    standardize: bool = False,
    tol: float = 1e-4,
    max_iter: int = 1000,
) -> PolynomialFit:
    """Regress on every product of up to `degree` columns; with `interaction_only`, distinct ones.

    The answer is that of `ols` on the terms of `PolynomialFeatures` or, with `penalty` "l2", "l1"
    or "elasticnet", that of `ridge`, `lasso` or `elastic_net`, whose options then apply.
    `alpha` then defaults to 1; given alone, it means ridge.
    """
    penalty, alpha, l1_ratio = options.optional_penalty(penalty, alpha, l1_ratio)
    data = as_data(X, y, sample_weight, sparse=None)
    p, k = data.shape[1], data.y.shape[1]
    terms = as_monomials(data, degree, interaction_only)
    size = len(terms.factors)
    solver = as_penalty(size, l1_ratio, fit_intercept, tol, max_iter, standardize)
    rank, sweeps, is_wide = None, 1, size > max(len(data.y), _FEW_TERMS)
    centre, scale = np.zeros(p), np.ones(p)
    if alpha and penalty != "l2":
        # An L1 penalty does not carry over to shifted terms, so it works on the raw ones.
        fit = fit_elastic_net(
            (_written_out if is_wide else raw_terms)(data, terms), None, solver, alpha
        )
        sweeps = fit.n_iter
        shifted = raw = np.column_stack([fit.coef.reshape(k, size), np.reshape(fit.intercept, k)])
    elif is_wide:
        objective = Objective(solver.centred, alpha, None, solver.standardize)
        pairs, rank = solve(_written_out(data, terms), objective)[:2]
        shifted = raw = pairs[:, HIGH]
    else:
        expanded, objective = shifted_problem(data, terms, solver.centred, alpha)
        centre, scale = expanded.X.centre, expanded.X.scale
        if solver.standardize:
            columns = describe(raw_terms(data, terms), solver.centred)
            objective = objective.scaled(columns.squares, columns.weight)
        pairs, rank = solve(expanded, objective)[:2]
        shifted, raw = pairs[:, HIGH], terms.expand(pairs, centre, scale)
    return PolynomialFit(
        coef=per_target(raw[:, :-1].copy()),
        intercept=per_target(raw[:, -1].copy()),
        feature_names=data.names,
        rank=rank,
        fit_intercept=solver.centred,
        is_unconstrained=not alpha,
        degree=int(degree),
        interaction_only=bool(interaction_only),
        n_iter=sweeps,
        centre=centre,
        scale=scale,
        shifted_coef=shifted[:, :-1].copy(),
        shifted_intercept=shifted[:, -1].copy(),
    )
