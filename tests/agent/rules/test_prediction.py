"""Prediction rules, which learn V of a fixed policy."""

from collections import Counter

import numpy as np
import pytest
from agent_cases import force_interpreter, random_settings
from exact_cases import generate_worlds
from hypothesis import given, settings

import tdtui
from tdtui.agent.rules.prediction import MAX_BUFFERED_STEPS


class ReferencePredictor:
    """The textbook's prediction rules, with dense traces and whole episodes."""

    def __init__(self, run_settings, initial_v):
        self.settings = run_settings
        self.v = initial_v.copy()
        self.trace = np.zeros(len(initial_v))
        self.visits = np.zeros(len(initial_v))
        self.update_counts = Counter()
        self.states = []
        self.rewards = []

    def learn_step(self, step):
        self.states.append(step.state)
        self.rewards.append(step.reward)
        self.visits[step.state] += 1
        next_value = 0 if step.terminated else self.v[step.next_state]
        has_ended = step.terminated or step.truncated
        if self.settings.algo == "td-lambda":
            self.update_td_lambda(step, next_value)
        elif self.settings.algo == "mc-prediction":
            self.update_monte_carlo(next_value, has_ended)
        else:
            self.update_n_step_td(next_value, has_ended)
        if has_ended:
            self.states.clear()
            self.rewards.clear()
            self.trace[:] = 0

    def compute_alpha(self, count):
        if self.settings.alpha_schedule == "constant":
            return self.settings.alpha
        return 1 / np.maximum(count, 1) ** self.settings.alpha_power

    def apply_return(self, time, next_value, count):
        """Update the state that was visited at `time` towards the return from there."""
        target = next_value
        for reward in reversed(self.rewards[time:]):
            target = reward + self.settings.gamma * target
        state = self.states[time]
        self.v[state] += self.compute_alpha(count) * (target - self.v[state])

    def update_td_lambda(self, step, next_value):
        delta = step.reward + self.settings.gamma * next_value - self.v[step.state]
        self.trace[step.state] = 1
        self.v += self.compute_alpha(self.visits) * delta * self.trace
        self.trace *= self.settings.gamma * self.settings.lambda_
        self.trace[self.trace < 1e-6] = 0

    def update_monte_carlo(self, next_value, has_ended):
        if has_ended:
            for time, state in reversed(list(enumerate(self.states))):
                self.update_counts[state] += 1
                self.apply_return(time, next_value, self.update_counts[state])

    def update_n_step_td(self, next_value, has_ended):
        n = self.settings.n if self.settings.algo == "n-step-td" else 1
        oldest_time = len(self.states) - n
        end_time = len(self.states) if has_ended else oldest_time + 1
        for time in range(max(oldest_time, 0), end_time):
            self.apply_return(time, next_value, self.visits[self.states[time]])


def load_world_with_policy_map():
    overrides = {"map": ["S.G", ".#."], "policy": ["+>G", "^#^"], "agent.algo": "td"}
    return tdtui.load("SG", overrides)


@pytest.mark.parametrize("algo", ["td", "n-step-td", "td-lambda", "mc-prediction"])
@settings(max_examples=25, derandomize=True, deadline=None)
@given(generate_worlds(4), random_settings)
def test_every_update_matches_reference_implementation(algo, world, run_settings):
    run = tdtui.Run(world, algo=algo, **run_settings)
    reference = ReferencePredictor(run.settings, run.v.ravel())
    for _ in range(90):
        reference.learn_step(run.step())
        assert np.allclose(run.v.ravel(), reference.v, rtol=1e-9, atol=1e-9)
    assert run.visits.ravel().tolist() == reference.visits.tolist()


@pytest.mark.parametrize(
    ("algo", "alpha", "references_by_episode"),
    [
        ("td", 0.05, {25: (0.1097, 0.0003), 100: (0.0352, 0.0007)}),
        ("td", 0.15, {25: (0.0583, 0.0013), 100: (0.0695, 0.0012)}),
        ("mc-prediction", 0.02, {25: (0.1540, 0.0013), 100: (0.0822, 0.0017)}),
    ],
)
def test_errors_on_random_walk_match_independent_implementation(algo, alpha, references_by_episode):
    (result,) = tdtui.compare("random-walk", 1000, algo=algo, alpha=alpha)
    for episode, (reference_error, reference_ci95) in references_by_episode.items():
        combined_ci95 = np.hypot(reference_ci95, result.curve_ci95[episode - 1])
        assert result.curve[episode - 1] == pytest.approx(reference_error, abs=1.5 * combined_ci95)


def test_error_after_each_episode_is_rms_error_of_table():
    run = tdtui.Run("random-walk")
    for episode in range(5):
        run.train(1)
        expected_error = np.sqrt(np.mean((run.v[0, 1:6] - np.arange(1, 6) / 6) ** 2))
        assert run.errors[episode] == pytest.approx(expected_error)


def test_policy_map_is_followed_and_evaluated():
    world = load_world_with_policy_map()
    run = tdtui.Run(world, policy="map")
    updates = (run.step() for _ in range(4000))
    pair_counts = Counter((update.state, update.action) for update in updates)
    assert {(state, action) for state, action in pair_counts if state != 0} == {(1, 1), (3, 0)}
    start_counts = [pair_counts[0, action] for action in range(4)]
    assert start_counts == pytest.approx([np.mean(start_counts)] * 4, rel=0.15)
    # From S, two actions stay, one returns after a step, and one leads to the goal.
    # So v = -1 + v/2 + (v - 1)/4 - 1/4.
    assert tdtui.solve(world, policy="map").start_value == pytest.approx(-6)


def test_optimal_policy_takes_exactly_the_optimal_actions():
    run = tdtui.Run("S.\n.G\n", algo="td", policy="optimal", alpha=1)
    updates = [run.step() for _ in range(100)]
    assert {(update.state, update.action) for update in updates} == {(0, 1), (0, 2), (1, 2), (2, 1)}
    assert run.errors[-1] == 0


def test_map_policy_raises_if_layout_has_none():
    with pytest.raises(tdtui.InputError, match="no policy drawn"):
        tdtui.Run("pits", algo="td", policy="map")


def test_monte_carlo_learns_from_episode_longer_than_its_buffer():
    run = tdtui.Run("S\n", algo="mc-prediction", gamma=0.5, max_steps=MAX_BUFFERED_STEPS + 5)
    run.train(1)
    assert run.v[0, 0] == pytest.approx(-2)


def test_user_function_with_v_parameter_is_prediction_rule():
    def update(v, visits, state, reward, next_state, terminated, gamma):
        target = reward if terminated else reward + gamma * v[next_state]
        v[state] += 1 / visits[state] * (target - v[state])

    user_run = tdtui.Run("random-walk", algo=update)
    builtin_run = tdtui.Run("random-walk", alpha_power=1)
    with force_interpreter():
        user_run.train(20)
        builtin_run.train(20)
    assert user_run.v == pytest.approx(builtin_run.v)
    assert user_run.errors == pytest.approx(builtin_run.errors)


def test_user_function_with_both_v_and_q_raises():
    with pytest.raises(tdtui.InputError, match="has no q"):
        tdtui.Run("pits", algo=lambda v, q: None)
