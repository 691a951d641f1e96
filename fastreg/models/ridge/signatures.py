"""The signatures of ridge's kernels."""

from fastreg.core.kernels.scores import add_scores
from fastreg.data.signatures import RESPONSES, STORED, TABLE
from fastreg.jit.signatures import B1, F1, F2, F3, fields, takes
from fastreg.models.ridge.kernels.jacobi import decompose_small
from fastreg.models.ridge.kernels.levels import RowModel, sum_left_out
from fastreg.models.ridge.kernels.leverage import Shrinkage
from fastreg.models.ridge.kernels.search import default_grid, search_small
from fastreg.models.ridge.kernels.series import Series, add_terms

SHRINKAGE = fields(
    Shrinkage,
    centres=F2,
    whitening=F2,
    y_means=F1,
    values=F1,
    targets=F2,
    alphas=F1,
    doubtful=B1,
    kept=F3,
)
ROW_MODEL = fields(RowModel, centres=F2, slopes=F2, effects=F2, leverages=F1, doubtful=B1, kept=F2)
SERIES = fields(Series, factor=F2, ridge=F1, roots=F1, recent=F2)

takes(add_scores, X=STORED, responses=RESPONSES, model=SHRINKAGE, parts=F3)
takes(sum_left_out, X=TABLE, responses=RESPONSES, model=ROW_MODEL, parts=F2)
takes(add_terms, series=SERIES, cross=F1, coefs=F2)
takes(decompose_small, packed=F2, metric=F1, values=F1, whitening=F2, targets=F2)
takes(default_grid, squares=F1)
takes(search_small, X=STORED, responses=RESPONSES, packed=F2, given=F1, scales=F1)
