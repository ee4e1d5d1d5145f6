"""Time and peak memory of whole commands, from start to exit."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.table import Table

from benchmarks.learning import EXAMPLE_RULE_PATH
from benchmarks.tables import create_table, format_number
from benchmarks.terminals import TDTUI_COMMAND, write_layout_file

# A child inherits its parent's peak memory, so the command is started from this small process.
MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
seconds = time.perf_counter() - start_time
print(status, seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run_benchmark() -> Table:
    table = create_table("tdtui …", "seconds", "MB")
    with TemporaryDirectory() as directory:
        rule_names = [f"{index}.py" for index in range(200)]
        for name in rule_names:
            Path(directory, name).write_text(EXAMPLE_RULE_PATH.read_text())
        for arguments in list_commands(rule_names):
            result = measure_command(arguments, directory)
            if result[0] < 6 and arguments[0] != "new":  # the first run may have compiled
                result = min(result, measure_command(arguments, directory))
            label = " ".join(Path(argument).name for argument in arguments[:6])
            table.add_row(label, *map(format_number, result))
    return table


def list_commands(rule_names: list[str]) -> list[list[str]]:
    """Return the arguments of each command. Some commands read the files of earlier ones."""
    large_layouts = {
        kind: write_layout_file(512, kind) for kind in ("plain", "windy", "slippery", "windy-king")
    }
    medium_layout = write_layout_file(50, "slippery")
    coin_layout = write_layout_file(64, "coins")
    return [
        ["--help"],
        ["list"],
        ["check", "pits"],
        ["train", "pits"],
        ["train", "cliff", "--episodes", "10000000"],
        ["train", medium_layout],
        ["train", large_layouts["slippery"], "--episodes", "20"],
        ["solve", "pits"],
        ["new", "maze.toml", "--maze", "512x512"],
        ["solve", "maze.toml"],
        ["new", "lake.toml", "--lake", "512x512"],
        ["solve", "lake.toml"],
        *(["solve", layout] for layout in large_layouts.values()),
        ["solve", write_layout_file(162, "slippery")],
        ["solve", coin_layout],
        ["train", coin_layout, "--episodes", "20"],
        ["train", "gym:Taxi-v4"],
        ["train", medium_layout, "--algo", "value-iteration"],
        ["train", large_layouts["plain"], "--algo", "value-iteration", "--sweeps", "100"],
        ["train", large_layouts["plain"], "--algo", "td", "--episodes", "20"],
        *(["book", name] for name in ("4.1", "6.3", "6.7", "7.2", "8.4")),
        ["book", "6.3", "--episodes", "100"],
        ["check", "maze.toml"],
        ["check", large_layouts["slippery"]],
        ["check", "--against", "q-learning", *rule_names],
        ["compare", "cliff", "--seeds", "1000"],
        ["train", "cliff", "--steps", "1000000", "--trace", "trace.csv"],
        ["audit", "trace.csv", "--alpha", "0.5"],
    ]


def measure_command(arguments: list[str], directory: str) -> tuple[float, float]:
    """Run tdtui in `directory`, and return its seconds and its peak megabytes."""
    command = [sys.executable, "-c", MEASUREMENT_SCRIPT, *TDTUI_COMMAND, *arguments]
    status, seconds, kilobytes = map(float, subprocess.check_output(command, cwd=directory).split())
    if status not in (0, 1):
        raise SystemExit(f"tdtui {' '.join(arguments)} exited with status {status:g}")
    return seconds, kilobytes / 1024
