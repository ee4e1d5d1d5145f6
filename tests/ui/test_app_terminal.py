"""The lab process on a pseudo-terminal: output volume, slow links and read-only installs."""

import os
import re
import shlex
import stat
import sys
from statistics import median

import pytest
from commands import TDTUI, TIMEOUT, copy_package
from lab_terminal import (
    get_exit_output,
    load_autosaved_timeline,
    open_lab_terminal,
    press_and_wait,
    quit_lab,
)
from pty_terminal import Terminal

from tdtui.lab import autosave

# Root can write anywhere, unless it drops that capability.
ENFORCE_PERMISSIONS = ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()


def test_q_learning_and_sarsa_learn_their_paths_and_quit_silently():
    with open_lab_terminal() as terminal:
        press_and_wait(terminal, "space", "Update 1 ")
        terminal.wait_until(lambda: re.search(r"new Q = .* -(0.100|10.0)", terminal.text))
        for keys, move_count in (("b r", 6), ("a r", 8)):
            press_and_wait(terminal, keys, "episode 100 ends")
            press_and_wait(terminal, "r", "episode 200 ends")
            press_and_wait(terminal, "r", "episode 300 ends")
            terminal.wait_for(f"greedy path: {move_count} moves")
        quit_lab(terminal)
        assert get_exit_output(terminal) == ""


@pytest.mark.parametrize("layout", ["pits", "big-maze"])
def test_step_sends_few_bytes_and_idle_lab_sends_none(layout):
    with open_lab_terminal(layout) as terminal:
        press_and_wait(terminal, "n", "episode 1 ends")
        terminal.wait_for("(optimal", TIMEOUT)  # the exact values have arrived
        byte_counts = []
        for step in range(1, 6):
            initial_length = len(terminal.output)
            press_and_wait(terminal, "space", f"step {step} ")
            terminal.read_until_quiet(0.05)
            byte_counts.append(len(terminal.output) - initial_length)
        assert median(byte_counts) <= 1000
        terminal.wait_until(lambda: "…" not in terminal.text, TIMEOUT)
        terminal.read_until_quiet(0.3)
        assert terminal.read_for(0.5) == 0


def test_slow_link_keeps_small_backlog_and_loses_no_key():
    with open_lab_terminal() as terminal:
        terminal.throttle(256_000)
        backlogs = []

        def record_backlog_and_find(text):
            backlogs.append(terminal.backlog)
            return text in terminal.text

        terminal.press(*["space"] * 200)
        terminal.wait_until(lambda: record_backlog_and_find("Update 200 "))
        terminal.press(*"+" * 9, "p")
        initial_length = len(terminal.output)
        terminal.wait_until(
            lambda: (
                record_backlog_and_find("p pause")
                and len(terminal.output) > initial_length + 25_000
            )
        )
        terminal.press("p")
        terminal.wait_until(lambda: record_backlog_and_find("p play"))
        press_and_wait(terminal, "p", "p pause")
        quit_lab(terminal)
    assert max(backlogs) < 16_000  # half a second of this link


@pytest.fixture
def read_only_install(tmp_path):
    """A command that runs the lab from a read-only copy of the package."""
    package = tmp_path / "install" / "tdtui"
    copy_package(package)
    directories = [package, *(path for path in package.rglob("*") if path.is_dir())]
    for directory in directories:
        directory.chmod(0o555)
    (tmp_path / "mine.txt").write_text("S..G\n")
    program = f"import os, sys; os.umask(0); sys.path.insert(0, {str(package.parent)!r})"
    program += "; from tdtui.cli.main import main; sys.exit(main())"
    yield *ENFORCE_PERMISSIONS, sys.executable, "-c", program, str(tmp_path / "mine.txt")
    for directory in directories:
        directory.chmod(0o755)


def create_home_environment(home, mode):
    """Create the directory `home`, and return variables that put all state and caches in it."""
    home.mkdir(mode)
    return {"HOME": home} | dict.fromkeys(["XDG_STATE_HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"])


