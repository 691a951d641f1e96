"""How much each row matters to a least-squares fit."""

from __future__ import annotations

from dataclasses import field
from typing import Any

import numpy as np

from fastreg.core.reports import as_native_frame
from fastreg.docstrings import documented
from fastreg.jit.decorators import Array
from fastreg.models.least_squares.inference.estimation import Lines
from fastreg.models.least_squares.inference.rows import InMemory
from fastreg.public import Record, record


@record
class Influence(Record):
    """How unusual each fitted row is, and how far it moves the fit, from ``influence``.

    The arrays have an entry for each of the rows that were passed. It is NaN for a row that was
    dropped or has no weight. A row of leverage 1 is fitted exactly, so its other two are NaN.

    Attributes
    ----------
    leverage : ndarray of shape (n_rows,)
        The share of a row's fitted value that comes from its own y, between 0 and 1.
    studentized_residuals : ndarray of shape (n_rows,) or (n_rows, n_targets)
        Each residual over its standard error, with the noise estimated without that row.
    cooks_distance : ndarray of shape (n_rows,) or (n_rows, n_targets)
        How far all the fitted values would move without the row, in units of the noise.
    row_labels : ndarray of shape (n_rows,) or None
        The index of X, if it was a pandas object.
    targets : list of str or None
        The names of the targets, if there are several.

    Examples
    --------
    >>> import fastreg
    >>> x, y = [1, 2, 3, 4, 10], [3.1, 4.9, 7.2, 8.8, 15.0]
    >>> fastreg.ols(x, y).influence(x, y).cooks_distance.round(2)
    array([ 0.45,  0.04,  0.1 ,  0.18, 16.69])
    """

    leverage: Array
    studentized_residuals: Array
    cooks_distance: Array
    row_labels: Array | None = field(default=None, repr=False)
    targets: list[str] | None = field(default=None, repr=False)

    @documented()
    def to_frame(self, backend: str = "pandas") -> Any:
        """Give the measures as a data frame, in the order of the rows.

        Parameters
        ----------
        {backend}

        Returns
        -------
        data frame
            The columns ``leverage``, ``studentized_residual`` and ``cooks_distance``. A pandas
            frame has the index of X. With several targets, each row has a line for each of them,
            and a column ``target`` comes first.

        Examples
        --------
        >>> import fastreg
        >>> x, y = [1, 2, 3, 4, 10], [3.1, 4.9, 7.2, 8.8, 15.0]
        >>> fastreg.ols(x, y).influence(x, y).to_frame().round(2).tail(1)
           leverage  studentized_residual  cooks_distance
        4      0.92                 -7.75           16.69
        """
        count, n = len(self.targets or "y"), len(self.leverage)
        columns = {"target": np.tile(self.targets, n)} if self.targets else {}
        columns["leverage"] = self.leverage.repeat(count)
        columns["studentized_residual"] = self.studentized_residuals.ravel()
        frame = as_native_frame(columns | {"cooks_distance": self.cooks_distance.ravel()}, backend)
        if backend == "pandas" and (self.row_labels is not None or self.targets):
            labels = (np.arange(n) if self.row_labels is None else self.row_labels).repeat(count)
            frame.index = labels.tolist() if labels.dtype == object else labels
        return frame


def measures(rows: InMemory, lines: Lines, kept: Array | None, n: int) -> tuple[Array, ...]:
    """The three arrays of an `Influence`, for the user's n rows, of which some were `kept`."""
    first, weights, freedom = lines.line(0), rows.data.weights, lines.white.freedom
    residuals, leverage = rows.row_values(first, True)
    others = (rows.row_values(lines.line(t), False).residuals for t in range(1, len(lines.rss)))
    residuals = np.column_stack([residuals, *others])
    leverage[leverage > 1 - first.lone_margin] = 1.0
    if len(weights):
        leverage[weights == 0] = np.nan
    free = np.where(leverage < 1, 1 - leverage, np.nan)[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        saved = np.square(residuals) / free  # What the RSS would lose without the row.
        without = (lines.rss - saved).clip(0.0) / (freedom - 1 or np.nan)
        studentized = residuals / np.sqrt(without * free)
        cooks = (
            saved / lines.rss * leverage[:, None] / free * freedom / (first.white.n_rows - freedom)
        )
    found = [leverage, *(a[:, 0] if len(lines.rss) == 1 else a for a in (studentized, cooks))]
    for j, values in enumerate(found if kept is not None else ()):
        found[j] = np.full((n, *values.shape[1:]), np.nan)
        found[j][kept] = values
    return tuple(found)
