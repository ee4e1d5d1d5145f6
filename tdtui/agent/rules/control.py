"""Control rules, which learn Q from sampled steps alone.

Section numbers refer to Sutton and Barto, Reinforcement Learning: An Introduction, 2nd edition.
`Rule` describes how the update functions get their arguments, and what they return.
"""

from collections.abc import Sequence
from typing import ClassVar

from tdtui.agent.backup import (
    Backup,
    Target,
    apply_backup,
    compute_alpha,
    compute_td_target,
    report_backup,
)
from tdtui.agent.memory import PairList, PairListSpec, TableSpec, append_pair
from tdtui.agent.policy import Policy, choose_greedy_action, compute_expected_value, get_row
from tdtui.agent.rule import Equation, MemoryMarks, Rule, RuleMemory
from tdtui.agent.sampling import draw_bits
from tdtui.agent.setting_spec import Setting
from tdtui.agent.step_record import Update
from tdtui.agent.types import NO_ACTION, NO_STATE, Array, StepSize, Transition, UpdateLog

MAX_N = 1000
# Smaller traces are dropped, so the cost of a step depends on the trace and not on the MDP's size.
MIN_TRACE = 1e-6

_TRACE_UPDATE_FORMULA = "Q ← Q + α δ e, with e(s,a) = 1"
_TRACE_MARKER_THRESHOLDS = {"∙": 0.01, "•": 0.2, "●": 0.6}


def update_q_learning(
    q: Array,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    alpha: float,
    gamma: float,
) -> tuple[float, float]:
    """Apply Q-learning (Sutton and Barto, 6.5).

    Q(s,a) ← Q(s,a) + α [r + γ max Q(s′,·) − Q(s,a)]
    """
    next_value = max(q[next_state])
    target = reward if terminated else reward + gamma * next_value
    q[state, action] += alpha * (target - q[state, action])
    return target, next_value


class QLearning(Rule):
    """Off-policy TD control, which bootstraps from the best next action."""

    name = "q-learning"
    label = "Q-learning"
    short_label = "Q"
    equation = Equation("r + γ max Q(s′,·)")
    update = staticmethod(update_q_learning)


def update_sarsa(
    q: Array,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    next_action: int,
    terminated: bool,
    alpha: float,
    gamma: float,
) -> tuple[float, float]:
    """Apply SARSA (Sutton and Barto, 6.4).

    Q(s,a) ← Q(s,a) + α [r + γ Q(s′,a′) − Q(s,a)]
    """
    next_value = q[next_state, next_action]
    target = reward if terminated else reward + gamma * next_value
    q[state, action] += alpha * (target - q[state, action])
    return target, next_value


class Sarsa(Rule):
    """On-policy TD control, which bootstraps from the action that is taken next."""

    name = "sarsa"
    label = "SARSA"
    short_label = "SARSA"
    counterpart_name = "q-learning"
    equation = Equation("r + γ Q(s′,a′)")
    update = staticmethod(update_sarsa)
    is_on_policy = True


def update_expected_sarsa(
    q: Array,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    next_policy: Policy,
    terminated: bool,
    alpha: float,
    gamma: float,
) -> tuple[float, float]:
    """Apply Expected SARSA (Sutton and Barto, 6.6).

    Q(s,a) ← Q(s,a) + α [r + γ Σ π(a′|s′) Q(s′,a′) − Q(s,a)]
    """
    next_value = compute_expected_value(get_row(q, next_state), next_policy)
    target = reward if terminated else reward + gamma * next_value
    q[state, action] += alpha * (target - q[state, action])
    return target, next_value


class ExpectedSarsa(Rule):
    """On-policy TD control, which bootstraps from the expectation over the next action."""

    name = "expected-sarsa"
    label = "Expected SARSA"
    short_label = "Exp."
    equation = Equation("r + γ Σ π(a′|s′) Q(s′,a′)")
    update = staticmethod(update_expected_sarsa)
    is_on_policy = True


def update_double_q(
    q: Array,
    tables: Array,
    counts: Array,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    step_size: StepSize,
    gamma: float,
    rng: Array,
    log: UpdateLog,
) -> None:
    """Apply Double Q-learning (Sutton and Barto, 6.7).

    A(s,a) ← A(s,a) + α [r + γ B(s′, argmax A(s′,·)) − A(s,a)]

    With probability 1/2, tables A and B swap roles. `q`, which selects actions, is their mean.
    """
    table_index = draw_bits(rng) % 2
    table_a = tables[:, table_index]
    table_b = tables[:, 1 - table_index]
    greedy_action, _ = choose_greedy_action(get_row(table_a, next_state), rng)
    next_value = table_b[next_state, greedy_action]
    target = compute_td_target(reward, gamma, next_value, terminated, next_state, greedy_action)

    counts[state, table_index, action] += 1
    alpha = compute_alpha(step_size, counts[state, table_index, action])
    old = table_a[state, action]
    delta = target.value - old
    new = old + alpha * delta
    table_a[state, action] = new
    q[state, action] = (new + table_b[state, action]) / 2
    report_backup(log, q, state, action, target, old, delta, alpha, new, 1.0, table_index)


