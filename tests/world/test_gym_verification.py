"""`tdtui.load` accepts an environment only if its `step()` follows its transition table."""

import random
import threading
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import tdtui
from tdtui.cli.main import main
from tdtui.world.loader import GALLERY


def make_env(name, **keywords):
    if name in gymnasium.registry:
        return gymnasium.make(name, **keywords)
    return gymnasium.make("tdtui/Grid-v0", layout=name, **keywords)


class ChangeStep(gymnasium.Wrapper):
    """Passes the first four results of `step` through `change`."""

    def __init__(self, env, change):
        super().__init__(env)
        self.change = change

    def step(self, action):
        *result, info = self.env.step(action)
        return *self.change(*result), info


class StickyActions(gymnasium.Wrapper):
    previous_action = 0

    def step(self, action):
        if random.random() >= 0.1:
            self.previous_action = action
        return self.env.step(self.previous_action)


class CustomTimeLimit(gymnasium.Wrapper):
    def reset(self, **keywords):
        self.step_count = 0
        return self.env.reset(**keywords)

    def step(self, action):
        state, reward, terminated, _, info = self.env.step(action)
        self.step_count += 1
        return state, reward, terminated, self.step_count >= 60, info


@pytest.mark.parametrize(
    ("name", "keywords"),
    [
        ("FrozenLake-v1", {"is_slippery": False}),
        ("FrozenLake-v1", {"success_rate": 0.8, "render_mode": "human"}),
        ("FrozenLake8x8-v1", {"render_mode": "rgb_array_list"}),
        ("Taxi-v4", {"is_rainy": True}),
        ("CliffWalking-v1", {"is_slippery": True}),
    ],
)
def test_load_accepts_environment_that_follows_its_table(name, keywords):
    env = wrappers.RecordEpisodeStatistics(make_env(name, **keywords))
    assert tdtui.load(env).model.states == env.observation_space.n


@pytest.mark.parametrize("name", GALLERY)
def test_load_accepts_gallery_world_under_passive_wrapper(name):
    world = tdtui.load(wrappers.RecordEpisodeStatistics(make_env(name)))
    expected = tdtui.load(name)
    assert world.model.is_equivalent(expected.model)
    assert world.settings == expected.settings


def test_load_accepts_environment_after_its_map_changed():
    env = wrappers.RecordEpisodeStatistics(make_env("blocking-maze"))
    for _ in range(1100):
        env.reset()
        env.step(0)
    assert tdtui.load(env).rows == tdtui.load("blocking-maze").rows


def test_load_accepts_single_precision_rewards():
    env = make_env("pits", overrides={"step_reward": -0.04})
    env = ChangeStep(env, lambda state, reward, *flags: (state, np.float32(reward), *flags))
    assert tdtui.load(env).rules.step_reward == (-0.04,)


def test_load_checks_environment_with_older_gym_interface():
    class OldEnv:
        def __init__(self, reward):
            self.P = {0: {0: [(1.0, 1, 5, True)]}, 1: {0: [(1.0, 1, 0, True)]}}
            self.isd = [1, 0]
            self.reward = reward

        def reset(self):
            return 0

        def step(self, action):
            return 1, self.reward, True, {}

    assert tdtui.solve(OldEnv(5)).start_value == 5
    with pytest.raises(tdtui.InputError) as error:
        tdtui.load(OldEnv(6))
    assert (
        "in state 0, step(0) returned (next state 1, reward 6, terminated True), "
        "but P allows only (next state 1, reward 5, terminated True)"
    ) in str(error.value)


def test_solve_rejects_fickle_passenger(capsys):
    assert main(["solve", "gym:Taxi-v4", "--set", "fickle_passenger=true"]) == 2
    assert "but P allows only (next state" in capsys.readouterr().err


@pytest.mark.parametrize("wrapper", [wrappers.NormalizeReward, StickyActions])
@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4", "cliff"])
def test_load_rejects_step_override_with_repeatable_message(name, wrapper):
    messages = set()
    for _ in range(2):
        with pytest.raises(tdtui.InputError, match=r"in state \d+, step\(\d\) returned") as error:
            tdtui.load(wrapper(make_env(name)))
        messages.add(str(error.value))
    assert len(messages) == 1


