"""The asv suites. FASTREG_BENCH_SMALL=1 shrinks the data."""

import os

from .compare import median_seconds, time_ours
from .workloads import TABLE, TRACKED

SMALL = os.environ.get("FASTREG_BENCH_SMALL") == "1"


class Workloads:
    params = (TRACKED,)
    param_names = ("workload",)
    timeout = 600

    def setup(self, name):
        self.case = TABLE[name].case(SMALL)
        self.case.verify(self.case.ours())

    def time_call(self, name):
        self.case.ours()

    def peakmem_call(self, name):
        self.case.ours()

    def track_time_over_peer(self, name):
        """Ours over NumPy's, or else scikit-learn's, so that asv reads a rise as a regression."""
        peers = self.case.peers
        return time_ours(self.case) / median_seconds(peers.get("numpy") or peers["sklearn"])

    track_time_over_peer.unit = "ratio"


FIRST_CALL = "import fastreg; fastreg.lasso([[0.0, 1], [1, 0], [2, 2]], [0.0, 1, 3], 0.1)"


class StartUp:
    timeout = 600

    def timeraw_import(self):
        return "import fastreg"

    def timeraw_first_call_warm_cache(self):
        return (
            FIRST_CALL,
            f"import subprocess, sys; subprocess.run([sys.executable, '-c', {FIRST_CALL!r}])",
        )

    def timeraw_first_call_cold_cache(self):
        setup = "import os, tempfile; cache = tempfile.TemporaryDirectory()"
        return FIRST_CALL, f"{setup}; os.environ['NUMBA_CACHE_DIR'] = cache.name"
