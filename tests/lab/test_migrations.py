"""A saved lab of every format opens, replays and continues as it did when it was written.

Each file in tests/data was written by the version that introduced its format. Never regenerate it.
"""

import json
import shutil

from saved_labs import DATA_DIRECTORY, edit_saved_json, run_to_completion, save_lab

import tdtui
from tdtui.lab import navigation
from tdtui.lab.serialization import load_lab
from tdtui.lab.state import Lab


def load_fixture(version):
    """Return the lab of format `version`, and the values that are expected of it."""
    lab = load_lab(DATA_DIRECTORY / f"format-{version}.tdtui")
    return lab, json.loads((DATA_DIRECTORY / f"format-{version}.json").read_text())


def assert_replays_and_continues(timeline, expected_table, expected_later_table):
    """Check the table as loaded, after a full replay, and five episodes later."""
    saved_step = timeline.steps
    assert timeline.learner.q.tolist() == expected_table
    run_to_completion(timeline.seek(1))
    run_to_completion(timeline.seek(saved_step))
    assert timeline.learner.q.tolist() == expected_table
    run_to_completion(navigation.run_episodes(timeline, 5))
    assert timeline.learner.q.tolist() == expected_later_table


def test_format_1_lab_opens_and_continues():
    lab, expected = load_fixture(1)
    assert lab.experiment.algo == expected["algo"]
    assert lab.preferences.batch_size == expected["batch"]
    assert list(lab.create_draft().rows) == expected["painting"]
    oldest_entry = next(iter(lab.undo_stack))
    assert oldest_entry.experiment.timelines["sarsa"].steps == expected["steps_before_reset"]
    assert list(lab.experiment.timelines) == list(expected["runs"])
    for algo, run in expected["runs"].items():
        timeline = lab.experiment.timelines[algo]
        assert timeline.steps == run["steps"]
        assert_replays_and_continues(timeline, run["q"], run["q_5_episodes_later"])


def test_format_1_map_with_spaces_stays_trimmed():
    timeline = load_lab(DATA_DIRECTORY / "format-1-spaces.tdtui").timeline
    assert timeline.world.rows == ("S", "G")
    assert timeline.episodes == 5


def test_format_1_lab_finds_layout_copied_with_it(tmp_path):
    shutil.copy(DATA_DIRECTORY / "format-1-spaces.tdtui", tmp_path)
    layout_path = tmp_path / "m.txt"
    layout_path.write_text("S.G")
    assert load_lab(tmp_path / "format-1-spaces.tdtui").world.source.path == layout_path


def test_format_2_lab_opens_and_continues():
    lab, expected = load_fixture(2)
    assert [timeline.settings.algo for timeline in lab.visible_timelines] == ["dyna-q", "traces.py"]
    assert len(lab.undo_stack) == 1
    assert lab.preferences.hide_answers is True
    assert list(lab.experiment.timelines) == list(expected)
    lab.experiment.user_rule.is_allowed = True
    for algo, (table, later_table) in expected.items():
        assert_replays_and_continues(lab.experiment.timelines[algo], table, later_table)


def test_format_2_preserves_keep_table_and_frozen_lake_rules(tmp_path):
    lake = tdtui.load("SF\nHG\n", {"tiles.F.like": "."})
    path = save_lab(Lab.from_world(lake), tmp_path / "a.tdtui")

    def convert_to_format_2(content):
        content["version"] = 2
        content["preferences"]["keep_table"] = True
        content["sources"][0]["overrides"]["tiles.H.like"] = "P"

    edit_saved_json(path, convert_to_format_2)
    lab = load_lab(path)
    assert lab.keeps_table_on_edit
    assert lab.world.rules.slip == lake.rules.slip
    assert lab.world.tiles["H"].reward == (-100,)


def test_format_3_lab_opens_and_continues():
    lab, expected = load_fixture(3)
    assert lab.keeps_table_on_edit
    assert list(lab.experiment.timelines) == list(expected)
    for algo, (table, later_table, error_sum) in expected.items():
        timeline = lab.experiment.timelines[algo]
        assert timeline.world.start_step == 150
        assert timeline.curve.measure_sums.sum() == error_sum
        assert_replays_and_continues(timeline, table, later_table)


def test_format_4_lab_opens_with_its_helpers_and_continues():
    lab, expected = load_fixture(4)
    oldest_entry = next(iter(lab.undo_stack))
    experiments = {"current": lab.experiment, "reset": oldest_entry.experiment}
    assert experiments.keys() == expected.keys()
    for name, experiment in experiments.items():
        assert not experiment.user_rule.is_allowed
        experiment.user_rule.is_allowed = True
        assert list(experiment.timelines) == list(expected[name])
        for algo, (table, later_table) in expected[name].items():
            assert_replays_and_continues(experiment.timelines[algo], table, later_table)


def test_format_5_lab_opens_with_its_initial_table_and_value_edits():
    lab, expected = load_fixture(5)
    assert list(lab.experiment.timelines) == list(expected)
    assert lab.timeline.undone_change_count == 1
    for algo, (table, redone_table, later_table) in expected.items():
        timeline = lab.experiment.timelines[algo]
        assert timeline.learner.q.tolist() == table
        timeline.redo_input()
        assert_replays_and_continues(timeline, redone_table, later_table)
