"""Render the learned table of each variant of a comparison on its map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from rich.segment import Segment

from tdtui.agent.types import Floats
from tdtui.analysis.exact.objective import compute_action_values
from tdtui.analysis.greedy_path import find_greedy_path
from tdtui.mdp import MDP
from tdtui.render.grid import Scene, render_grid_preview
from tdtui.render.palette import Palette
from tdtui.render.scene import WorldScene, WorldT
from tdtui.render.text import Line, fit_block, join_blocks
from tdtui.render.zoom import Zoom, measure_grid
from tdtui.world.model import World

if TYPE_CHECKING:
    from tdtui.analysis.compare import Result

_MAX_GRID_HEIGHT = 48
_PREFERRED_ZOOM = Zoom("value", width=6, height=2)
_TIE_DECIMALS = 9  # action values that agree to this many decimals are a tie


def build_result_scene(world: WorldT, result: "Result") -> WorldScene[WorldT]:
    """Build the scene of a typical seed of `result`, in the map in which that seed ended."""
    rule = result.settings.rule
    preferences = result.preferences
    assert preferences is not None
    start_steps = [0, *(step for step, _ in world.model.changes)]
    final_world = cast(WorldT, world.at_step(start_steps[result.map_index]).adapt_to_rule(rule))
    path = None if rule.evaluates_fixed_policy else find_greedy_path(final_world.model, preferences)
    if result.v is not None:
        return WorldScene(final_world, result.v.reshape(-1, 1), path=path, policy=preferences)
    return WorldScene(final_world, preferences, visits=preferences != result.settings.q0, path=path)


def build_greedy_scene(world: World, result: "Result") -> Scene:
    """Build a scene of `result` that has no path, and whose arrows are greedy for its values.

    For a rule that evaluates a fixed policy, the arrows therefore differ from that policy.
    """
    scene = replace(build_result_scene(world, result), path=None)
    if scene.policy is None:
        return scene
    policy = compute_lookahead_values(scene.world.model, scene.q[:, 0], result.settings.gamma)
    return replace(scene, policy=policy)


def compute_lookahead_values(mdp: MDP, v: Floats, gamma: float) -> Floats:
    """Return the action values one step before `v`, rounded so that near ties are ties."""
    return compute_action_values(mdp, v, gamma).round(_TIE_DECIMALS)


def render_variant_grids(
    scenes: Sequence[tuple[str, Scene]], width: int, palette: Palette
) -> list[Line]:
    """Render each (name, scene) pair of `scenes`, with as many side by side as fit in `width`."""
    sizes = [measure_grid(scene.world, _PREFERRED_ZOOM) for _, scene in scenes]
    grid_widths, grid_heights = zip(*sizes, strict=True)
    grid_width = min(width, max(grid_widths))
    grid_height = min(_MAX_GRID_HEIGHT, max(grid_heights))
    block_height = grid_height + 2  # with the heading and a blank row
    separator = fit_block([], 1, block_height)
    grids_per_row = max(1, (width + 1) // (grid_width + 1))

    lines: list[Line] = []
    for start in range(0, len(scenes), grids_per_row):
        blocks: list[list[Line]] = []
        for name, scene in scenes[start : start + grids_per_row]:
            if blocks:
                blocks.append(separator)
            heading = [Segment(palette.transliterate(name), palette.label)]
            grid = render_grid_preview(scene, grid_width, grid_height, palette)
            blocks.append(fit_block([heading, *grid], grid_width, block_height))
        lines += join_blocks(*blocks)
    return lines
