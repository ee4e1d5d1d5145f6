"""Test worlds, and a slow reference solver that shares no code with the real one."""

import json
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tdtui.analysis.exact import matrices
from tdtui.mdp import MDP
from tdtui.world.loader import load_text

ALMOST_ONE = 1 - Fraction(1, 10**60)
UP, RIGHT, DOWN, LEFT = range(4)


@contextmanager
def use_sparse_backend():
    """Make the solver use SciPy's primitives for small worlds too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(matrices, "MAX_SMALL_STATES", 1)
        yield


def call_with_each_backend(function, *args):
    """Return the results of `function` with NumPy's primitives and with SciPy's."""
    dense_result = function(*args)
    with use_sparse_backend():
        return dense_result, function(*args)


@pytest.fixture(params=["dense", "sparse"], scope="module")
def matrix_backend(request):
    """Run a test once with each backend."""
    with use_sparse_backend() if request.param == "sparse" else nullcontext():
        yield


with_both_backends = pytest.mark.usefixtures("matrix_backend")


def format_layout(rows, rules=""):
    """Return TOML for `rows` separated by spaces, and `rules` separated by semicolons."""
    return f"map = {json.dumps(rows.split())}\n" + rules.replace("; ", "\n")


def build_world(rows, rules=""):
    return load_text(format_layout(rows, rules), is_toml=True)


@st.composite
def generate_worlds(draw, max_side):
    """Draw any mix of rules. Rewards often cancel, and probabilities are exact in binary."""
    height = draw(st.integers(1, max_side))
    width = draw(st.integers(2, max_side))
    size = height * width
    cells = draw(st.lists(st.sampled_from("....##GPC~~A"), min_size=size, max_size=size))
    cells[draw(st.integers(0, size - 1))] = "S"
    reward = st.sampled_from([-1, 0, -1, 0, 1, 2, -3, [-1, 1], [-3, 1]])
    wind = st.lists(st.integers(-1, 1), min_size=width, max_size=width)
    rules = [
        f"step_reward = {draw(reward)}",
        f"bump_reward = {draw(reward)}",
        f"slip = {draw(st.sampled_from([0, 0, 0.25, 1]))}",
        f"wind = {draw(st.just([0] * width) | wind)}",
        f"moves = {draw(st.sampled_from([4, 4, 8]))}",
    ]
    rules += [f'tiles."{tile}".reward = {draw(reward)}' for tile in "G~A" if tile in cells]
    if "A" in cells:
        rules += ['tiles.A.jump = "S"', 'tiles.A.when = "leave"']
    rows = ["".join(cells[row * width : (row + 1) * width]) for row in range(height)]
    return build_world(" ".join(rows), "; ".join(rules))


def build_table_mdp(table):
    """Return the MDP of `table[state][action]`, in which None marks an unavailable action."""
    action_count = max(map(len, table))
    available = np.ones((len(table), action_count), np.bool_)
    rows = []
    for state, row in enumerate(table):
        available[state, : len(row)] = [outcomes is not None for outcomes in row]
        rows.append([outcomes or [(1.0, state, 0.0, True)] for outcomes in row])
    mdp = MDP.from_table(rows, {0: 1.0}, list(map(str, range(action_count))))
    return mdp if available.all() else replace(mdp, available=available)


def get_available_mask(mdp):
    return np.ones((mdp.states, mdp.actions), np.bool_) if mdp.available is None else mdp.available


def compute_bellman_backup(mdp, values, gamma):
    """Return r + γ v(s'), averaged over the outcomes of each [state, action]."""
    next_values = np.where(mdp.terminated, 0, values[mdp.next_state])
    terms = mdp.probability * (mdp.reward + gamma * next_values)
    return np.add.reduceat(terms, mdp.outcome_offsets[:-1].astype(int)).reshape(-1, mdp.actions)


def compute_reference_values(mdp, gamma, epsilon=0, policy=None):
    """Return `compute_rational_values` as an array by state. At γ = 1 they are its limit."""
    return to_float_array(
        mdp, compute_rational_values(mdp, min(gamma, ALMOST_ONE), epsilon, policy)
    )


def assert_values_match(mdp, gamma, values, expected):
    """Compare `values` with `expected`. A NaN needs γ = 1, and gains as well as losses."""
    has_value = ~np.isnan(values)
    assert_allclose(values[has_value], expected[has_value], rtol=1e-11, atol=1e-11)
    if not has_value[mdp.active].all():
        assert gamma == 1
        assert mdp.reward.min() < 0 < mdp.reward[~mdp.terminated].max()


def compute_rational_values(mdp, gamma, epsilon=0, policy=None):
    """Return {state: Fraction}: the values of `policy`, or by default from policy iteration."""
    states = np.flatnonzero(mdp.active).tolist()
    actions = {s: np.flatnonzero(get_available_mask(mdp)[s]).tolist() for s in states}
    gamma = Fraction(gamma)
    epsilon = Fraction(epsilon)
    outcomes = {(s, a): _list_rational_outcomes(mdp, s, a) for s in states for a in actions[s]}
    if policy is not None:
        return _evaluate_policy(outcomes, gamma, {s: _normalize(policy[s]) for s in states})
    greedy_actions = {s: actions[s][0] for s in states}
    while True:
        probabilities = {
            s: {
                a: epsilon / len(actions[s]) + (1 - epsilon) * (a == greedy_actions[s])
                for a in actions[s]
            }
            for s in states
        }
        values = _evaluate_policy(outcomes, gamma, probabilities)
        previous_actions = dict(greedy_actions)
        for s in states:
            q = {
                a: sum(p * (r + gamma * values.get(next_s, 0)) for p, r, next_s in outcomes[s, a])
                for a in actions[s]
            }
            if max(q.values()) > q[greedy_actions[s]]:
                greedy_actions[s] = max(q, key=q.get)
        if greedy_actions == previous_actions:
            return values


def to_float_array(mdp, values):
    """Return an array by state. A value that only the discount ALMOST_ONE bounds is infinite."""
    floats = np.array([float(values.get(state, np.nan)) for state in range(mdp.states)])
    return np.where(abs(floats) > 1e45, np.copysign(np.inf, floats), floats)


def _normalize(weights):
    fractions = [Fraction(weight) for weight in weights]
    return [fraction / sum(fractions) for fraction in fractions]


def _list_rational_outcomes(mdp, state, action):
    """Return (probability, reward, next state) tuples. The next state is None on termination."""
    indices = mdp.get_outcome_indices(state, action)
    return [
        (p, Fraction(mdp.reward[i]), None if mdp.terminated[i] else int(mdp.next_state[i]))
        for p, i in zip(_normalize(mdp.probability[indices]), indices, strict=True)
    ]


def _evaluate_policy(outcomes, gamma, policy):
    """Run Gauss-Jordan elimination on rows of {state: coefficient}. None keys the constant."""
    rows = {state: {None: 0} for state in policy}
    for (state, action), pair_outcomes in outcomes.items():
        if not policy[state][action]:
            continue
        row = rows[state]
        for probability, reward, next_state in pair_outcomes:
            weight = policy[state][action] * probability
            row[None] += weight * reward
            if next_state is not None:
                row[next_state] = row.get(next_state, 0) + gamma * weight
    for state, row in rows.items():
        self_coefficient = row.pop(state, Fraction(0))
        row.update({key: coefficient / (1 - self_coefficient) for key, coefficient in row.items()})
        for other_row in rows.values():
            if state in other_row:
                factor = other_row.pop(state)
                for key, coefficient in row.items():
                    other_row[key] = other_row.get(key, 0) + factor * coefficient
    return {state: row[None] for state, row in rows.items()}
