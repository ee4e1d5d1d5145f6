"""A Numba compiler pipeline that accepts only code whose meaning is the same as in Python.

It adds two passes to Numba's own. One rejects variables that may be read before they are assigned.
The other runs after type inference, and holds every statement to the table in `operations`.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import ir
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.typed_passes import NopythonTypeInference
from numba.core.untyped_passes import InlineClosureLikes, LiteralPropagationSubPipelinePass
from numba.core.utils import OPERATORS_TO_BUILTINS

from tdtui.agent.jit import JIT_OPTIONS
from tdtui.agent.user.operations import (
    ARRAY_ATTRIBUTES,
    MAX_EXACT_INTEGER,
    Kind,
    Replacement,
    find_operation,
)

_SCALAR_KINDS = {types.boolean: Kind.BOOL, types.int64: Kind.INT, types.float64: Kind.FLOAT}
_ARRAY_KINDS = {
    (types.boolean, 1): Kind.BOOL_VECTOR,
    (types.int64, 1): Kind.INT_VECTOR,
    (types.float64, 1): Kind.FLOAT_VECTOR,
    (types.boolean, 2): Kind.BOOL_MATRIX,
    (types.int64, 2): Kind.INT_MATRIX,
    (types.float64, 2): Kind.FLOAT_MATRIX,
}
# Expressions that only move values, which the operations that use them then check.
_STRUCTURAL_EXPRESSIONS = ("build_tuple", "iternext", "pair_first", "pair_second", "undef")
_ALWAYS_RETURN_FLOAT = (
    *(operator.truediv, float, math.pow),
    *(math.sqrt, math.exp, math.log, np.sqrt, np.exp, np.log),
)
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.neg, operator.pow, abs)


class UnsupportedCodeError(Exception):
    """A user's code has a construct that could mean something else if it were compiled."""

    def __init__(self, filename: str, line: int, reason: str) -> None:
        super().__init__(f"{Path(filename).name}, line {line}: {reason}")


class HelperPipeline(CompilerBase):  # type: ignore[misc]
    """Compiles a function that a user's rule calls. Its float arguments may be ints in Python."""

    arguments_are_exact = False

    def define_pipelines(self) -> list[Any]:
        self.state.metadata["arguments_are_exact"] = self.arguments_are_exact
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_CheckAssignments, InlineClosureLikes)
        # Numba infers the types again afterwards, which then include those of the replacements.
        pipeline.add_pass_after(_CheckOperations, LiteralPropagationSubPipelinePass)
        pipeline.finalize()
        return [pipeline]


class RulePipeline(HelperPipeline):
    """Compiles `update` or `choose`, whose arguments have the same types at both speeds."""

    arguments_are_exact = True


@register_pass(mutates_CFG=False, analysis_only=True)
class _CheckAssignments(FunctionPass):  # type: ignore[misc]
    """Python raises `UnboundLocalError` where Numba reads a zero."""

    _name = "tdtui_check_assignments"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        blocks = state.func_ir.blocks
        assignments = (
            assignment for block in blocks.values() for assignment in block.find_insts(ir.Assign)
        )
        local_names = {
            assignment.target.name for assignment in assignments if not assignment.target.is_temp
        }
        # For each block, the names that some path to its entry leaves unassigned.
        unassigned_at_entry: dict[int, set[str]] = defaultdict(set, {min(blocks): local_names})
        pending_labels = [min(blocks)]
        while pending_labels:
            label = pending_labels.pop()
            unassigned = self._check_block(blocks[label], unassigned_at_entry[label])
            for successor in blocks[label].terminator.get_targets():
                if not unassigned <= unassigned_at_entry[successor]:
                    unassigned_at_entry[successor] |= unassigned
                    pending_labels.append(successor)
        return False

    @staticmethod
    def _check_block(block: Any, unassigned_at_entry: set[str]) -> set[str]:
        """Return the names that are still unassigned at the end of `block`."""
        unassigned = set(unassigned_at_entry)
        for statement in block.body:
            for variable in _list_read_variables(statement):
                if variable.name in unassigned:
                    reason = f"{variable.unversioned_name} may be read before it is assigned"
                    raise _create_error(statement, reason)
            if isinstance(statement, ir.Assign):
                unassigned.discard(statement.target.name)
        return unassigned


