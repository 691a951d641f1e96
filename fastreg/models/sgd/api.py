"""Gradient descent as a function."""

from __future__ import annotations

from typing import Any

from numpy.typing import ArrayLike

from fastreg.data import options
from fastreg.data.labels import ByColumn
from fastreg.data.reading import Reading, read
from fastreg.docstrings import documented
from fastreg.feedback import progress, warn_unconverged
from fastreg.models.sgd import inputs
from fastreg.models.sgd.settings import DEFAULT_L1_RATIO, Schedule, as_settings, is_list
from fastreg.models.sgd.state import Models
from fastreg.models.sgd.training import train


@documented()
def sgd(
    X: Any,
    y: ArrayLike,
    *,
    loss: str = "squared_error",
    epsilon: float = 0.1,
    penalty: str | None = "l2",
    alpha: ArrayLike = 1e-4,
    l1_ratio: float | None = DEFAULT_L1_RATIO,
    fit_intercept: bool = True,
    sample_weight: ArrayLike | None = None,
    learning_rate: str | Schedule = "invscaling",
    eta0: ArrayLike = "auto",
    power_t: float = 0.25,
    t0: float = 5.0,
    t1: float = 50.0,
    average: bool | int = False,
    batch_size: int | str = 1,
    shuffle: bool = True,
    replace: bool = False,
    random_state: inputs.Seed = None,
    max_iter: int = 1000,
    tol: float | None = 1e-3,
    n_iter_no_change: int = 5,
    early_stopping: bool = False,
    validation_fraction: float = 0.1,
    X_val: Any = None,
    y_val: ArrayLike | None = None,
    sample_weight_val: ArrayLike | None = None,
    coef_init: ByColumn | None = None,
    intercept_init: ByColumn | None = None,
    keep_coefs: bool = False,
    verbose: bool = False,
    missing: str = "raise",
    unseen: str = "average",
) -> Any:
    """Fit a linear model by stochastic, minibatch or full-batch gradient descent.

    It minimises the mean loss of the rows plus α·r·‖coef‖₁ + ½·α·(1 − r)·‖coef‖², where α is
    ``alpha`` and r is the L1 share that ``penalty`` sets. With weights, the mean is weighted.
    Several targets get a model each. A fit that diverges raises a ``ValueError``.

    By default the update is automatic, and X needs no scaling: the solver centres and scales the
    columns as it goes, sets its own steps, and keeps a mean of its recent iterates. When those
    stall, L-BFGS finishes the fit. A numeric ``eta0``, or a schedule that does not use ``eta0``,
    gives the textbook update of scikit-learn's ``SGDRegressor``, with its stopping rule.

    Parameters
    ----------
    {X, y}
    loss : str, default "squared_error"
        The loss of an error e. "squared_error" is ½e². "huber" is ½e² up to ``epsilon``, and
        linear beyond. "epsilon_insensitive" is max(0, abs(e) − ``epsilon``), and
        "squared_epsilon_insensitive" is the square of that.
    epsilon : float, default 0.1
        Where the losses other than "squared_error" change form, in the units of y.
    penalty : {"l2", "l1", "elasticnet", None}, default "l2"
        The L1 share is 0 for "l2", 1 for "l1", and ``l1_ratio`` for "elasticnet". The penalty is on
        the coefficients in the units of X, so it shrinks a column of small scale hard.
    alpha : float or list of float, default 1e-4
        The strength of the penalty. A list gives a fit for each value.
    l1_ratio : float or None, default 0.15
        The L1 share of the "elasticnet" penalty. With another penalty, setting it warns.
    {fit_intercept, sample_weight}
    learning_rate : str or callable, default "invscaling"
        The rate of step t, counted from 0:

        - "constant": ``eta0``.
        - "invscaling": ``eta0 / (t + 1)**power_t``.
        - "adaptive": ``eta0``, divided by 5 whenever the epochs stall.
        - "optimal": ``1 / (alpha**0.25 + alpha * t)``.
        - "annealing": ``t0 / (t + t1)``.
        - A function of t. One that accepts an array is called once for many steps.
    eta0 : "auto", float or list of float, default "auto"
        The first rate. "auto" chooses the automatic update, which fits the schedule's rate and
        time scale to the data. A list gives a fit for each value.
    power_t : float, default 0.25
        The exponent of the "invscaling" schedule.
    t0 : float, default 5.0
        The numerator of the "annealing" schedule.
    t1 : float, default 50.0
        The offset in the denominator of the "annealing" schedule.
    average : bool or int, default False
        Whether to report the plain mean of the iterates. An integer starts the mean at that step.
    batch_size : int or "full", default 1
        The number of rows in each step.
    shuffle : bool, default True
        Whether each epoch takes the rows in a new random order.
    replace : bool, default False
        Whether each epoch draws its rows at random with replacement, whatever ``shuffle`` says.
    {random_state}
    max_iter : int, default 1000
        The most epochs. A fit that is still improving there issues a ``ConvergenceWarning``.
    tol : float or None, default 1e-3
        How much an epoch must lower the objective to count as progress. None runs every epoch.
        For the textbook update it is an absolute amount. For the automatic update it is a share of
        the loss of the best constant, and L-BFGS then goes on until under ``tol`` times the
        remaining loss is left to gain. With validation, an epoch must lower the validation loss
        by ``tol`` times itself (automatic) or times the loss of the best constant (textbook).
    n_iter_no_change : int, default 5
        The epochs have stalled when this many in a row make no progress.
    early_stopping : bool, default False
        Whether to hold out some rows and stop when their loss stalls. The fit is then that of the
        epoch with the least validation loss, and L-BFGS does not run.
    validation_fraction : float, default 0.1
        The share of the rows that ``early_stopping`` holds out.
    X_val : array-like, data frame or sparse matrix of shape (n_val, n_columns), optional
        Rows to stop early on, in place of a held-out share. They need ``y_val``.
    y_val : array-like of shape (n_val,) or (n_val, n_targets), optional
        The targets of ``X_val``.
    sample_weight_val : array-like of shape (n_val,), optional
        The weights of ``X_val``.
    coef_init : array-like of shape (n_columns,) or (n_targets, n_columns), dict or Series, optional
        The coefficients to start from. Labels are matched to the columns, and a column that is
        left out starts at 0.
    intercept_init : float, array-like of shape (n_targets,), dict or Series, optional
        The intercept to start from. Labels are matched to the targets.
    keep_coefs : bool, default False
        Whether to keep each epoch's coefficients in the history.
    {verbose}
    {missing, unseen}

    Returns
    -------
    fit : SGDFit or list of SGDFit
        The coefficients and the history. If ``eta0`` or ``alpha`` is a list, every pair is run side
        by side, and the result is a list in which ``alpha`` varies fastest.

    Examples
    --------
    >>> import fastreg
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(200, 2))
    >>> fit = fastreg.sgd(X, X @ [2, -1] + 5, random_state=0)
    >>> fit.coef.round(2), round(fit.intercept, 2)
    (array([ 2., -1.]), 5.0)
    """
    settings, seed = as_settings(locals()), options.seed_from(random_state)
    data, intake = read(
        X,
        y,
        sample_weight,
        Reading(missing, unseen, fit_intercept, inputs.is_penalised(penalty, alpha)),
    )
    rows, validation = inputs.training_rows(data), None
    if X_val is not None or y_val is not None or sample_weight_val is not None:
        validation = inputs.as_validation(data, intake, X_val, y_val, sample_weight_val)
    elif options.flag("early_stopping", early_stopping):
        rows, validation = inputs.hold_out(data, rows, validation_fraction, seed)
    start = inputs.as_start(
        (data.y.shape[1], data.shape[1]), intake, coef_init, intercept_init, "_init"
    )
    settings.warn_if_ignored()
    models = Models.fresh(data, settings)
    if start is not None:
        models.move_to(start)
    with progress(verbose, settings.rules.max_iter, "epoch") as tick:
        fits = train(models, rows, seed, validation, options.flag("keep_coefs", keep_coefs), tick)
    if tol is not None and models.are_running():
        warn_unconverged(f"gradient descent was still improving at max_iter={max_iter}: raise it")
    fits = [intake.stamp(fit) for fit in fits]
    return fits if is_list(eta0) or is_list(alpha) else fits[0]
