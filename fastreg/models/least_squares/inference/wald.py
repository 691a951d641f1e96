"""Wald tests of linear restrictions on the coefficients."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np
import scipy

from fastreg.core.records import PerTarget
from fastreg.core.reports import long_frame
from fastreg.data.arrays import as_frame
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference.covariance import (
    Covariance,
    Functions,
    squared_lengths,
    wald,
)
from fastreg.public import Record, record


def f_tail(statistic: Any, df: Any, df_tests: float) -> Any:
    """The p-value of F. With infinite `df_tests`, that is the one of χ² = df·F."""
    if df_tests == math.inf:
        return scipy.special.chdtrc(1.0 * df, df * statistic)
    return scipy.special.fdtrc(1.0 * df, float(df_tests), statistic)


@record
class WaldTest(Record):
    """A test that the coefficients meet some linear restrictions, from ``Summary.test``.

    Attributes
    ----------
    f_statistic : float or ndarray of shape (n_targets,)
        The Wald statistic over ``df``. It is NaN if nothing can be tested, or if the restrictions'
        covariance is singular, as it is with too few clusters for them.
    p_value : float or ndarray of shape (n_targets,)
        The chance of so large a statistic, if the restrictions hold.
    df : int or ndarray of shape (n_targets,)
        The number of independent restrictions that were tested.
    df_tests : float
        The degrees of freedom of F's denominator. If they are infinite, the test is that of χ².
    n_untested : int or ndarray of shape (n_targets,)
        The number of independent restrictions that the data cannot test, which were left out.
    targets : list of str or None
        The names of the targets, if there are several.

    Examples
    --------
    >>> import fastreg
    >>> x, y = [1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]
    >>> fastreg.ols(x, y).summary(x, y).test("x0", 2.0)
    F(1, 2) = 0.43902, p = 0.58
    """

    f_statistic: PerTarget
    p_value: PerTarget
    df: PerTarget
    df_tests: float
    n_untested: PerTarget
    targets: list[str] | None = field(default=None, repr=False)

    @documented()
    def to_frame(self, backend: str = "pandas") -> Any:
        """Give the test as a row, or as a row for each target.

        Parameters
        ----------
        {backend}

        Returns
        -------
        data frame
            The columns ``f_statistic``, ``p_value``, ``df``, ``df_tests`` and ``n_untested``. With
            several targets, a column ``target`` comes first.

        Examples
        --------
        >>> import fastreg
        >>> x, y = [1, 2, 3, 4], [3.1, 4.9, 7.2, 8.8]
        >>> fastreg.ols(x, y).summary(x, y).test("x0", 2.0).to_frame().round(2)
           f_statistic  p_value  df  df_tests  n_untested
        0         0.44     0.58   1         2           0
        """
        names, shape = [f.name for f in self._fields() if f.repr], np.shape(self.p_value)
        values = {name: np.full(shape, getattr(self, name)) for name in names}
        return long_frame({"target": self.targets}, values, backend)

    def __repr__(self) -> str:
        if self.targets:
            return self._heading()
        test = f"F({self.df}, {self.df_tests}) = {self.f_statistic:.5g}"
        if self.df_tests == math.inf:
            test = f"χ²({self.df}) = {self.df * self.f_statistic:.5g}"
        left = f", without {self.n_untested} restriction(s) that the data cannot test"
        return f"{test}, p = {self.p_value:.2g}{left * bool(self.n_untested)}"


def _place(name: Any, names: list[str]) -> int:
    if str(name) not in names:
        shown = ", ".join(map(repr, names[:8])) + ", ..." * (len(names) > 8)
        raise ValueError(f"the summary has no term {name!r}: its terms are {shown}")
    return names.index(str(name))


def as_restrictions(terms: Any, names: list[str], columns: Mapping[Any, Sequence[int]]) -> Array:
    """A row for each restriction. `columns` has the terms of each categorical column."""
    if (frame := as_frame(terms)) is not None and hasattr(type(terms), "columns"):
        terms = frame.rows(named=True)
    elif isinstance(terms, str) or hasattr(terms, "keys"):
        terms = [terms]
    listed = list(terms) if np.iterable(terms) else [terms]
    if listed and all(isinstance(term, str) for term in listed):
        places = [j for term in listed for j in columns.get(term) or [_place(term, names)]]
        matrix = np.zeros((len(places), len(names)))
        matrix[np.arange(len(places)), places] = 1.0
    elif listed and all(hasattr(row, "keys") for row in listed):
        matrix = np.zeros((len(listed), len(names)))
        for row, given in zip(matrix, map(dict, listed), strict=True):
            row[[_place(name, names) for name in given]] = list(given.values())
    else:
        try:
            matrix = np.array(listed, float, ndmin=2)
        except (TypeError, ValueError):
            raise TypeError(
                "terms must be names, dicts from names to factors, or numbers"
            ) from None
    if matrix.ndim != 2 or matrix.shape[1] != len(names):
        raise ValueError(
            f"a matrix of restrictions needs a column for each of the {len(names)} terms in "
            f"names, not shape {matrix.shape}"
        )
    if not (np.isfinite(matrix).all() and matrix.any(axis=1).all()):
        raise ValueError("each restriction must be finite, and have a factor that is not zero")
    return matrix


def _balanced(matrix: Array) -> tuple[Array, Array]:
    """With columns and then rows of one size, so that its rank ignores units; the rows' scales."""
    matrix = matrix[:, matrix.any(axis=0)]
    matrix = matrix / np.abs(matrix).max(axis=0)
    scales = np.abs(matrix).max(axis=1)
    return matrix / scales[:, None], scales


