"""The commands write only the requested files, and leave no partial file after an error."""

import json
import signal
import subprocess
import sys

import pytest
from commands import TDTUI, run_process, wait_until

HEADER = "episode,return,steps\n"


@pytest.mark.parametrize(
    "redirection", ["/dev/stdout >> log", "- >> log", "log >> log", "/dev/fd/3 3>> log"]
)
def test_output_to_stream_appends_to_its_file(tmp_path, redirection):
    (tmp_path / "log").write_text("earlier\n")
    result = run_process(f"tdtui train pits --episodes 3 --returns {redirection}", cwd=tmp_path)
    lines = (tmp_path / "log").read_text().splitlines(keepends=True)
    assert (result.returncode, lines[:2], len(lines)) == (0, ["earlier\n", HEADER], 5)
    assert "greedy path" in result.stdout + result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


@pytest.mark.parametrize(
    ("arguments", "expected_start"),
    [
        ("train pits --table -", "row,column,up"),
        ("train pits --steps 5 --trace -", "episode,state"),
        ("compare pits --seeds 2 --episodes 5 --curves -", "algo,episode"),
        ("new -", "......."),
    ],
)
def test_dash_writes_to_standard_output(tmp_path, arguments, expected_start):
    assert run_process(f"tdtui {arguments}", cwd=tmp_path).stdout.startswith(expected_start)
    assert list(tmp_path.iterdir()) == []


def test_two_outputs_to_standard_output_are_rejected():
    result = run_process("tdtui train pits --json --returns -")
    assert (result.returncode, result.stdout) == (2, "")
    assert "a file of its own" in result.stderr


@pytest.mark.parametrize("arguments", ["train pits --returns", "compare pits --csv"])
def test_write_protected_file_is_rejected_and_unchanged(tmp_path, arguments):
    (tmp_path / "kept.csv").write_text("kept")
    (tmp_path / "kept.csv").chmod(0o444)
    result = run_process(f"tdtui {arguments} kept.csv", cwd=tmp_path)
    assert (result.returncode, (tmp_path / "kept.csv").read_text()) == (2, "kept")
    assert "write-protected" in result.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signal_during_training_keeps_old_file_and_removes_temporary_file(tmp_path, signal_number):
    (tmp_path / "r.csv").write_text("old")
    arguments = ["train", "cliff", "--episodes", "1000000000", "--returns", "r.csv"]
    with subprocess.Popen([TDTUI, *arguments], cwd=tmp_path) as process:
        wait_until(lambda: any(path.stat().st_size > 10**6 for path in tmp_path.glob(".*.tmp")))
        process.send_signal(signal_number)
    assert process.returncode == (130 if signal_number == signal.SIGINT else -signal_number)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("r.csv", "old")]


def test_deleted_working_directory_fails_only_relative_output(tmp_path):
    command = "mkdir gone && cd gone && rmdir ../gone && tdtui train pits"
    assert run_process(command, cwd=tmp_path).returncode == 0
    result = run_process(f"{command} --returns r.csv", cwd=tmp_path)
    assert result.returncode == 2
    assert result.stderr.startswith("tdtui: cannot write r.csv")


def test_figure_is_written_with_jupyter_backend_set(tmp_path):
    arguments = "tdtui compare pits --seeds 2 --episodes 5 --figure f.svg"
    result = run_process(
        arguments, cwd=tmp_path, MPLBACKEND="module://matplotlib_inline.backend_inline"
    )
    assert result.returncode == 0
    assert "<svg" in (tmp_path / "f.svg").read_text()


def test_windows_rejects_lab_and_runs_train():
    program = (
        "import sys; from tdtui.cli.main import main; import numpy, rich.console, tdtui.cli.lab; "
        "sys.platform = 'win32'; sys.modules['termios'] = None; sys.exit(main())"
    )
    refused = run_process([sys.executable, "-c", program])
    assert (refused.returncode, "WSL" in refused.stderr) == (2, True)
    assert run_process([sys.executable, "-c", program, "train", "pits", "--json"]).returncode == 0


@pytest.mark.parametrize(("raw_text", "values"), [("-10,0", [-10, 0]), ("-1e3", [-1000])])
def test_negative_option_values_are_parsed(raw_text, values):
    result = run_process(
        f"tdtui compare pits --algo sarsa --seeds 1 --episodes 2 --q0 {raw_text} --json"
    )
    assert [variant["q0"] for variant in json.loads(result.stdout)["results"]] == values
