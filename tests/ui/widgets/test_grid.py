"""The grid and its caption."""

import re

import numpy as np
import pytest
from lab_driver import LabDriver
from ui_helpers import find_highlighted_words, train_run

import tdtui
from tdtui.render.cell import CellMarks
from tdtui.render.grid import GridRenderer, Scene, Viewport
from tdtui.render.palette import get_palette
from tdtui.render.text import to_rich_text
from tdtui.render.zoom import Zoom


def find_grid_row(screen_text, row_index):
    lines = screen_text.splitlines()[2:]
    return next(line for line in lines if line.lstrip().startswith(f"{row_index} "))


def test_cells_show_uniformly_formatted_values_and_path_as_line():
    with LabDriver("cliff") as driver:
        lines = driver.press("r r r").splitlines()
        values = train_run("cliff", 300).q.max(axis=-1)
        for row in range(3):
            assert re.findall(r"-?\d+", lines[2 + 2 * row]) == [
                str(row),
                *(f"{value:.0f}" for value in values[row]),
            ]
        assert lines[7].strip() == "►━━━━━" * 11 + "▼"
        assert lines[8].split() == ["3", "-13", "cliff", "goal"]
        assert lines[9].split()[-1] == "@"  # the episode has just ended at the goal
        assert "-100" in lines[9]


def test_grid_highlights_updated_value_and_read_value():
    with LabDriver("cliff") as driver:
        text = driver.press("r r r space space")
        grid_rows = driver.cells[1:10]
        assert find_highlighted_words(grid_rows, "updated") == ["-12"]
        assert find_highlighted_words(grid_rows, "read") == ["-11"]
        assert re.search(r"Q\(s′,·\) ↑ -12\.\d+ → -11 ↓ -113 ← -1", text)


def test_agent_stays_in_pit_until_next_step():
    with LabDriver() as driver:
        text = driver.press("space")
        assert "episode 1 ends, step 1" in text
        (row,) = [line[:36] for line in text.splitlines()[1:17] if "@" in line]
        assert row.index("@") > 8  # beyond the first column of cells


def test_teleport_is_drawn_as_jump_in_path():
    with LabDriver("teleports") as driver:
        text = driver.press("r r r")
        assert re.search(r"●┄+╮(.|\n)*▲┄+╯", text)
        assert "A +10" in text


def test_views_have_legends_and_optimal_view_marks_disagreements():
    with LabDriver() as driver:
        assert "mean |Q − exact|" in driver.press("n n v")
        assert re.search(r"visits \d", driver.press("v"))
        assert driver.press("v").count("✗") > 3
        assert "max Q" in driver.press("v")


def test_zoom_cycles_through_five_levels():
    with LabDriver() as driver:
        first = driver.press("r escape")
        grids = {driver.press("z escape") for _ in range(5)}
        assert len(grids) == 5
        assert driver.text == first


def test_cells_grow_on_large_screen_and_show_all_arrows():
    with LabDriver("cliff", size=(200, 50)) as driver:
        text = driver.press("r")
        assert max(len(line.strip()) for line in text.splitlines()[2:20]) > 180
        assert "▹" in text or "▿" in text


def test_viewport_follows_agent_in_large_world():
    with LabDriver(overrides={"map": "S" + "." * 300 + "G"}) as driver:
        driver.send("d", *["right"] * 150)
        text = driver.press("right")
        assert "@" in text
        assert " 150 " in text
        assert "← → more of 1×302" in text


def test_grid_follows_agent_into_another_layer():
    with LabDriver("key-and-door") as driver:
        assert "holding nothing" in driver.text
        assert "door" in find_grid_row(driver.text, 2)
        text = driver.press("d up up left left")
        assert "took the key." in text
        assert "holding key" in text
        assert "key" not in find_grid_row(text, 0)[:20]
        assert "door" not in find_grid_row(text, 2)
        assert "holding nothing" in driver.press("b")


