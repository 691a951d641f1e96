"""Time the import and first call in a new process: python -m benchmarks.start_up [pattern]

Run it where a precompiled wheel is installed to time that: its cold and warm times should agree.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DATA = "import numpy as np; X = np.random.default_rng(0).random((100, 20)); y = X[:, 0] + X[:, 1]"
FIRST_CALLS = {
    "fastreg": (
        "lasso(X, y, 1e-3)",
        "ols(X, y)",
        "glm(X, y, 'poisson')",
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
TOUR = Path(__file__).parents[1] / "docs" / "tour.py"
WARM_RUNS = 5


def cold_and_warm(code):
    """The seconds with an empty cache, and the median with the cache that that leaves."""
    times = []
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "NUMBA_CACHE_DIR": cache}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        for _ in range(1 + WARM_RUNS):
            start = time.perf_counter()
            command = [sys.executable, "-P", "-c", code]
            subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
            times.append(time.perf_counter() - start)
    return times[0], statistics.median(times[1:])


def main(pattern=""):
    jobs = {
        f"{module}.{call.split('(')[0]}": f"{DATA}; import {module}; {module}.{call}"
        for module, calls in FIRST_CALLS.items()
        for call in calls
    }
    jobs["the tour"] = f"import runpy; runpy.run_path({str(TOUR)!r}, run_name='__main__')"
    print("| new process: import and first call | cold cache, s | warm cache, s |\n|---|---|---|")
    for name, code in jobs.items():
        if re.search(pattern, name):
            cold, warm = cold_and_warm(code)
            print(f"| {name} | {cold:.1f} | {warm:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
