"""The configuration of a comparison: its metric, its x axis, its size limits and its threads."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral

from tdtui.agent.episode_stats import LearningCurve
from tdtui.agent.measures import measure_nothing
from tdtui.agent.rule import Rule
from tdtui.agent.settings import SETTINGS
from tdtui.agent.training import train_to_completion
from tdtui.analysis import metrics
from tdtui.analysis.compare.variants import Variant, collect_keys, validate_variant_count
from tdtui.analysis.greedy.evaluation import has_goal
from tdtui.analysis.learners import create_learner
from tdtui.analysis.metrics import METRICS, Metric, list_common_metrics
from tdtui.errors import InputError, suggest_choices

MAX_SEEDS = 10**9
MAX_STEPS = 10**12
MAX_THREADS = 256
MAX_TABLE_ENTRIES = 1 << 25  # summed over the value tables of all results

TIME_AXES = ("episode", "step")


@dataclass(frozen=True)
class ComparisonSpec:
    """What a comparison measures, and what it plots that against.

    Attributes:
        measure: A key of `METRICS`, or "" for the default.
        by: The x axis: "episode", "step", a swept key, or "" for the default.
        steps: The length of each run in steps, or None to use the episodes of its settings.
        are_steps_inferred: Whether `steps` was derived for the x axis, and not requested.
    """

    measure: str = ""
    by: str = ""
    steps: int | None = None
    are_steps_inferred: bool = False

    @property
    def metric(self) -> Metric:
        """The metric that `measure` names. The spec must have been resolved."""
        return METRICS[self.measure]

    @property
    def is_by_setting(self) -> bool:
        """Whether the x axis is a swept key, and not the episode or the step."""
        return self.by not in TIME_AXES

    def resolve(self, variants: Sequence[Variant]) -> "ComparisonSpec":
        """Return a copy that is validated for `variants`, with the defaults filled in."""
        metric = _resolve_metric(self.measure, variants)
        for variant in variants:
            _validate_variant(variant, metric)
        steps = self.steps
        if steps is not None:
            if not isinstance(steps, Integral) or not 1 <= steps <= MAX_STEPS:
                raise InputError(
                    f"steps must be a whole number from 1 to {MAX_STEPS:,}, not {steps!r}"
                )
            steps = int(steps)
        axis = _resolve_axis(self.by, steps, variants)
        if axis == "step" and steps is None:
            steps = max(map(_count_first_seed_steps, variants))
            return ComparisonSpec(metric.name, axis, steps, are_steps_inferred=True)
        return ComparisonSpec(metric.name, axis, steps, self.are_steps_inferred)

    def should_stop_on_convergence(self, rule: Rule) -> bool:
        """Return whether `rule` is dynamic programming with no requested number of steps."""
        return not rule.is_sample_based and (self.steps is None or self.are_steps_inferred)


def select_default_metric(variants: Sequence[Variant]) -> Metric:
    """Return the metric by which `variants` are compared if none is requested."""
    if any(variant.settings.rule.learns_state_values for variant in variants):
        return metrics.RMS_ERROR
    if all(variant.world.has_only_goal_reward for variant in variants):
        return metrics.STEPS
    return metrics.RETURN


def _resolve_metric(requested_name: str, variants: Sequence[Variant]) -> Metric:
    name = requested_name.strip().lower().replace("_", "-")
    if not name:
        return select_default_metric(variants)
    if name not in METRICS:
        raise InputError(
            f"there is no measure {requested_name!r}. {suggest_choices(name, METRICS)}"
        )
    return METRICS[name]


def _validate_variant(variant: Variant, metric: Metric) -> None:
    settings = variant.settings
    if not metric.is_defined_for(settings.rule):
        names = ", ".join(supported.name for supported in list_common_metrics([settings.rule]))
        raise InputError(f"{settings.algo} has no {metric.name}. It has {names}.")
    if metric.needs_goal and not has_goal(variant.world.model):
        raise InputError(
            f"{variant.world.name} has no goal, so it has no {metric.name}. Try greedy-return."
        )
    if settings.training_length == 0:
        raise InputError("sweeps must be at least 1 in a comparison, not 0")


def _resolve_axis(requested_axis: str, steps: int | None, variants: Sequence[Variant]) -> str:
    value_counts = _count_numeric_swept_values(variants)
    axis = requested_axis.strip().removeprefix("--").replace("-", "_")
    if not axis:
        if steps:
            return "step"
        return max(value_counts, key=value_counts.__getitem__, default="episode")
    if axis == "sweep":
        axis = "episode"

    allowed_axes = [*TIME_AXES, *value_counts]
    if axis not in allowed_axes:
        if axis in SETTINGS:
            option = f"--{axis.replace('_', '-')}"
            raise InputError(f"to plot by {axis}, give {option} a list of numbers, with commas")
        raise InputError(
            f"--by takes {', '.join(allowed_axes)}, or a setting with a list of numbers, "
            f"not {axis!r}"
        )
    if axis == "episode" and steps:
        raise InputError(
            f"--by episode cannot be combined with --steps {steps}, since the runs then differ "
            "in their numbers of episodes: use --by step"
        )
    return axis


def _count_numeric_swept_values(variants: Sequence[Variant]) -> dict[str, int]:
    """Return the number of distinct values of each swept key whose values are all numbers."""
    value_counts = {}
    for key in collect_keys(variant.swept_values for variant in variants):
        values = [variant.swept_values[key] for variant in variants if key in variant.swept_values]
        if all(type(value) in (int, float) for value in values):  # excludes bool
            value_counts[key] = len(set(values))
    return value_counts


def _count_first_seed_steps(variant: Variant) -> int:
    """Return the steps of a full run, rounded to two digits if they depend on the seed."""
    learner = create_learner(
        variant.world.model, variant.settings, LearningCurve(), measure_nothing
    )
    train_to_completion(learner)
    if not variant.settings.rule.is_sample_based:
        return learner.position.steps
    return int(float(f"{learner.position.steps:.2g}"))


def validate_comparison_size(variants: Sequence[Variant], seed_count: int) -> None:
    """Raise `InputError` if there are too many variants or seeds."""
    validate_variant_count(len(variants))
    seed_count = _validate_count("seeds", seed_count, MAX_SEEDS)

    mdps = (variant.world.model for variant in variants)
    pair_count = max(mdp.states * mdp.actions for mdp in mdps)
    max_variants = MAX_TABLE_ENTRIES // pair_count
    if len(variants) > max_variants:
        raise InputError(
            f"a world with {pair_count:,} state-action pairs takes up to {max_variants} variants, "
            f"not {len(variants):,}"
        )

    first_seed = max(variant.settings.seed for variant in variants)
    max_seed = SETTINGS["seed"].maximum
    if first_seed + seed_count - 1 > max_seed:
        raise InputError(
            f"{seed_count:,} seeds from seed {first_seed:,} exceed the maximum seed, {max_seed:,}"
        )


def resolve_thread_count(threads: int | None) -> int:
    """Return `threads` if given, or else TDTUI_THREADS, or else the number of usable cores."""
    if threads is not None:
        return _validate_count("threads", threads, MAX_THREADS)
    if raw_text := os.environ.get("TDTUI_THREADS", "").strip():
        value = int(raw_text) if raw_text.isdecimal() else raw_text
        return _validate_count("TDTUI_THREADS", value, MAX_THREADS)
    if hasattr(os, "sched_getaffinity"):
        return min(len(os.sched_getaffinity(0)), MAX_THREADS)
    return min(os.cpu_count() or 1, MAX_THREADS)


def _validate_count(name: str, value: object, maximum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= int(value) <= maximum:
        raise InputError(f"{name} must be a whole number from 1 to {maximum:,}, not {value!r}")
    return int(value)
