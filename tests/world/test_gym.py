"""The `tdtui/Grid-v0` environment: registration, transitions, step limits and rendering."""

import subprocess
import sys
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import tdtui


def make_grid_env(layout, **keywords):
    return gymnasium.make("tdtui/Grid-v0", layout=layout, **keywords)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("layout", ["pits", "frozenlake", "windy-king", "noisy", "teleports"])
def test_env_passes_gymnasium_checker(layout):
    check_env(make_grid_env(layout).unwrapped)


@pytest.mark.parametrize(
    ("layout", "gym_id", "gym_actions"),
    [
        ("cliff", "CliffWalking", [0, 1, 2, 3]),
        ("frozenlake", "FrozenLake", [3, 2, 1, 0]),
        ("frozenlake-8x8", "FrozenLake8x8", [3, 2, 1, 0]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_transitions_match_gymnasium_tables(layout, gym_id, gym_actions):
    mdp = tdtui.load(layout).model
    table = gymnasium.make(gym_id).unwrapped.P
    assert mdp.states == len(table)
    for state in mdp.active.nonzero()[0]:
        for action, gym_action in enumerate(gym_actions):
            actual = Counter()
            expected = Counter()
            for i in mdp.get_outcome_indices(state, action):
                actual[mdp.next_state[i], mdp.reward[i], mdp.terminated[i]] += mdp.probability[i]
            for probability, *outcome in table[state][gym_action]:
                expected[tuple(outcome)] += probability
            assert actual == pytest.approx(expected)


def test_step_samples_table_probabilities():
    env = make_grid_env("four-by-three")
    env.reset(seed=0)
    counts = Counter()
    for _ in range(2000):
        env.reset()
        next_state, *_ = env.step(0)
        counts[next_state] += 1
    assert {state: count / 2000 for state, count in counts.items()} == pytest.approx(
        {4: 0.8, 8: 0.1, 9: 0.1}, abs=0.04
    )


def test_step_limit_truncates_and_goal_terminates():
    env = make_grid_env("pits", overrides={"agent.max_steps": 6}, render_mode="ansi")
    env.reset()
    assert [env.step(3)[2:4] for _ in range(6)][-2:] == [(False, False), (False, True)]
    env.reset()
    *_, last_result = (env.step(action) for action in (0, 1, 1, 1, 1, 2))
    assert last_result == (24, -1, True, False, {"is_success": True, "fell": False})
    assert env.render().endswith("\nSPPP@\n")
    with pytest.raises(gymnasium.error.InvalidAction):
        env.step(4)


@pytest.mark.parametrize(
    ("layout", "gym_id"), [("frozenlake", "FrozenLake-v1"), ("frozenlake-8x8", "FrozenLake8x8-v1")]
)
def test_frozen_lake_step_limits_match_gymnasium(layout, gym_id):
    assert tdtui.load(layout).settings.max_steps == gymnasium.spec(gym_id).max_episode_steps


@pytest.mark.parametrize(("requested_limit", "expected_limit"), [(None, 100), (7, 7), (1000, 1000)])
def test_max_episode_steps_replaces_layout_limit(requested_limit, expected_limit):
    original_env = make_grid_env("pits", max_episode_steps=requested_limit)
    for env in (original_env, gymnasium.make(original_env.spec)):
        env.reset()
        assert [env.step(3)[3] for _ in range(expected_limit)] == [False] * (expected_limit - 1) + [
            True
        ]


@pytest.mark.parametrize(
    "script",
    [
        "import sys, tdtui; assert not {'numpy', 'gymnasium'} & set(sys.modules); "
        "import importlib.util; importlib.util.find_spec('gymnasium'); "
        "import gymnasium.spaces; gymnasium.make('tdtui/Grid-v0')",
        "import gymnasium, tdtui; gymnasium.make('tdtui/Grid-v0')",
        "import gymnasium; gymnasium.make('tdtui:tdtui/Grid-v0', layout='cliff')",
    ],
)
def test_env_is_registered_in_any_import_order(script):
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)


def find_agent_center(frame):
    """Return the mean (y, x) of the saturated blue pixels."""
    return np.argwhere((frame[..., 2] > 200) & (frame[..., 0] < 50)).mean(axis=0) + 0.5


def test_rgb_array_shows_tiles_and_agent():
    env = make_grid_env(["S.#", "P.G"], render_mode="rgb_array")
    env.reset()
    first_frame = env.render()
    assert (first_frame.shape, first_frame.dtype) == ((96, 144, 3), np.uint8)
    assert len({tuple(color) for row in first_frame[2::48, 2::48] for color in row}) == 5
    env.step(1)
    assert find_agent_center(first_frame) == pytest.approx([24, 24])
    assert find_agent_center(env.render()) == pytest.approx([24, 72])


def test_rgb_array_omits_collected_item():
    env = make_grid_env(["Sk.G"], overrides={"tiles.k.once": True}, render_mode="rgb_array")
    env.reset()
    floor = env.render()[:, 96:144]
    assert not np.array_equal(env.render()[:, 48:96], floor)
    env.step(1)
    env.step(3)
    assert np.array_equal(env.render()[:, 48:96], floor)


@pytest.mark.parametrize(("height", "width"), [(512, 512), (1, 5000)])
def test_rgb_array_is_bounded_and_contains_agent(height, width):
    env = make_grid_env(
        [*["." * width] * (height - 1), "." * (width - 1) + "S"], render_mode="rgb_array"
    )
    env.reset()
    frame = env.render()
    assert frame.shape == (2 * height, 1024, 3)
    assert find_agent_center(frame) == pytest.approx([2 * height, 1024], abs=5)


def test_table_env_masks_and_refuses_unavailable_actions():
    env = gymnasium.make("tdtui/Grid-v0", layout="maximization-bias", render_mode="ansi")
    _, info = env.reset(seed=0)
    assert info["action_mask"].tolist() == [1] * 2 + [0] * 10
    assert env.render() == "state: A\nactions: 0 (left), 1 (right)\n"
    *_, info = env.step(0)
    assert env.action_space.sample(info["action_mask"]) >= 2
    with pytest.raises(gymnasium.error.InvalidAction, match=r"0 \(left\) is unavailable in state B"):
        env.step(0)


def test_table_env_samples_weighted_starts_and_normal_rewards():
    overrides = {"start": {"A": 0.2, "B": 0.8}}
    env = gymnasium.make("tdtui/Grid-v0", layout="maximization-bias", overrides=overrides)
    env.reset(seed=0)
    rewards = [env.step(2)[1] for _ in range(2500) if env.reset()[0] == 1]
    assert len(rewards) == pytest.approx(2000, abs=80)
    assert (np.mean(rewards), np.std(rewards)) == pytest.approx((-0.1, 1), abs=0.09)


def test_wrapped_table_env_is_verified_and_loaded():
    env = gymnasium.make("tdtui/Grid-v0", layout="maximization-bias")
    world = load(gymnasium.wrappers.RecordEpisodeStatistics(env))
    assert world.model.is_equivalent(env.unwrapped.world.model)
