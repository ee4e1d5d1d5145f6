"""Checks for defects in a valid layout that no learning algorithm can overcome."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tdtui.agent.settings import Settings
from tdtui.agent.types import Booleans, Floats
from tdtui.analysis.exact import expected_return, solve
from tdtui.analysis.exact.goal_probability import (
    build_goal_mdp,
    compute_goal_probabilities,
    count_moves_to_goal,
)
from tdtui.analysis.exact.initial_policy import allow_all_actions, plan_paths_to_termination
from tdtui.analysis.exact.matrices import Indices, build_mask
from tdtui.analysis.exact.model import (
    MatrixMDP,
    average_over_outcomes,
    build_matrix_mdp,
    expand_to_all_states,
    restrict_to_reachable,
)
from tdtui.analysis.exact.progress import ProgressCallback, ProgressMeter
from tdtui.analysis.exact.undiscounted import (
    classify_gains,
    find_end_component_states,
    find_safe_pairs,
)
from tdtui.mdp import GOAL, MDP, SLIPPED
from tdtui.text import format_cell, join_labels, pluralize
from tdtui.world.model import LayoutWorld, TableWorld, World

MIN_GOAL_PROBABILITY = 1 / 1000
RARE_GOAL_TEXT = f"under 1 episode in {1 / MIN_GOAL_PROBABILITY:,.0f}"
ONCE_ADVICE = "`once = true` on its tile makes it pay once"

Cell = tuple[int, int]


@dataclass(frozen=True)
class Finding:
    """One defect of a layout."""

    code: str  # unreachable-goal or -state, step-limit, unlikely-goal, unbounded or avoided-goal
    message: str  # the cause, and how to fix it


@np.errstate(all="ignore")
def check_layout(
    world: LayoutWorld, settings: Settings, *, progress: ProgressCallback | None = None
) -> list[Finding]:
    """Return the defects of `world` under `settings`."""
    meter = ProgressMeter(progress)
    if isinstance(world, World):
        findings = _check_grid(world, settings, meter)
    else:
        findings = list(_check_table(world, settings, meter))
    meter.advance(1)
    return findings


def _check_table(world: TableWorld, settings: Settings, meter: ProgressMeter) -> Iterator[Finding]:
    """A table's goals are inferred, so it is no defect that a start or a policy avoids them."""
    mdp = world.model
    model, starts, is_reachable = restrict_to_reachable(mdp, build_matrix_mdp(mdp, gamma=1.0))
    reachable_states = np.flatnonzero(mdp.active)[is_reachable]
    meter.advance(0.2)
    yield from _check_unreachable_states(world, reachable_states)

    goal_reward = average_over_outcomes(mdp, mdp.events & GOAL > 0)[is_reachable]
    move_counts = count_moves_to_goal(replace(model, reward=goal_reward))[starts]
    yield from _check_step_limit(world, np.nan_to_num(move_counts, posinf=0), settings.max_steps)
    if settings.gamma == 1:
        yield from _check_unbounded_rewards(world, model, reachable_states, meter)
        yield from _check_unbounded_costs(model, starts, meter)


def _check_unreachable_states(world: TableWorld, reachable_states: Indices) -> Iterator[Finding]:
    mdp = world.model
    is_reached = build_mask(reachable_states, mdp.states)
    # A state that only terminated transitions lead to is reached, although no action follows.
    is_reached[mdp.next_state[_expand_to_outcomes(mdp, is_reached)]] = True
    names = [world.state_names[state] for state in np.flatnonzero(~is_reached)]
    if names:
        yield Finding(
            "unreachable-state",
            f"{pluralize(len(names), 'state')} cannot be reached from the start: "
            f"{join_labels(names)}. Check the spelling of the labels, or set start.",
        )


