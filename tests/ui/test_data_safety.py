"""On a real terminal, requested saves complete, work survives, and no other file is written."""

import os
import shutil
import signal
import sys
import time

import pytest
from commands import run_process
from lab_terminal import (
    get_exit_output,
    load_autosaved_timeline,
    open_lab_terminal,
    press_and_wait,
    quit_lab,
)

import tdtui
from tdtui.lab import autosave, serialization
from tdtui.lab.state import Lab

MAP = "S...\n....\n..PG\n"


@pytest.fixture
def layout(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work" / "m.toml").write_text(f'map = """\n{MAP}"""\n')
    return tmp_path / "work" / "m.toml"


def test_quit_waits_for_queued_saves(tmp_path):
    with open_lab_terminal(cwd=tmp_path) as terminal:
        terminal.send("rrww\rwr\rq")
        assert terminal.wait_for_exit() == 0
    assert serialization.load_lab(tmp_path / "pits.tdtui").timeline.episodes == 200
    assert len((tmp_path / "pits-q-learning-returns.csv").read_text().splitlines()) == 201


def test_aborting_long_job_keeps_queued_save(tmp_path):
    with open_lab_terminal("--episodes", 10**9, cwd=tmp_path) as terminal:
        terminal.send("rww\r")
        terminal.wait_for("esc stops")
        press_and_wait(terminal, "escape", "Stopped")
        quit_lab(terminal)
    saved_timeline = serialization.load_lab(tmp_path / "pits.tdtui").timeline
    assert saved_timeline.steps == load_autosaved_timeline().steps > 0


def test_failed_save_cancels_queued_quit():
    with open_lab_terminal() as terminal:
        terminal.send("rww/no/such/directory/a.tdtui\rq")
        terminal.wait_for("cannot write")
        press_and_wait(terminal, "n", "episode 101 ends")


def test_quit_does_not_wait_for_long_job():
    with open_lab_terminal("--episodes", 10**9) as terminal:
        terminal.send("rq")
        assert terminal.wait_for_exit() == 0


def test_short_autosaves_evict_neither_long_run_nor_painting():
    with open_lab_terminal() as terminal:
        press_and_wait(terminal, "i k # ctrl+c", "Quit?")
        quit_lab(terminal)
        command = get_exit_output(terminal).split("with: ")[1].split()
    with open_lab_terminal() as terminal:
        press_and_wait(terminal, "r", "episode 100 ends")
        quit_lab(terminal)
    for seed in range(2 * autosave.MAX_FILES + 5):
        lab = Lab.from_world(tdtui.load("pits"), {"seed": seed})
        lab.timeline.step()
        autosave.Autosave(lab).save()
    kept_timelines = [serialization.load_lab(path).timeline for path in autosave.list_autosaves()]
    assert 100 in [timeline.episodes for timeline in kept_timelines]
    assert len(kept_timelines) <= 2 * autosave.MAX_FILES
    with open_lab_terminal(*command[1:], ready="not saved"):
        pass


def test_resume_opens_most_recently_used_lab():
    with open_lab_terminal("cliff") as terminal:
        press_and_wait(terminal, "n", "episode 1 ends")
        quit_lab(terminal)
    [cliff_path] = autosave.list_autosaves()
    with open_lab_terminal("windy") as terminal:
        press_and_wait(terminal, "s 0 . 3 enter", "α 0.3")
        quit_lab(terminal)
    with open_lab_terminal("--resume") as terminal:
        assert "Windy" in terminal.text
        assert "α 0.3" in terminal.text
    with open_lab_terminal(cliff_path) as terminal:
        quit_lab(terminal)
    with open_lab_terminal("--resume") as terminal:
        assert "Cliff" in terminal.text
    assert len(autosave.list_autosaves()) == 2


def test_equivalent_layout_edit_keeps_run(layout):
    with open_lab_terminal(layout) as terminal:
        # Relearning would not repeat the forced move.
        press_and_wait(terminal, "d right d r", "episode 100 ends")
        layout.write_text(f'title = "Retitled"\n{layout.read_text()}# a comment\n')
        terminal.wait_for("Retitled")
        assert "Relearned" not in terminal.text
        quit_lab(terminal)
    timeline = load_autosaved_timeline()
    assert timeline.episodes == 100
    assert len(timeline.script) == 1


def test_aborted_replay_keeps_position(tmp_path):
    # A saved lab keeps few checkpoints, and with a cold cache the replay begins interpreted.
    with open_lab_terminal("--episodes", 3_000_000) as terminal:
        press_and_wait(terminal, "r", "episode 3,000,000 ends")
        quit_lab(terminal)
    with open_lab_terminal("--resume", env={"NUMBA_CACHE_DIR": tmp_path}) as terminal:
        press_and_wait(terminal, "u n 2 0 0 0 0 0 enter", "esc stops")
        press_and_wait(terminal, "escape", "Stopped.")
        assert "episode 3,000,000 ends" in terminal.text
        quit_lab(terminal)
    assert load_autosaved_timeline().episodes == 3_000_000


@pytest.mark.parametrize("key", ["escape", "q"])
def test_aborted_relearning_restores_run_from_before_edit(layout, key):
    with open_lab_terminal(layout, "--episodes", 1_000_000) as terminal:
        press_and_wait(terminal, "r", "episode 1,000,000 ends")
        layout.write_text(f'map = "S{"." * 300}#G"\n[agent]\nmax_steps = 100_000\n')
        terminal.wait_for("relearning")
        if key == "escape":
            press_and_wait(terminal, key, "before the edit")
            assert "episode 1,000,000 ends" in terminal.text
        quit_lab(terminal)
    timeline = load_autosaved_timeline()
    assert timeline.episodes == 1_000_000
    assert timeline.world.shape == (3, 4)


def test_painting_in_copied_directory_writes_copied_layout(layout, tmp_path):
    original = layout.read_text()
    with open_lab_terminal("m.toml", cwd=layout.parent) as terminal:
        press_and_wait(terminal, "w w enter", "Wrote")
        quit_lab(terminal)
    shutil.copytree(layout.parent, tmp_path / "copy")
    with open_lab_terminal(tmp_path / "copy" / "m.tdtui") as terminal:
        press_and_wait(terminal, "i j # w", "Loaded")
    assert layout.read_text() == original
    assert "#..." in (tmp_path / "copy" / "m.toml").read_text()


def test_painting_write_protected_layout_offers_copy(layout):
    original = layout.read_text()
    layout.chmod(0o444)
    with open_lab_terminal(layout, cwd=layout.parent) as terminal:
        press_and_wait(terminal, "i j # w", "write-protected")
    assert layout.read_text() == original


def test_train_command_copied_from_screen_reproduces_run(tmp_path):
    layout = tmp_path / ("it's a löng name " * 8) / "m.txt"
    layout.parent.mkdir()
    layout.write_text(MAP)
    options = ["--alpha", 0.25, "--gamma", 0.9, "--epsilon", 0.2, "--max-steps", 30, "--q0", -1]
    with open_lab_terminal(layout, *options) as terminal:
        press_and_wait(terminal, "r w c", "--episodes=100")
        lines = [line.rstrip() for line in terminal.lines]
        press_and_wait(terminal, "space", "q quit")
        quit_lab(terminal)
    first_row = next(index for index, line in enumerate(lines) if line.startswith("tdtui train"))
    command = "\n".join(lines[first_row : lines.index("", first_row)])
    assert f"100 episodes, {load_autosaved_timeline().steps:,} steps" in run_process(command).stdout


def test_escape_and_following_key_are_both_handled():
    with open_lab_terminal() as terminal:
        press_and_wait(terminal, "s", "Settings")
        terminal.press("escape", "r")
        terminal.wait_for("episode 100 ends")


def test_split_escape_sequence_is_not_parsed_as_keys():
    split_sequences = [
        ([b"\x1b", b"[B"], 0.06),
        ([b"\x1b", b"[B"], 0.3),
        ([b"\x1b[", b"B"], 0.3),
        ([b"\x1b[M \x85B", b"\x1b[M#\xa0r"], 0),  # clicks past column 95
        ([b"\x1b[99;99zz", b"\x1b[[B"], 0),
    ]
    with open_lab_terminal() as terminal:
        press_and_wait(terminal, "n", "episode 1 ends")
        for chunks, delay_seconds in split_sequences:
            for chunk in chunks:
                terminal.send(chunk)
                time.sleep(delay_seconds)
        quit_lab(terminal)
    timeline = load_autosaved_timeline()
    assert timeline.episodes == 1
    assert timeline.learner.position.episode_steps == 0


def test_deleted_working_directory_shows_errors(tmp_path):
    (tmp_path / "deleted").mkdir()
    with open_lab_terminal(cwd=tmp_path / "deleted") as terminal:
        (tmp_path / "deleted").rmdir()
        for keys, expected_text in [
            ("w w enter", "working directory"),
            ("e enter", "working directory"),
            ("o x y enter", "xy"),
        ]:
            press_and_wait(terminal, keys, expected_text)
            press_and_wait(terminal, "escape ?", "Help")
            press_and_wait(terminal, "escape z", "Zoom")
        quit_lab(terminal)


def test_unreadable_layout_directory_shows_error(layout):
    with open_lab_terminal(layout, env={"EDITOR": "true"}) as terminal:
        layout.parent.chmod(0)
        press_and_wait(terminal, "e", "Permission denied")
        press_and_wait(terminal, "o", "Open a world")
        press_and_wait(terminal, "escape n", "episode 1 ends")
        quit_lab(terminal)
    layout.parent.chmod(0o700)


def test_unreadable_state_directory_uses_fallback_directory():
    state_directory = autosave.get_state_directory()
    with open_lab_terminal() as terminal:
        press_and_wait(terminal, "n", "episode 1 ends")
        quit_lab(terminal)
    with open_lab_terminal("--resume") as terminal:
        state_directory.chmod(0)
        quit_lab(terminal)
        assert str(autosave.get_fallback_directory()) in get_exit_output(terminal)
    state_directory.chmod(0o700)


def test_slow_exit_after_sigterm_keeps_exit_status():
    slow_exit_script = (
        "import sys, time, tdtui.cli.main as cli\n"
        "class Slow:\n"
        "    def __del__(self, sleep=time.sleep): sleep(1)\n"
        "cli.slow = Slow()\n"
        "sys.exit(cli.main())"
    )
    with open_lab_terminal(command=(sys.executable, "-c", slow_exit_script)) as terminal:
        os.kill(terminal.process.pid, signal.SIGTERM)
        assert terminal.wait_for_exit() == 143
