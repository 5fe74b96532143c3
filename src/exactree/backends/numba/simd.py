"""Vectors of `N_LANES` numbers for kernels, as portable LLVM IR.

LLVM vectorizes only long loops. These vectors have Python's arithmetic, bitwise and comparison
operators instead, which convert a scalar operand to the vector's dtype. `load`, `store` and
`convert` also take scalars, so one function can serve a whole vector and a single lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

N_LANES = 8
ALL_LANES = None

_INDEX_TYPE = ir.IntType(32)

# The names of `IRBuilder`'s methods, for integers and for floats.
_INSTRUCTIONS: dict[tuple[Any, ...], tuple[str, str]] = {
    (operator.add, operator.iadd): ("add", "fadd"),
    (operator.sub, operator.isub): ("sub", "fsub"),
    (operator.mul, operator.imul): ("mul", "fmul"),
    (operator.truediv,): ("", "fdiv"),
    (operator.and_, operator.iand): ("and_", ""),
    (operator.or_, operator.ior): ("or_", ""),
    (operator.rshift,): ("lshr", ""),
}
_COMPARISONS = {
    operator.lt: "<",
    operator.le: "<=",
    operator.eq: "==",
    operator.ne: "!=",
    operator.ge: ">=",
    operator.gt: ">",
}


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"{dtype}x{N_LANES}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        item_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(item_type, N_LANES))


def _find_vector(*operands: Any) -> VectorType | None:
    """Return the type of the vectors among `operands`, if they have exactly one."""
    vectors = {operand for operand in operands if isinstance(operand, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _cast(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Convert `value` as C does, and broadcast a scalar if `target` is a vector."""
    if source == target or not isinstance(target, VectorType):
        return context.cast(builder, value, source, target)
    llvm_type = context.get_value_type(target)
    if not isinstance(source, VectorType):
        item = context.cast(builder, value, source, target.dtype)
        first = builder.insert_element(llvm_type(ir.Undefined), item, _INDEX_TYPE(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX_TYPE, N_LANES)(None))
    old, new = source.dtype, target.dtype
    if value.type == llvm_type:  # only the signedness differs
        return value
    is_signed, is_wider = getattr(old, "signed", False), new.bitwidth > getattr(old, "bitwidth", 1)
    if isinstance(old, types.Float):
        name = "fptosi" if isinstance(new, types.Integer) else "fpext" if is_wider else "fptrunc"
    elif isinstance(new, types.Float):
        name = "sitofp" if is_signed else "uitofp"
    else:
        name = "trunc" if not is_wider else "sext" if is_signed else "zext"
    return getattr(builder, name)(value, llvm_type)


def _compare(builder: Any, dtype: Any, symbol: str, left: Any, right: Any) -> Any:
    if isinstance(dtype, types.Float):
        compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
    else:
        compare = builder.icmp_signed if dtype.signed else builder.icmp_unsigned
    return compare(symbol, left, right)


def _register_binary(function: Any, generate: Callable[..., Any], is_mask: bool = False) -> None:
    """Unlike `overload`, this compiles no function for each signature."""

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, operands: Any, _: Any) -> Any:
            if len(operands) != 2 or (vector := _find_vector(*operands)) is None:
                return None
            return (VectorType(types.boolean) if is_mask else vector)(*operands)

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, VectorType, types.Boolean)
    @lower_builtin(function, types.Number, VectorType)
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector: Any = _find_vector(*signature.args)
        pairs = zip(arguments, signature.args, strict=True)
        return generate(
            builder, vector.dtype, *[_cast(context, builder, *p, vector) for p in pairs]
        )


def _create_arithmetic(names: tuple[str, str]) -> Callable[..., Any]:
    return lambda builder, dtype, *operands: getattr(
        builder, names[isinstance(dtype, types.Float)]
    )(*operands)


def _create_comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, dtype, *operands: _compare(builder, dtype, symbol, *operands)


def _create_selection(symbol: str) -> Callable[..., Any]:
    return lambda builder, dtype, *operands: builder.select(
        _compare(builder, dtype, symbol, *operands), *operands
    )


def minimum(left: Any, right: Any) -> Any:
    """Return each lane's minimum, or `right` if `left` is NaN. It runs only in compiled code."""


def maximum(left: Any, right: Any) -> Any:
    """Return each lane's maximum, or `right` if `left` is NaN. It runs only in compiled code."""


for _functions, _names in _INSTRUCTIONS.items():
    for _function in _functions:
        _register_binary(_function, _create_arithmetic(_names))
for _function, _symbol in _COMPARISONS.items():
    _register_binary(_function, _create_comparison(_symbol), is_mask=True)
_register_binary(minimum, _create_selection("<"))
_register_binary(maximum, _create_selection(">"))


def _define_conversion(is_vector: Callable[[Any], bool]) -> Any:
    @intrinsic
    def convert(_: Any, value: Any, dtype: Any) -> Any:
        result = VectorType(dtype.dtype) if is_vector(value) else dtype.dtype

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _cast(context, builder, arguments[0], value, result)

        return result(value, dtype), generate_code

    return convert


convert = _define_conversion(lambda value: isinstance(value, VectorType))
"""(value, dtype): convert a scalar or a vector. A float must fit the signed integer dtype."""

broadcast = _define_conversion(lambda _: True)
"""(scalar, dtype): return a vector with `scalar` in every lane."""


@intrinsic
def _llvm_where(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    vector: Any = _find_vector(if_true, if_false)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments[1:], (if_true, if_false), strict=True)
        return builder.select(arguments[0], *[_cast(context, builder, *p, vector) for p in pairs])

    return vector(mask, if_true, if_false), generate_code


where: Any = _llvm_where
"""(mask, if_true, if_false): select by lane. One of the two may be a scalar."""


@intrinsic
def _llvm_to_bits(_: Any, mask: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(N_LANES)), ir.IntType(64))

    return types.int64(mask), generate_code


to_bits: Any = _llvm_to_bits
"""(mask): return an integer with a bit for each lane."""


def _get_item_type(array: Any, lane: Any) -> tuple[Any, Any]:
    """Return the type of the value at `lane`, and the type that `lane` is converted to."""
    return (VectorType(array.dtype), lane) if lane == types.none else (array.dtype, types.intp)


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (array, _, lane), (data, offset) = signature.args[:3], arguments[:2]
    index = offset if lane == types.none else builder.add(offset, arguments[2])
    pointer = builder.gep(context.make_array(array)(context, builder, data).data, [index])
    item_type = context.get_value_type(_get_item_type(array, lane)[0])
    return builder.bitcast(pointer, item_type.as_pointer())


@intrinsic
def _llvm_load(_: Any, array: Any, offset: Any, lane: Any) -> Any:
    item, lane = _get_item_type(array, lane)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments), align=1)

    return item(array, types.intp, lane), generate_code


@intrinsic
def _llvm_store(_: Any, array: Any, offset: Any, lane: Any, value: Any) -> Any:
    item, lane = _get_item_type(array, lane)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, signature, arguments)
        builder.store(_cast(context, builder, arguments[3], value, item), pointer, align=1)

    return types.void(array, types.intp, lane, value), generate_code


load: Any = _llvm_load
"""(array, offset, lane): return the vector at `offset` of a flat array, or one `lane` of it."""

store: Any = _llvm_store
"""(array, offset, lane, value): the inverse of `load`. It converts `value` to the array's dtype."""
