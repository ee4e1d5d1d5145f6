"""The interface of a user's rule: the parameters, tables and settings that its functions name."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from keyword import iskeyword
from numbers import Real
from types import FunctionType
from typing import Any

from tdtui.agent.setting_spec import Setting
from tdtui.agent.settings import RULE_SETTINGS, SETTINGS
from tdtui.agent.user.signatures import (
    describe_method,
    describe_unknown_parameters,
    format_location,
    resolve_parameters,
)
from tdtui.aliases import PARAMETER_ALIASES, SETTING_ALIASES, resolve_alias
from tdtui.errors import InputError

UPDATE_PARAMETERS = tuple(PARAMETER_ALIASES)
CHOOSE_PARAMETERS = ("q", "state", "epsilon", "visits", "random")
MAX_SETTING_MAGNITUDE = 1e12

_RESERVED_SETTING_NAMES = SETTINGS.keys() - RULE_SETTINGS.keys() - {"temperature"}
# Without a default, `lam` receives the setting `lambda_`, so that --lambda sets it.
_ALL_ALIASES = PARAMETER_ALIASES | {
    RULE_SETTINGS[key].attribute: aliases for key, aliases in SETTING_ALIASES.items()
}
_CONTROL_PARAMETERS = ("q", "next_action", "epsilon")


class NumberSetting(Setting):
    """A setting of a user's rule.

    If its default is an int, whole values stay ints, so that `range(n)` works. It also accepts
    fractions, so that a default of `c=2` can be changed to 1.5.
    """

    def validate(self, value: object) -> Any:
        number = Setting(self.key, 0.0, "", self.minimum, self.maximum).validate(value)
        if isinstance(self.default, int) and number.is_integer():
            return int(number)
        return number


@dataclass(frozen=True)
class Interface:
    """What the loop must pass to a rule. A saved lab stores it, to load the rule unexecuted.

    Parameters have the user's names, such as `s2`. The argument of each has a canonical name: one
    of `UPDATE_PARAMETERS`, such as `next_state`, or the name of a table or a setting.
    """

    label: str
    update: tuple[str, ...]  # the names of the parameters to pass to `update`
    choose: tuple[str, ...] | None  # likewise, or None if the rule has no `choose`
    tables: tuple[str, ...]
    defaults: tuple[tuple[str, float], ...]  # the name and default of each of its settings

    def is_valid(self) -> bool:
        """Return whether `inspect_interface` could have returned this, with plain identifiers."""
        declared_names = {*self.tables, *dict(self.defaults)}
        all_names = {*declared_names, *self.update, *(self.choose or ())}
        if any(iskeyword(name) or not name.isidentifier() for name in all_names):
            return False
        update_names = set(self.resolve_arguments(self.update).values()) - declared_names
        choose_names = set(self.resolve_arguments(self.choose or ()).values()) - declared_names
        if "v" in update_names and self.find_control_feature():
            return False
        return update_names <= set(UPDATE_PARAMETERS) and choose_names <= set(CHOOSE_PARAMETERS)

    def resolve_arguments(self, parameter_names: tuple[str, ...]) -> dict[str, str]:
        """Return the canonical name of the argument for each of `parameter_names`."""
        return {name: self._canonical_names[name] for name in parameter_names}

    @cached_property
    def _canonical_names(self) -> dict[str, str]:
        names = (*self.update, *(self.choose or ()))
        canonical_names = {name: resolve_alias(name, _ALL_ALIASES) or name for name in names}
        return canonical_names | {name: name for name in (*self.tables, *dict(self.defaults))}

    def find_parameter(self, *argument_names: str) -> str | None:
        """Return the parameter of `update` that receives one of `argument_names`, or None."""
        for name, argument in self.resolve_arguments(self.update).items():
            if argument in argument_names:
                return name
        return None

    def find_control_feature(self) -> str | None:
        """Return the name of a parameter or function that only a rule that learns Q can have."""
        if name := self.find_parameter(*_CONTROL_PARAMETERS):
            return name
        return None if self.choose is None else "choose"

    @property
    def settings(self) -> tuple[Setting, ...]:
        """The rule's own settings."""
        limits = -MAX_SETTING_MAGNITUDE, MAX_SETTING_MAGNITUDE
        return tuple(
            NumberSetting(_to_setting_key(name), default, "a setting of your rule", *limits)
            for name, default in self.defaults
        )


def _to_setting_key(parameter_name: str) -> str:
    """The parameter `lambda_` is the setting `lambda`, as it is for the built-in rules."""
    stem = parameter_name.removesuffix("_")
    return stem if iskeyword(stem) else parameter_name


def find_update_function(namespace: Mapping[str, Any], filename: str) -> FunctionType:
    """Return the function in a rule's `namespace` that updates the table.

    That is `update`, or the only public function, or the only one that takes a state and a reward.
    Raise InputError, naming `filename`, if there is none.
    """
    if isinstance(namespace.get("update"), FunctionType):
        update: FunctionType = namespace["update"]
        return update
    functions = _list_public_functions(namespace, namespace)
    candidates = list(filter(_takes_transition, functions))
    if not candidates:
        _reject_update_methods(namespace, filename, is_any_method_likely=not functions)
        candidates = functions
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise InputError(
            f"{filename} has no function named update, and no other public function. "
            "`tdtui new mine.py` writes one."
        )
    names = [function.__name__ for function in candidates]
    raise InputError(
        f"{filename} has no function named update, and several that could be the rule: "
        f"{', '.join(names)}. Choose one with a last line such as `update = {names[0]}`."
    )


