"""Learners, which run a rule in an MDP: in recorded single steps, or in fast batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tdtui.agent.backup import Backup, Target, compute_alpha, create_backup
from tdtui.agent.episode_stats import EpisodeSink
from tdtui.agent.features import ALL_FEATURES, Feature
from tdtui.agent.kernel import CompiledKernel, Kernel, compile_kernels, to_memoryviews
from tdtui.agent.loop import run_steps
from tdtui.agent.measures import TableMeasure, measure_nothing
from tdtui.agent.policy import (
    compute_episode_epsilon,
    compute_state_policy,
    get_row,
    sample_action,
)
from tdtui.agent.rule import Rule
from tdtui.agent.rules import RULES
from tdtui.agent.sampling import draw_start_state, hash_counter
from tdtui.agent.settings import Settings
from tdtui.agent.step_record import ExpectedUpdate, OutcomeTerm, StepRecord, Update
from tdtui.agent.sweeps import (
    CONVERGENCE_SWEEP_COUNT,
    IN_PLACE,
    SweepRule,
    find_next_active_state,
    is_converged,
    run_sweeps,
)
from tdtui.agent.tables import SavedArray, Tables
from tdtui.agent.types import (
    FORCED,
    GREEDY,
    NO_ACTION,
    NO_STATE,
    TRACE_COLUMNS,
    Agent,
    Array,
    Breakpoint,
    Floats,
    LoopOutputs,
    Position,
    StepSize,
    Transition,
    UpdateLog,
)
from tdtui.errors import InputError
from tdtui.mdp import MDP

MAX_EPISODES_PER_CALL = 1 << 15
MAX_TRACE_ROWS_PER_CALL = 1 << 15
NO_BREAKPOINT = Breakpoint(
    enabled=False,
    event_mask=0,
    on_exploration=False,
    watched_state=NO_STATE,
    greedy_actions=np.zeros((0, 0), np.bool_),
    allowed_actions=np.zeros((0, 0), np.bool_),
    hit=np.zeros(1, np.bool_),
)

_ALPHA_CACHE_SIZE = 1 << 20
_MAX_BRANCHING_ACTIONS = 4  # with more, a single run too finds the greedy action faster branchless
_NO_TRACE_ROWS = np.zeros((0, len(TRACE_COLUMNS)))
_ONE_STEP_RULES = [rule for rule in RULES.values() if rule.is_one_step]

# Returns the policy that the rule evaluates, and the exact values that the measure reads.
ReferenceTableProvider = Callable[[MDP, Settings, TableMeasure], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A copy of a learner's whole mutable state, which can be restored or saved."""

    position: Position
    rng_counter: int
    arrays: dict[str, SavedArray]

    @property
    def nbytes(self) -> int:
        """The size of the arrays in bytes."""
        return sum(array.nbytes for array in self.arrays.values())


