"""The form that sets a state's values, and driving from those values."""

from lab_driver import LabDriver

from tdtui.lab.script import ValueEdit
from tdtui.ui.dialogs.values import ValuesDialog


def test_form_rejects_invalid_value_and_keeps_digits_of_unchanged_ones():
    with LabDriver(q0=1 / 3) as driver:
        driver.press("enter down")
        assert "Q(s, right) must be a number" in driver.type("nan")
        assert "Values set." in driver.type("-2")
        assert driver.timeline.learner.q[20].tolist() == [1 / 3, -2, 1 / 3, 1 / 3]
        assert "(4,1) has no values" in driver.press("right enter")


def test_form_sets_v_and_edit_is_undone_and_redone_without_a_step():
    with LabDriver("corners") as driver:
        assert "V(s) = 0" in driver.press("space right enter")
        driver.type("7")
        values = [(driver.press(key), driver.timeline.learner.q[2, 0])[1] for key in ("b", "space")]
        assert values == [0, 7]
        assert driver.timeline.steps == 1


def test_driven_runs_show_same_transition_and_both_actions_can_be_chosen_again():
    with LabDriver("obstacles", alpha=1) as driver:
        driver.press("right enter - 3 down - 1 down - 4 down - 2 enter d down b right")
        assert driver.text.count("(0,0) right (driven)") == 2
        for keys, expected in (("down", [-1.99, -4.96]), ("b up", [-1.99, -3.97])):
            driver.press(keys)
            updates = [timeline.last_update for timeline in driver.lab.visible_timelines]
            assert [round(update.new, 9) for update in updates] == expected
        driver.press("| right")  # alone, Q-learning waits for no a′
        assert (driver.timeline.steps, driver.timeline.pending_transition) == (3, None)


def test_form_scrolls_over_many_actions_and_omits_unavailable_ones():
    names = [f"order {count}" for count in range(30)]
    values = (None, *[0.0] * 29)
    results = []
    with LabDriver() as driver:

        async def open_form():
            driver.app.push_screen(ValuesDialog(3, "stock", names, values), results.append)

        driver._run(open_form())
        assert "order 0" not in driver.wait_for("order 1")
        driver.press("up")
        driver.wait_for("order 29")
        driver.type("5")
    assert results == [ValueEdit(3, (*values[:-1], 5.0))]


def test_grid_shows_entered_value_of_unvisited_cell():
    with LabDriver() as driver:
        driver.press("up up enter 4 2 enter escape")
        assert "42" in "".join(line[:36] for line in driver.text.splitlines()[:17])