def play_until_compiled(terminal):
    """Play to a million episodes, which only compiled code reaches before the timeout."""
    terminal.press(*"+" * 9, "p")
    terminal.wait_until(lambda: re.search(r"episode [\d,]{9}", terminal.lines[0]), TIMEOUT)
    press_and_wait(terminal, "p", "p play")


def test_read_only_install_writes_private_files_in_home(read_only_install, tmp_path):
    home = tmp_path / "home"
    with open_lab_terminal(
        command=read_only_install, env=create_home_environment(home, 0o755)
    ) as terminal:
        play_until_compiled(terminal)
        quit_lab(terminal)
    [autosave_path] = home.glob(".local/state/tdtui/*")
    [kernel_path] = home.glob(".cache/numba/*/*.nbc")
    modes = [
        stat.S_IMODE(path.stat().st_mode)
        for path in (autosave_path, autosave_path.parent, kernel_path.parent)
    ]
    assert modes == [0o600, 0o700, 0o700]


def test_unwritable_home_saves_in_fallback_directory(read_only_install, tmp_path):
    env = create_home_environment(tmp_path / "home", 0o555)
    with open_lab_terminal(command=read_only_install, env=env, cwd=tmp_path) as terminal:
        play_until_compiled(terminal)
        quit_lab(terminal)
        assert "--resume finds it there" in get_exit_output(terminal)
    assert load_autosaved_timeline().steps > 0
    assert autosave.get_fallback_directory().stat().st_mode & 0o777 == 0o700
    assert not any((tmp_path / "home").iterdir())


def test_control_characters_in_user_text_never_reach_terminal(tmp_path):
    path = tmp_path / "[b]迷路\x1b[31m.toml"
    path.write_text('title = "[/b]\\u001b]0;x\\u0007迷"\nmap = "S..G"\n')
    with open_lab_terminal(path, size=(120, 24)) as terminal:
        terminal.wait_for(r"[/b]\x1b]0;x\x07迷")
        press_and_wait(terminal, "space w", r"[b]迷路\x1b[31m.tdtui")
        press_and_wait(terminal, "t", "Save the table")
        terminal.press("ctrl+c")
        assert terminal.wait_for_exit() == 0
        assert not re.search(rb"\x1b\[31m|\x1b\]|\x07", terminal.output)
    assert load_autosaved_timeline().world.source.path == path


@pytest.mark.parametrize("line", ["input('next?')", "breakpoint()", "while True: print(1)"])
def test_rule_that_blocks_or_prints_forever_is_stopped(tmp_path, line):
    rule_path = tmp_path / "r.py"
    rule_path.write_text("def update(q, state, action):\n    q[state, action] -= 1\n")
    with open_lab_terminal("--algo", "r.py", cwd=tmp_path) as terminal:
        press_and_wait(terminal, "n", "ends")
        rule_path.write_text(f"def update(q):\n    {line}\n    pass\n")
        press_and_wait(terminal, "", "last good rule")
        assert "r.py, line" in terminal.text
        quit_lab(terminal)


def test_ctrl_z_and_fg_during_play_restore_terminal_and_resume():
    environment = {"PS1": "prompt> ", "HISTFILE": "/dev/null"}
    with Terminal(["bash", "--norc", "--noediting", "-i"], env=environment) as terminal:
        terminal.send(f"{shlex.quote(TDTUI)}\r")
        terminal.wait_for("q quit", TIMEOUT)
        press_and_wait(terminal, "p", "p pause")
        terminal.wait_until(lambda: "for the first update" not in terminal.text)
        press_and_wait(terminal, "ctrl+z", "Stopped")
        assert terminal.is_restored
        terminal.screen.reset()
        terminal.send("""fg; printf '\\nstatus %s' $?\r""")
        terminal.wait_for("p pause")
        press_and_wait(terminal, "p", "p play")
        press_and_wait(terminal, "q", "status 0")
        assert terminal.is_restored
    assert load_autosaved_timeline().steps > 0