def independent_restrictions(matrix: Array, values: Any) -> tuple[Array, Array]:
    """The restrictions and their values, without those that the others imply."""
    values = np.asarray(values, float)
    if values.shape not in ((), (len(matrix),)) or not np.isfinite(values).all():
        raise ValueError(f"values must be a finite number, or one for each of {len(matrix)} rows")
    values, (balanced, scales) = np.full(len(matrix), values), _balanced(matrix)
    if (np.count_nonzero(balanced, axis=0) == 1).all():
        return matrix, values
    upper, order = scipy.linalg.qr(balanced.T, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(upper.diagonal()) > 1e-11)
    mix = scipy.linalg.solve_triangular(upper[:rank, :rank], upper[:rank, rank:])
    kept, implied = np.split((values / scales)[order], [rank])
    if (np.abs(kept @ mix - implied) > 1e-9 * np.abs(kept).sum()).any():
        raise ValueError("the restrictions and their values contradict each other")
    return matrix[order[:rank]], values[order[:rank]]


def _testable(covariance: Covariance, functions: Array, errors: Array) -> Array:
    """The combinations of the functions that no dependency and no lone row moves, as rows."""
    every, limits = np.eye(len(functions)), covariance.limits
    if limits is None:
        return every
    moves = np.hstack([limits.null, limits.lone])
    moved = covariance.moved(functions, errors, moves)
    if not (is_moved := moved.any(axis=1)).any():
        return every
    balanced, scales = _balanced(moved[is_moved])
    mixes = scipy.linalg.null_space(balanced.T, 1e-6).T / scales @ every[is_moved]
    # Nearly dependent moves can hide from that, so each mix is tried.
    mixed = mixes @ functions
    is_still = ~covariance.moved(mixed, np.abs(mixes) @ errors, moves).any(axis=1)
    return np.vstack([every[~is_moved], mixes[is_still]])


class Tested(NamedTuple):
    statistics: Array  # For each row of the misses.
    df: int


def wald_statistics(covariance: Covariance, functions: Functions, misses: Array) -> Tested:
    """Test independent functions, which are off their values by a row of `misses` a target."""
    limits = covariance.limits
    plain = functions @ (covariance.spread if limits is None else limits.whitening)
    mixes = _testable(covariance, functions, np.sqrt(squared_lengths(plain)))
    plain, unknown = mixes @ plain, Tested(np.full(len(misses), np.nan), len(mixes))
    if not 0 < len(mixes) <= plain.shape[1]:
        return unknown
    # Coefficients can be correlated to the last digit, so they are made orthonormal first.
    upper = scipy.linalg.qr(plain.T, mode="r")[0][: len(mixes)]
    if not upper.diagonal().all():
        return unknown
    mixes = scipy.linalg.solve_triangular(upper, mixes, trans="T")
    root, deficit = (mixes @ (functions @ part) for part in (covariance.spread, covariance.deficit))
    floor = limits.floor if limits else 0.0
    return Tested(wald(root, deficit, floor, misses @ mixes.T) / len(mixes), len(mixes))
