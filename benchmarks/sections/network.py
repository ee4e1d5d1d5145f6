"""The lab's traffic and responsiveness on a slow connection, at 80×24 in 256 colours."""

import signal
import time
from collections.abc import Iterator
from statistics import median

from rich.table import Table

from benchmarks.tables import Measurement, build_measurement_table
from benchmarks.terminals import FULL_SPEED_KEYS, read_cpu_seconds, start_lab, write_layout_file
from tests.pty_terminal import Terminal

SLOW_BITS_PER_SECOND = 256_000


def run_benchmark() -> Table:
    layouts = {"pits": "pits", "512×512": write_layout_file(512, "slippery")}
    measurements = []
    for name, layout in layouts.items():
        measurements += measure_traffic(name, layout)
    measurements += measure_idle_cost()
    measurements += measure_throttled_latencies()
    measurements += [measure_hangup(name, layout) for name, layout in layouts.items()]
    return build_measurement_table(measurements)


def measure_traffic(name: str, layout: str) -> Iterator[Measurement]:
    with start_lab(layout) as terminal:
        terminal.read_until_quiet()
        byte_counts = []
        for _ in range(40):
            terminal.press("space")
            byte_counts.append(terminal.read_for(0.13))
        yield Measurement(f"{name}: median bytes per step", median(byte_counts), 1000, max_ratio=1)
        rates = []
        for key in "p+++++++":
            terminal.press(key)
            rates.append(terminal.read_for(1.5) / 1.5 / 1000)
        yield Measurement(f"{name}: highest KB/s of any play speed", max(rates), 50, max_ratio=1)


def measure_idle_cost() -> Iterator[Measurement]:
    with start_lab() as terminal:
        terminal.press("r")
        terminal.read_for(1)
        initial_cpu_seconds = read_cpu_seconds(terminal)
        yield Measurement("bytes in 10 s idle", terminal.read_for(10))
        cpu_percent = (read_cpu_seconds(terminal) - initial_cpu_seconds) * 10
        yield Measurement("% of a core when idle", cpu_percent, 1, max_ratio=1)


def play_at_full_speed(terminal: Terminal) -> None:
    terminal.press(*FULL_SPEED_KEYS)
    terminal.read_for(4)


def measure_throttled_latencies() -> Iterator[Measurement]:
    with start_lab() as terminal:
        terminal.throttle(SLOW_BITS_PER_SECOND)
        play_at_full_speed(terminal)
        terminal.press("p")
        pause_ms = terminal.wait_for("p play") * 1e3
        yield Measurement("256 kbit/s: ms to pause", pause_ms, 500, max_ratio=1)
        for _ in range(150):
            terminal.press("space")
            terminal.read_for(1 / 30)
        terminal.press("d")
        lag_ms = terminal.wait_for("stop driving") * 1e3
        yield Measurement("256 kbit/s: ms of lag after holding space", lag_ms, 500, max_ratio=1)
        terminal.press("d")
        play_at_full_speed(terminal)
        terminal.press("q")
        quit_ms = terminal.wait_until(lambda: terminal.is_restored) * 1e3
        yield Measurement("256 kbit/s: ms to quit", quit_ms, 500, max_ratio=1)


def measure_hangup(name: str, layout: str) -> Measurement:
    with start_lab(layout) as terminal:
        play_at_full_speed(terminal)
        start_time = time.monotonic()
        terminal.process.send_signal(signal.SIGHUP)
        terminal.hang_up()
        terminal.process.wait()
        elapsed_ms = (time.monotonic() - start_time) * 1e3
    return Measurement(f"{name}: ms from SIGHUP to saved and exited", elapsed_ms, 2000, max_ratio=1)
