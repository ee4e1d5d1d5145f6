"""However the lab process ends, it saves, cleans up, and can be resumed."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from commands import TDTUI, TIMEOUT
from lab_terminal import (
    get_exit_output,
    load_autosaved_timeline,
    open_lab_terminal,
    press_and_wait,
    quit_lab,
)
from pty_terminal import Terminal
from ui_helpers import has_same_table, train_run

COMMAND_IGNORING_SIGHUP = ("sh", "-c", 'trap "" HUP; exec "$@"', "sh", TDTUI)
CRASHING_PROGRAM = """
import sys
from tdtui.cli.main import main
from tdtui.lab import navigation
from tdtui.render import grid

def crash_during_step(timeline):
    timeline.learner.q[:] += 1
    return 1 / 0

navigation.rewind_step = crash_during_step
grid.render_grid_preview = lambda *_: 1 / 0
sys.exit(main())
"""


def read_parent_pids():
    """Return the parent's pid for each running process, keyed by pid."""
    parent_pids = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent_pid, *_ = path.read_text().rpartition(")")[2].split()
            if state != "Z":
                parent_pids[int(path.parent.name)] = int(parent_pid)
    return parent_pids


def find_child_pids(terminal):
    parent_pids = read_parent_pids()
    return {pid for pid, parent_pid in parent_pids.items() if parent_pid == terminal.process.pid}


def open_lab_for_termination(cause):
    """For a "disconnect", SIGHUP is ignored: the lab must exit even if no signal arrives."""
    command = COMMAND_IGNORING_SIGHUP if cause == "disconnect" else (TDTUI,)
    return open_lab_terminal(command=command)


def terminate_and_check_cleanup(terminal, cause):
    """End the lab by a signal or a "disconnect", and assert that no child process survives."""
    child_pids = find_child_pids(terminal)
    if cause == "disconnect":
        terminal.hang_up()
        assert terminal.wait_for_exit() == 129
    else:
        terminal.process.send_signal(cause)
        assert terminal.wait_for_exit() == 128 + cause
        assert terminal.is_restored
        assert get_exit_output(terminal) == ""
    assert not child_pids & read_parent_pids().keys()


def assert_resumes_exactly(layout="pits"):
    """Assert that after one more episode, the resumed run equals an uninterrupted one."""
    episode_count = load_autosaved_timeline().episodes + 1
    with open_lab_terminal("--resume") as terminal:
        press_and_wait(terminal, "n", f"episode {episode_count:,} ends")
        quit_lab(terminal)
    resumed = load_autosaved_timeline()
    expected = train_run(layout, episode_count)
    assert resumed.steps == expected.steps
    assert has_same_table(resumed, expected)


@pytest.mark.parametrize("cause", [signal.SIGHUP, "disconnect"])
def test_hangup_during_play_saves_lab(cause):
    with open_lab_for_termination(cause) as terminal:
        press_and_wait(terminal, "+ + + + p", "Returns")
        terminal.wait_for("mean")
        terminate_and_check_cleanup(terminal, cause)
    assert load_autosaved_timeline().episodes > 0
    assert_resumes_exactly()


def test_sigterm_during_batch_saves_lab():
    with open_lab_terminal("--episodes", 10**8) as terminal:
        press_and_wait(terminal, "r", "esc stops")
        terminate_and_check_cleanup(terminal, signal.SIGTERM)
    assert load_autosaved_timeline().steps > 0
    assert_resumes_exactly()


def test_sighup_during_compilation_saves_lab(tmp_path):
    with open_lab_terminal("--episodes", 10**8, env={"NUMBA_CACHE_DIR": tmp_path}) as terminal:
        press_and_wait(terminal, "r", "(compiling)")
        terminal.wait_until(lambda: any(tmp_path.iterdir()), TIMEOUT)
        terminate_and_check_cleanup(terminal, signal.SIGHUP)
    assert load_autosaved_timeline().steps > 0
    assert_resumes_exactly()


