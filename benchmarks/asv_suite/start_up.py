"""Import and first call, each in a new process."""

FIRST_CALL = "import fastreg; fastreg.lasso([[0.0, 1], [1, 0], [2, 2]], [0.0, 1, 3], 0.1)"


class StartUp:
    timeout = 600

    def timeraw_import(self):
        return "import fastreg"

    def timeraw_first_call_warm_cache(self):
        warm = f"subprocess.run([sys.executable, '-c', {FIRST_CALL!r}], check=True)"
        return FIRST_CALL, f"import subprocess, sys; {warm}"

    def timeraw_first_call_cold_cache(self):
        setup = "import os, tempfile; cache = tempfile.TemporaryDirectory()"
        return FIRST_CALL, f"{setup}; os.environ['NUMBA_CACHE_DIR'] = cache.name"
