"""Prediction rules, which learn V of a fixed policy from sampled steps.

V is stored as a table with one column. So a control rule that always takes the action `V_COLUMN`
is a prediction rule, and the two families share their multi-step code.
"""

from typing import ClassVar

from tdtui.agent.backup import apply_backup, compute_alpha, compute_td_target
from tdtui.agent.memory import PairList, PairListSpec, TableSpec, append_pair
from tdtui.agent.policy import select_fixed_policy_action
from tdtui.agent.rule import PREDICTION, Equation, Rule
from tdtui.agent.rules.control import (
    MonteCarloRule,
    NStepRule,
    TraceRule,
    update_eligible_pairs,
    update_n_step_sarsa,
)
from tdtui.agent.types import NO_STATE, Array, StepSize, UpdateLog

V_COLUMN = 0
# The most steps that Monte Carlo prediction buffers. It learns from a longer episode in segments.
MAX_BUFFERED_STEPS = 100_000

_UPDATE_FORMULA = "V(s) ← V(s) + α [target − V(s)]"


class PredictionRule(Rule):
    """The base class of prediction rules, whose agent follows the policy that they evaluate."""

    family = PREDICTION
    counterpart_name = "td"
    action_selector = staticmethod(select_fixed_policy_action)
    reads_next_values = False


def update_td(
    v: Array,
    state: int,
    reward: float,
    next_state: int,
    terminated: bool,
    alpha: float,
    gamma: float,
) -> tuple[float, float]:
    """Apply TD(0) (Sutton and Barto, 6.1).

    V(s) ← V(s) + α [r + γ V(s′) − V(s)]
    """
    next_value = v[next_state]
    target = reward if terminated else reward + gamma * next_value
    v[state] += alpha * (target - v[state])
    return target, next_value


class TD(PredictionRule):
    """One-step TD prediction."""

    name = "td"
    label = "TD(0)"
    short_label = "TD(0)"
    counterpart_name = "mc-prediction"
    equation = Equation("r + γ V(s′)", update=_UPDATE_FORMULA)
    update = staticmethod(update_td)


def update_n_step_td(
    q: Array,
    visits: Array,
    window: PairList,
    rewards: Array,
    state: int,
    reward: float,
    next_state: int,
    terminated: bool,
    truncated: bool,
    step_size: StepSize,
    gamma: float,
    n: int,
    log: UpdateLog,
) -> None:
    """Apply n-step TD (Sutton and Barto, 7.1) to the state s that was visited n steps ago.

    V(s) ← V(s) + α [r₁ + γ r₂ + … + γⁿ V(s′) − V(s)]
    """
    update_n_step_sarsa(
        q,
        visits,
        window,
        rewards,
        state,
        V_COLUMN,
        reward,
        next_state,
        V_COLUMN,
        terminated,
        truncated,
        step_size,
        gamma,
        n,
        log,
    )


class NStepTD(PredictionRule, NStepRule):
    """TD prediction that bootstraps after n steps instead of one."""

    name = "n-step-td"
    label = "n-step TD"
    short_label = "n-step"
    equation = Equation("Σ γ^k r + γ^n V(s′)", terminal_target="Σ γ^k r", update=_UPDATE_FORMULA)
    update = staticmethod(update_n_step_td)


def update_td_lambda(
    q: Array,
    visits: Array,
    trace: Array,
    eligible: PairList,
    state: int,
    reward: float,
    next_state: int,
    terminated: bool,
    truncated: bool,
    step_size: StepSize,
    gamma: float,
    lambda_: float,
    log: UpdateLog,
) -> None:
    """Apply TD(λ) (Sutton and Barto, 12.2).

    δ = r + γ V(s′) − V(s), and V ← V + α δ e for every state
    """
    next_value = q[next_state, V_COLUMN]
    target = compute_td_target(reward, gamma, next_value, terminated, next_state, V_COLUMN)
    decay = 0.0 if terminated or truncated else gamma * lambda_
    update_eligible_pairs(
        q, visits, trace, eligible, state, V_COLUMN, target, step_size, decay, log
    )


class TDLambda(PredictionRule, TraceRule):
    """TD prediction with replacing eligibility traces."""

    name = "td-lambda"
    label = "TD(λ)"
    short_label = "TD(λ)"
    equation = Equation("r + γ V(s′)", update="V ← V + α δ e, with e(s) = 1")
    update = staticmethod(update_td_lambda)


def update_monte_carlo_prediction(
    q: Array,
    counts: Array,
    episode: PairList,
    rewards: Array,
    state: int,
    reward: float,
    next_state: int,
    terminated: bool,
    truncated: bool,
    step_size: StepSize,
    gamma: float,
    log: UpdateLog,
) -> None:
    """Apply constant-α Monte Carlo prediction (Sutton and Barto, 6.1) when the episode ends.

    V(s) ← V(s) + α [G − V(s)], where G is the return from each visit, the latest first

    On truncation, or when the buffer is full, V(s′) estimates the remainder of G.
    """
    append_pair(episode, state, V_COLUMN)
    last_index = episode.length[0] - 1
    rewards[last_index] = reward
    if not (terminated or truncated or episode.length[0] == MAX_BUFFERED_STEPS):
        return

    next_return = q[next_state, V_COLUMN]
    for index in range(last_index, -1, -1):
        s = episode.states[index]
        is_last = index == last_index
        is_terminal = terminated and is_last
        bootstrap_state = next_state if is_last else NO_STATE
        target = compute_td_target(
            rewards[index], gamma, next_return, is_terminal, bootstrap_state, V_COLUMN
        )
        counts[s, V_COLUMN] += 1
        apply_backup(q, s, V_COLUMN, target, compute_alpha(step_size, counts[s, V_COLUMN]), log)
        next_return = target.value
    episode.length[0] = 0


class MonteCarloPrediction(PredictionRule, MonteCarloRule):
    """Every-visit Monte Carlo prediction."""

    name = "mc-prediction"
    label = "MC prediction"
    short_label = "MC"
    equation = Equation("G = r + γ G′", terminal_target="G = r", update=_UPDATE_FORMULA)
    update = staticmethod(update_monte_carlo_prediction)
    memory: ClassVar = {
        "counts": TableSpec(int),  # the number of updates
        "episode": PairListSpec(MAX_BUFFERED_STEPS, per_episode=True),
        "rewards": TableSpec(shape=(MAX_BUFFERED_STEPS,)),
    }
