"""Logistic, count, robust and quantile regression. The peers run at their defaults."""

import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import scipy.special

import fastreg

from .. import datasets
from ..timing import Timed
from .case import Case, add
from .namesakes import sklearn_model

# Each script reads X, y and the alphas, and writes its seconds and then a line for each alpha.
_R = """
a <- commandArgs(TRUE); n <- as.integer(a[2]); p <- as.integer(a[3])
v <- readBin(a[1], "double", file.size(a[1]) / 8)
X <- matrix(v[1:(n * p)], n); y <- v[n * p + 1:n]; alphas <- v[-(1:(n * p + n))]
if (!requireNamespace("%s", quietly = TRUE)) quit(status = 77)
seconds <- min(sapply(1:2, function(i) system.time(found <<- %s)[[3]]))
writeBin(c(seconds, as.vector(as.matrix(found))), a[1])
"""
_GLMNET = _R % (
    "glmnet",
    "coef(glmnet::glmnet(X, y, 'binomial', lambda = alphas, standardize = FALSE))",
)
_QUANTREG = _R % ("quantreg", "quantreg::rq.fit(cbind(1, X), y, alphas, 'pfn')$coefficients")
_ADELIE = """
import sys, time, adelie, numpy as np
n, p, v = int(sys.argv[2]), int(sys.argv[3]), np.fromfile(sys.argv[1])
X, y, seconds = v[: n * p].reshape(p, n).T, v[n * p :][:n], []
for _ in range(2):
    start = time.perf_counter()
    state = adelie.grpnet(
        X, adelie.glm.binomial(y), lmda_path=v[n * p + n :], early_exit=False, progress_bar=False
    )
    seconds.append(time.perf_counter() - start)
lines = np.column_stack([state.intercepts, state.betas.toarray()])
np.append(min(seconds), lines).tofile(sys.argv[1])
"""


def outside(program, script, X, y, alphas):
    """A peer in another interpreter, which times itself."""
    if not (program and shutil.which(program)):
        raise ImportError("the peer's interpreter is not installed")
    with tempfile.TemporaryDirectory() as folder:
        values, source = Path(folder, "values"), Path(folder, "script")
        np.concatenate([X.ravel("F"), y, alphas]).tofile(values)
        source.write_text(script)
        ran = subprocess.run([program, source, values, *map(str, X.shape)], capture_output=True)
        if ran.returncode == 77:
            raise ImportError("the R package is not installed")
        ran.check_returncode()
        found = np.fromfile(values)
    return Timed(found[0], found[1:].reshape(-1, X.shape[1] + 1).squeeze())


def line_of(fit):
    """The intercept and then the coefficients, from a record or an estimator."""
    if hasattr(fit, "coef_"):
        return np.append(fit.intercept_, fit.coef_)
    return np.append(fit.intercept, fit.coef)


def no_better(objective, ours):
    """Accepts a peer's answer, and fails if that beats ours."""

    def accepts(theirs):
        least = objective(ours())
        assert np.all(least <= objective(theirs) + 1e-7 * np.abs(least))
        return True

    return accepts


def draw(family, signal, seed=2):
    """A target whose linear predictor is the signal, scaled."""
    generator, eta = np.random.default_rng(seed), signal / signal.std()
    if family == "poisson":
        return generator.poisson(np.exp(0.7 * eta)) * 1.0
    return (generator.random(len(eta)) < scipy.special.expit(2 * eta)) * 1.0


def mean_of(family, eta):
    return np.exp(eta) if family == "poisson" else scipy.special.expit(eta)


def mean_loss(family, y, eta):
    return np.mean((np.exp(eta) if family == "poisson" else np.logaddexp(0, eta)) - y * eta, -1)


def glum(family, X, y, **settings):
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family=family, alpha=0, **settings).fit(X, y)


def tall(family, size):
    X, signal = datasets.gaussian(size(1_000_000), 50, 0.6)
    y = draw(family, signal)

    def ours():
        return fastreg.glm(X, y, family)

    def verify(fit):
        assert np.abs((y - mean_of(family, X @ fit.coef + fit.intercept)) @ X).max() < 1e-7 * len(y)

    def objective(fit):
        return mean_loss(family, y, X @ line_of(fit)[1:] + line_of(fit)[0])

    def sklearn(solver):
        if family == "poisson":
            return sklearn_model("PoissonRegressor", alpha=0, solver=solver).fit(X, y)
        return sklearn_model("LogisticRegression", C=np.inf, solver=solver).fit(X, y)

    peers = {
        f"sklearn {solver}": partial(sklearn, solver) for solver in ("lbfgs", "newton-cholesky")
    }
    return Case(
        ours, verify, peers | {"glum": partial(glum, family, X, y)}, no_better(objective, ours)
    )


