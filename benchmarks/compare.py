"""Time fastreg beside the installed peers, and print the ratios as a Markdown table.

python -m benchmarks.compare [PATTERN] [--small] [--alone] [--sort]
"""

import argparse
import contextlib
import math
import re
import statistics
import sys
import time
import warnings

from .datasets import MissingData
from .workloads import TABLE

PAUSE = 0.25  # One library's spinning threads would stall the next.


def _timed(call):
    """Seconds and result. A call that has to time itself returns both in a dict."""
    start = time.perf_counter()
    result = call()
    if type(result) is dict:
        return result["seconds"], result["result"]
    return time.perf_counter() - start, result


def median_seconds(call, first=None):
    """The median of at least three warm calls, or the only call of a peer that takes over 2 s."""
    first = _timed(call)[0] if first is None else first
    if first > 2:
        return first
    times, start = [], time.perf_counter()
    while len(times) < 3 or time.perf_counter() - start < 0.3:
        times.append(_timed(call)[0])
    return statistics.median(times)


def time_peer(calls, accepts):
    """The time of the first call that is accepted; None if none is, or it is not installed."""
    time.sleep(PAUSE)
    with contextlib.suppress(ImportError), warnings.catch_warnings(action="ignore"):
        for call in calls if isinstance(calls, list) else [calls]:
            seconds, result = _timed(call)
            if accepts(result):
                # A first call may have imported or compiled, so only a very long one counts.
                return median_seconds(call, seconds if seconds > 12 else None)
            if seconds > 8:
                break
    return None


def time_ours(case):
    case.verify(case.ours())
    time.sleep(PAUSE)
    return median_seconds(case.ours, 0.0)


def _row(name, ours, peers, targets, limits):
    cells = []
    for peer, seconds in sorted(peers.items(), key=lambda item: item[1]):
        target = targets.get(peer, None if cells else targets.get("best"))
        note = (
            ""
            if target is None
            else f" ({'' if seconds / ours >= target else '**below** '}{target:.2g})"
        )
        cells.append(f"{peer} {seconds / ours:.3g}×{note}")
    shares = "".join(
        f"; {work}: {seconds / ours:.0%} of our time" for work, seconds in limits.items()
    )
    return f"| {name} | {ours * 1e3:.3g} | {', '.join(cells)}{shares} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="^(?!sweep)", help="a regex for the names")
    parser.add_argument("--small", action="store_true", help="shrink the data")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--sort", action="store_true", help="print at the end, weakest first")
    arguments = parser.parse_args()
    print("| workload | ms | peer's time over ours (target) |\n|---|---|---|")
    rows = []
    for name, workload in TABLE.items():
        if not re.search(arguments.pattern, name):
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                case = workload.case(arguments.small)
        except MissingData as reason:
            print(f"| {name} | | skipped: {reason} |")
            continue
        ours = time_ours(case)
        peers = {
            peer: time_peer(calls, case.accepts)
            for peer, calls in case.peers.items()
            if not arguments.alone
        }
        peers = {peer: seconds for peer, seconds in peers.items() if seconds}
        ratio = min(peers.values(), default=math.inf) / ours
        limits = {
            work: time_peer(call, lambda _: True) for work, call in case.limits.items() if ratio < 2
        }
        rows.append((ratio, _row(name, ours, peers, workload.targets, limits)))
        print(rows[-1][1], file=sys.stderr if arguments.sort else sys.stdout, flush=True)
    if arguments.sort:
        print(*(row for _, row in sorted(rows)), sep="\n")


if __name__ == "__main__":
    main()
