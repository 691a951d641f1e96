"""From what users pass to the few array types that kernels take.

Finding NaN would cost a pass over X, so that check is left to the kernels, whose sums show it.
The caller then asks `Data.refuse_values` to say where it is.
"""

import numbers
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fastreg.data.designs import UNWEIGHTED, Compressed, Design, Table, Terms, shape_of
from fastreg.data.labels import Names, require_names, require_same_rows
from fastreg.data.options import require_room
from fastreg.data.times import as_days, is_gap, time_kind
from fastreg.jit.decorators import Array

_FLOAT64, _FLOAT32 = np.dtype(np.float64), np.dtype(np.float32)


class Data(NamedTuple):
    """Checked training data. `y` is float64, rows × targets; no weights is an empty array."""

    X: Design
    y: Array
    weights: Array
    names: Names

    @property
    def shape(self) -> tuple[int, int]:
        X = self.X
        return X.shape if type(X) is np.ndarray else shape_of(X)

    @property
    def weight(self) -> float:
        return float(self.weights.sum()) if len(self.weights) else len(self.y)

    @property
    def rows(self) -> tuple[Design, Array, Array]:
        """X, y and the weights, as kernels take them."""
        return self.X, self.y, self.weights

    @property
    def responses(self) -> tuple[Array, Array]:
        return self.y, self.weights

    def target(self, index: int) -> "Data":
        return self._replace(y=self.y[:, index : index + 1])

    def require_finite(self) -> None:
        require_finite("X", self.X, self.names)
        require_finite("y", self.y)

    def refuse_values(self) -> NoReturn:
        """Say why sums over this data came out of range."""
        self.require_finite()
        raise ValueError(
            "X or y has values too large or too small to square in float64: rescale any column "
            "whose spread is outside 1e-140 to 1e140"
        )


def is_lazy(values: Any) -> bool:
    """Whether this is a Dask collection. xarray has `__dask_graph__` even when in memory."""
    return type(values) is not np.ndarray and hasattr(type(values), "to_delayed")


