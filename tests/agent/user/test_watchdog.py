"""A rule that blocks is stopped in every command, and in the lab."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from commands import TDTUI, TIMEOUT, wait_until
from lab_terminal import load_autosaved_timeline, open_lab_terminal, press_and_wait

from tdtui.agent.user.templates import render_rule_template

RULE = render_rule_template("q-learning", "")
SLEEP = "    import time; time.sleep(600)\n"
# The trial that precedes a comparison does not get this far.
LATE_SLEEP = "    if q[state, action] < -4.5 and not terminated: import time; time.sleep(600)\n"
MESSAGE = "line 16: stopped, as it does not seem to end"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_blocking_call_is_stopped_in_train_compare_and_python():
    Path("mine.py").write_text(RULE + LATE_SLEEP)
    Path("module.py").write_text("\n" * 15 + SLEEP.strip())
    # An imported debugger, as in a notebook, does not lift the timeout.
    program = "import pdb, tdtui; tdtui.Run('pits', algo='mine.py').train()"
    commands = [
        [TDTUI, "train", "pits", "--algo", "mine.py"],
        [TDTUI, "train", "pits", "--algo", "module.py"],
        [TDTUI, "compare", "pits", "--algo", "mine.py", "--seeds", "4"],
        [sys.executable, "-c", program],
    ]
    processes = [subprocess.Popen(each, stderr=subprocess.PIPE, text=True) for each in commands]
    try:
        errors = [process.communicate(timeout=TIMEOUT)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [error for error in errors if MESSAGE not in error] == []
    assert [process.returncode for process in processes] == [2, 2, 2, 1]


def test_lab_survives_saving_a_rule_that_blocks():
    Path("mine.py").write_text(RULE)
    with open_lab_terminal("pits", "--algo", "mine.py") as terminal:
        press_and_wait(terminal, "space", "Update 1")
        Path("mine.py").write_text(RULE + SLEEP)
        press_and_wait(terminal, "", "line 16: stopped")
        press_and_wait(terminal, "space", "Update 2")
        Path("mine.py").write_text(RULE.replace("My Q-learning", "Repaired"))
        press_and_wait(terminal, "", "Repaired")
        press_and_wait(terminal, "space space space", "Update 4")
        terminal.process.terminate()
        assert terminal.wait_for_exit() == 128 + signal.SIGTERM
    assert load_autosaved_timeline().steps == 4


def is_running(pid):
    status = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return bool(status.strip()) and not status.strip().startswith("Z")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_check_leaves_no_orphan(signal_number):
    Path("mine.py").write_text(
        "import os, time\n"
        "with open('pid', 'w') as file: file.write(str(os.getpid()))\n"
        "while True:\n"
        "    try: time.sleep(600)\n"
        "    except BaseException: pass\n"
    )
    process = subprocess.Popen([TDTUI, "check", "mine.py", "--against", "sarsa"])
    wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
    pid = Path("pid").read_text()
    assert is_running(pid)
    os.kill(process.pid, signal_number)
    process.wait()
    wait_until(lambda: not is_running(pid))
