"""The signatures of coordinate descent's kernels."""

from fastreg.data.signatures import DENSE
from fastreg.jit.signatures import B1, F1, F2, F3, I1, I2, U1, array, fields, takes
from fastreg.models.elastic_net.kernels.coordinate_descent import Leg, descend
from fastreg.models.elastic_net.kernels.small import fit_small_elastic_net
from fastreg.models.elastic_net.kernels.storage import (
    DenseSet,
    Grouped,
    LevelSet,
    SparseSet,
    combine_sparse,
    fill_blocks,
)
from fastreg.models.elastic_net.kernels.tables import GramSet, fill_plain_table

_NEWTON = {"factor": F2, "members": I2, "ledger": F1}
GRAM_SET = fields(GramSet, matrix=F2, gradient=F1, **_NEWTON)
DENSE_SET = fields(DenseSet, columns=F2, residual=F1)
SPARSE_SET = fields(
    SparseSet,
    values=array("float64", 1, readonly=True),
    indices=array("uint32", 1, readonly=True),
    spans=array("uint64", 2),
    residual=F1,
    shift=F1,
)
LEVEL_SET = fields(
    LevelSet,
    values=F1,
    indices=U1,
    starts=array("uint64", 1),
    gradient=F1,
    shift=F1,
    is_eliminated=B1,
    **_NEWTON,
)
SETS = [GRAM_SET, DENSE_SET, SPARSE_SET, LEVEL_SET]
GROUPED = fields(Grouped, held=SETS, starts=I1, offsets=I1, bases=F1, rows=F2)

# A `LevelSet` is always inside a `Grouped`.
takes(
    descend,
    S=[GRAM_SET, DENSE_SET, SPARSE_SET, GROUPED],
    table=F2,
    leg=fields(Leg, alphas=F1),
    log=F2,
)
takes(fill_blocks, S=SETS, table=F2, runs=I1, blocks=F3)
takes(combine_sparse, S=SPARSE_SET, coefs=F2, fitted=F2)
takes(fill_plain_table, table=F2)
takes(fit_small_elastic_net, X=DENSE, y=F2, weights=F1, packed=F2, fit=F1)
