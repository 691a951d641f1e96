"""All that asv discovers. It runs on any commit, with only fastreg's own dependencies installed.

FASTREG_BENCH_SMALL=1 shrinks the data.
"""

import sys
from pathlib import Path

# asv imports this folder alone. The checkout goes last, so that it supplies `benchmarks`, while
# `fastreg` is the commit that asv installed.
sys.path.append(str(Path(__file__).parents[2]))
