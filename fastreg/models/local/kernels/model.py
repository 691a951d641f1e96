"""The polynomial around one query: its terms, and what its factored equations say at the query."""

from typing import NamedTuple

from fastreg.jit.decorators import Array, helper, inline
from fastreg.jit.simd import copy, fill
from fastreg.models.local.kernels.kdtree import Tree

LEAST_PIVOT = 1e-5
"""Normal equations err by about 1e-16 over a pivot's share of its diagonal. Less is refused."""


class Model(NamedTuple):
    """The training rows in tree order, and the terms to fit them with.

    Term 0 is the constant. Term t is term `parent[t]` times term `linear[t]`, which is the linear
    term of column `column[t]`.
    """

    weights: Array
    targets: Array  # Targets × rows.
    parent: Array
    linear: Array
    column: Array
    kernel: int
    through_origin: bool  # Then the terms are not centred, and the constant term is zero.
    heaviest: float = 0.0  # The largest weight.
    is_span: bool = False
    with_leverages: bool = False
    with_variances: bool = False


class Factor(NamedTuple):
    """One query's equations as UᵀDU, with two vectors of scratch."""

    upper: Array  # U, terms × (terms + targets). Its unit diagonal is never read.
    pivots: Array  # D. A term that the rows do not determine has a zero.
    terms: Array
    solution: Array


@inline
def local_terms(tree: Tree, model: Model, point: Array, centre: Array, terms: Array) -> None:
    terms[0] = 1.0
    for t in range(1, len(model.parent)):
        j = model.column[t]
        offset = point[j] if model.through_origin else point[j] - centre[j]
        terms[t] = terms[model.parent[t]] * (offset * tree.gains[j])
    terms[0] = not model.through_origin


@helper
def _back_substitute(upper: Array, x: Array) -> None:
    """Replace x with U⁻¹x."""
    for j in range(len(upper) - 1, -1, -1):
        for k in range(j + 1, len(upper)):
            x[j] -= upper[j, k] * x[k]


@helper
def evaluate(
    tree: Tree, model: Model, factor: Factor, query: Array, centre: Array, out: Array
) -> None:
    """Set `factor.terms` to the query's, and write each target's value and any slopes to `out`."""
    upper, _, terms, x = factor
    m, with_slopes = len(upper), out.shape[1] > 1
    local_terms(tree, model, query, centre, terms)
    for target in range(len(out)):
        copy(x, upper[:, m + target], m)
        _back_substitute(upper, x)
        fill(out[target], 0.0, out.shape[1])
        for t in range(m):
            out[target, 0] += x[t] * terms[t]
            if with_slopes and t:  # By the product rule, each factor of a term adds to a slope.
                j, parent = model.column[t], model.parent[t]
                out[target, 1 + j] += x[t] * (terms[parent] if parent else 1.0) * tree.gains[j]
                if parent:
                    j = model.column[parent]
                    out[target, 1 + j] += x[t] * terms[model.linear[t]] * tree.gains[j]


@helper
def leverage_of(factor: Factor) -> float:
    """The leverage of `factor.terms`. This leaves (UᵀDU)⁻¹ times them in `factor.solution`."""
    upper, pivots, terms, x = factor
    m, leverage = len(upper), 0.0
    copy(x, terms, m)
    for j in range(m):
        for k in range(j + 1, m):
            x[k] -= upper[j, k] * x[j]
        scaled = x[j] / pivots[j] if pivots[j] else 0.0
        leverage, x[j] = leverage + scaled * x[j], scaled
    _back_substitute(upper, x)
    return leverage
