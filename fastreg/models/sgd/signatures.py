"""The signatures of gradient descent's kernels."""

from fastreg.data.signatures import RESPONSES, STORED
from fastreg.jit.signatures import F1, F2, F3, U1, fields, takes
from fastreg.models.sgd.kernels.entry_points import (
    end_epochs,
    mean_losses,
    read_fits,
    run_epochs,
    step_one_row,
)
from fastreg.models.sgd.kernels.lbfgs import run_lbfgs, start_lbfgs
from fastreg.models.sgd.kernels.minibatch import run_large_batches
from fastreg.models.sgd.kernels.sampling import Sampler, Segment, Target, draw_order
from fastreg.models.sgd.kernels.state import (
    AutomaticBatches,
    AutomaticRows,
    State,
    TextbookBatches,
    TextbookRows,
)
from fastreg.models.sgd.kernels.stopping import worst_loss_ratio

SAMPLER = fields(Sampler, subset=U1, order=U1)
SEGMENT = fields(Segment, custom_rates=F1, losses=F2)
TARGET = fields(Target, y=F2, weights=F1, order=U1)
STATE, STATES = fields(State, vectors=F2, scalars=F1), fields(State, vectors=F3, scalars=F2)
ROWS, BATCHES = [TextbookRows, AutomaticRows], [TextbookBatches, AutomaticBatches]

takes(draw_order, sampler=SAMPLER)
takes(
    run_epochs,
    X=STORED,
    responses=RESPONSES,
    sampler=SAMPLER,
    segment=SEGMENT,
    update=[ROWS, BATCHES],
    states=STATES,
)
takes(
    run_large_batches,
    X=STORED,
    target=TARGET,
    segment=SEGMENT,
    update=BATCHES,
    state=STATE,
    shares=F2,
)
takes(step_one_row, X=STORED, responses=RESPONSES, update=ROWS, states=STATES, fits=F2)
takes(start_lbfgs, state=STATE, space=F2)
takes(run_lbfgs, X=STORED, target=TARGET, state=STATE, space=F2, shares=F2)
takes(mean_losses, X=STORED, responses=RESPONSES, subset=U1, fits=F2, out=F1)
takes(worst_loss_ratio, scalars=F2, losses=F1)
takes(end_epochs, states=STATES, losses=F1)
takes(read_fits, vectors=F3, scalars=F2, fits=F2)
