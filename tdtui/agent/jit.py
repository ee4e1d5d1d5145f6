"""Compiling the core's functions with Numba. Importing this module imports Numba."""

import builtins
import inspect
import math
import operator
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from itertools import pairwise
from multiprocessing import current_process, get_context
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core.registry import cpu_target

from tdtui.agent import backup, interleaving, intrinsics, policy
from tdtui.agent.digests import (
    compute_code_digest,
    compute_digest,
    compute_value_digest,
    list_names,
)
from tdtui.agent.features import ALL_FEATURES, Feature
from tdtui.agent.kernel import functions_without_inlining
from tdtui.agent.kernel_cache import CacheEntry, prune_cache

ENABLED = not numba.config.DISABLE_JIT
# Counting references to the arrays would make the same source 5× slower.
JIT_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
MAX_UNROLLED_ACTIONS = 9  # enough for every grid

_INTRINSICS_SOURCE = inspect.getsource(intrinsics)
# By digest, so that kernels with different features share the helpers that they have in common.
_dispatchers: dict[tuple[str, bool], Any] = {}


class LinkedFunction(NamedTuple):
    """A function that compiled code can call, and a digest of everything that it depends on."""

    dispatcher: Any
    digest: str


class Compilation:
    """A function to compile with `constants` as its first arguments.

    The remaining arguments get the types of `examples`. `action_count` is the length of the rows
    of Q, over which loops are unrolled. The code of any feature not in `features` is omitted.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        constants: tuple[Any, ...],
        action_count: int,
        examples: tuple[Any, ...],
        features: frozenset[Feature] = ALL_FEATURES,
    ) -> None:
        wrapper = _bind_constants(function, constants, len(examples))
        self._kernel, digest = _link_globals(wrapper, action_count, features, main=function)
        self.function = function
        self._signature = tuple(map(numba.typeof, examples))
        # Numba's cache notices no change to what a kernel calls, so the digest goes into its name.
        # That also gives each kernel its own files, which processes can write at the same time.
        key = compute_digest(digest, self._signature, JIT_OPTIONS, _describe_toolchain())
        self._kernel.__qualname__ = f"{function.__name__}_{key[:16]}"
        self.cache_entry: CacheEntry | None = None
        with suppress(RuntimeError, OSError):  # there is nowhere to keep a cache
            self._dispatcher = numba.njit(cache=True, nogil=True, **JIT_OPTIONS)(self._kernel)
            directory = Path(self._dispatcher.stats.cache_path)
            if directory.name != "__pycache__":  # outside the install, it is this user's alone
                directory.chmod(0o700)
            self.cache_entry = CacheEntry(directory, self._kernel.__qualname__)

    @property
    def is_cache_miss(self) -> bool:
        """Whether the cache lacks the kernel, and can take it."""
        return self.cache_entry is not None and not self.cache_entry.is_valid()

    def compile(self) -> Any:
        """Return the compiled kernel, from the cache if it is there."""
        if self.cache_entry:
            with suppress(OSError):  # for example, the disk is full
                return self._compile_with_cache(self.cache_entry)
        return numba.njit(self._signature, nogil=True, **JIT_OPTIONS)(self._kernel)

    def _compile_with_cache(self, entry: CacheEntry) -> Any:
        if self._dispatcher.signatures:
            return self._dispatcher
        if not entry.is_valid():
            entry.delete()
        self._dispatcher.compile(self._signature)
        self._dispatcher.disable_compile()
        if self._dispatcher.stats.cache_hits:
            entry.mark_used()
        else:
            entry.write_checksum()
            prune_cache(entry.directory)
        return self._dispatcher


def compile_in_parallel(compilations: list[Compilation], processes: int) -> list[Any]:
    """Return the compiled kernels, using up to `processes` processes for those not yet cached.

    Numba compiles under a global lock, so forks share the work and return it through the cache.
    """
    uncached = [compilation for compilation in compilations if compilation.is_cache_miss]
    can_fork = (
        sys.platform == "linux" and threading.active_count() == 1 and not current_process().daemon
    )
    process_count = min(processes, len(uncached)) if can_fork else 1
    if process_count > 1:
        cpu_target.target_context.refresh()  # Numba's start-up, done once for all the forks
        own_share, *other_shares = _split_evenly(uncached, process_count)
        forks = [
            get_context("fork").Process(target=_compile_sequentially, args=[share])
            for share in other_shares
        ]
        for fork in forks:
            fork.start()
        _compile_sequentially(own_share)
        for fork in forks:
            fork.join()
    return _compile_sequentially(compilations)


def _split_evenly(compilations: list[Compilation], share_count: int) -> list[list[Compilation]]:
    """Divide `compilations` so that those of one function, which share helpers, stay together."""
    functions = [compilation.function for compilation in compilations]
    ordered = sorted(compilations, key=lambda compilation: functions.index(compilation.function))
    bounds = [math.ceil(index * len(ordered) / share_count) for index in range(share_count + 1)]
    return [ordered[start:stop] for start, stop in pairwise(bounds)]


def _compile_sequentially(compilations: list[Compilation]) -> list[Any]:
    return [compilation.compile() for compilation in compilations]


@cache
def _describe_toolchain() -> tuple[object, ...]:
    """Return everything besides its own code for which Numba would compile a kernel again."""
    processor = cpu_target.target_context.codegen().magic_tuple()
    source = Path(__file__).stat()
    versions = sys.version_info[:2], numba.__version__, np.__version__
    return processor, versions, source.st_mtime_ns, source.st_size


def _bind_constants(
    function: Callable[..., Any], constants: tuple[Any, ...], argument_count: int
) -> Any:
    """Return a function of `argument_count` arguments that calls `function` after `constants`.

    It is generated from source, because Numba caches no closure over functions, and inlines no
    call with `*args`.
    """
    namespace = {f"constant_{index}": constant for index, constant in enumerate(constants)}
    arguments = ", ".join(f"argument_{index}" for index in range(argument_count))
    source = f"lambda {arguments}: function({', '.join([*namespace, arguments])})"
    return eval(compile(source, __file__, "eval"), {"function": function, **namespace})


def _link_globals(
    function: Any, action_count: int, features: frozenset[Feature], main: object = None
) -> tuple[FunctionType, str]:
    """Return a copy of `function` that calls compiled copies of its helpers, and their digest.

    The digest is of the code and the constants that are loaded, whatever their files say by now.
    """
    namespace, digests = {"__name__": __name__}, [compute_code_digest(function.__code__)]
    for name in list_names(function.__code__):
        if name not in function.__globals__ and name != "max":
            continue
        value = function.__globals__.get(name, builtins.max)
        if inspect.isfunction(value) or value is builtins.max:
            value = _link_helper(value, action_count, features, is_main=value is main)
        elif isinstance(value, Feature):
            value = value in features
        if isinstance(value, LinkedFunction):
            namespace[name] = value.dispatcher
            digests.append(value.digest)
        else:
            namespace[name] = value
            digests.append(compute_value_digest(value))
    copy = FunctionType(function.__code__, namespace, function.__name__, function.__defaults__)
    return copy, compute_digest(*digests, function.__defaults__)


@cache
def _link_helper(
    function: Any, action_count: int, features: frozenset[Feature], *, is_main: bool
) -> LinkedFunction:
    """Return the compiled version of one of the core's functions, or of `max`."""
    if function is builtins.max:
        return LinkedFunction(unrolled_max, compute_code_digest(_overload_max.__code__))
    if replacement := _find_replacement(function, action_count):
        digest = compute_digest(_INTRINSICS_SOURCE, function.__name__, action_count)
        return LinkedFunction(replacement, digest)
    if function in (backup.record_backup, backup.annotate_backup):
        function = _discard_record
    copy, digest = _link_globals(function, action_count, features)
    # Numba optimizes each function apart. The main one is merged first, or that would happen twice.
    is_inlined = function not in functions_without_inlining
    inlining: dict[str, Any] = {"inline": "always"} if is_main else {"forceinline": is_inlined}
    dispatcher = numba.njit(no_cpython_wrapper=True, **inlining, **JIT_OPTIONS)(copy)
    return LinkedFunction(_dispatchers.setdefault((digest, is_main), dispatcher), digest)


