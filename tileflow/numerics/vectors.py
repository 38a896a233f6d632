"""A SIMD vector type for Numba, so that compiled kernels read as ordinary loops.

Numba does not vectorise loops that round to half, so the lanes are explicit LLVM vectors. They
take Python's arithmetic, bitwise and comparison operators; a scalar operand fills every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable


class Vector(types.Type):
    """The Numba type of `lanes` values of `dtype`."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"{dtype}x{lanes}")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Any, value: Any, lanes: list[int]) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(value, value, order)


def _as(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """`value` as a vector: a scalar is repeated in every lane."""
    if given == vector:
        return value
    scalar = context.cast(builder, value, given, vector.dtype)
    first = builder.insert_element(context.get_value_type(vector)(None), scalar, ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * vector.lanes)


def _common(a: Any, b: Any) -> Vector | None:
    vectors = {x for x in (a, b) if isinstance(x, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _define(function: Callable[..., Any], real: str, whole: str) -> None:
    """Give vectors an operator, as an LLVM instruction or predicate for floats and for integers."""
    compares = not whole.isidentifier()

    @type_callable(function)
    def infer(context: Any) -> Any:
        def typer(a, b):  # type: ignore[no-untyped-def]  # Numba compares signatures
            vector = _common(a, b)
            return Vector(types.boolean, vector.lanes) if vector and compares else vector

        return typer

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _common(*signature.args)
        assert vector is not None
        a, b = (_as(context, builder, *x, vector) for x in zip(args, signature.args, strict=True))
        is_real = isinstance(vector.dtype, types.Float)
        if compares:
            return (builder.fcmp_ordered if is_real else builder.icmp_unsigned)(whole, a, b)
        return getattr(builder, real if is_real else whole)(a, b)

    for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
        lower_builtin(function, *operands)(lower)


for _name, _real, _whole in [
    ("add", "fadd", "add"), ("sub", "fsub", "sub"), ("mul", "fmul", "mul"),
    ("and_", "", "and_"), ("or_", "", "or_"), ("xor", "", "xor"),
    ("lshift", "", "shl"), ("rshift", "", "lshr"),
    ("lt", "<", "<"), ("gt", ">", ">"), ("ge", ">=", ">="),
]:  # fmt: skip
    _define(getattr(operator, _name), _real, _whole)
    if _whole.isidentifier():
        _define(getattr(operator, "i" + _name.rstrip("_")), _real, _whole)


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def read(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array[index:index + lanes]`, with no bounds check. `lanes` is a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, vector)
        return builder.load(address, align=1, typ=context.get_value_type(vector))

    return vector(array, index, lanes), lower


@intrinsic
def write(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """`array[index:index + lanes] = vector`, with no bounds check."""
    if not array.mutable or array.dtype != vector.dtype:
        return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, vector), align=1)

    return types.void(array, index, vector), lower


@intrinsic(prefer_literal=True)
def full(typing: Any, value: Any, lanes: Any) -> Any:
    """A vector with `value` in each of its `lanes`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(types.unliteral(value), lanes.literal_value)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as(context, builder, args[0], signature.args[0], vector)

    return vector(value, lanes), lower


@intrinsic
def where(typing: Any, mask: Any, a: Any, b: Any) -> Any:
    """Lanes of `a` where `mask` is set, and of `b` elsewhere. One of the two may be a scalar."""
    vector = _common(a, b)
    if vector is None:
        return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        yes, no = (_as(context, builder, args[k], signature.args[k], vector) for k in (1, 2))
        return builder.select(args[0], yes, no)

    return vector(mask, a, b), lower


@intrinsic
def all_lanes(typing: Any, mask: Any) -> Any:
    """Whether a comparison holds in every lane."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = ir.IntType(mask.lanes)
        return builder.icmp_unsigned("==", builder.bitcast(args[0], bits), bits(-1))

    return types.boolean(mask), lower


@intrinsic
def bitcast(typing: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type."""
    element = dtype.instance_type
    result = Vector(element, vector.lanes * vector.dtype.bitwidth // element.bitwidth)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(result))

    return result(vector, dtype), lower


@intrinsic
def astype(typing: Any, vector: Any, dtype: Any) -> Any:
    """Unsigned integers, or floats, at another width."""
    result = Vector(dtype.instance_type, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wider = result.dtype.bitwidth > vector.dtype.bitwidth
        if isinstance(vector.dtype, types.Float):
            cast = builder.fpext if wider else builder.fptrunc
        else:
            cast = builder.zext if wider else builder.trunc
        return cast(args[0], context.get_value_type(result))

    return result(vector, dtype), lower


@intrinsic
def with_lane(typing: Any, vector: Any, lane: Any, single: Any) -> Any:
    """The vector with one lane replaced by the first of another."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.extract_element(args[2], ir.IntType(32)(0))
        return builder.insert_element(args[0], value, args[1])

    return vector(vector, types.intp, single), lower


@intrinsic
def first_lanes(typing: Any, vector: Any, count: Any) -> Any:
    """The vector with zeros after its first `count` lanes."""
    indices = Vector(types.int32, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lane = ir.Constant(context.get_value_type(indices), list(range(vector.lanes)))
        is_kept = builder.icmp_signed("<", lane, _as(context, builder, args[1], count, indices))
        return builder.select(is_kept, args[0], args[0].type(None))

    return vector(vector, count), lower


@intrinsic
def magnitude(typing: Any, vector: Any) -> Any:
    """The absolute values of float32 lanes."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(args[0].type, [args[0].type])
        name = f"llvm.fabs.v{vector.lanes}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return vector(vector), lower


@intrinsic
def multiply_add(typing: Any, vector: Any, factor: Any, addend: Any) -> Any:
    """`vector * factor + addend`, in one instruction if the CPU has one. `factor` may be a scalar.

    Use it only where the product is exact, since only then does every CPU give the same bits.
    """

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [args[0], _as(context, builder, args[1], signature.args[1], vector), args[2]]
        kind = ir.FunctionType(args[0].type, [args[0].type] * 3)
        name = f"llvm.fmuladd.v{vector.lanes}f{vector.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

    return vector(vector, factor, vector), lower


@intrinsic
def scalar(typing: Any, vector: Any, lane: Any) -> Any:
    """That lane's value."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.extract_element(*args)

    return vector.dtype(vector, types.intp), lower
