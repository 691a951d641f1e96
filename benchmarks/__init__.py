"""One table of workloads, and the tools that time it. They use fastreg's public names only.

What is timed:
    workloads/      each call of ours, with its peers and the check of its answer
    datasets.py     seeded and real data
    baselines.py    each algorithm in NumPy; also the oracles of the tests
    checks.py       what counts as a right answer
    timing.py       how a call is timed and its memory measured

What to run:
    asv_suite/      all that asv discovers; it needs only fastreg's own dependencies
    compare.py      ratios to the installed peers
    draw_sweep.py   the chart of those ratios
    start_up.py     import and first call, in a new process
    scaling.py      speed-up on threads, and growth with size
    beyond_memory.py    a Dask fit larger than its workers
    test_*.py       every workload under pytest-benchmark, and proof that the checks can fail
"""
