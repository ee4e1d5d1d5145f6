"""The operations for which compiled code is known to compute what Python computes.

`OPERATIONS` lists them by operator or function, and by the kinds of their operands. A rule that
uses any other operation is interpreted. Where Numba agrees with Python only for some values, the
table names a replacement, which returns its result and whether that result is Python's. If it is
not, the compiled loop stops and the interpreter makes the step.
"""

import math
import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import Flag, auto
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir as llvm_ir
from numba import types
from numba.extending import intrinsic, register_jitable

from tdtui.agent.jit import unrolled_max

# Up to this magnitude, 64-bit integers and floats both hold a Python integer exactly.
MAX_EXACT_INTEGER = 2**53
# Compiled loops cannot be interrupted, so longer ones are left to the interpreter and its timeout.
MAX_LOOP_LENGTH = 2**22
# NumPy adds this many floats in eight interleaved partial sums, and splits longer arrays first.
PAIRWISE_BLOCK_SIZE = 128


class Kind(Flag):
    """What a variable holds. Python's and NumPy's scalars are of the same kind to Numba."""

    BOOL = auto()
    INT = auto()
    FLOAT = auto()
    NUMBER = auto()  # a float to Numba that may be an int in Python, such as `0 if done else 0.5`
    BOOL_VECTOR = auto()
    INT_VECTOR = auto()
    FLOAT_VECTOR = auto()
    BOOL_MATRIX = auto()
    INT_MATRIX = auto()
    FLOAT_MATRIX = auto()
    INT_SEQUENCE = auto()  # a list or a tuple
    NUMBER_SEQUENCE = auto()
    SLICES = auto()  # a slice, or a tuple of slices and ints
    TUPLE = auto()  # any other tuple
    ITERATOR = auto()  # or a range
    TEXT = auto()
    NONE = auto()
    OTHER = auto()


_REAL = Kind.FLOAT | Kind.NUMBER
_NUMERIC = Kind.INT | _REAL
_SCALAR = Kind.BOOL | _NUMERIC
_BOOL_ARRAY = Kind.BOOL_VECTOR | Kind.BOOL_MATRIX
_INT_ARRAY = Kind.INT_VECTOR | Kind.INT_MATRIX
_FLOAT_ARRAY = Kind.FLOAT_VECTOR | Kind.FLOAT_MATRIX
_NUMERIC_ARRAY = _INT_ARRAY | _FLOAT_ARRAY
_ARRAY = _BOOL_ARRAY | _NUMERIC_ARRAY
_NUMERIC_VECTOR = Kind.INT_VECTOR | Kind.FLOAT_VECTOR
_SEQUENCE = Kind.INT_SEQUENCE | Kind.NUMBER_SEQUENCE
_COLLECTION = _ARRAY | _SEQUENCE | Kind.TUPLE
_ITERABLE = _COLLECTION | Kind.ITERATOR
_SHAPE = Kind.INT | Kind.INT_SEQUENCE
_ANY = ~Kind(0)

ARRAY_ATTRIBUTES = ("shape", "size", "ndim")

Replacement = Callable[..., tuple[Any, bool]]


class Operation(NamedTuple):
    """One way to apply an operator or a function that compiled code may use."""

    operand_kinds: tuple[Kind, ...]  # for each operand, the kinds that it may have
    replacement: Replacement | None  # None if Numba's own implementation agrees with Python


# Keyed by the operator or function, or by the name of a method.
OPERATIONS: dict[object, list[Operation]] = defaultdict(list)


def find_operation(function: object, kinds: list[Kind]) -> Operation | None:
    """Return the entry for `function` applied to operands of `kinds`, or None if there is none."""
    for operation in OPERATIONS.get(function, ()):
        if len(kinds) != len(operation.operand_kinds):
            continue
        if all(
            kind in allowed for kind, allowed in zip(kinds, operation.operand_kinds, strict=True)
        ):
            return operation
    return None


def _allow(
    functions: Iterable[object], *operand_kinds: Kind, replacement: Replacement | None = None
) -> None:
    for function in functions:
        OPERATIONS[function].append(Operation(operand_kinds, replacement))


# Replacements


def _guard_overflow(apply: Callable[[Any, Any], Any]) -> Replacement:
    """Python's integers do not wrap at 64 bits."""

    def apply_to_integers(left: int, right: int) -> tuple[int, bool]:
        return apply(left, right), abs(apply(1.0 * left, 1.0 * right)) < MAX_EXACT_INTEGER

    return apply_to_integers


def _guard_zero_divisor(divide: Callable[[Any, Any], Any]) -> Replacement:
    """Python's numbers raise for a divisor of zero, and NumPy's do not."""

    def divide_scalars(dividend: Any, divisor: Any) -> tuple[Any, bool]:
        return divide(dividend, divisor), divisor != 0

    return divide_scalars


