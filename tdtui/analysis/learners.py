"""The factory for learners. It is above the solver, which gives them policies and exact values."""

from dataclasses import replace

import numpy as np

from tdtui.agent import measures
from tdtui.agent.episode_stats import EpisodeSink, LearningCurve
from tdtui.agent.learner import Learner, SweepLearner
from tdtui.agent.measures import TableMeasure
from tdtui.agent.rule import PREDICTION, Rule
from tdtui.agent.settings import Settings
from tdtui.agent.types import Floats
from tdtui.agent.user.learner import UserLearner, get_trial_length
from tdtui.agent.user.rule import UserRule
from tdtui.analysis.exact.objective import Objective, get_exact_table
from tdtui.mdp import MDP

MIN_DEFERRED_STATES = 10_000  # a smaller world is solved faster than a worker starts

_DEFERRED_VALUES = np.zeros((0, 0))  # stands for exact values that are not solved yet


def create_learner(
    mdp: MDP,
    settings: Settings,
    sink: EpisodeSink,
    measure: TableMeasure | None = None,
    *,
    is_interactive: bool = False,
    defer_solving: bool = False,
) -> Learner:
    """Create the learner for `settings.rule`, which reports finished episodes to `sink`.

    `measure` is applied to the table after each episode. By default, only a prediction rule has
    one: the RMS error. `Learner` explains `is_interactive`.

    With `defer_solving`, the learner solves no large world for that error. While
    `find_deferred_objective` returns an objective, the learner must not finish an episode, nor
    make any step if it follows the optimal policy.
    """
    if measure is None:
        is_prediction = settings.rule.family == PREDICTION
        measure = measures.measure_rms_error if is_prediction else measures.measure_nothing
    learner_class = _select_learner_class(settings.rule)
    build_tables = _build_tables_without_solving if defer_solving else _build_reference_tables
    return learner_class(mdp, settings, sink, measure, build_tables, is_interactive)


def find_deferred_objective(learner: Learner) -> Objective | None:
    """Return the objective whose values `learner` lacks, if any.

    Once it is solved for `learner.model`, `learner.configure` loads them.
    """
    if learner.agent.exact_values is not _DEFERRED_VALUES:
        return None
    return Objective.from_settings(learner.settings, learner.settings.episodes)


def check_determinism(mdp: MDP, settings: Settings) -> None:
    """Run a user's rule twice for a few steps, and clear its `is_deterministic` if they differ.

    An exception from the rule propagates.
    """
    rule = settings.rule
    assert isinstance(rule, UserRule)
    trial_settings = replace(settings, user_rule=rule.copy_with_fresh_globals())
    first_table = _run_trial(mdp, trial_settings)
    second_table = _run_trial(mdp, trial_settings)
    rule.is_deterministic &= bool(np.array_equal(first_table, second_table))


def _select_learner_class(rule: Rule) -> type[Learner]:
    if rule.is_user_defined:
        return UserLearner
    return Learner if rule.is_sample_based else SweepLearner


def _build_reference_tables(
    mdp: MDP, settings: Settings, measure: TableMeasure
) -> tuple[Floats, Floats]:
    """Return the fixed policy and the exact values. Each is empty unless the learner needs it."""
    objective = Objective.from_settings(settings, settings.episodes)
    policy = exact_values = np.zeros((0, 0))
    if settings.rule.evaluates_fixed_policy:
        policy = objective.build_policy_table(mdp)
    if measure is measures.measure_rms_error:
        exact_values = np.ascontiguousarray(get_exact_table(objective.solve(mdp), settings))
    elif measure is measures.measure_suboptimal_rate:
        solution = Objective(settings.gamma).solve(mdp)
        exact_values = np.where(solution.best, solution.q, np.nan)
    return policy, exact_values


def _build_tables_without_solving(
    mdp: MDP, settings: Settings, measure: TableMeasure
) -> tuple[Floats, Floats]:
    """Return `_build_reference_tables`, with placeholders for what would need a large solve."""
    objective = Objective.from_settings(settings, settings.episodes)
    is_slow = mdp.states >= MIN_DEFERRED_STATES and objective.get_cached_solution(mdp) is None
    if measure is not measures.measure_rms_error or not is_slow:
        return _build_reference_tables(mdp, settings, measure)
    if objective.policy == "optimal":
        objective = objective._replace(policy="random")
    return objective.build_policy_table(mdp), _DEFERRED_VALUES


def _run_trial(mdp: MDP, settings: Settings) -> Floats:
    """Train a new learner for a few steps, and return its table."""
    learner = create_learner(mdp, settings, LearningCurve(), measures.measure_nothing)
    step_count = get_trial_length(learner.q)
    while learner.position.steps < step_count:
        learner.advance(step_count - learner.position.steps)
    return np.asarray(learner.q)
