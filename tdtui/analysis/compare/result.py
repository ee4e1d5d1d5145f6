"""The result of a comparison for one variant."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tdtui.agent.settings import Settings
from tdtui.agent.types import Floats
from tdtui.analysis.compare.config import ComparisonSpec


class SeedSample(NamedTuple):
    """How one statistic varies between seeds, for the tests of a ranking."""

    values: Floats  # of the first seeds; NaN for one that lacks the statistic
    standard_error: float  # of the statistic over all seeds


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """The means over the finished seeds of one variant. An undefined statistic is NaN.

    A `ci95` is the half-width of a 95% confidence interval by Student's t, and needs two seeds.
    The attributes that docs/experiments.md lists are public.
    """

    # The variant
    settings: Settings  # `settings.seed` is the first seed
    layout: str
    has_map: bool
    swept_values: dict[str, Any]  # the keys in which the variants differ
    spec: ComparisonSpec
    map_change_steps: tuple[int, ...]

    # Training
    seeds: int
    steps: int  # summed over all seeds
    mean_steps: float  # per episode
    mean_steps_ci95: float
    mean_return: float  # over all episodes
    mean_return_ci95: float
    mean_return_last: float  # over the last 100 episodes
    ci95: float  # of `mean_return_last`
    sweep_count: int | None  # completed by dynamic programming; `settings.sweeps` is the limit
    settled: bool | None  # whether dynamic programming converged

    # The greedy policy
    greedy: dict[str, int]  # seed counts by path length ("13") or outcome ("loop"), descending
    success_rate: float
    success_rate_ci95: float
    greedy_value: float  # discounted, within the step limit
    greedy_value_ci95: float
    optimal_value: float  # V* at the start, whatever the rule converges to
    greedy_return_mean: float  # undiscounted
    greedy_return_std: float  # of the episodes of all seeds together
    sampled_seeds: int  # for which the statistics above are estimates, and not exact
    greedy_return: float  # an estimate of `greedy_return_mean`, from a few episodes of each seed
    greedy_return_ci95: float
    greedy_return_of_ending: float  # over the seeds whose greedy path ends the episode

    # Learned and exact values
    path_error: float  # mean |Q − exact| over the pairs on the greedy path
    error: float  # mean |Q − exact| over all pairs
    start_value: float
    start_value_ci95: float
    exact_start_value: float
    remark: str  # why some exact values are not finite, or ""

    # The metric that `spec` selects
    overall: float  # its mean over a run, or its last value if it is cumulative
    overall_ci95: float
    curve_at: Floats  # by point: its step, or the center of its episodes, counted from 1
    curve: Floats  # by point: the mean over the seeds
    curve_ci95: Floats

    seed_samples: dict[str, SeedSample]  # by each of `RANK_KEYS`

    # The final state of one seed that has the most common greedy path
    q_seed: int | None
    q: Floats | None  # shaped like `Run.q`
    v: Floats | None  # shaped like `Run.v`, for a rule that learns state values
    preferences: Floats | None  # [state, action], maximal for the actions of its policy
    map_index: int  # of the map on which it ended

    @property
    def episodes(self) -> Floats:
        """An alias of `curve_at`."""
        return self.curve_at

    @property
    def curve_of(self) -> str:
        """The name of the metric of `curve` and `overall`."""
        return self.spec.measure

    def __repr__(self) -> str:
        settings = self.settings
        rule = settings.rule
        rule_values = (
            f"{setting.key}={settings.get_value(setting):g}" for setting in rule.settings
        )
        name = " ".join([rule.label, f"alpha={settings.alpha:g}", *rule_values])
        if rule.learns_state_values:
            summary = f"{self.curve_of} {self.curve[-1]:.4g}"
        else:
            mean = f"{self.mean_return_last:.4g} ± {self.ci95:.2g}"
            summary = f"mean_return_last={mean}, greedy={self.greedy}"
        return f"<Result {name}: {self.seeds:,} seeds, {summary}>"