def _guard_domain(function: Callable[[Any], float]) -> Replacement:
    """The `math` module raises where the C library returns NaN or an infinity."""

    def apply_in_domain(argument: Any) -> tuple[float, bool]:
        result = function(float(argument))
        return result, math.isfinite(result)

    return apply_in_domain


def _guard_conversion(convert: Callable[[Any], int]) -> Replacement:
    """Python raises for NaN and the infinities, and converts any other magnitude exactly."""

    def convert_to_integer(number: Any) -> tuple[int, bool]:
        return convert(number), abs(float(number)) < MAX_EXACT_INTEGER

    return convert_to_integer


def _convert_bool_to_float(flag: bool) -> tuple[float, bool]:
    return 1.0 * flag, True


@intrinsic  # type: ignore[untyped-decorator]
def _hide_from_optimizer(typing_context: Any, number: Any) -> Any:
    """Return a float unchanged, through an empty assembly statement that LLVM cannot see into."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], llvm_ir.IntType(64))
        statement_type = llvm_ir.FunctionType(bits.type, [bits.type])
        hidden_bits = builder.asm(statement_type, "", "=r,0", [bits], side_effect=False)
        return builder.bitcast(hidden_bits, llvm_ir.DoubleType())

    return types.float64(types.float64), generate_code


@register_jitable  # type: ignore[untyped-decorator]
def _compute_power_of_floats(base: float, exponent: float) -> tuple[float, bool]:
    """Call the C library's `pow`. Numba and LLVM would multiply instead, and round differently."""
    result = math.pow(_hide_from_optimizer(float(base)), _hide_from_optimizer(float(exponent)))
    return result, math.isfinite(result)


def _compute_power_of_integers(base: int, exponent: int) -> tuple[int, bool]:
    """For a negative exponent, Python gives a float, NumPy raises, and Numba gives 0."""
    result, _ = _compute_power_of_floats(base, exponent)
    return base**exponent, exponent >= 0 and abs(result) < MAX_EXACT_INTEGER


def _compute_power_of_possible_integers(base: float, exponent: float) -> tuple[float, bool]:
    result, is_finite = _compute_power_of_floats(base, exponent)
    if base % 1 == 0 and exponent % 1 == 0:
        return result, exponent >= 0 and abs(result) < MAX_EXACT_INTEGER
    return result, is_finite


def _find_max_of_two(first: Any, second: Any) -> tuple[Any, bool]:
    return second if second > first else first, True


def _find_min_of_two(first: Any, second: Any) -> tuple[Any, bool]:
    return second if second < first else first, True


def _find_max_of_vector(values: Any) -> tuple[Any, bool]:
    return unrolled_max(values), True


def _find_max_of_sequence(values: Any) -> tuple[Any, bool]:
    maximum = values[0]
    for value in values:
        if value > maximum:
            maximum = value
    return maximum, True


def _find_min_of_sequence(values: Any) -> tuple[Any, bool]:
    minimum = values[0]
    for value in values:
        if value < minimum:
            minimum = value
    return minimum, True


def _sum_of_integers(values: Any) -> tuple[int, bool]:
    total, is_exact = 0, True
    for value in values:
        total += value
        is_exact &= abs(total) < MAX_EXACT_INTEGER
    return total, is_exact


@register_jitable  # type: ignore[untyped-decorator]
def _sum_pairwise(values: Any) -> tuple[float, bool]:
    """Add the elements of a vector in the order that `np.sum` does."""
    total = 0.0
    unrolled_length = len(values) - len(values) % 8
    if unrolled_length:
        quarter_sums = (
            _sum_strided(values, 0) + _sum_strided(values, 1),
            _sum_strided(values, 2) + _sum_strided(values, 3),
            _sum_strided(values, 4) + _sum_strided(values, 5),
            _sum_strided(values, 6) + _sum_strided(values, 7),
        )
        total += (quarter_sums[0] + quarter_sums[1]) + (quarter_sums[2] + quarter_sums[3])
    for index in range(unrolled_length, len(values)):
        total += values[index]
    return total, len(values) <= PAIRWISE_BLOCK_SIZE


