"""Each rule that learns Q, against a plain textbook version that gets the same transitions."""

import math
from collections import Counter

import numpy as np
import pytest
from agent_cases import Q_RULES, force_interpreter, random_settings
from exact_cases import generate_worlds
from hypothesis import given, settings

import tdtui


class ReferenceLearner:
    """The textbook's rules, with dense tables and whole episodes.

    From each step record it takes only the transition and the rule's random choices. A rule named
    `some-rule` is implemented by the method `update_some_rule`.
    """

    def __init__(self, run_settings, shape):
        self.settings = run_settings
        self.q = np.full(shape, run_settings.q0)
        self.double_tables = [self.q.copy(), self.q.copy()]
        self.trace = np.zeros(shape)
        self.visits = np.zeros(shape, int)
        self.update_counts = Counter()
        self.episode_pairs = []
        self.episode_rewards = []
        self.episode_count = 0
        self.model = {}  # the latest step record of each pair
        self.last_tried = Counter()
        self.priorities = {}

    def learn_step(self, step):
        self.visits[step.state, step.action] += 1
        self.episode_pairs.append((step.state, step.action))
        self.episode_rewards.append(step.reward)
        getattr(self, f"update_{self.settings.algo.replace('-', '_')}")(step)
        if step.terminated or step.truncated:
            self.episode_pairs.clear()
            self.episode_rewards.clear()
            self.trace[:] = 0
            self.episode_count += 1

    def compute_alpha(self, count):
        if self.settings.alpha_schedule == "constant":
            return self.settings.alpha
        return 1 / np.maximum(count, 1) ** self.settings.alpha_power

    def compute_epsilon(self, state):
        epsilon = self.settings.epsilon
        schedule = self.settings.epsilon_schedule
        if schedule == "visits":
            return 1 / math.sqrt(self.visits[state].sum() + 1)
        if schedule == "episode" and epsilon > self.settings.epsilon_min:
            decayed = epsilon * self.settings.epsilon_decay**self.episode_count
            return max(decayed, self.settings.epsilon_min)
        return epsilon

    def compute_policy(self, state):
        values = self.q[state]
        if self.settings.exploration == "softmax":
            logits = values / self.settings.temperature
            return np.exp(logits - np.logaddexp.reduce(logits))
        epsilon = self.compute_epsilon(state)
        is_greedy = values == values.max()
        return epsilon / len(values) + (1 - epsilon) * is_greedy / is_greedy.sum()

    def compute_target(self, step, next_value):
        return step.reward + (0 if step.terminated else self.settings.gamma * next_value)

    def compute_max_target(self, step):
        return self.compute_target(step, self.q[step.next_state].max())

    def get_next_action_value(self, step):
        return 0 if step.terminated else self.q[step.next_state, step.next_action]

    def compute_return(self, start_time, final_value):
        total = final_value
        for reward in reversed(self.episode_rewards[start_time:]):
            total = reward + self.settings.gamma * total
        return total

    def apply_target(self, pair, target, count=None):
        self.q[pair] += self.compute_alpha(count or self.visits[pair]) * (target - self.q[pair])

    def apply_target_along_trace(self, step, target):
        delta = target - self.q[step.state, step.action]
        self.trace[step.state, step.action] = 1
        self.q += self.compute_alpha(self.visits) * delta * self.trace
        self.trace *= self.settings.gamma * self.settings.lambda_
        self.trace[self.trace < 1e-6] = 0

    def update_q_learning(self, step):
        self.apply_target((step.state, step.action), self.compute_max_target(step))

    def update_sarsa(self, step):
        target = self.compute_target(step, self.get_next_action_value(step))
        self.apply_target((step.state, step.action), target)

    def update_expected_sarsa(self, step):
        next_value = self.compute_policy(step.next_state) @ self.q[step.next_state]
        self.apply_target((step.state, step.action), self.compute_target(step, next_value))

    def update_double_q(self, step):
        pair = (step.state, step.action)
        table_index = step.main_backup.table_index
        table_a = self.double_tables[table_index]
        table_b = self.double_tables[1 - table_index]
        is_greedy = np.isclose(table_a[step.next_state], table_a[step.next_state].max())
        # Ties are broken at random, so use the greedy action that fits the recorded target.
        target = min(
            (self.compute_target(step, value) for value in table_b[step.next_state, is_greedy]),
            key=lambda candidate: abs(candidate - step.target),
        )
        self.update_counts[table_index, pair] += 1
        alpha = self.compute_alpha(self.update_counts[table_index, pair])
        table_a[pair] += alpha * (target - table_a[pair])
        self.q = (table_a + table_b) / 2

    def update_n_step_sarsa(self, step):
        next_value = self.get_next_action_value(step)
        oldest_time = len(self.episode_pairs) - self.settings.n
        end_time = len(self.episode_pairs) if step.terminated or step.truncated else oldest_time + 1
        for time in range(max(oldest_time, 0), end_time):
            self.apply_target(self.episode_pairs[time], self.compute_return(time, next_value))

    def update_monte_carlo(self, step):
        if step.terminated or step.truncated:
            next_value = self.get_next_action_value(step)
            for pair in set(self.episode_pairs):
                self.update_counts[pair] += 1
                target = self.compute_return(self.episode_pairs.index(pair), next_value)
                self.apply_target(pair, target, self.update_counts[pair])

    def update_sarsa_lambda(self, step):
        target = self.compute_target(step, self.get_next_action_value(step))
        self.apply_target_along_trace(step, target)

    def update_q_lambda(self, step):
        if self.q[step.state, step.action] < self.q[step.state].max():
            self.trace[:] = 0
        self.apply_target_along_trace(step, self.compute_max_target(step))

    def update_dyna_q(self, step):
        self.update_q_learning(step)
        self.model[step.state, step.action] = step
        assert len(step.backups) == 1 + self.settings.planning_steps
        for backup in step.backups[1:]:
            self.update_q_learning(self.model[backup.state, backup.action])

    def update_dyna_q_plus(self, step):
        self.update_q_learning(step)
        self.model[step.state, step.action] = step
        self.last_tried[step.state, step.action] = step.step_number
        assert len(step.backups) == 1 + self.settings.planning_steps
        for backup in step.backups[1:]:
            pair = (backup.state, backup.action)
            assert self.visits[backup.state].any()
            if pair in self.model:
                target = self.compute_max_target(self.model[pair])
            else:  # an untried action is modelled as a self-transition with reward 0
                target = self.settings.gamma * self.q[backup.state].max()
            bonus = self.settings.kappa * math.sqrt(step.step_number - self.last_tried[pair])
            self.apply_target(pair, target + bonus)

    def enqueue_pair(self, pair):
        priority = abs(self.compute_max_target(self.model[pair]) - self.q[pair])
        if priority > self.settings.theta:
            self.priorities[pair] = max(priority, self.priorities.get(pair, 0))

    def update_prioritized_sweeping(self, step):
        self.model[step.state, step.action] = step
        self.enqueue_pair((step.state, step.action))
        for backup in step.backups:
            pair = (backup.state, backup.action)
            assert max(self.priorities.values()) == pytest.approx(self.priorities.pop(pair))
            self.update_q_learning(self.model[pair])
            for other_pair, other_step in self.model.items():
                if other_step.next_state == backup.state and not other_step.terminated:
                    self.enqueue_pair(other_pair)
        assert len(step.backups) == self.settings.planning_steps or not self.priorities


