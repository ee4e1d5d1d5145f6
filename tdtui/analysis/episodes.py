"""Statistics that combine the returns and lengths of episodes with a world's rewards."""

import math

import numpy as np

from tdtui.agent.episode_stats import LearningCurve
from tdtui.analysis.exact import Solution
from tdtui.analysis.greedy_path import GreedyPath
from tdtui.world.model import Environment, World
from tdtui.world.rewards import is_random_reward


def compute_fall_rate(curve: LearningCurve, world: World, max_steps: int) -> float | None:
    """Return the fraction of the recent episodes of `curve` that entered a pit or a cliff.

    Falls are inferred from each episode's return and length. The result is None if the world has
    no such tile, or if its rewards make that inference ambiguous.
    """
    if not _can_infer_falls(world):
        return None
    (step_reward,) = world.rules.step_reward
    lengths = curve.recent_lengths
    # This is the reward of the last step, provided that the episode had no fall.
    last_rewards = curve.recent_returns - (lengths - 1) * step_reward
    has_no_fall = (lengths >= max_steps) & np.isclose(last_rewards, step_reward)
    for (goal_reward,) in _collect_goal_rewards(world):
        has_no_fall |= np.isclose(last_rewards, goal_reward)
    return float(1 - has_no_fall.mean())


def _collect_goal_rewards(world: World) -> set[tuple[float, ...]]:
    goal_tiles = (tile for tile in world.tiles.values() if tile.kind == "goal")
    return {tile.reward or world.rules.step_reward for tile in goal_tiles}


def _can_infer_falls(world: World) -> bool:
    """Return whether ordinary steps have one fixed reward, and every fall changes the return."""
    step_reward = world.rules.step_reward
    goal_rewards = _collect_goal_rewards(world)
    ordinary_rewards = {step_reward, world.rules.bump_reward}
    fall_tiles = []
    for tile in world.tiles.values():
        if tile.kind in ("pit", "cliff"):
            fall_tiles.append(tile)
        elif tile.kind != "goal":
            ordinary_rewards.add(tile.reward or step_reward)

    has_random_reward = any(map(is_random_reward, ordinary_rewards | goal_rewards))
    if not fall_tiles or len(ordinary_rewards) > 1 or has_random_reward:
        return False
    for tile in fall_tiles:
        rewards_without_fall = goal_rewards if tile.ends else ordinary_rewards
        if (tile.reward or step_reward) in rewards_without_fall:
            return False
    return True


def compute_optimal_curve_value(
    world: Environment, gamma: float, solution: Solution, path: GreedyPath
) -> float | None:
    """Return the optimal policy's value on the learning curve: its return or its episode length.

    `solution` and `path` are those of the optimal policy. The result is None if they do not
    determine that value.
    """
    mdp = world.model
    if mdp.deterministic and len(mdp.starts) == 1 and path.outcome == "goal":
        if world.has_only_goal_reward:
            return path.move_count
        return float(mdp.reward[path.outcome_indices].sum())
    if gamma == 1 and not world.has_only_goal_reward and math.isfinite(solution.start_value):
        return solution.start_value
    return None
