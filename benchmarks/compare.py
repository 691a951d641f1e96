"""Time fastreg beside the installed peers, and print the ratios as a Markdown table.

python -m benchmarks.compare [PATTERN] [--small] [--alone] [--sort]

A wrong answer of ours gets no time, and makes the exit status 1.
"""

import argparse
import math
import re
import sys
import traceback
import warnings

from .datasets import MissingData
from .timing import our_seconds, peer_seconds
from .workloads import TABLE


def _ratios(ours, peers, targets):
    """The fastest peer comes first, and takes the target named "best"."""
    cells = []
    for peer, seconds in sorted(peers.items(), key=lambda item: item[1]):
        target = targets.get(peer, None if cells else targets.get("best"))
        cells.append(f"{peer} {seconds / ours:.3g}×")
        if target is not None:
            cells[-1] += f" ({'' if seconds / ours >= target else '**below** '}{target:.2g})"
    return ", ".join(cells)


def compare(workload, small, alone):
    """The least ratio to a peer, and the table's cells for our time and for the ratios."""
    case = workload.case(small)
    ours, peers, notes = our_seconds(case, small), {}, []
    for peer, calls in {} if alone else case.peers.items():
        try:
            seconds = peer_seconds(calls, case.accepts, small)
        except ImportError:
            notes.append(f"{peer} is not installed")
            continue
        if seconds is None:
            notes.append(f"{peer} was not accurate enough")
        else:
            peers[peer] = seconds
    ratio = min(peers.values(), default=math.inf) / ours
    for work, call in case.limits.items() if ratio < 2 else ():
        notes.append(f"{work}: {peer_seconds(call, lambda _: True, small) / ours:.0%} of our time")
    ratios = filter(None, [_ratios(ours, peers, workload.targets), *notes])
    return ratio, f"{ours * 1e3:.3g} | {'; '.join(ratios)}"


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="^(?!sweep)", help="a regex for the names")
    parser.add_argument("--small", action="store_true", help="shrink the data, to try things out")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--sort", action="store_true", help="print at the end, weakest first")
    arguments = parser.parse_args(argv)
    names = [name for name in TABLE if re.search(arguments.pattern, name)]
    if not names:
        parser.error(f"no workload's name matches {arguments.pattern!r}")
    print("| workload | ms | peer's time over ours (target) |\n|---|---|---|")
    rows, is_wrong = [], False
    for name in names:
        try:
            with warnings.catch_warnings(action="ignore"):
                ratio, cells = compare(TABLE[name], arguments.small, arguments.alone)
        except MissingData as reason:
            ratio, cells = math.inf, f"| skipped: {reason}"
        except AssertionError:
            traceback.print_exc()
            ratio, cells, is_wrong = 0.0, "| **wrong answer**", True
        rows.append((ratio, f"| {name} | {cells} |"))
        print(rows[-1][1], file=sys.stderr if arguments.sort else sys.stdout, flush=True)
    if arguments.sort:
        print(*(row for _, row in sorted(rows)), sep="\n")
    return int(is_wrong)


if __name__ == "__main__":
    sys.exit(main())