class Learner:
    """One run of a sample-based rule in an MDP.

    For a given seed, any mix of `step` and `advance`, compiled or not, gives identical results.
    `initial_model` may have scheduled changes. `model` is the MDP of the current episode.

    The kernel of an interactive learner has breakpoints, and serves every setting and MDP, so that
    changing those needs no compilation. Any other has only the features that its run uses.
    """

    overhead_seconds = 0.0  # the part of the last `advance` that did not depend on its step count

    def __init__(
        self,
        mdp: MDP,
        settings: Settings,
        episode_sink: EpisodeSink,
        measure: TableMeasure,
        get_reference_tables: ReferenceTableProvider,
        is_interactive: bool = False,
    ) -> None:
        self.rule = settings.rule
        self.episode_sink = episode_sink
        self.measure = measure
        self._get_reference_tables = get_reference_tables
        self._is_interactive = is_interactive
        self._step_recorder: Callable[[Floats], None] | None = None
        self.tables = Tables(self.rule, mdp, settings.q0, settings.initial_values)
        self.q = self.tables.q
        self.visits = self.tables.visits
        self.rng = np.zeros(1, np.uint64)
        self.position = _create_episode_start(steps=0, episodes=0)
        self.configure(mdp, settings)
        self._start_run(settings.seed)

    def __getstate__(self) -> tuple[tuple[Any, ...], Snapshot]:
        constructor_arguments = (
            self.initial_model,
            self.settings,
            self.episode_sink,
            self.measure,
            self._get_reference_tables,
            self._is_interactive,
        )
        return constructor_arguments, self.take_snapshot()

    def __setstate__(self, state: tuple[tuple[Any, ...], Snapshot]) -> None:
        constructor_arguments, snapshot = state
        Learner.__init__(self, *constructor_arguments)
        self.restore(snapshot)

    @property
    def episode_start_step(self) -> int:
        """The step at which the current episode began."""
        return self.position.steps - self.position.episode_steps

    @property
    def epsilon(self) -> float:
        """ε in the current episode. It is unused if ε follows the visit counts."""
        return compute_episode_epsilon(self.agent.exploration, self.position.episodes)

    @property
    def action_preferences(self) -> Array:
        """A [state, action] array that is highest for the actions that the policy prefers."""
        return self.agent.policy if self.rule.learns_state_values else self.q

    @property
    def is_compiled(self) -> bool:
        """Whether `advance` runs compiled code."""
        return self.kernel.compiled is not None

    def configure(self, mdp: MDP, settings: Settings) -> None:
        """Continue with other `settings`, or in another `mdp` of the same size."""
        self.initial_model = mdp
        self.settings = settings
        self.model = mdp.at_step(self.episode_start_step)
        self.agent = self._create_agent()
        self.kernel = self._create_kernel(tuple(map(type, self.agent.rule_settings)))
        self._interpreter_dynamics = to_memoryviews(self.model.dynamics)
        self._interpreter_agent = self.agent._replace(
            visits=self.visits.data,
            rng=self.rng.data,
            memory=tuple(
                to_memoryviews(structure) if isinstance(structure, tuple) else structure
                for structure in self.agent.memory
            ),
        )

    def _create_agent(self) -> Agent:
        settings = self.settings
        policy, exact_values = self._get_reference_tables(self.model, settings, self.measure)
        step_size = StepSize(
            alpha=settings.alpha,
            by_visits=settings.alpha_schedule == "visits",
            power=settings.alpha_power,
            alpha_cache=_get_alpha_cache(settings.alpha_power),
        )
        return Agent(
            q=self.q,
            v=self.q.reshape(-1),
            visits=self.visits,
            policy=policy,
            exact_values=exact_values,
            rng=self.rng,
            action_buffer=np.zeros(self.model.actions),
            memory=tuple(self.tables.memory.values()),
            rule_settings=tuple(map(settings.get_value, self.rule.settings)),
            step_size=step_size,
            exploration=settings.exploration_config._replace(
                has_unavailable_actions=self.model.available is not None
            ),
            gamma=settings.gamma,
            max_steps=settings.max_steps,
            log=UpdateLog(NO_BREAKPOINT, None),
        )

    def _create_kernel(self, setting_types: tuple[type, ...]) -> Kernel:
        rule_attributes = (
            "update_adapter",
            "action_selector",
            "needs_next_action",
            "reports_changes",
            "learns_state_values",
        )
        return Kernel(
            run_steps,
            self.model.actions,
            self.rule,
            rule_attributes,
            setting_types,
            options=(self.measure,),
            features=self._select_features(),
        )

    def _select_features(self) -> frozenset[Feature]:
        if self._is_interactive:
            features = set(ALL_FEATURES - {Feature.TRACE_ROWS, Feature.BRANCHLESS_SELECTION})
        else:
            features = {Feature.VISIT_COUNTS, Feature.MEASURE}
            features |= select_features(self.initial_model, self.settings)
        if self.measure is measure_nothing:
            features.discard(Feature.MEASURE)
        if self._step_recorder:
            features.add(Feature.TRACE_ROWS)
        if self.model.actions > _MAX_BRANCHING_ACTIONS:
            features.add(Feature.BRANCHLESS_SELECTION)
        return frozenset(features)

    def set_step_recorder(self, recorder: Callable[[Floats], None]) -> None:
        """Pass all further steps to `recorder`, as arrays of [step, column of `TRACE_COLUMNS`]."""
        self._step_recorder = recorder
        self.configure(self.initial_model, self.settings)

    def reset(self, seed: int) -> None:
        """Discard everything that was learned, and start again with `seed`."""
        self.tables.clear()
        self._start_run(seed)

    def set_state_values(self, state: int, values: Sequence[float]) -> None:
        """Set the row of `state` in the table to `values`. A NaN leaves its entry unchanged."""
        self.tables.set_values(state, np.array([values], np.float64))

    def restart_episode(self) -> None:
        """Abandon the current episode, and clear the rule's per-episode memory."""
        self.tables.clear(only_episode=True)
        self._start_episode(self.position.steps, self.position.episodes)

    def _start_run(self, seed: int) -> None:
        self.rng[0] = hash_counter(seed)
        self._start_episode(steps=0, episodes=0)

    def _start_episode(self, steps: int, episodes: int) -> None:
        # The position determines the model, which the start state is then drawn from.
        self._set_position(_create_episode_start(steps, episodes))
        self.position = self.position._replace(state=self._select_start_state())

    def _select_start_state(self) -> int:
        return draw_start_state(self._interpreter_dynamics, self._interpreter_agent.rng)

    def _set_position(self, position: Position) -> None:
        """Set `position`, and switch to the MDP that applies at the start of its episode."""
        self.position = position
        if self._is_model_outdated():
            self.configure(self.initial_model, self.settings)

    def _is_model_outdated(self) -> bool:
        return self.initial_model.at_step(self.episode_start_step) is not self.model

    def take_snapshot(self) -> Snapshot:
        """Return a copy of the position, the generator's state and all tables."""
        return Snapshot(self.position, int(self.rng[0]), self.tables.save())

    def restore(self, snapshot: Snapshot) -> None:
        """Return to the state in `snapshot`. The episode sink is left unchanged."""
        self._set_position(snapshot.position)
        self.rng[0] = snapshot.rng_counter
        self.tables.restore(snapshot.arrays)

    def get_example_arguments(self) -> dict[Kernel, tuple[Any, ...]]:
        """Return the learner's kernel, mapped to arguments of the types to compile it for."""
        outputs = self._allocate_outputs(steps=0, episodes=0)
        return {self.kernel: (self.agent, self.model.dynamics, self.position, 0, outputs)}

    def compile(self) -> None:
        """Compile the kernel that `advance` runs, or load it from the cache."""
        compile_kernels(self.get_example_arguments())

    def advance(
        self,
        steps: int,
        episodes: int = MAX_EPISODES_PER_CALL,
        breakpoint: Breakpoint = NO_BREAKPOINT,
    ) -> None:
        """Train for up to `steps` steps and `episodes` episodes, or until `breakpoint` is hit.

        It runs compiled code if the kernel is ready. It may stop early, as at a change of the MDP.
        """
        position, outputs = self._run_loop(self.kernel.compiled, steps, episodes, breakpoint)
        self._commit_progress(position, outputs)

    def _run_loop(
        self, compiled: CompiledKernel | None, steps: int, episodes: int, breakpoint: Breakpoint
    ) -> tuple[Position, LoopOutputs]:
        """Update the tables, interpreted if `compiled` is None.

        The caller passes the result to `_commit_progress`, or restores a snapshot.
        """
        assert self._is_interactive or not breakpoint.enabled
        if self._step_recorder:
            steps = min(steps, MAX_TRACE_ROWS_PER_CALL)
        steps, episodes = self._limit_to_next_model_change(steps, episodes)
        outputs = self._allocate_outputs(steps, min(steps, episodes, MAX_EPISODES_PER_CALL))
        agent = self.agent if compiled else self._interpreter_agent
        if breakpoint.enabled:
            agent = agent._replace(log=UpdateLog(breakpoint, None))
        if compiled:
            position_fields = compiled(agent, self.model.dynamics, self.position, steps, outputs)
        else:
            output_views = to_memoryviews(outputs)._replace(trace_rows=outputs.trace_rows)
            position_fields = self.kernel.interpret(
                agent, self._interpreter_dynamics, self.position, steps, output_views
            )
        return Position._make(position_fields), outputs

    def _limit_to_next_model_change(self, steps: int, episodes: int) -> tuple[int, int]:
        """Reduce the limits so that no episode starts at or after the MDP's next change."""
        for change_step, _ in self.initial_model.changes:
            if change_step > self.episode_start_step:
                steps_until_change = change_step - self.position.steps
                if steps_until_change > 0:
                    return min(steps, steps_until_change), episodes
                return steps, 1
        return steps, episodes

    def _allocate_outputs(self, steps: int, episodes: int) -> LoopOutputs:
        trace_rows = _NO_TRACE_ROWS
        if self._step_recorder:
            trace_rows = np.empty((steps, len(TRACE_COLUMNS)))
        return LoopOutputs(*self.episode_sink.allocate_buffers(episodes), trace_rows)

    def _commit_progress(self, position: Position, outputs: LoopOutputs) -> None:
        """Move to `position`, and pass `outputs` to the step recorder and the episode sink."""
        step_count = position.steps - self.position.steps
        episode_count = position.episodes - self.position.episodes
        self.position = position
        if self._step_recorder:
            self._step_recorder(outputs.trace_rows[:step_count])
        if episode_count:
            self.episode_sink.extend(
                outputs.returns[:episode_count],
                outputs.lengths[:episode_count],
                outputs.measures[:episode_count],
            )
            if self._is_model_outdated():
                self._start_episode(position.steps, position.episodes)

    def force_action(self, action: int) -> None:
        """Force `action` on the next step instead of sampling the policy."""
        self._check_available(self.position.state, action)
        self.position = self.position._replace(action=action, choice_kind=FORCED)

    def _check_available(self, state: int, action: int) -> None:
        available = self.model.available
        if available is None or available[state, action]:
            return
        names = self.model.action_names
        choices = ", ".join(names[choice] for choice in np.flatnonzero(available[state]))
        raise InputError(f"action must be one of {choices} in this state, not {names[action]!r}")

    def peek_transition(self) -> Transition:
        """Return the transition that the next step will make, without making it."""
        transitions: list[Transition] = []

        def capture_transition(agent: Agent, q: Array, transition: Transition) -> None:
            transitions.append(transition)

        rng_counter = self.rng[0]
        self._run_single_step(self._interpreter_agent, capture_transition, needs_next_action=False)
        (transition,) = transitions
        self.visits[self.rule.get_visited_pair(transition)] -= 1
        self.rng[0] = rng_counter
        return transition

    def step(
        self,
        next_action: int = NO_ACTION,
        *,
        with_alternatives: bool = True,
        breakpoint: Breakpoint = NO_BREAKPOINT,
    ) -> StepRecord:
        """Make one interpreted step, and return its record.

        `next_action` forces a′, which the following step then takes. `with_alternatives` also
        records the backups that the other one-step rules would have made.
        """
        is_next_action_forced = next_action != NO_ACTION
        updates: list[Update] = []

        def update_and_record(agent: Agent, q: Array, transition: Transition) -> None:
            if is_next_action_forced and not transition.terminated:
                transition = transition._replace(next_action=next_action, next_choice_kind=FORCED)
            updates.append(self._record_update(agent, transition, with_alternatives))

        agent = self._interpreter_agent._replace(log=UpdateLog(breakpoint, []))
        position, outputs = self._run_single_step(
            agent, update_and_record, self.rule.needs_next_action
        )
        self._commit_progress(position, outputs)
        if is_next_action_forced and self.position.episode_steps:
            self.force_action(next_action)
        return updates[0]

    @np.errstate(all="ignore")
    def _run_single_step(
        self, agent: Agent, update: Callable[..., None], needs_next_action: bool
    ) -> tuple[Position, LoopOutputs]:
        """Interpret one iteration of the loop, with `update` instead of the rule's update."""
        outputs = self._allocate_outputs(steps=1, episodes=1)
        position_fields = run_steps(
            update=update,
            select_action=self.rule.checked_action_selector,
            needs_next_action=needs_next_action,
            reports_changes=self.rule.reports_changes,
            learns_state_values=self.rule.learns_state_values,
            action_count=self.model.actions,
            measure=self.measure,
            agent=agent,
            mdp=self._interpreter_dynamics,
            position=self.position,
            step_limit=1,
            outputs=outputs,
        )
        return Position._make(position_fields), outputs

    def _record_update(self, agent: Agent, step: Transition, with_alternatives: bool) -> Update:
        """Apply the rule to `step`, and return a record of the values before and after."""
        rule = self.rule
        q_before = tuple(get_row(self.q, step.state))
        next_q_before = tuple(get_row(self.q, step.next_state))
        next_policy = compute_state_policy(
            agent.exploration, agent.visits, step.next_state, step.epsilon
        )
        rewards = rule.get_pending_rewards(self.tables.memory, step)
        alternatives = {}
        if with_alternatives and not rule.learns_state_values:
            alternatives = _compute_alternative_backups(rule, agent, step)

        backups = self._apply_rule(agent, step)
        return Update(
            algo=rule.name,
            step_number=self.position.steps + 1,
            episode=self.position.episodes + 1,
            episode_step=self.position.episode_steps + 1,
            backups=backups,
            main_backup=rule.select_main_backup(backups, step) if backups else None,
            transition=step,
            info=self.model.get_outcome_info(step.outcome),
            q_before=q_before,
            next_q_before=next_q_before,
            next_policy=next_policy,
            rewards=rewards,
            alternatives=alternatives,
        )

    def _apply_rule(self, agent: Agent, step: Transition) -> tuple[Backup, ...]:
        """Apply the rule to `step`, and return the backups that it made."""
        if self.rule.reports_changes:
            self.rule.update_adapter(agent, agent.q, step)
            return tuple(agent.log.backups or ())
        return (_apply_single_backup_rule(self.rule, agent, step),)


