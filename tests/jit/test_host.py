"""fastreg inside someone else's program. Each case runs in its own process, with a time-out."""

import shutil
import signal
import sys
import time
import zipfile

import pytest

from tests.helpers import ROOT, finish, run_python, start_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these cases fork, and use OpenMP")

PRELUDE = """
import multiprocessing, os, threading, numpy as np
X = np.random.default_rng(0).standard_normal((60_000, 12))
y = X @ np.arange(12.0)

def fit(_=None):
    import fastreg
    return bool(np.allclose(fastreg.ols(X, y).coef, np.arange(12.0)))

def in_child():
    if not (pid := os.fork()):
        os._exit(not fit())
    return os.waitpid(pid, 0)[1] == 0
"""
CASES = {
    "threads": """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(7) as pool:
    others = pool.map(fit, range(70))
    print(all(fit() for _ in range(10)) and all(others))
""",
    "forks": """
before = in_child()
with multiprocessing.get_context("fork").Pool(2) as early:
    fit()
    with multiprocessing.get_context("fork").Pool(2) as late:
        print(before and in_child() and all(early.map(fit, range(4)) + late.map(fit, range(4))))
""",
    "import after the host's pool and a fork": """
import numba
numba.njit(parallel=True)(lambda a: a.sum())(y)
print(in_child())
""",
    "fork while another thread compiles": """
import fastreg, numba, time
from numba.core.compiler_lock import global_compiler_lock
held = threading.Event()
def compile_slowly():
    with global_compiler_lock:
        held.set(), time.sleep(0.5)
threading.Thread(target=compile_slowly).start()
held.wait()
print(in_child())
""",
    "joblib and searches": """
import fastreg, joblib
from sklearn.model_selection import GridSearchCV
fit()
search = GridSearchCV(fastreg.Ridge(), {"alpha": [1e6, 1e-3]}, n_jobs=2, cv=2, error_score="raise")
jobs = joblib.Parallel(2)(joblib.delayed(fit)() for _ in range(4))
print(search.fit(X, y).best_params_["alpha"] == 1e-3 and all(jobs))
""",
}


@pytest.mark.parametrize("layer", ["omp", "workqueue"])
@pytest.mark.parametrize("case", CASES)
def test_concurrency(case, layer):
    assert (
        run_python(PRELUDE + CASES[case], NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="2")
        == "True"
    )


STATE = """
import sys, warnings, fastreg, numba
state = lambda: (dict(os.environ), np.geterr(), np.random.get_state()[2], list(warnings.filters))
before = state()
fit(), fastreg.lasso(X, y, 0.1)
assert state() == before and multiprocessing.get_start_method(allow_none=True) is None
assert not {"sklearn", "pandas"} & set(sys.modules)
try:
    print(bool(numba.threading_layer()))
except ValueError:
    print(False)
"""


@pytest.mark.parametrize(
    ("serial", "threads", "pool"), [("0", "2", "True"), ("1", "2", "False"), ("0", "1", "False")]
)
def test_host_state_and_thread_switches(serial, threads, pool):
    assert run_python(PRELUDE + STATE, FASTREG_SERIAL=serial, NUMBA_NUM_THREADS=threads) == pool


LONG_CALLS = {
    "ols": "fastreg.ols(np.broadcast_to(X[:1], (n, 12)), np.broadcast_to(1.0, n)) ",
    "sgd": "fastreg.sgd(X, y, max_iter=n // 60_000, tol=None)",
    "lwlr": "fastreg.lwlr(X, y, np.resize(X, (min(n // 600, 10**6), 12)), 3.0)",
}


@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c(name):
    process = start_python(f"""{PRELUDE}
import fastreg, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
call = lambda n: {LONG_CALLS[name]}
call(600_000)
try:
    print(flush=True)
    call(10**11)
except KeyboardInterrupt:
    print("stopped")
""")
    process.stdout.readline()
    time.sleep(1)
    process.send_signal(signal.SIGINT)
    assert finish(process, timeout=30) == "stopped"  # Uninterrupted, each would take minutes.


SMALL_KERNEL = """
import numpy as np
from fastreg.core.kernels.triangular import solve_rows
rows = np.array([[8.0]])
solve_rows(np.array([[2.0]]), rows)
print(rows[0, 0], sum(solve_rows.stats.cache_hits.values()))
"""


def test_the_cache_survives_races_truncation_and_upgrades(tmp_path):
    shutil.copytree(
        ROOT / "fastreg", tmp_path / "fastreg", ignore=shutil.ignore_patterns("__pycache__")
    )
    here = {"cwd": tmp_path, "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    racers = [start_python(SMALL_KERNEL, **here) for _ in range(8)]
    assert {finish(racer).split()[0] for racer in racers} == {"2.0"}
    assert run_python(SMALL_KERNEL, **here) == "2.0 1"
    (stored,) = (tmp_path / "cache").glob("*/*")
    stored.write_bytes(stored.read_bytes()[:500])
    assert run_python(SMALL_KERNEL, **here) == "2.0 0"
    unrelated = tmp_path / "fastreg/models/stagewise/kernels.py"
    unrelated.write_text(unrelated.read_text() + "# An edit that this kernel cannot reach.\n")
    assert run_python(SMALL_KERNEL, **here) == "2.0 1"
    helper = tmp_path / "fastreg/jit/simd.py"
    helper.write_text(helper.read_text().replace("    return result\n", "    return result + 1\n"))
    assert run_python(SMALL_KERNEL, **here) == "1.75 0"


def test_code_for_one_processor_is_not_loaded_on_another(tmp_path):
    native = {"NUMBA_CACHE_DIR": str(tmp_path)}
    generic = {**native, "NUMBA_CPU_NAME": "generic"}
    runs = [run_python(SMALL_KERNEL, **host) for host in (native, generic, native, generic)]
    assert runs == ["2.0 0", "2.0 0", "2.0 1", "2.0 1"]


def test_an_upgrade_inside_a_zip_file_is_noticed(tmp_path):
    for edit, expected in (("", "2.0 0"), ("", "2.0 1"), (" / 2", "1.0 0")):
        with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
            for path in (ROOT / "fastreg").rglob("*.py"):
                text = path.read_text().replace(") / factor[i, i]", f") / factor[i, i]{edit}")
                archive.writestr(str(path.relative_to(ROOT)), text)
        code = f"import sys; sys.path.insert(0, 'app.zip')\n{SMALL_KERNEL}"
        assert run_python(code, cwd=tmp_path, NUMBA_CACHE_DIR=str(tmp_path / "cache")) == expected


def test_nowhere_to_write(tmp_path):
    # Files in place of the folders block even root.
    shutil.copytree(
        ROOT / "fastreg", tmp_path / "fastreg", ignore=shutil.ignore_patterns("__pycache__")
    )
    for blocked in ("fastreg/__pycache__", "home"):
        (tmp_path / blocked).touch()
    home = str(tmp_path / "home")
    assert (
        run_python(SMALL_KERNEL, cwd=tmp_path, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR="")
        == "2.0 0"
    )