def _check_grid(world: World, settings: Settings, meter: ProgressMeter) -> list[Finding]:
    """Only the states that can be reached from a start are considered."""
    mdp = world.model
    model, starts, is_reachable = restrict_to_reachable(mdp, build_matrix_mdp(mdp, gamma=1.0))
    reachable_states = np.flatnonzero(mdp.active)[is_reachable]
    is_goal_outcome = mdp.events & GOAL > 0
    meter.advance(0.2)

    findings: list[Finding] = []
    goal_cells = _find_goal_cells(world)
    if goal_cells:
        goal_reward = average_over_outcomes(mdp, is_goal_outcome)[is_reachable]
        move_counts = count_moves_to_goal(replace(model, reward=goal_reward))[starts]
        findings += _check_paths_to_goals(world, goal_cells, move_counts, settings.max_steps, meter)
    has_isolated_start = any(finding.code == "unreachable-goal" for finding in findings)
    if not has_isolated_start:
        is_possible_outcome = _expand_to_outcomes(mdp, build_mask(reachable_states, mdp.states))
        reached_goals = mdp.info["landed"][is_goal_outcome & is_possible_outcome]
        findings += _check_isolated_goals(world, goal_cells, reached_goals)
    if settings.gamma == 1:
        findings += _check_unbounded_rewards(world, model, reachable_states, meter)
        if not has_isolated_start:  # or the same defect would be reported twice
            findings += _check_unbounded_costs(model, starts, meter)
    del model  # frees its memory before solving
    if goal_cells and not findings and not _is_goal_trivially_optimal(mdp, is_goal_outcome):
        findings += _check_avoided_goal(world, settings, meter)
    return findings


def _find_goal_cells(world: World) -> set[Cell]:
    tiles = enumerate(map(world.get_tile, range(world.model.states)))
    return {world.cell(state) for state, tile in tiles if tile.kind == "goal" and tile.ends}


def _expand_to_outcomes(mdp: MDP, state_mask: Booleans) -> Booleans:
    """Convert a mask of states to a mask of the outcomes of all their actions."""
    return state_mask.repeat(np.diff(mdp.outcome_offsets[:: mdp.actions]))


def _check_paths_to_goals(
    world: World, goal_cells: set[Cell], move_counts: Floats, max_steps: int, meter: ProgressMeter
) -> Iterator[Finding]:
    """`move_counts` has the length of the shortest path to a goal from each start."""
    farthest_start = _format_state(world, world.model.starts[move_counts.argmax()])
    if move_counts.max() == np.inf:
        subject = "No goal can"
        if len(goal_cells) == 1:
            subject = f"The goal at {format_cell(min(goal_cells))} cannot"
        yield Finding(
            "unreachable-goal",
            f"{subject} be reached from the start at {farthest_start}: open a way to it.",
        )
    elif move_counts.max() > max_steps:
        yield from _check_step_limit(world, move_counts, max_steps)
    elif not world.model.deterministic and _is_goal_unlikely(world.model, max_steps, meter):
        origin = " from one of the starts" if len(move_counts) > 1 else ""
        yield Finding(
            "unlikely-goal",
            f"At best, {RARE_GOAL_TEXT}{origin} reaches a goal: "
            "lower slip, widen the way or raise max_steps.",
        )


def _check_step_limit(world: LayoutWorld, move_counts: Floats, max_steps: int) -> Iterator[Finding]:
    if move_counts.max() > max_steps:
        farthest_start = _format_state(world, world.model.starts[move_counts.argmax()])
        yield Finding(
            "step-limit",
            f"The shortest path from {farthest_start} to a goal takes {move_counts.max():,.0f} "
            f"moves, but the step limit is {max_steps:,}: raise max_steps.",
        )


def _is_goal_unlikely(mdp: MDP, max_steps: int, meter: ProgressMeter) -> bool:
    goal_mdp = build_goal_mdp(mdp)
    probabilities = compute_goal_probabilities(goal_mdp, max_steps, meter, MIN_GOAL_PROBABILITY)
    if np.isnan(probabilities).any():
        # With γ^max_steps = 1/e, a goal within the limit is worth at least 1/e. So e × value is an
        # upper bound on the probability.
        gamma = math.exp(-1 / max_steps)
        probabilities = math.e * solve(goal_mdp, gamma, progress=meter.report_subtask).v[mdp.starts]
    return bool(probabilities.min() < MIN_GOAL_PROBABILITY)


