"""Polynomial terms: their order, their names, and the shift that keeps them well conditioned."""

import functools
import itertools
import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from fastreg.core.columns import describe, scales
from fastreg.core.kernels.doubled import HIGH, expand_shift
from fastreg.core.kernels.storage import BLOCK
from fastreg.data.arrays import Data
from fastreg.data.designs import Terms
from fastreg.data.options import require_room
from fastreg.jit.decorators import Array

MAX_DEGREE = 500


@dataclass(frozen=True, eq=False)
class Monomials:
    """The terms in `PolynomialFeatures` order, each as the sorted columns that it multiplies."""

    factors: tuple[tuple[int, ...], ...]
    parent: Array  # Term t is term parent[t] times column factor[t]. The constant counts last.
    factor: Array

    @functools.cached_property
    def moves(self) -> Array:
        """The steps of a Taylor shift, as (source term, target term, column) for `expand_shift`."""
        position = {term: j for j, term in enumerate((*self.factors, ()))}
        # Horner's shift takes one column at a time. Its sweep s folds each power from s up into the
        # power below, highest first.
        steps = []
        for source, term in enumerate(self.factors):
            for column, power in Counter(term).items():
                at = term.index(column)
                target = position[term[:at] + term[at + 1 :]]
                steps += [(column, sweep, -power, source, target) for sweep in range(power)]
        return np.array(sorted(steps))[:, [3, 4, 0]].copy()

    def over(self, X: Array, centre: Array, scale: Array) -> Terms:
        return Terms(X, centre, scale, self.parent, self.factor)

    def names(self, columns: list[str]) -> list[str]:
        return [
            " ".join(columns[j] + (f"^{n}" if n > 1 else "") for j, n in Counter(term).items())
            for term in self.factors
        ]

    def expand(self, pairs: Array, centre: Array, scale: Array) -> Array:
        """Coefficients of the raw powers, intercept last, from a solution in shifted ones."""
        exponents = np.frexp(scale)[1] - 1
        powers = [sum(exponents[list(term)]) for term in self.factors]
        with np.errstate(over="ignore"):
            pairs = np.ldexp(pairs, np.array([*powers, 0], np.int32))
        expand_shift(pairs, self.moves, -centre)
        return pairs[:, HIGH]

    def expansion(self, centre: Array, scale: Array) -> Array:
        """`expand` as a matrix that multiplies from the left."""
        size = len(self.factors) + 1
        require_room(2 * size * size, f"the expansions of {size - 1:,} terms")
        pairs = np.zeros((size, 2, size))
        pairs[:, HIGH] = np.eye(size)
        return self.expand(pairs, centre, scale).T


def require_term_room(rows: int, p: int, degree: int, interaction_only: bool) -> None:
    """Refuse terms so many that neither their values in these rows nor their products fit."""
    if interaction_only:
        count = sum(math.comb(p, d) for d in range(1, min(p, degree) + 1))
    else:
        count = math.comb(p + degree, degree) - 1
    require_room(
        count * min(count, rows), f"degree {degree} in {p} columns has {count:,} terms, which"
    )


@functools.lru_cache(16)
def monomials(p: int, degree: int, interaction_only: bool) -> Monomials:
    require_term_room(BLOCK, p, degree, interaction_only)
    combine = (
        itertools.combinations if interaction_only else itertools.combinations_with_replacement
    )
    terms = tuple(t for d in range(1, degree + 1) for t in combine(range(p), d))
    position = {term: j for j, term in enumerate((*terms, ()))}
    parent = np.array([position[term[:-1]] for term in terms])
    return Monomials(terms, parent, np.array([term[-1] for term in terms]))


def standard_units(data: Data, centred: bool) -> tuple[Array, Array]:
    """A centre, and a power of two for a scale, that bring each column to about [-1, 1]."""
    columns = describe(data, centred)
    spread = 2 * scales(columns.squares, columns.weight)
    return columns.means, np.exp2(-np.round(np.log2(spread)))
