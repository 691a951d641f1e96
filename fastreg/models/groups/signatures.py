"""The signatures of the groups' kernels."""

from fastreg.data.signatures import DENSE
from fastreg.jit.signatures import F1, F2, I1, array, fields, takes
from fastreg.models.elastic_net.kernels.tables import Rules
from fastreg.models.groups.kernels import Groups, factor_groups, fit_each_group, predict_groups
from fastreg.models.groups.lanes import fit_groups_in_lanes

GROUPS = fields(Groups, rows=I1, starts=I1, fits=F2, statistics=F2, status=array("int8", 1))
_KEYS, _INTERCEPTS = [I1, array("int64", 1, "A")], [F1, array("float64", 1, "A")]

takes(fit_each_group, X=DENSE, y=F2, weights=F1, groups=GROUPS, penalty=[float, Rules], cuts=I1)
takes(fit_groups_in_lanes, X=DENSE, y=F2, weights=F1, groups=GROUPS)
takes(factor_groups, X=DENSE, y=F2, weights=F1, groups=GROUPS, chosen=I1)
takes(predict_groups, X=DENSE, given=_KEYS, models=(_KEYS, F2, _INTERCEPTS), out=F1)