@pytest.mark.parametrize("name", ["FrozenLake8x8-v1", "Taxi-v4", "big-maze", "key-and-door"])
def test_load_rejects_changed_goal_reward(name):
    def change_goal_reward(state, reward, terminated, truncated):
        return state, 77 if terminated and reward != 0 else reward, terminated, truncated

    with pytest.raises(tdtui.InputError, match="reward 77, terminated True"):
        tdtui.load(ChangeStep(make_env(name), change_goal_reward))


@pytest.mark.parametrize("name", ["FrozenLake-v1", "FrozenLake8x8-v1"])
def test_load_rejects_changed_probabilities(name):
    env = make_env(name, success_rate=0.5)
    actual_table = env.unwrapped.P

    class OtherSlip(type(env.unwrapped)):
        def step(self, action):
            outcomes = actual_table[self.s][action]
            index = self.np_random.choice(len(outcomes), p=[outcome[0] for outcome in outcomes])
            _, self.s, reward, terminated = outcomes[index]
            return self.s, reward, terminated, False, {}

    with pytest.raises(tdtui.InputError, match=r"of \d+ calls, but P gives it probability"):
        tdtui.load(OtherSlip(desc=env.unwrapped.desc))


def test_load_rejects_changed_start():
    class OtherStart(gymnasium.Wrapper):
        def reset(self, **keywords):
            self.env.reset(**keywords)
            self.unwrapped.s = 4
            return 4, {}

    with pytest.raises(tdtui.InputError, match=r"reset\(\) returned 4, but P allows only 0"):
        tdtui.load(OtherStart(make_env("FrozenLake-v1")))


def test_load_rejects_reward_wrapper_on_grid_env():
    with pytest.raises(tdtui.InputError, match="ClipReward changes the rewards"):
        tdtui.load(wrappers.ClipReward(make_env("pits"), -1, 1))


def test_load_rejects_state_dependent_truncation():
    env = ChangeStep(make_env("pits"), lambda state, *rest: (state, *rest[:2], state == 2))
    with pytest.raises(tdtui.InputError, match="only a fixed step limit"):
        tdtui.load(env)


def test_load_reports_exception_from_step():
    with pytest.raises(tdtui.InputError, match="raised KeyError"):
        tdtui.load(ChangeStep(make_env("pits"), lambda state, *_: {}[state]))


@pytest.mark.parametrize("name", ["pits", "Taxi-v4"])
def test_load_follows_step_limit(name):
    def get_limit(env, overrides=None):
        return tdtui.load(env, overrides).settings.max_steps

    assert get_limit(make_env(name, max_episode_steps=7)) == 7
    assert get_limit(make_env(name, max_episode_steps=900)) == 900
    assert get_limit(wrappers.TimeLimit(make_env(name), 9)) == 9
    assert get_limit(wrappers.TimeLimit(make_env(name, max_episode_steps=7), 9)) == 7
    assert get_limit(CustomTimeLimit(make_env(name))) == 60
    assert get_limit(make_env(name, max_episode_steps=7), {"agent.max_steps": 30}) == 30
    assert get_limit(make_env(name, max_episode_steps=7), {"agent": {"max_steps": 30}}) == 30


def test_solve_states_default_step_limit(capsys):
    assert main(["solve", "gym:CliffWalking-v1"]) == 0
    assert "no step limit. Episodes are truncated after 192 steps" in capsys.readouterr().err
    assert tdtui.load("gym:CliffWalking-v1", {"max_episode_steps": 50}).notes == ()


@pytest.mark.parametrize("name", ["FrozenLake-v1", "frozenlake"])
def test_load_leaves_environment_and_global_generators_unchanged(name):
    def run_episodes(load):
        env = wrappers.RecordEpisodeStatistics(make_env(name))
        env.unwrapped.lock = threading.Lock()  # cannot be copied
        random.seed(3)
        np.random.seed(3)
        env.reset(seed=3)
        load(env)
        states = Counter((env.step(1)[0], env.reset()[0]) for _ in range(50))
        return states, env.episode_count, random.random(), np.random.random()

    assert run_episodes(tdtui.load) == run_episodes(lambda env: None)
