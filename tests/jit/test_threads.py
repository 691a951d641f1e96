"""Which calls get which threads, in each kind of host. The hosts are real processes."""

import math
import os
import sys
import threading

import numpy as np
import pytest

import fastreg
from benchmarks import datasets
from fastreg.core.columns import correlate
from fastreg.jit import host, threads
from tests.helpers import ROOT, assert_close, run_python

in_process = pytest.mark.skipif(
    sys.platform != "linux" or host.usable_cores() < 2, reason="needs OpenMP and two cores"
)

PRELUDE = """
import os, threading, time, numpy as np
from concurrent.futures import ThreadPoolExecutor
X = np.random.default_rng(0).standard_normal((60_000, 30))
y = X @ np.arange(30.0)

def is_helped(_=None):
    "Whether other threads did some of a large fit's work."
    import fastreg
    fastreg.ols(X, y)
    whole, own = time.process_time(), time.thread_time()
    for _ in range(5):
        assert np.allclose(fastreg.ols(X, y).coef, np.arange(30.0))
    return time.thread_time() - own < 0.9 * (time.process_time() - whole)

def idle_thread():
    threading.Thread(target=threading.Event().wait, daemon=True).start()
"""


def run(code, **environment):
    """Run with none of the caller's settings for threads, and with no thread spinning."""
    unset = {"NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "FASTREG_SERIAL"} - set(environment)
    clear = f"import os\nfor name in {sorted(unset)}: os.environ.pop(name, None)\n"
    quiet = {"OPENBLAS_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
    return run_python(clear + PRELUDE + code, **quiet, **environment)


@in_process
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_a_notebook_and_a_server_use_the_cores(layer):
    code = """
import fastreg, numba
idle_thread()
with ThreadPoolExecutor(1) as server:
    print(server.submit(is_helped).result(), is_helped())
numba.njit(lambda a: a + 1)(1)
print(is_helped())
numba.set_num_threads(1)
print(is_helped())
"""
    assert run(code, NUMBA_THREADING_LAYER=layer).split() == ["True", "True", "True", "False"]


HOST_KERNELS = {
    "loop": "own = numba.njit(parallel=True, nogil=True, cache=True)(double)",
    "ufunc": "own = numba.vectorize(['f8(f8)'], target='parallel')(double)",
}


@in_process
@pytest.mark.parametrize(("kind", "is_early"), [("loop", False), ("loop", True), ("ufunc", False)])
def test_the_host_may_run_its_own_kernels_on_the_workqueue(kind, is_early, tmp_path_factory):
    # The second loop comes from Numba's cache, if the first has run.
    module = tmp_path_factory.getbasetemp() / f"host_{kind}.py"
    if not module.exists():
        module.write_text(f"import numba\ndef double(a): return a * 2\n{HOST_KERNELS[kind]}")
    code = f"""
import sys
sys.path.append({str(module.parent)!r})
def host(turns):
    from {module.stem} import own
    return all((own(y) == 2 * y).all() for _ in range(turns))
{"host(1)" if is_early else "idle_thread(); assert is_helped()"}
with ThreadPoolExecutor(1) as pool:
    running = pool.submit(host, 1500)
    while not running.done():
        is_helped()
    print(running.result(), is_helped())
"""
    assert run(code, NUMBA_THREADING_LAYER="workqueue") == "True False"


@in_process
def test_spawned_workers_are_serial_until_told(tmp_path):
    (tmp_path / "job.py").write_text(f"""{PRELUDE}
def both():
    import fastreg
    before = is_helped()
    fastreg.set_serial(False)
    return before, is_helped()
""")
    code = """
import job, multiprocessing
from distributed import Client
from joblib.externals.loky import ProcessPoolExecutor
from fastreg.jit.host import is_spawned
with multiprocessing.get_context("spawn").Pool(1) as pool, ProcessPoolExecutor(1) as loky:
    first, second = pool.apply_async(job.both), loky.submit(job.both)
    with Client(n_workers=1, host="127.0.0.1", dashboard_address=None) as dask:
        print(first.get(), second.result(), dask.submit(is_spawned).result(), is_spawned())
"""
    path = os.pathsep.join([str(tmp_path), str(ROOT)])
    assert run(code, PYTHONPATH=path) == "(False, True) (False, True) True False"


@in_process
def test_openmp_keeps_the_hosts_count():
    code = """
import ctypes
openmp = ctypes.CDLL("libgomp.so.1")
openmp.omp_set_num_threads(7)
print(is_helped(), openmp.omp_get_max_threads())
"""
    assert run(code, NUMBA_THREADING_LAYER="omp") == "True 7"


@in_process
def test_omp_num_threads_is_honoured():
    assert run("print(is_helped())", OMP_NUM_THREADS="1") == "False"


@in_process
def test_callers_share_the_cores():
    code = """
import numba
from fastreg.jit import threads
threads.start_pool()
serial, parallel = lambda during: (1, during()), lambda during: (numba.get_num_threads(), during())
call = lambda during=bool: threads.run_large(serial, parallel, during)
beside = lambda: ThreadPoolExecutor(1).submit(call).result()[0]
threads._CROWD_SECONDS = 1e3
print(call(beside), call(beside), numba.get_num_threads())
threads._budget._crowded_until = 0.0
print(call()[0], *(list(threads.map_threads(lambda _: call()[0], range(n))) for n in (2, 3, 9)))
"""
    assert run(code, NUMBA_THREADING_LAYER="omp", NUMBA_NUM_THREADS="8").splitlines() == [
        "(8, 1) (4, 4) 8",  # Alone, and then knowing of the other caller.
        f"8 [4, 4] [2, 2, 2] {[1] * 9}",
    ]


SPLIT_BY_CORES = {
    "wide products": lambda X, y: fastreg.ols(X, y).coef,
    "lwlr": lambda X, y: fastreg.lwlr(X[:, :2], y, X[:, :2], 0.5),
    "spans": lambda X, y: fastreg.lwlr(X[:, :2], y, X[:, :2], span=0.1),
}


@pytest.mark.parametrize("call", SPLIT_BY_CORES.values(), ids=SPLIT_BY_CORES)
def test_tasks_that_follow_the_cores_change_no_bit(call, monkeypatch):
    X, y = datasets.gaussian(1700, 600)
    found = set()
    for cores in (1, 3, 16):
        monkeypatch.setattr(threads, "cores_for", lambda _, cores=cores: cores)
        found.add(call(X, y).tobytes())
    assert len(found) == 1


def test_every_run_of_slow_items_fills_the_cores(monkeypatch):
    monkeypatch.setattr(threads, "cores_for", lambda _: 16)
    runs = list(threads.paced(50_000, 1e9, 96))
    assert [run.start for run in runs] + [50_000] == [0] + [run.stop for run in runs]
    assert all((run.stop - run.start) % (16 * 96) == 0 for run in runs[:-1])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("p", [1025, 4100, 32_769])
def test_strips_cover_every_column(p, order, rng):
    X, vectors = np.asarray(rng.random((19, p)), order=order), rng.random((2, 19))
    assert_close(correlate(X, vectors), vectors @ X)


def test_a_failed_call_gives_its_cores_back():
    def fail(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.run_large(fail, fail, 0)
    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        list(threads.map_threads(fail, range(4)))
    assert not threads._budget._held
    assert threading.active_count() == before


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/pod/app", {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "400000 100000"}, 2),
        (
            "4:memory:/\n3:cpu,cpuacct:/docker/unseen",
            {"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"},
            3,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ("junk", {"cpu.max": "1 0"}, math.inf),
    ],
)
def test_a_containers_quota_is_read(groups, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert host.cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("quota", "variables", "expected"),
    [
        (math.inf, {}, 16),
        (2.5, {}, 3),
        (0.1, {}, 1),
        (8, {"OMP_NUM_THREADS": "4,2"}, 4),
        (8, {"OMP_NUM_THREADS": "64"}, 8),
        (8, {"OMP_NUM_THREADS": "many"}, 8),
        (8, {"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "16"}, 16),
    ],
)
def test_the_limit_on_sixteen_cores(quota, variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 16)
    monkeypatch.setattr(host, "cpu_quota", lambda: quota)
    assert host.thread_limit() == expected