def table(size):
    levels = [max(2, count * size(500_000) // 500_000) for count in (12, 50, 200, 400)]
    frame, signal = datasets.categorical(size(500_000), levels=levels)
    y = draw("poisson", signal)

    def ours():
        return fastreg.glm(frame, y, "poisson")

    def verify(fit):
        misses = y - fit.predict(frame)
        assert np.abs(misses @ frame.iloc[:, :10].to_numpy()).max() < 1e-7 * len(y)
        for name in frame.columns[10:]:
            assert np.abs(np.bincount(frame[name].cat.codes, misses)).max() < 1e-7 * len(y)

    def objective(fit):
        return mean_loss("poisson", y, np.log(fit.predict(frame)))

    peers = {"glum": partial(glum, "poisson", frame, y, drop_first=True)}
    return Case(ours, verify, peers, no_better(objective, ours))


def logistic_path(n, p, nonzeros, eps, size):
    X, signal = datasets.gaussian(size(n), size(p), 0.6, nonzeros)
    y = draw("binomial", signal)
    alphas = np.abs((y - y.mean()) @ X).max() / len(y) * np.geomspace(1, eps, 100)

    def ours():
        path = fastreg.glm_path(X, y, "binomial", alphas=alphas)
        return np.column_stack([path.intercepts, path.coefs.T])

    def verify(lines):
        coefs = lines[:, 1:]
        pulls = (y - scipy.special.expit(coefs @ X.T + lines[:, :1])) @ X / len(y)
        held = np.where(coefs, alphas[:, None] * np.sign(coefs), pulls.T.clip(-alphas, alphas).T)
        assert np.abs(pulls - held).max() < 1e-4

    def objective(lines):
        loss = mean_loss("binomial", y, lines[:, 1:] @ X.T + lines[:, :1])
        return loss + alphas * np.abs(lines[:, 1:]).sum(axis=1)

    peers = {
        "glmnet": partial(outside, "Rscript", _GLMNET, X, y, alphas),
        "adelie": partial(outside, os.environ.get("ADELIE_PYTHON"), _ADELIE, X, y, alphas),
    }
    return Case(ours, verify, peers, no_better(objective, ours))


def with_outliers(size):
    X, y = datasets.gaussian(size(200_000), 20, 0.6)
    return X, y + np.random.default_rng(2).standard_t(2, len(y))


def huber(size):
    X, y = with_outliers(size)

    def ours():
        return fastreg.HuberRegressor().fit(X, y)

    def verify(model):
        pulls = ((y - model.predict(X)) / model.scale_).clip(-1.35, 1.35)
        assert np.abs(pulls @ X - 1e-4 * model.coef_).max() < 1e-7 * len(y)
        assert abs(np.mean(pulls**2) - 1) < 1e-7

    def objective(model):
        losses = scipy.special.huber(1.35, (y - model.predict(X)) / model.scale_)
        return model.scale_ * (1 + 2 * losses).sum() + 1e-4 * model.coef_ @ model.coef_

    peers = {"sklearn": lambda: sklearn_model("HuberRegressor").fit(X, y)}
    return Case(ours, verify, peers, no_better(objective, ours))


def quantile(size, q=0.7):
    X, y = with_outliers(size)
    design = np.column_stack([np.ones(len(y)), X])

    def ours():
        return line_of(fastreg.quantile(X, y, q))

    def verify(line):
        """The rows that are fitted exactly must balance the others, with pulls from q - 1 to q."""
        misses = y - design @ line
        exact = np.argsort(np.abs(misses))[: len(line)]
        pulls = q - (misses < 0)
        pulls[exact] = 0.0
        balance = np.linalg.solve(design[exact].T, -pulls @ design)
        assert np.abs(misses[exact]).max() < 1e-10
        assert q - 1 - 1e-7 <= balance.min() <= balance.max() <= q + 1e-7

    def objective(line):
        return ((misses := y - design @ line) * (q - (misses < 0))).sum()

    def statsmodels():
        from statsmodels.regression.quantile_regression import QuantReg

        return QuantReg(y, design).fit(q).params

    peers = {
        "quantreg": partial(outside, "Rscript", _QUANTREG, X, y, [q]),
        "statsmodels": statsmodels,
    }
    return Case(ours, verify, peers, no_better(objective, ours))


add("glm: logistic, 1M × 50", partial(tall, "binomial"), best=5)
add("glm: Poisson, 1M × 50", partial(tall, "poisson"), best=5)
add("glm: Poisson, 500k-row table with categories", table, glum=5)
add("glm: logistic path, 50k × 200", partial(logistic_path, 50_000, 200, 20, 1e-3), best=5)
add("glm: logistic path, 500 × 20k", partial(logistic_path, 500, 20_000, 50, 1e-2), best=2)
add("glm: Huber, 200k × 20", huber, sklearn=10)
add("glm: quantile, 200k × 20", quantile, quantreg=3, statsmodels=15)
