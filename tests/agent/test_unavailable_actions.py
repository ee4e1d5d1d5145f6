"""Every rule, in MDPs whose actions differ by state and whose rewards may be normal."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from agent_cases import (
    assert_distribution,
    build_test_learner,
    capture_learner_state,
    force_interpreter,
)
from scipy import special, stats

import tdtui
from tdtui.agent.rules import RULES
from tdtui.errors import InputError
from tdtui.mdp import MDP
from tdtui.world.model import Environment

STATE_COUNT = 5
GAMMA = 0.8


def generate_environment(seed, action_count=4):
    """Return a random MDP in which about half of the actions are unavailable."""
    rng = np.random.default_rng(seed)
    available = rng.random((STATE_COUNT, action_count)) < 0.4
    available[range(STATE_COUNT), rng.integers(action_count, size=STATE_COUNT)] = True

    def generate_outcomes(state, action):
        if not available[state, action]:
            return [(1.0, state, 0.0, True)]
        return [
            (probability, rng.integers(STATE_COUNT), rng.normal(-2), rng.random() < 0.2)
            for probability in rng.dirichlet([1, 1])
        ]

    table = [
        [generate_outcomes(state, action) for action in range(action_count)]
        for state in range(STATE_COUNT)
    ]
    mdp = MDP.from_table(table, {0: 1.0}, [f"a{action}" for action in range(action_count)])
    reward_std = np.where((mdp.reward != 0) & (rng.random(len(mdp.reward)) < 0.5), 1.5, 0)
    mdp = replace(mdp, available=available, reward_std=reward_std)
    return Environment("random", mdp, tdtui.Settings(gamma=GAMMA, epsilon=0.5, max_steps=15))


def compute_naive_policy(values, exploration):
    """Return the probabilities of the actions whose `values` are given."""
    if exploration == "softmax":
        return special.softmax(values)
    is_greedy = np.array(values) == max(values)
    return 0.5 * is_greedy / is_greedy.sum() + 0.5 / len(values)


@pytest.mark.parametrize("exploration", ["epsilon-greedy", "softmax"])
@pytest.mark.parametrize("algo", ["q-learning", "sarsa", "expected-sarsa"])
@pytest.mark.parametrize("seed", range(3))
def test_one_step_rule_matches_naive_learner(seed, algo, exploration):
    environment = generate_environment(seed)
    run = tdtui.Run(environment, algo=algo, alpha=0.5, exploration=exploration, temperature=1)
    q = [dict.fromkeys(np.flatnonzero(row), 0.0) for row in environment.model.available]
    for _ in range(150):
        step = run.step()
        next_values = list(q[step.next_state].values())
        if step.terminated:
            next_value = 0
        elif algo == "q-learning":
            next_value = max(next_values)
        elif algo == "sarsa":
            next_value = q[step.next_state][step.next_action]
        else:
            next_value = compute_naive_policy(next_values, exploration) @ next_values
        old_value = q[step.state][step.action]
        q[step.state][step.action] += 0.5 * (step.reward + GAMMA * next_value - old_value)
    expected = [[row.get(action, -np.inf) for action in range(4)] for row in q]
    assert run.q == pytest.approx(np.array(expected))


@pytest.mark.parametrize("algo", [name for name, rule in RULES.items() if rule.is_sample_based])
def test_rule_never_takes_or_updates_an_unavailable_action(algo):
    for seed in range(3):
        environment = generate_environment(seed)
        available = environment.model.available
        run = tdtui.Run(environment, algo=algo, q0=1)
        assert all(available[step.state, step.action] for step in (run.step() for _ in range(150)))
        assert np.isfinite(run.v).all()
        if not RULES[algo].learns_state_values:
            assert np.array_equal(np.isfinite(run.q), available)
            assert (run.q[~available] == -np.inf).all()


@pytest.mark.parametrize("exploration", ["epsilon-greedy", "softmax"])
def test_exploration_is_spread_over_available_actions(exploration):
    environment = generate_environment(0, action_count=12)
    actions = np.flatnonzero(environment.model.available[0])
    values = np.linspace(0, 2, 12)
    learner = build_test_learner(
        environment, alpha=0, max_steps=1, exploration=exploration, temperature=1
    )
    learner.set_state_values(0, values)
    learner.advance(6000)
    expected = np.zeros(12)
    expected[actions] = compute_naive_policy(values[actions], exploration)
    assert len(actions) > 2
    assert_distribution(learner.visits[0], expected)


@pytest.mark.parametrize("algo", ["value-iteration", "policy-iteration", "policy-evaluation"])
@pytest.mark.parametrize("seed", range(3))
def test_dynamic_programming_matches_naive_iteration(seed, algo):
    environment = generate_environment(seed)
    mdp = environment.model
    combine = np.mean if algo == "policy-evaluation" else max

    def compute_action_value(v, state, action):
        total = 0
        for index in mdp.get_outcome_indices(state, action):
            next_value = 0 if mdp.terminated[index] else v[mdp.next_state[index]]
            total += mdp.probability[index] * (mdp.reward[index] + GAMMA * next_value)
        return total

    v = np.zeros(STATE_COUNT)
    for _ in range(90):
        v = [
            combine([compute_action_value(v, state, action) for action in np.flatnonzero(row)])
            for state, row in enumerate(mdp.available)
        ]
    run = tdtui.Run(environment, algo=algo, policy="random")
    run.train()
    assert run.v == pytest.approx(v, abs=1e-6)


@pytest.mark.parametrize("action_count", [4, 12])
def test_compiled_run_matches_interpreter(action_count):
    for seed, exploration in enumerate(["epsilon-greedy", "softmax"]):
        environment = generate_environment(seed, action_count)
        compiled, interpreted = (
            build_test_learner(environment, algo="expected-sarsa", exploration=exploration)
            for _ in range(2)
        )
        compiled.compile()
        compiled.advance(500)
        with force_interpreter():
            interpreted.advance(500)
        assert capture_learner_state(compiled) == capture_learner_state(interpreted)


def test_forcing_an_unavailable_action_names_the_available_ones():
    environment = generate_environment(0)
    is_available = environment.model.available[0]
    names = np.array(environment.model.action_names)
    with pytest.raises(InputError, match=f"one of {', '.join(names[is_available])} in this state"):
        tdtui.Run(environment).step(str(names[~is_available][0]))


def test_normal_reward_has_its_mean_and_deviation():
    mdp = MDP.from_table([[[(0.5, 0, -3.0, True), (0.5, 0, 99.0, True)]]], {0: 1.0}, ["a"])
    run = tdtui.Run(
        Environment("coin", replace(mdp, reward_std=np.array([2.0, 0])), tdtui.Settings())
    )
    run.train(6000)
    assert_distribution(list(Counter(run.returns == 99).values()), [1, 1])
    assert stats.kstest(run.returns[run.returns != 99], stats.norm(-3, 2).cdf).pvalue > 1e-4
