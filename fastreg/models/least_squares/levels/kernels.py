"""Passes over a table's rows, once its levels' own equations are solved."""

from typing import NamedTuple

import numpy as np

from fastreg.core.kernels.storage import Responses, entries, fill_numbers, share
from fastreg.data.designs import Compressed, Design, Table
from fastreg.jit.decorators import Array, Borrowed, allocating, helper, kernel, prange, signed
from fastreg.jit.simd import add_scaled, fill, fma, short_dot

_ROWS = 2048


@allocating
def _subtract_run(
    X: Table, y: Array, centres: Array, effects: Array, span: tuple[int, int], left: Array
) -> None:
    every, width = np.empty(0, np.int64), len(X.places)
    for start in range(span[0], span[1], _ROWS):
        count = min(_ROWS, span[1] - start)
        for j in range(len(left)):
            values, own = left[j, start:], effects[j]
            if j < width:
                fill_numbers(X, j, every, (start, count), values)
            else:
                for i in range(count):
                    values[i] = y[np.uint64(start + i), j - width]
            origin, offset = centres[0, j], centres[1, j] + own[-1]
            for i in range(count):
                values[i] = values[i] - origin - offset
            for column in range(len(X.codes)):
                codes = X.codes[column, start:]
                for i in range(count):
                    values[i] -= own[np.uint64(codes[i] + 1)]


@kernel
def subtract_levels(
    X: Design, responses: Responses, centres: Borrowed, effects: Array, left: Array, tasks: int
) -> None:
    """Fill a row of `left` with each of [numbers y], less its centres and its levels' effects.

    A row of `effects` has a zero for NO_TERM, then a value for each term, then the constant.
    """
    y = responses[0]
    for task in prange(tasks):
        _subtract_run(X, y, centres, effects, share(X.n_rows, signed(task), tasks), left)


class Forms(NamedTuple):
    """A row's leverage over its weight is γ + vᵀAv - 2αg·vᵀBt + αg²·tᵀHt.

    Here c is its eliminated level's row of the links, e indicates its other levels, v = e - γc, and
    t = Nᵀc. The last two terms come from the null directions N, and vanish with α.
    """

    inverse: Array  # A.
    own: Array  # What each of the others adds to eᵀAe, by itself and with the constant.
    constant: int  # Its place among the others, or -1.
    null: Array  # Nᵀ.
    moved: Array  # B.
    null_form: Array  # H.
    inverses: Array  # γ, for each eliminated level.
    gains: Array  # g.
    alpha: float


@helper
def _apply_inverse(links: Compressed, inverse: Array, level: int, product: Array) -> None:
    """Fill in A·c, at least where c has an entry."""
    size = len(inverse)
    if 8 * (links.starts[level + 1] - links.starts[level]) > size:
        fill(product, 0.0, size)
        for k in entries(links, level):
            add_scaled(product, links.values[k], inverse[links.indices[k]], size)
        return
    for k in entries(links, level):
        row, total = inverse[links.indices[k]], 0.0
        for m in entries(links, level):
            total = fma(row[links.indices[m]], links.values[m], total)
        product[links.indices[k]] = total


@helper
def _level_forms(
    links: Compressed, forms: Forms, level: int, space: tuple[Array, Array], parts: Array
) -> float:
    """Return what a level's rows share, and fill in what each of its links adds to their rows."""
    (product, t), inverse, gain = space, forms.inverses[level], forms.gains[level]
    _apply_inverse(links, forms.inverse, level, product)
    fill(t, 0.0, len(t))
    for j in range(len(t)):
        for k in entries(links, level):
            t[j] = fma(links.values[k], forms.null[j, links.indices[k]], t[j])
    shared = inverse
    for j in range(len(t)):
        if t[j]:
            shared += forms.alpha * gain * gain * t[j] * short_dot(forms.null_form[j], t, len(t))
    for k in entries(links, level):
        slot = links.indices[k]
        a, b = inverse * product[slot], forms.alpha * gain * short_dot(forms.moved[slot], t, len(t))
        parts[k] = forms.own[slot] - 2.0 * (a + b)
        shared += links.values[k] * inverse * (a + 2.0 * b)
        if slot == forms.constant:  # Every row has this link.
            shared += parts[k]
    return shared


@allocating
def _forms_run(
    links: Compressed, forms: Forms, span: tuple[int, int], shared: Array, parts: Array
) -> None:
    space = np.zeros(links.n_columns), np.zeros(len(forms.null))
    for level in range(span[0], span[1]):
        shared[level] = _level_forms(links, forms, level, space, parts)


@kernel
def level_forms(links: Design, forms: Forms, cuts: Array, shared: Array, parts: Array) -> None:
    """Do `_level_forms` for the levels from the first of `cuts` to the last."""
    for task in prange(len(cuts) - 1):
        _forms_run(links, forms, (cuts[task], cuts[signed(task) + 1]), shared, parts)


@helper
def _gather_run(
    places: Array, slots: Array, parts: Array, inverse: Array, span: tuple[int, int], out: Array
) -> None:
    for start in range(span[0], span[1], _ROWS):
        own, count = out[start:], min(_ROWS, span[1] - start)
        fill(own, 0.0, count)
        for j in range(len(slots)):
            for m in range(j):
                ours, theirs = slots[j, start:], slots[m, start:]
                for i in range(count):
                    own[i] = fma(2.0, inverse[ours[i], theirs[i]], own[i])
        for j in range(len(places)):
            ours = places[j, start:]
            for i in range(count):
                own[i] += parts[ours[i]]


@kernel
def gather_leverages(
    places: Array, slots: Array, parts: Array, inverse: Array, out: Array, tasks: int
) -> None:
    """Add up the `parts` at each row's `places`, and A at each pair of its `slots`."""
    for task in prange(tasks):
        _gather_run(places, slots, parts, inverse, share(len(out), signed(task), tasks), out)
