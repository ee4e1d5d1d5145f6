"""The report of one run: its greedy path, its errors against the exact values, and a diagnosis."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from tdtui.agent.episode_stats import LearningCurve
from tdtui.agent.learner import Learner
from tdtui.analysis.diagnosis import diagnose_run
from tdtui.analysis.exact import Solution
from tdtui.analysis.exact.objective import Objective
from tdtui.analysis.exact.progress import ProgressCallback
from tdtui.analysis.greedy.evaluation import GreedyStatistics, evaluate_greedy_policy
from tdtui.analysis.greedy_path import GreedyPath, find_greedy_path
from tdtui.analysis.table_metrics import (
    MeanErrors,
    TableMetrics,
    compute_path_and_table_errors,
    compute_rms_error,
    compute_table_metrics,
    find_best_path,
)
from tdtui.mdp import MDP
from tdtui.world.model import Environment

# The errors of a larger table take too long to compute for every frame of the lab.
MAX_PAIRS_PER_FRAME = 50_000

WorldT = TypeVar("WorldT", bound=Environment)


@dataclass(frozen=True, eq=False)
class ExactValues:
    """The solution of an objective, and its best path. It is independent of any run."""

    solution: Solution
    path: GreedyPath


@dataclass(frozen=True, eq=False)
class RunReport(Generic[WorldT]):
    """A run and its statistics. One that is hidden, pending or not applicable is None."""

    world: WorldT  # with the map that the run is currently in
    learner: Learner
    curve: LearningCurve
    path: GreedyPath
    objective: Objective
    diagnosis: str  # why learning is stuck, or ""
    exact: ExactValues | None  # of `objective`
    optimal: ExactValues | None  # Q*
    rms_error: float | None  # of V
    errors: MeanErrors | None  # of Q
    greedy_return: float | None  # as in `TableMetrics`
    exploring_return: float | None
    greedy: GreedyStatistics | None


def compute_exact_values(
    mdp: MDP, objective: Objective, progress: ProgressCallback | None = None
) -> ExactValues:
    """Solve `mdp` for `objective`, and find the best path."""
    solution = objective.solve(mdp, progress)
    return ExactValues(solution, find_best_path(mdp, solution))


def build_run_report(
    world: WorldT,
    learner: Learner,
    curve: LearningCurve,
    path: GreedyPath,
    objective: Objective,
    *,
    exact: ExactValues | None = None,
    optimal: ExactValues | None = None,
    get_metrics: Callable[[], TableMetrics | None] = lambda: None,
    with_returns: bool = True,
) -> RunReport[WorldT]:
    """Assemble a report from the results that are available, without solving anything.

    `get_metrics` returns None while its result is pending. It is called, possibly several times,
    only if `exact` is given and the rule learns Q: for the expected returns if `with_returns` is
    set, for the errors of a large table, and if the diagnosis needs it.
    """
    rms_error = errors = returns = None
    if exact and learner.rule.learns_state_values:
        rms_error = compute_rms_error(learner.q, exact.solution)
    elif exact:
        if learner.q.size <= MAX_PAIRS_PER_FRAME:
            errors = compute_path_and_table_errors(learner.q, exact.solution, path)
        elif metrics := get_metrics():
            errors = MeanErrors(metrics.path_error, metrics.table_error)
        if with_returns:
            returns = get_metrics()

    best_path = exact.path if exact else None
    exact_start_value = exact.solution.start_value if exact else None
    return RunReport(
        world=world,
        learner=learner,
        curve=curve,
        path=path,
        objective=objective,
        diagnosis=diagnose_run(learner, curve, path, best_path, exact_start_value, get_metrics),
        exact=exact,
        optimal=optimal,
        rms_error=rms_error,
        errors=errors,
        greedy_return=returns.greedy_return if returns else None,
        exploring_return=returns.exploring_return if returns else None,
        greedy=returns.greedy if returns else None,
    )


def report_finished_run(
    world: Environment, learner: Learner, curve: LearningCurve
) -> RunReport[Environment]:
    """Report on a run in `world` without exact values, which `add_exact_values` can supply."""
    return build_run_report(
        world=world.adapt_to_rule(learner.rule).at_step(learner.episode_start_step),
        learner=learner,
        curve=curve,
        path=find_greedy_path(learner.model, learner.action_preferences),
        objective=Objective.from_settings(learner.settings, curve.episode_count),
    )


def add_greedy_statistics(report: RunReport[WorldT]) -> RunReport[WorldT]:
    """Return `report` with the statistics of its greedy policy, unless its policy is fixed."""
    learner = report.learner
    if learner.rule.evaluates_fixed_policy:
        return report
    greedy = evaluate_greedy_policy(learner.model, learner.action_preferences, learner.settings)
    return replace(report, greedy=greedy)


def add_exact_values(
    report: RunReport[WorldT], progress: ProgressCallback | None = None
) -> RunReport[WorldT]:
    """Solve the run's objective, and return a report with every statistic that depends on it."""
    learner = report.learner
    exact = compute_exact_values(learner.model, report.objective, progress)
    metrics = None
    if not learner.rule.learns_state_values:
        metrics = compute_table_metrics(
            learner.model,
            learner.settings,
            report.curve.episode_count,
            learner.q,
            learner.visits,
            exact.solution,
            progress,
            report.greedy,
        )
    optimal = None
    if report.objective.is_optimal:
        optimal = exact
    elif not learner.rule.evaluates_fixed_policy:
        optimal = compute_exact_values(learner.model, Objective(report.objective.gamma), progress)
    solved_report = build_run_report(
        report.world,
        learner,
        report.curve,
        report.path,
        report.objective,
        exact=exact,
        optimal=optimal,
        get_metrics=lambda: metrics,
    )
    return replace(solved_report, greedy=report.greedy or solved_report.greedy)
