"""Weighted and normally distributed rewards in a grid."""

import pickle

import pytest

from tdtui import InputError, load, solve
from tdtui.world.writer import inline_overrides

WEIGHTED = "{ values = [-1, -40, 7], probabilities = [0.98, 0.02, 0] }"
NORMAL = "{ mean = -0.1, std = 2 }"


def load_corridor(rules, overrides=None):
    return load(f'map = "S.G"\nmoves = ["right"]\n{rules}', overrides)


def test_weighted_reward_has_outcome_for_each_possible_value():
    world = load_corridor(f"tiles.G.reward = {WEIGHTED}")
    outcomes = world.model.get_outcome_indices(1, 0)
    assert world.model.reward[outcomes].tolist() == [-1, -40]
    assert world.model.probability[outcomes].tolist() == [0.98, 0.02]
    assert solve(world).start_value == pytest.approx(-2.78)
    assert world.tiles["G"].description == "pays -1 (98%) or -40 (2%), ends the episode"


def test_normal_reward_sets_deviation_of_its_outcomes_only():
    world = load_corridor(f"step_reward = {NORMAL}\ntiles.G.reward = 1")
    assert world.model.reward.tolist() == [-0.1, 1, 0]
    assert world.model.reward_std.tolist() == [2, 0, 0]
    assert pickle.loads(pickle.dumps(world.rules)) == world.rules
    assert world.rules.bump_reward == world.rules.step_reward != (-0.1,)


def test_terminal_tile_is_classified_by_weighted_mean():
    reward = '{ values = [100, -9], probabilities = ["1/50", "49/50"] }'
    world = load(f'map = "xSG"\ntiles.x = {{ ends = true, reward = {reward} }}')
    assert world.tiles["x"].kind == "pit"


@pytest.mark.parametrize(
    ("reward", "overrides", "expected"),
    [
        (NORMAL, {"step_reward.std": 3}, {"mean": -0.1, "std": 3}),
        (WEIGHTED, {"step_reward": {"mean": 1, "std": 3}}, {"mean": 1, "std": 3}),
        (WEIGHTED, {"step_reward.mean": 1, "step_reward.std": 3}, {"mean": 1, "std": 3}),
        ("-1", {"step_reward.mean": 1, "step_reward.std": 3}, {"mean": 1, "std": 3}),
    ],
)
def test_override_changes_reward_and_can_be_written(reward, overrides, expected):
    world = load_corridor(f"step_reward = {reward}\nslip = 0.5", overrides)
    assert world.rules.step_reward.to_dict() == expected
    assert load(inline_overrides(world.source)).rules == world.rules


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        ("{ mean = 1 }", "either the keys values and probabilities, or mean and std"),
        ("{ mean = 1, std = -1 }", "step_reward.std must be a number from 0"),
        ("{ values = [1, 2], probabilities = [1] }", "a list of length 2"),
        ("{ values = [1, 2], probabilities = [0.5, 0.4] }", "must sum to 1, not 0.9"),
        ("{ values = [1, 2], probabilities = [2, -1] }", "probabilities from 0 to 1"),
    ],
)
def test_invalid_reward_is_refused_with_its_line(reward, message):
    with pytest.raises(InputError, match=f"line 3, .*{message}"):
        load_corridor(f"step_reward = {reward}")