def _find_replacement(function: Any, action_count: int) -> Any:
    """Return what compiled code calls in place of `function`, or None to compile its source."""
    replacements: dict[Any, Any] = {
        policy.get_row: operator.getitem,
        policy.select: intrinsics.select,
        interleaving.get_run_view: intrinsics.get_run_view,
    }
    if action_count <= MAX_UNROLLED_ACTIONS:
        replacements[policy.get_row] = intrinsics.create_row_getter(action_count)
        replacements[policy.count_equal] = intrinsics.count_equal
        replacements[policy.find_equal] = intrinsics.find_equal
    return replacements.get(function)


def _discard_record(log: Any, fields: Any) -> None:
    """Replace the functions that record a step for display, which compiled code never does."""


def unrolled_max(*values: Any) -> Any:
    """Python's `max`. Compiled, it compares the first eight elements of an array without a loop."""
    return max(*values)


@numba.extending.overload(unrolled_max, jit_options={"forceinline": True, **JIT_OPTIONS})
def _overload_max(*values):  # type: ignore[no-untyped-def]
    """Numba's own `max` of an array stays a loop, even where its length turns out to be 4."""
    if not isinstance(values[0], numba.types.Array) or len(values) > 1 or values[0].ndim > 1:
        return lambda *values: max(*values)

    def max_of_array(*values):  # type: ignore[no-untyped-def]
        array = values[0]
        if not len(array):
            raise ValueError("max of nothing")
        best = array[0]
        for index in range(1, 8):
            if index < len(array):
                best = array[index] if array[index] > best else best
        for index in range(8, len(array)):
            best = array[index] if array[index] > best else best
        return best

    return max_of_array
