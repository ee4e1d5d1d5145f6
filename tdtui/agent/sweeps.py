"""The loop of dynamic programming, which backs up each state in turn, and its rules' base class."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from tdtui.agent.features import WITH_UNAVAILABLE_ACTIONS
from tdtui.agent.measures import TableMeasure
from tdtui.agent.memory import MemorySpec, TableSpec
from tdtui.agent.rule import DYNAMIC_PROGRAMMING, Rule, RuleMemory
from tdtui.agent.setting_spec import Setting
from tdtui.agent.types import UNAVAILABLE, Agent, Array, LoopOutputs, Position
from tdtui.mdp import Dynamics

ACTION_VALUE_FORMULA = "Σ p [r + γ V(s′)]"
CONVERGENCE_THRESHOLD = 1e-10
# Three consecutive sweeps include any policy improvement, which itself changes no value.
CONVERGENCE_SWEEP_COUNT = 3

IN_PLACE = Setting(
    "in_place",
    False,
    "use each new value at once, not from the next sweep",
    always_listed=False,
    group=DYNAMIC_PROGRAMMING,
)


class SweepStep(NamedTuple):
    """One step of a sweep: the counterpart of a `Transition`."""

    state: int
    ends_sweep: bool
    largest_change: float  # of V, in this sweep so far


class SweepRule(Rule):
    """The base class of dynamic programming rules.

    Their `update` can also have these parameters: `action_values`, which is Σ p [r + γ V(s′)] for
    each action of the state; the `policy` to evaluate; and the fields of a `SweepStep`.
    """

    family = DYNAMIC_PROGRAMMING
    update_adapter: Callable[[Agent, Array, Any], Any]  # its third argument is a `SweepStep`
    # The loop reads this setting and this table by position, so subclasses must keep them first.
    settings: tuple[Setting, ...] = (IN_PLACE,)
    memory: ClassVar[Mapping[str, MemorySpec]] = {
        "previous": TableSpec(shape=("states",), starts_at_q0=True)  # V at the start of the sweep
    }

    @property
    def argument_expressions(self) -> dict[str, str]:
        return super().argument_expressions | {
            "action_values": "agent.action_buffer",
            "policy": "agent.policy",
            "ends_sweep": "step.ends_sweep",
            "largest_change": "step.largest_change",
        }

    def is_improving_policy(self, memory: RuleMemory) -> bool:
        """Return whether the next backup makes the policy greedy instead of changing V."""
        return False


def find_next_active_state(mdp: Dynamics, state: int) -> int:
    """Return the first state from `state` on in which an action is taken, or the state count."""
    while state < len(mdp.active) and not mdp.active[state]:
        state += 1
    return state


def run_sweeps(
    update: Callable[[Agent, Array, SweepStep], Any],
    action_count: int,
    measure: TableMeasure,
    agent: Agent,
    mdp: Dynamics,
    position: Position,
    step_limit: int,
    outputs: LoopOutputs,
) -> tuple[Any, ...]:
    """Make `step_limit` backups, or fewer if `outputs.returns` fills up.

    This is the counterpart of `loop.run_steps`, and has the same result. A sweep counts as an
    episode, whose return is its largest change of V.
    """
    v = agent.v
    previous = agent.memory[0]
    in_place = agent.rule_settings[0]
    values = v if in_place else previous
    state, action, choice_kind, past_steps, past_sweeps, sweep_steps, largest_change = position

    step_count = 0
    sweep_count = 0
    while step_count < step_limit and sweep_count < len(outputs.returns):
        for action_index in range(action_count):
            pair = state * action_count + action_index
            total = 0.0
            for outcome in range(mdp.outcome_offsets[pair], mdp.outcome_offsets[pair + 1]):
                next_value = 0.0 if mdp.terminated[outcome] else values[mdp.next_state[outcome]]
                total += mdp.probability[outcome] * (mdp.reward[outcome] + agent.gamma * next_value)
            if WITH_UNAVAILABLE_ACTIONS and len(mdp.available) and not mdp.available[pair]:
                total = UNAVAILABLE
            agent.action_buffer[action_index] = total
        old_value = v[state]
        next_state = find_next_active_state(mdp, state + 1)
        update(agent, agent.q, SweepStep(state, next_state == len(v), largest_change))
        agent.visits[state, 0] += 1

        largest_change = max(largest_change, abs(v[state] - old_value))
        state = next_state
        step_count += 1
        sweep_steps += 1
        if state == len(v):
            for index in range(len(v)):
                previous[index] = v[index]
            outputs.returns[sweep_count] = largest_change
            outputs.lengths[sweep_count] = sweep_steps
            outputs.measures[sweep_count] = measure(agent, mdp, 0.0)
            sweep_count += 1
            state = find_next_active_state(mdp, 0)
            sweep_steps = 0
            largest_change = 0.0

    total_steps = past_steps + step_count
    total_sweeps = past_sweeps + sweep_count
    return state, action, choice_kind, total_steps, total_sweeps, sweep_steps, largest_change


def is_converged(largest_changes: Sequence[float] | Array) -> bool:
    """Return whether V has converged, given the largest change of V in each sweep so far."""
    if len(largest_changes) < CONVERGENCE_SWEEP_COUNT:
        return False
    return bool(max(largest_changes[-CONVERGENCE_SWEEP_COUNT:]) < CONVERGENCE_THRESHOLD)