@register_pass(mutates_CFG=False, analysis_only=False)
class _CheckOperations(NopythonTypeInference):  # type: ignore[misc]
    """Infers the types, rejects unlisted operations, and substitutes the listed replacements."""

    _name = "tdtui_check_operations"

    def run_pass(self, state: Any) -> bool:
        super().run_pass(state)
        checker = _OperationChecker(state)
        for _, block in sorted(state.func_ir.blocks.items()):
            block.body = [
                checked for statement in block.body for checked in checker.check(statement, block)
            ]
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        state.typemap = state.calltypes = state.return_type = None
        return True


class _OperationChecker:
    """Checks the statements of one function, in static single assignment form with known types."""

    def __init__(self, state: Any) -> None:
        self._types = state.typemap
        self._return_type = state.return_type
        self._allocates = state.flags.nrt
        self._arguments_are_exact = state.metadata["arguments_are_exact"]
        self._definitions = build_definitions(state.func_ir.blocks)

    def check(self, statement: Any, block: Any) -> list[Any]:
        """Return the statements to compile in place of `statement`, or raise if it is unlisted."""
        if isinstance(statement, ir.Assign):
            return self._check_assignment(statement, block)
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):
            index = statement.index if isinstance(statement, ir.SetItem) else statement.index_var
            operands = [statement.target, index, statement.value]
            self._find_replacement(statement, operator.setitem, operands)
        elif isinstance(statement, ir.Print):
            raise _create_error(statement, "it prints")
        elif not isinstance(statement, ir.Terminator):  # a branch, a return or a raise
            raise _create_error(statement, "this statement is not compiled")
        return [statement]

    def _check_assignment(self, statement: Any, block: Any) -> list[Any]:
        value, target_type = statement.value, self._types[statement.target.name]
        if isinstance(value, ir.Var):
            self._check_conversions(statement, [value], target_type)
        elif isinstance(value, ir.Const | ir.Global | ir.FreeVar):
            self._check_constant(statement, value.value)
        elif isinstance(value, ir.Arg):
            argument_type = self._types[f"arg.{value.name}"]
            if isinstance(argument_type, types.Omitted):
                self._check_constant(statement, argument_type.value)
        elif not isinstance(value, ir.Expr):
            raise _create_error(statement, "this statement is not compiled")
        elif value.op in ("phi", "cast"):
            self._check_conversions(statement, _list_read_variables(statement), target_type)
            if value.op == "cast":  # of the value to return
                self._check_conversions(statement, [statement.target], self._return_type)
        elif value.op == "build_list":
            self._check_conversions(statement, value.items, target_type.dtype)
        elif value.op == "getattr":
            self._check_attribute(statement)
        elif value.op not in _STRUCTURAL_EXPRESSIONS and not self._is_checked_call(value):
            function, operands = self._resolve_operation(value)
            if replacement := self._find_replacement(statement, function, operands):
                return self._substitute(statement, block, function, replacement, operands)
        return [statement]

    def _check_conversions(self, statement: Any, variables: list[Any], target_type: Any) -> None:
        for variable in variables:
            source_type = self._types[variable.name]
            if not _is_safe_conversion(source_type, target_type):
                kinds = _describe_kinds([_get_type_kind(source_type), _get_type_kind(target_type)])
                raise _create_error(statement, f"one value can be both {kinds}")

    def _check_constant(self, statement: Any, value: object) -> None:
        if isinstance(value, tuple):
            for item in value:
                self._check_constant(statement, item)
        elif isinstance(value, int) and abs(value) >= MAX_EXACT_INTEGER:
            raise _create_error(statement, "an integer of 2**53 or more is not compiled")

    def _check_attribute(self, statement: Any) -> None:
        owner_type, name = self._types[statement.value.value.name], statement.value.attr
        if isinstance(owner_type, types.Array) and name in ARRAY_ATTRIBUTES:
            return
        attribute_type = self._types[statement.target.name]
        if isinstance(owner_type, types.Module) and attribute_type == types.float64:
            return
        if not isinstance(attribute_type, types.Callable):  # a function is checked at its call
            raise _create_error(statement, f"the attribute {name} is not compiled")

    def _is_checked_call(self, expression: Any) -> bool:
        """Return whether it calls a helper, which this pipeline compiles too, or makes an error."""
        if expression.op != "call":
            return False
        function_type = self._types[expression.func.name]
        if isinstance(function_type, types.Dispatcher):
            return bool(function_type.dispatcher.targetoptions.get("boundscheck"))
        return isinstance(function_type, types.ExceptionClass)

    def _resolve_operation(self, expression: Any) -> tuple[Any, list[Any]]:
        """Return the key of `expression` in the table of operations, and its operands."""
        match expression.op:
            case "binop":
                return expression.fn, [expression.lhs, expression.rhs]
            case "inplace_binop":
                target_type = self._types[expression.lhs.name]
                if not isinstance(target_type, types.Array | types.List):
                    return expression.immutable_fn, [expression.lhs, expression.rhs]
                if not target_type.mutable:
                    return "a change to a global array", []
                return expression.fn, [expression.lhs, expression.rhs]
            case "unary":
                return expression.fn, [expression.value]
            case "getitem":
                return operator.getitem, [expression.value, expression.index]
            case "static_getitem":
                return operator.getitem, [expression.value, expression.index_var]
            case "getiter" | "exhaust_iter":
                return iter, [expression.value]
            case "call" if not (expression.kws or expression.vararg):
                return self._resolve_call(expression)
            case "call":
                return "a call with keywords or *", []
        return expression.op.replace("build_", "a "), []

    def _resolve_call(self, call: Any) -> tuple[Any, list[Any]]:
        callee = self._get_definition(call.func)
        if isinstance(callee, ir.Global | ir.FreeVar):
            return callee.value, list(call.args)
        if isinstance(callee, ir.Expr) and callee.op == "getattr":
            owner_type = self._types[callee.value.name]
            if isinstance(owner_type, types.Module):
                return getattr(owner_type.pymod, callee.attr), list(call.args)
            return callee.attr, [callee.value, *call.args]
        return "this call", []

    def _get_definition(self, variable: Any) -> Any:
        """Return the expression that `variable` was assigned, or None if there are several."""
        definitions = self._definitions.get(variable.name, [])
        if len(definitions) != 1:
            return None
        (definition,) = definitions
        return self._get_definition(definition) if isinstance(definition, ir.Var) else definition

    def _find_replacement(
        self, statement: Any, function: Any, operands: list[Any]
    ) -> Replacement | None:
        kinds = [self._get_kind(operand) for operand in operands]
        operation = find_operation(function, kinds)
        if operation is None:
            of_kinds = f" of {_describe_kinds(kinds)}" if kinds else ""
            raise _create_error(statement, f"{_get_name(function)}{of_kinds} is not compiled")
        return operation.replacement

    def _get_kind(self, variable: Any) -> Kind:
        if variable is None:  # the constant index with which a tuple is unpacked
            return Kind.INT
        kind = _get_type_kind(self._types[variable.name])
        if kind is Kind.FLOAT and not self._is_always_float(variable, ()):
            return Kind.NUMBER
        return kind

    def _is_always_float(self, variable: Any, ancestors: tuple[str, ...]) -> bool:
        """Return whether `variable` is certain to hold a float in Python too.

        `ancestors` are the variables whose answers depend on this one, as they do in a loop.
        """
        if _get_type_kind(self._types[variable.name]) is not Kind.FLOAT:
            return False
        if variable.name in ancestors:
            return True
        ancestors = (*ancestors, variable.name)
        definition = self._get_definition(variable)
        if isinstance(definition, ir.Arg):
            return bool(self._arguments_are_exact)
        if isinstance(definition, ir.Const | ir.Global | ir.FreeVar):
            return isinstance(definition.value, float)
        if not isinstance(definition, ir.Expr):
            return False
        if definition.op == "phi":
            return all(
                self._is_always_float(variable, ancestors) for variable in definition.list_vars()
            )
        if definition.op == "getattr":
            return True
        function, operands = self._resolve_operation(definition)
        if function in _ALWAYS_RETURN_FLOAT:
            return True
        if function in _ARITHMETIC:
            return any(self._is_always_float(operand, ancestors) for operand in operands)
        # An element or a reduction of an array has the array's dtype.
        reads_array = bool(operands) and isinstance(self._types[operands[0].name], types.Array)
        return reads_array and not self._is_checked_call(definition)

    def _substitute(
        self,
        statement: Any,
        block: Any,
        function: Any,
        replacement: Replacement,
        operands: list[Any],
    ) -> list[Any]:
        """Return statements that call `replacement`, and raise where its result is not Python's."""
        reason = f"{_get_name(function)} has operands for which only Python gives the right result"
        message = str(_create_error(statement, reason))
        compiled_replacement = _get_replacement_dispatcher(replacement, self._allocates)

        def apply_or_raise(*arguments: Any) -> Any:
            result, is_exact = compiled_replacement(*arguments)
            if not is_exact:
                raise ArithmeticError(message)
            return result

        location = statement.loc
        callee = block.scope.make_temp(location)
        dispatcher = create_inline_dispatcher(apply_or_raise, self._allocates)
        definition = ir.Global("apply_or_raise", dispatcher, location)
        call = ir.Expr.call(callee, operands, (), location)
        statements = [
            ir.Assign(definition, callee, location),
            ir.Assign(call, statement.target, location),
        ]
        if function == "append":  # Numba infers the type of a list from this very call
            statements.append(statement)
        return statements


