"""A user's rule: loading it, calling it from the loops, and locating its errors."""

import inspect
import math
import sys
import traceback
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from types import FunctionType
from typing import Any

from tdtui.agent.digests import compute_function_digest
from tdtui.agent.memory import TableSpec
from tdtui.agent.policy import select_action, select_fixed_policy_action
from tdtui.agent.rule import PREDICTION, Equation, Rule
from tdtui.agent.types import EXPLORED, GREEDY, UNAVAILABLE, Agent, Array, Transition
from tdtui.agent.user.imports import RulePackage, find_error_location, strip_package_names
from tdtui.agent.user.interface import Interface, find_update_function, inspect_interface
from tdtui.agent.user.signatures import describe_method
from tdtui.agent.user.sources import get_helper_filename, read_helpers, read_source
from tdtui.agent.user.table_usage import check_table_usage, wrap_returning_function
from tdtui.agent.user.watchdog import RuleTimeoutError, call_with_timeout
from tdtui.errors import InputError
from tdtui.text import to_single_line

MAX_LABEL_LENGTH = 40
MAX_SHORT_LABEL_LENGTH = 12
_EPSILON_EXPRESSION = (
    "compute_state_policy(agent.exploration, agent.visits, state, epsilon).epsilon"
)


class RuleError(InputError):
    """A user's rule has failed. `transition` is the step that it was given, if any."""

    transition: Transition | None = None


class InterpretedWarning(UserWarning):
    """A user's rule cannot be compiled."""


