"""Explicit vectors of float64, for loops that LLVM will not vectorise without fastmath.

A `Vector` holds `LANES` numbers, and supports ``+ - * /`` with another or with a float. `load` and
`store` take an index or a tuple of them, and need unit stride along the last axis. Indices never
wrap around. They are checked when NUMBA_BOUNDSCHECK is set.

Intrinsics are written against Numba's lowering classes and `cgutils`, as its own are.
"""

import functools
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from fastreg.jit.decorators import Array, declare, helper, inline
from fastreg.jit.numba_private import cgutils
from fastreg.jit.processors import TARGET

Vector = Any

LANES = 8 if "+avx512f" in TARGET.features else 4

_INT32 = ir.IntType(32)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="fastreg_vector")


class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _DOUBLES)


register_model(_VectorType)(_VectorModel)
_VECTOR = _VectorType()


def _primitive(returns: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make an intrinsic from ``emit(context, builder, kinds, *values)``.

    With `returns` None, the result is a vector if any argument is one, and otherwise a float.
    """

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        def stub(*arguments: Any) -> Any:
            raise TypeError(f"{emit.__name__} runs only in compiled code")

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = emit(context, builder, signature.args, *values)
            return context.get_dummy_value() if result is None else result

        def typer(*kinds: Any) -> Any:
            return returns or (_VECTOR if _VECTOR in kinds else types.float64)

        stub.__name__ = stub.__qualname__ = emit.__name__
        stub.__doc__ = emit.__doc__
        declare(stub, typer)
        lower_builtin(stub, types.VarArg(types.Any))(lower)
        return stub

    return define


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(order))(order))


def _spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _VECTOR:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_DOUBLES(ir.Undefined), number, _INT32(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _alike(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """All as vectors if any is one, and otherwise all as floats."""
    pairs = zip(kinds, values, strict=True)
    if _VECTOR in kinds:
        return [_spread(context, builder, kind, value) for kind, value in pairs]
    return [context.cast(builder, value, kind, types.float64) for kind, value in pairs]


def _indices(context: Any, builder: Any, kind: Any, index: Any) -> list[Any]:
    if isinstance(kind, types.Integer):
        return [context.cast(builder, index, kind, types.intp)]
    parts = zip(cgutils.unpack_tuple(builder, index), kind, strict=True)
    return [context.cast(builder, part, of, types.intp) for part, of in parts]


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: list[Any], width: int) -> Any:
    """The address of `width` adjacent elements. A width of 0 is never bounds-checked."""
    # Numba's `make_array` would copy the struct to the stack, which is slow to compile.
    get = functools.partial(context.data_model_manager[kind].get, builder, array)
    struct = SimpleNamespace(data=get("data"), shape=get("shape"), strides=get("strides"))
    if width and context.enable_boundscheck:
        for index in (at, [*at[:-1], builder.add(at[-1], at[-1].type(width - 1))]):
            cgutils.get_item_pointer(context, builder, kind, struct, index, boundscheck=True)
    element = context.get_data_type(kind.dtype)
    # Adjacent elements need no stride, which frees a register in every loop over them.
    start = [*at[:-1], at[-1].type(0)] if width else at
    pointer = cgutils.get_item_pointer(context, builder, kind, struct, start)
    if width:
        pointer = builder.gep(pointer, [at[-1]], source_etype=element)
    return builder.bitcast(pointer, ir.VectorType(element, width or 1).as_pointer())


def _read(context: Any, builder: Any, kind: Any, array: Any, at: list[Any], width: int) -> Any:
    values = builder.load(_pointer(context, builder, kind, array, at, width), align=1)
    if kind.dtype == types.float32:
        return builder.fpext(values, ir.VectorType(ir.DoubleType(), width))
    return values


def _call(builder: Any, name: str, values: list[Any]) -> Any:
    kind = values[0].type
    suffix = f"v{LANES}f64" if kind == _DOUBLES else "f64"
    signature = ir.FunctionType(kind, [kind] * len(values))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(function, values)


def _define_operator(operation: Any, instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_alike(context, builder, signature.args, values))

    declare(operation, lambda *kinds: _VECTOR if _VECTOR in kinds else None)
    for kinds in ((_VECTOR, _VECTOR), (_VECTOR, types.Number), (types.Number, _VECTOR)):
        lower_builtin(operation, *kinds)(lower)


for _operation, _instruction in (
    (operator.add, "fadd"),
    (operator.iadd, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
):
    _define_operator(_operation, _instruction)


def _elementwise(name: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, kinds: Any, *values: Any) -> Any:
        return _call(builder, name, _alike(context, builder, kinds, values))

    emit.__name__ = name
    return _primitive(None)(emit)


fma = _elementwise("fmuladd")  # a·b + c, fused where the processor can.
exact_fma = _elementwise("fma")  # a·b + c with one rounding, on any processor.
sqrt = _elementwise("sqrt")


@_primitive(None)
def if_less(context: Any, builder: Any, kinds: Any, *values: Any) -> Any:
    """if_less(a, b, then, otherwise), lane by lane and without a branch."""
    a, b, then, otherwise = _alike(context, builder, kinds, values)
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_primitive(_VECTOR)
def splat(context: Any, builder: Any, kinds: Any, value: Any) -> Any:
    """One number in every lane."""
    return _spread(context, builder, kinds[0], value)


@_primitive(_VECTOR)
def load(context: Any, builder: Any, kinds: Any, array: Any, index: Any) -> Any:
    """Adjacent float64 or float32 elements, as float64."""
    at = _indices(context, builder, kinds[1], index)
    return _read(context, builder, kinds[0], array, at, LANES)


@_primitive(_VECTOR)
def load_first(context: Any, builder: Any, kinds: Any, array: Any, index: Any, count: Any) -> Any:
    """As `load`, for only `count` elements. The other lanes are zero, and read no memory."""
    at = _indices(context, builder, kinds[1], index)
    kind = ir.VectorType(context.get_data_type(kinds[0].dtype), LANES)
    pointer = builder.bitcast(_pointer(context, builder, kinds[0], array, at, 1), kind.as_pointer())
    limit = _spread(context, builder, kinds[2], count)
    mask = builder.fcmp_ordered("<", _DOUBLES([float(lane) for lane in range(LANES)]), limit)
    # With an alignment argument, which newer LLVM drops as it reads the call.
    values = [pointer, _INT32(1), mask, kind(None)]
    signature = ir.FunctionType(kind, [value.type for value in values])
    name = f"llvm.masked.load.v{LANES}f{kinds[0].dtype.bitwidth}.p0"
    loaded = builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)
    return loaded if kind == _DOUBLES else builder.fpext(loaded, _DOUBLES)


@_primitive(types.none)
def store(context: Any, builder: Any, kinds: Any, array: Any, index: Any, value: Any) -> None:
    at = _indices(context, builder, kinds[1], index)
    builder.store(value, _pointer(context, builder, kinds[0], array, at, LANES), align=1)


@_primitive(types.int64)
def address_of(context: Any, builder: Any, kinds: Any, array: Any, index: Any) -> Any:
    """Where an element is, or would be: the index may be out of bounds."""
    at = _indices(context, builder, kinds[1], index)
    return builder.ptrtoint(_pointer(context, builder, kinds[0], array, at, 0), ir.IntType(64))


@_primitive(types.float64)
def float_at(context: Any, builder: Any, kinds: Any, address: Any) -> Any:
    """The float64 at an address. Nothing checks it."""
    return builder.load(builder.inttoptr(address, ir.DoubleType().as_pointer()), align=1)


@_primitive(types.none)
def prefetch(context: Any, builder: Any, kinds: Any, address: Any) -> None:
    """Start fetching a cache line. Any address is harmless."""
    signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    builder.call(function, [pointer, _INT32(0), _INT32(2), _INT32(1)])


@_primitive(types.int64)
def onward(context: Any, builder: Any, kinds: Any, index: Any) -> Any:
    """index + LANES, hidden from LLVM so that it leaves the loop rolled.

    Its unrolled loops take longer to set up than a row of a few vectors takes to run.
    """
    wide = ir.IntType(64)
    following = builder.add(context.cast(builder, index, kinds[0], types.int64), wide(LANES))
    return builder.asm(ir.FunctionType(wide, [wide]), "", "=r,0", [following], False)


def _fold(builder: Any, vector: Any, width: int) -> Any:
    """Add halves until `width` lanes are left."""
    while (half := vector.type.count // 2) >= width:
        lanes = list(range(2 * half))
        low, high = (_shuffle(builder, vector, vector, h) for h in (lanes[:half], lanes[half:]))
        vector = builder.fadd(low, high)
    return vector


@_primitive(types.float64)
def total(context: Any, builder: Any, kinds: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    return builder.extract_element(_fold(builder, vector, 1), _INT32(0))


def _transpose(builder: Any, rows: list[Any]) -> list[Any]:
    pairs = [
        [_shuffle(builder, a, b, order) for a, b in (rows[:2], rows[2:])]
        for order in ([0, 4, 2, 6], [1, 5, 3, 7])
    ]
    return [
        _shuffle(builder, a, b, half) for half in ([0, 1, 4, 5], [2, 3, 6, 7]) for a, b in pairs
    ]


def _four_totals(builder: Any, vectors: Any) -> Any:
    a, b, c, d = (_fold(builder, vector, 4) for vector in vectors)

    def merge(u: Any, v: Any, first: list[int], second: list[int]) -> Any:
        return builder.fadd(_shuffle(builder, u, v, first), _shuffle(builder, u, v, second))

    ab, cd = (merge(u, v, [0, 4, 2, 6], [1, 5, 3, 7]) for u, v in ((a, b), (c, d)))
    return merge(ab, cd, [0, 1, 4, 5], [2, 3, 6, 7])


def _writing_totals(adds: bool) -> Callable[..., Any]:
    def totals(context: Any, builder: Any, kinds: Any, array: Any, index: Any, *four: Any) -> None:
        at, result = _indices(context, builder, kinds[1], index), _four_totals(builder, four)
        pointer = _pointer(context, builder, kinds[0], array, at, 4)
        result = builder.fadd(builder.load(pointer, align=1), result) if adds else result
        builder.store(result, pointer, align=1)

    return _primitive(types.none)(totals)


# (array, index, a, b, c, d): the totals of four vectors, to four adjacent elements.
add_totals, store_totals = _writing_totals(adds=True), _writing_totals(adds=False)


@_primitive(types.none)
def copy_transposed(context: Any, builder: Any, kinds: Any, *values: Any) -> None:
    """copy_transposed(source, four_rows, j, target, i): 4 × 4 values to target[j:j+4, i:i+4]."""
    source, rows, _, target, _ = values
    (j,), (i,) = (_indices(context, builder, kinds[k], values[k]) for k in (2, 4))
    tile = [
        _read(context, builder, kinds[0], source, [row, j], 4)
        for row in _indices(context, builder, kinds[1], rows)
    ]
    for k, column in enumerate(_transpose(builder, tile)):
        at = [builder.add(j, j.type(k)), i]
        builder.store(column, _pointer(context, builder, kinds[3], target, at, 4), align=1)


@_primitive(_VECTOR)
def _as_exponent(context: Any, builder: Any, kinds: Any, vector: Any) -> Any:
    """Move the low bits of each mantissa into the exponent field."""
    integers = ir.VectorType(ir.IntType(64), LANES)
    shifted = builder.shl(builder.bitcast(vector, integers), integers([52] * LANES))
    return builder.bitcast(shifted, _DOUBLES)


_ROUNDER = 1.5 * 2.0**52 + 1023  # Adding it leaves round(x) + the exponent bias in the low bits.
# 2^f on [-1/2, 1/2], interpolated at 12 Chebyshev points: relative error under 2e-16.
_EXP2 = (
    1.0,
    0.6931471805599453,
    0.24022650695910158,
    0.055504108664821625,
    0.009618129107587256,
    0.001333355814640647,
    0.00015403530463724353,
    1.5252733841556773e-05,
    1.3215432535912375e-06,
    1.0178057087733941e-07,
    7.074194297288521e-09,
    4.4558179083360645e-10,
)


@inline
def exp2(x: Vector) -> Vector:
    """2^x for x under 1000. Below -700 it is clamped, so that its products stay normal numbers."""
    x = if_less(x, -700.0, -700.0, x)
    rounded = x + _ROUNDER
    f = x - (rounded - _ROUNDER)
    f2 = f * f
    # Even and odd terms form two chains, which halves the latency.
    even, odd = splat(_EXP2[10]), splat(_EXP2[11])
    for k in range(8, -1, -2):
        even, odd = fma(even, f2, _EXP2[k]), fma(odd, f2, _EXP2[k + 1])
    return fma(odd, f, even) * _as_exponent(rounded)


@inline
def whole(count: int) -> int:
    """The largest multiple of LANES up to `count`."""
    return count & -LANES


@inline
def padded(count: int) -> int:
    """The smallest multiple of LANES from `count`."""
    return (count + LANES - 1) & -LANES


@helper
def dot(a: Array, b: Array, count: int) -> float:
    """Σ a[i]·b[i] over the first `count` elements."""
    s0 = s1 = s2 = s3 = splat(0.0)
    unrolled = count & -(4 * LANES)
    for i in range(0, unrolled, 4 * LANES):
        s0 = fma(load(a, i), load(b, i), s0)
        s1 = fma(load(a, i + LANES), load(b, i + LANES), s1)
        s2 = fma(load(a, i + 2 * LANES), load(b, i + 2 * LANES), s2)
        s3 = fma(load(a, i + 3 * LANES), load(b, i + 3 * LANES), s3)
    for i in range(unrolled, whole(count), LANES):
        s0 = fma(load(a, i), load(b, i), s0)
    result: float = total((s0 + s1) + (s2 + s3))
    for i in range(count & (LANES - 1)):
        result = fma(a[count - 1 - i], b[count - 1 - i], result)
    return result


@inline
def short_dot(a: Array, b: Array, count: int) -> float:
    """`dot`, for counts that are often too small to repay a call."""
    if count >= 12:
        return dot(a, b, count)
    result, i = 0.0, 0
    while i < count:
        result, i = fma(a[np.uint64(i)], b[np.uint64(i)], result), i + 1
    return result


@helper
def add_scaled(target: Array, scale: float, source: Array, count: int) -> None:
    """target[i] += scale·source[i] over the first `count` elements."""
    for i in range(0, whole(count), LANES):
        store(target, i, fma(scale, load(source, i), load(target, i)))
    for i in range(count & (LANES - 1)):
        target[count - 1 - i] = fma(scale, source[count - 1 - i], target[count - 1 - i])


@inline
def fill(target: Array, value: float, count: int) -> None:
    for i in range(count):
        target[i] = value


@inline
def copy(target: Array, source: Array, count: int) -> None:
    for i in range(count):
        target[i] = source[i]
