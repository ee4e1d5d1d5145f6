"""Matching a user's parameter names to arguments, and describing how to fix those that fail."""

import dis
import inspect
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import pairwise, product
from types import FunctionType

from tdtui.aliases import PARAMETER_ALIASES, SETTING_ALIASES, normalize_name, resolve_alias

RECORDER_HINT = (
    "To audit the program unchanged, wrap its Gymnasium environment instead:\n"
    '    env = tdtui.gym.RecordUpdates(env, q={table}, path="trace.csv")\n'
    "and then run `tdtui audit trace.csv`."
)
MIN_SIMILARITY = 0.6

# Beside `prev_state`, a parameter named `state` is the next state.
_PREVIOUS_STEP_PREFIXES = ("old", "prev", "last")
# Names that are too ambiguous to accept, but which make an argument a likely match.
_AMBIGUOUS_ALIASES = {
    "q": ("table", "values"),
    "state": ("s0", "s1", "st", "cur", "current", "pos"),
    "action": ("a0", "a1", "move"),
    "next_state": ("s1", "next", "nxt", "successor"),
    "next_action": ("a1",),
    "terminated": ("d", "end", "finished", "game_over"),
    "alpha": ("a", "eta", "rate"),
    "gamma": ("g", "y"),
}
# Values that are no arguments, by the expression that gives them in a rule.
_DERIVED_VALUES = {
    "q.shape[1]": ("n_actions", "num_actions", "action_size", "action_count", "nA"),
    "range(q.shape[1])": ("actions", "possible_actions", "all_actions"),
    "q.shape[0]": ("n_states", "num_states", "state_size", "state_count"),
}
_TRACE_NAMES = {"trace": ("e", "z", "trace", "traces", "eligibility", "eligibility_trace")}


def format_location(function: FunctionType, filename: str) -> str:
    """Return `filename` and the line on which `function` starts, for an error message."""
    return f"{filename}, line {function.__code__.co_firstlineno}"


def resolve_parameters(names: Iterable[str], argument_names: Sequence[str]) -> dict[str, str]:
    """Return the one of `argument_names` that each of `names` is an alias of.

    A name is left out if it is unknown, or if another name already has its argument.
    """
    arguments: dict[str, str] = {}
    for name in sorted(names, key=lambda name: not name.startswith(_PREVIOUS_STEP_PREFIXES)):
        argument = resolve_alias(name, PARAMETER_ALIASES)
        if argument and argument in argument_names and argument not in arguments.values():
            arguments[name] = argument
    return arguments


def describe_unknown_parameters(
    function: FunctionType,
    unknown_names: Sequence[str],
    unused_arguments: Sequence[str],
    tables: Sequence[str],
) -> str:
    """Return a message with a fix for each of `unknown_names`, and a signature with those fixes.

    `unused_arguments` are the canonical names that no parameter of `function` resolves to, and
    `tables` is the rule's `TABLES`.
    """
    parameters = inspect.signature(function).parameters
    known_names = [name for name in parameters if name not in unknown_names]
    matches = _find_likely_matches(unknown_names, unused_arguments)
    new_tables = [name for name in unknown_names if resolve_alias(name, _TRACE_NAMES)]
    table_name = _find_table_name(known_names)

    lines = [f"{function.__name__} has unknown parameters: {', '.join(unknown_names)}"]
    assignments = []
    unmatched_names = []
    width = max(map(len, unknown_names))
    for name in unknown_names:
        if name in new_tables:
            fix = "is probably a table of its own"
        elif value := matches.get(name) or _find_derived_value(name, table_name):
            fix = f"is probably {value}"
            assignments.append(f"    {name} = {value}")
        else:
            fix = "has no likely match: remove it, or give it a default"
            unmatched_names.append(name)
        lines.append(f"  {name:<{width}}  {fix}")
    remaining_arguments = [
        name for name in unused_arguments if name not in ("v", *matches.values())
    ]
    if unmatched_names and remaining_arguments:
        lines.append(f"Other available parameters: {', '.join(remaining_arguments)}.")

    retained_names = {*known_names, *matches, *new_tables}
    declarations = [
        matches.get(name) or _format_parameter(parameter)
        for name, parameter in parameters.items()
        if name in retained_names
    ]
    lines += ["Replace its signature with:", ""]
    if new_tables:
        lines.append(f"TABLES = {[*tables, *new_tables]}".replace("'", '"'))
    lines += [_format_signature(function.__name__, declarations), *assignments]
    return "\n".join(lines)


