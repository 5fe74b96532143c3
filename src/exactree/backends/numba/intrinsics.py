"""Prefetch, vector and atomic instructions that Numba does not expose, in portable LLVM IR."""

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from exactree.backends.base import get_row_index
from exactree.backends.numba.jit import INLINE_OPTIONS, jit_inline
from exactree.utils.arrays import Array, Integer

VECTOR_SIZE = 16  # entries that are read together

_MAX_DENSE_STRIDE = 4  # the mean distance between ascending rows
ROW_PREFETCH_DISTANCE = 48  # about the number of entries processed during one memory access


@jit_inline
def get_prefetch_row(entries: Array, position: int) -> np.uint64:
    """Return the row whose data to prefetch while `entries[position]` is processed."""
    index = min(position + ROW_PREFETCH_DISTANCE, len(entries) - 1)
    return get_row_index(entries[np.uint64(index)])


@jit_inline
def has_sparse_rows(entries: Array) -> bool:
    """Guess whether the rows are too far apart for the hardware to prefetch their data."""
    if not len(entries):
        return False
    span = get_row_index(entries[-1]) - get_row_index(entries[0])  # wraps around if negative
    return span >= np.uint64(_MAX_DENSE_STRIDE * len(entries))


def prefetch(array: Array | None, index: Integer) -> None:
    """Start loading `array[index]`, unless `array` is None. This is a no-op outside compiled code.

    A sorted column accesses rows in random order, which the hardware prefetcher cannot predict.
    """


@overload(prefetch, jit_options=INLINE_OPTIONS)
def _overload_prefetch(array, index):  # type: ignore[no-untyped-def]
    if isinstance(array, types.NoneType):
        return lambda array, index: None
    return lambda array, index: _llvm_prefetch(array, index)


