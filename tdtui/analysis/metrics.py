"""The metrics that a learning curve can show. `--measure` selects one by its name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

from tdtui.agent import measures
from tdtui.agent.measures import TableMeasure
from tdtui.agent.policy import select_action
from tdtui.agent.rule import Rule

if TYPE_CHECKING:
    from tdtui.world.model import Environment


class MetricSource(Enum):
    """The recorded quantity that gives a metric its value after each episode."""

    RETURN = auto()  # dynamic programming records a sweep's largest change as its return
    LENGTH = auto()
    TABLE = auto()  # computed from the value table by the metric's `TableMeasure`
    TOTAL_REWARD = auto()
    EPISODE_COUNT = auto()
    GREEDY_POLICY = auto()  # evaluated only at checkpoints, outside the training loop


class BestValue(Enum):
    """The criterion by which values of a metric are ranked."""

    HIGHEST = auto()
    LOWEST = auto()
    NEAREST_EXACT_START_VALUE = auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class Metric:
    """A quantity that has one value after each episode or sweep of a run.

    Attributes:
        name: The value of `--measure`, which JSON and CSV also contain.
        label: The text on an axis and in a column heading.
        title: The heading of a single run's learning curve.
        source: Where its values come from.
        best_value: Which of two values is the better one.
        select_table_measure: Returns the function that the training loop of a rule calls after
            each episode. Only a metric whose source is `TABLE` needs one.
        greedy_statistic: The field of `GreedyStatistics`, if the source is `GREEDY_POLICY`.
        needs_goal: Whether only a world with a goal has the metric.
        needs_exact_values: Whether the table measure reads the exact solution.
        needs_builtin_exploration: Whether the table measure assumes ε-greedy or softmax selection.
        supports_sampling: Whether rules that learn from sampled episodes have the metric.
        supports_sweeps: Whether dynamic programming has the metric.
        is_residual: Whether it tends to 0 on convergence, so that tables show its final value too.
        has_log_scale: Whether the sparkline of a single run shows its logarithm.
    """

    name: str
    label: str
    title: str
    source: MetricSource
    best_value: BestValue
    select_table_measure: Callable[[Rule], TableMeasure] = lambda rule: measures.measure_nothing
    greedy_statistic: str = ""
    needs_goal: bool = False
    needs_exact_values: bool = False
    needs_builtin_exploration: bool = False
    supports_sampling: bool = True
    supports_sweeps: bool = False
    is_residual: bool = False
    has_log_scale: bool = False

    @property
    def is_cumulative(self) -> bool:
        """Whether it is a running total, so that its last value summarizes a run, not its mean."""
        return self.source in (MetricSource.TOTAL_REWARD, MetricSource.EPISODE_COUNT)

    def is_defined_for(self, rule: Rule) -> bool:
        """Return whether runs of `rule` have this metric."""
        if self.source is MetricSource.GREEDY_POLICY and rule.evaluates_fixed_policy:
            return False
        if self.needs_builtin_exploration and rule.action_selector is not select_action:
            return False
        return self.supports_sampling if rule.is_sample_based else self.supports_sweeps


def _select_start_value_measure(rule: Rule) -> TableMeasure:
    if rule.is_on_policy and not rule.learns_state_values:
        return measures.measure_exploring_start_value
    return measures.measure_greedy_start_value


RETURN = Metric(
    name="return",
    label="return",
    title="Returns",
    source=MetricSource.RETURN,
    best_value=BestValue.HIGHEST,
)
STEPS = Metric(
    name="steps",
    label="steps",
    title="Steps",
    source=MetricSource.LENGTH,
    best_value=BestValue.LOWEST,
)
RMS_ERROR = Metric(
    name="rms-error",
    label="RMS error",
    title="RMS error",
    source=MetricSource.TABLE,
    best_value=BestValue.LOWEST,
    select_table_measure=lambda rule: measures.measure_rms_error,
    needs_exact_values=True,
    supports_sweeps=True,
    is_residual=True,
)
START_VALUE = Metric(
    name="start-value",
    label="start value",
    title="Start value",
    source=MetricSource.TABLE,
    best_value=BestValue.NEAREST_EXACT_START_VALUE,
    select_table_measure=_select_start_value_measure,
    supports_sweeps=True,
)
TOTAL_REWARD = Metric(
    name="total-reward",
    label="total reward",
    title="Total reward",
    source=MetricSource.TOTAL_REWARD,
    best_value=BestValue.HIGHEST,
)
EPISODES = Metric(
    name="episodes",
    label="episodes ended",
    title="Episodes ended",
    source=MetricSource.EPISODE_COUNT,
    best_value=BestValue.HIGHEST,
)
LARGEST_CHANGE = Metric(
    name="largest-change",
    label="largest change",
    title="Largest change",
    source=MetricSource.RETURN,
    best_value=BestValue.LOWEST,
    supports_sampling=False,
    supports_sweeps=True,
    is_residual=True,
    has_log_scale=True,
)
GREEDY_RETURN = Metric(
    name="greedy-return",
    label="greedy return",
    title="Greedy return",
    source=MetricSource.GREEDY_POLICY,
    best_value=BestValue.HIGHEST,
    greedy_statistic="return_mean",
)
SUCCESS_RATE = Metric(
    name="success-rate",
    label="success rate",
    title="Success rate",
    source=MetricSource.GREEDY_POLICY,
    best_value=BestValue.HIGHEST,
    greedy_statistic="success_rate",
    needs_goal=True,
)
SUBOPTIMAL_RATE = Metric(
    name="suboptimal-rate",
    label="suboptimal rate",
    title="Suboptimal first actions",
    source=MetricSource.TABLE,
    best_value=BestValue.LOWEST,
    select_table_measure=lambda rule: measures.measure_suboptimal_rate,
    needs_exact_values=True,
    needs_builtin_exploration=True,
)

# Help, error messages and the compare screen list the metrics in this order.
METRICS = {
    metric.name: metric
    for metric in (
        RETURN,
        STEPS,
        RMS_ERROR,
        START_VALUE,
        TOTAL_REWARD,
        EPISODES,
        GREEDY_RETURN,
        SUCCESS_RATE,
        SUBOPTIMAL_RATE,
        LARGEST_CHANGE,
    )
}

# The statistics of a comparison that `--rank` takes. The best `overall` depends on the metric.
RANK_KEYS: dict[str, BestValue | None] = {
    "greedy_value": BestValue.HIGHEST,
    "success_rate": BestValue.HIGHEST,
    "greedy_return_mean": BestValue.HIGHEST,
    "greedy_return_std": BestValue.LOWEST,
    "greedy_return": BestValue.HIGHEST,
    "mean_return": BestValue.HIGHEST,
    "mean_return_last": BestValue.HIGHEST,
    "mean_steps": BestValue.LOWEST,
    "start_value": BestValue.NEAREST_EXACT_START_VALUE,
    "path_error": BestValue.LOWEST,
    "error": BestValue.LOWEST,
    "overall": None,
}


def list_common_metrics(rules: Iterable[Rule]) -> list[Metric]:
    """Return the metrics that are defined for all of `rules`."""
    rules = list(rules)
    return [metric for metric in METRICS.values() if all(map(metric.is_defined_for, rules))]


def select_curve_metric(world: "Environment", rule: Rule) -> Metric:
    """Return the metric that the learning curve of a single run of `rule` in `world` shows."""
    if rule.learns_state_values:
        return RMS_ERROR if rule.is_sample_based else LARGEST_CHANGE
    return STEPS if world.has_only_goal_reward else RETURN