class UserRule(Rule):
    """A rule made from a user's file or function.

    A file's code is executed when it is first needed, and only if the rule `is_allowed`.
    The code is `text` and `helpers`, which holds the source of the modules that the file imports
    from its directory, by relative path. Copies of the rule use these, and never read the files.
    """

    equation = Equation("your own", "your own", "")
    reads_next_values = False
    is_user_defined = True

    def __init__(
        self,
        name: str,
        interface: Interface,
        text: str,
        path: Path | None,
        helpers: Mapping[str, str] | None = None,
        *,
        allowed: bool = True,
    ) -> None:
        self.name = name
        self.interface = interface
        self.text = text
        self.path = path
        self.helpers = dict(helpers or {})
        self.is_allowed = allowed
        self.label = to_single_line(interface.label)[:MAX_LABEL_LENGTH]
        self.short_label = to_single_line(Path(name).stem)[:MAX_SHORT_LABEL_LENGTH]
        self.settings = interface.settings
        self.parameter_names = tuple(interface.resolve_arguments(interface.update).values())
        if "v" in self.parameter_names:
            self.family = PREDICTION
            self.counterpart_name = "td"
        table = TableSpec(shape=("states",)) if self.learns_state_values else TableSpec()
        self.memory = dict.fromkeys(interface.tables, table)  # type: ignore[misc]
        self.is_on_policy = self.needs_next_action or "epsilon" in self.parameter_names

    @classmethod
    def from_file(cls, name: str, path: Path | None = None) -> "UserRule":
        """Execute a rule file, and return its rule. `name` is the path as the user typed it."""
        path = path or Path(name).expanduser().absolute()
        text = read_source(name, path)
        helpers = read_helpers(name, path, text)
        package = RulePackage(name, path, helpers)
        namespace = _execute_module(package, text, name)
        label = (inspect.cleandoc(str(namespace.get("__doc__") or "")) or name).splitlines()[0]
        rule = cls(name, inspect_interface(namespace, label, name), text, path, helpers)
        rule._package = package
        rule.namespace = namespace
        check_table_usage(rule.update, rule.update_source, rule.interface, name)
        return rule

    @classmethod
    def from_function(cls, update: Callable[..., Any]) -> "UserRule":
        """Return the rule of the function `update`. `TABLES` and `choose` may be its attributes."""
        if inspect.ismethod(update) and isinstance(update.__func__, FunctionType):
            raise InputError(describe_method(update.__func__, f"{update.__name__}()"))
        if not inspect.isfunction(update):
            raise InputError(f"algo takes a name, a .py file or a plain function, not {update!r}")
        name = f"{update.__name__}()"
        namespace = {**vars(update), "update": update}
        label = (inspect.getdoc(update) or update.__name__).splitlines()[0]
        rule = cls(name, inspect_interface(namespace, label, name), "", None)
        rule.namespace = namespace
        check_table_usage(rule.update, rule.update_source, rule.interface, name)
        return rule

    def copy_with_fresh_globals(self) -> "UserRule":
        """Return a copy that executes its file again. A function's rule is returned unchanged."""
        if not self.text:
            return self
        return UserRule(
            self.name, self.interface, self.text, self.path, self.helpers, allowed=self.is_allowed
        )

    def copy_without_defaults(self, names: Collection[str]) -> "UserRule":
        """Return a copy that treats the parameters `names` of `update` as having no default."""
        interface = replace(
            self.interface,
            update=tuple(dict.fromkeys([*self.interface.update, *names])),
            defaults=tuple(item for item in self.interface.defaults if item[0] not in names),
        )
        copy = UserRule(self.name, interface, self.text, self.path, self.helpers)
        if not self.text:
            copy.namespace = self.namespace
        return copy

    @property
    def sources(self) -> dict[str, str]:
        """The text of the rule and then of each helper, by the filename that messages use."""
        return {self.name: self.text} | {
            get_helper_filename(self.name, relative_path): text
            for relative_path, text in self.helpers.items()
        }

    @property
    def update_source(self) -> str:
        """The text of the file that defines `update`, or "" if it was given as a function."""
        return self.sources.get(self.update.__code__.co_filename, "")

    def matches_file(self) -> bool:
        """Return whether the rule's file and its helpers' files still have this rule's text."""
        if self.path is None:
            return False
        with suppress(InputError):
            text = read_source(self.name, self.path)
            return text == self.text and read_helpers(self.name, self.path, text) == self.helpers
        return False

    def __getstate__(self) -> dict[str, Any]:
        cached_names = {
            "update",
            "functions",
            "update_adapter",
            "action_selector",
            "checked_update_adapter",
            "checked_action_selector",
        }
        if self.text:
            cached_names |= {"namespace", "_package"}
        return {key: value for key, value in vars(self).items() if key not in cached_names}

    def __deepcopy__(self, _: object) -> "UserRule":
        return self

    @cached_property
    def namespace(self) -> dict[str, Any]:
        """The globals of the rule's module, which the first access executes."""
        if not self.is_allowed:
            raise RuleError(
                f"{self.name} has not been allowed to run. Choose it under A to do that."
            )
        # The rule's modules stay in sys.modules for as long as this attribute refers to them.
        self._package: RulePackage = RulePackage(self.name, self.path, self.helpers)
        return _execute_module(self._package, self.text, self.name)

    @cached_property
    def update(self) -> Any:  # type: ignore[override]
        """The user's update function, under whatever name."""
        return find_update_function(self.namespace, self.name)

    @cached_property
    def functions(self) -> dict[str, FunctionType]:
        """The functions that the loops call: "update", which works in place, and any "choose"."""
        update = wrap_returning_function(self.update, self.update_source, self.interface)
        if self.interface.choose is None:
            return {"update": update}
        return {"update": update, "choose": self.namespace["choose"]}

    def call(self, name: str, step: Transition | None, /, **arguments: Any) -> Any:
        """Call the function `name` with a timeout. Any failure is a `RuleError` with `step`."""
        function = self.functions[name]

        def convert_error(error: BaseException) -> RuleError:
            rule_error = _to_rule_error(error, self.name, function.__code__.co_filename)
            rule_error.transition = step
            return rule_error

        return call_with_timeout(function, arguments, convert_error)

    def compute_digest(self) -> str:
        """Return a digest of the rule's functions, and of the globals that they read."""
        return "".join(map(compute_function_digest, self.functions.values()))

    def disable_compilation(self, reason: str) -> None:
        """Interpret this rule from now on, and warn with `reason`."""
        reason = reason.removeprefix(f"{Path(self.name).name}, ")
        self.interpreted_reason = f"{self.name} runs interpreted, which is slower ({reason})."
        warnings.warn(self.interpreted_reason, InterpretedWarning, stacklevel=1)

    # An adapter passes a user's function the arguments that it names. Numba compiles the plain
    # adapters. The interpreter uses the checked ones, which add the timeout and locate errors.

    @cached_property
    def update_adapter(self) -> Callable[[Agent, Array, Transition], Any]:
        # The loops may keep indices unsigned, and adding 0 makes them ordinary integers.
        indices = {name: f"step.{name} + 0" for name in ("state", "action", "next_state")}
        arguments = self._format_arguments(self.interface.update, indices)
        return self._create_update_adapter(f"update({arguments})", update=self.functions["update"])

    @cached_property
    def checked_update_adapter(self) -> Callable[[Agent, Array, Transition], Any]:
        arguments = self._format_arguments(self.interface.update, {})
        return self._create_update_adapter(f"call('update', step, {arguments})", call=self.call)

    def _create_update_adapter(self, call: str, /, **names: Any) -> Callable[..., Any]:
        """Return a function that evaluates the source `call`, then checks the visited entry."""
        entry = "q[step.state, 0]" if self.learns_state_values else "q[step.state, step.action]"
        source = f"agent, q, step: ({call}, require_finite({entry}))"
        return self._compile_lambda(source, require_finite=require_finite, **names)

    @cached_property
    def action_selector(self) -> Callable[..., tuple[int, int]]:
        if self.interface.choose is None:
            return select_fixed_policy_action if self.learns_state_values else select_action
        return self._create_choose_adapter(
            f"choose({self._format_choose_arguments()})", choose=self.functions["choose"]
        )

    @cached_property
    def checked_action_selector(self) -> Callable[..., tuple[int, int]]:
        if self.interface.choose is None:
            return self.action_selector
        arguments = self._format_choose_arguments()
        return self._create_choose_adapter(
            f"validate_choice(call('choose', None, {arguments}), q, state)",
            call=self.call,
            validate_choice=self._validate_choice,
        )

    def _create_choose_adapter(self, call: str, /, **names: Any) -> Callable[..., Any]:
        """Return a function that evaluates the source `call`, and classifies the action."""
        source = f"agent, q, state, epsilon: classify_choice(q, state, {call})"
        return self._compile_lambda(source, classify_choice=classify_choice, **names)

    def validate_action(self, action: Any, action_count: int) -> int:
        """Return `action`, the result of `choose`, as an int. Raise RuleError if it is invalid."""
        if not isinstance(action, Integral) or not 0 <= int(action) < action_count:
            raise RuleError(
                f"{self.name}: choose must return an action from 0 to {action_count - 1}, "
                f"not {action!r}"
            )
        return int(action)

    def _validate_choice(self, result: Any, q: Array, state: int) -> int:
        """Return `validate_action` of `result`. Raise RuleError if it is unavailable in `state`."""
        action = self.validate_action(result, q.shape[1])
        if q[state, action] == UNAVAILABLE:
            raise RuleError(
                f"{self.name}: choose returned action {action}, which is unavailable in the state "
                f"with index {state}. Return an action for which q[state, action] is not -inf."
            )
        return action

    def _format_choose_arguments(self) -> str:
        overrides = {"state": "state", "epsilon": _EPSILON_EXPRESSION}
        return self._format_arguments(self.interface.choose or (), overrides)

    def _format_arguments(self, names: tuple[str, ...], overrides: dict[str, str]) -> str:
        """Return the source of the keyword arguments `names`. `overrides` replace expressions."""
        expressions = self.argument_expressions | overrides
        if self.learns_state_values:
            expressions["visits"] = "agent.visits[:, 0]"
        arguments = self.interface.resolve_arguments(names)
        return ", ".join(f"{name}={expressions[argument]}" for name, argument in arguments.items())

    @property
    def is_one_step(self) -> bool:
        return not (self.memory or self.learns_state_values) and self.interface.choose is None


