"""The lab against a minimal Textual app that imports NumPy, in milliseconds and megabytes."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from rich.table import Table

from benchmarks.learning import EXAMPLE_RULE_PATH
from benchmarks.tables import Measurement, build_measurement_table
from benchmarks.terminals import (
    FULL_SPEED_KEYS,
    MINIMAL_APP_COMMAND,
    get_startup_ms,
    measure_latency_ms,
    measure_median_latency_ms,
    read_peak_memory_mb,
    start_lab,
    write_layout_file,
)
from tests.pty_terminal import Terminal

KEY_COUNT = 20
UPDATE_PATTERN = r"Update [\d,]+"
CELL_PATTERN = r"Cell \(\d+,\d+\)"
DIALOG_TITLES = {
    "u": "Run until",
    "s": "Settings",
    "?": "Help",
    "o": "Open a world",
    "t": "Recent updates",
    "g": "Guess the update",
    ":": "a batch of episodes",
}


def run_benchmark() -> Table:
    with Terminal(MINIMAL_APP_COMMAND) as terminal:
        terminal.wait_for("0 keys")
        baseline_ms = measure_median_latency_ms(terminal, ["space"] * 2 * KEY_COUNT, r"\d+ keys")
        baseline_mb = read_peak_memory_mb(terminal)
    return build_measurement_table(
        [
            *measure_startup(),
            *measure_key_latencies(baseline_ms),
            *measure_dialog_latencies(),
            measure_median_layout_reload(),
            measure_rule_reload(),
            *measure_memory(baseline_mb),
        ]
    )


def measure_startup() -> Iterator[Measurement]:
    baseline_times, startup_times, batch_times = [], [], []
    for _ in range(7):
        with Terminal(MINIMAL_APP_COMMAND) as terminal:
            terminal.wait_for("0 keys")
            baseline_times.append(get_startup_ms(terminal))
        with start_lab(cold_cache=True) as terminal:
            startup_times.append(get_startup_ms(terminal))
            terminal.read_for(0.3)
            batch_times.append(measure_latency_ms(terminal, "r", "episode 100 ends"))
    yield Measurement(
        "first frame, first launch", median(startup_times), median(baseline_times), max_ratio=1.6
    )
    yield Measurement("r on pits, first launch, against 100", median(batch_times), 100, max_ratio=1)


def measure_key_latencies(baseline_ms: float) -> Iterator[Measurement]:
    cases = {
        "pits": ("pits", (80, 24)),
        "pits at 200×50": ("pits", (200, 50)),
        "50×50 windy": (write_layout_file(50, "windy"), (80, 24)),
        "512×512 slippery": (write_layout_file(512, "slippery"), (80, 24)),
        "512×512 at 200×50": (write_layout_file(512, "plain"), (200, 50)),
    }
    for name, (layout, size) in cases.items():
        cold_cache = name == "pits"
        latencies = {}
        with start_lab(layout, size=size, cold_cache=cold_cache) as terminal:
            terminal.press("space", "l", "h", *FULL_SPEED_KEYS)
            terminal.read_for(0.5)
            if cold_cache:
                latencies["a key while compiling"] = measure_median_latency_ms(
                    terminal, ["l", "h"] * 6, CELL_PATTERN
                )
            terminal.read_for(6)
            latencies["a key at full speed"] = measure_median_latency_ms(
                terminal, ["l", "h"] * (KEY_COUNT // 2), CELL_PATTERN
            )
            terminal.press("p", "escape")
            terminal.read_for(1)
            for action, key in ("a step", "space"), ("a step back", "b"):
                latencies[action] = measure_median_latency_ms(
                    terminal, [key] * KEY_COUNT, UPDATE_PATTERN
                )
        for action, latency in latencies.items():
            yield Measurement(f"{name}: {action}", latency, baseline_ms, max_ratio=4)


def measure_dialog_latencies() -> Iterator[Measurement]:
    with start_lab() as terminal:
        terminal.press("r")
        for key, title in DIALOG_TITLES.items():
            latencies = []
            for _ in range(5):
                terminal.read_for(0.3)
                latencies.append(measure_latency_ms(terminal, key, title))
                terminal.press("escape")
            name = f"{key} opens its dialog, against 50"
            yield Measurement(name, median(latencies), 50, max_ratio=1)


def measure_median_layout_reload() -> Measurement:
    """The time has two modes, since the lab may or may not be loading Numba at that moment."""
    elapsed_ms = median(measure_layout_reload_ms() for _ in range(5))
    return Measurement("saving 8×8 until relearned, against 500", elapsed_ms, 500, max_ratio=1)


def measure_layout_reload_ms() -> float:
    layout_path = Path(write_layout_file(8, "plain"))
    with start_lab(str(layout_path)) as terminal:
        terminal.press(*"rrrrr")
        terminal.wait_for("episode 500 ends")
        save_time = time.monotonic()
        layout_path.write_text(layout_path.read_text().replace("..", ".P", 1))
        terminal.wait_until(
            lambda: "Relearned" in terminal.text and "episode 500 ends" in terminal.text
        )
        return (time.monotonic() - save_time) * 1e3


def measure_rule_reload() -> Measurement:
    source = EXAMPLE_RULE_PATH.read_text()
    with TemporaryDirectory() as directory:
        rule_path = Path(directory, "mine.py")
        rule_path.write_text(source)
        with start_lab("--algo", str(rule_path)) as terminal:
            terminal.press(*"rrrrr")
            terminal.wait_for("episode 500 ends")
            save_time = time.monotonic()
            rule_path.write_text(source.replace("0.05", "0.08"))
            terminal.wait_for("Relearned")
            elapsed_ms = (time.monotonic() - save_time) * 1e3
    return Measurement("saving a rule until relearned, against 500", elapsed_ms, 500, max_ratio=1)


def measure_memory(baseline_mb: float) -> Iterator[Measurement]:
    with start_lab() as terminal:
        for key in "rrrarrrvvv":
            terminal.press(key)
            terminal.read_for(0.2)
        yield Measurement(
            "memory on pits", read_peak_memory_mb(terminal), baseline_mb, max_ratio=1.5
        )
        terminal.press(*FULL_SPEED_KEYS)
        terminal.read_for(10)
        early_mb = read_peak_memory_mb(terminal)
        terminal.read_for(30)
        late_mb = read_peak_memory_mb(terminal)
        yield Measurement("memory after 40 s at full speed, against 10 s", late_mb, early_mb)
    with start_lab(write_layout_file(512, "slippery")) as terminal:
        terminal.press(*FULL_SPEED_KEYS)
        peak_mb = 0.0
        for _ in range(40):
            terminal.read_for(0.5)
            peak_mb = max(peak_mb, read_peak_memory_mb(terminal))
        yield Measurement("memory on 512×512 slippery, against 500", peak_mb, 500, max_ratio=1)
