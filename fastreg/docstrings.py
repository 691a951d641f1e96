"""Parameter text that several docstrings share, written once.

In a docstring, a line of names in braces, such as ``{X, y}``, stands for their numpydoc entries.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

Documented = TypeVar("Documented")

_SHARED = """
X : array-like, data frame or sparse matrix of shape (n_rows, n_columns)
    The columns to fit on. A frame's text and categories become indicators, and its dates become
    days. A flat list is one column.
X/dense : array-like or data frame of shape (n_rows, n_columns)
    The columns to fit on. A frame's text and categories become indicators, and its dates become
    days. A flat list is one column.
X/lazy : array-like, data frame, sparse matrix or Dask collection of shape (n_rows, n_columns)
    The columns to fit on. A frame's text and categories become indicators, and its dates become
    days. A flat list is one column.
X/table : array-like or data frame of shape (n_rows, n_columns)
    The columns to fit on. A frame's text and categories become indicators, and its dates become
    days. The class's description says whether X may be sparse or a Dask collection.
X/new : array-like or data frame of shape (n_rows, n_columns)
    New rows, of any kind that the fit takes. A frame's columns are matched by name.
y : array-like of shape (n_rows,) or (n_rows, n_targets)
    The target, or a column for each of several. Rows are paired with X's by position.
y/one : array-like of shape (n_rows,)
    The target. Rows are paired with X's by position.
sample_weight : array-like of shape (n_rows,), optional
    A weight of 0 or more for each row. A weight of 2 counts as the row twice.
fit_intercept : bool, default True
    Whether to fit an intercept, which is never penalised.
standardize : bool, default False
    Whether to penalise the coefficients of unit-variance columns. The results keep the units of X.
    Without an intercept, a column's scale is its root mean square.
positive : bool, default False
    Whether to keep every coefficient at or above zero.
tol/sparse : float, default 1e-4
    On large sparse X, the most that any coefficient's error times its column's standard deviation
    may be, as a share of the residual's. With 0, the fit is exact to rounding, as on other X.
missing : {"raise", "drop"}, default "raise"
    With "drop", a row with a missing number in X, y or the weights is left out, and a new row with
    one is predicted as NaN. A missing category is a level of its own either way.
unseen : {"average", "error"}, default "average"
    With "average", a level that the fit never saw is predicted as the weighted mean of its column's
    levels, with a warning.
backend : {"pandas", "polars"}, default "pandas"
    The library whose frame to return.
random_state : int, numpy.random.Generator or numpy.random.RandomState, optional
    The seed. Without one, each call differs.
verbose : bool, default False
    Whether to draw a progress bar, which needs the `plot` extra.
cv : int, splitter or iterable of (train, test) rows, optional
    The number of consecutive folds, 5 by default, or any of scikit-learn's splitters.
cv/ids : int, array-like of shape (n_rows,), splitter or iterable of (train, test) rows, optional
    The number of consecutive folds, 5 by default, or a label for each row that names its fold, or
    any of scikit-learn's splitters.
rule : {"min", "1se"}, default "min"
    Take the alpha of the best score, or the largest within a standard error of that.
path_ : Path
    The fits to all the rows at every alpha that was tried, largest first.
groups/folds : array-like of shape (n_rows,), optional
    A label for each row, for a splitter such as `GroupKFold`.
**params : dict
    Metadata for the splitter or the scorer, when scikit-learn's routing is on.
ax : matplotlib.axes.Axes, optional
    Where to draw. By default, on a new figure.
self/fitted : object
    The fitted estimator.
coef_ : ndarray of shape (n_terms,) or (n_targets, n_terms)
    The coefficients, in the units of X.
intercept_ : float or ndarray of shape (n_targets,)
    The intercept, which is 0 if none was fitted.
term_names_ : ndarray of shape (n_terms,)
    A readable name for each coefficient.
result_ : record
    What the function of the same model returns.
encoding_ : Encoding or None
    How the frame's categories and times became terms, if it had any.
n_features_in_ : int
    The number of columns of X.
feature_names_in_ : ndarray of shape (n_features_in_,)
    The column names of X, if it was a frame whose names are all strings.
target_names_in_ : tuple
    The column names of y, if it was a frame of several targets.
feature_names : tuple or None
    The column names of X, if it had any. With an ``encoding``, they are the names of its terms.
encoding : Encoding or None
    How the frame's categories and times became terms, if it had any.
missing/fitted : {"raise", "drop"}
    Whether a row with a missing number is refused, or is left out and predicted as NaN.
n_rows : int or None
    The number of rows that were fitted, without those that were dropped or had no weight.
target_names : tuple or None
    The column names of y, if it was a frame of several targets.
"""
_ENTRY = re.compile(r"^([\w*/]+(?:, \w+)*)( : .*\n(?:    .*\n|\n(?=    ))*)", re.MULTILINE)
_PLACEHOLDER = re.compile(r"^( *)\{([\w*/, ]+)\}$", re.MULTILINE)


def _entries(text: str) -> dict[str, str]:
    """By their first name, of which ``X/dense`` is another wording. The first of a name wins."""
    found = reversed(_ENTRY.findall(inspect.cleandoc(text) + "\n"))
    return {names.split(",")[0]: names.split("/")[0] + body for names, body in found}


_SHARED_ENTRIES = _entries(_SHARED)


def documented(*sources: Any) -> Callable[[Documented], Documented]:
    """Fill a docstring's placeholders from the docstrings of `sources`, or else the shared text."""

    def fill(target: Documented) -> Documented:
        entries = dict(_SHARED_ENTRIES)
        for source in reversed(sources):
            entries |= _entries(source if isinstance(source, str) else source.__doc__ or "")

        def expand(match: re.Match[str]) -> str:
            text = "".join(entries[name.strip()] for name in match[2].split(","))
            return textwrap.indent(text, match[1]).rstrip("\n")

        target.__doc__ = target.__doc__ and _PLACEHOLDER.sub(expand, target.__doc__)
        return target

    return fill
