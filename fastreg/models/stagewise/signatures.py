"""The signatures of forward stagewise's kernels."""

from fastreg.jit.signatures import F2, I1, array, takes
from fastreg.models.stagewise.kernels import take_steps

takes(take_steps, table=F2, gram=F2, slots=I1, moves=array("int32", 1))
