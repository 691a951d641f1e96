"""The one limit on a dense matrix that is out of proportion to the data."""

from fastreg.data.designs import Design, entry_count
from fastreg.data.options import require_room

_ANY_DATA = 8192**2  # Numbers: 512 MiB. A route holds a few such matrices at once.
_PER_STORED_VALUE = 32


def has_dense_room(X: Design, rows: int, columns: int) -> bool:
    """Whether a dense matrix of this shape is small, or small beside X."""
    return rows * columns <= _ANY_DATA or rows * columns <= _PER_STORED_VALUE * entry_count(X)


def require_dense_room(X: Design, rows: int, columns: int, content: str) -> None:
    """Refuse, before any work is done, a matrix for which there is no `has_dense_room`."""
    if rows * columns <= _ANY_DATA:
        return
    what = f"a dense {rows:,} × {columns:,} matrix of {content}"
    if not has_dense_room(X, rows, columns):
        raise ValueError(
            f"this call needs {what} ({rows * columns / 2**27:.1f} GiB), which is out of "
            "proportion to X. Use fewer columns, or a call that forms no such matrix: ols, ridge "
            "or lasso on X in memory, RidgeCV(cv=5), ridge_path with a list of alphas, "
            "or SGDRegressor.partial_fit"
        )
    require_room(rows * columns, what)
