import importlib
import os
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

ROOT = Path(__file__).parents[1]


def problem(n, p, seed=0):
    """Correlated columns of differing scales and means, a target, and weights with some zeros."""
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((n, p)) + rng.standard_normal((n, 1))) * rng.uniform(
        0.5, 3, p
    ) + rng.normal(0, 2, p)
    y = X[:, :4] @ rng.normal(0, 2, min(p, 4)) + rng.standard_normal(n) + 3
    weights = rng.integers(0, 4, n).astype(float)
    weights[-1] = 1
    return X, y, weights


def flat(fit):
    """The coefficients of a record or an estimator, intercept last."""
    if hasattr(fit, "coef_"):
        return np.append(fit.coef_, fit.intercept_)
    return np.append(fit.coef, fit.intercept)


def assert_close(found, expected, tolerance=1e-9):
    """Agreement relative to the largest expected value."""
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))


def record_calls(monkeypatch, module, *names):
    """A list that gets the name of each of the module's functions, whenever it is called."""
    module, calls = importlib.import_module(module), []

    def recorded(name, function):
        def call(*arguments):
            calls.append(name)
            return function(*arguments)

        return call

    for name in names:
        monkeypatch.setattr(module, name, recorded(name, getattr(module, name)))
    return calls


def peak_bytes(call):
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def start_python(code, cwd=ROOT, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env={**os.environ, **environment}, **pipes)


def finish(process, timeout=300):
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_python(code, **options):
    return finish(start_python(code, **options))
