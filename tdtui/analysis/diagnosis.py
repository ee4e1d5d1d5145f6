"""A one-line explanation of why a run is not learning, with advice."""

import math
import statistics
from collections.abc import Callable

import numpy as np

from tdtui.agent.episode_stats import LearningCurve
from tdtui.agent.learner import Learner
from tdtui.agent.types import UNAVAILABLE, Floats
from tdtui.analysis.greedy.evaluation import has_goal
from tdtui.analysis.greedy_path import GreedyPath
from tdtui.analysis.table_metrics import TableMetrics
from tdtui.mdp import MDP, SLIPPED

MIN_EPISODES = 10  # before any diagnosis, because every run looks stuck at first
MIN_EPISODES_FOR_PATH = 100  # an optimistic table's greedy path normally loops while it explores
LONG_EPISODE_STEPS = 2000
HIGH_EPSILON = 0.25
HIGH_ALPHA = 0.2
STEADY_STATE_UPDATES = 50  # α × visits of a state, after which its initial values have no weight
REWARD_TOLERANCE = 1e-9  # mean rewards that are closer than this differ only by rounding
SAMPLED_MOVES = 100  # at the end of the best path; the lab diagnoses on every frame
REWARD_LOOP_SYMPTOM = "The agent collects a repeating reward for ever"


def diagnose_run(
    learner: Learner,
    curve: LearningCurve,
    path: GreedyPath | None,
    best_path: GreedyPath | None,
    exact_start_value: float | None,
    get_metrics: Callable[[], TableMetrics | None],
) -> str:
    """Return the first explanation that applies, or "" if the run is not stuck.

    `path` is the learner's greedy path. An argument that is not known yet may be None.
    `get_metrics` may be slow, so it is called only if the diagnosis depends on it.
    """
    settings = learner.settings
    if _has_diverged(learner):
        return "Values diverge: they have overflowed. Lower α, or γ."
    if curve.episode_count < MIN_EPISODES and learner.position.episode_steps < LONG_EPISODE_STEPS:
        return ""
    is_table_unchanged = learner.rule.is_user_defined and _is_table_constant(learner, settings.q0)
    if is_table_unchanged and _has_received_reward(learner, curve):
        if learner.rule.learns_state_values:
            return "Your rule has not changed v. It must assign to v[state]."
        return "Your rule has not changed q. It must assign to q[state, action]."
    if exact_start_value is not None and math.isinf(exact_start_value):
        return "Values diverge: at γ = 1 the returns here have no bound. Lower γ."
    if learner.rule.learns_state_values or path is None:
        return ""
    # Optimistic values decrease as the agent explores, which is learning even before any reward.
    if settings.q0 <= 0 and not _has_received_reward(learner, curve):
        return "No reward seen yet, so there is nothing to learn from. Keep going, or raise q0."
    if best_path is None or curve.episode_count < MIN_EPISODES:
        return ""

    is_truncated = _is_always_truncated(curve, path, settings.max_steps)
    if best_path.outcome != "goal":
        return _explain_optimal_loop(learner, best_path) if is_truncated else ""
    if is_truncated:
        return _explain_step_limit(learner, best_path, exact_start_value)
    if path.outcome in ("loop", "pit", "cliff") and curve.episode_count >= MIN_EPISODES_FOR_PATH:
        return _explain_failed_path(learner, path, best_path, exact_start_value)
    if path.outcome == "goal" and settings.has_uniform_epsilon and learner.epsilon >= HIGH_EPSILON:
        return _explain_high_epsilon(learner.epsilon, get_metrics())
    return ""


def _has_diverged(learner: Learner) -> bool:
    """Return whether a value of a start state is not finite, although its action is available."""
    mdp = learner.model
    is_invalid = ~np.isfinite(learner.q[mdp.starts])
    if mdp.available is not None and not learner.rule.learns_state_values:
        is_invalid &= mdp.available[mdp.starts]
    return bool(is_invalid.any())


def _is_table_constant(learner: Learner, value: float) -> bool:
    """Return whether every entry of the table is `value`, apart from unavailable actions."""
    is_equal = learner.q == value
    if learner.model.available is not None:
        is_equal |= learner.q == UNAVAILABLE
    return bool(is_equal.all())


