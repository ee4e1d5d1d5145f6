"""The Python interface: `tdtui.Run`, `tdtui.solve` and `tdtui.compare`."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from itertools import compress
from numbers import Integral
from typing import TYPE_CHECKING, Self

from tdtui.agent.episode_stats import RECENT_EPISODE_COUNT, EpisodeList
from tdtui.agent.rule import PREDICTION
from tdtui.agent.step_record import StepRecord
from tdtui.agent.training import train_learner, train_to_completion
from tdtui.agent.types import NO_ACTION, Floats, Integers
from tdtui.agent.user.rule import load_user_rule
from tdtui.analysis.exact.objective import Objective
from tdtui.analysis.exact.solution import Solution
from tdtui.analysis.learners import create_learner
from tdtui.analysis.table_reader import add_initial_table, add_initial_tables
from tdtui.errors import InputError
from tdtui.signals import defer_interrupts
from tdtui.text import pluralize
from tdtui.world.loader import ensure_environment

if TYPE_CHECKING:
    from tdtui.analysis.compare import Result

_FIXED_SETTINGS = ("algo", "seed", "q0")  # they determine how a run starts


class Run:
    """One agent learning in one world.

    `world` is a `World`, or anything that `tdtui.load` takes. The keywords are the fields of
    `tdtui.Settings`, and override the world's own settings. `algo` may also be a .py file or a
    function. For one seed, any mix of `step` and `train` gives bit-identical results.

    `initial_table` has the values to start from: a .csv or .npy file as `tdtui train --table`
    writes it, or an array shaped like `q`, or like `v` for a rule that learns V.
    """

    def __init__(self, world: object, *, initial_table: object = None, **settings: object) -> None:
        self.world = ensure_environment(world)
        if "algo" in settings:
            settings["algo"] = load_user_rule(settings["algo"])
        run_settings = self.world.settings.with_changes(settings)
        self.settings = add_initial_table(run_settings, initial_table, self.world)
        self._episodes = EpisodeList()
        self._learner = create_learner(self.world.model, self.settings, self._episodes)

    def __copy__(self) -> Self:
        """Return an independent run that shares only the world with this one."""
        shared_objects = self.world, self.world.model
        return deepcopy(self, {id(shared): shared for shared in shared_objects})

    def __repr__(self) -> str:
        rule = self.settings.rule
        parts = [pluralize(self.episodes, rule.episode_noun), pluralize(self.steps, rule.step_noun)]
        if self.episodes and not rule.learns_state_values:
            parts.append(f"mean return lately {self.returns[-RECENT_EPISODE_COUNT:].mean():.4g}")
        return f"<Run of {rule.label} on {self.world.name}: {', '.join(parts)}>"

    def step(
        self, action: int | str | None = None, next_action: int | str | None = None
    ) -> StepRecord:
        """Make one update, and return its numbers.

        `action` is the name or the index of the action to take, and `next_action` that of a′, which
        the next step takes unless the episode ends. By default, the policy chooses both.
        """
        learner = self._learner
        next_action_index = NO_ACTION
        if next_action is not None:
            if not self.settings.rule.is_sample_based:
                raise InputError(f"{self.settings.algo} takes no actions, so it has no next_action")
            next_action_index = self._resolve_action("next_action", next_action)
        position = learner.position
        if action is not None:
            learner.force_action(self._resolve_action("action", action))
        try:
            self._check_next_action(next_action_index)
        except InputError:
            learner.position = position
            raise
        with defer_interrupts():
            return learner.step(next_action_index)

    def _check_next_action(self, next_action: int) -> None:
        """Raise `InputError` if `next_action` is unavailable where the next step will lead."""
        mdp = self._learner.model
        if next_action == NO_ACTION or mdp.available is None:
            return
        transition = self._learner.peek_transition()
        is_available = mdp.available[transition.next_state]
        if not (transition.terminated or is_available[next_action]):
            raise InputError(
                f"next_action must be one of {', '.join(compress(mdp.action_names, is_available))} "
                f"in the next state, not {mdp.action_names[next_action]!r}"
            )

    def _resolve_action(self, parameter: str, action: object) -> int:
        names = self.world.model.action_names
        if isinstance(action, str) and action in names:
            return names.index(action)
        if isinstance(action, Integral) and 0 <= int(action) < len(names):
            return int(action)
        raise InputError(
            f"{parameter} must be one of {', '.join(names)}, or an index from 0 to "
            f"{len(names) - 1}, not {action!r}"
        )

    def train(
        self, episodes: int | None = None, *, progress: Callable[[float], None] | None = None
    ) -> None:
        """Learn until `episodes` more episodes, or sweeps, have ended.

        By default the number comes from the settings, and sweeps stop once the values converge.
        `progress` is called with the fraction done.
        """
        if episodes is None:
            train_to_completion(self._learner, progress)
        else:
            train_learner(self._learner, _validate_episode_count(episodes), progress)

    def change(self, **settings: object) -> None:
        """Continue the run with changed `settings`. `algo`, `seed` and `q0` cannot change."""
        if "initial_table" in settings:
            raise InputError("initial_table cannot change during a run: start a new Run")
        new_settings = self.settings.with_changes(settings)
        for key in _FIXED_SETTINGS:
            old_value, new_value = getattr(self.settings, key), getattr(new_settings, key)
            if new_value != old_value:
                raise InputError(
                    f"{key} cannot change from {old_value!r} to {new_value!r} during a run: "
                    "start a new Run"
                )
        self.settings = new_settings
        self._learner.configure(self.world.model, new_settings)

    @property
    def q(self) -> Floats:
        """The live Q table, shaped [row, column, action]. For Double Q, the mean of both tables."""
        if self.settings.rule.learns_state_values:
            raise InputError(f"{self.settings.algo} learns V, so its table is Run.v")
        return self.world.reshape_table(self._learner.q)

    @property
    def v(self) -> Floats:
        """The live V table, shaped [row, column]. For a rule that learns Q, a copy of max Q."""
        if self.settings.rule.learns_state_values:
            return self.world.reshape_table(self._learner.q[:, 0])
        return self.world.reshape_table(self._learner.q.max(axis=1))

    @property
    def errors(self) -> Floats:
        """For a prediction rule, the RMS error of V after each episode."""
        if self.settings.rule.family != PREDICTION:
            raise InputError(
                f"only prediction rules record their errors, not {self.settings.algo}: "
                'use tdtui.compare with measure="rms-error"'
            )
        return self._episodes.measures

    @property
    def visits(self) -> Integers:
        """How often each entry of the table was visited, with the shape of `q` or `v`."""
        if self.settings.rule.learns_state_values:
            return self.world.reshape_table(self._learner.visits[:, 0])
        return self.world.reshape_table(self._learner.visits)

    @property
    def returns(self) -> Floats:
        """The undiscounted return of each finished episode, or the largest change in each sweep."""
        return self._episodes.returns

    @property
    def lengths(self) -> Integers:
        """The number of steps in each finished episode."""
        return self._episodes.lengths

    @property
    def steps(self) -> int:
        """The number of steps, or backups, made so far."""
        return self._learner.position.steps

    @property
    def episodes(self) -> int:
        """The number of episodes, or sweeps, finished so far."""
        return self._learner.position.episodes


def _validate_episode_count(episodes: object) -> int:
    if not isinstance(episodes, Integral) or int(episodes) < 0:
        raise InputError(f"episodes must be a whole number from 0 up, not {episodes!r}")
    return int(episodes)


def solve(
    world: object, gamma: float | None = None, epsilon: float = 0.0, policy: str = "optimal"
) -> Solution:
    """Return the exact values of `world`, with tables shaped like those of a `Run`.

    They are the optimal values, or with `epsilon` > 0 those of the best ε-greedy policy. With
    `policy` "random" or "map", they are the values of that policy. `gamma` defaults to the world's.
    """
    environment = ensure_environment(world)
    changes: dict[str, object] = {"epsilon": epsilon, "policy": policy}
    if gamma is not None:
        changes["gamma"] = gamma
    settings = environment.settings.with_changes(changes)
    objective = Objective(settings.gamma, settings.epsilon, policy=settings.policy)
    solution = objective.solve(environment.model)
    return replace(
        solution,
        q=environment.reshape_table(solution.q.copy()),
        v=environment.reshape_table(solution.v.copy()),
        best=environment.reshape_table(solution.best.copy()),
    )


def compare(
    world: object,
    seeds: int = 100,
    *,
    measure: str = "",
    steps: int | None = None,
    threads: int | None = None,
    exact: bool = True,
    initial_table: object = None,
    progress: Callable[[float, list["Result"]], None] | None = None,
    **settings: object,
) -> list["Result"]:
    """Train `seeds` seeds of each combination of `settings`, and return a `Result` for each.

    `world` may be a dict of worlds by name. The keywords are the fields of `tdtui.Settings`, each
    with one value or a list. A dict gives each rule its own values, as in
    `alpha={"sarsa": [0.1, 0.2], "q-learning": 0.5}`. `algo` defaults to Q-learning and SARSA, and
    `seed` is the first seed.

    `measure` names the metric of the curves. With `steps`, each run makes that many steps, and its
    curve is by step. `exact=False` skips solving the world. `progress` is called with the fraction
    done and the results so far. Every run starts from `initial_table`, as in `Run`.
    """
    from tdtui.analysis.compare import ComparisonSpec, build_variants, run_comparison
    from tdtui.analysis.compare.variants import WorldVariant

    if isinstance(world, dict) and world:
        worlds = [
            WorldVariant(ensure_environment(layout), {"layout": str(name)})
            for name, layout in world.items()
        ]
    else:
        worlds = [WorldVariant(ensure_environment(world), {})]
    variants = add_initial_tables(build_variants(worlds, settings), initial_table)
    spec = ComparisonSpec(measure=str(measure), steps=steps)
    return run_comparison(variants, seeds, spec, threads=threads, exact=exact, on_progress=progress)
