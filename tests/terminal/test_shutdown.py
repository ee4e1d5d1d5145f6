"""Every exit saves once, restores the terminal, and reports the correct exit status."""

import signal

import pytest
from terminal_demo import read_save_log, start_demo

LEAVE_ALTERNATE_SCREEN = b"\x1b[?1049l"


@pytest.mark.parametrize(
    ("key_or_signal", "expected_status"),
    [("q", 0), ("c", 1), ("w", 1), (signal.SIGHUP, 129), (signal.SIGINT, 130)],
    ids=["quit", "crash", "worker crash", "SIGHUP", "SIGINT"],
)
def test_exit_saves_once_and_restores_terminal(tmp_path, key_or_signal, expected_status):
    with start_demo(tmp_path) as terminal:
        terminal.press("space")
        terminal.wait_for("steps 1")
        assert not terminal.is_restored
        if isinstance(key_or_signal, str):
            terminal.press(key_or_signal)
        else:
            terminal.process.send_signal(key_or_signal)
        assert terminal.wait_for_exit(2) == expected_status
        assert terminal.is_restored
        exit_output = terminal.output.rpartition(LEAVE_ALTERNATE_SCREEN)[2]
        if expected_status == 1:
            assert b"in action_crash" in exit_output
            assert b"on purpose" in exit_output
        else:
            assert not exit_output
    assert read_save_log(tmp_path) == ["saved 1"]


@pytest.mark.parametrize("ignore_sighup", [False, True], ids=["SIGHUP", "SIGHUP ignored"])
def test_hangup_during_animation_saves_and_exits(tmp_path, ignore_sighup):
    with start_demo(tmp_path, ignore_sighup=ignore_sighup) as terminal:
        terminal.press("p")
        terminal.wait_for("playing")
        terminal.hang_up()
        assert terminal.wait_for_exit(2) == 129
    assert read_save_log(tmp_path) == ["saved 0"]


def test_sigterm_exits_despite_running_threads_and_stalled_terminal(tmp_path):
    with start_demo(tmp_path, answers=False, env={"COLORTERM": "24bit"}) as terminal:
        terminal.press("t")
        terminal.wait_for("working")
        terminal.resize(400, 120)  # one frame then exceeds the pseudo-terminal's buffer
        terminal.wait_until(lambda: b"400x120" in terminal.output)
        terminal.process.terminate()
        assert terminal.wait_for_exit(2, reading=False) == 143
        terminal.read_until_quiet(0.02)
        assert terminal.is_restored
    assert read_save_log(tmp_path) == ["saved 0"]


def test_sigterm_exits_while_event_loop_is_blocked(tmp_path):
    with start_demo(tmp_path) as terminal:
        terminal.press("s")
        terminal.wait_until((tmp_path / "saves.blocked").exists)
        terminal.process.terminate()
        assert terminal.wait_for_exit(2) == 143
        assert terminal.is_restored
    assert read_save_log(tmp_path) == ["saved 0"]


def test_save_error_is_printed_after_terminal_is_restored(tmp_path):
    with start_demo(tmp_path / "missing") as terminal:
        terminal.press("q")
        assert terminal.wait_for_exit() == 2
        expected_message = b"tdtui: the save directory does not exist\r\n"
        assert terminal.output.endswith(LEAVE_ALTERNATE_SCREEN + expected_message)