def test_disconnect_during_comparison_saves_lab():
    with open_lab_for_termination("disconnect") as terminal:
        press_and_wait(terminal, "r", "episode 100 ends")
        press_and_wait(terminal, "c + + > > > >", "running")
        assert find_child_pids(terminal)
        terminate_and_check_cleanup(terminal, "disconnect")
    assert load_autosaved_timeline().episodes == 100
    assert_resumes_exactly()


@pytest.fixture
def large_world(tmp_path):
    rows = ["S" + "." * 299, *["." * 300] * 298, "." * 299 + "G"]
    path = tmp_path / "large.toml"
    path.write_text(f"map = {rows}\nslip = 0.3\n[agent]\nmax_steps = 50\n")
    return path


def test_sigterm_during_solve_saves_lab(large_world):
    with open_lab_terminal(large_world) as terminal:
        press_and_wait(terminal, "n", "episode 1 ends")
        press_and_wait(terminal, "v left", "solving exactly")
        assert find_child_pids(terminal)
        terminate_and_check_cleanup(terminal, signal.SIGTERM)
    assert_resumes_exactly(large_world)


def test_sigkill_also_ends_child_process():
    with open_lab_terminal() as terminal:
        press_and_wait(terminal, "c + + > > > > > > > >", "running")
        [child_pid] = find_child_pids(terminal)
        terminal.process.kill()
        terminal.wait_until(lambda: child_pid not in read_parent_pids())


def test_ctrl_c_in_dialog_saves_and_quits():
    with open_lab_terminal() as terminal:
        press_and_wait(terminal, "space space s", "Settings")
        terminal.press("ctrl+c")
        assert terminal.wait_for_exit() == 0
        assert terminal.is_restored
    assert load_autosaved_timeline().steps == 2


@pytest.mark.parametrize("key", ["b", "c"], ids=["during step", "during drawing"])
def test_crash_saves_lab_restores_terminal_and_prints_error(key):
    with open_lab_terminal(command=(sys.executable, "-c", CRASHING_PROGRAM)) as terminal:
        press_and_wait(terminal, "r", "episode 100 ends")
        terminal.press(key)
        assert terminal.wait_for_exit() == 1
        assert terminal.is_restored
        assert get_exit_output(terminal).count("ZeroDivisionError") == 1
    assert load_autosaved_timeline().episodes == 100
    assert_resumes_exactly()


def run_expecting_error(*arguments, **options):
    """Run tdtui, assert that it exits with a plain error message, and return that message."""
    with Terminal([TDTUI, *arguments], size=(300, 24), **options) as terminal:
        assert terminal.wait_for_exit(TIMEOUT) == 2
        assert b"\x1b" not in terminal.output
        assert b"Traceback" not in terminal.output
        return terminal.output.decode()


def test_unusable_terminal_error_suggests_train_command():
    assert "tdtui train" in run_expecting_error(env={"TERM": "dumb"})
    piped = subprocess.run([TDTUI], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (piped.returncode, piped.stdout) == (2, "")
    assert "tdtui train" in piped.stderr


def test_saved_lab_opens_and_damaged_autosave_is_reported(tmp_path, state_directory):
    assert "no lab to resume" in run_expecting_error("--resume")
    with open_lab_terminal(cwd=tmp_path) as terminal:
        press_and_wait(terminal, "r", "episode 100 ends")
        press_and_wait(terminal, "w w enter", "Wrote")
        quit_lab(terminal)
    with open_lab_terminal("pits.tdtui", cwd=tmp_path) as terminal:
        press_and_wait(terminal, "r", "episode 200 ends")
        quit_lab(terminal)
    earlier, latest = sorted(state_directory.iterdir(), key=lambda path: path.stat().st_mtime_ns)
    latest.write_bytes(latest.read_bytes()[:-100])
    message = run_expecting_error("--resume")
    assert f"{latest} is damaged" in message
    assert f"tdtui {earlier}" in message
    assert latest.exists()
