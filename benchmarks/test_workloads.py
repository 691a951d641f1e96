"""Every workload under pytest-benchmark. FASTREG_BENCH_SMALL=1 shrinks them."""

import pytest

from .datasets import MissingData
from .timing import SMALL
from .workloads import TABLE


@pytest.mark.filterwarnings("ignore:.*edge of")
@pytest.mark.parametrize("name", TABLE)
def test_workload(benchmark, name):
    try:
        case = TABLE[name].case(SMALL)
    except MissingData as reason:
        pytest.skip(str(reason))
    case.ours()
    case.verify(benchmark(case.ours))