class SweepLearner(Learner):
    """One run of dynamic programming. Its steps are backups, and its episodes are sweeps."""

    rule: SweepRule
    recent_max_changes: tuple[float, ...] = ()  # the largest change of V in each recent sweep

    @property
    def has_converged(self) -> bool:
        """Whether V has converged and no change of the MDP is pending, so training can stop."""
        if self.initial_model.changes:
            _, final_model = self.initial_model.changes[-1]
            if self.model is not final_model:
                return False
        return is_converged(self.recent_max_changes)

    @property
    def action_preferences(self) -> Array:
        return self.tables.memory.get("preference", self.agent.policy)

    def _create_kernel(self, setting_types: tuple[type, ...]) -> Kernel:
        rule_attributes = ("update_adapter",)
        options = (self.measure,)
        return Kernel(
            run_sweeps, self.model.actions, self.rule, rule_attributes, setting_types, options
        )

    def _select_start_state(self) -> int:
        return find_next_active_state(self._interpreter_dynamics, 0)

    def _commit_progress(self, position: Position, outputs: LoopOutputs) -> None:
        sweep_count = position.episodes - self.position.episodes
        new_changes = outputs.returns[:sweep_count][-CONVERGENCE_SWEEP_COUNT:]
        changes = (*self.recent_max_changes, *new_changes)
        self.recent_max_changes = changes[-CONVERGENCE_SWEEP_COUNT:]
        previous_model = self.model
        super()._commit_progress(position, outputs)
        if self.model is not previous_model:
            self.recent_max_changes = ()

    def set_state_values(self, state: int, values: Sequence[float]) -> None:
        super().set_state_values(state, values)
        self.recent_max_changes = ()

    def force_action(self, action: int) -> None:
        """Raise `InputError`, because dynamic programming takes no actions."""
        raise InputError("Dynamic programming has no agent to drive: it reads the model.")

    def step(
        self,
        next_action: int = NO_ACTION,
        *,
        with_alternatives: bool = True,
        breakpoint: Breakpoint = NO_BREAKPOINT,
    ) -> ExpectedUpdate:
        """Back up the next state, interpreted, and return the record. The arguments are unused."""
        start = self.position
        state = start.state
        gamma = self.settings.gamma
        terms = tuple(
            tuple(self._iter_outcome_terms(state, action)) for action in range(self.model.actions)
        )
        old = self.q[state, 0]
        policy_before = self._compute_greedy_probabilities(state)
        improves_policy = self.rule.is_improving_policy(self.tables.memory)

        position, outputs = self._run_single_backup()

        new = self.q[state, 0]
        target = Target(
            value=new,
            reward=0.0,
            discount=gamma,
            next_value=0.0,
            terminated=False,
            next_state=NO_STATE,
            next_action=NO_ACTION,
        )
        backup = create_backup(state, 0, target, old=old, delta=new - old, alpha=1.0, new=new)
        update = ExpectedUpdate(
            algo=self.rule.name,
            step_number=start.steps + 1,
            episode=start.episodes + 1,
            episode_step=start.episode_steps + 1,
            backups=(backup,),
            main_backup=backup,
            gamma=gamma,
            terms=terms,
            action_values=tuple(self.agent.action_buffer.tolist()),
            policy_before=policy_before,
            policy=self._compute_greedy_probabilities(state),
            improves_policy=improves_policy,
            ends_sweep=position.episodes > start.episodes,
        )
        self._commit_progress(position, outputs)
        return update

    @np.errstate(all="ignore")
    def _run_single_backup(self) -> tuple[Position, LoopOutputs]:
        outputs = self._allocate_outputs(steps=1, episodes=1)
        position_fields = run_sweeps(
            update=self.rule.update_adapter,
            action_count=self.model.actions,
            measure=self.measure,
            agent=self._interpreter_agent,
            mdp=self._interpreter_dynamics,
            position=self.position,
            step_limit=1,
            outputs=outputs,
        )
        return Position._make(position_fields), outputs

    def _iter_outcome_terms(self, state: int, action: int) -> Iterator[OutcomeTerm]:
        mdp = self._interpreter_dynamics
        in_place = self.settings.get_value(IN_PLACE)
        values = self.agent.v if in_place else self.tables.memory["previous"]
        for outcome in self.model.get_outcome_indices(state, action):
            next_state = NO_STATE
            next_value = 0.0
            if not mdp.terminated[outcome]:
                next_state = mdp.next_state[outcome]
                next_value = values.item(next_state)
            yield OutcomeTerm(mdp.probability[outcome], mdp.reward[outcome], next_state, next_value)

    def _compute_greedy_probabilities(self, state: int) -> tuple[float, ...]:
        """Return the uniform distribution over the most preferred actions of `state`."""
        preferences = self.action_preferences[state]
        is_preferred = preferences == preferences.max()
        return tuple((is_preferred / is_preferred.sum()).tolist())


