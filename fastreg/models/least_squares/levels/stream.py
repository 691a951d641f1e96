"""What a stream of tables keeps by level, so that it can go on to any number of levels."""

import dataclasses
from typing import Any

import numpy as np

from fastreg.core.level_moments import LevelMoments
from fastreg.core.moments import QRFactor
from fastreg.data.arrays import Data
from fastreg.data.encoding import Encoding

Stored = dict[str, Any]
"""`LevelMoments` as plain values. They hold every level, since the reference may yet change."""


def _every_level(encoding: Encoding) -> Encoding:
    return dataclasses.replace(encoding, references=()) if encoding.references else encoding


def _moved(moments: LevelMoments, source: Encoding, target: Encoding) -> LevelMoments:
    return moments.mapped(target._places_of(source), target._layout.places, target._layout.spans)


def _restored(stored: Stored, encoding: Encoding, k: int) -> LevelMoments:
    """Users can change what is stored, so its shapes are checked."""
    from scipy.sparse import coo_array

    widths, _, places, spans, _ = encoding._layout
    p, numbers = sum(widths), QRFactor.checked(stored["numbers"], len(places), k)
    totals, sums = np.reshape(stored["totals"], p), np.reshape(stored["sums"], (p, len(places) + k))
    pairs = coo_array((stored["shared"], stored["pairs"]), (p, p + 1))
    return LevelMoments(numbers, totals, sums, pairs, places, spans)


def add_chunk(
    stored: Stored | None, before: Encoding | None, data: Data, encoding: Encoding
) -> tuple[Stored, LevelMoments]:
    """Take in a table with this `encoding`. Return what to store, and the moments of its terms."""
    whole = _every_level(encoding)
    places, spans = whole._layout.places, whole._layout.spans
    terms = np.append(whole._places_of(encoding), 0).astype(np.int32)
    codes = np.where(data.X.codes < 0, spans[:, :1].astype(np.int32), terms[data.X.codes])
    X = data.X._replace(places=places, codes=codes, spans=spans, n_columns=sum(whole.widths))
    moments = LevelMoments.of(data._replace(X=X, names=whole.names))
    if stored and before:
        earlier = _every_level(before)
        moments = _moved(_restored(stored, earlier, moments.k), earlier, whole).merged(moments)
    pairs = moments.pairs.tocoo()
    stored = {
        "numbers": moments.numbers.packed,
        "totals": moments.totals,
        "sums": moments.sums,
        "pairs": pairs.coords,
        "shared": pairs.data,
    }
    return stored, _moved(moments, whole, encoding) if encoding.references else moments