def is_sparse(values: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and sparse.issparse(values)


def _is_model_matrix(values: Any) -> bool:
    """Whether this is formulaic's wrapper, around a frame, an array or a sparse matrix."""
    return hasattr(type(values), "model_spec")


def as_frame(values: Any, expected: Names = None) -> Any:
    """A narwhals view of a data frame or of a named series in memory. Otherwise None.

    Where one column is `expected`, any series stands for it.
    """
    kind = type(values)
    if kind is np.ndarray or is_lazy(values):
        return None
    if _is_model_matrix(values):
        return as_frame(values.__wrapped__)
    if not hasattr(kind, "columns") and not (hasattr(kind, "to_frame") and len(values.shape) == 1):
        return None
    import narwhals

    found = narwhals.from_native(values, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(found, narwhals.Series):
        if expected is not None:
            return found.alias(expected[0]).to_frame() if len(expected) == 1 else None
        return None if found.name in (None, "") else found.to_frame()
    return found if isinstance(found, narwhals.DataFrame) else None


def select_columns(frame: Any, names: Iterable[Any]) -> Any:
    """A native frame of these columns of a narwhals frame, which would read integers as places."""
    places = {name: j for j, name in enumerate(frame.columns)}
    return frame[:, [places[name] for name in names]].to_native()


def _position(index: tuple[int, ...], names: Names = None) -> str:
    if len(index) < 2:
        return f"row {index[0] if index else 0}"
    return f"row {index[0]}, column {index[1]}" + (f" ({names[index[1]]!r})" if names else "")


def _cure(name: str) -> str:
    """What to do about a missing value."""
    is_fitted = name in ("X", "y", "sample_weight")
    return ': fit with missing="drop" to leave out such rows' if is_fitted else ""


def _from_objects(name: str, array: Array, names: Names) -> Array:
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        found = np.empty(array.shape)
    for index, value in np.ndenumerate(array):
        if isinstance(value, numbers.Complex) and not isinstance(value, numbers.Real):
            raise ValueError(f"Complex data not supported: {name} holds {value!r}")
        try:
            found[index] = np.nan if np.ndim(value) == 0 and is_gap(value) else float(value)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{name} has {value!r} at {_position(index, names)}: {error}") from None
    return found


def as_numbers(name: str, values: Any, names: Names = None) -> Array:
    """Anything array-like as float64, or float32 if it already is, with no needless copy.

    Dates and durations become days.
    """
    if values is None:
        raise ValueError(f"fastreg requires {name} to be passed, but the target {name} is None")
    if is_lazy(values):
        raise TypeError(f"this model needs {name} in memory: call {name}.compute() first")
    if hasattr(type(values), "collect"):
        raise TypeError(f"{name} is a lazy frame: call {name}.collect() first")
    if is_sparse(values):
        raise TypeError(f"{name} must be dense here, and is sparse: call {name}.toarray() first")
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        place = _position(tuple(np.argwhere(values.mask)[0]))
        raise ValueError(f"{name} has a masked value at {place}{_cure(name)}")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: {error}") from None
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers")
    if time_kind(array):
        try:
            return as_days(array)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} cannot be read as days: {error}") from None
    if array.dtype.kind == "O":
        return _from_objects(name, array, names)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not strings (dtype {array.dtype})")
    return array if array.dtype == _FLOAT32 else array.astype(np.float64, copy=False)


def _require_valid_indices(name: str, matrix: Any) -> None:
    """SciPy builds a CSR or CSC matrix without this check, and its own would change the matrix."""
    major, minor = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
    starts, indices = matrix.indptr, matrix.indices
    is_valid = (
        starts.shape == (major + 1,)
        and indices.shape == matrix.data.shape == (indices.size,)
        and indices.dtype.kind == starts.dtype.kind == "i"
        and starts[0] == 0
        and starts[-1] <= len(indices)
        and not np.count_nonzero(starts[1:] < starts[:-1])
        # Read as unsigned, a negative index is too large.
        and indices[: starts[-1]].view(f"u{indices.itemsize}").max(initial=0) < max(minor, 1)
    )
    if not is_valid:
        raise ValueError(f"sparse {name} has indices or an indptr that do not fit {matrix.shape}")


def _compress(name: str, matrix: Any, layout: str) -> Compressed:
    if matrix.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers")
    if matrix.ndim != 2 or max(matrix.shape) >= 2**32:
        raise ValueError(f"sparse {name} must be 2-D with sides under 2³², not {matrix.shape}")
    # The type changes first, so that summing duplicates cannot overflow a small integer.
    if matrix.format not in ("csr", "csc"):
        matrix = matrix.astype(np.float64, copy=False).asformat(layout)
    _require_valid_indices(name, matrix)
    matrix = matrix.astype(np.float64, copy=False).asformat(layout)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    indices = np.ascontiguousarray(matrix.indices)
    indices = indices.view(np.uint32) if indices.itemsize == 4 else indices.astype(np.uint32)
    values, starts = np.ascontiguousarray(matrix.data), matrix.indptr.astype(np.int64)
    return Compressed(values, indices, starts, int(matrix.shape[0]), int(matrix.shape[1]))


def as_scipy(X: Compressed, layout: str) -> Any:
    import scipy.sparse

    shape = X.n_rows, X.n_columns
    indices = X.indices.view(np.int32) if max(shape) < 2**31 else X.indices
    starts = X.starts.astype(np.int32) if X.starts[-1] < 2**31 else X.starts
    return getattr(scipy.sparse, f"{layout}_array")((X.values, indices, starts), shape=shape)


def as_dense(X: Table) -> Array:
    """A table with its indicators written out, for the models that need an array."""
    require_room(X.n_rows * X.n_columns, f"{X.n_columns:,} indicator and numeric columns")
    dense = np.zeros((X.n_rows, X.n_columns), order="F")
    for place, column, shift in zip(X.places, X.numbers.columns, X.shifts, strict=True):
        dense[:, place] = column - shift
    for codes in X.codes:
        rows = np.flatnonzero(codes >= 0)
        dense[rows, codes[rows]] = 1.0
    return dense


def as_compressed(X: Table, layout: str = "csr") -> Compressed:
    """A table as a sparse matrix, for the routes that only take those."""
    from scipy.sparse import csr_array

    count = len(X.places)
    values, indices = np.ones((X.n_rows, count + len(X.codes))), np.tile(X.places, (X.n_rows, 1))
    for j, column in enumerate(X.numbers.columns):
        values[:, j] = column - X.shifts[j]
    indices = np.hstack([indices, X.codes.T])
    is_term = indices >= 0
    starts = np.append(0, is_term.sum(axis=1).cumsum())
    matrix = csr_array((values[is_term], indices[is_term], starts), (X.n_rows, X.n_columns))
    return _compress("X", matrix, layout)


def as_design(
    X: Any, sparse: str | None = "csr", name: str = "X", expected: Names = None
) -> tuple[Design, Names]:
    """X and its column names. A flat list is one column; a frame is put in `expected` order.

    `sparse` is the layout that a sparse matrix should take, or None to refuse one.
    """
    names = None
    if type(X) is not np.ndarray or (X.dtype is not _FLOAT64 and X.dtype is not _FLOAT32):
        if (frame := as_frame(X, expected)) is not None:
            X, names = frame.to_native(), tuple(frame.columns)
        elif _is_model_matrix(X):
            X, names = X.__wrapped__, tuple(X.model_spec.column_names)
        if expected is not None and names not in (None, expected):
            require_names(name, names or (), expected)
            order = {label: j for j, label in enumerate(names or ())}
            X = (
                X[:, [order[k] for k in expected]]
                if frame is None
                else select_columns(frame, expected)
            )
            names = expected
        X = _compress(name, X, sparse) if sparse and is_sparse(X) else as_numbers(name, X, names)
    if type(X) is np.ndarray and X.ndim != 2:
        if X.ndim != 1:
            raise ValueError(f"{name} must have 1 or 2 dimensions, not {X.ndim}")
        X = X[:, None]
    n, p = shape = shape_of(X)
    if not n:
        raise ValueError(f"{name} has no rows: 0 sample(s) (shape={shape})")
    if not p:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )
    return X, names