def select_features(mdp: MDP, settings: Settings) -> frozenset[Feature]:
    """Return the features that `settings` need in `mdp` and in its later MDPs."""
    mdps = [mdp, *(later_mdp for _, later_mdp in mdp.changes)]
    is_needed = {
        Feature.RANDOM_OUTCOMES: not all(model.deterministic for model in mdps),
        Feature.NORMAL_REWARDS: any(model.reward_std is not None for model in mdps),
        Feature.UNAVAILABLE_ACTIONS: mdp.available is not None,
        Feature.SOFTMAX: settings.exploration == "softmax",
        Feature.EPSILON_SCHEDULE: settings.epsilon_schedule != "constant",
        Feature.ALPHA_SCHEDULE: settings.alpha_schedule != "constant",
    }
    return frozenset(feature for feature in is_needed if is_needed[feature])


def _create_episode_start(steps: int, episodes: int) -> Position:
    """Return the position at the start of an episode, with a placeholder for its state."""
    return Position(
        state=0,
        action=NO_ACTION,
        choice_kind=GREEDY,
        steps=steps,
        episodes=episodes,
        episode_steps=0,
        episode_return=0.0,
    )


@lru_cache(maxsize=4)
def _get_alpha_cache(power: float) -> Array:
    """Return the array that all agents with ω = `power` share. Unfilled pages use no memory."""
    return np.zeros(_ALPHA_CACHE_SIZE)


