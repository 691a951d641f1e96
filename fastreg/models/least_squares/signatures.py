"""The signatures of least squares' kernels."""

from fastreg.core.kernels.scores import add_scores
from fastreg.data.signatures import DESIGNS, RESPONSES, SPARSE, TABLE
from fastreg.jit.signatures import F1, F2, F3, I1, U2, array, fields, takes
from fastreg.models.least_squares.inference.kernels import (
    ByCluster,
    Independent,
    InOrder,
    Lagged,
    RowByRow,
    add_cluster_levels,
    add_lagged_levels,
    fill_offsets,
    table_forms,
)
from fastreg.models.least_squares.kernels.conjugate_residuals import iterate
from fastreg.models.least_squares.kernels.gram_schmidt import orthonormalise
from fastreg.models.least_squares.levels.kernels import (
    Forms,
    gather_leverages,
    level_forms,
    subtract_levels,
)

takes(iterate, X=SPARSE, responses=(F1, F1), space=F2, ledger=F1, parts=F2)
takes(orthonormalise, stack=F3)

# Inference
_SCORES = [
    fields(Independent, header=F2, whitener=F2, coef=F1),
    fields(RowByRow, header=F2, whitener=F2, coef=F1, residuals=F1, leverages=F1),
    fields(ByCluster, header=F2, codes=I1),
    fields(InOrder, header=F2, whitener=F2, codes=I1, order=I1, bounds=I1),
    fields(Lagged, header=F2, whitener=F2),
]
takes(add_scores, X=DESIGNS, responses=RESPONSES, model=_SCORES, parts=F3)
takes(add_lagged_levels, codes=array("int32", 2), factors=F1, decay=F1, out=F2)
takes(add_cluster_levels, codes=array("int32", 2), factors=F1, order=I1, bounds=I1, out=F2)
takes(table_forms, X=TABLE, matrix=F2, out=F1)
takes(fill_offsets, header=F2, coefs=F2, intercepts=F1, offsets=F1)

# Levels
_FORMS = fields(Forms, inverse=F2, own=F1, null=F2, moved=F2, null_form=F2, inverses=F1, gains=F1)
takes(level_forms, links=SPARSE, forms=_FORMS, cuts=I1, shared=F1, parts=F1)
takes(gather_leverages, places=U2, slots=U2, parts=F1, inverse=F2, out=F1)
takes(subtract_levels, X=TABLE, responses=RESPONSES, centres=F2, effects=F2, left=F2)
