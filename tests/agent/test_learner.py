"""The learner: its transitions, its three execution modes, snapshots and copies."""

import copy
import pickle
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from unittest import mock

import numpy as np
import pytest
from agent_cases import (
    build_test_learner,
    capture_learner_state,
    force_interpreter,
    random_settings,
)
from exact_cases import generate_worlds
from hypothesis import given, settings
from hypothesis import strategies as st

import tdtui
from tdtui.agent.rule import Equation, Rule
from tdtui.agent.rules import RULES

four_action_worlds = generate_worlds(4).filter(lambda world: world.model.actions == 4)
# Lists of (execution mode, step count).
mode_sequences = st.lists(
    st.tuples(st.sampled_from(["steps", "interpreted", "compiled"]), st.integers(1, 60)),
    min_size=1,
    max_size=5,
)


def advance_in_mode(learner, mode, step_count):
    if mode == "steps":
        for _ in range(step_count):
            learner.step()
    elif mode == "interpreted":
        with force_interpreter():
            learner.advance(step_count)
    else:
        learner.compile()
        assert learner.is_compiled
        learner.advance(step_count)


def assert_modes_match_interpreter(world, mode_sequence, **run_settings):
    mode_sequence = [("compiled", 20), *mode_sequence]
    learner = build_test_learner(world, **run_settings)
    for mode, step_count in mode_sequence:
        advance_in_mode(learner, mode, step_count)
    reference = build_test_learner(world, **run_settings)
    advance_in_mode(reference, "interpreted", sum(step_count for _, step_count in mode_sequence))

    assert capture_learner_state(learner) == capture_learner_state(reference)
    episodes = learner.episode_sink
    expected_episodes = reference.episode_sink
    assert np.array_equal(episodes.returns, expected_episodes.returns)
    assert np.array_equal(episodes.measures, expected_episodes.measures, equal_nan=True)
    assert np.array_equal(episodes.lengths, expected_episodes.lengths)


@pytest.mark.parametrize("algo", RULES)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(four_action_worlds, random_settings, mode_sequences)
def test_execution_modes_give_identical_results(algo, world, run_settings, mode_sequence):
    assert_modes_match_interpreter(world, mode_sequence, algo=algo, **run_settings)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(random_settings, mode_sequences)
def test_execution_modes_give_identical_results_with_eight_actions(run_settings, mode_sequence):
    world = tdtui.load("windy-king", {"slip": 0.2})
    assert_modes_match_interpreter(world, mode_sequence, algo="expected-sarsa", **run_settings)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(generate_worlds(4), random_settings)
def test_transitions_follow_mdp_and_form_episodes(world, run_settings):
    mdp = world.model
    run = tdtui.Run(world, algo="sarsa", **run_settings)
    finished_episodes = []
    rewards = []
    previous = None
    for _ in range(90):
        update = run.step()
        if rewards:
            assert (update.state, update.action) == (previous.next_state, previous.next_action)
        else:
            assert update.state in mdp.starts
        rewards.append(update.reward)
        assert (update.reward, update.next_state, update.terminated) in [
            (mdp.reward[outcome], mdp.next_state[outcome], mdp.terminated[outcome])
            for outcome in mdp.get_outcome_indices(update.state, update.action)
        ]
        is_at_step_limit = len(rewards) == run_settings["max_steps"]
        assert update.truncated == (is_at_step_limit and not update.terminated)
        if update.terminated or update.truncated:
            finished_episodes.append(rewards)
            rewards = []
        previous = update
    assert run.returns.tolist() == list(map(sum, finished_episodes))
    assert run.lengths.tolist() == list(map(len, finished_episodes))


def test_training_finishes_episode_begun_by_single_steps():
    world = tdtui.load("frozenlake")
    stepped = tdtui.Run(world, algo="sarsa")
    for _ in range(45):
        stepped.step()
    stepped.train(30 - stepped.episodes)
    trained = tdtui.Run(world, algo="sarsa")
    trained.train(30)
    assert (stepped.episodes, stepped.steps) == (30, trained.lengths.sum())
    assert np.array_equal(stepped.returns, trained.returns)
    assert np.array_equal(stepped.visits, trained.visits)


@pytest.mark.parametrize("algo", ["q-learning", "sarsa"])
def test_peek_transition_returns_next_transition_without_side_effects(algo):
    learner = build_test_learner(tdtui.load("frozenlake"), algo=algo)
    for _ in range(100):
        state_before = capture_learner_state(learner)
        peeked = learner.peek_transition()
        assert capture_learner_state(learner) == state_before
        actual = learner.step().transition
        assert peeked.state == actual.state
        assert peeked.action == actual.action
        assert peeked.outcome == actual.outcome


@pytest.mark.parametrize("algo", RULES)
@settings(max_examples=10, derandomize=True, deadline=None)
@given(generate_worlds(4), random_settings, st.integers(0, 50))
def test_restored_snapshot_reproduces_later_steps(algo, world, run_settings, steps_before):
    learner = build_test_learner(world, algo=algo, **run_settings)
    advance_in_mode(learner, "steps", steps_before)
    snapshot = learner.take_snapshot()
    state_at_snapshot = capture_learner_state(learner)
    advance_in_mode(learner, "interpreted", 60)
    final_state = capture_learner_state(learner)
    for restored in (learner, build_test_learner(world, algo=algo, **run_settings)):
        restored.restore(snapshot)
        assert capture_learner_state(restored) == state_at_snapshot
        advance_in_mode(restored, "interpreted", 60)
        assert capture_learner_state(restored) == final_state


def update_distant_state(q, state, action, reward, alpha):
    q[state, action] += alpha * reward
    q[(state + 7) % len(q), 0] -= 1.0
    return reward, 0.0


class DistantWriteRule(Rule):
    name = "distant-write"
    label = "Distant write"
    equation = Equation("r")
    update = staticmethod(update_distant_state)


def test_snapshot_includes_writes_to_unvisited_pairs():
    rule = DistantWriteRule()
    world = tdtui.load("cliff")
    world = replace(world, settings=replace(world.settings, algo=rule.name))
    with mock.patch.dict(RULES, {rule.name: rule}):
        learner = build_test_learner(world)
        learner.advance(5)
        restored = build_test_learner(world)
        restored.restore(learner.take_snapshot())
        assert restored.q[restored.visits == 0].any()
        assert capture_learner_state(restored) == capture_learner_state(learner)


def copy_by_pickling(run):
    return pickle.loads(pickle.dumps(run))


@pytest.mark.parametrize("algo", RULES)
@pytest.mark.parametrize("copy_run", [copy.copy, copy.deepcopy, copy_by_pickling])
def test_copied_run_continues_identically_and_independently(algo, copy_run):
    run = tdtui.Run(tdtui.load("frozenlake"), algo=algo)
    run.train(20)
    run.step()
    copied = copy_run(run)
    copied.train(30)
    assert run.episodes == copied.episodes - 30
    run.train(30)
    assert run.v.tobytes() == copied.v.tobytes()
    assert run.returns.tolist() == copied.returns.tolist()


def test_run_can_be_returned_from_another_process():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        run = pool.submit(tdtui.Run, tdtui.load("pits"), algo="dyna-q", seed=2).result()
    assert run.step() == tdtui.Run(tdtui.load("pits"), algo="dyna-q", seed=2).step()
