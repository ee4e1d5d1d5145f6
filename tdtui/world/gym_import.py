"""Imports a Gymnasium environment that has a transition table, `P`."""

import warnings
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from tdtui.agent.settings import MAX_REWARD, Settings
from tdtui.errors import InputError, format_missing_extra
from tdtui.mdp import MDP, Outcome
from tdtui.text import to_single_line
from tdtui.world.builder import build_layout_world
from tdtui.world.gym_wrappers import (
    copy_environment,
    is_default_grid_env,
    list_time_limits,
    reject_transforming_wrappers,
)
from tdtui.world.model import MAX_STATES, Environment, LayoutWorld, compute_default_max_steps
from tdtui.world.overrides import nest_overrides
from tdtui.world.probabilities import SUM_TOLERANCE
from tdtui.world.table_mdp import MAX_ACTIONS, classify_terminations

ID_PREFIX = "gym:"
_RESET_SAMPLE_COUNT = 100

_Table = list[list[list[Outcome]]]  # the outcomes by state and action


def import_env_by_id(name: str, overrides: Mapping[str, object]) -> Environment:
    """Make and import the environment `name`, such as "gym:Taxi-v4".

    `overrides` outside `[agent]` are passed to `gymnasium.make` as keyword arguments.
    """
    try:
        import gymnasium
    except ImportError:
        raise InputError(format_missing_extra(name, "gym")) from None
    keywords = nest_overrides(overrides)
    agent_table = keywords.pop("agent", {})
    try:
        with warnings.catch_warnings(action="ignore"):  # they would repeat the error
            env = gymnasium.make(name.removeprefix(ID_PREFIX), **keywords)
    except Exception as error:  # an environment's own code can raise anything
        raise InputError(f"Gymnasium cannot make {to_single_line(name)}: {error}") from error
    with closing(env):
        return import_env(env, {"agent": agent_table})


def import_env(env: Any, overrides: Mapping[str, object]) -> Environment:
    """Read the table `P` of `env`, and verify that `step()` follows it.

    `overrides` may change agent settings only.
    """
    name = _get_env_name(env)
    agent_table = _extract_agent_table(overrides, name)
    if not hasattr(_unwrap_env(env), "P"):
        raise InputError(
            f"{name} has no table of its outcomes, P. tdtui takes environments that have one, "
            "such as Taxi, FrozenLake and CliffWalking."
        )
    reject_transforming_wrappers(env, name)
    env_copy = copy_environment(env)
    try:
        mdp = _read_mdp(_unwrap_env(env_copy))
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        raise InputError(
            f"cannot read {name}: {cause}. P[state][action] must list (probability, next state, "
            "reward, terminated) for every state and action, each numbered from 0."
        ) from error
    from tdtui.world.gym_verification import verify_dynamics  # imports SciPy, which is slow

    step_limit = verify_dynamics(env_copy, mdp, name, min(list_time_limits(env), default=None))
    max_steps = step_limit or compute_default_max_steps(mdp.states)
    settings = Settings(max_steps=max_steps).with_changes(agent_table)
    notes = []
    if step_limit is None and "max_steps" not in agent_table:
        notes.append(
            f"{name} has no step limit. Episodes are truncated after {settings.max_steps:,} steps "
            "unless --max-steps sets another limit."
        )
    return Environment(name, mdp, settings, title=name.removeprefix(ID_PREFIX), notes=tuple(notes))


def import_grid_env(env: Any, overrides: Mapping[str, object]) -> Environment:
    """Return the world of `env`, a tdtui/Grid-v0, with its step limit and then `overrides`.

    Raise InputError if a wrapper or a subclass changes its transitions.
    """
    world: Environment = env.unwrapped.world
    name = _get_env_name(env)
    layout_limit = getattr(env.unwrapped, "max_steps", world.settings.max_steps)
    step_limit = min([layout_limit, *list_time_limits(env)])
    if not is_default_grid_env(env):
        from tdtui.world.gym_verification import verify_dynamics  # imports SciPy, which is slow

        reject_transforming_wrappers(env, name)
        env_copy = copy_environment(env)
        if hasattr(env_copy.unwrapped, "reset_step_count"):
            env_copy.unwrapped.reset_step_count()
        step_limit = verify_dynamics(env_copy, world.model, name, step_limit)
    if not isinstance(world, LayoutWorld):  # it came from a dict or from arrays
        changes = {"max_steps": step_limit} | _extract_agent_table(overrides, name)
        return replace(world, settings=world.settings.with_changes(changes))
    env_overrides = dict(world.source.overrides)
    if step_limit != world.settings.max_steps:
        env_overrides["agent.max_steps"] = step_limit
    return build_layout_world(replace(world.source, overrides={**env_overrides, **overrides}))