def as_query(
    X: Any, width: int, expected: Names, sparse: str | None = "csr", name: str = "X"
) -> Design:
    """New rows for a model fitted on `width` columns."""
    X, _ = as_design(X, sparse, name, expected)
    if shape_of(X)[1] != width:
        raise ValueError(f"{name} has {shape_of(X)[1]} features, but the fit has {width}")
    return X


def as_targets(y: Any, n: int, name: str = "y") -> Array:
    if type(y) is not np.ndarray or y.dtype is not _FLOAT64:
        y = as_numbers(name, y).astype(np.float64, copy=False)
    if y.ndim == 1:
        y = y[:, None]
    elif y.ndim != 2 or not y.shape[1]:
        raise ValueError(f"{name} must be a vector or have a column per target, not {y.shape}")
    if len(y) != n:
        raise ValueError(f"X has {n} rows but {name} has {len(y)}: inconsistent numbers of samples")
    return y


def target_names(y: Any) -> Names:
    """The column names of a frame of several targets."""
    if not hasattr(type(y), "columns") or len(y.columns) < 2:
        return None
    return tuple(y.columns if (frame := as_frame(y)) is None else frame.columns)


def match_targets(y: Any, expected: Names, name: str = "y") -> Any:
    """y, with its columns in the order of the fit's if both have names."""
    if expected is None or (found := target_names(y)) in (None, expected):
        return y
    require_names(name, found or (), expected, "target")
    return y[list(expected)] if is_lazy(y) else select_columns(as_frame(y), expected)


