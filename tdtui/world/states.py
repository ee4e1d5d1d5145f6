"""The name and the available actions of one state, in a world with or without a map."""

import numpy as np

from tdtui.mdp import MDP
from tdtui.text import format_cell, to_single_line
from tdtui.world.model import Environment, World


def describe_state(world: Environment, state: int) -> str:
    """Return the coordinates of `state` if `world` has a map, and otherwise its escaped label."""
    if isinstance(world, World):
        return format_cell(world.cell(state))
    return to_single_line(world.state_names[state])


def list_available_actions(mdp: MDP, state: int) -> list[int]:
    """Return the actions that can be taken in `state`, in ascending order."""
    if mdp.available is None:
        return list(range(mdp.actions))
    return np.flatnonzero(mdp.available[state]).tolist()