def _check_isolated_goals(
    world: World, goal_cells: set[Cell], reached_goals: Indices
) -> Iterator[Finding]:
    """Adjacent goal cells count as one goal, so a flood fill spreads from `reached_goals`."""
    queue = list(map(world.cell, set(reached_goals.tolist())))
    isolated_cells = goal_cells.difference(queue)
    for row, column in queue:
        neighbours = {(row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)}
        queue += neighbours & isolated_cells
        isolated_cells -= neighbours
    if isolated_cells:
        yield Finding(
            "unreachable-goal",
            f"The goal at {format_cell(min(isolated_cells))} cannot be reached from any start: "
            "open a way to it, or remove it.",
        )


def _check_unbounded_rewards(
    world: LayoutWorld, model: MatrixMDP, world_states: Indices, meter: ProgressMeter
) -> Iterator[Finding]:
    """`world_states` maps each state of `model` to the state of `world`."""
    positive_gain = classify_gains(model, meter).positive_gain
    if not positive_gain.any():
        return
    can_repeat = positive_gain[:, None] & (model.termination_probability == 0)
    best_pair = int(np.where(can_repeat, model.reward, 0).argmax())
    model_state, action = divmod(best_pair, model.action_count)
    state = world_states[model_state]
    message = (
        f"A loop near {_format_state(world, state)} pays for ever, so returns are unbounded "
        "at γ = 1: lower gamma, or that reward."
    )
    outcome_indices = list(world.model.get_outcome_indices(state, action))
    if isinstance(world, World) and (reward_tile := _describe_reward_tile(world, outcome_indices)):
        message += f" The {reward_tile}: {ONCE_ADVICE}."
    yield Finding("unbounded", message)


def _check_unbounded_costs(
    model: MatrixMDP, starts: Indices, meter: ProgressMeter
) -> Iterator[Finding]:
    def can_terminate_or_reach(is_target: Booleans) -> bool:
        return bool(find_safe_pairs(model, is_target)[starts].any(axis=1).all())

    if can_terminate_or_reach(np.zeros(model.state_count, dtype=np.bool_)):
        return
    positive_gain, zero_gain = classify_gains(model, meter)
    zero_reward = find_end_component_states(model, model.reward == 0)
    if not can_terminate_or_reach(positive_gain | zero_gain | zero_reward):
        yield Finding(
            "unbounded",
            "No policy is sure to end an episode, so costs are unbounded at γ = 1: "
            "lower gamma, or add a way out.",
        )


def _is_goal_trivially_optimal(mdp: MDP, is_goal_outcome: Booleans) -> bool:
    """Return whether the rewards alone show that a goal is optimal, as in a maze or a lake."""
    is_other_outcome = _expand_to_outcomes(mdp, mdp.active) & ~is_goal_outcome
    step_reward = mdp.reward[is_other_outcome].max(initial=-np.inf)
    if not (mdp.reward[is_other_outcome] == step_reward).all():
        return False
    if not (mdp.reward[is_goal_outcome] >= step_reward).all():
        return False
    only_goals_terminate = not mdp.terminated[is_other_outcome].any()
    return bool(step_reward == 0 or (step_reward < 0 and only_goals_terminate))


def _check_avoided_goal(
    world: World, settings: Settings, meter: ProgressMeter
) -> Iterator[Finding]:
    mdp = world.model
    gamma = settings.gamma
    solution = solve(mdp, gamma, progress=meter.report_subtask)
    if not math.isfinite(solution.start_value):
        return
    episode, cycle = _trace_intended_episode(mdp, solution.best)
    if mdp.events[episode[-1]] & GOAL:
        return
    goal_rate = _describe_low_goal_rate(mdp, solution.best, settings.max_steps, meter)
    if not goal_rate:
        return

    optimal_return = f"returns {solution.start_value:.4g}"
    if gamma < 1:
        optimal_return += f" at γ {gamma:g}"
    if not cycle:
        final_state = mdp.info["landed"][episode[-1]]
        tile_name = world.get_tile(final_state).name
        cause = f"the {tile_name} at {_format_state(world, final_state)} {optimal_return}"
        advice = "Make it cost more, or the goal pay more"
    elif reward_tile := _describe_reward_tile(world, cycle):
        cause = f"the {reward_tile}, which {optimal_return}"
        advice = ONCE_ADVICE
    else:
        cause = f"{_describe_cycle(world, cycle)}, which {optimal_return}"
        advice = "Make its steps pay less, or the goal more"
    goal_return = expected_return(
        mdp, _build_goal_policy(mdp), gamma, progress=meter.report_subtask
    )
    if math.isfinite(goal_return):
        cause += f", and heading for a goal returns {goal_return:.4g}"
    yield Finding("avoided-goal", f"The best policy {goal_rate}: {cause}. {advice}.")


