"""Dynamic programming rules, which compute V from the MDP itself.

`tdtui.agent.sweeps` has their loop and base class. It passes them `action_values`, which is
Σ p [r + γ V(s′)] for each action of the state.
"""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tdtui.agent.backup import Backup
from tdtui.agent.memory import TableSpec
from tdtui.agent.rule import DYNAMIC_PROGRAMMING, Equation, MemoryMarks, RuleMemory
from tdtui.agent.rules.planning import THETA
from tdtui.agent.setting_spec import Setting
from tdtui.agent.sweeps import ACTION_VALUE_FORMULA, SweepRule
from tdtui.agent.types import Array

EVALUATION_SWEEPS = Setting(
    "evaluation_sweeps",
    50,
    "most sweeps of one evaluation",
    minimum=1,
    maximum=10**9,
    symbol="sweeps ≤",
    always_listed=False,
    group=DYNAMIC_PROGRAMMING,
)

# The "preference" table encodes a policy, which takes its preferred actions with equal probability.
_PREFERENCE_TABLE = {"preference": TableSpec(shape=("states", "actions"), ranks_actions=True)}
_PREFERRED = 0.0
_NOT_PREFERRED = -1.0
_TIE_TOLERANCE = 1e-12  # a relative difference between action values that is only rounding error
_EVALUATION_FORMULA = f"V(s) ← Σ π(a|s) {ACTION_VALUE_FORMULA}"


def _make_policy_greedy(preference: Array, state: int, action_values: Array) -> bool:
    """Set π(s) ← argmax `action_values`, including all ties. Return whether π(s) changed."""
    max_value = max(action_values)
    has_changed = False
    for action in range(len(action_values)):
        is_greedy = action_values[action] >= max_value - _TIE_TOLERANCE * abs(max_value)
        new_preference = _PREFERRED if is_greedy else _NOT_PREFERRED
        # An unavailable action starts at -inf, which also means that it is not preferred.
        has_changed |= new_preference != max(preference[state, action], _NOT_PREFERRED)
        preference[state, action] = new_preference
    return has_changed


def update_policy_evaluation(v: Array, state: int, action_values: Array, policy: Array) -> None:
    """Apply iterative policy evaluation (Sutton and Barto, 4.1).

    V(s) ← Σ π(a|s) Σ p [r + γ V(s′)]
    """
    value = 0.0
    for action in range(len(action_values)):
        if policy[state, action]:
            value += policy[state, action] * action_values[action]
    v[state] = value


class PolicyEvaluation(SweepRule):
    """Iterative evaluation of a fixed policy."""

    name = "policy-evaluation"
    label = "Policy evaluation"
    short_label = "Eval."
    counterpart_name = "td"
    equation = Equation(f"Σ π {ACTION_VALUE_FORMULA}", update=_EVALUATION_FORMULA)
    update = staticmethod(update_policy_evaluation)


def update_value_iteration(v: Array, state: int, action_values: Array, preference: Array) -> None:
    """Apply value iteration (Sutton and Barto, 4.4).

    V(s) ← max Σ p [r + γ V(s′)]
    """
    v[state] = max(action_values)
    _make_policy_greedy(preference, state, action_values)


class ValueIteration(SweepRule):
    """Iteration of the Bellman optimality equation."""

    name = "value-iteration"
    label = "Value iteration"
    short_label = "VI"
    counterpart_name = "q-learning"
    equation = Equation(f"max {ACTION_VALUE_FORMULA}", update=f"V(s) ← max {ACTION_VALUE_FORMULA}")
    update = staticmethod(update_value_iteration)
    memory: ClassVar = {**SweepRule.memory, **_PREFERENCE_TABLE}


def update_policy_iteration(
    v: Array,
    preference: Array,
    turned: Array,
    improving: Array,
    evaluated: Array,
    state: int,
    action_values: Array,
    ends_sweep: bool,
    largest_change: float,
    theta: float,
    evaluation_sweeps: int,
) -> None:
    """Apply policy iteration (Sutton and Barto, 4.3), which alternates two kinds of sweep.

    Evaluation:   V(s) ← Σ π(a|s) Σ p [r + γ V(s′)], until no value changes by θ in a sweep
    Improvement:  π(s) ← argmax Σ p [r + γ V(s′)], for one sweep

    Evaluation also ends after `evaluation_sweeps` sweeps, because a poor policy can need millions.
    """
    if improving[0]:
        turned[state] = _make_policy_greedy(preference, state, action_values)
        improving[0] = not ends_sweep
        evaluated[0] = 0
        return

    old_value = v[state]
    value_sum = 0.0
    preferred_count = 0
    for action in range(len(action_values)):
        if preference[state, action] == _PREFERRED:
            value_sum += action_values[action]
            preferred_count += 1
    v[state] = value_sum / max(preferred_count, 1)
    if ends_sweep:
        evaluated[0] += 1
        has_converged = max(largest_change, abs(v[state] - old_value)) < theta
        improving[0] = has_converged or evaluated[0] >= evaluation_sweeps


class PolicyIteration(SweepRule):
    """Alternating policy evaluation and improvement, starting from the random policy."""

    name = "policy-iteration"
    label = "Policy iteration"
    short_label = "PI"
    counterpart_name = "value-iteration"
    equation = Equation("evaluate π, then improve it", update=_EVALUATION_FORMULA)
    update = staticmethod(update_policy_iteration)
    settings = (*SweepRule.settings, THETA, EVALUATION_SWEEPS)
    memory: ClassVar = {
        **SweepRule.memory,
        **_PREFERENCE_TABLE,
        "turned": TableSpec(bool, ("states",)),  # whether the latest improvement changed π(s)
        "improving": TableSpec(bool, (1,)),  # whether the current sweep is an improvement
        "evaluated": TableSpec(int, (1,)),  # the number of sweeps since the latest improvement
    }

    def is_improving_policy(self, memory: RuleMemory) -> bool:
        return bool(memory["improving"][0])

    def build_memory_marks(self, memory: RuleMemory, backups: Sequence[Backup]) -> MemoryMarks:
        return MemoryMarks("↻ turned", [("↻", np.flatnonzero(memory["turned"]))])
