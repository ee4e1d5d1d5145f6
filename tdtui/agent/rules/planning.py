"""Planning rules, which also learn Q from a model that stores each pair's latest outcome."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tdtui.agent.backup import (
    Backup,
    annotate_backup,
    apply_backup,
    compute_alpha,
    compute_td_target,
)
from tdtui.agent.memory import (
    PairList,
    PairListSpec,
    PairQueue,
    PairQueueSpec,
    TableSpec,
    append_pair,
    pop_pair,
    push_pair,
)
from tdtui.agent.rule import PLANNING, Equation, MemoryMarks, Rule, RuleMemory
from tdtui.agent.sampling import draw_index
from tdtui.agent.setting_spec import Setting
from tdtui.agent.step_record import Update
from tdtui.agent.types import NO_ACTION, UNAVAILABLE, Array, StepSize, UpdateLog
from tdtui.text import pluralize

PLANNING_STEPS = Setting(
    "planning_steps",
    5,
    "planning updates for each step",
    maximum=1000,
    symbol="planning",
    group=PLANNING,
    sweep_values=(1, 2, 5, 10, 20, 50),
)
KAPPA = Setting(
    "kappa",
    0.001,
    "weight κ of the bonus κ√τ",
    maximum=1e6,
    symbol="κ",
    always_listed=False,
    group=PLANNING,
    sweep_values=(1e-5, 1e-4, 1e-3, 1e-2),
)
THETA = Setting(
    "theta",
    1e-4,
    "least change θ that counts",
    minimum=1e-9,
    maximum=1e12,
    symbol="θ",
    always_listed=False,
    group=PLANNING,
)

_MODEL_TABLES = {
    "model_reward": TableSpec(),
    "model_next_state": TableSpec(np.uint32, index_limit="states"),
    "model_terminated": TableSpec(bool),
}
_MAX_DISPLAYED_RANK = 9
# The columns of the `links` table of prioritized sweeping.
_PREVIOUS = 0
_NEXT = 1


class PlanningRule(Rule):
    """The base class of planning rules."""

    family = PLANNING
    equation = Equation("r + γ max Q(s′,·)")

    def format_update_note(self, update: Update, pair: str) -> str:
        planned_count = len(update.backups) - 1
        return f"Then {pluralize(planned_count, 'planning update')}." if planned_count else ""

    def build_memory_marks(self, memory: RuleMemory, backups: Sequence[Backup]) -> MemoryMarks:
        planned_states = [backup.state for backup in backups[1:]]
        return MemoryMarks("✚ planned", [("✚", planned_states)])


def update_dyna_q(
    q: Array,
    visits: Array,
    tried: PairList,
    model_reward: Array,
    model_next_state: Array,
    model_terminated: Array,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    step_size: StepSize,
    gamma: float,
    planning_steps: int,
    rng: Array,
    log: UpdateLog,
) -> None:
    """Apply Dyna-Q (Sutton and Barto, 8.2).

    Q(s,a) ← Q(s,a) + α [r + γ max Q(s′,·) − Q(s,a)]

    It updates the real pair, and then `planning_steps` random pairs with r and s′ from the model.
    """
    if visits[state, action] == 1:
        append_pair(tried, state, action)
    model_reward[state, action] = reward
    model_next_state[state, action] = next_state
    model_terminated[state, action] = terminated

    s, a = state, action
    for planning_step in range(planning_steps + 1):
        if planning_step:  # step 0 is the real one
            index = draw_index(rng, tried.length[0])
            s, a = tried.states[index], tried.actions[index]
        next_s = model_next_state[s, a]
        target = compute_td_target(
            model_reward[s, a], gamma, max(q[next_s]), model_terminated[s, a], next_s, NO_ACTION
        )
        apply_backup(q, s, a, target, compute_alpha(step_size, visits[s, a]), log)


class DynaQ(PlanningRule):
    """Q-learning that also replays random pairs from its model."""

    name = "dyna-q"
    label = "Dyna-Q"
    short_label = "Dyna"
    update = staticmethod(update_dyna_q)
    settings = (PLANNING_STEPS,)
    memory: ClassVar = {"tried": PairListSpec(), **_MODEL_TABLES}


def update_dyna_q_plus(
    q: Array,
    visits: Array,
    modelled: PairList,
    model_reward: Array,
    model_next_state: Array,
    model_terminated: Array,
    last_tried: Array,
    clock: Array,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    step_size: StepSize,
    gamma: float,
    planning_steps: int,
    kappa: float,
    rng: Array,
    log: UpdateLog,
) -> None:
    """Apply Dyna-Q+ (Sutton and Barto, 8.3): Dyna-Q with a bonus for pairs last tried τ steps ago.

    Q(s,a) ← Q(s,a) + α [r + κ√τ + γ max Q(s′,·) − Q(s,a)]

    The untried actions of a visited state are modelled too, as self-transitions with reward 0.
    """
    is_first_visit = max(last_tried[state]) == 0
    if is_first_visit:
        for untried_action in range(q.shape[1]):
            if q[state, untried_action] != UNAVAILABLE:
                append_pair(modelled, state, untried_action)
                model_next_state[state, untried_action] = state
    clock[0] += 1
    last_tried[state, action] = clock[0]
    model_reward[state, action] = reward
    model_next_state[state, action] = next_state
    model_terminated[state, action] = terminated

    s, a = state, action
    for planning_step in range(planning_steps + 1):
        if planning_step:  # step 0 is the real one, whose τ is 0
            index = draw_index(rng, modelled.length[0])
            s, a = modelled.states[index], modelled.actions[index]
        r = model_reward[s, a]
        next_s = model_next_state[s, a]
        tau = clock[0] - last_tried[s, a]
        bonus = kappa * math.sqrt(tau)
        target = compute_td_target(
            r + bonus, gamma, max(q[next_s]), model_terminated[s, a], next_s, NO_ACTION
        )
        apply_backup(q, s, a, target, compute_alpha(step_size, max(visits[s, a], 1)), log)
        if planning_step:
            annotate_backup(log, (r, kappa, tau))


class DynaQPlus(PlanningRule):
    """Dyna-Q with an exploration bonus for pairs that it has not tried recently."""

    name = "dyna-q-plus"
    label = "Dyna-Q+"
    short_label = "Dyna+"
    counterpart_name = "dyna-q"
    equation = Equation("r + κ√τ + γ max Q(s′,·)", terminal_target="r + κ√τ")
    update = staticmethod(update_dyna_q_plus)
    settings = (PLANNING_STEPS, KAPPA)
    memory: ClassVar = {
        "modelled": PairListSpec(),
        **_MODEL_TABLES,
        "last_tried": TableSpec(int),  # a step number, from 1; 0 if the pair is untried
        "clock": TableSpec(int, (1,)),  # the current step number
    }

    def get_equation(self, backup: Backup | None) -> Equation:
        is_real_step = backup is not None and not backup.annotations
        return PlanningRule.equation if is_real_step else self.equation

    def format_backup_detail(self, backup: Backup) -> str:
        if not backup.annotations:
            return ""
        reward, kappa, tau = backup.annotations
        return f"r + κ√τ = {reward:.4g} + {kappa:g}×√{tau:,.0f} = {backup.target.reward:.4g}"


def update_prioritized_sweeping(
    q: Array,
    visits: Array,
    model_reward: Array,
    model_next_state: Array,
    model_terminated: Array,
    links: Array,
    first_link: Array,
    queue: PairQueue,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    step_size: StepSize,
    gamma: float,
    planning_steps: int,
    theta: float,
    log: UpdateLog,
) -> None:
    """Apply prioritized sweeping (Sutton and Barto, 8.4).

    δ = r + γ max Q(s′,·) − Q(s,a), and Q(s,a) ← Q(s,a) + α δ

    A pair is queued with priority |δ| if that exceeds θ. This queues the real pair, then updates up
    to `planning_steps` pairs from the queue, and after each queues the predecessors of its state.
    """
    action_count = q.shape[1]
    pair = state * action_count + action
    if visits[state, action] > 1 and not model_terminated[state, action]:
        _remove_predecessor(links, first_link, pair, model_next_state[state, action])
    if not terminated:
        _add_predecessor(links, first_link, pair, next_state)
    model_reward[state, action] = reward
    model_next_state[state, action] = next_state
    model_terminated[state, action] = terminated

    target = compute_td_target(reward, gamma, max(q[next_state]), terminated, next_state, NO_ACTION)
    priority = abs(target.value - q[state, action])
    if priority > theta:
        push_pair(queue, pair, priority)

    for _ in range(planning_steps):
        if not queue.length[0]:
            break
        pair, priority = pop_pair(queue)
        s, a = pair // action_count, pair % action_count
        next_s = model_next_state[s, a]
        target = compute_td_target(
            model_reward[s, a], gamma, max(q[next_s]), model_terminated[s, a], next_s, NO_ACTION
        )
        apply_backup(q, s, a, target, compute_alpha(step_size, visits[s, a]), log)
        annotate_backup(log, (priority, queue.length[0]))

        state_value = max(q[s])
        link = first_link[s]
        while link:
            predecessor = link - 1
            previous_s, previous_a = predecessor // action_count, predecessor % action_count
            previous_target = model_reward[previous_s, previous_a] + gamma * state_value
            priority = abs(previous_target - q[previous_s, previous_a])
            if priority > theta:
                push_pair(queue, predecessor, priority)
            link = links[predecessor, _NEXT]


def _add_predecessor(links: Array, first_link: Array, pair: int, next_state: int) -> None:
    """Insert `pair` at the head of the linked list of pairs that lead to `next_state`."""
    old_head = first_link[next_state]
    links[pair, _PREVIOUS] = 0
    links[pair, _NEXT] = old_head
    first_link[next_state] = pair + 1
    if old_head:
        links[old_head - 1, _PREVIOUS] = pair + 1


def _remove_predecessor(links: Array, first_link: Array, pair: int, next_state: int) -> None:
    """Remove `pair` from the linked list of pairs that lead to `next_state`."""
    previous_link = links[pair, _PREVIOUS]
    next_link = links[pair, _NEXT]
    if previous_link:
        links[previous_link - 1, _NEXT] = next_link
    else:
        first_link[next_state] = next_link
    if next_link:
        links[next_link - 1, _PREVIOUS] = previous_link


class PrioritizedSweeping(PlanningRule):
    """Planning that works backwards from the values that have changed most."""

    name = "prioritized-sweeping"
    label = "Prioritized sweeping"
    short_label = "Sweep"
    counterpart_name = "dyna-q"
    update = staticmethod(update_prioritized_sweeping)
    settings = (PLANNING_STEPS, THETA)
    memory: ClassVar = {
        **_MODEL_TABLES,
        # Each state's predecessors, as a doubly linked list. A link is a pair + 1, or 0 for none.
        "links": TableSpec(int, ("pairs", 2), index_limit="pairs", is_limit_inclusive=True),
        "first_link": TableSpec(int, ("states",), index_limit="pairs", is_limit_inclusive=True),
        "queue": PairQueueSpec(),
    }
    reads_next_values = False

    def format_update_note(self, update: Update, pair: str) -> str:
        if not update.backups:
            return "No update: |δ| is below θ, and the queue is empty."
        if len(update.backups) == 1:
            return f"{pair} from the queue."
        return f"{pluralize(len(update.backups), 'update')} from the queue."

    def format_backup_detail(self, backup: Backup) -> str:
        priority, queue_length = backup.annotations
        return f"priority {priority:.3g}, ahead of {queue_length:,.0f} more"

    def build_memory_marks(self, memory: RuleMemory, backups: Sequence[Backup]) -> MemoryMarks:
        queue = memory["queue"]
        action_count = memory["model_reward"].shape[1]
        queued_pairs = queue.heap[: queue.length[0]]
        # The k highest priorities of a heap are in its first k levels.
        candidates = queued_pairs[: 2**_MAX_DISPLAYED_RANK]
        order = (-queue.priorities[candidates]).argsort(kind="stable")
        ranked_states = candidates[order[:_MAX_DISPLAYED_RANK]] // action_count
        rank_groups = [(str(rank), [state]) for rank, state in enumerate(ranked_states.tolist(), 1)]
        groups = [
            ("✚", [backup.state for backup in backups]),
            ("∙", queued_pairs // action_count),
            *reversed(rank_groups),
        ]
        return MemoryMarks("✚ planned  1 2 3 ∙ queue", groups)
