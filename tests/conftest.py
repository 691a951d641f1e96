import os

import numpy as np
import pytest

from benchmarks.datasets import MissingData
from tests import declarations

os.environ["MPLBACKEND"] = "Agg"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Parallel workers' BLAS threads would collide.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


_checked = set()


@pytest.fixture(autouse=True)
def only_declared_signatures():
    """Fail the first test that reaches a signature which `warmup` and the wheel would lack."""
    yield
    new = declarations.reached() - _checked
    _checked.update(new)
    if new and (lines := declarations.undeclared_lines(new)):
        pytest.fail("\n".join(["These signatures are not declared. Add to", *lines]), pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except MissingData as reason:
        pytest.skip(str(reason))
