"""Compiling ahead of use."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastreg.core.moments import QRFactor, cross_products_of, moments_of
from fastreg.data import options
from fastreg.data.arrays import as_data, is_sparse
from fastreg.jit import threads
from fastreg.models.elastic_net.api import elastic_net_path, lasso
from fastreg.models.groups.api import fit_groups
from fastreg.models.least_squares.api import ols
from fastreg.models.least_squares.objective import Objective
from fastreg.models.least_squares.routes import solve_moments
from fastreg.models.least_squares.sparse.iteration import solve_iterative
from fastreg.models.local.api import lowess, lwlr
from fastreg.models.polynomial.api import polynomial
from fastreg.models.ridge.api import ridge, ridge_path
from fastreg.models.ridge.kernels.search import default_grid, search_small
from fastreg.models.ridge.leave_one_out import leave_one_out
from fastreg.models.ridge.routes import Problem, Task
from fastreg.models.rolling.api import fit_rolling
from fastreg.models.sgd.api import sgd
from fastreg.models.sgd.settings import as_settings
from fastreg.models.sgd.training import train_on_chunk
from fastreg.models.stagewise.api import stagewise

_ROWS, _COLUMNS = 600, 60


def _least_squares(X: Any, y: Any) -> None:
    ols(X[:, :3], y).summary(X[:, :3], y, cov_type="HC0")
    ols(X[:, [0, 0, 1]], y)
    ols(X[:20, [0, 0, 1]], y[:20]).summary(X[:20, [0, 0, 1]], y[:20])
    ridge(X, y)
    ridge(X[:20], y[:20])
    ridge_path(X, y, alphas=[1.0])
    ridge_path(X, y, alphas=2).predict(X)
    data = as_data(X, y, None)
    for rows in (data, as_data(X[:, :3], y, None), as_data(X[:20], y[:20], None)):
        for alphas in (np.ones(1), np.ones(30)):
            problem = Problem(rows, Objective(True), Task.LEAVE_ONE_OUT, alphas)
            leave_one_out(problem, alphas, False).fits(alphas[:1])
    few = as_data(X[:, :3], y, None)
    packed, grid = cross_products_of(few, True).packed, default_grid(np.ones(3), len(y), 0)
    search_small(few.X, few.responses, packed, True, grid, np.zeros(3))
    if is_sparse(X):
        solve_iterative(data, Objective(True, 1.0))
    moments = moments_of(QRFactor, data, True)
    solve_moments(moments.merged(moments), Objective(True))
    moments.cross_products().symmetric()


def _elastic_net(X: Any, y: Any) -> None:
    lasso(X, y, 0.1).predict(X)
    lasso(X[:20], y[:20], 0.1)
    lasso(X[:20], y[:20], 0.1, standardize=True)
    wide = np.random.default_rng(0).standard_normal((8, 1200))
    elastic_net_path(wide, y[:8], alphas=[1e-3], l1_ratio=1e-3, tol=0.1)


def _polynomial(X: Any, y: Any) -> None:
    polynomial(X[:, :2], y, 2).summary(X[:, :2], y, cov_type="HC0")
    polynomial(X[:, :2], y, 2, penalty="l1", alpha=0.1)
    polynomial(X[:8, :25], y[:8], 2)


def _sgd(X: Any, y: Any) -> None:
    for batch_size in (1, 2, "full"):
        for eta0 in ("auto", 1e-3):
            sgd(X, y, X_val=X, y_val=y, batch_size=batch_size, eta0=eta0, max_iter=2, tol=None)
            settings = as_settings(dict(sgd.__kwdefaults__ or {}, batch_size=batch_size, eta0=eta0))
            fit = train_on_chunk(as_data(X[:9], y[:9], None), None, settings, 0)
            train_on_chunk(as_data(X[:1], y[:1], None), fit, settings, 0).predict(X)
    sgd(X, y)
    if not is_sparse(X):
        large_by_columns = np.asfortranarray(np.tile(X, (8, 1)))
        sgd(large_by_columns, np.tile(y, 8), max_iter=1, tol=None)


def _stagewise(X: Any, y: Any) -> None:
    stagewise(X, y, n_steps=2).path()
    stagewise(X[:20], y[:20], n_steps=2).predict(X)


def _local(X: Any, y: Any) -> None:
    lwlr(X[:, :2], y, X[:2, :2])
    lowess(X[:, 0], y)
    lowess(X[:, 0], y, x_new=X[:2, 0])


def _groups(X: Any, y: Any) -> None:
    for penalty in (None, "l1"):
        keys = np.arange(len(y)) % 3
        fit_groups(X[:, :3], y, keys, penalty=penalty).predict(X[:, :3], keys)
    fit_groups(X[:, [0, 0, 1]], y, keys)


def _rolling(X: Any, y: Any) -> None:
    fit_rolling(X[:, :3], y, 20)


FAMILIES: dict[str, Callable[[Any, Any], None]] = {
    function.__name__[1:]: function
    for function in (
        _least_squares,
        _elastic_net,
        _polynomial,
        _sgd,
        _stagewise,
        _local,
        _groups,
        _rolling,
    )
}
_SPARSE_FAMILIES = ("least_squares", "elastic_net", "sgd")
_STORAGES = ("float64", "float32", "sparse")


def warmup(*families: str, storages: Sequence[str] = _STORAGES, threaded: bool = True) -> None:
    """Compile kernels now, or load them from the disk cache, so that no later call waits.

    Compiling everything takes minutes, so name what you use.

    Parameters
    ----------
    *families : str
        Any of "least_squares", "elastic_net", "polynomial", "sgd", "stagewise", "local", "groups"
        and "rolling". By default, all of them.
    storages : sequence of str, default ("float64", "float32", "sparse")
        The kinds of X to compile for.
    threaded : bool, default True
        Whether to compile the parallel kernels too, which starts Numba's thread pool. Forked
        workers never use them.

    Examples
    --------
    >>> import fastreg
    >>> fastreg.warmup("rolling", storages=["float64"], threaded=False)
    """
    from scipy.sparse import csr_array

    chosen = [options.choice("family", family, FAMILIES) for family in families or FAMILIES]
    X = np.random.default_rng(0).standard_normal((_ROWS, _COLUMNS))
    y = X[:, 0] + np.cos(np.arange(_ROWS))
    for storage in [options.choice("storage", storage, _STORAGES) for storage in storages]:
        design = csr_array(X) if storage == "sparse" else X.astype(storage)
        for family in chosen:
            if storage != "sparse" or family in _SPARSE_FAMILIES:
                for least_work in (np.inf, 0.0) if threaded else (np.inf,):
                    with threads.threaded_from(least_work):
                        FAMILIES[family](design, y)
