"""Ridge at a run of nearby alphas, from the factor at their centre α₀.

S = (XᵀX + α₀M)⁻¹·α₀M has its eigenvalues in [0, 1], whatever the columns' scales. With r = α/α₀
and t = (1 - √r)/(1 + √r), the fit at α is (w₀ + 2·Σ tᵏ·Tₖ(2S - I)·w₀)/√r, by the generating
function of Chebyshev's polynomials. Each term costs one solve, which all the alphas share.
"""

from typing import NamedTuple

from fastreg.core.kernels.triangular import solve_both
from fastreg.jit.decorators import Array, serial
from fastreg.jit.simd import add_scaled, copy


class Series(NamedTuple):
    factor: Array
    ridge: Array  # α₀M, which the factor includes.
    roots: Array  # √r, for each alpha.
    recent: Array  # The last three terms, which carry the recurrence from one call to the next.


@serial
def add_terms(series: Series, cross: Array, span: tuple[int, int], coefs: Array) -> None:
    """Add a span of terms to one target's coefficients, alphas × columns. `cross` is its Xᵀy."""
    recent, p = series.recent, len(series.ridge)
    for k in range(span[0], span[1]):
        term, last, older = recent[k % 3], recent[(k + 2) % 3], recent[(k + 1) % 3]
        if k == 0:
            copy(term, cross, p)
        else:
            for j in range(p):
                term[j] = series.ridge[j] * last[j]
        solve_both(series.factor, term, p)
        for j in range(p if k else 0):
            shifted = 2.0 * term[j] - last[j]
            term[j] = shifted if k == 1 else 2.0 * shifted - older[j]
        for a, root in enumerate(series.roots):
            weight = 2.0 * ((1.0 - root) / (1.0 + root)) ** k if k else 1.0
            add_scaled(coefs[a], weight / root, term, p)
