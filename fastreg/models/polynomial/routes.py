"""A polynomial posed as a linear model, and the choice of how to hold its terms."""

import enum
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.columns import centred_copy, describe
from fastreg.core.terms import MAX_DEGREE, Monomials, monomials, require_term_room, standard_units
from fastreg.data import options
from fastreg.data.arrays import Data
from fastreg.data.reading import Intake
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.column_groups import group_codes
from fastreg.models.elastic_net.penalty import Penalty, as_penalty
from fastreg.models.least_squares.objective import Objective

_FEW_TERMS = 256  # Up to here, a terms × terms matrix is cheap however few the rows.


class Route(enum.Enum):
    SHIFTED = enum.auto()  # Terms of centred and scaled columns, which are well conditioned.
    RAW = enum.auto()  # The raw terms, because an L1 penalty does not carry over to shifted ones.
    WRITTEN_OUT = enum.auto()  # The raw terms as a matrix. The other routes never store theirs.


def choose_route(n_terms: int, n_rows: int, has_l1: bool) -> Route:
    if n_terms > max(n_rows, _FEW_TERMS):  # Then the terms take less room than their products.
        return Route.WRITTEN_OUT
    return Route.RAW if has_l1 else Route.SHIFTED


class Problem(NamedTuple):
    """A linear model whose columns are the terms of (x - centre)·scale."""

    route: Route
    terms: Monomials
    data: Data
    centre: Array
    scale: Array
    objective: Objective
    elastic_net: Penalty | None  # If set, it is solved at the objective's alpha in its place.


def _term_labels(terms: Monomials, codes: list[int]) -> list[Any]:
    """For each term: the groups of its columns, and those of its columns that have none."""
    return [
        (frozenset(codes[j] for j in term if codes[j] >= 0), *(j for j in term if codes[j] < 0))
        for term in terms.factors
    ]


def pose_problem(
    data: Data,
    intake: Intake,
    degree: int,
    interaction_only: bool,
    fit_intercept: bool,
    penalty: str | None,
    alpha: float | None,
    l1_ratio: float | None,
    standardize: bool,
    column_groups: Any,
    tol: float,
    max_iter: int,
) -> Problem:
    """Check the options of `polynomial`, and pose it by the route that suits."""
    penalty, alpha, l1_ratio = options.optional_penalty(penalty, alpha, l1_ratio)
    degree = options.integer("degree", degree, 1, MAX_DEGREE)
    (n, p), interaction_only = data.shape, options.flag("interaction_only", interaction_only)
    require_term_room(n, p, degree, interaction_only)
    terms, has_l1 = monomials(p, degree, interaction_only), alpha > 0 and penalty != "l2"
    if column_groups is not None:
        if penalty in (None, "l2"):
            raise ValueError("column_groups needs an L1 penalty: penalty='l1' or 'elasticnet'")
        column_groups = _term_labels(terms, group_codes(column_groups, p, intake).tolist())
    settings = l1_ratio, fit_intercept, tol, max_iter, standardize
    net = as_penalty(len(terms.factors), *settings, column_groups=column_groups)
    route, centre, scale = choose_route(len(terms.factors), n, has_l1), np.zeros(p), np.ones(p)
    expanded = data._replace(X=terms.over(data.X, centre, scale))
    objective = Objective(net.centred, alpha, standardize=net.standardize)
    if route is Route.WRITTEN_OUT:
        data.require_finite()
        matrix = centred_copy(expanded.X, np.zeros((2, len(terms.factors))))
        if not np.isfinite(matrix).all():
            data.refuse_values()
        expanded = data._replace(X=matrix, names=None)
    elif route is Route.SHIFTED:
        # The penalty stays on the raw coefficients, which the expansion gives from shifted ones.
        centre, scale = standard_units(data, net.centred)
        objective = Objective(net.centred, alpha, terms.expansion(centre, scale)[:-1, :-1])
        if net.standardize:
            raw = describe(expanded, net.centred)
            objective = objective.scaled(raw.squares, raw.weight)
        expanded = data._replace(X=terms.over(data.X, centre, scale))
    return Problem(route, terms, expanded, centre, scale, objective, net if has_l1 else None)
