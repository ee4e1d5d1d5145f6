"""Compiled replacements for a few of the core's functions, where Numba's own code is too slow.

Each has the same result as the function that it replaces. They emit portable LLVM instructions,
so every processor runs the same loop.
"""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_INT64 = ir.IntType(64)


def _build_equality_mask(builder: Any, values: Any, value: Any) -> Any:
    """Return an integer whose bit i is set if `values[i] == value`, by one vector comparison."""
    items = cgutils.unpack_tuple(builder, values)
    vector_type = ir.VectorType(value.type, len(items))
    item_vector = value_vector = ir.Constant(vector_type, ir.Undefined)
    for index, item in enumerate(items):
        item_vector = builder.insert_element(item_vector, item, _INT64(index))
        value_vector = builder.insert_element(value_vector, value, _INT64(index))
    is_equal = builder.fcmp_ordered("==", item_vector, value_vector)
    return builder.zext(builder.bitcast(is_equal, ir.IntType(len(items))), _INT64)


@intrinsic
def count_equal(typing_context: Any, values: Any, value: Any) -> Any:
    """Replace `policy.count_equal` for a tuple of floats."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(_build_equality_mask(builder, *arguments))

    return types.int64(values, types.float64), generate_code


@intrinsic
def find_equal(typing_context: Any, values: Any, value: Any, rank: Any) -> Any:
    """Replace `policy.find_equal` for a tuple of floats."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *operands, skipped_count = arguments
        mask = _build_equality_mask(builder, *operands)
        # Each mask in turn lacks the lowest set bit of the one before. `rank` selects one of them.
        selected_mask = mask
        for index in range(1, len(values)):
            mask = builder.and_(mask, builder.sub(mask, _INT64(1)))
            is_selected = builder.icmp_signed("==", skipped_count, _INT64(index))
            selected_mask = builder.select(is_selected, mask, selected_mask)
        return builder.cttz(selected_mask, cgutils.false_bit)

    return types.int64(values, types.float64, types.int64), generate_code


@intrinsic
def select(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Replace `policy.select`. The metadata keeps LLVM from turning it back into a branch."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = builder.select(*arguments)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))
        return result

    return types.int64(types.boolean, types.int64, types.int64), generate_code


@cache
def create_row_getter(length: int) -> Any:
    """Return a replacement of `policy.get_row` that returns a tuple of `length` entries."""

    @intrinsic
    def get_row(typing_context: Any, table: Any, state: Any) -> Any:
        row_type = types.UniTuple(table.dtype, length)

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array = context.make_array(table)(context, builder, arguments[0])
            pointers = [
                cgutils.get_item_pointer(
                    context, builder, table, array, [arguments[1], _INT64(column)]
                )
                for column in range(length)
            ]
            return context.make_tuple(builder, row_type, list(map(builder.load, pointers)))

        return row_type(table, types.int64), generate_code

    return get_row


@intrinsic
def get_run_view(typing_context: Any, tables: Any, run: Any) -> Any:
    """Replace `interleaving.get_run_view` for contiguous arrays."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _build_run_view(context, builder, tables, *arguments)

    return _get_view_type(tables)(tables, types.int64), generate_code


def _get_view_type(tables_type: Any) -> Any:
    if isinstance(tables_type, types.Array):
        return tables_type.copy(ndim=tables_type.ndim - 1)
    item_types = [_get_view_type(item_type) for item_type in tables_type]
    return types.BaseTuple.from_types(item_types, getattr(tables_type, "instance_class", None))


def _build_run_view(context: Any, builder: Any, tables_type: Any, tables: Any, run: Any) -> Any:
    view_type = _get_view_type(tables_type)
    if not isinstance(tables_type, types.Array):
        items = cgutils.unpack_tuple(builder, tables, len(tables_type))
        views = [
            _build_run_view(context, builder, item_type, item, run)
            for item_type, item in zip(tables_type, items, strict=True)
        ]
        return context.make_tuple(builder, view_type, views)

    array = context.make_array(tables_type)(context, builder, tables)
    run_stride, *strides = cgutils.unpack_tuple(builder, array.strides)
    view = context.make_array(view_type)(context, builder)
    context.populate_array(
        view,
        data=cgutils.pointer_add(builder, array.data, builder.mul(run, run_stride)),
        shape=cgutils.unpack_tuple(builder, array.shape)[1:],
        strides=strides,
        itemsize=array.itemsize,
        meminfo=None,
    )
    return view._getvalue()
