"""The functions that a worker can run.

Each one takes picklable arguments and a `progress` callback. A world is passed as its `source`,
with the `start_step` that selects one of its maps.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from tdtui.agent.episode_stats import LearningCurve
from tdtui.agent.kernel import Kernel, compile_kernels
from tdtui.agent.settings import Settings
from tdtui.agent.types import Floats, Integers
from tdtui.analysis.exact import Solution
from tdtui.analysis.exact.objective import Objective
from tdtui.analysis.exact.progress import ProgressCallback
from tdtui.analysis.greedy_path import build_path_kernel_examples
from tdtui.analysis.layout_checks import check_layout
from tdtui.analysis.learners import create_learner
from tdtui.analysis.run_report import ExactValues, compute_exact_values
from tdtui.analysis.table_metrics import TableMetrics, compute_table_metrics
from tdtui.lab.worlds import get_or_build_world
from tdtui.mdp import MDP
from tdtui.world.model import LayoutWorld, Source

if TYPE_CHECKING:
    from tdtui.analysis.compare import ComparisonSpec, Result

MAX_INTERPRETED_PATH_STATES = 1000  # in a larger world, the greedy path search is compiled too

# The cache of worlds is weak. This reference keeps a worker's world built between calls.
_last_world: LayoutWorld | None = None


def _load_world(source: Source, start_step: int = 0) -> LayoutWorld:
    global _last_world
    _last_world = get_or_build_world(source)
    return _last_world.at_step(start_step)


def solve_objective(
    source: Source,
    start_step: int,
    objective: Objective,
    *,
    progress: ProgressCallback | None = None,
) -> ExactValues:
    """Solve `objective` exactly, and find the best path of the solution."""
    return compute_exact_values(_load_world(source, start_step).model, objective, progress)


def compute_solution(
    source: Source,
    start_step: int,
    objective: Objective,
    *,
    progress: ProgressCallback | None = None,
) -> Solution:
    """Solve `objective` exactly."""
    return objective.solve(_load_world(source, start_step).model, progress)


def find_layout_warnings(
    source: Source, start_step: int, settings: Settings, *, progress: ProgressCallback | None = None
) -> list[str]:
    """Return the messages of the layout checks that fail with `settings`."""
    findings = check_layout(_load_world(source, start_step), settings, progress=progress)
    if (
        source.path is None and not source.is_builtin
    ):  # an import has no misspelled labels to correct
        findings = [finding for finding in findings if finding.code != "unreachable-state"]
    return [finding.message for finding in findings]


def evaluate_table(
    source: Source,
    start_step: int,
    settings: Settings,
    episode_count: int,
    q: Floats,
    visits: Integers,
    solution: Solution,
    *,
    progress: ProgressCallback | None = None,
) -> TableMetrics:
    """Compare the table `q`, learned in `episode_count` episodes, with the exact `solution`."""
    mdp = _load_world(source, start_step).model
    return compute_table_metrics(mdp, settings, episode_count, q, visits, solution, progress)


class KernelSpec(NamedTuple):
    """A spec holds everything that determines which kernels a run needs."""

    settings: Settings
    action_count: int
    state_count: int


def build_kernel_examples(spec: KernelSpec) -> dict[Kernel, tuple[Any, ...]]:
    """Return the kernels for `spec`, each with example arguments to compile it for."""
    # Only the types of the MDP's arrays matter, so one state with terminal actions is enough.
    action_names = [""] * spec.action_count
    outcomes = [[(1.0, 0, 0.0, True)] for _ in action_names]
    mdp = MDP.from_table([outcomes], {0: 1.0}, action_names)
    settings = replace(spec.settings, policy="random")
    learner = create_learner(mdp, settings, LearningCurve(), is_interactive=True)
    examples = learner.get_example_arguments()
    if spec.state_count > MAX_INTERPRETED_PATH_STATES:
        return examples | build_path_kernel_examples(mdp)
    return examples


def compile_run_kernels(spec: KernelSpec, *, progress: object = None) -> str:
    """Compile the kernels for `spec`. Return why the rule stays interpreted, or an empty string."""
    compile_kernels(build_kernel_examples(spec))
    return spec.settings.rule.interpreted_reason


def run_comparison(
    source: Source,
    variants: Sequence[tuple[Settings, dict[str, Any]]],
    seed_count: int,
    spec: "ComparisonSpec",
    exact: bool,
    *,
    progress: Callable[[float, list["Result"]], None],
) -> list["Result"]:
    """Compare `variants`, each given as its settings and its swept values, over many seeds.

    With `exact`, the results include the exact values.
    """
    from tdtui.analysis import compare

    world = _load_world(source)
    world_variants = [compare.Variant(world, settings, swept) for settings, swept in variants]
    return compare.run_comparison(
        world_variants, seed_count, spec, exact=exact, on_progress=progress
    )
