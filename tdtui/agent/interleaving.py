"""The loop that trains many runs by taking one step of each in turn. It only runs compiled.

Each step of a run waits for the previous one, but steps of different runs are independent, so the
processor overlaps them. Every run makes exactly the draws and updates that it would make alone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tdtui.agent.features import WITH_EPSILON_SCHEDULE, WITH_MEASURE
from tdtui.agent.loop import ActionSelector, UpdateAdapter, take_step
from tdtui.agent.measures import TableMeasure
from tdtui.agent.policy import compute_episode_epsilon
from tdtui.agent.sampling import draw_start_state
from tdtui.agent.types import GREEDY, INDEX_MASK, NO_ACTION, Agent, Array, Exploration, LoopOutputs
from tdtui.mdp import Dynamics

# The runs that are in progress at once. With more, their tables compete for the processor's cache.
LANE_COUNT = 8

# A lane holds the position of one run in progress.
_LANE_DTYPE = np.dtype(
    [
        ("run", "u4"),
        ("state", "u4"),
        ("action", "i4"),  # already selected in `state`, or NO_ACTION
        ("episode", "u4"),  # the number of episodes finished in this call
        ("episode_steps", "i8"),
        ("episode_return", "f8"),
        ("epsilon", "f8"),
    ],
    align=True,
)


class RunTables(NamedTuple):
    """The mutable arrays of several `Agent`s. The first axis of every array is the run."""

    q: Array
    v: Array
    visits: Array
    rng: Array
    memory: tuple[Any, ...]


def allocate_lanes() -> Array:
    """Return the scratch space that `run_interleaved` needs."""
    return np.zeros(LANE_COUNT, _LANE_DTYPE)


def replicate_tables(agent: Agent, rng_counters: Array) -> RunTables:
    """Return copies of the tables of `agent`, one for each of `rng_counters`.

    The runs' generators are a view of `rng_counters`.
    """
    run_count = len(rng_counters)

    def replicate_array(array: Array) -> Array:
        copies = np.zeros((run_count, *array.shape), array.dtype)
        if array.any():  # otherwise pages that no run writes to are never allocated
            copies[:] = array
        return copies

    q, visits, memory = _map_arrays(replicate_array, (agent.q, agent.visits, agent.memory))
    v = q.reshape(run_count, agent.q.size)
    return RunTables(q, v, visits, rng_counters.reshape(run_count, 1), memory)


def get_run_view(tables: RunTables, run: int) -> Any:
    """Return `tables` with each array indexed by `run`."""
    return _map_arrays(lambda array: array[run], tables)


def _map_arrays(function: Callable[[Array], Array], structure: Any) -> Any:
    """Return `structure`, an array or nested tuples of them, with `function` applied to each."""
    if isinstance(structure, np.ndarray):
        return function(structure)
    items = [_map_arrays(function, item) for item in structure]
    return structure._make(items) if hasattr(structure, "_make") else tuple(items)


def run_interleaved(
    update: UpdateAdapter,
    select_action: ActionSelector,
    needs_next_action: bool,
    learns_state_values: bool,
    action_count: int,
    measure: TableMeasure,
    settings: Agent,
    mdp: Dynamics,
    tables: RunTables,
    lanes: Array,
    past_episodes: int,
    outputs: LoopOutputs,
    stop_flag: Array,
) -> None:
    """Train each run in `tables` until its row of `outputs`, shaped [run, episode], is full.

    The runs have each finished `past_episodes` episodes, and have not drawn the start state of the
    next. `settings` is an agent that provides everything but the tables, and `lanes` comes from
    `allocate_lanes`. Another thread can set `stop_flag[0]` to cancel the call.
    """
    run_count, episode_count = outputs.returns.shape
    exploration = settings.exploration
    column_count = 1 if learns_state_values else action_count
    assert tables.q.shape[2] == tables.visits.shape[2] == column_count
    assert tables.rng.shape[1] == 1

    started_count = 0
    lane_count = 0
    while not stop_flag[0]:
        while lane_count < len(lanes) and started_count < run_count:
            lane = lanes[lane_count]
            lane.run = started_count
            lane.episode = 0
            _start_episode(lane, exploration, mdp, tables.rng[lane.run], past_episodes)
            lane_count += 1
            started_count += 1
        if not lane_count:
            break

        for lane_index in range(lane_count):
            lane = lanes[lane_index & INDEX_MASK]
            run = lane.run
            agent = _get_run_agent(settings, tables, run)
            epsilon = lane.epsilon if WITH_EPSILON_SCHEDULE else exploration.epsilon
            episode_steps = lane.episode_steps + 1
            transition = take_step(
                update,
                select_action,
                needs_next_action,
                learns_state_values,
                action_count,
                agent,
                mdp,
                lane.state + 0,
                lane.action + 0 if needs_next_action else NO_ACTION,
                GREEDY,
                episode_steps >= agent.max_steps,
                epsilon,
            )
            lane.state = transition.next_state
            if needs_next_action:
                lane.action = transition.next_action
            lane.episode_steps = episode_steps
            lane.episode_return += transition.reward
            if transition.terminated or transition.truncated:
                outputs.returns[run, lane.episode] = lane.episode_return
                outputs.lengths[run, lane.episode] = episode_steps
                if WITH_MEASURE:
                    outputs.measures[run, lane.episode] = measure(agent, mdp, epsilon)
                lane.episode += 1
                if lane.episode == episode_count:
                    # The last lane fills the gap, and the next round starts another run.
                    lane_count -= 1
                    lanes[lane_index] = lanes[lane_count]
                    break
                _start_episode(lane, exploration, mdp, agent.rng, past_episodes)


def _start_episode(
    lane: Any, exploration: Exploration, mdp: Dynamics, rng: Array, past_episodes: int
) -> None:
    lane.state = draw_start_state(mdp, rng)
    lane.action = NO_ACTION
    lane.episode_steps = 0
    lane.episode_return = 0.0
    lane.epsilon = compute_episode_epsilon(exploration, past_episodes + lane.episode)


def _get_run_agent(settings: Agent, tables: RunTables, run: int) -> Agent:
    """Return `settings` with the tables of `run`. Compiled code builds only the fields it reads."""
    q, v, visits, rng, memory = get_run_view(tables, run)
    return Agent(
        q,
        v,
        visits,
        settings.policy,
        settings.exact_values,
        rng,
        settings.action_buffer,
        memory,
        settings.rule_settings,
        settings.step_size,
        settings.exploration,
        settings.gamma,
        settings.max_steps,
        settings.log,
    )
