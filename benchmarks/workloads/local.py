"""Local regression and lowess."""

import shutil
import subprocess
import time
from functools import partial

import numpy as np

import fastreg

from .. import baselines, datasets
from ..checks import close
from ..timing import Timed
from .case import Case, add


def agrees(X, y, bandwidth, kernel="gaussian"):
    """A check of a few predictions at the training rows against the oracle."""
    rows = np.linspace(0, len(X) - 1, 7).astype(int)
    expected = [baselines.local_operator(X, X[i], bandwidth, kernel)[0] @ y for i in rows]
    return lambda found: close(found[rows], expected)


def agrees_everywhere(X, y, bandwidth):
    """The same, and of every prediction against NumPy's, which keeps fewer digits."""

    def verify(found):
        agrees(X, y, bandwidth)(found)
        close(found, baselines.blocked_lwlr(X, y, X, bandwidth), 1e-6)

    return verify


def check_search(X, y, fit):
    """The least error is as reported, and neither a narrower nor a wider bandwidth does better.

    The margins allow for the search scoring only a sample of the rows, and no isolated one.
    """
    narrower, chosen, wider = (
        np.square(
            y - baselines.blocked_lwlr(X, y, X, factor * fit.bandwidth, leave_out=True)
        ).mean()
        for factor in (0.7, 1.0, 1.5)
    )
    close(fit.loo_errors.min(), chosen, 0.1)
    assert chosen < 1.02 * min(narrower, wider)


def check_lowess(x, y, frac, found):
    """A few rows of each round against the oracle, given the weights that the last round sets."""
    rows, weights = np.linspace(0, len(x) - 1, 7).astype(int), 1.0
    radii = [np.sort(np.abs(x - x[i]))[int(frac * len(x)) - 1] for i in rows]
    for fitted in [*(fastreg.lowess(x, y, frac, rounds) for rounds in range(3)), found]:
        expected = [
            baselines.local_operator(x[:, None], x[i], radius, "tricube", 1, weights)[0] @ y
            for i, radius in zip(rows, radii, strict=True)
        ]
        close(fitted[rows], expected)
        errors = np.abs(y - fitted)
        weights = (1 - (errors / (6 * np.median(errors))) ** 2).clip(0) ** 2


def all_pairs(X, y, bandwidth):
    def statsmodels():
        """Its cost is the same for each query, so a fiftieth of them are timed."""
        from statsmodels.nonparametric.kernel_regression import KernelReg

        model, queries = KernelReg(y, X, "c" * X.shape[1], bw=[bandwidth] * X.shape[1]), X[::50]
        start = time.perf_counter()
        model.fit(queries)
        return Timed((time.perf_counter() - start) * len(X) / len(queries), None)

    peers = {
        "numpy": partial(baselines.blocked_lwlr, X, y, X, bandwidth),
        "statsmodels": statsmodels,
    }
    return Case(
        partial(fastreg.lwlr, X, y, X, bandwidth), agrees_everywhere(X, y, bandwidth), peers
    )


def scaling(p, kernel, bandwidth_for, size):
    """Ours on 1M rows, beside ten times the same call on 100k."""
    (X, y), tenth = datasets.curved(size(1_000_000), p), size(1_000_000) // 10
    ours = partial(fastreg.lwlr, X, y, X, bandwidth_for(len(X)), kernel)
    smaller = partial(fastreg.lwlr, X[:tenth], y[:tenth], X[:tenth], bandwidth_for(tenth), kernel)
    return Case(ours, agrees(X, y, bandwidth_for(len(X)), kernel), {"tenth": smaller})


def radius_of_200(n):
    return np.sqrt(16 * 200 / np.pi / n)


def lowess(n, size):
    X, y = datasets.curved(size(n), 1)
    x = X[:, 0]

    def peer():
        from fastlowess import Lowess

        return Lowess(fraction=0.1, iterations=3, delta=0.0).fit(x, y)

    def verify(found):
        assert np.abs(found - np.sin(2 * x)).mean() < 0.05 + 3 / np.sqrt(len(x))
        check_lowess(x, y, 0.1, found)

    return Case(partial(fastreg.lowess, x, y, 0.1), verify, {"fastlowess": peer})


def lowess_with_delta(n, size):
    """Each side interpolates, and ours must be no farther from its exact fit."""
    X, y = datasets.curved(size(n), 1)
    x, delta = X[:, 0], 0.01 * np.ptp(X)

    def peer():
        from fastlowess import Lowess

        return Lowess(fraction=0.1, iterations=3).fit(x, y)

    def verify(found):
        exact = fastreg.lowess(x, y, 0.1)
        check_lowess(x, y, 0.1, exact)
        assert np.abs(found - exact).max() < 0.003 + 10 / len(x)  # The peer's is 0.004 at 10k.

    return Case(partial(fastreg.lowess, x, y, 0.1, delta=delta), verify, {"fastlowess": peer})


def loess(n, size):
    X, y = datasets.curved(size(n), 2)
    smooth = partial(fastreg.lwlr, X, y, kernel="tricube", degree=2, span=0.3)

    def peer():
        """R's own clock leaves out its start and the reading of the file."""
        script = """rows <- as.matrix(read.table(file("stdin"))); X <- rows[, 1:2]; y <- rows[, 3]
        fit <- function() loess(y ~ X, span = 0.3, normalize = FALSE, statistics = "none")
        cat(median(replicate(5, system.time(fit())[3])))"""
        if not shutil.which("Rscript"):
            raise ImportError("R is not installed")
        text = "\n".join(" ".join(map(str, row)) for row in np.column_stack([X, y]))
        return Timed(
            float(subprocess.check_output(["Rscript", "-e", script], input=text, text=True)), None
        )

    def verify(found):
        assert np.abs(found[::40] - smooth(X[::40])).max() < 0.03  # R's is 0.15.

    return Case(partial(smooth, X, interpolate=True), verify, {"R": peer})


def automatic(size):
    X, y = datasets.curved(size(1000), 2)

    def peer():
        from statsmodels.nonparametric.kernel_regression import KernelReg

        return KernelReg(y, X, "cc")

    def verify(fit):
        assert fit.loo_errors.min() < y.var() / 2
        check_search(X, y, fit)

    return Case(partial(fastreg.local_fit, X, y), verify, {"statsmodels": peer})


add(
    "lwlr 20k×4",
    lambda size: all_pairs(*datasets.gaussian(size(20_000), 4), 1.0),
    numpy=4,
    statsmodels=80,
)
add("lwlr abalone", lambda size: all_pairs(*datasets.real("abalone"), 1.0), numpy=3)
add("lwlr 1M×1, Gaussian", partial(scaling, 1, "gaussian", lambda n: 0.05), tenth=1 / 13)
add("lwlr 1M×2, tricube", partial(scaling, 2, "tricube", radius_of_200), tenth=1 / 15)
add(
    "lwlr 1M×2, narrow Gaussian",
    partial(scaling, 2, "gaussian", lambda n: radius_of_200(n) / 3),
    tenth=1 / 15,
)
add("lowess 10k", partial(lowess, 10_000), fastlowess=5)
add("lowess 100k", partial(lowess, 100_000), fastlowess=20)
add("lowess 10k, delta", partial(lowess_with_delta, 10_000), fastlowess=2)
add("lowess 200k, delta", partial(lowess_with_delta, 200_000), fastlowess=2)
add("quadratic loess 20k×2, interpolated", partial(loess, 20_000), R=2)
add("automatic bandwidth 1k×2", automatic, statsmodels=50)
