import os

import numpy as np
import pytest

from benchmarks.datasets import MissingData

os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Parallel workers' BLAS threads would collide.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except MissingData as reason:
        pytest.skip(str(reason))