class DoubleQ(Rule):
    """Q-learning with two tables: one selects the next action, and the other evaluates it."""

    name = "double-q"
    label = "Double Q"
    short_label = "Double"
    equation = Equation("r + γ B(s′, argmax A)", update="A(s,a) ← A(s,a) + α [target − A(s,a)]")
    update = staticmethod(update_double_q)
    memory: ClassVar = {
        "tables": TableSpec(shape=("states", 2, "actions"), starts_at_q0=True, ranks_actions=True),
        "counts": TableSpec(int, ("states", 2, "actions")),  # the updates of each table's entries
    }
    reads_next_values = False

    def get_equation(self, backup: Backup | None) -> Equation:
        if backup is None or backup.table_index == 0:
            return self.equation
        swap_tables = str.maketrans("AB", "BA")
        return Equation._make(formula.translate(swap_tables) for formula in self.equation)

    def format_update_note(self, update: Update, pair: str) -> str:
        table_name = "AB"[update.backups[0].table_index]
        return f"The coin picks table {table_name}."


def update_n_step_sarsa(
    q: Array,
    visits: Array,
    window: PairList,
    rewards: Array,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    next_action: int,
    terminated: bool,
    truncated: bool,
    step_size: StepSize,
    gamma: float,
    n: int,
    log: UpdateLog,
) -> None:
    """Apply n-step SARSA (Sutton and Barto, 7.2) to the pair (s,a) that was visited n steps ago.

    Q(s,a) ← Q(s,a) + α [r₁ + γ r₂ + … + γⁿ Q(s′,a′) − Q(s,a)]

    The end of an episode updates every pair in `window`, each with the rewards that followed it.
    """
    append_pair(window, state, action)
    length = window.length[0]
    rewards[length - 1] = reward
    next_value = q[next_state, next_action]

    due_count = length if terminated or truncated else max(0, length - n + 1)
    for index in range(due_count):
        reward_sum = 0.0
        discount = 1.0
        for reward_index in range(index, length):
            reward_sum += discount * rewards[reward_index]
            discount *= gamma
        target = compute_td_target(
            reward_sum, discount, next_value, terminated, next_state, next_action
        )
        s, a = window.states[index], window.actions[index]
        apply_backup(q, s, a, target, compute_alpha(step_size, visits[s, a]), log)

    for index in range(length - due_count):  # drop the updated pairs from the window
        window.states[index] = window.states[index + due_count]
        window.actions[index] = window.actions[index + due_count]
        rewards[index] = rewards[index + due_count]
    window.length[0] = length - due_count


class NStepRule(Rule):
    """The base class of rules whose target sums the next n rewards."""

    settings = (
        Setting(
            "n",
            4,
            "rewards in an n-step target",
            minimum=1,
            maximum=MAX_N,
            sweep_values=(1, 2, 4, 8, 16, 32),
        ),
    )
    memory: ClassVar = {
        "window": PairListSpec(MAX_N, per_episode=True),  # the pairs whose update is pending
        "rewards": TableSpec(shape=(MAX_N,)),  # the reward that followed each of them
    }
    reads_next_values = False

    def get_pending_rewards(self, memory: RuleMemory, transition: Transition) -> tuple[float, ...]:
        window_length = memory["window"].length[0]
        return (*memory["rewards"][:window_length].tolist(), transition.reward)

    def format_update_note(self, update: Update, pair: str) -> str:
        if not update.backups:
            return "No update yet: the window waits until it holds n rewards."
        return _format_updated_pairs(update, pair)

    def build_memory_marks(self, memory: RuleMemory, backups: Sequence[Backup]) -> MemoryMarks:
        window = memory["window"]
        states = [*(backup.state for backup in backups), *window.states[: window.length[0]]]
        groups = []
        for index, state in enumerate(states):
            age = len(states) - index
            marker = str(age) if age < 10 else "+"
            groups.append((marker, [state]))
        return MemoryMarks("1 2 3 steps back", groups)