def test_layer_key_shows_policy_of_other_layer():
    with LabDriver("key-and-door") as driver:
        before = driver.press("r r r space")  # the step leaves the last episode's final layer
        assert "greedy path: 12 moves" in before
        assert "◄" in before
        assert "►" not in before
        after = driver.press("]")
        assert "if holding key" in after
        assert "►" in after
        assert "◄" not in after
        assert driver.press("escape") == before
    with LabDriver() as driver:
        assert "one layer" in driver.press("]")


def test_caption_reports_path_that_loops_or_ends_in_pit():
    with LabDriver(overrides={"bump_reward": 1}) as driver:
        assert "greedy path: loops at (4,0)" in driver.press("d left")
    with LabDriver(q0=-500, alpha=1) as driver:
        assert "greedy path: pit after 1 move" in driver.press("d right")


def test_caption_compares_with_optimal_return_for_on_policy_rule():
    with LabDriver("four-by-three", algo="sarsa") as driver:
        assert "(optimal: 0.705)" in driver.press("r")


def test_map_change_updates_optimal_path_and_curve_marker_until_rewound():
    with LabDriver("blocking-maze") as driver:
        assert "(optimal: 10)" in driver.text
        text = driver.press("r")
        assert "(optimal: 16)" in text
        assert "┆new map" in text
        text = driver.press("u n 5 enter")
        assert "(optimal: 10)" in text
        assert "┆" not in text


@pytest.mark.parametrize("layout", ["pits", "cliff", "frozenlake", "four-by-three"])
def test_fall_percentage_covers_last_100_episodes(layout):
    world = tdtui.load(layout)
    run = train_run(layout, 100)
    episodes_with_fall = set()
    while len(run.returns) < 200:
        update = run.step()
        tile_kind = world.get_tile(update.info["landed"]).kind
        if tile_kind == "cliff" or (update.terminated and tile_kind == "pit"):
            episodes_with_fall.add(update.episode)
    with LabDriver(layout) as driver:
        assert f"falls in {len(episodes_with_fall)}%" in driver.press("r r")


def test_zoom_with_every_q_fits_three_by_four_world():
    with LabDriver("four-by-three") as driver:
        grid_text, _, panels_text = driver.press("r z z").partition("greedy path")
        assert "every Q" in panels_text
        assert "new Q" in panels_text
        is_active = driver.lab.world.model.active
        for value in driver.timeline.learner.q[is_active].ravel():
            assert f"{value:z.2f}" in grid_text


def test_long_random_walk_shows_every_value():
    with LabDriver("random-walk-19") as driver:
        grid_text = driver.press("n n n n").partition("\n")[2].partition("V of")[0]
        values = driver.timeline.learner.q[1:20, 0]
    _, *rows = grid_text.strip().splitlines()  # without the column labels
    numbers = [match for row in rows for match in re.finditer(r"-?\.\d+", row)]
    shown_values = [float(match[0]) for match in sorted(numbers, key=lambda match: match.start())]
    assert shown_values == pytest.approx(values, abs=0.051)


def test_kept_values_are_redrawn_only_when_scene_requires_it():
    world = tdtui.load("pits")
    q = np.full((world.model.states, 4), -1.0)
    zoom = Zoom("value", 6, 2)
    viewport = Viewport(range(5), range(5))
    renderer = GridRenderer(get_palette())

    def render_text(scene, **options):
        return to_rich_text(renderer.render_scene(scene, zoom, viewport, **options)[0]).plain

    render_text(Scene(world, q))
    q[:] = -77
    scene = Scene(world, q, marks={0: CellMarks(has_agent=True)})
    kept_text = render_text(scene, keep_values=True)
    assert "@" in kept_text
    assert "-77" not in kept_text
    assert "-77" in render_text(scene)
    assert "-55" in render_text(Scene(world, q + 22), keep_values=True)