def _describe_low_goal_rate(mdp: MDP, best: Booleans, max_steps: int, meter: ProgressMeter) -> str:
    """Describe how rarely the `best` actions reach a goal, or return "" if it is often enough."""
    goal_mdp = build_goal_mdp(mdp)
    policy = best / best.sum(axis=1, keepdims=True).clip(1)
    chain = build_matrix_mdp(goal_mdp, gamma=1).build_chain(policy[mdp.active])
    if not restrict_to_reachable(goal_mdp, chain).model.reward.any():
        return "never reaches a goal"
    if mdp.deterministic:
        return ""
    probability = expected_return(goal_mdp, policy, 1, max_steps, progress=meter.report_subtask)
    return f"reaches a goal in {RARE_GOAL_TEXT}" if probability < MIN_GOAL_PROBABILITY else ""


def _trace_intended_episode(mdp: MDP, best: Booleans) -> tuple[list[int], list[int]]:
    """Follow `best` without slips. Return the outcome indices, and those that form a cycle."""
    outcome_by_state: dict[int, int] = {}  # in the order visited
    state = int(mdp.starts[0])
    while state not in outcome_by_state:
        outcome_indices = mdp.get_outcome_indices(state, int(best[state].argmax()))
        outcome_index = min(outcome_indices, key=lambda index: mdp.events[index] & SLIPPED)
        outcome_by_state[state] = outcome_index
        if mdp.terminated[outcome_index]:
            return list(outcome_by_state.values()), []
        state = int(mdp.next_state[outcome_index])
    episode = list(outcome_by_state.values())
    return episode, episode[episode.index(outcome_by_state[state]) :]


def _build_goal_policy(mdp: MDP) -> Floats:
    """Return π(a|s) of the policy that follows the cheapest path to a goal."""
    model = build_matrix_mdp(mdp, gamma=1)
    goal_probability = average_over_outcomes(mdp, mdp.events & GOAL > 0)
    actions = plan_paths_to_termination(model, goal_probability, allow_all_actions(model)).actions
    policy: Floats = expand_to_all_states(mdp, np.eye(mdp.actions)[actions])
    return policy


def _describe_cycle(world: World, outcome_indices: list[int]) -> str:
    mdp = world.model
    pairs = np.searchsorted(mdp.outcome_offsets, outcome_indices, "right") - 1
    states, actions = np.divmod(pairs, mdp.actions)
    rewards = expand_to_all_states(mdp, average_over_outcomes(mdp, mdp.reward))
    mean_reward = rewards[states, actions].mean()
    return f"a loop at {_format_state(world, states[0])} pays {mean_reward:.4g} a step for ever"


def _describe_reward_tile(world: World, outcome_indices: list[int]) -> str:
    """Describe the tile that gives the highest reward of these outcomes, or return "" if none."""
    mdp = world.model
    best_outcome = max(outcome_indices, key=mdp.reward.item)
    reward = mdp.reward[best_outcome]
    state = mdp.info["landed"][best_outcome]
    tile = world.get_tile(state)
    if reward <= 0 or reward not in (tile.reward or ()):
        return ""
    trigger = "entered" if tile.when == "enter" else "left"
    return f"{tile.name} at {_format_state(world, state)} pays each time it is {trigger}"


def _format_state(world: LayoutWorld, state: int | np.integer) -> str:
    if isinstance(world, TableWorld):
        return f"state {join_labels([world.state_names[state]])}"
    return format_cell(world.cell(int(state)))
