"""A code for each distinct row of an array of bits, by a hash table."""

import numpy as np

from fastreg.jit.decorators import Array, Borrowed, inline, serial

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Its multiples spread consecutive integers evenly.
_EMPTY = -1


@inline
def _find(words: Array, row: int, width: int, table: Array, distinct: Array) -> tuple[int, int]:
    """The slot that holds a row's code, or the empty one that should, and what is in it."""
    mixed, half = np.uint64(0), np.uint64(32)
    for j in range(width):
        mixed ^= words[row, j]
        mixed = (mixed ^ (mixed >> half)) * _GOLDEN
    slot = ((mixed >> half) * np.uint64(len(table))) >> half
    while table[slot] != _EMPTY:
        code, differences = np.uint64(table[slot]), np.uint64(0)
        for j in range(width):
            differences |= words[row, j] ^ distinct[code, j]
        if not differences:
            break
        slot = (slot + np.uint64(1)) & np.uint64(len(table) - 1)
    return slot, table[slot]  # type: ignore[return-value]


@inline
def _code_from(words: Array, width: int, state: tuple[int, int], arrays: tuple[Array, ...]) -> int:
    (start, count), (table, distinct, firsts, codes) = state, arrays
    for row in range(np.uint64(start), np.uint64(len(words))):
        slot, code = _find(words, row, width, table, distinct)
        if code == _EMPTY:
            if count == len(firsts):
                return count + 1
            code = table[slot] = count
            firsts[code], count = row, count + 1
            for j in range(width):
                distinct[code, j] = words[row, j]
        codes[row] = code
    return count


@serial
def _extend(
    words: Borrowed, known: int, table: Array, distinct: Array, firsts: Array, codes: Array
) -> int:
    """Go on from `known` distinct rows. Return their new count, which is too many if no room."""
    width, start = words.shape[1], firsts[known - 1] + 1 if known else 0
    for code in range(known):
        for j in range(width):
            distinct[code, j] = words[firsts[code], j]
        table[_find(words, firsts[code], width, table, distinct)[0]] = code
    if width == 1:  # A constant width halves the time for numbers.
        return _code_from(words, 1, (start, known), (table, distinct, firsts, codes))
    return _code_from(words, width, (start, known), (table, distinct, firsts, codes))


def code_rows(words: Array) -> tuple[Array, Array]:
    """Where each distinct row of a uint64 matrix first is, and each row's place among those."""
    firsts, codes, room = np.empty(0, np.int64), np.empty(len(words), np.int64), 256
    while True:
        known, firsts = len(firsts), np.append(firsts, np.empty(room - len(firsts), np.int64))
        table, distinct = (
            np.full(4 * room, _EMPTY, np.int32),
            np.empty((room, words.shape[1]), "u8"),
        )
        if (count := _extend(words, known, table, distinct, firsts, codes)) <= room:
            return firsts[:count], codes
        room *= 4
