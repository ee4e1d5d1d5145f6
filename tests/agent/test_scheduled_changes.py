"""A layout's later maps. Each applies from the first episode that starts at or after its step."""

from contextlib import nullcontext

import gymnasium
import pytest
from agent_cases import build_test_learner, capture_learner_state, force_interpreter

import tdtui

MAPS_BY_STEP = {0: "S..G", 10: "G.S.", 11: ".SG.", 40: "SG.S"}
CHANGES = [{"step": step, "map": row} for step, row in MAPS_BY_STEP.items() if step > 0]
WORLD = tdtui.load(MAPS_BY_STEP[0], {"changes": CHANGES, "agent.max_steps": 7})


def get_map_at(step):
    return MAPS_BY_STEP[max(change_step for change_step in MAPS_BY_STEP if change_step <= step)]


@pytest.mark.parametrize("seed", range(8))
def test_episode_uses_map_of_its_first_step(seed):
    run = tdtui.Run(WORLD, seed=seed, algo="sarsa")
    for step in range(80):
        update = run.step()
        row = get_map_at(step + 1 - update.episode_step)
        assert update.episode_step > 1 or row[update.state] == "S"
        assert update.terminated == (row[update.next_state] == "G")


@pytest.mark.parametrize("algo", ["sarsa", "dyna-q-plus", "td", "value-iteration"])
def test_steps_batches_and_snapshots_agree_across_changes(algo):
    stepped = build_test_learner(WORLD, algo=algo, policy="optimal")
    for _ in range(100):
        stepped.step()
    batched = build_test_learner(WORLD, algo=algo, policy="optimal")
    initial_snapshot = batched.take_snapshot()
    for is_compiled in (False, True):
        batched.restore(initial_snapshot)
        assert batched.model is WORLD.model
        if is_compiled:
            batched.compile()
        with nullcontext() if is_compiled else force_interpreter():
            while remaining_steps := 100 - batched.position.steps:
                batched.advance(remaining_steps)
        assert capture_learner_state(batched) == capture_learner_state(stepped)
        assert batched.model is WORLD.changes[-1].model


def test_compare_evaluates_each_seed_in_its_final_map():
    (short_result,) = tdtui.compare(WORLD, 20, algo="q-learning", episodes=1)
    (long_result,) = tdtui.compare(WORLD, 20, algo="q-learning", episodes=200)
    assert (short_result.exact_start_value, long_result.exact_start_value) == (-3, -1.5)
    assert long_result.greedy == {"1": 20}


def test_gymnasium_environment_applies_changes():
    env = gymnasium.make("tdtui/Grid-v0", layout=WORLD)
    env.action_space.seed(0)
    step_count = 0
    for episode in range(20):
        state, _ = env.reset(seed=episode)
        row = get_map_at(step_count)
        assert row[state] == "S"
        has_ended = False
        while not has_ended:
            state, _, terminated, truncated, _ = env.step(env.action_space.sample())
            assert terminated == (row[state] == "G")
            step_count += 1
            has_ended = terminated or truncated
    assert step_count > 40
