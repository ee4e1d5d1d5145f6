"""Compiling a user's rule where that keeps its meaning, and naming the line where it would not."""

import dis
import math
import re
import warnings
from collections.abc import Hashable
from functools import cache
from pathlib import Path
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from tdtui.agent.digests import (
    compute_digest,
    compute_function_digest,
    get_nonlocal_values,
    is_helper_function,
    walk_code,
)
from tdtui.agent.jit import Compilation, LinkedFunction
from tdtui.agent.user import operations, pipeline
from tdtui.agent.user.pipeline import HelperPipeline, RulePipeline, UnsupportedCodeError
from tdtui.agent.user.rule import UserRule

_CONSTANT_TYPES = (bool, int, float, str, type(None), np.bool_, np.int64, np.float64, np.ndarray)
# Numba does not cache a kernel that reads a larger global array.
MAX_CONSTANT_BYTES = 1_000_000
# Instructions that Numba translates into something other than what Python does.
_UNSUPPORTED_INSTRUCTIONS = {
    "DELETE_FAST": "del is not compiled",
    "LOAD_FAST_CHECK": "{name} may be read before it is assigned",
    "PUSH_EXC_INFO": "try and with are not compiled",
    "STORE_GLOBAL": "it assigns to the global {name}",
}


def compile_user_kernel(kernel: Any, examples: tuple[Any, ...]) -> Any:
    """Return `kernel` compiled for arguments like `examples`.

    If its rule cannot be compiled, switch the rule to the interpreter and return None.
    """
    rule: UserRule = kernel.rule
    if not rule.is_deterministic:
        rule.disable_compilation("it keeps state or draws numbers of its own")
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            return _compile(kernel, examples)
    except UnsupportedCodeError as error:
        reason = str(error)
    except Exception as error:
        filename = Path(rule.update.__code__.co_filename).name
        location = re.search(rf'{re.escape(filename)}(?:", line | \()(\d+)', str(error))
        reason = "Numba cannot compile it"
        if location:
            reason = f"{filename}, line {location[1]}: {reason}"
    rule.disable_compilation(reason)
    return None


def _compile(kernel: Any, examples: tuple[Any, ...]) -> Any:
    """Code that creates no arrays needs no reference counts, and is several times faster so."""
    compilations = []
    for allocates in (False, True):
        constants = tuple(
            _link_adapter(constant, kernel.rule, allocates)
            for constant in kernel.get_constant_arguments()
        )
        compilations.append(
            Compilation(kernel.function, constants, kernel.action_count, examples, kernel.features)
        )
    first, second = sorted(compilations, key=lambda compilation: compilation.is_cache_miss)
    try:
        return first.compile()
    except UnsupportedCodeError:
        raise
    except Exception:
        return second.compile()


def _link_adapter(constant: Any, rule: UserRule, allocates: bool) -> Any:
    """Return a constant of the kernel, with compiled versions of the user's functions in it.

    The adapters `rule.update_adapter` and `rule.action_selector` call them as globals.
    """
    if not isinstance(constant, FunctionType):
        return constant
    linked = {}
    for name in ("update", "choose"):
        if name in rule.functions and constant.__globals__.get(name) is rule.functions[name]:
            function = rule.functions[name]
            dispatcher = _create_dispatcher(function, allocates, callers=())
            digest = compute_digest(compute_function_digest(function), allocates, _read_checker())
            linked[name] = LinkedFunction(dispatcher, digest)
    if not linked:
        return constant
    return FunctionType(constant.__code__, constant.__globals__ | linked)


@cache
def _read_checker() -> str:
    """Return the source that decides what is compiled, since a cached kernel depends on it."""
    paths = __file__, operations.__file__, pipeline.__file__
    return "".join(Path(path).read_text("utf-8") for path in paths)


def _create_dispatcher(
    function: FunctionType, allocates: bool, callers: tuple[FunctionType, ...]
) -> Any:
    """Return a checked Numba version of a user's function, and of the helpers that it calls."""
    values = get_nonlocal_values(function)
    linked: dict[str, Any] = {}
    for code in walk_code(function.__code__):
        _check_control_flow(code)
        for instruction in dis.get_instructions(code):
            name = instruction.argval
            reads_nonlocal = instruction.opname == "LOAD_GLOBAL" or (
                instruction.opname == "LOAD_DEREF" and name in function.__code__.co_freevars
            )
            if not reads_nonlocal or name not in values or name in linked:
                continue
            value = values[name]
            if name == "print":
                raise _create_error(code, instruction, "it prints")
            if is_helper_function(value):
                if value in (*callers, function):
                    raise _create_error(code, instruction, "recursion is not compiled")
                value = _create_dispatcher(value, allocates, (*callers, function))
            elif not _can_be_constant(value):
                raise _create_error(code, instruction, f"it uses {name}")
            linked[name] = value

    closure = tuple(CellType(linked.get(name)) for name in function.__code__.co_freevars)
    namespace = {"__name__": __name__} | linked
    copy = FunctionType(function.__code__, namespace, None, function.__defaults__, closure)
    pipeline_class = HelperPipeline if callers else RulePipeline
    return pipeline.create_inline_dispatcher(copy, allocates, pipeline_class=pipeline_class)


def _check_control_flow(code: CodeType) -> None:
    instructions = {instruction.offset: instruction for instruction in dis.get_instructions(code)}
    for instruction in instructions.values():
        argument = instruction.argval
        if reason := _UNSUPPORTED_INSTRUCTIONS.get(instruction.opname):
            raise _create_error(code, instruction, reason.format(name=argument))
        if isinstance(argument, CodeType) and argument.co_name != "<listcomp>":
            raise _create_error(
                code, instruction, "nested functions and generators are not compiled"
            )
        if "JUMP_BACKWARD" in instruction.opname:
            target = instructions[argument]
            while target.opname == "EXTENDED_ARG":
                target = instructions[target.offset + 2]
            if target.opname != "FOR_ITER":
                reason = "a while loop could not be stopped if it were compiled"
                raise _create_error(code, instruction, reason)


def _can_be_constant(value: object) -> bool:
    """Return whether compiled code may hold a copy of `value`, which its digest then describes."""
    if type(value) is tuple:
        return all(map(_can_be_constant, value))
    if type(value) in _CONSTANT_TYPES:
        return getattr(value, "nbytes", 0) <= MAX_CONSTANT_BYTES
    if value is math or value is np:
        return True
    return callable(value) and isinstance(value, Hashable) and value in operations.OPERATIONS


def _create_error(
    code: CodeType, instruction: dis.Instruction, reason: str
) -> UnsupportedCodeError:
    line = instruction.positions.lineno if instruction.positions else None
    return UnsupportedCodeError(code.co_filename, line or code.co_firstlineno, reason)
