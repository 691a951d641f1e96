"""An L1 path on wide X: Newton's method on a few columns, and passes that check the rest."""

import numpy as np

from fastreg.core.columns import correlate
from fastreg.core.reports import column_labels
from fastreg.data.arrays import as_design, as_scipy
from fastreg.data.designs import Compressed, Table
from fastreg.jit.decorators import Array
from fastreg.models.elastic_net.working_set import WHOLE_GRAM
from fastreg.models.glm.newton import Newton, Solved
from fastreg.models.glm.quadratic import Charges
from fastreg.models.glm.samples import Point, Sample

_BATCH = 12  # Alphas checked in one pass.
_LEAST_GROWTH = 48


def suits_screening(rows: Sample, charges: Charges) -> bool:
    n, p = rows.data.shape
    is_table = type(rows.data.X) is Table  # Its columns cost nothing until they are used.
    return bool(charges.l1.any()) and not is_table and p > min(WHOLE_GRAM, max(n // 2, 200))


class Screened:
    """It has the `path` of `Newton`, whose points hold every column's gradient."""

    def __init__(self, rows: Sample, charges: Charges, start: Point) -> None:
        self.rows, self.charges = rows, charges
        self._X = rows.by_columns
        self._line, self._gradient = start.line, start.gradient[:-1]
        self._needed = charges.l1 == 0
        # An error can only name a column that has no penalty.
        self._labels = np.array(
            column_labels(rows.names, rows.p) if self._needed.any() else [], object
        )

    def _newton(self, columns: Array) -> Newton:
        if type(self._X) is Compressed:
            X = as_design(as_scipy(self._X, "csc")[:, columns])[0]
        else:
            X = np.asarray(self._X.T[columns], np.float64).T
        rows = self.rows.with_design(X, tuple(self._labels[columns]) if len(self._labels) else None)
        (start,) = rows.evaluate([self._line[np.append(columns, -1)]])
        return Newton(rows, self.charges.take(columns), start)

    def _candidates(self, entries: Array, least: float, held: Array) -> Array:
        """The `held` columns, and the likeliest of those that would enter above an alpha."""
        most = _LEAST_GROWTH + np.count_nonzero(self._line) // 2
        chosen = np.flatnonzero((entries >= min(least, entries.max())) & ~held)
        if len(chosen) > most:
            chosen = chosen[np.argpartition(-entries[chosen], most)[:most]]
        held = held.copy()
        held[chosen] = True
        return self.charges.sizes(held * 1.0) > 0

    def path(self, alphas: Array) -> list[Solved]:
        rows, charges, done = self.rows, self.charges, list[Solved]()
        entries, held = charges.entries(self._gradient / rows.weight), self._needed
        while len(done) < len(alphas):
            batch = alphas[len(done) :][:_BATCH]
            held = self._candidates(entries, 0.9 * batch[-1], held | (self._line[:-1] != 0))
            newton = self._newton(columns := np.flatnonzero(held))
            part = newton.rows
            assert isinstance(part, Sample)
            found = newton.path(batch)
            pulls = np.array([part.linked(solved.line)[1][0] for solved in found])
            gradients = correlate(self._X, pulls)
            each = charges.entries(gradients / rows.weight) * ~held
            is_missing = each.max(axis=1) > batch * (1 + 1e-9)
            passed = int(is_missing.argmax()) if is_missing.any() else len(batch)
            for solved in found[: passed + 1]:
                self._line = np.zeros(rows.p + 1)
                self._line[np.append(columns, -1)] = solved.line
                done.append(solved._replace(line=self._line))
            self._gradient = gradients[min(passed, len(batch) - 1)]
            if passed < len(batch):
                done.pop()
                entries = (each[passed:] / batch[passed:, None].clip(1e-300)).max(axis=0)
                entries *= alphas[len(done) :][:_BATCH][-1] or 1.0
            else:
                entries, held = charges.entries(self._gradient / rows.weight), self._needed
        return done