@register_jitable  # type: ignore[untyped-decorator]
def _sum_strided(values: Any, offset: int) -> float:
    """Add the element at `offset` in each whole group of eight."""
    total = 0.0
    for group in range(len(values) // 8):
        total += values[8 * group + offset]
    return total


def _average_pairwise(values: Any) -> tuple[float, bool]:
    total, is_exact = _sum_pairwise(values)
    return total / len(values), is_exact


def _create_bounded_range(*bounds: int) -> tuple[range, bool]:
    indices = range(*bounds)
    return indices, len(indices) <= MAX_LOOP_LENGTH


def _check_list_length(items: list[Any], item: Any) -> tuple[None, bool]:
    """A loop that appends to its own list never ends."""
    return None, len(items) < MAX_LOOP_LENGTH


def _guard_in_place(apply: Callable[[Any, Any], Any]) -> Replacement:
    """NumPy checks the operand's shape and copies it if it overlaps the target. Numba does not."""

    def apply_in_place(target: Any, operand: Any) -> tuple[Any, bool]:
        if operand.ndim > target.ndim:
            return target, False
        for axis in range(-operand.ndim, 0):
            if operand.shape[axis] != target.shape[axis]:
                return target, False
        target_start, target_end = _get_address_range(target)
        operand_start, operand_end = _get_address_range(operand)
        if target_start <= operand_end and operand_start <= target_end:
            return apply(target, operand.copy()), True
        return apply(target, operand), True

    return apply_in_place


@register_jitable  # type: ignore[untyped-decorator]
def _get_address_range(array: Any) -> tuple[int, int]:
    """Return the lowest and the highest address of an element of `array`."""
    lowest = highest = np.int64(array.ctypes.data)
    for axis in range(array.ndim):
        extent = (array.shape[axis] - 1) * array.strides[axis]
        lowest += min(extent, 0)
        highest += max(extent, 0)
    return int(lowest), int(highest)


def _matches_c_library(name: str) -> bool:
    """Return whether NumPy's function `name` rounds like the C library's, which Numba calls.

    On some processors NumPy uses vector instructions instead, which differ in the last bit.
    """
    arguments = np.geomspace(1e-3, 20, 2000)
    expected = [getattr(math, name)(argument) for argument in arguments]
    return np.array_equal(getattr(np, name)(arguments), expected)


# The table

_ADDITIVE = operator.add, operator.sub, operator.mul
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod
_COMPARISONS = operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt
_BITWISE = operator.and_, operator.or_, operator.xor
_IN_PLACE = operator.iadd, operator.isub, operator.imul, operator.itruediv

# Scalars. Two bools are left out of arithmetic: `True + True` is 2 in Python and True in NumPy.
_allow(_ADDITIVE, _REAL, _SCALAR)
_allow(_ADDITIVE, _SCALAR, _REAL)
for _function in _ADDITIVE:
    _allow([_function], Kind.INT, Kind.INT | Kind.BOOL, replacement=_guard_overflow(_function))
    _allow([_function], Kind.BOOL, Kind.INT, replacement=_guard_overflow(_function))
for _function in _DIVISIONS:
    _allow([_function], _NUMERIC, _NUMERIC, replacement=_guard_zero_divisor(_function))
_allow([operator.truediv], Kind.BOOL, _NUMERIC, replacement=_guard_zero_divisor(operator.truediv))
_allow([operator.pow, pow], Kind.INT, Kind.INT, replacement=_compute_power_of_integers)
_allow([operator.pow, pow], Kind.FLOAT, _NUMERIC, replacement=_compute_power_of_floats)
_allow([operator.pow, pow], _NUMERIC, Kind.FLOAT, replacement=_compute_power_of_floats)
_allow([operator.pow, pow], _NUMERIC, _NUMERIC, replacement=_compute_power_of_possible_integers)
_allow([math.pow], _NUMERIC, _NUMERIC, replacement=_compute_power_of_floats)
_allow([operator.neg, operator.pos, abs, np.abs], _NUMERIC | _NUMERIC_ARRAY)
_allow([operator.not_, bool], _SCALAR)
_allow([float], _NUMERIC)
_allow([float], Kind.BOOL, replacement=_convert_bool_to_float)
_allow([int], Kind.BOOL)
for _conversion in (int, round, math.floor, math.ceil):
    _allow([_conversion], _NUMERIC, replacement=_guard_conversion(_conversion))
_allow(_BITWISE, Kind.BOOL | _BOOL_ARRAY, Kind.BOOL | _BOOL_ARRAY)
_allow(_BITWISE, Kind.INT, Kind.INT)
_allow([operator.invert], Kind.INT | _BOOL_ARRAY)
_allow(_COMPARISONS, _SCALAR | _ARRAY, _SCALAR | _ARRAY)
_allow([operator.eq, operator.ne], Kind.TEXT, Kind.TEXT)
_allow([operator.is_, operator.is_not], _ANY, Kind.NONE)
_allow([operator.contains], Kind.INT_SEQUENCE, Kind.INT)
_allow([max], _NUMERIC, _NUMERIC, replacement=_find_max_of_two)
_allow([min], _NUMERIC, _NUMERIC, replacement=_find_min_of_two)
for _name in ("sqrt", "exp", "log", "log1p", "log10", "sin", "cos", "tanh", "fabs"):
    _allow([getattr(math, _name)], _NUMERIC, replacement=_guard_domain(getattr(math, _name)))
_allow([math.isfinite, math.isinf, math.isnan], _NUMERIC)

# Element-wise operations on arrays. The result's dtype must not depend on what a NUMBER holds.
_allow(_ADDITIVE, _FLOAT_ARRAY, _SCALAR | _ARRAY)
_allow(_ADDITIVE, _SCALAR | _ARRAY, _FLOAT_ARRAY)
_allow(_ADDITIVE, _INT_ARRAY | _BOOL_ARRAY, Kind.INT | Kind.FLOAT | _INT_ARRAY)
_allow(_ADDITIVE, Kind.INT | Kind.FLOAT | _INT_ARRAY, _INT_ARRAY | _BOOL_ARRAY)
_allow([operator.truediv], _NUMERIC | _ARRAY, _NUMERIC | _NUMERIC_ARRAY)
_allow(_IN_PLACE, _FLOAT_ARRAY, _SCALAR)
for _function in _IN_PLACE:
    _allow([_function], _FLOAT_ARRAY, _ARRAY, replacement=_guard_in_place(_function))
_allow([np.sqrt, np.sign, np.isfinite, np.isinf, np.isnan], _NUMERIC | _NUMERIC_ARRAY)
for _name in filter(_matches_c_library, ("exp", "log", "tanh")):
    _allow([getattr(np, _name)], _NUMERIC | _NUMERIC_ARRAY)
_allow([np.maximum, np.minimum], _NUMERIC | _FLOAT_ARRAY, _NUMERIC | _FLOAT_ARRAY)
_allow([np.where], _BOOL_ARRAY, Kind.FLOAT | _FLOAT_ARRAY, _NUMERIC | _FLOAT_ARRAY)
_allow([np.where], _BOOL_ARRAY, _NUMERIC, Kind.FLOAT | _FLOAT_ARRAY)

# Reductions
_allow([max], _NUMERIC_VECTOR, replacement=_find_max_of_vector)
_allow([max], _SEQUENCE, replacement=_find_max_of_sequence)
_allow([min], _NUMERIC_VECTOR | _SEQUENCE, replacement=_find_min_of_sequence)
_allow([sum], _NUMERIC_VECTOR | Kind.BOOL_VECTOR)
_allow([sum], Kind.INT_SEQUENCE, replacement=_sum_of_integers)
if sys.version_info < (3, 12):  # later versions compensate for the rounding of Python's floats
    _allow([sum], Kind.NUMBER_SEQUENCE)
_allow(["max", "min", np.max, np.min, np.amax, np.amin], _NUMERIC_ARRAY)
_allow(["argmax", "argmin", np.argmax, np.argmin], _NUMERIC_ARRAY)
_allow(["sum", np.sum], _INT_ARRAY | _BOOL_ARRAY)
_allow(["sum", np.sum], Kind.FLOAT_VECTOR, replacement=_sum_pairwise)
_allow(["mean", np.mean], Kind.FLOAT_VECTOR, replacement=_average_pairwise)
_allow(["cumsum", np.cumsum], _NUMERIC_VECTOR)
_allow(["any", "all", np.any, np.all, np.count_nonzero], _ARRAY)
_allow([np.flatnonzero, np.nonzero, np.where], Kind.BOOL_VECTOR)

# Indexing. Numba checks no bounds for masks and index arrays, and NumPy takes a bool for a mask.
_INDEX = Kind.INT | Kind.INT_SEQUENCE | Kind.SLICES
_allow([operator.getitem], _ARRAY, _INDEX)
_allow([operator.getitem], _SEQUENCE | Kind.TUPLE, Kind.INT)
_allow([operator.setitem], _FLOAT_ARRAY, _INDEX, _SCALAR | _ARRAY)
_allow([operator.setitem], _INT_ARRAY, _INDEX, Kind.INT | Kind.BOOL | _INT_ARRAY)
for _count in (1, 2, 3):
    _allow([slice], *[Kind.INT | Kind.NONE] * _count)
    _allow([range], *[Kind.INT] * _count, replacement=_create_bounded_range)

# Collections
_allow([len], _COLLECTION)
_allow([iter, enumerate], _ITERABLE)
_allow([zip], _ITERABLE, _ITERABLE)
_allow(["append"], Kind.INT_SEQUENCE, Kind.INT, replacement=_check_list_length)
_allow(["append"], Kind.NUMBER_SEQUENCE, _NUMERIC, replacement=_check_list_length)
_allow(["copy", np.copy, np.zeros_like, np.ones_like], _ARRAY)
_allow(["fill"], _FLOAT_ARRAY, _SCALAR)
_allow([np.zeros, np.ones], _SHAPE)
_allow([np.full], _SHAPE, Kind.INT | Kind.FLOAT)
_allow([np.arange], Kind.INT)
