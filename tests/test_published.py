"""Answers that other people published, on the data that FASTREG_REFERENCE_DATA points to."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg
from benchmarks.datasets import real, reference

NIST_DEGREES = {"Norris": 1, "Pontius": 2, "Filip": 10, "NoInt1": 0, "NoInt2": 0, "Longley": 0}
NIST_DEGREES |= {f"Wampler{i}": 5 for i in range(1, 6)}


@pytest.mark.parametrize("name", NIST_DEGREES)
def test_nist(name):
    lines = reference(f"nist/{name}.dat").read_text().splitlines()
    coef, errors = np.array(
        [line.split()[1:] for line in lines[30:50] if line.strip().startswith("B")], float
    ).T
    rows = np.loadtxt(lines[60:])
    X, y = rows[:, 1:], rows[:, 0]
    if NIST_DEGREES[name]:
        fit = fastreg.polynomial(X, y, NIST_DEGREES[name])
    else:
        fit = fastreg.ols(X, y, fit_intercept=name == "Longley")
    summary = fit.summary(X, y)
    assert_allclose(summary.coef, coef, 1e-13)
    assert_allclose(summary.standard_errors[errors > 0], errors[errors > 0], 1e-10)


def test_prostate_tables():
    X, y = real("prostate")
    train = pd.read_csv(reference("esl/prostate.csv"))["train"].to_numpy() == "T"
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    summary = fastreg.ols(X[train], y[train]).summary(X[train], y[train])
    found = np.column_stack([summary.coef, summary.standard_errors, summary.t_values])
    assert_allclose(
        found, pd.read_csv(reference("esl/table3_2_published.csv")).iloc[:, 1:], atol=0.00501
    )
    table = pd.read_csv(reference("esl/table3_3_published.csv"))
    assert_allclose(
        fastreg.lasso(X[train], y[train], 0.2092, standardize=True).coef,
        table["lasso"][1:9],
        atol=1e-3,
    )
    assert_allclose(fastreg.ridge(X[train], y[train], 24).coef, table["ridge"][1:9], atol=2.5e-3)


def test_ex0_and_lego():
    rows = np.loadtxt(reference("mlia/ex0.txt"))
    X, y = rows[:, :-1], rows[:, -1]
    fit = fastreg.ols(X, y, fit_intercept=False)
    assert_allclose(
        [*fit.coef, np.corrcoef(fit.predict(X), y)[0, 1]],
        [3.0077432427, 1.6953226422, 0.9864735622],
        1e-10,
    )
    local = [fastreg.lwlr(X, y, X[:1], k, fit_intercept=False)[0] for k in (1, 0.001)]
    assert_allclose(local, [3.1220447141, 3.2017572855], 1e-10)
    lego = pd.read_csv(reference("mlia/lego.csv"))
    fit = fastreg.ols(lego[["year", "pieces", "new", "original_price"]], lego["price"])
    assert_allclose(
        [fit.intercept, *fit.coef],
        [55319.9701, -27.5928219, -0.0268392234, -11.2208481, 2.57604055],
        1e-8,
    )


@pytest.mark.parametrize(
    ("k", "errors"),
    [
        (0.1, [56.78284473925, 53680.93060791]),
        (1, [429.89056187, 573.52614419]),
        (10, [549.118170883, 517.571190538]),
    ],
)
def test_abalone_lwlr(k, errors):
    X, y = real("abalone")
    fit = fastreg.local_fit(X[:99], y[:99], bandwidth=k, fit_intercept=False)
    found = [
        np.square(fit.predict(X[rows]) - y[rows]).sum() for rows in (slice(99), slice(100, 199))
    ]
    assert_allclose(found, errors, 1e-8)


def test_abalone_ols_and_stagewise():
    X, y = real("abalone")
    fit = fastreg.ols(X[:99], y[:99], fit_intercept=False)
    assert np.square(fit.predict(X[100:199]) - y[100:199]).sum() == pytest.approx(
        518.636315325, 1e-10
    )
    X, y = (X - X.mean(axis=0)) / X.var(axis=0), y - y.mean()
    for step, n_steps, expected in (
        (0.01, 200, [0.05, 0, 0.09, 0.03, 0.31, -0.64, 0, 0.36]),
        (0.001, 5000, [0.043, -0.011, 0.12, 0.022, 2.023, -0.963, -0.105, 0.187]),
    ):
        fit = fastreg.stagewise(
            X, y, step=step, n_steps=n_steps, standardize=False, fit_intercept=False
        )
        assert_allclose(fit.coef, expected, atol=1e-9)