def describe_method(method: FunctionType, filename: str) -> str:
    """Return a message with the changes that make a rule of `method`, which is in `filename`."""
    instance_name, *parameter_names = inspect.signature(method).parameters or ["self"]
    owner = method.__globals__.get(method.__qualname__.partition(".")[0])
    attribute_names = _list_attributes(method, instance_name)
    helper_names = [name for name in attribute_names if callable(getattr(owner, name, None))]
    attributes = [f"{instance_name}.{name}" for name in attribute_names if name not in helper_names]
    short_names = {name: name.rpartition(".")[2] for name in (*parameter_names, *attributes)}
    arguments = resolve_parameters(short_names.values(), tuple(PARAMETER_ALIASES))
    unused_arguments = [name for name in PARAMETER_ALIASES if name not in arguments.values()]
    unknown_names = [name for name in short_names.values() if name not in arguments]
    matches = _find_likely_matches(unknown_names, unused_arguments)
    table_name = _find_table_name(list(arguments))

    declarations = []
    replacements = []
    table_attribute = "table"
    for name, short_name in short_names.items():
        replacement = _find_derived_value(short_name, table_name)
        if replacement is None:
            replacement = matches.get(short_name, short_name)
            declarations.append(replacement)
        if replacement != name:
            replacements.append(f"    {name}  ->  {replacement}")
        if resolve_alias(replacement, PARAMETER_ALIASES) in ("q", "v"):
            table_attribute = short_name

    lines = [
        f"{format_location(method, filename)}: {method.__qualname__} is a method, and a rule must "
        "be a plain function.",
        "Move it out of its class, with this signature:",
        f"    {_format_signature('update', list(dict.fromkeys(declarations)))}",
    ]
    if replacements:
        lines += ["Replace these names in its body:", *replacements]
    if helper_names:
        lines.append(f"Make plain functions of the methods it calls: {', '.join(helper_names)}.")
    return "\n".join([*lines, RECORDER_HINT.format(table=f"agent.{table_attribute}")])


def _list_attributes(method: FunctionType, instance_name: str) -> list[str]:
    """Return the attributes that `method` reads from its parameter `instance_name`."""
    attributes = []
    for load, following in pairwise(dis.get_instructions(method)):
        # From Python 3.13, one instruction may load two variables.
        loaded_name = load.argval[-1] if "_LOAD_FAST" in load.opname else load.argval
        if following.opname in ("LOAD_ATTR", "LOAD_METHOD") and loaded_name == instance_name:
            attributes.append(following.argval)
    return list(dict.fromkeys(attributes))


def _find_likely_matches(names: Sequence[str], unused_arguments: Sequence[str]) -> dict[str, str]:
    """Return the most similar of `unused_arguments` for each of `names` that resembles one."""
    arguments = [name for name in unused_arguments if name != "v" or "q" in unused_arguments]
    unlisted_aliases = _DERIVED_VALUES | _TRACE_NAMES | SETTING_ALIASES
    names = [name for name in names if not resolve_alias(name, unlisted_aliases)]
    similarities = {pair: _measure_similarity(*pair) for pair in product(names, arguments)}
    matches: dict[str, str] = {}
    for name, argument in sorted(similarities, key=similarities.__getitem__, reverse=True):
        is_available = name not in matches and argument not in matches.values()
        if is_available and similarities[name, argument] >= MIN_SIMILARITY:
            matches[name] = argument
    return matches


def _measure_similarity(name: str, argument: str) -> float:
    if normalize_name(name) in map(normalize_name, _AMBIGUOUS_ALIASES.get(argument, ())):
        return 1.0
    return max(
        SequenceMatcher(None, normalize_name(name), normalize_name(alias)).ratio()
        for alias in PARAMETER_ALIASES[argument]
    )


def _find_table_name(names: Sequence[str]) -> str:
    return next(iter(resolve_parameters(names, ("q", "v"))), "q")


def _find_derived_value(name: str, table_name: str) -> str | None:
    """Return the expression for a parameter `name` such as `n_actions`, or None."""
    expression = resolve_alias(name, _DERIVED_VALUES)
    return expression and expression.replace("q.", f"{table_name}.")


def _format_parameter(parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return parameter.name
    return f"{parameter.name}={parameter.default!r}"


def _format_signature(function_name: str, declarations: list[str]) -> str:
    """Return a `def` line, in which the `declarations` that have a default come last."""
    ordered = sorted(declarations, key=lambda declaration: "=" in declaration)
    return f"def {function_name}({', '.join(ordered)}):"