def _apply_single_backup_rule(rule: Rule, agent: Agent, transition: Transition) -> Backup:
    """Apply a rule that returns its target instead of reporting it, and return its backup."""
    state, column = rule.get_visited_pair(transition)
    old = agent.q[state, column]
    target_value, next_value = rule.update_adapter(agent, agent.q, transition)
    target = Target(
        value=target_value,
        reward=transition.reward,
        discount=agent.gamma,
        next_value=next_value,
        terminated=transition.terminated,
        next_state=transition.next_state,
        next_action=transition.next_action if rule.needs_next_action else NO_ACTION,
    )
    alpha = compute_alpha(agent.step_size, agent.visits[state, column])
    new = agent.q[state, column]
    return create_backup(state, column, target, old, target_value - old, alpha, new)


def _compute_alternative_backups(
    rule: Rule, agent: Agent, transition: Transition
) -> dict[str, Backup]:
    """Apply and undo each one-step rule other than `rule`. Return their backups by rule name."""
    if transition.next_action == NO_ACTION:  # SARSA's a′ is drawn from a copy of the generator
        next_state = transition.next_state
        policy = compute_state_policy(
            agent.exploration, agent.visits, next_state, transition.epsilon
        )
        rng_copy = [agent.rng[0]]
        next_action, _ = sample_action(
            get_row(agent.q, next_state), policy, rng_copy, agent.action_buffer
        )
        transition = transition._replace(next_action=next_action)
    backups = {}
    for other_rule in _ONE_STEP_RULES:
        if other_rule is not rule:
            backup = _apply_single_backup_rule(other_rule, agent, transition)
            agent.q[transition.state, transition.action] = backup.old
            backups[other_rule.name] = backup
    return backups
