"""Starting the lab on a pseudo-terminal, and measuring its latency, memory and CPU time."""

import compileall
import os
import re
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import tdtui
from benchmarks.learning import create_square_world
from tests.pty_terminal import Terminal

MINIMAL_APP_COMMAND = [sys.executable, str(Path(__file__).parent / "baselines" / "minimal_app.py")]
TDTUI_COMMAND = [sys.executable, "-m", "tdtui"]
FULL_SPEED_KEYS = ["p"] + ["+"] * 9
_layout_directory = TemporaryDirectory()
compileall.compile_dir(Path(tdtui.__file__).parent, quiet=1)  # as an installer does


def write_layout_file(side: int, kind: str) -> str:
    """Write `create_square_world(side, kind)` to a temporary file, and return its path."""
    path = Path(_layout_directory.name, f"{kind}-{side}.toml")
    path.write_text(create_square_world(side, kind).source.text)
    return str(path)


@contextmanager
def start_lab(
    *arguments: str, size: tuple[int, int] = (80, 24), cold_cache: bool = False
) -> Iterator[Terminal]:
    """Start the lab and wait for its first frame. `cold_cache` gives it an empty Numba cache."""
    with TemporaryDirectory() as state_directory:
        environment = {"XDG_STATE_HOME": state_directory}
        if cold_cache:
            environment["NUMBA_CACHE_DIR"] = state_directory
        with Terminal([*TDTUI_COMMAND, *arguments], size=size, env=environment) as terminal:
            terminal.wait_for("q quit")
            yield terminal


def get_startup_ms(terminal: Terminal) -> float:
    """Return the milliseconds from the start of the process to its latest output."""
    return (terminal.last_output_time - terminal.start_time) * 1e3


def measure_latency_ms(terminal: Terminal, key: str, pattern: str) -> float:
    """Press `key`, and return the milliseconds until the text that matches `pattern` changes."""

    def find_matching_text() -> str | None:
        match = re.search(pattern, terminal.text)
        return match[0] if match else None

    previous_text = find_matching_text()
    press_time = time.monotonic()
    terminal.press(key)
    terminal.wait_until(lambda: find_matching_text() not in (previous_text, None))
    return (terminal.last_output_time - press_time) * 1e3


def measure_median_latency_ms(terminal: Terminal, keys: list[str], pattern: str) -> float:
    """Return the median of `measure_latency_ms` over `keys`, pressed at typing speed."""
    latencies = []
    for key in keys:
        terminal.read_for(0.13)
        latencies.append(measure_latency_ms(terminal, key, pattern))
    return statistics.median(latencies)


def read_peak_memory_mb(terminal: Terminal) -> float:
    """Return the summed peak resident memory of the process and its current children."""
    process_ids = [str(terminal.process.pid)]
    for path in Path(f"/proc/{terminal.process.pid}/task").glob("*/children"):
        process_ids += path.read_text().split()
    kilobytes = 0
    for process_id in process_ids:
        status = Path(f"/proc/{process_id}/status").read_text()
        kilobytes += sum(int(peak) for peak in re.findall(r"VmHWM:\s+(\d+)", status))
    return kilobytes / 1024


def read_cpu_seconds(terminal: Terminal) -> float:
    """Return the user and system time that the process has used."""
    fields = Path(f"/proc/{terminal.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
