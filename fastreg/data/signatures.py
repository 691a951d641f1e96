"""The types of what users pass, and the signatures of this package's kernels."""

from fastreg.data.designs import Compressed, Table, Terms
from fastreg.data.hashing import _extend
from fastreg.jit.signatures import F1, F2, I1, I2, array, fields, takes

FLOAT32 = array("float32", 2)
SPARSE = fields(Compressed, values=F1, indices=array("uint32", 1), starts=I1)
TABLE = fields(Table, numbers=I2, shifts=F1, places=I1, codes=array("int32", 2), spans=I2)
DENSE = [F2, FLOAT32]
TERMS, TERMS32 = (fields(Terms, base=X, centre=F1, scale=F1, parent=I1, factor=I1) for X in DENSE)
STORED = [DENSE, SPARSE, TABLE]
"""Every X that a user can pass."""
DESIGNS = [STORED, TERMS, TERMS32]
RESPONSES = (F2, F1)

_WORDS = array("uint64", 2)
takes(_extend, words=_WORDS, table=array("int32", 1), distinct=_WORDS, firsts=I1, codes=I1)
