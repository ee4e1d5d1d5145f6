"""The comparison that the lab's compare screen configures and runs in a child process."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from tdtui.agent.rule import Rule
from tdtui.agent.settings import SETTINGS, Settings
from tdtui.analysis.compare import ComparisonSpec, Result, Variant, build_variants
from tdtui.analysis.compare.config import TIME_AXES, select_default_metric
from tdtui.analysis.compare.variants import WorldVariant
from tdtui.analysis.exact.matrices import is_small_model
from tdtui.analysis.greedy.evaluation import has_goal
from tdtui.analysis.metrics import Metric, list_common_metrics
from tdtui.lab import tasks
from tdtui.lab.state import Lab
from tdtui.lab.workers import WorkerKind, WorkerPool, WorkerStoppedError
from tdtui.world.model import LayoutWorld

T = TypeVar("T")

SEED_COUNTS = (1, 3, 10, 30, 100, 300, 1000, 3000, 10_000)
MAX_TRAINING_LENGTH = 10**6  # episodes or sweeps
MAX_SMALL_RUN_SIZE = 10**5  # states × episodes; larger runs get fewer seeds by default
MIN_PARTIAL_SEEDS = 10  # partial results of fewer seeds could suggest the wrong ranking
SWEEP_VALUES = {
    key: setting.sweep_values for key, setting in SETTINGS.items() if setting.sweep_values
}


@dataclass(frozen=True)
class Comparison:
    """The immutable choices of the compare screen.

    `requested_metric` and `requested_axis` take effect only while the selected rules support them.
    """

    world: LayoutWorld
    settings: Settings
    algos: frozenset[str]
    seed_count: int
    has_exact_values: bool
    requested_metric: Metric | None = None
    requested_axis: str = "episode"

    @classmethod
    def from_lab(cls, lab: Lab) -> Self:
        """Return a comparison of the algorithms that `lab` has run, with its current settings."""
        world = lab.timeline.base_world
        settings = lab.settings
        trained = (algo for algo, timeline in lab.experiment.timelines.items() if timeline.steps)
        candidates = {lab.experiment.algo, lab.other_algo, *trained}
        algos = {algo for algo in candidates if _can_compare(lab.rules[algo], settings.rule)}
        is_small = world.model.states * settings.episodes <= MAX_SMALL_RUN_SIZE
        return cls(
            world=world,
            settings=replace(settings, sweeps=max(1, settings.sweeps)),
            algos=frozenset(algos),
            seed_count=1000 if is_small else 30,
            has_exact_values=is_small_model(world.model.states)
            and not lab.preferences.hide_answers,
        )

    @property
    def rules(self) -> list[Rule]:
        """The selected rules, in menu order."""
        return [rule for algo, rule in self.settings.rules.items() if algo in self.algos]

    @property
    def available_x_axis_keys(self) -> list[str]:
        """The time axes, and the settings with sweep values that a selected rule reads."""
        rule_settings = [replace(self.settings, algo=rule.name) for rule in self.rules]
        setting_keys = [
            key
            for key in SWEEP_VALUES
            if any(settings.uses_setting(key) for settings in rule_settings)
        ]
        setting_keys.sort(key=lambda key: key == "q0")  # after the rules' own settings, such as n
        return [*TIME_AXES, *setting_keys]

    @property
    def axis(self) -> str:
        """The x axis in effect."""
        return (
            self.requested_axis if self.requested_axis in self.available_x_axis_keys else "episode"
        )

    @property
    def metric(self) -> Metric:
        """The metric in effect."""
        if self.requested_metric and self.requested_metric in self._list_metrics():
            return self.requested_metric
        return select_default_metric(self._build_variants())

    def with_next_metric(self) -> Self:
        """Return a copy with the next metric that all selected rules have."""
        metric = _get_next_choice(self.metric, self._list_metrics())
        return replace(self, requested_metric=metric)

    def with_next_axis(self) -> Self:
        """Return a copy with the next of `available_x_axis_keys`."""
        return replace(self, requested_axis=_get_next_choice(self.axis, self.available_x_axis_keys))

    def with_algo_toggled(self, algo: str) -> Self:
        """Return a copy in which `algo` is selected or deselected. The last one stays selected.

        A rule that cannot be compared with the selected ones replaces them.
        """
        if not _can_compare(self.settings.rules[algo], self.rules[0]):
            return replace(self, algos=frozenset({algo}))
        algos = self.algos ^ {algo}
        return replace(self, algos=algos) if algos else self

    def with_seed_count_shifted(self, offset: int) -> Self:
        """Return a copy whose seed count is `offset` entries further along `SEED_COUNTS`."""
        index = SEED_COUNTS.index(self.seed_count) + offset
        return replace(self, seed_count=SEED_COUNTS[max(0, min(len(SEED_COUNTS) - 1, index))])

    def with_length_scaled(self, factor: float) -> Self:
        """Return a copy whose number of episodes or sweeps is multiplied by `factor`."""
        key = "episodes" if self.rules[0].is_sample_based else "sweeps"
        length = max(1, min(MAX_TRAINING_LENGTH, int(getattr(self.settings, key) * factor)))
        return replace(self, settings=self.settings.with_values({key: length}))

    async def run(
        self, worker_pool: WorkerPool, on_results: Callable[[float | None, list[Result]], None]
    ) -> None:
        """Run the comparison in a process of `worker_pool`.

        `on_results` gets the fraction done and the partial results, and finally None and the
        complete results.
        """

        def report_progress(fraction: float, results: list[Result]) -> None:
            has_enough_seeds = all(result.seeds >= MIN_PARTIAL_SEEDS for result in results)
            on_results(fraction, results if has_enough_seeds else [])

        variants = [
            (variant.settings, {"algo": variant.settings.algo} | variant.swept_values)
            for variant in self._build_variants()
        ]
        spec = ComparisonSpec(measure=self.metric.name, by=self.axis)
        with suppress(WorkerStoppedError):
            results = await worker_pool.call(
                WorkerKind.COMPARISON,
                tasks.run_comparison,
                self.world.source,
                variants,
                self.seed_count,
                spec,
                self.has_exact_values,
                on_progress=report_progress,
            )
            on_results(None, results)

    def _list_metrics(self) -> list[Metric]:
        """Return the metrics that the world and all selected rules have."""
        metrics = list_common_metrics(self.rules)
        return [metric for metric in metrics if not metric.needs_goal or has_goal(self.world.model)]

    def _build_variants(self) -> list[Variant]:
        choices: dict[str, object] = {"algo": self.rules}
        if self.axis not in TIME_AXES:
            current_value = self.settings.get_value(SETTINGS[self.axis])
            choices[self.axis] = sorted({*SWEEP_VALUES[self.axis], current_value})
        world = replace(self.world, settings=self.settings)
        return build_variants([WorldVariant(world, {})], choices)


def _can_compare(rule: Rule, other: Rule) -> bool:
    """Return whether both rules learn the same kind of table, both by samples or by sweeps."""
    return (
        rule.learns_state_values == other.learns_state_values
        and rule.is_sample_based == other.is_sample_based
    )


def _get_next_choice(choice: T, choices: list[T]) -> T:
    return choices[(choices.index(choice) + 1) % len(choices)]