def _is_always_truncated(curve: LearningCurve, path: GreedyPath, max_steps: int) -> bool:
    """Return whether the step limit ended every recent episode."""
    if path.outcome == "goal" and path.move_count == max_steps:  # the last step reaches the goal
        return False
    return bool((curve.recent_lengths[-MIN_EPISODES:] >= max_steps).all())


def _explain_failed_path(
    learner: Learner, path: GreedyPath, best_path: GreedyPath, exact_start_value: float | None
) -> str:
    """Explain why the greedy `path` loops or falls, although `best_path` reaches a goal."""
    loop_reward = _find_loop_reward(learner.model, learner.q, int(path.states[-1]))
    if explanation := _explain_reward_loop(learner, best_path, loop_reward):
        return explanation
    has_map = "landed" in learner.model.info
    failure = "falls" if has_map else "fails"
    symptom = "loops" if path.outcome == "loop" else failure
    cause = (
        _find_persistent_cause(learner, exact_start_value)
        or _explain_step_size_noise(learner, path)
        or "some values are still off, so go on"
    )
    return f"The greedy policy {symptom}: {cause}."


def _explain_high_epsilon(epsilon: float, metrics: TableMetrics | None) -> str:
    """Explain that exploration costs over half of the greedy return, or return ""."""
    if metrics is None:
        return ""
    if metrics.greedy_return - metrics.exploring_return > abs(metrics.greedy_return) / 2:
        return (
            f"ε {epsilon:.2g} hides the learning: acting greedily is worth "
            f"{metrics.greedy_return:.4g}, exploring {metrics.exploring_return:.4g}."
        )
    return ""


def _explain_step_limit(
    learner: Learner, best_path: GreedyPath, exact_start_value: float | None
) -> str:
    """Explain why every recent episode was truncated, although `best_path` reaches a goal."""
    settings = learner.settings
    symptom = f"Lately every episode hits the step limit of {settings.max_steps:,}"
    if best_path.move_count > settings.max_steps:
        return f"{symptom}: raise it, since the best path takes {best_path.move_count:,} moves."
    loop_reward = _find_loop_reward(learner.model, learner.q, _find_most_visited_state(learner))
    if explanation := _explain_reward_loop(learner, best_path, loop_reward):
        return explanation
    # With q0 below the value of the loop, no untried action ever looks better than looping.
    if loop_reward is not None and settings.q0 * (1 - settings.gamma) < loop_reward:
        return f"{symptom}: raise ε, or q0."
    cause = _find_persistent_cause(learner, exact_start_value) or "raise it, or go on"
    return f"{symptom}: {cause}."


def _explain_reward_loop(learner: Learner, best_path: GreedyPath, loop_reward: float | None) -> str:
    """Explain a greedy loop that collects a repeating reward, or return "" for any other.

    Its mean reward, `loop_reward`, must be positive or above that of a typical move of `best_path`.
    """
    mdp = learner.model
    gamma = learner.settings.gamma
    if loop_reward is None:
        return ""
    if gamma == 1 and loop_reward < 0:  # its values fall without bound, so the agent will leave
        return ""
    best_pairs = zip(
        best_path.states[-SAMPLED_MOVES:], best_path.actions[-SAMPLED_MOVES:], strict=True
    )
    best_rewards = [_compute_intended_reward(mdp, *pair) for pair in best_pairs]
    if loop_reward <= min(0, statistics.median(best_rewards)) + REWARD_TOLERANCE:
        return ""

    # Untried actions must look as good as the loop, and as any state of the best path.
    value = 0.0
    highest_value = loop_reward / (1 - gamma) if gamma < 1 else 0.0
    for reward in reversed(best_rewards):
        value = reward + gamma * value
        highest_value = max(highest_value, value)
    optimistic_q0 = float(f"{highest_value:.2g}")

    if gamma == 1:  # a loop with reward 0 keeps its initial value, whatever q0 is
        advice = f"lower γ, and set q0 to {optimistic_q0:g}"
    elif learner.settings.q0 < optimistic_q0:
        advice = f"raise q0 to {optimistic_q0:g}"
    elif mdp.deterministic:
        advice = "go on"
    else:
        advice = "lower α, and go on"
    return f"{REWARD_LOOP_SYMPTOM}, but a goal pays more: {advice}."