def create_inline_dispatcher(function: Callable[..., Any], allocates: bool, **options: Any) -> Any:
    """Return a bounds-checked dispatcher for part of a user's rule, with more Numba `options`."""
    options |= JIT_OPTIONS | {"_nrt": allocates, "boundscheck": True}
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **options)(function)


@cache
def _get_replacement_dispatcher(replacement: Replacement, allocates: bool) -> Any:
    """Return one dispatcher for all uses of `replacement`, so that it is compiled only once."""
    return create_inline_dispatcher(replacement, allocates)


def _get_type_kind(numba_type: Any) -> Kind:
    if isinstance(numba_type, types.Omitted):
        numba_type = numba.typeof(numba_type.value)
    numba_type = types.unliteral(numba_type)
    if isinstance(numba_type, types.Array):
        return _ARRAY_KINDS.get((numba_type.dtype, numba_type.ndim), Kind.OTHER)
    if isinstance(numba_type, types.List):
        return _get_sequence_kind({_get_type_kind(numba_type.dtype)}, Kind.OTHER)
    if isinstance(numba_type, types.BaseTuple):
        return _get_sequence_kind(set(map(_get_type_kind, numba_type.types)), Kind.TUPLE)
    if isinstance(numba_type, types.SliceType):
        return Kind.SLICES
    if isinstance(numba_type, types.RangeType | types.IteratorType):
        return Kind.ITERATOR
    if isinstance(numba_type, types.UnicodeType):
        return Kind.TEXT
    if isinstance(numba_type, types.NoneType):
        return Kind.NONE
    return _SCALAR_KINDS.get(numba_type, Kind.OTHER)


