"""Any layout as a Gymnasium environment: `gymnasium.make("tdtui/Grid-v0", layout="cliff")`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import InvalidAction, ResetNeeded
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

from tdtui.errors import InputError
from tdtui.mdp import FELL, GOAL
from tdtui.text import join_labels, to_single_line
from tdtui.world.frame import render_frame
from tdtui.world.gym_recorder import RecordUpdates as RecordUpdates
from tdtui.world.loader import load
from tdtui.world.model import Environment, World, replace_cell


class GridEnv(gymnasium.Env[Any, Any]):
    """A layout as an environment whose observations are its states and actions its moves.

    An episode is truncated at the layout's step limit, unless that step terminates it. For a
    transition table, every `info` has the `action_mask` of the state that comes with it.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        layout: str | Path | Environment = "pits",
        overrides: Mapping[str, object] | None = None,
        render_mode: str | None = None,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(
                f"render_mode must be 'ansi', 'rgb_array' or None, not {render_mode!r}"
            )
        if isinstance(layout, Environment) and overrides:
            raise InputError(
                "overrides are not allowed when layout is a World. Pass them to tdtui.load instead."
            )
        self.world = layout if isinstance(layout, Environment) else load(layout, overrides)
        if not isinstance(self.world, World):
            self.metadata = self.metadata | {"render_modes": ["ansi"]}
            if render_mode == "rgb_array":
                raise InputError(
                    "render_mode must be 'ansi' or None for a transition table, not 'rgb_array'"
                )
        self.render_mode = render_mode
        self.max_steps = self.world.settings.max_steps
        self.observation_space = Discrete(self.world.model.states)
        self.action_space = Discrete(self.world.model.actions)
        self._state: int | None = None
        self._episode_steps = 0
        self._episode_start_step = 0  # the total number of steps in the earlier episodes

    @property
    def _current_world(self) -> Environment:
        return self.world.at_step(self._episode_start_step)

    def reset_step_count(self) -> None:
        """Set the total step count to 0, so that the next episode uses the layout's first map."""
        self._episode_steps = 0
        self._episode_start_step = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Start an episode on the map that is in effect, and return its first state."""
        super().reset(seed=seed)
        self._episode_start_step += self._episode_steps
        self._episode_steps = 0
        mdp = self._current_world.model
        # Passing equal probabilities would use the random stream differently.
        probabilities = mdp.start_probability if np.ptp(mdp.start_probability) else None
        self._state = int(self.np_random.choice(mdp.starts, p=probabilities))
        return self._state, self._create_state_info(self._state)

    def _create_state_info(self, state: int) -> dict[str, Any]:
        if isinstance(self.world, World):
            return {}
        return {"action_mask": self._get_action_mask(state)}

    def _get_action_mask(self, state: int) -> NDArray[np.int8]:
        mdp = self._current_world.model
        if mdp.available is None:
            return np.ones(mdp.actions, np.int8)
        return np.array(mdp.available[state], np.int8)

    def _list_available_actions(self, state: int) -> list[str]:
        names = self.world.model.action_names
        actions = np.flatnonzero(self._get_action_mask(state))
        return [f"{action} ({names[action]})" for action in actions]

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take `action`. The returned info has the flags `is_success` and `fell`."""
        if self._state is None:
            raise ResetNeeded("call reset before step")
        if not self.action_space.contains(action):
            raise InvalidAction(f"{action!r} is not in {self.action_space}")
        mdp = self._current_world.model
        if mdp.available is not None and not mdp.available[self._state, int(action)]:
            allowed = join_labels(self._list_available_actions(self._state))
            raise InvalidAction(
                f"action {action} ({to_single_line(mdp.action_names[int(action)])}) is unavailable "
                f"in state {to_single_line(self.world.state_names[self._state])}. "
                f'info["action_mask"] allows {allowed}'
            )
        outcomes = mdp.get_outcome_indices(self._state, int(action))
        sample = self.np_random.random()
        for outcome in outcomes:
            sample -= mdp.probability[outcome]
            if sample < 0:
                break
        self._state = int(mdp.next_state[outcome])
        self._episode_steps += 1
        terminated = bool(mdp.terminated[outcome])
        truncated = not terminated and self._episode_steps >= self.max_steps
        events = int(mdp.events[outcome])
        info = {"is_success": bool(events & GOAL), "fell": bool(events & FELL)}
        reward = float(mdp.reward[outcome])
        if mdp.reward_std is not None and mdp.reward_std[outcome]:
            reward = float(self.np_random.normal(reward, mdp.reward_std[outcome]))
        return (
            self._state,
            reward,
            terminated,
            truncated,
            info | self._create_state_info(self._state),
        )

    def render(self) -> Any:
        """Return the current map and the agent: an RGB array, or text with @ for the agent.

        For a transition table, the text names the agent's state and its actions.
        """
        if self.render_mode is None:
            return None
        world = self._current_world
        if not isinstance(world, World):
            return self._render_state()
        if self.render_mode == "rgb_array":
            return render_frame(world, self._state)
        return self._render_map(world)

    def _render_state(self) -> str:
        if self._state is None:
            return "no state yet\n"
        actions = "terminal"
        if self.world.model.active[self._state]:
            actions = f"actions: {join_labels(self._list_available_actions(self._state))}"
        return f"state: {to_single_line(self.world.state_names[self._state])}\n{actions}\n"

    def _render_map(self, world: World) -> str:
        rows = world.rows
        if self._state is not None:
            for cell in world.layers.list_collected_cells(world.get_layer(self._state)):
                rows = replace_cell(rows, world.cell(cell), ".")
            rows = replace_cell(rows, world.cell(self._state), "@")
        return "\n".join(rows) + "\n"


class StepLimit(gymnasium.Wrapper[Any, Any, Any, Any], gymnasium.utils.RecordConstructorArgs):
    """Lets the `max_episode_steps` of `gymnasium.make` replace the layout's step limit.

    `make` does not pass that argument to the environment, but a wrapper can read it from the spec.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.Wrapper.__init__(self, env)
        if env.spec and env.spec.max_episode_steps:
            env.set_wrapper_attr("max_steps", env.spec.max_episode_steps)
