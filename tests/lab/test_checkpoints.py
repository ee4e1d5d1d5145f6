"""Verifying loaded runs that replay differently, as softmax does with another processor's exp."""

from pathlib import Path
from typing import NamedTuple

import pytest
from lab_driver import LabDriver
from saved_labs import create_trained_lab, edit_saved_json, run_to_completion, save_lab

import tdtui
from tdtui.agent.types import Position
from tdtui.lab import archive, navigation, serialization
from tdtui.lab.state import Lab

SAVED_PATH = Path("pits.tdtui")
DIVERGENCE_MESSAGE = "replays differently"
MIN_LAST_INTERVAL_STEPS = 64
SOFTMAX_SETTINGS = {"algo": "expected-sarsa", "temperature": 1.0}


class RunState(NamedTuple):
    position: Position
    q: bytes
    return_sums: bytes


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def capture_run_state(timeline):
    return RunState(
        timeline.learner.position,
        timeline.learner.q.tobytes(),
        timeline.curve.return_sums.tobytes(),
    )


def set_temperature(temperature):
    """A slightly different temperature changes the last bits of each `exp` in a replay."""

    def edit_content(content):
        content["experiment"]["runs"][0]["settings"]["temperature"] = temperature

    edit_saved_json(SAVED_PATH, edit_content)


def save_softmax_lab():
    lab = create_trained_lab(30, **SOFTMAX_SETTINGS)
    save_lab(lab, SAVED_PATH)
    return capture_run_state(lab.timeline)


@pytest.fixture(params=["short_last_interval", "no_earlier_checkpoint"])
def stored_state(request):
    """Only a short replay is tried while opening. Otherwise the lab verifies in the background."""
    lab = Lab.from_world(tdtui.load("pits"), SOFTMAX_SETTINGS)
    while lab.timeline.steps <= serialization.SHORT_REPLAY_STEPS:
        run_to_completion(navigation.run_episodes(lab.timeline, 30))
    content = serialization.serialize_lab(lab)
    checkpoints = content["experiment"]["runs"][0]["checkpoints"]
    if request.param == "no_earlier_checkpoint":
        del checkpoints[:-1]
    else:
        # Checkpoints depend on timing, and an interval of only a few steps may not diverge.
        latest_step = lab.timeline.steps - MIN_LAST_INTERVAL_STEPS
        checkpoints[:-1] = [
            checkpoint
            for checkpoint in checkpoints
            if checkpoint["position"]["steps"] <= latest_step
        ]
    archive.write_archive(SAVED_PATH, content)
    set_temperature(1 + 1e-12)
    return capture_run_state(lab.timeline)


def test_divergent_lab_keeps_stored_state_and_rejects_every_replay(stored_state):
    with LabDriver(serialization.load_lab(SAVED_PATH)) as driver:
        assert DIVERGENCE_MESSAGE in driver.wait_for(DIVERGENCE_MESSAGE)
        assert capture_run_state(driver.timeline) == stored_state
        for keys in ("b", "B", "t", "u n 5 enter", "w r enter", "w c"):
            assert DIVERGENCE_MESSAGE in driver.press(keys), keys
            assert capture_run_state(driver.timeline) == stored_state
    assert [path.name for path in Path().iterdir()] == [SAVED_PATH.name]


def test_divergent_lab_steps_back_within_new_learning(stored_state):
    stored_position = stored_state.position
    with LabDriver(serialization.load_lab(SAVED_PATH)) as driver:
        driver.press("space")
        state_after_one_step = capture_run_state(driver.timeline)
        driver.press("space b")
        assert capture_run_state(driver.timeline) == state_after_one_step
        driver.press("n")
        assert "Recent updates" in driver.press("t")
        assert driver.timeline.update_log[0].step_number == stored_position.steps + 1
        driver.press("escape r u n")
        driver.type(stored_position.episodes)
        assert capture_run_state(driver.timeline) == stored_state
        assert DIVERGENCE_MESSAGE in driver.press("b")


def test_resaved_divergent_lab_replays_on_original_machine(stored_state):
    lab = serialization.load_lab(SAVED_PATH)
    run_to_completion(navigation.replay_last_update(lab.timeline))
    save_lab(lab, SAVED_PATH)
    set_temperature(1.0)
    timeline = serialization.load_lab(SAVED_PATH).timeline
    assert capture_run_state(timeline) == stored_state
    run_to_completion(timeline.seek(1))
    run_to_completion(timeline.seek(stored_state.position.steps))
    assert capture_run_state(timeline) == stored_state


def test_new_learning_stays_reachable_after_repeated_saves():
    stored_state = save_softmax_lab()
    set_temperature(1 + 1e-12)
    for _ in range(4):
        lab = serialization.load_lab(SAVED_PATH)
        for _ in range(50):  # enough checkpoints for some to be pruned
            run_to_completion(navigation.run_episodes(lab.timeline, 1))
            lab.timeline.add_checkpoint()
        save_lab(lab, SAVED_PATH)
    timeline = serialization.load_lab(SAVED_PATH).timeline
    run_to_completion(timeline.seek(stored_state.position.steps))
    assert capture_run_state(timeline) == stored_state
    with pytest.raises(tdtui.InputError, match=DIVERGENCE_MESSAGE):
        run_to_completion(navigation.rewind_step(timeline))


def test_seek_does_not_cross_divergent_interval_to_reach_matching_one():
    lab = Lab.from_world(tdtui.load("pits"))
    for alpha in (0.2, 0.3, 0.4):
        lab.change_settings({"alpha": alpha})
        run_to_completion(navigation.run_episodes(lab.timeline, 5))
        lab.timeline.add_checkpoint()
    content = serialization.serialize_lab(lab)
    content["experiment"]["runs"][0]["script"][0]["settings"]["alpha"] += 1e-12
    archive.write_archive(SAVED_PATH, content)
    timeline = serialization.load_lab(SAVED_PATH).timeline
    with pytest.raises(tdtui.InputError, match=DIVERGENCE_MESSAGE):
        run_to_completion(navigation.seek_episode(timeline, 2))
    assert capture_run_state(timeline) == capture_run_state(lab.timeline)
    run_to_completion(navigation.seek_episode(timeline, 13))
    run_to_completion(navigation.seek_episode(lab.timeline, 13))
    assert capture_run_state(timeline) == capture_run_state(lab.timeline)


def test_layout_edit_keeps_divergent_run_for_undo():
    stored_state = save_softmax_lab()
    set_temperature(1 + 1e-12)
    lab = serialization.load_lab(SAVED_PATH)
    lab.reload_world(tdtui.load("pits", {"slip": 0.1}))
    lab.restore_undo_entry(*lab.find_undo_entries())
    assert capture_run_state(lab.timeline) == stored_state
