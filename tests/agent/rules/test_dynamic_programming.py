"""Dynamic programming rules, against the textbook's numbers and a vectorised reference."""

import numpy as np
import pytest
from exact_cases import generate_worlds
from hypothesis import given, settings
from hypothesis import strategies as st

import tdtui


def train_sweeps(layout, algo, sweeps, overrides=None, **run_settings):
    run = tdtui.Run(tdtui.load(layout, overrides), algo=algo, sweeps=sweeps, **run_settings)
    run.train()
    return run


def compute_action_values(mdp, v, gamma):
    """Return Σ p [r + γ V(s′)] as [state, action]."""
    next_values = np.where(mdp.terminated, 0, v[mdp.next_state])
    terms = mdp.probability * (mdp.reward + gamma * next_values)
    return np.add.reduceat(terms, mdp.outcome_offsets[:-1].astype(int)).reshape(mdp.states, -1)


def sum_terms(terms, gamma):
    return sum(term.probability * (term.reward + gamma * term.next_value) for term in terms)


@pytest.mark.parametrize(
    ("sweeps", "expected_row"),
    [
        (2, [-1.75, -2, -2]),
        (3, [-2.4375, -2.9375, -3]),
        (10, [-6.138, -8.3524, -8.9673]),
        (1000, [-14, -20, -22]),
    ],
)
def test_policy_evaluation_reproduces_figure_4_1(sweeps, expected_row):
    run = train_sweeps("corners", "policy-evaluation", sweeps)
    assert run.v[0, 1:] == pytest.approx(expected_row, abs=5e-5)


@pytest.mark.parametrize(
    ("sweeps", "expected_row"), [(3, [0, 0.5184, 0.7848, 1]), (5, [0.5076, 0.7155, 0.8409, 1])]
)
def test_value_iteration_reproduces_known_values_of_four_by_three(sweeps, expected_row):
    run = train_sweeps("four-by-three", "value-iteration", sweeps, {"step_reward": 0}, gamma=0.9)
    assert run.v[0] == pytest.approx(expected_row, abs=5e-5)


@pytest.mark.parametrize("algo", ["policy-evaluation", "value-iteration"])
@settings(max_examples=25, derandomize=True, deadline=None)
@given(generate_worlds(4), st.booleans(), st.sampled_from([0, 0.5, 1]))
def test_every_backup_and_its_terms_match_reference(algo, world, in_place, gamma):
    mdp = world.model
    v = np.full(mdp.states, 2.0)
    run = tdtui.Run(world, algo=algo, in_place=in_place, gamma=gamma, q0=2)
    for _ in range(3):
        previous_v = v.copy()
        for state in np.flatnonzero(mdp.active):
            action_values = compute_action_values(mdp, v if in_place else previous_v, gamma)[state]
            v[state] = action_values.max() if algo == "value-iteration" else action_values.mean()
            update = run.step()
            assert (update.state, update.new) == (state, pytest.approx(v[state]))
            term_sums = [sum_terms(terms, gamma) for terms in update.terms]
            assert term_sums == pytest.approx(action_values)
            assert update.action_values == pytest.approx(action_values)
        assert run.returns[-1] == pytest.approx(abs(v - previous_v).max())
    assert run.episodes == 3


@pytest.mark.parametrize("algo", ["value-iteration", "policy-iteration"])
@pytest.mark.parametrize("layout", ["cliff", "four-by-three", "teleports", "coins", "factory"])
def test_default_settings_converge_to_exact_values(algo, layout):
    run = train_sweeps(layout, algo, 1000)
    exact_v = tdtui.solve(layout).v
    is_finite = np.isfinite(exact_v)
    assert run.episodes < 1000
    assert run.v[is_finite] == pytest.approx(exact_v[is_finite], abs=1e-7)


def test_policy_iteration_evaluates_until_theta_then_improves_policy():
    run = tdtui.Run("corners", algo="policy-iteration", theta=0.01, evaluation_sweeps=10**6)
    update = run.step()
    while not update.improves_policy:
        update = run.step()
    assert run.returns[-2] >= 0.01 > run.returns[-1]
    assert (update.state, update.old) == (1, update.new)
    assert (update.policy_before, update.policy) == ((0.25,) * 4, (0, 0, 0, 1))


def test_forcing_an_action_or_reading_q_raises():
    run = tdtui.Run("corners")
    with pytest.raises(tdtui.InputError, match="no agent"):
        run.step("up")
    with pytest.raises(tdtui.InputError, match=r"Run\.v"):
        run.q  # noqa: B018
