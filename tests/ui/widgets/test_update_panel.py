"""The update panel."""

import re

from lab_driver import LabDriver
from ui_helpers import find_highlighted_words, train_run

from tdtui.ui.view_state import get_agent_state


def test_panel_shows_introduction_and_then_first_update():
    with LabDriver() as driver:
        assert "Press space for the first update" in driver.text
        assert "Will Q-learning take the" in driver.text
        assert re.search(
            r"new Q = 0 \+ 0.1×\(-1(00)?\.0+\) += +-(0.100|10.0)", driver.press("space")
        )


def test_panel_reports_falls_exploration_slips_and_truncation():
    with LabDriver() as driver:
        text = driver.press("u f")
        assert "fell: pit" in text
        assert "target = r  (terminal)" in text
        assert "(explored)" in driver.press("u e")
    with LabDriver(overrides={"slip": 1}) as driver:
        assert re.search(r"slipped: went (left|right)", driver.press("d up"))
    with LabDriver(max_steps=1) as driver:
        text = driver.press("d up")
        assert "step limit: s′ is not terminal" in text
        assert "target = r + γ max" in text


def test_driven_sarsa_waits_for_next_action():
    with LabDriver(algo="sarsa", alpha=1) as driver:
        assert "Now choose the next action, a′." in driver.press("d up")
        assert driver.timeline.steps == 0
        assert "a′ = right (driven)" in driver.press("right")
        driver.press("down")
        q = driver.timeline.learner.q
        assert (q[20, 0], q[15, 1], q[16, 2]) == (-1, -1, -100)
        assert "choose" not in driver.press("b").replace("that you choose", "")  # a pit has no a′


def test_batch_shows_its_last_update_where_the_agent_is():
    run = train_run("pits", 100)
    with LabDriver() as driver:
        assert f"Update {run.steps:,} " in driver.press("r")
        update = driver.timeline.last_update
        assert get_agent_state(driver.timeline) == update.info["landed"]


def test_every_backup_of_a_step_can_be_selected():
    with LabDriver(algo="n-step-sarsa", overrides={"map": "S..G"}, alpha=1) as driver:
        screens = [driver.press(keys) for keys in ("d right right right", ".", ".", ",")]
        assert [re.search(r"\d of 3: \(0,\d\)", text)[0] for text in screens] == [
            "1 of 3: (0,0)",
            "2 of 3: (0,1)",
            "3 of 3: (0,2)",
            "2 of 3: (0,1)",
        ]
        assert re.search(r"new Q = .* = +-2\.0", screens[-1])
    with LabDriver(algo="sarsa-lambda", overrides={"map": "S..G"}, alpha=1) as driver:
        assert "0 + 1×" not in driver.press("d right right right ,")
        assert re.search(r"= -1 \+ 1×\(-1\)×0.9 .*\n.* ≈ -1.9", driver.text)


def test_expected_backup_shows_its_sums_and_sweep_progress():
    with LabDriver("corners") as driver:
        text = driver.press("n n space")
        assert "sweep 3, backup 1" in text
        assert "V(s) ← Σ π(a|s) Σ p [r + γ V(s′)]" in text
        assert "↑ -1 + 1×(-1.75) = -2.75" in text
        assert "← -1 = -1" in text
        assert "new V = -2.438 (mean of all) was -1.75" in text
        grid_rows = [row[:36] for row in driver.cells]
        for style_name, expected in (("updated", ["-2.44"]), ("read", ["-2.00", "-2.00"])):
            highlighted_text = " ".join(find_highlighted_words(grid_rows, style_name))
            assert re.findall(r"-?[\d.]+", highlighted_text) == expected
        assert "last: 1, then 1" in text
        assert "@" not in text
        assert "sweep 2 ends, backup 14" in driver.press("b")
        assert "Answer: " in driver.press("u s x r r r r r")
        assert "The values have settled" in driver.press("space")
        assert "no agent to drive" in driver.press("d")


def test_policy_iteration_shows_changed_actions():
    with LabDriver("corners", algo="policy-iteration") as driver:
        text = driver.press("u p")
        assert "π(s) ← argmax" in text
        assert "π(s) = → changed from any" in text
        assert text.count("↻") == 14 + 1
        assert {"-14.0", "-20.0", "-22.0"} <= set(text.split())
        assert "from V*" in text


def test_planning_rules_show_exploration_bonus_and_priority_queue():
    with LabDriver("blocking-maze") as driver:
        text = driver.press("n space .")
        reward, kappa, tau = driver.timeline.last_update.backups[1].annotations
        assert f"r + κ√τ = {reward:g} + {kappa:g}×√{tau:.0f}" in text
        assert "target = r + κ√τ + γ max Q(s′,·)" in text
        text = driver.press("A m 3 s end escape n")
        assert "Prioritized sweeping" in text
        assert "priority " in text
        assert "∙ queue" in text