def _list_public_functions(
    members: Mapping[str, Any], namespace: Mapping[str, Any]
) -> list[FunctionType]:
    """Return the public functions among `members` that the module `namespace` itself defines."""
    functions = (
        value
        for name, value in members.items()
        if isinstance(value, FunctionType) and not name.startswith("_") and name != "choose"
        if inspect.unwrap(value).__globals__ is namespace
    )
    return list(dict.fromkeys(functions))


def _takes_transition(function: FunctionType) -> bool:
    arguments = resolve_parameters(inspect.signature(function).parameters, UPDATE_PARAMETERS)
    return {"state", "reward"} <= set(arguments.values())


def _reject_update_methods(
    namespace: Mapping[str, Any], filename: str, *, is_any_method_likely: bool
) -> None:
    """Raise InputError if a class in `namespace` has a method that looks like the update."""
    methods = [
        method
        for value in namespace.values()
        if inspect.isclass(value)
        for method in _list_public_functions(vars(value), namespace)
    ]
    candidates = list(filter(_takes_transition, methods))
    if is_any_method_likely:
        candidates += sorted(methods, key=lambda method: -method.__code__.co_argcount)
    if candidates:
        raise InputError(describe_method(candidates[0], filename))


def inspect_interface(namespace: Mapping[str, Any], label: str, filename: str) -> Interface:
    """Return the interface of the update function, `choose` and `TABLES` in a rule's `namespace`.

    Raise InputError, naming `filename`, if the loop could not call them.
    """
    function = find_update_function(namespace, filename)
    tables = _validate_tables(namespace.get("TABLES", ()), filename)
    update, defaults = _inspect_parameters(function, UPDATE_PARAMETERS, tables, filename)
    choose = None
    if inspect.isfunction(namespace.get("choose")):
        choose, choose_defaults = _inspect_parameters(
            namespace["choose"], CHOOSE_PARAMETERS, tables, filename
        )
        for name, default in choose_defaults.items():
            defaults.setdefault(name, default)

    interface = Interface(label, update, choose, tables, tuple(defaults.items()))
    if interface.find_parameter("v") and (feature := interface.find_control_feature()):
        raise InputError(
            f"{filename}: a rule that names v evaluates a given policy, so it has no {feature}"
        )
    return interface


def _validate_tables(tables: object, filename: str) -> tuple[str, ...]:
    """Return the distinct names in a rule's `TABLES`."""

    def is_new_name(name: object) -> bool:
        return str(name).isidentifier() and name not in UPDATE_PARAMETERS

    if not isinstance(tables, list | tuple) or not all(map(is_new_name, tables)):
        raise InputError(
            f'{filename}: TABLES must be a list of new names, such as ["trace"], not {tables!r:.80}'
        )
    return tuple(dict.fromkeys(tables))


def _inspect_parameters(
    function: FunctionType, argument_names: tuple[str, ...], tables: tuple[str, ...], filename: str
) -> tuple[tuple[str, ...], dict[str, float]]:
    """Return the names of the parameters to pass, and the defaults of those that are settings.

    A parameter without a default may have any alias of `argument_names`. One with a default needs
    the canonical name, or else it is a setting if that default is a number, or is not passed.
    """
    location = format_location(function, filename)
    parameters = inspect.signature(function).parameters
    if next(iter(parameters), None) == "self":
        raise InputError(describe_method(function, filename))
    defaults = {}
    argument_parameters = []
    setting_parameters = []  # those without a default
    for name, parameter in parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise InputError(f"{location}: {name} must be a plain parameter, without * or /")
        if name in tables:
            continue
        if name in argument_names:
            argument_parameters.append(name)
        elif isinstance(parameter.default, Real) and not isinstance(parameter.default, bool):
            defaults[name] = _validate_default(name, parameter.default, location)
        elif parameter.default is parameter.empty:
            if key := resolve_alias(name, SETTING_ALIASES):
                defaults[RULE_SETTINGS[key].attribute] = RULE_SETTINGS[key].default
                setting_parameters.append(name)
            else:
                argument_parameters.append(name)

    arguments = resolve_parameters(argument_parameters, argument_names)
    if unknown_names := [name for name in argument_parameters if name not in arguments]:
        unused_names = [name for name in argument_names if name not in arguments.values()]
        message = describe_unknown_parameters(function, unknown_names, unused_names, tables)
        raise InputError(f"{location}: {message}")
    passed_names = {*arguments, *tables, *defaults, *setting_parameters}
    return tuple(name for name in parameters if name in passed_names), defaults


def _validate_default(name: str, default: Any, location: str) -> float:
    """Return the `default` of the setting `name` as a Python int or float."""
    if name in _RESERVED_SETTING_NAMES:
        raise InputError(f"{location}: {name} is a setting of every run, so choose another name")
    if not abs(default) <= MAX_SETTING_MAGNITUDE:
        raise InputError(
            f"{location}: {name} must be from {-MAX_SETTING_MAGNITUDE:g} to "
            f"{MAX_SETTING_MAGNITUDE:g}, not {default!r}"
        )
    return default if isinstance(default, int) else float(default)
