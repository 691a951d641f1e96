"""The lasso on tables, and the group lasso."""

from functools import partial

import numpy as np

import fastreg

from .. import checks, datasets, group_checks
from .case import Case, add
from .lasso import adelie

GROUP_SIZE = 5


def _sparse_pipeline(frame):
    from sklearn.compose import ColumnTransformer
    from sklearn.preprocessing import OneHotEncoder

    text = frame.select_dtypes(exclude="number").columns
    return ColumnTransformer(
        [("levels", OneHotEncoder(), text)], remainder="passthrough", sparse_threshold=1
    )


def table_case(frame, y):
    """Ours tries more alphas than the peer's default 100, since its grid extends."""

    def sklearn():
        from sklearn.linear_model import LassoCV
        from sklearn.pipeline import make_pipeline

        return make_pipeline(_sparse_pipeline(frame), LassoCV(n_jobs=2)).fit(frame, y)

    def verify(model):
        """The optimality conditions, from pandas' own sums by level."""
        assert model.alpha_ == model.alphas_[model.mse_path_.mean(axis=1).argmin()]
        residuals = np.asarray(y) - model.predict(frame)
        pulls, norms = [], []
        for name, column in frame.items():
            if name in model.encoding_.levels:
                labels = column.astype(object).where(column.notna(), "None").map(str)
                sums = (
                    column.to_frame().assign(r=residuals).groupby(labels)["r"].agg(["sum", "size"])
                )
                sums = sums.loc[list(map(str, model.encoding_.levels[name]))]
                pulls, norms = [*pulls, *sums["sum"]], [*norms, *np.sqrt(sums["size"])]
            else:
                pulls.append(residuals @ (column - column.mean()))
                norms.append(np.linalg.norm(column - column.mean()))
        held = len(frame) * model.alpha_
        misses = np.where(
            model.coef_, np.abs(pulls - held * np.sign(model.coef_)), np.abs(pulls) - held
        )
        assert (misses <= checks.EXACT / 100 * np.linalg.norm(residuals) * np.array(norms)).all()

    return Case(partial(fastreg.LassoCV().fit, frame, y), verify, {"sklearn": sklearn})


def categories(size):
    return table_case(*datasets.categorical(size(500_000)))


def flights(extra, size):
    return table_case(*datasets.flights(("carrier", "origin", "dest", *extra), size(30_000)))


def ames(size):
    """The peer's grid ends before any level has entered, so it does far less."""
    return table_case(*(part[: size(2930)] for part in datasets.table("ames")))


def group_path(n, p, n_used, eps, size):
    """Ours must be exact, and adelie need only meet a duality gap."""
    X, y = datasets.gaussian(size(n), size(p), 0.6, n_used, "F")
    labels = np.arange(X.shape[1]) // GROUP_SIZE
    roots = np.sqrt(np.bincount(labels))
    largest = (np.sqrt(np.bincount(labels, (y @ X) ** 2)) / roots).max() / len(y)
    alphas = largest * np.geomspace(1, eps, 100)

    def each(coefs):
        return ((X, y, coefs[:, a], labels, len(y) * alphas[a] * roots) for a in range(99, -1, -9))

    def accepts(coefs):
        return all(group_checks.meets_gap(*fit, checks.GAP) for fit in each(coefs))

    def verify(coefs):
        assert accepts(coefs)
        for fit in each(coefs):
            group_checks.exact(*fit)

    def ours():
        return fastreg.lasso_path(
            X, y, alphas=alphas, fit_intercept=False, column_groups=labels
        ).coefs

    peers = [partial(adelie, X, y, alphas, 10.0**-digits, GROUP_SIZE) for digits in range(7, 14)]
    return Case(ours, verify, {"adelie": peers}, accepts)


add("LassoCV, 500k rows with categories", categories, sklearn=10)
# On all the flights, the peer takes minutes.
add("LassoCV, 30k flights", partial(flights, ()), sklearn=10)
add("LassoCV, 30k flights with tailnum", partial(flights, ("tailnum",)), sklearn=10)
add("LassoCV, ames as a frame", ames, sklearn=2)
add("group lasso path, tall", partial(group_path, 50_000, 200, 20, 1e-3), adelie=10)
add("group lasso path, wide", partial(group_path, 500, 20_000, 50, 1e-2), adelie=2)
