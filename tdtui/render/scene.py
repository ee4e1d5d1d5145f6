"""The data from which a grid or a table of values is drawn."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.types import Floats, Integers
from tdtui.analysis.exact import Solution
from tdtui.analysis.greedy_path import GreedyPath
from tdtui.render.cell import CellMarks
from tdtui.render.shading import View
from tdtui.world.model import Environment

WorldT = TypeVar("WorldT", bound=Environment)
WorldT_co = TypeVar("WorldT_co", bound=Environment, covariant=True)


@dataclass(frozen=True, eq=False)
class WorldScene(Generic[WorldT_co]):
    """A world, a value table, and the overlays to draw on them."""

    world: WorldT_co
    q: Floats  # [state, action], or V as one column
    visits: NDArray[Any] | None = None  # shaped like `q`; None means that every value is known
    path: GreedyPath | None = None
    view: View = "value"
    solution: Solution | None = None  # for the views "error" and "optimal"
    marks: Mapping[int, CellMarks] = field(default_factory=dict)  # by state
    layer: int = 0
    policy: Floats | None = None  # only with V: [state, action], highest for the actions to show
    preset_states: Integers | None = None  # their values were given, so they need no visit

    @property
    def known_entries(self) -> NDArray[Any] | None:
        """`visits`, with `preset_states` counted as visited in every view but "visits"."""
        if self.visits is None or self.preset_states is None or self.view == "visits":
            return self.visits
        is_known: NDArray[Any] = self.visits.astype(bool)
        is_known[self.preset_states] = True
        return is_known


def build_empty_scene(world: WorldT) -> WorldScene[WorldT]:
    """Build a scene of `world` in which no state has been visited."""
    shape = world.model.states, world.model.actions
    return WorldScene(world, q=np.broadcast_to(0.0, shape), visits=np.broadcast_to(0, shape))
