"""The rows of Dask collections. One pass gives a step's loss and its least-squares problem."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastreg.core import distributed
from fastreg.core.columns import is_far, scales
from fastreg.core.moments import QRFactor
from fastreg.data.reading import Intake, Reading
from fastreg.jit.decorators import Array
from fastreg.models.glm.families import Family, as_sample, row_count, with_offset_gaps
from fastreg.models.glm.samples import Point, Rows, Sample, merge_null_sums, products, recentred


class _Reader(NamedTuple):
    intake: Intake
    family: Family
    origins: Array

    def apply(
        self, each: Callable[[Sample], Any], X: Any, y: Any, weights: Any, offset: Any
    ) -> Any:
        n, y = row_count(y), with_offset_gaps(y, offset, self.intake.missing)
        data, rows = distributed.read_chunk(self.intake, X, y, weights)
        if data is None or not data.weight:
            return None
        data = data._replace(X=recentred(data.X, self.origins))
        return each(as_sample(data, offset, self.family, n, rows.kept))


class _Survey(NamedTuple):
    moments: QRFactor
    null_sums: Array

    @classmethod
    def of(cls, part: Sample) -> "_Survey":
        return cls(distributed.chunk_factor(part.data), part.null_sums())

    def merged(self, other: "_Survey") -> "_Survey":
        sums = merge_null_sums(self.null_sums, other.null_sums)
        return _Survey(self.moments.merged(other.moments), sums)


class _Pass(NamedTuple):
    products: Array
    sums: Array
    moments: QRFactor

    @classmethod
    def of(cls, line: Array, part: Sample) -> "_Pass":
        rows, sums = part.link(etas := part.etas(line))
        moments = distributed.chunk_factor(part.reweighted(etas, rows, part.data.X))
        return cls(products(part.data.X, rows[:1])[0], sums, moments)

    def merged(self, other: "_Pass") -> "_Pass":
        moments = self.moments.merged(other.moments)
        return _Pass(self.products + other.products, self.sums + other.sums, moments)


class LazyRows(Rows):
    def __init__(
        self, X: Any, y: Any, sample_weight: Any, offset: Any, family: Family, reading: Reading
    ) -> None:
        self._chunks = distributed.Chunks(X, y, sample_weight, offset=offset)
        intake = distributed.intake_of(self._chunks, X, y, reading)
        self._reader, self._centred = _Reader(intake, family, np.zeros(0)), reading.centred
        self._survey = self.reduce(_Survey.of, _Survey.merged)
        moments = self._survey.moments
        self.p, self.weight, self.loss, self.names = (
            moments.p,
            moments.weight,
            family.loss,
            intake.names,
        )
        self.intake = intake._replace(n_rows=moments.count)
        is_moved = is_far(moments.means, moments.squares, self.weight, 1e3) & reading.centred
        self.origins = (moments.means * is_moved)[: self.p]
        self._reader = self._reader._replace(origins=self.origins)
        self._latest: tuple[Array, _Pass] | None = None

    def reduce(self, each: Callable[[Sample], Any], merged: Callable[[Any, Any], Any]) -> Any:
        on_chunk = functools.partial(self._reader.apply, each)
        return self._chunks.reduce(on_chunk, merged, self._chunks.offsets)

    def null_sums(self) -> Array:
        return np.asarray(self._survey.null_sums)

    def columns(self, centred: bool) -> tuple[Array, Array]:
        moments = self._survey.moments if centred else self._survey.moments.uncentred()
        squares = moments.squares[: self.p] * moments.live
        return moments.means[: self.p] - self.origins, scales(squares, self.weight)

    def _pass(self, line: Array) -> _Pass:
        if self._latest is None or self._latest[0] is not line:
            self._latest = line, self.reduce(functools.partial(_Pass.of, line), _Pass.merged)
        return self._latest[1]

    def evaluate(self, lines: list[Array]) -> list[Point]:
        return [Point.of(line, (found := self._pass(line)).products, found.sums) for line in lines]

    def working(self, point: Point, layout: str = "csr") -> QRFactor:
        moments = self._pass(point.line).moments
        return moments if self._centred else moments.uncentred()