class NStepSarsa(NStepRule):
    """SARSA that bootstraps after n steps instead of one."""

    name = "n-step-sarsa"
    label = "n-step SARSA"
    short_label = "n-step"
    equation = Equation("Σ γ^k r + γ^n Q(s′,a′)", terminal_target="Σ γ^k r")
    update = staticmethod(update_n_step_sarsa)
    is_on_policy = True


def update_eligible_pairs(
    q: Array,
    visits: Array,
    trace: Array,
    eligible: PairList,
    state: int,
    action: int,
    target: Target,
    step_size: StepSize,
    decay: float,
    log: UpdateLog,
) -> None:
    """Apply the error of `target` along a replacing trace e (Sutton and Barto, 12.7).

    e(s,a) ← 1, and then for every pair: Q ← Q + α δ e and e ← `decay` × e
    """
    if trace[state, action] == 0:
        append_pair(eligible, state, action)
    trace[state, action] = 1.0
    delta = target.value - q[state, action]

    retained_count = 0
    for index in range(eligible.length[0]):
        s, a = eligible.states[index], eligible.actions[index]
        eligibility = trace[s, a]
        alpha = compute_alpha(step_size, visits[s, a])
        old = q[s, a]
        new = old + alpha * delta * eligibility
        q[s, a] = new
        report_backup(log, q, s, a, target, old, delta, alpha, new, eligibility, 0)
        if decay * eligibility >= MIN_TRACE:
            trace[s, a] = decay * eligibility
            eligible.states[retained_count], eligible.actions[retained_count] = s, a
            retained_count += 1
        else:
            trace[s, a] = 0.0
    eligible.length[0] = retained_count


class TraceRule(Rule):
    """The base class of rules with replacing eligibility traces."""

    settings = (
        Setting(
            "lambda",
            0.9,
            "decay λ of eligibility traces",
            symbol="λ",
            sweep_values=(0.0, 0.4, 0.8, 0.9, 0.95, 1.0),
        ),
    )
    memory: ClassVar = {
        "trace": TableSpec(per_episode=True),
        "eligible": PairListSpec(per_episode=True),  # the pairs whose trace is not 0
    }

    def select_main_backup(self, backups: Sequence[Backup], transition: Transition) -> Backup:
        pair = self.get_visited_pair(transition)
        return next(backup for backup in backups if (backup.state, backup.action) == pair)

    def format_update_note(self, update: Update, pair: str) -> str:
        other_count = len(update.backups) - 1
        return f"The trace moves {other_count:,} more." if other_count else ""

    def build_memory_marks(self, memory: RuleMemory, backups: Sequence[Backup]) -> MemoryMarks:
        groups = [
            (marker, [backup.state for backup in backups if backup.trace > threshold])
            for marker, threshold in _TRACE_MARKER_THRESHOLDS.items()
        ]
        return MemoryMarks("● • ∙ trace", groups)


def update_sarsa_lambda(
    q: Array,
    visits: Array,
    trace: Array,
    eligible: PairList,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    next_action: int,
    terminated: bool,
    truncated: bool,
    step_size: StepSize,
    gamma: float,
    lambda_: float,
    log: UpdateLog,
) -> None:
    """Apply SARSA(λ) (Sutton and Barto, 12.7).

    δ = r + γ Q(s′,a′) − Q(s,a), and Q ← Q + α δ e for every pair
    """
    next_value = q[next_state, next_action]
    target = compute_td_target(reward, gamma, next_value, terminated, next_state, next_action)
    decay = 0.0 if terminated or truncated else gamma * lambda_
    update_eligible_pairs(q, visits, trace, eligible, state, action, target, step_size, decay, log)


class SarsaLambda(TraceRule):
    """SARSA with replacing eligibility traces."""

    name = "sarsa-lambda"
    label = "SARSA(λ)"
    short_label = "SARSA(λ)"
    equation = Equation("r + γ Q(s′,a′)", update=_TRACE_UPDATE_FORMULA)
    update = staticmethod(update_sarsa_lambda)
    is_on_policy = True


def update_q_lambda(
    q: Array,
    visits: Array,
    trace: Array,
    eligible: PairList,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    truncated: bool,
    step_size: StepSize,
    gamma: float,
    lambda_: float,
    log: UpdateLog,
) -> None:
    """Apply Watkins's Q(λ) (Sutton and Barto, 12.10).

    δ = r + γ max Q(s′,·) − Q(s,a), and Q ← Q + α δ e for every pair

    A non-greedy action clears the trace, because what follows it is not a sample of the greedy
    policy.
    """
    if q[state, action] < max(q[state]):
        for index in range(eligible.length[0]):
            trace[eligible.states[index], eligible.actions[index]] = 0.0
        eligible.length[0] = 0
    next_value = max(q[next_state])
    target = compute_td_target(reward, gamma, next_value, terminated, next_state, NO_ACTION)
    decay = 0.0 if terminated or truncated else gamma * lambda_
    update_eligible_pairs(q, visits, trace, eligible, state, action, target, step_size, decay, log)


