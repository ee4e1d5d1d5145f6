"""Flow control drops frames but no keys. Lag is measured in bytes, which CPU load cannot change."""

import math
import time

import pytest
from terminal_demo import read_save_log, start_demo

from tdtui.terminal.flow_control import SendWindow, TokenBucket

LINK_BITS_PER_SECOND = 256_000
MAX_LAG_BYTES = LINK_BITS_PER_SECOND // 8 // 2  # half a second on that link


def count_bytes_until(terminal, condition):
    initial_length = len(terminal.output)
    terminal.wait_until(condition)
    return len(terminal.output) - initial_length


def simulate_ten_seconds(frame_bytes, *, ticks_per_key=None, is_link_monitored=False):
    """Return the bytes that a `TokenBucket` allows in 1000 ticks of 10 ms.

    A frame is offered at every tick, or only with each key if `ticks_per_key` is given.
    """
    bucket = TokenBucket()
    sent_bytes = 0
    for tick in range(1000):
        now = tick / 100
        if ticks_per_key:
            if tick % ticks_per_key:
                continue
            bucket.record_key(now, is_link_monitored=is_link_monitored)
        if not bucket.get_frame_delay(now):
            bucket.start_frame(now)
            bucket.consume_bytes(frame_bytes, now)
            sent_bytes += frame_bytes
    return sent_bytes


@pytest.mark.parametrize(
    ("size", "reports_cursor"), [((80, 24), False), ((160, 50), True)], ids=["no acks", "large"]
)
def test_slow_link_has_bounded_backlog_and_loses_no_keys(tmp_path, size, reports_cursor):
    with start_demo(
        tmp_path, size=size, answers=reports_cursor, link_bits_per_second=LINK_BITS_PER_SECOND
    ) as terminal:
        terminal.read_until_quiet(0.05)
        terminal.press("p")
        backlogs = []
        for _ in range(30):  # two keys are held down during the animation
            terminal.press("space", "n")
            terminal.read_for(1 / 30)
            backlogs.append(terminal.backlog)
        assert 0 < max(backlogs) < MAX_LAG_BYTES
        terminal.press("q")
        assert (
            count_bytes_until(terminal, lambda: b"\x1b[?1049l" in terminal.output) < MAX_LAG_BYTES
        )
        assert terminal.wait_for_exit() == 0
        assert terminal.is_restored
    assert read_save_log(tmp_path) == ["saved 30"]


def test_animation_is_rate_limited_and_pauses_promptly(tmp_path):
    with start_demo(tmp_path) as terminal:
        terminal.press("p")
        terminal.read_for(0.4)
        start_time = time.monotonic()
        sent_bytes = terminal.read_for(1)
        assert 0 < sent_bytes / (time.monotonic() - start_time) < 50_000
        terminal.throttle(LINK_BITS_PER_SECOND)
        terminal.read_for(0.3)
        terminal.press("p")
        assert count_bytes_until(terminal, lambda: "paused" in terminal.lines[0]) < MAX_LAG_BYTES


@pytest.mark.parametrize("frame_bytes", [500, 5_000, 50_000])
@pytest.mark.parametrize("ticks_per_key", [None, 1], ids=["animation", "held key"])
def test_token_bucket_limits_sustained_output_to_link_rate(frame_bytes, ticks_per_key):
    sent_bytes = simulate_ten_seconds(frame_bytes, ticks_per_key=ticks_per_key)
    assert 150_000 < sent_bytes < 10 * LINK_BITS_PER_SECOND / 8


def test_token_bucket_allows_frame_for_each_separate_key_press():
    assert simulate_ten_seconds(50_000, ticks_per_key=25) == 40 * 50_000


def test_token_bucket_allows_frame_for_each_key_repeat_on_monitored_link():
    assert simulate_ten_seconds(50_000, ticks_per_key=4, is_link_monitored=True) == 250 * 50_000


@pytest.mark.parametrize(("round_trip_seconds", "expects_growth"), [(0.001, True), (0.25, False)])
def test_send_window_grows_only_on_fast_link(round_trip_seconds, expects_growth):
    window = SendWindow()
    assert window.record_write(8_000, now=0)
    window.record_ack(now=round_trip_seconds)
    assert (window.get_available_bytes(now=1) > 100_000) == expects_growth


def test_send_window_allows_one_unacknowledged_large_write():
    window = SendWindow()
    window.record_write(8_000, now=0)
    window.record_ack(now=0.001)
    window.record_write(20_000, now=1)
    assert window.get_available_bytes(now=1.1) < 0


def test_send_window_stops_limiting_after_ack_timeout():
    window = SendWindow()
    window.record_probe(now=0)
    window.record_ack(now=0.1)
    assert window.record_write(20_000, now=1)
    assert window.get_available_bytes(now=1.5) < 0
    assert window.get_available_bytes(now=5) == math.inf
