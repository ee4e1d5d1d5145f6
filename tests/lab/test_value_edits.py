"""Values that are set by hand, and initial tables, as parts of a lab's runs."""

import random

import numpy as np
import pytest
from saved_labs import edit_saved_json, run_to_completion, save_lab

import tdtui
from tdtui.agent.rules import RULES
from tdtui.analysis.table_reader import load_initial_table
from tdtui.cli.main import main
from tdtui.lab import export, navigation
from tdtui.lab.script import ValueEdit
from tdtui.lab.serialization import load_lab
from tdtui.lab.state import Lab

EDIT = ValueEdit(15, (1.0, 2.0, 3.0, 4.0))


def create_lab(table=None, **settings):
    world = tdtui.load("pits")
    initial_table = None
    if table is not None:
        initial_table = load_initial_table(table, world, [RULES["sarsa"]])
    return Lab.from_world(world, settings, initial_table)


def get_row(lab, state=EDIT.state):
    return tuple(lab.timeline.learner.q[state].tolist())


@pytest.mark.parametrize("algo", RULES)
def test_edits_and_steps_are_undone_saved_and_replayed_in_order(algo, tmp_path):
    generator = random.Random(algo)
    lab = create_lab(algo=algo)
    tables = [lab.timeline.learner.q.copy()]
    for is_edit in (True, True, False, False, True, False, True, True, False, True):
        if is_edit:
            values = tuple(generator.uniform(-9, 9) for _ in get_row(lab))
            assert lab.set_state_values(ValueEdit(generator.choice([0, 15, 20]), values))
        else:
            lab.timeline.step()
        tables.append(lab.timeline.learner.q.copy())

    for expected in reversed(tables[:-1]):
        timeline = lab.timeline
        has_input = timeline.find_undoable_input()
        run_to_completion(timeline.undo_input() if has_input else navigation.rewind_step(timeline))
        lab = load_lab(save_lab(lab, tmp_path / "lab.tdtui"))
        run_to_completion(navigation.fill_update_log(lab.timeline))
        assert np.array_equal(lab.timeline.learner.q, expected)

    for _ in range(4):
        lab.timeline.step()
    assert np.array_equal(lab.timeline.learner.q, tables[-1])


def test_unchanged_values_are_no_event():
    lab = create_lab()
    assert not lab.set_state_values(ValueEdit(15, (0.0,) * 4))
    assert lab.is_pristine


def test_only_unstarted_runs_of_same_table_receive_entered_values():
    lab = create_lab(algo="expected-sarsa")
    lab.timeline.step()
    lab.switch_algorithm("q-learning")
    lab.set_state_values(EDIT)
    rows = {}
    for algo in ("sarsa", "double-q", "td", "expected-sarsa"):
        lab.switch_algorithm("q-learning")
        lab.switch_algorithm(algo)
        rows[algo] = get_row(lab)
    assert rows == {
        "sarsa": EDIT.values,
        "double-q": EDIT.values,
        "td": (0,),
        "expected-sarsa": (0, 0, 0, 0),
    }


def test_started_run_does_not_overwrite_newer_edit():
    lab = create_lab()
    lab.set_state_values(EDIT)
    lab.timeline.step()
    lab.switch_algorithm("sarsa")
    lab.set_state_values(ValueEdit(15, (9.0,) * 4))
    lab.switch_algorithm("q-learning")
    lab.switch_algorithm("sarsa")
    assert get_row(lab) == (9, 9, 9, 9)


def test_starting_values_survive_new_seed_and_relearning_but_not_reset():
    lab = create_lab()
    lab.set_state_values(EDIT)
    lab.timeline.step()
    lab.set_state_values(ValueEdit(0, (5.0,) * 4))
    lab.reload_world(tdtui.load("pits", {"slip": 0.1}))
    assert lab.timeline.entered_values == {15: EDIT}
    assert len(lab.undo_stack) == 1
    lab.change_settings({"seed": 3})
    assert get_row(lab) == EDIT.values
    lab.reset_runs()
    assert get_row(lab) == (0, 0, 0, 0)


def test_initial_table_survives_reset_switch_relearning_and_saving(tmp_path):
    table_path = tmp_path / "table.npy"
    np.save(table_path, np.full((5, 5, 4), 2.5))
    lab = create_lab(table_path)
    table_path.unlink()
    lab.timeline.step()
    lab.change_settings({"alpha": 0.5})
    lab = load_lab(save_lab(lab, tmp_path / "lab.tdtui"))
    lab.reset_runs()
    assert get_row(lab, 20) == (2.5,) * 4
    lab.switch_algorithm("td")
    assert get_row(lab, 20) == (0,)
    lab.switch_algorithm("sarsa")
    lab.reload_world(tdtui.load("pits", {"slip": 0.1}))
    assert get_row(lab, 20) == (2.5,) * 4
    lab.reload_world(tdtui.load("S.G"))
    assert not lab.timeline.learner.q.any()


def test_train_command_reproduces_run_from_initial_table(tmp_path):
    table_path = tmp_path / "table.npy"
    np.save(table_path, np.random.default_rng(0).normal(size=(5, 5, 4)))
    lab = create_lab(table_path)
    run_to_completion(navigation.run_episodes(lab.timeline, 2))
    _, *arguments = export.build_train_command(lab.timeline)
    assert main([*arguments, "--no-exact", f"--table={tmp_path / 'command.csv'}"]) == 0
    export.write_table(lab.timeline, tmp_path / "lab.csv")
    assert (tmp_path / "command.csv").read_text() == (tmp_path / "lab.csv").read_text()

    np.save(table_path, np.zeros((5, 5, 4)))
    with pytest.raises(tdtui.InputError, match="initial table has changed"):
        export.build_train_command(lab.timeline)
    lab.set_state_values(EDIT)
    with pytest.raises(tdtui.InputError, match="values set by hand"):
        export.build_train_command(lab.timeline)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"state": 25}, "from 0 to 24"),
        ({"row": [1]}, "4 entries"),
        ({"row": [1e999] * 4}, "finite"),
    ],
)
def test_damaged_value_edit_is_rejected(tmp_path, changes, expected):
    lab = create_lab()
    lab.set_state_values(EDIT)
    path = save_lab(lab, tmp_path / "lab.tdtui")
    edit_saved_json(
        path,
        lambda content: content["experiment"]["runs"][0]["script"][0]["values"].update(changes),
    )
    with pytest.raises(tdtui.InputError, match=rf"script\[0\]\.values.*{expected}"):
        load_lab(path)