def _unwrap_env(env: Any) -> Any:
    return getattr(env, "unwrapped", env)


def _get_env_name(env: Any) -> str:
    spec = getattr(env, "spec", None)
    return f"{ID_PREFIX}{spec.id}" if spec else type(_unwrap_env(env)).__name__


def _extract_agent_table(overrides: Mapping[str, object], name: str) -> dict[str, Any]:
    tables = nest_overrides(overrides)
    for key, value in tables.items():
        if key != "agent" or not isinstance(value, dict):
            raise InputError(
                f"{name} is already constructed, so only agent settings can be overridden, "
                f"not {key}={value!r:.60}"
            )
    return dict(tables.get("agent", {}))


def _read_mdp(env: Any) -> MDP:
    table = _read_table(env.P)
    action_names = [str(action) for action in range(len(table[0]))]
    starts = _read_start_distribution(env, state_count=len(table))
    mdp = MDP.from_table(_clear_terminal_states(table, starts), starts, action_names)
    return replace(mdp, events=classify_terminations(mdp))


def _read_table(transitions: Any) -> _Table:
    """Return the validated content of `transitions`, which is an environment's `P`."""
    state_count = len(transitions)
    action_count = len(transitions[0])
    if state_count > MAX_STATES or action_count > MAX_ACTIONS:
        raise InputError(
            f"the limits are {MAX_STATES:,} states and {MAX_ACTIONS} actions, "
            f"and P has {state_count:,} and {action_count:,}"
        )
    table = []
    for state in range(state_count):
        row = transitions[state]
        table.append([row[action] for action in range(max(action_count, len(row)))])
    for state, row in enumerate(table):
        for outcomes in row:
            if len(row) > action_count or not _is_valid_distribution(outcomes, state_count):
                raise InputError(f"state {state} has the outcomes {outcomes!r:.100}")
    return table


def _is_valid_distribution(outcomes: list[Outcome], state_count: int) -> bool:
    total = 0.0
    for probability, next_state, reward, _ in outcomes:
        if not (probability >= 0 and 0 <= next_state < state_count and abs(reward) <= MAX_REWARD):
            return False
        total += probability
    return abs(total - 1) < SUM_TOLERANCE


def _read_start_distribution(env: Any, state_count: int) -> dict[int, float]:
    """Read `initial_state_distrib` or its older name `isd`, or else sample the only start."""
    probabilities = getattr(env, "initial_state_distrib", getattr(env, "isd", None))
    if probabilities is None:
        starts = {int(env.reset(seed=seed)[0]) for seed in range(_RESET_SAMPLE_COUNT)}
        if len(starts) > 1:
            raise InputError(
                f"reset() returned {len(starts)} different states, "
                "and there is no initial_state_distrib with their probabilities"
            )
        probabilities = np.arange(state_count) == starts.pop()
    probabilities = np.asarray(probabilities, np.float64)
    if not (
        probabilities.shape == (state_count,)
        and probabilities.min() >= 0
        and abs(probabilities.sum() - 1) < SUM_TOLERANCE
    ):
        raise InputError(
            f"the start distribution must be {state_count:,} nonnegative probabilities that sum "
            f"to 1, not {probabilities.tolist()!r:.60}"
        )
    return {int(state): float(probabilities[state]) for state in np.flatnonzero(probabilities)}


def _clear_terminal_states(table: _Table, starts: Iterable[int]) -> _Table:
    """Return `table` without the self-loops that Gymnasium lists for terminal states."""
    continuing_states = set(starts)
    for row in table:
        for _, next_state, _, terminated in chain.from_iterable(row):
            if not terminated:
                continuing_states.add(next_state)
    cleared_table = []
    for state, row in enumerate(table):
        is_terminal = state not in continuing_states and all(
            next_state == state for _, next_state, _, _ in chain.from_iterable(row)
        )
        cleared_table.append([] if is_terminal else row)
    return cleared_table
