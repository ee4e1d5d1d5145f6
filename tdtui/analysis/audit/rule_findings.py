"""What the checks of a user's rule share: its causes, the search among them, and its calls."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations, product
from typing import Any, NamedTuple

import numpy as np

from tdtui.agent.backup import Backup, compute_td_target, create_backup
from tdtui.agent.learner import NO_BREAKPOINT
from tdtui.agent.policy import Policy
from tdtui.agent.rule import Rule
from tdtui.agent.step_record import ExecutedLine
from tdtui.agent.types import NO_ACTION, Booleans, Floats, StepSize, UpdateLog
from tdtui.agent.user.rule import UserRule
from tdtui.aliases import SETTING_ALIASES, resolve_alias
from tdtui.analysis.audit.causes import Cause

TOLERANCE = 1e-5  # an equivalent formula rounds differently, even in float32
MAX_MISTAKE_COUNT = 2

TERMINAL_WRITE_NOTE = (
    "It also writes to the values of a terminal state. That is harmless, except where an episode "
    "ends on leaving a cell that has values of its own, as in four-by-three."
)


class Step(NamedTuple):
    """A transition, and the settings with which it is learned."""

    state: int
    action: int
    reward: float
    next_state: int
    next_action: int
    terminated: bool
    truncated: bool
    alpha: float
    gamma: float
    epsilon: float
    random: float
    rule_settings: Mapping[str, Any]  # those of the built-in rule, such as lambda, by key

    @property
    def terminal_state(self) -> int | None:
        """The next state if the step terminates, and otherwise None."""
        return self.next_state if self.terminated else None

    def get_visited_pair(self, rule: Rule) -> tuple[int, int]:
        """Return the row and column that the step visits in the table of `rule`."""
        return self.state, 0 if rule.learns_state_values else self.action

    @property
    def ends_episode(self) -> bool:
        """Whether the step is the last of its episode."""
        return self.terminated or self.truncated


class Difference(NamedTuple):
    """The first update on which the user's rule differs from the built-in one."""

    # The differing step comes last. If whole episodes were replayed, the earlier ones precede it.
    steps: Sequence[Step]
    is_replay: bool
    is_first_visit: bool
    old_table: Floats  # [state, column], before the step
    pair: tuple[int, int]  # a (state, column) that differs: the visited one, if that does
    actual_value: float  # of `pair`, after the user's update
    executed_lines: tuple[ExecutedLine, ...]
    backups: Sequence[Backup]  # every change that the built-in rule makes in the step


class Findings(NamedTuple):
    """The result of one check. A rule without `mistakes` has passed it."""

    mistakes: tuple[Cause, ...] = ()
    notes: tuple[str, ...] = ()
    difference: Difference | None = None


def find_mismatches(actual: Floats, expected: Floats, terminal_state: int | None) -> Booleans:
    """Return where two tables differ, outside the row of `terminal_state`. NaN differs."""
    mismatches = ~(abs(actual - expected) <= TOLERANCE)
    if terminal_state is not None:
        mismatches[terminal_state] = False
    return mismatches


def select_differing_pair(mismatches: Booleans, visited_pair: tuple[int, int]) -> tuple[int, int]:
    """Return the first index in `mismatches`, or `visited_pair` if it is one or there is none."""
    if mismatches[visited_pair] or not mismatches.any():
        return visited_pair
    state, column = np.argwhere(mismatches)[0].tolist()
    return state, column


def call_user_function(rule: UserRule, function_name: str, inputs: Mapping[str, Any]) -> Any:
    """Return the result of the rule's "update" or "choose", given `inputs` by canonical name.

    A setting that is not in `inputs` has its default, and such a table is filled with zeros.
    """
    interface = rule.interface
    names = interface.update if function_name == "update" else interface.choose or ()
    tables = {name: np.zeros_like(inputs["q"]) for name in interface.tables}
    available = {**dict(interface.defaults), **tables, **inputs}
    arguments = {name: available[key] for name, key in interface.resolve_arguments(names).items()}
    with np.errstate(all="ignore"):
        return rule.call(function_name, None, **arguments)


def find_setting_parameter(rule: UserRule, key: str) -> str | None:
    """Return the setting of `rule` that stands for the built-in setting `key`, such as `lam`."""
    names = dict(rule.interface.defaults)
    for alias in SETTING_ALIASES.get(key, (key,)):
        for name in names:
            if resolve_alias(name, {key: [alias]}):
                return name
    return None


def apply_built_in_rule(rule: Rule, step: Step, tables: Mapping[str, Any]) -> list[Backup]:
    """Apply `rule` to `tables`, which holds "q" and its other arrays, and return its backups."""
    q = tables["q"]
    pair = step.get_visited_pair(rule)
    old_value = q[pair]
    backups: list[Backup] = []
    inputs = {
        **step._asdict(),
        **{setting.attribute: step.rule_settings[setting.key] for setting in rule.settings},
        **tables,
        "v": q[:, 0],
        "next_policy": Policy(step.epsilon),
        "step_size": StepSize(step.alpha, by_visits=False, power=1.0, alpha_cache=()),
        "log": UpdateLog(NO_BREAKPOINT, backups),
    }
    result = rule.update(**{name: inputs[name] for name in rule.parameter_names})
    if rule.reports_changes:
        return backups
    _, next_value = result
    target = compute_td_target(
        step.reward, step.gamma, next_value, step.terminated, step.next_state, NO_ACTION
    )
    delta = target.value - old_value
    return [create_backup(*pair, target, old_value, delta, step.alpha, q[pair])]


def list_constants(rule: UserRule) -> list[float]:
    """Return the distinct numbers among the literals, globals and defaults of `rule`."""
    constants = (
        1,  # the value of a factor that is left out
        *rule.update.__code__.co_consts,
        *rule.namespace.values(),
        *dict(rule.interface.defaults).values(),
    )
    return sorted({value + 0 for value in constants if isinstance(value, int | float)})


def list_fixed_rates(rule: UserRule, rate_causes: Sequence[Cause]) -> list[Cause]:
    """Return each of `rate_causes` with each constant from 0 to 1 that `rule` has as its value."""
    rates = [value for value in list_constants(rule) if 0 <= value <= 1]
    return [replace(cause, value=float(rate)) for cause, rate in product(rate_causes, rates)]


def generate_cause_sets(
    mistakes: Sequence[Cause], common_causes: Sequence[Cause]
) -> Iterator[tuple[Cause, ...]]:
    """Yield up to `MAX_MISTAKE_COUNT` `mistakes` with any `common_causes`, fewest first."""
    for size in range(1, MAX_MISTAKE_COUNT + len(common_causes) + 1):
        for mistake_count in range(min(size, MAX_MISTAKE_COUNT) + 1):
            for parts in product(
                combinations(mistakes, mistake_count),
                combinations(common_causes, size - mistake_count),
            ):
                yield tuple(chain(*parts))


def create_unknown_cause(rule: UserRule, changes_table: bool) -> Cause:
    """Return the cause of a difference that no mistake explains, by whether `rule` ever writes."""
    if changes_table:
        return Cause("unknown", "an update that no usual mistake explains")
    table_name = rule.interface.find_parameter("q", "v")
    advice = f"Change {table_name} in place, or return the new value or the new table."
    return Cause("unknown", f"it never assigns to {table_name}", advice)
