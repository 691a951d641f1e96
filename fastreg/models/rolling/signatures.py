"""The signatures of the windows' kernels."""

from fastreg.data.signatures import DENSE
from fastreg.jit.signatures import F1, F2, F3, I1, I2, fields, takes
from fastreg.models.rolling.kernels.chunks import (
    Results,
    Series,
    Windows,
    copy_columns,
    cut_chunks,
    find_starts,
    sum_fading,
)
from fastreg.models.rolling.kernels.lanes import fit_in_lanes
from fastreg.models.rolling.kernels.single import Spill, fit_singly, total_items, totals_to_cores

SERIES = fields(Series, columns=F2, weights=F1, fades=F1, starts=I1)
WINDOWS = fields(Windows, chunks=I2, cores=F3)
RESULTS = fields(Results, rows=I1, fits=F3, statistics=F3, left=I1)
SPILL = fields(Spill, factors=F3, rows=I1, offsets=I1)

takes(copy_columns, X=DENSE, rows=I1, columns=F2)
takes(find_starts, times=F1, bounds=I1, window=float, starts=I1)
takes(find_starts, times=I1, bounds=I1, window=int, starts=I1)
takes(cut_chunks, series=SERIES, bounds=I1, chunks=I2)
takes(sum_fading, series=SERIES, bounds=I1, sums=F3)
takes(total_items, series=SERIES, windows=WINDOWS)
takes(totals_to_cores, windows=WINDOWS)
takes(fit_in_lanes, series=SERIES, windows=WINDOWS, results=RESULTS)
takes(fit_singly, series=SERIES, windows=WINDOWS, results=RESULTS, items=I1, spill=SPILL)
