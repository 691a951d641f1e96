"""Time the import and first call in a new process: python -m benchmarks.start_up"""

import os
import subprocess
import sys
import tempfile
import time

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


def main():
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


if __name__ == "__main__":
    main()
