"""What groups and windows share: rows in order of group, statuses, and their long frame."""

from typing import Any, NamedTuple

import numpy as np

from fastreg.core.kernels.many import sort_codes
from fastreg.core.reports import as_native_frame, column_labels, with_intercept
from fastreg.data.arrays import Data, require_finite
from fastreg.data.designs import EVERY
from fastreg.data.keys import Keys, from_objects, read_keys, sorted_runs
from fastreg.data.labels import Names, unused_name
from fastreg.jit.decorators import Array

STATUS_NAMES = np.array(["ok", "singular", "too_few_rows", "no_weight", "unconverged"])


def rows_by_group(codes: Array, n_groups: int) -> tuple[Array, Array]:
    """The rows in order of group, or EVERY, and the bounds of each group among them.

    A row with a negative code is in no group.
    """
    if codes[0] >= 0 and not np.count_nonzero(codes[1:] < codes[:-1]):
        return EVERY, codes.searchsorted(np.arange(n_groups + 1))
    rows, bounds = np.empty(len(codes), np.int64), np.zeros(n_groups + 1, np.int64)
    sort_codes(codes, bounds, rows)
    return rows[: bounds[-1]], bounds


def read_groups(groups: Any, n: int, drops: bool) -> tuple[Keys, Array, Array]:
    """The keys, which may have no codes, and then `rows_by_group`."""
    if (runs := sorted_runs(groups, n)) is not None:
        return runs[0], EVERY, runs[1]
    keys = read_keys(groups, n, None, drops)
    return keys, *rows_by_group(keys.codes, keys.n_groups)


def without_gaps(gaps: Array, rows: Array, bounds: Array) -> tuple[Array, Array]:
    """The rows by group and their bounds, but for those with gaps."""
    if not gaps.any():
        return rows, bounds
    kept = np.flatnonzero(~(gaps[rows] if len(rows) else gaps))
    return rows[kept] if len(rows) else kept, kept.searchsorted(bounds)


def refuse_infinity(data: Data) -> None:
    """For data whose NaN are gaps."""
    for name, values, names in ("X", data.X, data.names), ("y", data.y, None):
        if np.isinf(values).any():
            require_finite(name, np.where(np.isnan(values), 0.0, values), names)


def t_values(coef: Array, errors: Array | None) -> Array | None:
    with np.errstate(divide="ignore", invalid="ignore"):
        return None if errors is None else coef / errors


class Label(NamedTuple):
    """A column that says which model a row of a frame is from."""

    name: Any
    values: Array
    places: Array  # Of each model among the values.
    zone: str | None = None  # For times, which are in UTC.


def key_labels(keys: Array, names: Names, places: Array) -> list[Label]:
    """A label for each key column, where several have made tuples."""
    columns, keys = [keys := np.asarray(keys)], keys.tolist()
    if set(map(type, keys)) == {tuple} and len(set(map(len, keys))) == 1:
        columns = [from_objects(column) for column in zip(*keys, strict=True)]
    if names is None or len(names) != len(columns):
        names = ("group",) if len(columns) == 1 else tuple(f"group{j}" for j in range(len(columns)))
    return [Label(name, column, places) for name, column in zip(names, columns, strict=True)]


def _repeated(values: Array, places: Array, backend: str, zone: str | None = None) -> Any:
    """values[places] in the backend's own type, which converts each distinct value just once."""
    given: Any = values
    if values.dtype.kind in "OU":
        given = values.tolist()
        is_mixed = len(kinds := set(map(type, given))) > 1 and str in kinds
        given = list(map(str, given)) if is_mixed and backend == "polars" else given
    elif values.dtype.kind in "mM" and backend == "polars":
        is_date = values.dtype.kind == "M" and np.can_cast(values.dtype, "M8[D]")
        given = values.astype(
            "M8[D]" if is_date else np.result_type(values, f"{values.dtype.kind}8[ms]")
        )
    column = as_native_frame({"values": given}, backend)["values"]
    if zone is not None:
        import narwhals

        in_utc = narwhals.from_native(column, series_only=True).dt.replace_time_zone("UTC")
        column = in_utc.dt.convert_time_zone(zone).to_native()
    return (
        column.gather(places) if backend == "polars" else column.take(places).reset_index(drop=True)
    )


def models_frame(fits: Any, labels: list[Label], backend: str, models: Any = slice(None)) -> Any:
    """A row for each target and term of a record's chosen `models`, which have these labels."""
    p, shape = fits.coef.shape[-1], np.shape(fits.intercept[models])
    k = shape[1] if len(shape) > 1 else 1
    model, target, term = np.indices((shape[0], k, p + 1)).reshape(3, -1)

    def by_term(intercepts: Array, slopes: Array) -> Array:
        return np.concatenate([intercepts[models][..., None], slopes[models]], axis=-1).ravel()

    columns: dict[str, Any] = {}
    if len(shape) > 1:
        targets = np.array(column_labels(fits.target_names, k, "y"))
        columns["target"] = _repeated(targets, target, backend)
    terms = np.array(with_intercept(column_labels(fits.feature_names, p)))
    columns["term"] = _repeated(terms, term, backend)
    columns["coef"] = by_term(fits.intercept, fits.coef)
    if fits.standard_errors is not None:
        columns["standard_error"] = by_term(fits.intercept_standard_errors, fits.standard_errors)
        columns["t_value"] = t_values(columns["coef"], columns["standard_error"])
    for name in "r_squared", "n_rows":
        if (values := getattr(fits, name)) is not None:
            columns[name] = values[models].repeat(p + 1)
    if fits.status is not None:
        codes = sum(code * (fits.status[models] == name) for code, name in enumerate(STATUS_NAMES))
        columns["status"] = _repeated(STATUS_NAMES, np.repeat(codes, p + 1), backend)
    taken = set(columns)
    front = {
        unused_name(str(name), taken): _repeated(values, places[model], backend, zone)
        for name, values, places, zone in labels
    }
    return as_native_frame(front | columns, backend)
