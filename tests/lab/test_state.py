"""The relearning states and their transitions, as the package's docstring lists them."""

import pytest
from saved_labs import create_trained_lab, run_to_completion, save_lab

import tdtui
from tdtui.lab import navigation
from tdtui.lab.serialization import load_lab
from tdtui.lab.state import RelearnState


@pytest.fixture
def edited_lab():
    """A lab whose Q-learning run had 5 episodes and whose SARSA run had 3, just after an edit."""
    lab = create_trained_lab(3, algo="sarsa")
    lab.switch_algorithm("q-learning")
    run_to_completion(navigation.run_episodes(lab.timeline, 5))
    lab.reload_world(tdtui.load("pits", {"slip": 0.1}))
    return lab


def test_relearn_reaches_previous_episode_count(edited_lab):
    run_to_completion(edited_lab.relearn())
    assert edited_lab.relearn_state is RelearnState.UP_TO_DATE
    assert edited_lab.timeline.episodes == 5


def test_cancel_after_edit_restores_previous_experiment(edited_lab):
    edited_experiment = edited_lab.experiment
    assert edited_lab.relearn_state is RelearnState.AFTER_EDIT
    edited_lab.cancel_relearning()
    assert edited_lab.relearn_state is RelearnState.UP_TO_DATE
    assert edited_lab.timeline.episodes == 5
    [entry] = edited_lab.undo_stack
    assert entry.experiment is edited_experiment


def test_cancel_after_switch_switches_back_and_keeps_target(edited_lab):
    run_to_completion(edited_lab.relearn())
    edited_lab.switch_algorithm("sarsa")
    assert edited_lab.relearn_state is RelearnState.AFTER_SWITCH
    edited_lab.cancel_relearning()
    assert edited_lab.experiment.algo == "q-learning"
    assert edited_lab.experiment.timelines["sarsa"].relearn_target == 3


def test_cancel_after_load_drops_target(edited_lab, tmp_path):
    lab = load_lab(save_lab(edited_lab, tmp_path / "lab.tdtui"))
    assert lab.relearn_state is RelearnState.NO_ROLLBACK
    lab.cancel_relearning()
    assert lab.relearn_state is RelearnState.UP_TO_DATE
    assert lab.timeline.episodes == 0


def test_cancel_of_other_run_leaves_side_by_side_view(edited_lab):
    run_to_completion(edited_lab.relearn())
    edited_lab.preferences.side_by_side = True
    assert edited_lab.relearn_state is RelearnState.OTHER_RUN
    edited_lab.cancel_relearning()
    assert not edited_lab.preferences.side_by_side
