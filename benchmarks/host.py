"""Start-up times and thread scaling.

python -m benchmarks.host start-up
python -m benchmarks.host threads
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from .compare import median_seconds, time_ours
from .workloads import TABLE

DATA = "import numpy as np; X = np.random.default_rng(0).random((100, 20)); y = X[:, 0] + X[:, 1]"
FIRST_CALLS = {
    "fastreg": (
        "lasso(X, y, 1e-3)",
        "ols(X, y)",
        "sgd(X, y)",
        "polynomial(X[:, :2], y)",
        "stagewise(X, y)",
        "lwlr(X[:, :2], y, X[:, :2])",
        "lowess(X[:, 0], y)",
        "fit_groups(X, y, y > 1)",
        "fit_rolling(X, y, 50)",
    ),
    "skglm": ("Lasso(1e-3).fit(X, y)",),
    "sklearn.linear_model": ("Lasso(1e-3).fit(X, y)",),
}
SCALED = (
    "ols 1M×50 C",
    "lwlr 20k×4",
    "lasso path, wide C",
    "sgd 1M×20, full batch, numeric eta0",
    "lowess 100k",
    "fit_groups 20k×50×5, sorted",
    "fit_rolling 200k×5",
)


def start_up():
    print("| new process: import and first call | cold cache, s | warm cache, s |\n|---|---|---|")
    for module, calls in FIRST_CALLS.items():
        for call in calls:
            command, times = [sys.executable, "-c", f"{DATA}; import {module}; {module}.{call}"], []
            with tempfile.TemporaryDirectory() as cache:
                for _ in range(2):
                    start = time.perf_counter()
                    subprocess.run(
                        command, env={**os.environ, "NUMBA_CACHE_DIR": cache}, check=True
                    )
                    times.append(time.perf_counter() - start)
            print(
                f"| {module}.{call.split('(')[0]} | {times[0]:.1f} | {times[1]:.2f} |", flush=True
            )


def _speed_ups(name, times):
    return f"| {name} | {' | '.join(f'{times[0] / t:.1f}' for t in times[1:])} |"


def threads():
    import numba

    import fastreg

    from .datasets import gaussian

    counts = [2**power for power in range(numba.config.NUMBA_NUM_THREADS.bit_length())]
    print(f"| speed-up on threads | {' | '.join(map(str, counts[1:]))} |\n|{'---|' * len(counts)}")
    for name in SCALED:
        case, times = TABLE[name].case(), []
        for count in counts:
            numba.set_num_threads(count)
            times.append(time_ours(case))
        print(_speed_ups(name, times), flush=True)
    X, y = gaussian(20_000, 30)
    times = []
    for count in counts:
        with ThreadPoolExecutor(count) as pool:
            times.append(
                median_seconds(
                    lambda pool=pool: list(pool.map(fastreg.ols, [X] * 64, [y] * 64)), 0.0
                )
            )
    print(_speed_ups("ols 20k×30, from Python threads", times))


if __name__ == "__main__":
    {"start-up": start_up, "threads": threads}[sys.argv[1]]()