@intrinsic
def _llvm_prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_item_pointer(context, builder, array, arguments)
        address = builder.bitcast(pointer, cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        flags = map(cgutils.int32_t, (0, 3, 1))  # for reading, with high locality, as data
        builder.call(function, [address, *flags])

    return types.void(array, index), generate_code


@intrinsic
def count_class_bits(_: Any, entries: Any, start: Any) -> Any:
    """Sum the class bits of `entries[start : start + VECTOR_SIZE]`, loaded as one vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entry_vector, bit_vector = (ir.VectorType(ir.IntType(n), VECTOR_SIZE) for n in (64, 1))
        pointer = _get_item_pointer(context, builder, entries, arguments)
        loaded = builder.load(builder.bitcast(pointer, entry_vector.as_pointer()), align=8)
        mask = builder.bitcast(builder.trunc(loaded, bit_vector), ir.IntType(VECTOR_SIZE))
        return builder.ctpop(builder.zext(mask, ir.IntType(64)))

    return types.int64(entries, start), generate_code


@intrinsic
def _llvm_reaches_limit(_: Any, values: Any, start: Any, limit: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(arguments[2].type, VECTOR_SIZE)
        pointer = _get_item_pointer(context, builder, values, arguments[:2])
        loaded = builder.load(builder.bitcast(pointer, vector.as_pointer()), align=4)
        first_lane = builder.insert_element(vector(None), arguments[2], cgutils.int32_t(0))
        lanes = ir.VectorType(cgutils.int32_t, VECTOR_SIZE)(None)
        mask = builder.fcmp_ordered(
            ">=", loaded, builder.shuffle_vector(first_lane, first_lane, lanes)
        )
        return cgutils.is_not_null(builder, builder.bitcast(mask, ir.IntType(VECTOR_SIZE)))

    return types.boolean(values, types.intp, values.dtype), generate_code


reaches_limit: Any = _llvm_reaches_limit
"""(values, start, limit): whether any of `VECTOR_SIZE` floats from `start` is at least `limit`."""


class _VectorType(types.Type):
    def __init__(self, size: int) -> None:
        self.llvm_type = ir.VectorType(ir.IntType(64), size)
        super().__init__(f"int64x{size}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, numba_type.llvm_type)


@intrinsic
def _llvm_load_vector(_: Any, record: Any) -> Any:
    vector = _VectorType(len(record))

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.bitcast(arguments[0], vector.llvm_type.as_pointer()), align=8)

    return vector(record), generate_code


@intrinsic
def _llvm_create_vector(_: Any, fields: Any) -> Any:
    vector = _VectorType(len(fields))

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = vector.llvm_type(None)
        for index, value in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
            result = builder.insert_element(result, value, cgutils.int32_t(index))
        return result

    return vector(fields), generate_code


def _define_vector_update(instruction: str) -> Any:
    @intrinsic
    def update(_: Any, record: Any, vector: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = builder.bitcast(arguments[0], vector.llvm_type.as_pointer())
            result = getattr(builder, instruction)(builder.load(pointer, align=8), arguments[1])
            builder.store(result, pointer, align=8)
            return result

        return vector(record, vector), generate_code

    return update


create_vector: Any = _llvm_create_vector
"""(fields): return a tuple of int64 as one vector."""

load_vector: Any = _llvm_load_vector
"""(record): return a record's int64 fields as one vector."""

add_vector, subtract_vector = _define_vector_update("add"), _define_vector_update("sub")
"""(record, vector): update the record in place, and return its new fields as a vector."""


@intrinsic
def _llvm_transpose(_: Any, records: Any, index: Any, out: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        size, item = len(out), ir.IntType(64)
        pointer = _get_item_pointer(context, builder, records, arguments[:2])
        matrix_type = ir.VectorType(item, size * size)
        matrix = builder.load(builder.bitcast(pointer, matrix_type.as_pointer()), align=8)
        for field, array in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            lanes = ir.VectorType(cgutils.int32_t, size)([*range(field, size * size, size)])
            column = builder.shuffle_vector(matrix, matrix, lanes)
            pointer = _get_item_pointer(context, builder, out.dtype, (array, arguments[1]))
            builder.store(column, builder.bitcast(pointer, column.type.as_pointer()), align=8)

    return types.void(records, types.intp, out), generate_code


transpose_records: Any = _llvm_transpose
"""(records, index, out): copy n records of n int64 fields, from `index` on, to a tuple of n arrays.

LLVM would vectorize a loop over a field with gathers, which are several times slower.
"""


@intrinsic(prefer_literal=True)
def _llvm_fetch_and_add(_: Any, record: Any, field: Any, addend: Any) -> Any:
    offset = record.offset(field.literal_value)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = cgutils.get_record_member(builder, arguments[0], offset, ir.IntType(64))
        return builder.atomic_rmw("add", pointer, arguments[2], "acq_rel")

    return types.int64(record, field, types.int64), generate_code


fetch_and_add: Any = _llvm_fetch_and_add
"""(record, field, addend): atomically add to an int64 field, and return its previous value."""

yield_processor: Any = types.ExternalFunction(
    "SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32()
)
"""(): let another thread run on this processor."""


@intrinsic
def _llvm_widen_loops(_: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        module, blocks = builder.module, builder.function.blocks
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite lacks it
        hint = module.add_metadata(["llvm.loop.interleave.count", cgutils.int32_t(4)])
        for index, block in enumerate(blocks):
            if block.is_terminated and set(block.terminator.operands) & set(blocks[1 : index + 1]):
                loop = ir.MDValue(module, [hint], name=str(len(module.metadata)))
                loop.operands = (loop, hint)  # a loop's metadata starts with itself
                block.terminator.set_metadata("llvm.loop", loop)

    return types.void(), generate_code


widen_loops: Any = _llvm_widen_loops
"""(): vectorize the calling function's earlier loops with four of the widest vectors at a time.

That hides the latency of a long chain of arithmetic, such as a series. It changes no result.
"""


def _get_item_pointer(context: Any, builder: Any, array_type: Any, arguments: Any) -> Any:
    """Return the address of a 1-D array's element, without a bounds check."""
    array, index = arguments
    array_struct = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(
        context, builder, array_type, array_struct, [index], boundscheck=False
    )
