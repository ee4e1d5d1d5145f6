"""Random keys and resizes: the runs and the screen stay consistent, and bursts lose no key."""

import random
from pathlib import Path

import pytest
from lab_driver import LabDriver

from tdtui.agent.user.rule import UserRule
from tdtui.lab.serialization import serialize_lab
from tdtui.terminal.capabilities import TerminalCapabilities
from tdtui.text import to_ascii
from tdtui.ui.bindings import COMMAND_BINDINGS

# Without e, which starts an editor, and q. Without / and ~, so that files stay in tmp_path.
KEYS = [
    *(binding.key_display for binding in COMMAND_BINDINGS if binding.key_display not in "eq"),
    *("up", "down", "left", "right", "tab", "backspace", "end", "pagedown", "home"),
    *("enter", "escape", "space") * 5,
    *"0123456789.#SGPRNfhjklyJL<>é迷",
]
EXAMPLE_RULE_PATH = Path(__file__).parents[2] / "examples" / "double_q.py"
SIZES = [(80, 24), (120, 40), (200, 50), (1, 1), (24, 6), (300, 8), (30, 80), (79, 23), (60, 18)]
MIN_SCREEN_WIDTH = 24
MIN_SCREEN_HEIGHT = 6


def has_long_running_job(driver):
    job = driver.scheduler.job
    return job is not None and job.is_long_running


def is_screen_up_to_date(driver):
    """Return whether the painted cells equal a complete new rendering of the screen."""
    return to_ascii(driver.text + "\n") == to_ascii(driver.app.get_screen_text())


def assert_screen_fills_terminal(driver, terminal_width, terminal_height):
    width = max(terminal_width, MIN_SCREEN_WIDTH)
    height = max(terminal_height, MIN_SCREEN_HEIGHT)
    assert driver.app.screen.size == (width, height)
    assert [len(row) for row in driver.cells] == [width] * height


def capture_run_state(timeline):
    return timeline.settings, timeline.learner.position, timeline.learner.q.tobytes()


def assert_equals_replay(timeline):
    """Assert that replaying the run's script from step 0 gives its current state."""
    step_count = timeline.steps
    expected = capture_run_state(timeline)
    for step in (0, step_count):  # seeking step 0 discards every later checkpoint
        list(timeline.seek(step))
        assert timeline.steps == step
    assert capture_run_state(timeline) == expected


@pytest.mark.parametrize(
    ("seed", "layout", "capabilities"),
    [
        (0, "pits", TerminalCapabilities()),
        (1, "windy-king", TerminalCapabilities("none", ascii_only=True)),
        (2, "teleports", TerminalCapabilities("16")),
        (3, "frozenlake", TerminalCapabilities("true", light_background=True)),
        (4, "corners", TerminalCapabilities()),
        (6, "key-and-door", TerminalCapabilities()),
        (8, "random-walk", TerminalCapabilities("none", ascii_only=True)),
        (10, "inventory", TerminalCapabilities()),
    ],
)
def test_random_keys_and_resizes_keep_runs_replayable_and_screen_complete(
    seed, layout, capabilities, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(seed)
    settings = {"algo": UserRule.from_file(str(EXAMPLE_RULE_PATH))} if seed % 2 else {}
    size = (80, 24)
    with LabDriver(layout, size=size, capabilities=capabilities, **settings) as driver:
        monkeypatch.setattr(driver.app, "run_external_command", lambda command: 0)
        driver.lab.preferences.batch_size = 5
        for _ in range(60):
            if rng.random() < 0.12:
                random_size = rng.randint(1, 140), rng.randint(1, 45)
                size = rng.choice([*SIZES, *[random_size] * 6])
                driver.resize(*size)
            driver.send(*rng.choices(KEYS, k=rng.randint(1, 4)))
            driver.wait_until(lambda: driver.app.key_queue.is_idle or has_long_running_job(driver))
            if has_long_running_job(driver):
                driver.send("escape")
        driver.press("escape escape d escape escape")
        driver.wait_until(lambda: is_screen_up_to_date(driver))
        assert_screen_fills_terminal(driver, *size)
    for timeline in driver.lab.experiment.timelines.values():
        assert_equals_replay(timeline)


def capture_lab_state(driver):
    lab = driver.lab
    serialized = serialize_lab(lab)
    return {
        "runs": {algo: capture_run_state(run) for algo, run in lab.experiment.timelines.items()},
        "preferences": serialized["preferences"],
        "painting": serialized["painting"],
        "map": lab.world.rows,
        "undo_entry_count": len(lab.undo_stack),
        "cursor": driver.app.lab_screen.view_state.cursor,
    }


@pytest.mark.parametrize("seed", range(2))
def test_random_burst_gives_same_lab_as_slow_typing(seed, tmp_path, monkeypatch):
    """Play and the interruption of long jobs are disabled, since they depend on the clock."""
    monkeypatch.setattr("tdtui.lab.scheduler.LONG_SECONDS", 1e9)
    key_sequences = [key for key in KEYS if key not in ("p", "c", "w", "u", ":")]
    key_sequences += ["s 0 . 3 enter", "s down down . 2 enter", "A 3", "A 5"]
    key_sequences += ["u n 7 enter", "u e", "g up escape"]
    key_sequences += 2 * [
        "t down enter",
        ": b a t c h enter",
        "i j # w enter",
        "o o b s enter",
        "d up right d",
    ]
    keys = " ".join(random.Random(seed).choices(key_sequences, k=60))
    states = {}
    for mode in ("burst", "slow"):
        (tmp_path / mode).mkdir()
        monkeypatch.chdir(tmp_path / mode)
        with LabDriver() as driver:
            monkeypatch.setattr(driver.app, "run_external_command", lambda command: 0)
            monkeypatch.setattr(driver.scheduler, "toggle_play", lambda: None)
            driver.lab.preferences.batch_size = 3
            if mode == "burst":
                driver.send(*keys.split())
                driver.wait_until_idle()
            else:
                driver.press(keys)
            states[mode] = capture_lab_state(driver)
    assert states["burst"] == states["slow"]
