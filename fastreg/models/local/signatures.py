"""The signatures of local regression's kernels."""

from fastreg.jit.signatures import F1, F2, F3, I1, fields, takes
from fastreg.models.local.kernels.chebyshev import interpolate_level
from fastreg.models.local.kernels.kdtree import Tree, span_radii, split_levels
from fastreg.models.local.kernels.lowess import (
    choose_anchors,
    discount_outliers,
    join_anchors,
    slide_windows,
)
from fastreg.models.local.kernels.model import Model
from fastreg.models.local.kernels.surface import add_knots, evaluate
from fastreg.models.local.kernels.tiles import Queries, fit_tiles

TREE = fields(Tree, points=F2, lows=F2, highs=F2, starts=I1, stops=I1, gains=F1)
MODEL = fields(Model, weights=F1, targets=F2, parent=I1, linear=I1, column=I1)
QUERIES = fields(Queries, points=F2, radii=F1, own_rows=I1, fits=F3, leverages=F1, variances=F1)

takes(split_levels, tree=TREE, order=I1, keys=F1, moves=I1)
takes(span_radii, tree=TREE, running=F1, points=F2, radii=F1)
takes(interpolate_level, tree=TREE, model=MODEL, proxies=F3)
takes(fit_tiles, tree=TREE, model=MODEL, proxies=F3, queries=QUERIES)
takes(add_knots, points=F2, knots=F2, radii=F1, chosen=I1)
takes(evaluate, points=F2, knots=F2, radii=F1, weights=F2, out=F2)

# lowess
takes(choose_anchors, x=F1, anchors=I1)
takes(slide_windows, table=F2, anchors=I1, values=F1)
takes(join_anchors, x=F1, anchors=I1, fits=F1, values=F1)
takes(discount_outliers, sizes=F1, robustness=F1)
