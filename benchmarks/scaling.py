"""Speed-up on threads, and growth with size.

python -m benchmarks.scaling threads
python -m benchmarks.scaling projection
python -m benchmarks.scaling growth
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np

import fastreg

from .datasets import curved, gaussian, sparse
from .projection import project
from .timing import SMALL, median, our_seconds, peak_bytes
from .workloads import TABLE

SCALED = (
    "ols 1M×50 C",
    "lwlr 20k×4",
    "lasso path, wide C",
    "sgd 1M×20, full batch, numeric eta0",
    "lowess 100k",
    "fit_groups 20k×50×5, sorted",
    "fit_rolling 200k×5",
)


def _speed_ups(name, times):
    return f"| {name} | {' | '.join(f'{times[0] / t:.1f}' for t in times[1:])} |"


def threads():
    counts = [2**power for power in range(numba.config.NUMBA_NUM_THREADS.bit_length())]
    print(f"| speed-up on threads | {' | '.join(map(str, counts[1:]))} |\n|{'---|' * len(counts)}")
    for name in SCALED:
        case, times = TABLE[name].case(), []
        for count in counts:
            numba.set_num_threads(count)
            times.append(our_seconds(case))
        print(_speed_ups(name, times), flush=True)
    X, y = gaussian(20_000, 30)
    times = []
    for count in counts:
        with ThreadPoolExecutor(count) as pool:
            fits = median(lambda pool=pool: list(pool.map(fastreg.ols, [X] * 64, [y] * 64)))
            times.append(fits.seconds)
    print(_speed_ups("ols 20k×30, from Python threads", times))


def _projected_calls(cut):
    """For each, the goal on 16 cores and a function that makes the call, on 1/`cut` of the rows."""

    def lwlr():
        X, y = curved(400_000 // cut, 4)
        return partial(fastreg.lwlr, X, y, X[:6000], 0.5)

    def groups(count, size, p):
        X, y = gaussian(count // cut * size, p)
        return partial(fastreg.fit_groups, X, y, np.arange(len(y)) // size)

    def fit(function, n, p, **options):
        return lambda: partial(function, *gaussian(n // cut, p, 0.6, 50), **options)

    return {
        "lwlr 400k×4, 6k queries": (10, lwlr),
        "lasso_path 500×20k": (5, fit(fastreg.lasso_path, 500, 20_000, eps=1e-2)),
        "lasso_path 1k×100k": (5, fit(fastreg.lasso_path, 1000, 100_000 // cut, eps=1e-2)),
        "fit_groups 20k×50×5": (10, partial(groups, 20_000, 50, 5)),
        "fit_groups 5k×200×20": (10, partial(groups, 5000, 200, 20)),
        "ols 30k×1k": (10, fit(fastreg.ols, 30_000, 1000)),
        "LassoCV 100k×200": (10, fit(fastreg.LassoCV().fit, 100_000, 200)),
        "LassoCV 500×5k": (10, fit(fastreg.LassoCV().fit, 500, 5000)),
    }


def projection(cores=16):
    print(f"| call | ms on 1 thread | projected speed-up on {cores} cores | goal |\n|{'---|' * 4}")
    for name, (goal, make) in _projected_calls(20 if SMALL else 1).items():
        alone, seconds, _ = project(make(), cores)
        print(f"| {name} | {alone * 1e3:,.0f} | {alone / seconds:.1f} | {goal} |", flush=True)


def _growing_calls():
    """For each, the usual number of rows and a function that makes the call at any number."""

    def tall(function, p, *arguments, **options):
        return lambda n: partial(function, *gaussian(n, p, 0.6, 20), *arguments, **options)

    def wide(function, *arguments, **options):
        return lambda p: partial(function, *gaussian(500, p, 0.6, 50), *arguments, **options)

    def thin(function, layout, *arguments, **options):
        return lambda n: partial(
            function, *sparse(n, 5000, 0.005, 500, layout), *arguments, **options
        )

    epochs = {"max_iter": 5, "tol": None}
    return {
        "ols, n × 50": (1_000_000, tall(fastreg.ols, 50)),
        "RidgeCV, n × 50": (300_000, tall(fastreg.RidgeCV().fit, 50)),
        "ridge, 500 × n": (20_000, wide(fastreg.ridge)),
        "ridge, sparse n × 5000": (100_000, thin(fastreg.ridge, "csr")),
        "lasso_path, n × 200": (100_000, tall(fastreg.lasso_path, 200)),
        "lasso_path, 500 × n": (20_000, wide(fastreg.lasso_path, eps=1e-2)),
        "lasso_path, sparse n × 5000": (20_000, thin(fastreg.lasso_path, "csc", eps=1e-2)),
        "LassoCV, n × 200": (100_000, tall(fastreg.LassoCV().fit, 200)),
        "sgd, n × 20": (1_000_000, tall(fastreg.sgd, 20, **epochs)),
        "sgd, sparse n × 5000": (200_000, thin(fastreg.sgd, "csr", **epochs)),
        "polynomial, n × 6, degree 3": (200_000, tall(fastreg.polynomial, 6, 3)),
        "stagewise, n × 100": (100_000, tall(fastreg.stagewise, 100, n_steps=2000)),
        "lowess, n": (100_000, lambda n: partial(fastreg.lowess, *curved(n, 1), 0.1)),
        "fit_groups, n × 5": (
            1_000_000,
            lambda n: tall(fastreg.fit_groups, 5, np.arange(n) // 50)(n),
        ),
        "fit_rolling, n × 5": (200_000, tall(fastreg.fit_rolling, 5, 250)),
    }


def _cost(call):
    """Seconds, and the peak of the arrays that the call makes, in megabytes."""
    return median(call).seconds, peak_bytes(call) / 1e6


def growth():
    print("| call | n | time at 10n over n | MB at n | MB at 10n |\n|---|---|---|---|---|")
    for name, (n, make) in _growing_calls().items():
        (before, small), (after, large) = _cost(make(n)), _cost(make(10 * n))
        print(f"| {name} | {n:,} | {after / before:.1f} | {small:.1f} | {large:.1f} |", flush=True)


if __name__ == "__main__":
    {"threads": threads, "projection": projection, "growth": growth}[sys.argv[1]]()
