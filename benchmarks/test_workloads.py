"""The workloads under pytest-benchmark. FASTREG_BENCH_SMALL=1 shrinks them."""

from .datasets import MissingData
from .suites import SMALL
from .workloads import TABLE


def pytest_generate_tests(metafunc):
    metafunc.parametrize("name", [name for name in TABLE if not name.startswith("sweep")])


def test_workload(benchmark, name):
    import pytest  # asv imports this file too, without pytest.

    try:
        case = TABLE[name].case(SMALL)
    except MissingData as reason:
        pytest.skip(str(reason))
    case.ours()
    case.verify(benchmark(case.ours))
