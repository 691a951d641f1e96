"""Forward stagewise steps, on cached rows of the Gram matrix."""

import math

import numpy as np

from fastreg.jit.decorators import Array, serial
from fastreg.jit.simd import LANES, fma, if_less, load, splat, store

GRADIENT, UNIT, COST = range(3)
FULL, STALLED = -1, -2


@serial
def take_steps(
    table: Array, gram: Array, slots: Array, step: float, uphill: bool, moves: Array
) -> tuple[int, int]:
    """Record steps in `moves`, each as ±(column + 1). Return how many, and why it stopped.

    A step on column j is step·UNIT[j] long and lowers RSS by 2·step·(|GRADIENT|·UNIT - step·COST).
    The reason is FULL, STALLED, or a column whose Gram row, gram[slots[column]], is missing.
    The table and rows are padded to whole vectors, with an infinite cost.
    """
    lanes, move, row = np.empty((3, LANES)), 0.0, -1
    for lane in range(LANES):
        lanes[2, lane] = lane
    for taken in range(len(moves) + 1):
        best, where, column = splat(-math.inf), splat(0.0), load(lanes, (2, 0))
        for j in range(0, table.shape[1], LANES):
            gradient = load(table, (GRADIENT, j))
            if row >= 0:
                gradient = fma(-move, load(gram, (row, j)), gradient)
                store(table, (GRADIENT, j), gradient)
            size = if_less(gradient, 0.0, 0.0 - gradient, gradient)
            gain = size * load(table, (UNIT, j)) - step * load(table, (COST, j))
            where, best = if_less(best, gain, column, where), if_less(best, gain, gain, best)
            column += LANES
        if taken == len(moves):
            break
        store(lanes, (0, 0), best)
        store(lanes, (1, 0), where)
        top, first = lanes[0, 0], lanes[1, 0]
        for lane in range(1, LANES):
            other, at = lanes[0, lane], lanes[1, lane]
            first = if_less(top, other, at, if_less(other, top, first, min(first, at)))
            top = max(top, other)
        if top == -math.inf or (top <= 0.0 and not uphill):
            return taken, STALLED
        chosen = int(first)
        row = slots[chosen]
        if row < 0:
            return taken, chosen
        sign = 1 if table[GRADIENT, chosen] > 0.0 else -1
        moves[taken], move = sign * (chosen + 1), sign * step * table[UNIT, chosen]
    return len(moves), FULL
