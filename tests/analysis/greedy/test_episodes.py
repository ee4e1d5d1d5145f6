"""Sampled episodes of a greedy policy."""

import numpy as np
import pytest
from agent_cases import build_test_learner, compile_rule
from compare_cases import compute_greedy_policy, force_execution_mode
from exact_cases import build_world

import tdtui
from tdtui.agent.kernel import to_memoryviews
from tdtui.agent.types import NO_STATE
from tdtui.analysis.greedy.episodes import EpisodeSpec, run_greedy_episode
from tdtui.analysis.greedy_path import allocate_search_buffers


def sample_greedy_returns(world, arrows, max_steps, episode_count=1):
    """Return the returns of the policy that takes, in each state, its action in `arrows`."""
    learner = build_test_learner(world, max_steps=max_steps)
    learner.q[:] = [[arrow == action for action in "^>v<"] for arrow in arrows]
    dynamics = to_memoryviews(world.model.dynamics)
    search = to_memoryviews(allocate_search_buffers(len(arrows)))
    spec = EpisodeSpec(gamma=1.0, max_steps=max_steps, max_episodes=1, step_budget=10**12)
    arguments = dynamics, learner.q, learner.rng.data, spec, search, NO_STATE, [False]
    return np.array([run_greedy_episode(*arguments)[2] for _ in range(episode_count)])


def compute_expected_return(mdp, policy, max_steps):
    values = np.zeros(mdp.states)
    for _ in range(max_steps):
        terms = mdp.probability * (mdp.reward + ~mdp.terminated * values[mdp.next_state])
        q = np.add.reduceat(terms, mdp.outcome_offsets[:-1].astype(int)).reshape(-1, 4)
        values = (policy * q).sum(axis=1)
    return values[mdp.starts[0]]


@pytest.mark.parametrize("max_steps", [1, 2, 255, 256, 257, 1000, 10**12 - 1, 10**12])
def test_deterministic_cycle_return_is_exact_up_to_step_limit(max_steps):
    world = build_world("Sxyz", "tiles.x.reward = 7; tiles.y.reward = 3; tiles.z.reward = -5")
    cycle_count, extra_steps = divmod(max_steps - 1, 2)  # x is followed by y, z, y, z and so on
    expected = 7 + cycle_count * (3 - 5) + extra_steps * 3
    assert sample_greedy_returns(world, ">>><", max_steps) == expected


def test_cycle_with_random_rewards_has_correct_mean_return():
    world = build_world("S#G", "step_reward = [0, 2]")
    returns = sample_greedy_returns(world, "^..", 10**12, 200)
    assert returns.mean() == pytest.approx(10**12, rel=0.02)


def test_cycle_that_can_terminate_is_not_extrapolated():
    returns = sample_greedy_returns(build_world("SG", "slip = 0.004"), "^.", 10**12, 300)
    assert returns.mean() == pytest.approx(-500, abs=4 * 500 / 300**0.5)


def test_known_transient_state_shortens_search_and_changes_no_return():
    world = build_world("S" + "." * 60 + "G", "slip = 0.02")
    q = np.tile([1.0, 0, 0, 0], (62, 1))  # up, so that only slips move the agent
    dynamics = to_memoryviews(world.model.dynamics)
    search = to_memoryviews(allocate_search_buffers(62))
    spec = EpisodeSpec(gamma=1.0, max_steps=2000, max_episodes=1, step_budget=10**12)
    first, second = (
        run_greedy_episode(dynamics, q, np.ones(1, np.uint64).data, spec, search, state, [False])
        for state in (NO_STATE, 0)
    )
    assert first[:3] == second[:3] == (0, -2000, -2000)
    assert 2000 < second[3] < first[3]


def test_greedy_return_matches_expected_return_of_learned_policy():
    world = tdtui.load("frozenlake")
    with force_execution_mode(compiled=True):
        (result,) = tdtui.compare(world, 12, algo="q-learning", episodes=1500, q0=1)
    compile_rule("q-learning")
    expected_returns = []
    for seed in range(12):
        run = tdtui.Run(world, seed=seed, q0=1)
        run.train(1500)
        policy = compute_greedy_policy(run.q.reshape(-1, 4))
        expected_returns.append(
            compute_expected_return(world.model, policy, run.settings.max_steps)
        )
    expected = np.mean(expected_returns)
    assert expected > 0.3
    assert result.greedy_return == pytest.approx(expected, abs=4 * 0.5 / (12 * 30) ** 0.5)
