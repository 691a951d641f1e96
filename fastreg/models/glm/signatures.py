"""The signatures of the generalised and robust models' kernels."""

from fastreg.data.signatures import DENSE
from fastreg.jit.signatures import F1, F2, F3, takes
from fastreg.models.glm.kernels import correlate_runs, huber_scale, link_rows, sum_gradients

TARGETS = (F1, F1, F1)

takes(link_rows, targets=TARGETS, etas=F1, out=F2, sums=F2)
takes(sum_gradients, X=DENSE, targets=TARGETS, lines=F2, parts=F3)
takes(correlate_runs, X=DENSE, pulls=F1, parts=F2)
takes(huber_scale, targets=TARGETS, etas=F1)