def _explain_optimal_loop(learner: Learner, best_path: GreedyPath) -> str:
    """Explain that the agent is right to prefer a repeating reward to a goal, or return ""."""
    mdp = learner.model
    if best_path.outcome != "loop":
        return ""
    loop_reward = _find_loop_reward(mdp, learner.q, _find_most_visited_state(learner))
    if loop_reward is None or loop_reward <= 0 or not has_goal(mdp):
        return ""
    return f"{REWARD_LOOP_SYMPTOM}. That is optimal: no goal pays more."


def _find_most_visited_state(learner: Learner) -> int:
    return int(learner.visits.argmax()) // learner.model.actions


def _find_loop_reward(mdp: MDP, q: Floats, state: int) -> float | None:
    """Return the mean reward of the loop that the greedy policy of `q` enters from `state`.

    Each move takes its most probable outcome. The result is None if the episode ends instead.
    """
    actions: dict[int, int] = {}  # by state, in the order visited
    while state not in actions:
        actions[state] = int(q[state].argmax())
        outcome = max(_list_intended_outcomes(mdp, state, actions[state]), key=mdp.probability.item)
        if mdp.terminated[outcome]:
            return None
        state = int(mdp.next_state[outcome])
    loop = list(actions.items())[list(actions).index(state) :]
    return statistics.fmean(_compute_intended_reward(mdp, *pair) for pair in loop)


def _list_intended_outcomes(mdp: MDP, state: int, action: int) -> list[int]:
    """Return the outcomes of `action` in `state` without slips, unless it always slips."""
    outcomes = mdp.get_outcome_indices(state, action)
    return [index for index in outcomes if not mdp.events[index] & SLIPPED] or list(outcomes)


def _compute_intended_reward(mdp: MDP, state: int, action: int) -> float:
    """Return the expected reward of `action` in `state`, given that it does not slip."""
    outcomes = _list_intended_outcomes(mdp, state, action)
    return statistics.fmean(mdp.reward[outcomes].tolist(), mdp.probability[outcomes].tolist())


def _find_persistent_cause(learner: Learner, exact_start_value: float | None) -> str:
    """Name a cause that more training will not fix, or return ""."""
    settings = learner.settings
    mdp = learner.model
    exact_value = exact_start_value or 0.0
    learned_value = mdp.average_over_starts(learner.q[mdp.starts].max(axis=1))
    is_overestimate = learned_value > max(exact_value, settings.q0) + abs(exact_value) + 1
    if is_overestimate and not mdp.deterministic:
        return "luck inflates the values"
    if settings.has_uniform_epsilon and learner.epsilon == 0 and settings.q0 < exact_value:
        return "raise ε, or q0"
    return ""


def _explain_step_size_noise(learner: Learner, path: GreedyPath) -> str:
    """Blame a constant α if targets are random and `path` is in steady state, or return ""."""
    settings = learner.settings
    explores = not settings.has_uniform_epsilon or learner.epsilon > 0
    has_random_next_action = learner.rule.needs_next_action and explores
    has_random_targets = not learner.model.deterministic or has_random_next_action
    if not has_random_targets or settings.alpha_schedule != "constant":
        return ""
    max_visits = learner.visits[path.states].sum(axis=1).max()
    if settings.alpha * max_visits < STEADY_STATE_UPDATES:
        return ""
    if settings.alpha > HIGH_ALPHA:
        return f"α {settings.alpha:g} keeps the values noisy, so lower it"
    return "the values are still noisy, so go on, or lower α"


def _has_received_reward(learner: Learner, curve: LearningCurve) -> bool:
    if learner.position.episode_return or curve.return_sums.any() or (curve.min_returns < 0).any():
        return True
    # Rewards that cancel within an episode still change a table of zeros.
    return learner.settings.q0 == 0 and not _is_table_constant(learner, 0)
