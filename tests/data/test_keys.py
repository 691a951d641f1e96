import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastreg.data.keys import key_columns, read_keys

CODES = np.array([2, 0, 1, 1, 2, 0, 2])
WORDS, DAYS = np.array(["ant", "bee", "cat"])[CODES], CODES.astype("M8[D]")
ZONED = pd.Series(DAYS).dt.tz_localize("Asia/Tokyo")
COLUMNS = {
    "small integers": (CODES.astype(np.int8) - 1, "i"),
    "huge integers": (CODES.astype(np.uint64) + 2**63, "u"),
    "zeros of both signs": (np.array([2, 0.0, 1, 1, 2, -0.0, 2], np.float32), "f"),
    "strided text": (WORDS.repeat(2)[::2], "O"),
    "bytes": (WORDS.astype("S"), "O"),
    "list": (WORDS.tolist(), "O"),
    "nanoseconds": (CODES.astype("M8[ns]"), "M"),
    "pandas text": (pd.Series(WORDS), "O"),
    "pandas objects": (pd.Series(WORDS, dtype=object), "O"),
    "pandas index": (pd.Index(WORDS), "O"),
    "pandas nullable": (pd.array(CODES + 2**60, "Int64"), "i"),
    "pandas unused level": (pd.Categorical(WORDS, ["cat", "dog", "bee", "ant"]), "O"),
    "pandas levels of dates": (pd.Series(DAYS).astype("category"), "M"),
    "pandas zone": (ZONED, "O"),
    "pandas periods": (pd.Series(DAYS).dt.to_period("D"), "O"),
    "polars text": (pl.Series(WORDS), "O"),
    "polars enum": (pl.Series(WORDS, dtype=pl.Enum(["cat", "dog", "bee", "ant"])), "O"),
    "polars dates": (pl.Series(DAYS), "M"),
    "polars zone": (pl.from_pandas(ZONED), "O"),
    "arrow": (pa.array(WORDS), "O"),
    "arrow dictionary": (pa.chunked_array([WORDS[:2], WORDS[2:]]).dictionary_encode(), "O"),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_of_any_kind_is_sorted_and_keeps_its_type(name):
    column, kind = COLUMNS[name]
    keys = read_keys(column, 7)
    assert keys.codes.tolist() == CODES.tolist()
    assert (keys.n_groups, keys.distinct().dtype.kind) == (3, kind)


def test_several_columns_in_any_form_make_the_same_tuples():
    frame = pd.DataFrame({"word": WORDS, "day": DAYS[::-1].astype("M8[ns]"), "n": np.arange(7) % 2})
    rows = list(frame.itertuples(index=False, name=None))
    series = [frame[name] for name in frame]
    named = frame, pl.from_pandas(frame), pa.table(frame), pd.MultiIndex.from_frame(frame), series
    for given in (*named, dict(frame), rows, frame.to_numpy(), [s.to_numpy() for s in series]):
        keys = read_keys(given, 7)
        assert keys.distinct().tolist() == sorted(set(rows))
        assert keys.distinct()[keys.codes].tolist() == rows
        assert isinstance(keys.distinct()[0][1], datetime.datetime)
    for given in named:
        assert read_keys(given, 7).names == ("word", "day", "n")
        assert [keys.n_groups for keys in key_columns(given, 7, ("n", "word", "day"))] == [2, 3, 3]


def test_many_keys_in_many_columns_match_numpy(rng):
    table = rng.integers(0, 10**12, (6000, 6))[rng.integers(0, 6000, 20_000)]
    distinct, codes = np.unique(table, axis=0, return_inverse=True)
    keys = read_keys(table, len(table))
    np.testing.assert_equal((np.column_stack(keys.columns), keys.codes), (distinct, codes))


@pytest.mark.parametrize(
    "column",
    [
        ["b", None, "a"],
        [2.0, np.nan, 1.0],
        [(2, 1), (1, None), (1, 1)],
        np.array([2, "NaT", 1], "M8[D]"),
        np.ma.array([2, 0, 1], mask=[0, 1, 0]),
        pd.Series([2**60 + 1, None, 2**60], dtype="Int64"),
        pd.Categorical(["b", None, "a"]),
        pd.MultiIndex.from_arrays([["b", "a", "a"], [1, None, 1]]),
        pl.Series([True, None, False]),
        pa.array(["b", None, "a"]),
    ],
)
def test_a_missing_key_is_refused_or_dropped(column):
    with pytest.raises(ValueError, match="missing key at row 1"):
        read_keys(column, 3)
    keys = read_keys(column, 3, drops=True)
    assert (keys.codes.tolist(), keys.n_groups) == ([1, -1, 0], 2)


@pytest.mark.parametrize("groups", [[1, 2], 5, "abc", pd.Series([1, 2]), [[1, 2, 3], [1, 2]]])
def test_keys_of_another_length_are_refused(groups):
    with pytest.raises(ValueError, match="X has 3 rows but groups has shape"):
        read_keys(groups, 3)


@pytest.mark.parametrize("shared", [True, False])
def test_equal_objects_are_one_key_whatever_their_addresses(shared, rng):
    codes = rng.integers(0, 6, 5000)
    words = np.array([f"w{code // 2}" for code in (range(6) if shared else codes)], object)
    words = words[codes] if shared else words
    words[-1] = None
    for given in words, words.repeat(2)[::2], pd.Series(words, dtype=object):
        assert read_keys(given, 5000, drops=True).codes.tolist() == [*codes[:-1] // 2, -1]
