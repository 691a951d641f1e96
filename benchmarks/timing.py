"""Time a call, check the answer that was timed, and measure the memory that it takes."""

import os
import statistics
import time
import tracemalloc
import warnings
from typing import NamedTuple

SMALL = os.environ.get("FASTREG_BENCH_SMALL") == "1"


class Timed(NamedTuple):
    """A call that has to time itself returns one of these."""

    seconds: float
    answer: object


def pause(small=False):
    """One library's spinning threads would stall the next. Small runs only show that all works."""
    time.sleep(0.0 if small else 0.25)


def once(call):
    start = time.perf_counter()
    answer = call()
    return answer if type(answer) is Timed else Timed(time.perf_counter() - start, answer)


def median(call, small=False):
    """The median time of at least three calls, and the answer of the last."""
    times, deadline = [], time.perf_counter() + (0.03 if small else 0.3)
    while len(times) < 3 or time.perf_counter() < deadline:
        answer = None  # No call pays for freeing another's answer, or works beside it.
        seconds, answer = once(call)
        times.append(seconds)
    return Timed(statistics.median(times), answer)


def our_seconds(case, small=False):
    """The time of our warm call. Raises AssertionError if its answer is wrong."""
    case.ours()
    pause(small)
    seconds, answer = median(case.ours, small)
    case.verify(answer)
    return seconds


def peer_seconds(calls, accepts, small=False):
    """The time of the first of these calls whose answer is accepted, or None."""
    with warnings.catch_warnings(action="ignore"):
        for call in calls if isinstance(calls, list) else [calls]:
            pause(small)
            first = once(call)
            if accepts(first.answer):
                # A first call may have imported or compiled, so only a very long one counts.
                if first.seconds > 12:
                    return first.seconds
                pause(small)
                warm = once(call)
                warm = warm if warm.seconds > 2 else median(call, small)
                if accepts(warm.answer):
                    return warm.seconds
            if first.seconds > 8:
                break
    return None


def peak_bytes(call):
    """The most that the call holds at once in NumPy, Numba and Python, beyond what it is given."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