def replay_backups(q, backups):
    """Apply `backups` to `q`, and assert that each starts from the value that it recorded."""
    for backup in backups:
        assert backup.old == q[backup.state, backup.action]
        q[backup.state, backup.action] = backup.old + backup.alpha * backup.delta * backup.trace


@pytest.mark.parametrize("algo", Q_RULES)
@settings(max_examples=30, derandomize=True, deadline=None)
@given(generate_worlds(4), random_settings)
def test_every_update_matches_reference_implementation(algo, world, run_settings):
    run = tdtui.Run(world, algo=algo, **run_settings)
    q = run.q.reshape(-1, world.model.actions)
    reference = ReferenceLearner(run.settings, q.shape)
    for _ in range(90):
        replayed_q = q.copy()
        update = run.step()
        reference.learn_step(update)
        assert np.allclose(q, reference.q, rtol=1e-9, atol=1e-9)
        reference.q = q.copy()  # otherwise a rounding difference could break a tie
        if algo != "double-q":
            replay_backups(replayed_q, update.backups)
            assert np.array_equal(replayed_q, q), "update.backups must list every change"
    assert np.array_equal(run.visits.reshape(q.shape), reference.visits)


@pytest.mark.parametrize(
    ("algo", "degenerate_setting", "one_step_algo"),
    [
        ("n-step-sarsa", {"n": 1}, "sarsa"),
        ("sarsa-lambda", {"lambda": 0}, "sarsa"),
        ("q-lambda", {"lambda": 0}, "q-learning"),
        ("dyna-q", {"planning_steps": 0}, "q-learning"),
        ("dyna-q-plus", {"planning_steps": 0}, "q-learning"),
    ],
)
@settings(max_examples=20, derandomize=True, deadline=None)
@given(generate_worlds(4), random_settings)
def test_degenerate_setting_reduces_rule_to_one_step_rule(
    algo, degenerate_setting, one_step_algo, world, run_settings
):
    run_settings = run_settings | degenerate_setting
    run = tdtui.Run(world, algo=algo, **run_settings)
    one_step_run = tdtui.Run(world, algo=one_step_algo, **run_settings)
    with force_interpreter():
        run.train(15)
        one_step_run.train(15)
    assert np.array_equal(run.q, one_step_run.q)
    assert np.array_equal(run.returns, one_step_run.returns)