def require_finite(value: float) -> None:
    """Raise at once, because a later step could overwrite `value` before the table is checked."""
    if not math.isfinite(value):
        raise FloatingPointError


def classify_choice(q: Array, state: int, result: Any) -> tuple[int, int]:
    """Return the `result` of `choose` as an action index, and `GREEDY` or `EXPLORED`."""
    action = int(result)
    if not 0 <= action < q.shape[1] or isinstance(result, (float, bool)):
        raise IndexError("choose does not return an int that is an action")
    if q[state, action] == UNAVAILABLE:
        raise IndexError("choose returns an unavailable action")
    return action, GREEDY if q[state, action] == max(q[state]) else EXPLORED


def _execute_module(package: RulePackage, text: str, name: str) -> dict[str, Any]:
    """Execute `text`, the source of the rule `name`, in `package`, and return its globals."""

    def convert_error(error: BaseException) -> RuleError:
        if isinstance(error, SyntaxError):
            filename, line = find_error_location(error) or (name, error.lineno or 1)
            return RuleError(f"{filename}, line {line}: {error.msg}")
        return _to_rule_error(error, name, name)

    with redirect_stdout(sys.stderr):
        return call_with_timeout(package.execute_rule, {"text": text}, convert_error)


def _to_rule_error(error: BaseException, rule_name: str, filename: str) -> RuleError:
    """Return a RuleError that describes `error`, at the innermost line of the user's code.

    `filename` is the file that defines the function that was called.
    """
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == filename]
    if file_and_line := find_error_location(error):  # in a rule file, or one of its helpers
        location = f"{file_and_line[0]}, line {file_and_line[1]}"
    elif lines:
        location = f"{rule_name}, line {lines[-1]}"
    else:
        location = rule_name
    if isinstance(error, RuleTimeoutError):
        return RuleError(f"{location}: stopped, as it does not seem to end")
    return RuleError(f"{location}: {type(error).__name__}: {strip_package_names(str(error))}")


def load_user_rule(algo: object) -> object:
    """Return the rule for `algo` if it is a function or a path to a .py file, or else `algo`.

    Loading a file executes it.
    """
    if isinstance(algo, Path | str) and str(algo).strip().lower().endswith(".py"):
        return UserRule.from_file(str(algo).strip())
    if callable(algo):
        return UserRule.from_function(algo)
    return algo
