"""`check_layout` reports each kind of defect, and accepts similar worlds that have none."""

import pytest
from exact_cases import (
    build_world,
    matrix_backend,  # noqa: F401
)

from tdtui.analysis.exact import goal_probability
from tdtui.analysis.layout_checks import check_layout
from tdtui.world.loader import GALLERY, load

pytestmark = pytest.mark.usefixtures("matrix_backend")


def build_bridge(length, side_tile="P"):
    """Return rows in which, with slip 0.5, each cell is crossed with probability 1/2."""
    side = f"#{side_tile * length}#"
    return f"{side} S{'.' * length}G {side}"


def check_rows(rows, rules=""):
    world = build_world(rows, rules)
    return check_layout(world, world.settings)


@pytest.mark.parametrize("name", GALLERY)
def test_builtin_world_has_no_findings(name):
    world = load(name)
    assert check_layout(world, world.settings) == []


@pytest.mark.parametrize(
    ("rows", "rules", "code", "expected_text"),
    [
        ("S.#G", "", "unreachable-goal", "goal at (0,3) cannot be reached from the start at (0,0)"),
        ("S.PG", "", "unreachable-goal", "(0,3)"),
        ("S.CG", "", "unreachable-goal", "(0,3)"),
        ("S.. ..G", "wind = [0, 2, 2]", "unreachable-goal", "(1,2)"),
        ("SG#S#G", "", "unreachable-goal", "No goal can be reached from the start at (0,3)"),
        ("SG#G", "", "unreachable-goal", "(0,3) cannot be reached from any start"),
        ("S...G", "agent.max_steps = 3", "step-limit", "takes 4 moves, but the step limit is 3"),
        ("S.G", "agent.max_steps = 2; tiles.G.when = 'leave'", "step-limit", "takes 3 moves"),
        (build_bridge(10), "slip = 0.5", "unlikely-goal", "under 1 episode in 1,000"),
        (
            build_bridge(30, "C"),
            "slip = 0.5; agent.max_steps = 50_000",
            "unlikely-goal",
            "max_steps",
        ),
        ("S.~G", "tiles.'~'.reward = 2", "unbounded", "A loop near (0,1) pays for ever"),
        ("S.~G", "tiles.'~'.reward = 2", "unbounded", "(0,2) pays each time it is entered: `once"),
        ("S..", "", "unbounded", "costs are unbounded"),
        ("SA#a#aG", "tiles.A.jump = 'a'", "unbounded", "costs are unbounded"),
    ],
)
def test_defect_gives_one_finding(rows, rules, code, expected_text):
    (finding,) = check_rows(rows, rules)
    assert finding.code == code
    assert expected_text in finding.message


@pytest.mark.parametrize(
    ("rows", "rules"),
    [
        ("S..", "agent.gamma = 0.9"),
        ("S..", "step_reward = 0"),
        ("S.P", ""),
        ("S.GG", ""),
        ("S.G#.", ""),
        ("S.G#~", "tiles.'~'.reward = 2"),
        ("S.~G", "tiles.'~'.reward = 2; tiles.G.reward = 500; agent.gamma = 0.99"),
        ("SP..G .....", "tiles.P.reward = -6"),  # the pit ties with the goal
        ("S..G", "step_reward = 0"),  # and so does waiting
        ("S..G", "agent.gamma = 0"),
        ("S.G", "step_reward = 1; slip = 0.2; agent.gamma = 0.9; tiles.G.reward = 20"),
        ("PS....SG", "tiles.P.reward = -2"),  # one of the starts is enough
        (f"S{'.' * 900}G", "agent.gamma = 0.3"),
        ("ASG", "tiles.A = {reward = 0.5, jump = 'S', when = 'leave'}"),
        ("SA#a.G", "tiles.A.jump = 'a'"),
        ("S...G", "agent.max_steps = 4"),
        (build_bridge(9), "slip = 0.5; tiles.G.reward = 1e6"),
        (build_bridge(22, "C"), "slip = 0.5; agent.max_steps = 1_000_000"),
    ],
)
def test_valid_world_has_no_findings(rows, rules):
    assert check_rows(rows, rules) == []


def test_independent_defects_are_both_reported():
    findings = check_rows("S~#G", "tiles.'~'.reward = 2")
    assert [finding.code for finding in findings] == ["unreachable-goal", "unbounded"]


@pytest.mark.parametrize(
    ("rows", "rules", "phrases"),
    [
        (
            "SP..G .....",
            "tiles.P.reward = -2",
            ["never reaches a goal: the pit at (0,1) returns -2,", "for a goal returns -6."],
        ),
        (
            "S..G",
            "step_reward = 1; agent.gamma = 0.9",
            ["pays 1 a step for ever, which returns 10 at γ 0.9", "for a goal returns 2.71."],
        ),
        (
            "S..$ .##. ...G",
            "tiles.'$' = {name = 'coin', reward = 5}; agent.gamma = 0.95",
            ["the coin at (0,3) pays each time it is entered", "`once = true`"],
        ),
        ("S..G", "step_reward = 0; tiles.G.reward = -1", ["pays 0 a step", "goal returns -1."]),
        ("S..G", "step_reward = [-1, 3]; agent.gamma = 0.5", ["pays 1 a step", "returns 2 at"]),
        (
            "S~G P.. ...",
            "tiles.P.reward = -2; tiles.'~'.reward = -50",
            ["the pit at (1,0)", "for a goal returns -51."],
        ),
        (
            "SP.... ...... .....G",
            "tiles.P.reward = -0.5; slip = 0.1",
            ["reaches a goal in under 1 episode in 1,000: the pit at (0,1)"],
        ),
    ],
)
def test_avoided_goal_message_names_cause(rows, rules, phrases):
    (finding,) = check_rows(rows, rules)
    assert finding.code == "avoided-goal"
    assert [phrase for phrase in phrases if phrase not in finding.message] == []


def test_goal_in_unreachable_layer_is_not_reported():
    """No episode reaches the goal without the coin."""
    assert check_rows("SoG", "[tiles.o]\nonce = true") == []


def test_unlikely_goal_is_found_beyond_work_limit(monkeypatch):
    monkeypatch.setattr(goal_probability, "MAX_WORK", 0)
    assert [finding.code for finding in check_rows(build_bridge(12), "slip = 0.5")] == [
        "unlikely-goal"
    ]
    assert check_rows(build_bridge(9), "slip = 0.5; tiles.G.reward = 1e6") == []
