"""Fit data four times the size of the workers' memory, and kill a worker midway.

python -m benchmarks.beyond_memory
"""

import os
import signal
import threading
import time

import numpy as np

WORKERS, WORKER_BYTES, COLUMNS, CHUNK_ROWS = 2, 10**9, 50, 100_000


def main():
    import dask.array as da
    from distributed import Client, LocalCluster

    import fastreg

    rows = 4 * WORKERS * WORKER_BYTES // (8 * COLUMNS)
    X = da.random.default_rng(0).standard_normal((rows, COLUMNS), chunks=(CHUNK_ROWS, -1))
    coef = np.arange(COLUMNS, dtype=float)
    y = X.map_blocks(lambda block: block @ coef + 3, drop_axis=1, dtype=float)
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=WORKERS, memory_limit=WORKER_BYTES, **settings) as cluster,
        Client(cluster) as client,
    ):
        fastreg.ols(X[: 4 * CHUNK_ROWS], y[: 4 * CHUNK_ROWS])
        seconds, victim = 0.0, None
        for label in ("undisturbed", "one worker killed"):
            if seconds:
                victim = next(iter(client.run(os.getpid).values()))
                threading.Timer(seconds / 2, os.kill, (victim, signal.SIGKILL)).start()
            start = time.perf_counter()
            error = np.abs(fastreg.ols(X, y).coef - coef).max()
            seconds = time.perf_counter() - start
            assert error < 1e-10
            assert victim not in client.run(os.getpid).values(), "the fit ended before the kill"
            print(f"{X.nbytes / 1e9:.0f} GB, {label}: {seconds:.1f} s, largest error {error:.1e}")


if __name__ == "__main__":
    main()
