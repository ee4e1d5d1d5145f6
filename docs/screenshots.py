"""Generate the screenshots and the animation in docs/images from the app: `make screenshots`."""

import asyncio
import os
import re
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from textual.pilot import Pilot

import tdtui
from tdtui.agent.user.rule import UserRule
from tdtui.lab.state import Lab
from tdtui.terminal.capabilities import TerminalCapabilities
from tdtui.ui.app import LabApp
from tdtui.ui.screens.file_actions import capture_screenshot

IMAGE_DIRECTORY = Path(__file__).parent / "images"
EXAMPLE_RULE_PATH = Path(__file__).parents[1] / "examples" / "hysteretic.py"


class Screenshot(NamedTuple):
    layout: str
    size: tuple[int, int]
    keys: str  # separated by spaces
    rule_path: Path | None = None


class Frame(NamedTuple):
    """One frame of the animation."""

    title: str
    keys: str  # separated by spaces
    seconds: float
    edits_layout: bool = False


SCREENSHOTS = {
    "side-by-side": Screenshot("cliff", (120, 40), "r r r | u e"),
    "small": Screenshot("pits", (80, 24), "r r r u e"),
    "trace": Screenshot("pits", (80, 24), "A 6 d up up right right right right down down"),
    "rule": Screenshot("pits", (80, 24), "r u e", EXAMPLE_RULE_PATH),
    "compare": Screenshot("cliff", (100, 30), "c"),
    "table": Screenshot("river-swim", (80, 24), "r space"),
}
FRAMES = [
    Frame("tdtui cliff.toml", "", 2),
    *[Frame("Space makes one update, and shows its numbers", "space", 1.4)] * 3,
    *[Frame("r learns for 100 episodes", "r", 1.2)] * 3,
    Frame("| puts SARSA beside Q-learning", "| space", 4),
    Frame("Save a wall into cliff.toml, and both relearn", "", 4, edits_layout=True),
]


def is_busy(app: LabApp) -> bool:
    if not app.key_queue.is_idle or app.controller.scheduler.job:
        return True
    return " stops" in app.get_screen_text()


async def press_keys(pilot: Pilot, keys: str) -> None:
    """Press each key, and wait until the work that it started has finished."""
    for key in keys.split():
        await pilot.press(key)
        await pilot.pause(0.1)
        while is_busy(pilot.app):
            await pilot.pause(0.1)


async def take_screenshot(screenshot: Screenshot) -> str:
    """Return the SVG of the screen after the screenshot's keys."""
    settings = {}
    if screenshot.rule_path is not None:
        settings["algo"] = UserRule.from_file(str(screenshot.rule_path))
    lab = Lab.from_world(tdtui.load(screenshot.layout), settings)
    app = LabApp(lab, TerminalCapabilities("true"))
    async with app.run_test(size=screenshot.size) as pilot:
        await press_keys(pilot, screenshot.keys)
        return capture_screenshot(app, ".svg")


async def record_animation(layout_path: Path) -> str:
    """Return the animated SVG of `FRAMES`. The cliff is written to `layout_path` and edited."""
    layout_text = tdtui.load("cliff").source.text
    layout_path.write_text(layout_text)
    app = LabApp(Lab.from_world(tdtui.load(layout_path)), TerminalCapabilities("true"))
    images = []
    async with app.run_test(size=(80, 24)) as pilot:
        for frame in FRAMES:
            app.title = frame.title
            if frame.edits_layout:
                floor_rows, wall_rows = "............\n" * 2, ".....#......\n" * 2
                layout_path.write_text(layout_text.replace(f"{floor_rows}S", f"{wall_rows}S"))
                while "Relearned" not in app.get_screen_text():
                    await pilot.pause(0.1)
            await press_keys(pilot, frame.keys)
            await pilot.pause(0.3)
            images.append(capture_screenshot(app, ".svg"))
    return combine_images(images, [frame.seconds for frame in FRAMES])


def combine_images(images: list[str], durations: list[float]) -> str:
    """Return one SVG that shows `images` in a loop. A viewer without animation shows the last."""
    total_duration = sum(durations)
    groups = []
    for image, end, duration in zip(images, accumulate(durations), durations, strict=True):
        key_times = f"0;{(end - duration) / total_duration:.4f};{end / total_duration:.4f}"
        groups.append(
            f'<g><animate attributeName="opacity" values="0;1;0" keyTimes="{key_times}" '
            f'calcMode="discrete" dur="{total_duration:g}s" repeatCount="indefinite"/>{image}</g>'
        )
    opening_tag = re.match(r"<svg .*?>", images[0])[0]
    return f"{opening_tag}{''.join(groups)}</svg>\n"


def main() -> None:
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    with TemporaryDirectory() as directory:
        os.environ["XDG_STATE_HOME"] = directory
        animation = asyncio.run(record_animation(Path(directory, "cliff.toml")))
        (IMAGE_DIRECTORY / "lab.svg").write_text(animation)
        for name, screenshot in SCREENSHOTS.items():
            (IMAGE_DIRECTORY / f"{name}.svg").write_text(asyncio.run(take_screenshot(screenshot)))


if __name__ == "__main__":
    main()
