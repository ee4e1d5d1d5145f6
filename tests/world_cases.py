"""Value iteration that is independent of tdtui's solver, for the tests of worlds."""

import numpy as np


def compute_values(world, policy=None, gamma=None):
    """Return each state's value under `policy`, an action by state, or under an optimal policy."""
    mdp = world.model
    discount = (gamma or world.settings.gamma) * ~mdp.terminated
    offsets = mdp.outcome_offsets[:-1].astype(int)
    v = np.zeros(mdp.states)
    for _ in range(5000):
        backups = mdp.probability * (mdp.reward + discount * v[mdp.next_state])
        q = np.add.reduceat(backups, offsets).reshape(mdp.states, -1)
        if mdp.available is not None:
            q[~mdp.available] = -np.inf
        previous_v = v
        v = q.max(axis=1) if policy is None else q[np.arange(mdp.states), policy]
        if abs(v - previous_v).max() < 1e-9:
            break
    return v


def compute_start_value(world, policy=None, gamma=None):
    """Return the mean of `compute_values` over the start states."""
    return compute_values(world, policy, gamma)[world.model.starts].mean()
