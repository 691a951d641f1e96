"""Groups and windows, from frames."""

import datetime
from functools import partial

import numpy as np

import fastreg

from .. import baselines, datasets
from ..checks import close
from .case import Case, add

WINDOW, HALF_LIFE, MIN_ROWS = 250, 60, 100


def flights(keys, size):
    frame = datasets.public("nycflights13/flights").dropna(subset="arr_delay")[: size(400_000)]
    columns = ["dep_delay", "distance", "air_time"]

    def ours():
        return fastreg.fit_groups(frame[columns], frame["arr_delay"], frame[keys])

    def loop():
        X, y = np.column_stack([frame[columns], np.ones(len(frame))]), frame["arr_delay"].to_numpy()
        rows = frame.groupby(keys).indices
        return {key: np.linalg.lstsq(X[own], y[own])[0] for key, own in rows.items()}

    def verify(fits):
        expected, is_ok = loop(), fits.status == "ok"  # The loop's least norm counts the intercept.
        assert fits.keys.tolist() == sorted(expected)
        found = np.column_stack([fits.coef, fits.intercept])[is_ok]
        close(found, [expected[key] for key in fits.keys[is_ok]], 1e-6)

    return Case(ours, verify, {"numpy": loop})


def returns(size):
    """The market's daily returns for ten years, and those of 500 stocks with 2% missing."""
    rng, n, k = np.random.default_rng(0), max(size(2528), 300), size(500)
    market = rng.normal(0, 0.01, n)
    stocks = market[:, None] * rng.uniform(0.5, 1.5, k) + rng.normal(0, 0.02, (n, k))
    return market, np.where(rng.random((n, k)) < 0.02, np.nan, stocks)


def check_betas(betas, market, stocks, forgets):
    """Some of a days × stocks array against the oracle."""
    for i, t in np.random.default_rng(0).integers((WINDOW, 0), stocks.shape, (20, 2)):
        ages = i - np.arange(len(market))
        weights = 0.5 ** (ages / HALF_LIFE) if forgets else 1.0 * (ages < WINDOW)
        used = (ages >= 0) & ~np.isnan(stocks[:, t])
        fit = baselines.least_squares(market[used, None], stocks[used, t], 0.0, weights[used])
        close(betas[i, t], fit[0])


def polars_beta(name):
    """A stock's beta from polars' own rolling moments, with the market blanked at its gaps."""
    import polars as pl

    market = pl.when(pl.col(name).is_not_null()).then("market")
    settings = {"window_size": WINDOW, "min_samples": MIN_ROWS}
    return (pl.rolling_cov(market, name, **settings) / market.rolling_var(**settings)).alias(name)


def polars_ols_beta(name, forgets):
    import polars as pl
    import polars_ols  # noqa: F401

    fits = pl.col(name).least_squares
    given = {"add_intercept": True, "mode": "coefficients", "null_policy": "drop"}
    if forgets:
        return fits.rls("market", half_life=HALF_LIFE, **given).alias(name)
    return fits.rolling_ols("market", window_size=WINDOW, min_periods=MIN_ROWS, **given).alias(name)


def betas(layout, forgets, size):
    """From a frame that is "wide", or long and sorted by "stock" or by "day"."""
    import polars as pl

    market, stocks = returns(size)
    (n, k), span = stocks.shape, {"half_life": HALF_LIFE} if forgets else {"window": WINDOW}
    fit = partial(fastreg.fit_rolling, **span, min_rows=MIN_ROWS, missing="drop")
    names = [f"s{t:03}" for t in range(k)]
    frame = pl.DataFrame(stocks, names, nan_to_null=True).with_columns(market=market)
    if layout != "wide":
        frame = frame.with_row_index("day").unpivot(names, index=["day", "market"])
        frame = frame.sort("day", "variable") if layout == "day" else frame.rechunk()

    def ours():
        if layout == "wide":
            return fit(frame["market"], frame.select(names))
        return fit(frame["market"], frame["value"], groups=frame["variable"])

    def peer(beta):
        if layout == "wide":
            return frame.select(map(beta, names))
        return frame.select(beta("value").over("variable"))

    def verify(fits):
        found = fits.coef.reshape(k, n).T if layout == "stock" else fits.coef.reshape(n, k)
        check_betas(found, market, stocks, forgets)

    peers = {"polars_ols": partial(peer, partial(polars_ols_beta, forgets=forgets))}
    return Case(ours, verify, peers if forgets else peers | {"polars": partial(peer, polars_beta)})


def by_time(is_even, size):
    """Rows arrive each minute, or as often at random. The peer is our own window by rows."""
    X, y = datasets.gaussian(max(size(200_000), 1000), 5)
    gaps = np.random.default_rng(0).exponential(60e9, len(y)).astype("m8[ns]")
    gaps[:] = np.timedelta64(1, "m") if is_even else gaps
    times, span = np.datetime64("2024-01-01") + gaps.cumsum(), datetime.timedelta(minutes=WINDOW)

    def verify(fits):
        for i in range(WINDOW, len(y), len(y) // 9):
            used = (times <= times[i]) & (times > times[i] - np.timedelta64(span))
            close([*fits.coef[i], fits.intercept[i]], baselines.least_squares(X[used], y[used]))

    ours = partial(fastreg.fit_rolling, X, y, span, times=times)
    return Case(ours, verify, {"rows": partial(fastreg.fit_rolling, X, y, WINDOW)})


for keys in ["month", "day"], ["origin", "carrier"], ["origin", "carrier", "month"]:
    add(f"fit_groups flights by {', '.join(keys)}", partial(flights, keys), numpy=3)
for layout, label in ("wide", "wide"), ("stock", "long by stock"), ("day", "long by day"):
    add(f"500 rolling betas, {label}", partial(betas, layout, False), polars=2, polars_ols=20)
    add(f"500 betas with a half-life, {label}", partial(betas, layout, True), polars_ols=20)
add("fit_rolling 200k×5 by even times", partial(by_time, True), rows=1 / 1.2)
add("fit_rolling 200k×5 by random times", partial(by_time, False), rows=1 / 1.2)
