"""The signatures of the shared kernels."""

from fastreg.core.kernels.cholesky import Gram, factor_panels
from fastreg.core.kernels.columns import (
    centred_rows,
    combine,
    copy_centred,
    correlate_dense,
    correlate_sparse,
    describe_sparse,
    extend_gram,
    scale_panel,
)
from fastreg.core.kernels.doubled import exact_gradients, expand_shift, gather_gradients, take_steps
from fastreg.core.kernels.levels import count_pairs, sum_by_level
from fastreg.core.kernels.many import sort_codes, stacked_errors
from fastreg.core.kernels.moments import (
    MomentsPlan,
    accumulate_rows,
    is_in_range,
    merge_all,
    mirror,
    unfactor,
)
from fastreg.core.kernels.normal import factorise_packed, fit_small, solve_factored, solve_packed
from fastreg.core.kernels.pairs import count_partners, sort_by_level
from fastreg.core.kernels.predict import predict_rows
from fastreg.core.kernels.scatter import add_outer_products, describe_rows
from fastreg.core.kernels.scores import Contrasts, add_scores
from fastreg.core.kernels.targets import Projection, project_targets, solve_table
from fastreg.core.kernels.triangular import estimate_condition, project_rows, solve_rows
from fastreg.data.signatures import DENSE, DESIGNS, RESPONSES, SPARSE, STORED, TABLE
from fastreg.jit.signatures import F1, F2, F3, F4, I1, I2, U1, array, fields, takes

_STRIDED = array("float64", 2, "A"), array("float64", 2, "F")
_READ_ONLY = array("float64", 2, readonly=True)  # As from a model that is mapped from a file.

# Moments
_PLAN = fields(MomentsPlan, rows=I1, focus=I1)
takes(accumulate_rows, X=DESIGNS, y=F2, weights=F1, plan=_PLAN, partials=F3)
takes(merge_all, packed=F2, others=F3)
takes(is_in_range, packed=F2)
takes(mirror, packed=F2, cross=F2)
takes(unfactor, factored=F2, packed=F2)
takes(add_outer_products, X=SPARSE, weights=F1, lower=F2)
takes(project_targets, Y=F2, projection=fields(Projection, basis=F2, origins=F1), table=F2)

# Levels
takes(sum_by_level, X=TABLE, responses=RESPONSES, centres=F2, parts=F3)
takes(count_pairs, X=TABLE, weights=F1, pairs=I2, totals=F1, lower=F2)
takes(sort_by_level, X=TABLE, starts=I1, order=U1)
takes(
    count_partners,
    X=TABLE,
    weights=F1,
    partners=I1,
    rows=(I1, U1),
    cuts=I2,
    found=(array("int32", 1), F1, I1),
)

# Factors and solves
takes(factor_panels, gram=fields(Gram, lower=F2, ridge=F1, noise=F1), factor=F2)
takes(factorise_packed, packed=F2, ridge=F1, factor=F2)
takes(estimate_condition, factor=F2, norms=F1)
takes(solve_packed, packed=F2, factor=F2, solution=F3)
takes(solve_factored, factored=F2, solution=F3)
takes(solve_rows, factor=F2, rows=F2)
takes(project_rows, factor=F2, rows=F2)
takes(solve_table, table=F2, inverse=F2, fits=F2)
takes(fit_small, X=STORED, y=F2, weights=F1, packed=F2, solution=F3)

# Refinement
takes(exact_gradients, X=DESIGNS, y=F2, weights=F1, solution=F3, parts=F4)
takes(gather_gradients, parts=F4, packed=F2, centred=F2)
takes(take_steps, solution=F3, steps=F2, packed=F2, mean_residuals=F1)
takes(expand_shift, solution=F3, moves=I2, shifts=F1)
takes(
    add_scores,
    X=DESIGNS,
    responses=RESPONSES,
    model=fields(Contrasts, header=F2, matrix=F2),
    parts=F3,
)

# Columns
takes(predict_rows, X=DESIGNS, coef=[F2, _READ_ONLY], intercept=F1, out=F2)
takes(centred_rows, X=DESIGNS, centres=F2, target=F2)
takes(copy_centred, X=DENSE, chosen=I1, centres=F2, roots=F1, target=F2)
takes(correlate_dense, X=DENSE, origin=F1, vectors=F2, parts=F3)
takes(correlate_sparse, X=SPARSE, vectors=F2, sums=F2)
takes(describe_rows, X=SPARSE, weights=F1, y=F1, parts=F3)
takes(describe_sparse, X=SPARSE, weights=F1, y=F1, sums=F2)
takes(scale_panel, X=DENSE, means=F1, gains=F1, panel=[F2, *_STRIDED])
takes(extend_gram, columns=F2, gram=F2)
takes(combine, columns=F2, coefs=F2, fitted=F2)

# Many fits
takes(sort_codes, codes=I1, bounds=I1, rows=I1)
for _stack in (F3, array("float64", 3, "A"), array("float64", 3, "F")):
    takes(stacked_errors, factors=F3, whitening=_stack, null=_stack, noises=F1)