def as_weights(
    sample_weight: Any, n: int, allow_zero: bool = False, allow_gaps: bool = False
) -> Array:
    if sample_weight is None:
        return UNWEIGHTED
    weights = as_numbers("sample_weight", sample_weight)
    if weights.ndim == 0:
        weights = np.full(n, weights)
    if weights.shape not in ((n,), (n, 1)):
        raise ValueError(f"X has {n} rows but sample_weight has shape {weights.shape}")
    weights = np.ascontiguousarray(weights.reshape(n), np.float64)
    known = np.where(np.isnan(weights), 0.0, weights) if allow_gaps else weights
    least, most = known.item(known.argmin()), known.item(known.argmax())
    if not 0.0 <= least <= most < np.inf:
        require_finite("sample_weight", known)
        raise ValueError(f"sample_weight is negative at row {np.argmax(weights < 0)}")
    if most == 0.0 and not allow_zero:
        raise ValueError("sample_weight is zero for every row: at least one must be positive")
    return weights


def as_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    sparse: str | None = "csr",
    allow_zero: bool = False,
    expected: Names = None,
) -> Data:
    if type(y) is not np.ndarray or sample_weight is not None:
        require_same_rows(X=X, y=y, sample_weight=sample_weight)
    X, names = as_design(X, sparse, "X", expected)
    n = shape_of(X)[0]
    return Data(X, as_targets(y, n), as_weights(sample_weight, n, allow_zero), expected or names)


def require_one_target(y: Array, model: str) -> None:
    if y.shape[1] != 1:
        raise ValueError(f"{model} fits one target, but y has {y.shape[1]} columns")


def _refuse_value(name: str, value: float, index: tuple[int, ...], names: Names) -> NoReturn:
    cause, cure = ("NaN", _cure(name)) if np.isnan(value) else ("infinity", "")
    raise ValueError(f"{name} contains {cause} at {_position(index, names)}{cure}")


def require_finite(
    name: str, values: Design, names: Names = None, layout: str = "csr", allow_gaps: bool = False
) -> None:
    """Refuse the first NaN or infinity, with its position."""
    if type(values) is Terms:
        values = values.base
    if type(values) is Table:
        for place, column in zip(values.places.tolist(), values.numbers.columns, strict=True):
            if not (finite := np.isfinite(column)).all():
                row = int(finite.argmin())
                _refuse_value(name, column[row], (row, place), names)
        return
    stored = values.values if type(values) is Compressed else values
    step = max(1, 2**20 * len(stored) // max(1, stored.size))
    for start in range(0, len(stored), step):
        some = stored[start : start + step]
        finite = ~np.isinf(some) if allow_gaps else np.isfinite(some)
        if np.count_nonzero(finite) == finite.size:
            continue
        first, *rest = (int(i) for i in np.argwhere(~finite)[0])
        index = (start + first, *rest)
        value = stored[index]
        if type(values) is Compressed:
            major = int(np.searchsorted(values.starts, index[0], "right")) - 1
            index = (major, int(values.indices[index[0]]))[:: 1 if layout == "csr" else -1]
        _refuse_value(name, value, index, names)


def take_design_rows(X: Design, rows: Array, layout: str = "csr") -> Design:
    """A copy of some rows of dense X, a table or CSR X, which last takes this `layout`."""
    if type(X) is Compressed:
        return _compress("X", as_scipy(X, "csr")[rows], layout)
    return X.take(rows) if type(X) is Table else X[rows]


def take_rows(data: Data, rows: Array) -> Data:
    weights = data.weights[rows] if len(data.weights) else UNWEIGHTED
    return Data(take_design_rows(data.X, rows), data.y[rows], weights, data.names)


def by_rows(data: Data) -> Data:
    """The same data, with a CSC design turned into CSR."""
    return data._replace(X=_compress("X", as_scipy(data.X, "csc"), "csr"))