class QLambda(TraceRule):
    """Q-learning with replacing eligibility traces."""

    name = "q-lambda"
    label = "Q(λ)"
    short_label = "Q(λ)"
    equation = Equation("r + γ max Q(s′,·)", update=_TRACE_UPDATE_FORMULA)
    update = staticmethod(update_q_lambda)

    def format_update_note(self, update: Update, pair: str) -> str:
        if update.q_before[update.action] < max(update.q_before):
            return "Not greedy: the trace is cut."
        return super().format_update_note(update, pair)


def update_monte_carlo(
    q: Array,
    counts: Array,
    episode: PairList,
    seen: Array,
    rewards: Array,
    discounts: Array,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    next_action: int,
    terminated: bool,
    truncated: bool,
    step_size: StepSize,
    gamma: float,
    log: UpdateLog,
) -> None:
    """Apply first-visit Monte Carlo control (Sutton and Barto, 5.4) when the episode ends.

    Q(s,a) ← Q(s,a) + α [G − Q(s,a)], where G is the return from the pair's first visit

    Each first visit accumulates the discounted rewards up to the next first visit, so memory is
    bounded by the MDP's size and not by the episode's length. On truncation, Q(s′,a′) estimates
    the remainder of G.
    """
    if not seen[state, action]:
        seen[state, action] = True
        append_pair(episode, state, action)
        rewards[episode.length[0] - 1] = 0.0
        discounts[episode.length[0] - 1] = 1.0
    last_index = episode.length[0] - 1
    rewards[last_index] += discounts[last_index] * reward
    discounts[last_index] *= gamma
    if not (terminated or truncated):
        return

    next_return = q[next_state, next_action]
    for index in range(last_index, -1, -1):
        s, a = episode.states[index], episode.actions[index]
        is_last = index == last_index
        is_terminal = terminated and is_last
        bootstrap_state = next_state if is_last else NO_STATE
        target = compute_td_target(
            rewards[index], discounts[index], next_return, is_terminal, bootstrap_state, next_action
        )
        counts[s, a] += 1
        apply_backup(q, s, a, target, compute_alpha(step_size, counts[s, a]), log)
        next_return = target.value
        seen[s, a] = False
    episode.length[0] = 0


class MonteCarloRule(Rule):
    """The base class of rules that update when an episode ends, from its last step backwards.

    Their memory has a `PairList` named "episode", of the pairs whose return is pending.
    """

    reads_next_values = False

    def select_main_backup(self, backups: Sequence[Backup], transition: Transition) -> Backup:
        return backups[-1]

    def format_update_note(self, update: Update, pair: str) -> str:
        if not update.backups:
            return "No update yet: G is known only once the episode ends."
        return _format_updated_pairs(update, pair)

    def build_memory_marks(self, memory: RuleMemory, backups: Sequence[Backup]) -> MemoryMarks:
        episode = memory["episode"]
        pending_states = episode.states[: episode.length[0]]
        updated_states = [backup.state for backup in backups]
        groups = [("∙", pending_states), ("G", updated_states)]
        return MemoryMarks("∙ G awaits, got its return", groups)


class MonteCarlo(MonteCarloRule):
    """On-policy first-visit Monte Carlo control."""

    name = "monte-carlo"
    label = "Monte Carlo"
    short_label = "MC"
    equation = Equation("G: rewards, then the rest", terminal_target="G: the rewards")
    update = staticmethod(update_monte_carlo)
    is_on_policy = True
    memory: ClassVar = {
        "counts": TableSpec(int),  # the number of first visits
        "episode": PairListSpec(per_episode=True),  # in the order of their first visits
        "seen": TableSpec(bool, per_episode=True),
        # The discounted reward and the total discount from each first visit to the next.
        "rewards": TableSpec(shape=("pairs",)),
        "discounts": TableSpec(shape=("pairs",)),
    }


def _format_updated_pairs(update: Update, pair_label: str) -> str:
    other_count = len(update.backups) - 1
    if other_count:
        return f"Updates {pair_label}, and {other_count:,} more."
    return f"Updates {pair_label}."