def _get_sequence_kind(item_kinds: set[Kind], default: Kind) -> Kind:
    if item_kinds == {Kind.INT}:
        return Kind.INT_SEQUENCE
    if item_kinds == {Kind.FLOAT}:
        return Kind.NUMBER_SEQUENCE
    if item_kinds in ({Kind.SLICES}, {Kind.SLICES, Kind.INT}):
        return Kind.SLICES
    return default


def _is_safe_conversion(source_type: Any, target_type: Any) -> bool:
    """Return whether a value keeps its meaning in a variable to which Numba gave `target_type`."""
    if source_type == target_type:
        return True
    if isinstance(target_type, types.Optional):
        return source_type == types.none or _is_safe_conversion(source_type, target_type.type)
    if isinstance(source_type, types.BaseTuple) and isinstance(target_type, types.BaseTuple):
        return all(map(_is_safe_conversion, source_type.types, target_type.types))
    source_kind, target_kind = _get_type_kind(source_type), _get_type_kind(target_type)
    if source_kind is Kind.INT and target_kind is Kind.FLOAT:
        return True
    return source_kind is target_kind and source_kind is not Kind.OTHER


def _list_read_variables(statement: Any) -> list[Any]:
    if not isinstance(statement, ir.Assign):
        return list(statement.list_vars())
    if isinstance(statement.value, ir.Var):
        return [statement.value]
    return list(statement.value.list_vars()) if isinstance(statement.value, ir.Expr) else []


def _get_name(function: Any) -> str:
    if function in (operator.getitem, operator.setitem):
        return "indexing"
    return str(OPERATORS_TO_BUILTINS.get(function) or getattr(function, "__name__", function))


def _describe_kinds(kinds: list[Kind]) -> str:
    return " and ".join(str(kind.name).lower().replace("_", " ") for kind in kinds)


def _create_error(statement: Any, reason: str) -> UnsupportedCodeError:
    return UnsupportedCodeError(statement.loc.filename, statement.loc.line, reason)
