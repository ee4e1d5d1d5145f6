"""Kernels: loops that start interpreted, and are compiled once that would save time."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from tdtui.agent.features import ALL_FEATURES, Feature
from tdtui.signals import defer_interrupts

if TYPE_CHECKING:
    from tdtui.agent.jit import Compilation

# Importing Numba and reading a cached kernel takes about this long.
NUMBA_LOAD_SECONDS = 0.4

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

functions_without_inlining: set[Callable[..., Any]] = set()
_compiled: dict["Kernel", "CompiledKernel"] = {}
_interpreted_seconds = 0.0  # spent in all interpreted kernels of this process


@dataclass
class CompiledKernel:
    """The machine code of a `Kernel`. Calling it calls that code."""

    dispatcher: Any
    rule_digest: str = ""  # the rule's `compute_digest()` when it was compiled
    verified_steps: int = 0  # steps of a user's rule on which it agreed with the interpreter

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)


class Kernel(NamedTuple):
    """A function that Numba can compile, and the constant arguments to specialise it for.

    If it has a rule, its first arguments are the rule's `rule_attributes`, `action_count` and
    `options`. Callers pass the remaining ones.
    """

    function: Callable[..., Any]
    action_count: int
    rule: Any = None
    rule_attributes: tuple[str, ...] = ()
    setting_types: tuple[type, ...] = ()  # the types of the rule's settings
    options: tuple[Any, ...] = ()
    features: frozenset[Feature] = ALL_FEATURES

    @property
    def compiled(self) -> CompiledKernel | None:
        """The compiled function, if it is ready and still means what the rule's code means."""
        global _interpreted_seconds
        compiled = _compiled.get(self)
        if compiled is None or self.rule is None:
            return compiled
        if self.rule.interpreted_reason:
            return None
        if compiled.rule_digest != self.rule.compute_digest():
            # A global that changes after every episode must not cause a compilation each time.
            _interpreted_seconds = 0.0
            _compiled.pop(self, None)
            return None
        return compiled

    def get_constant_arguments(self, *, checked: bool = False) -> tuple[Any, ...]:
        """Return the first arguments. With `checked`, prefer the rule's `checked_` attributes."""
        if not self.rule_attributes:
            return ()
        values = []
        for name in self.rule_attributes:
            checked_value = getattr(self.rule, f"checked_{name}", None) if checked else None
            values.append(checked_value or getattr(self.rule, name))
        return (*values, self.action_count, *self.options)

    @np.errstate(all="ignore")
    def interpret(self, *arguments: Any) -> Any:
        """Call the function as plain Python, with `arguments` after the constant ones."""
        global _interpreted_seconds
        start_time = time.perf_counter()
        result = self.function(*self.get_constant_arguments(checked=True), *arguments)
        _interpreted_seconds += time.perf_counter() - start_time
        return result


def disable_inlining(function: FunctionT) -> FunctionT:
    """Decorate a long helper with several callers, so that it is not compiled once for each."""
    functions_without_inlining.add(function)
    return function


def compile_kernels(examples: Mapping[Kernel, tuple[Any, ...]], processes: int = 1) -> bool:
    """Compile each kernel for arguments like its `examples`. Return False if Numba is disabled.

    A kernel that is not cached takes about a second, and up to `processes` compile at once. A
    user's rule that cannot be compiled gets an `interpreted_reason` instead.
    """
    built_in_kernels, user_kernels = [], []
    for kernel in examples:
        if kernel.compiled:
            continue
        if kernel.rule is None or not kernel.rule.is_user_defined:
            built_in_kernels.append(kernel)
        elif not kernel.rule.interpreted_reason:
            user_kernels.append(kernel)
    if not built_in_kernels and not user_kernels:
        return True

    with defer_interrupts():  # Ctrl+C would leave Numba half imported
        from tdtui.agent import jit

        if not jit.ENABLED:
            return False
        compilations = [
            _prepare_compilation(kernel, examples[kernel]) for kernel in built_in_kernels
        ]
        dispatchers = jit.compile_in_parallel(compilations, processes)
        for kernel, dispatcher in zip(built_in_kernels, dispatchers, strict=True):
            _compiled[kernel] = CompiledKernel(dispatcher)
        for kernel in user_kernels:
            _compile_user_kernel(kernel, examples[kernel])
    return True


def _prepare_compilation(kernel: Kernel, examples: tuple[Any, ...]) -> "Compilation":
    from tdtui.agent.jit import Compilation

    constants = kernel.get_constant_arguments()
    return Compilation(kernel.function, constants, kernel.action_count, examples, kernel.features)


def _compile_user_kernel(kernel: Kernel, examples: tuple[Any, ...]) -> None:
    from tdtui.agent.user.compiling import compile_user_kernel

    rule_digest = kernel.rule.compute_digest()
    if dispatcher := compile_user_kernel(kernel, examples):
        _compiled[kernel] = CompiledKernel(dispatcher, rule_digest)


def find_cold_cache_directory(examples: Mapping[Kernel, tuple[Any, ...]]) -> Path | None:
    """Return the directory of Numba's cache, if it lacks one of these built-in kernels.

    Return None if it has them all, if there is no writable cache, or if Numba is disabled.
    """
    from tdtui.agent.jit import ENABLED

    if not ENABLED:
        return None
    for kernel, arguments in examples.items():
        entry = _prepare_compilation(kernel, arguments).cache_entry
        if entry and not entry.is_valid():
            return entry.directory
    return None


def should_compile(elapsed_seconds: float, fraction_done: float) -> bool:
    """Return whether interpreted work would end sooner if it waited for Numba.

    Early episodes are the longest, so the estimate of the remaining time counts only after a while,
    and with a margin. Many short runs add up too.
    """
    remaining_seconds = elapsed_seconds * (1 - fraction_done) / max(fraction_done, 1e-9)
    is_long_run = (
        elapsed_seconds > NUMBA_LOAD_SECONDS / 3 and remaining_seconds > 5 * NUMBA_LOAD_SECONDS
    )
    return is_long_run or _interpreted_seconds > 3 * NUMBA_LOAD_SECONDS


def to_memoryviews(record: Any) -> Any:
    """Return the named tuple `record` with its arrays replaced by memoryviews.

    The interpreter indexes those faster, and gets Python's own numbers from them.
    """
    return record._make(item.data if isinstance(item, np.ndarray) else item for item in record)
