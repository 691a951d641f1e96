"""Fits with their summaries: clusters, lags, many targets, tables and fixed effects."""

from functools import partial

import numpy as np

import fastreg
from benchmarks import datasets
from benchmarks.workloads.case import Case, add


def summarised(X, y, absorb=None, **options):
    fit = fastreg.ols(X, y, absorb=absorb) if absorb else fastreg.ols(X, y)
    return fit.summary(X, y, **options)


def sums_by(keys, values):
    codes = np.unique(keys, return_inverse=True)[1]
    return np.column_stack([np.bincount(codes, column) for column in values.T])


def sandwich_errors(design, y, ways=(), lags=None, n_terms=None):
    """By the textbook's formulas. With neither ways nor lags, they are HC1."""
    (n, p), bread = design.shape, np.linalg.inv(design.T @ design)
    scores, freedom = design * (y - design @ (bread @ (y @ design)))[:, None], n - (n_terms or p)
    filling = 0.0 if len(ways) else scores.T @ scores * (n / freedom if lags is None else 1.0)
    for lag in range(1, 1 + (lags or 0)):
        products = scores[lag:].T @ scores[:-lag]
        filling += (1 - lag / (lags + 1)) * (products + products.T)
    cells = [ways[0] * (ways[1].max() + 1) + ways[1]] if len(ways) == 2 else []
    for sign, keys in zip((1, 1, -1), [*ways, *cells], strict=False):
        sums = sums_by(keys, scores)
        filling += sign * len(sums) / (len(sums) - 1) * (n - 1) / freedom * sums.T @ sums
    return np.sqrt((bread @ filling @ bread).diagonal())


def has_errors(expected, summary):
    np.testing.assert_allclose(summary.standard_errors, expected(), 1e-6)


def correlated(size, clusters=(), lags=None):
    n, generator = size(1_000_000), np.random.default_rng(1)
    X, y = datasets.gaussian(n, 20)
    ways = [generator.integers(size(count), size=n) for count in clusters]
    groups = np.column_stack(ways) if len(ways) > 1 else ways[0] if ways else None
    kind, theirs = ("cluster", {"groups": groups}) if ways else ("HAC", {"maxlags": lags})

    def statsmodels():
        import statsmodels.api as sm

        return sm.OLS(y, sm.add_constant(X)).fit(cov_type=kind, cov_kwds=theirs).bse

    def expected():
        return sandwich_errors(np.column_stack([np.ones(n), X]), y, ways, lags)

    ours = partial(summarised, X, y, cov_type=kind, groups=groups, max_lags=lags)
    return Case(ours, partial(has_errors, expected), {"statsmodels": statsmodels})


add("clustered summary 1M x 20", partial(correlated, clusters=[5000]), statsmodels=20)
add("two-way clustered summary 1M x 20", partial(correlated, clusters=[5000, 200]), statsmodels=20)
add("Newey-West summary 1M x 20, 10 lags", partial(correlated, lags=10), statsmodels=20)


def genes(size, by_kind):
    """The t-values of each gene, for each kind of cancer or for leukaemia alone."""
    import pandas as pd

    frame = datasets.public("ISLR/NCI60")
    kinds = frame.pop("labs")
    X = pd.get_dummies(kinds, drop_first=True) if by_kind else (kinds == "LEUKEMIA").to_frame()
    X, Y = X.to_numpy(float), np.ascontiguousarray(frame.to_numpy(float)[:, : size(6830) * 5])

    def numpy():
        design = np.column_stack([np.ones(len(X)), X])
        inverse = np.linalg.pinv(design)
        coef = inverse @ Y
        residuals = Y - design @ coef
        noise = np.einsum("ij,ij->j", residuals, residuals) / (len(X) - len(coef))
        return (coef / np.sqrt(np.outer(np.square(inverse).sum(axis=1), noise))).T

    def verify(t_values):
        np.testing.assert_allclose(t_values, numpy(), 1e-8, 1e-9)

    return Case(lambda: summarised(X, Y).t_values, verify, {"numpy": numpy})


add("t-values NCI60, one column", partial(genes, by_kind=False), numpy=1)
add("t-values NCI60, 13 columns", partial(genes, by_kind=True), numpy=1)


def fixed_effects(frame, y, absorb):
    """Clustered by the first effect, which therefore costs no degrees of freedom."""
    columns, whole = [name for name in frame if name not in absorb], frame.assign(y=y)

    def pyfixest():
        import pyfixest

        formula = f"y ~ {' + '.join(columns)} | {' + '.join(absorb)}"
        return pyfixest.feols(formula, whole, vcov={"CRV1": absorb[0]}, fixef_rm="none").se()

    def expected():
        left = whole[[*columns, "y"]].astype(float)
        for _ in range(500):
            before = left
            for name in absorb:
                left = left - left.groupby(frame[name]).transform("mean")
            if (left - before).abs().max(axis=None) < 1e-11:
                break
        left, n_terms = left.to_numpy(), len(columns) + frame[absorb[1]].nunique()
        return sandwich_errors(left[:, :-1], left[:, -1], [frame[absorb[0]]], n_terms=n_terms)

    ours = partial(summarised, frame, y, absorb, cov_type="cluster", groups=frame[absorb[0]])
    return Case(ours, partial(has_errors, expected), {"pyfixest": pyfixest})


def counties(size):
    frame = datasets.public("wooldridge/countymurders")[: 17 * size(2197)]
    X = frame[["execs", "lpopul", "perc1019", "perc2029", "countyid", "year"]]
    return fixed_effects(X, frame["murdrate"], ["countyid", "year"])


def workers(size):
    import pandas as pd

    n, generator = size(1_000_000), np.random.default_rng(1)
    X, y = datasets.gaussian(n, 5)
    frame = pd.DataFrame(X).add_prefix("x")
    for name, count in ("worker", size(50_000)), ("firm", size(500)):
        frame[name] = generator.integers(count, size=n)
        y = y + generator.standard_normal(count)[frame[name]]
    return fixed_effects(frame, y, ["worker", "firm"])


add("two fixed effects, clustered, countymurders", counties, pyfixest=4)
add("two fixed effects, clustered, 1M x 5", workers, pyfixest=4)
