"""Every number in the Returns panel is complete and has its label, at any width."""

import re
from itertools import takewhile

import pytest
from lab_driver import LabDriver

TERMINAL_WIDTHS = [24, 30, 36, 44, 52, 64, 76, 80, 100]
RETURNS_PATTERN = r"last 100: (mean -[\d.]+(, falls in \d+%)?(, worst -\d+)?|falls in \d+%)"


def get_panel_rows(screen_text, title):
    """Return the stripped rows of the first panel with `title`, or [] if it is not shown."""
    rows = screen_text.splitlines()
    for top, row in enumerate(rows):
        if (left := row.find(f"╭─ {title}")) >= 0:
            right = row.index("╮", left)
            body = takewhile(lambda row, left=left: row[left] == "│", rows[top + 1 :])
            return [row[left + 1 : right].strip() for row in body]
    return []


@pytest.mark.parametrize(
    ("layout", "algo", "keys", "title", "summary_pattern"),
    [
        ("cliff", "q-learning", "r r r", "Returns", RETURNS_PATTERN),
        ("cliff", "q-learning", "| r r", "Returns", RETURNS_PATTERN),
        ("random-walk", "td", "| r r", "RMS error", r"last 100: mean return [\d.]+"),
        ("corners", "policy-evaluation", "| r", "Largest change", r"last: \S+, then \S+"),
    ],
)
def test_returns_panel_labels_or_omits_summary(layout, algo, keys, title, summary_pattern):
    summaries = []
    with LabDriver(layout, algo=algo) as lab:
        lab.press(keys)
        for width in TERMINAL_WIDTHS:
            lab.resize(width, 60)
            rows = get_panel_rows(lab.wait_until_idle(), title)
            assert "…" not in "".join(rows), rows
            summaries += [row for row in rows[-2:] if re.search("mean|last( 100)?:|falls", row)]
    assert len(summaries) >= 3
    for summary in summaries:
        assert re.fullmatch(summary_pattern, summary)


def test_returns_panel_does_not_truncate_first_episode_return():
    with LabDriver("cliff", size=(52, 40)) as lab:
        rows = get_panel_rows(lab.press("| d right right"), "Returns")
    assert " ".join(rows).strip() == "First episode, so far: -100"


def test_side_by_side_caption_labels_mean():
    with LabDriver("cliff", size=(70, 24)) as lab:
        assert lab.press("| r r").count("last 100: mean -") == 2


def test_returns_panel_shows_large_step_size_as_more_bad_episodes():
    clipped_counts = []
    for alpha in (0.1, 1.0):
        with LabDriver("cliff", algo="sarsa", alpha=alpha) as lab:
            rows = get_panel_rows(lab.press("r r r"), "Returns: █ mean, ▼ worst")
            assert f"worst {lab.timeline.curve.recent_returns.min():.0f}" in rows[-2]
        clipped_counts.append("".join(rows).count("↓"))
    assert clipped_counts[1] > 2 * clipped_counts[0]
