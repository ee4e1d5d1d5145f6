"""Digests of loaded code and of the values that it reads, which are stable between processes."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np


def compute_digest(*parts: object) -> str:
    """Return the SHA-256 of the `repr` of `parts`, in hexadecimal."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def compute_code_digest(code: CodeType) -> str:
    """Return a digest of the instructions, names and constants of `code`."""
    constants = [
        compute_code_digest(constant) if isinstance(constant, CodeType) else constant
        for constant in code.co_consts
    ]
    return compute_digest(code.co_code, code.co_names, code.co_varnames, constants)


def compute_value_digest(value: object) -> str:
    """Return a digest of a constant, a module or a library function."""
    if isinstance(value, np.ndarray):
        return compute_digest(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
    if isinstance(value, tuple):
        return compute_digest(type(value), *map(compute_value_digest, value))
    if isinstance(value, ModuleType):
        return value.__name__
    if callable(value):  # its repr may contain its address
        attributes = (getattr(value, name, None) for name in ("__module__", "__name__", "_fields"))
        return compute_digest(type(value), *attributes)
    return compute_digest(type(value), value)


def compute_function_digest(function: FunctionType, callers: tuple[object, ...] = ()) -> str:
    """Return a digest of a user's function, its helpers, and the current values that they read.

    Compiled code treats all of these as constants, so it is valid only while the digest stays the
    same. `callers` are the functions whose digests are being computed, which ends a recursion.
    """
    if function in callers:
        return function.__qualname__
    digests = {}
    for name, value in get_nonlocal_values(function).items():
        if is_helper_function(value):
            digests[name] = compute_function_digest(value, (*callers, function))
        else:
            digests[name] = compute_value_digest(value)
    defaults = compute_value_digest(function.__defaults__)
    code = function.__code__
    return compute_digest(_compute_located_code_digest(code, code.co_filename), defaults, digests)


def get_nonlocal_values(function: FunctionType) -> dict[str, Any]:
    """Return the globals and closure variables that `function` may read, by name."""
    namespace = function.__globals__
    values = {name: namespace[name] for name in list_names(function.__code__) if name in namespace}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            values[name] = cell.cell_contents
    return values


def is_helper_function(value: object) -> bool:
    """Return whether `value` is a Python function that is compiled from its own code.

    Numba has its own implementations of NumPy's functions.
    """
    return inspect.isfunction(value) and str(value.__module__).partition(".")[0] != "numpy"


def list_names(code: CodeType) -> list[str]:
    """Return the global and attribute names that `code` and the code nested in it refer to."""
    return [name for nested in walk_code(code) for name in nested.co_names]


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code`, and the code of the functions and comprehensions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


@lru_cache(maxsize=256)
def _compute_located_code_digest(code: CodeType, filename: str) -> str:
    """Include the file name and line numbers, which compiled code reports in its errors."""
    return compute_digest(compute_code_digest(code), Path(filename).name, list(code.co_lines()))
