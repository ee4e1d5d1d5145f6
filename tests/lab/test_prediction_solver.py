"""Prediction in a world whose exact values the lab solves in a worker."""

import gc
from unittest import mock

import numpy as np
import pytest
from lab_driver import LabDriver
from saved_labs import save_lab

import tdtui
from tdtui.analysis import learners
from tdtui.analysis.exact.objective import Objective
from tdtui.errors import InputError
from tdtui.lab import navigation, result_cache
from tdtui.lab.serialization import load_lab
from tdtui.lab.state import Lab

MAP = 'map = "S...\\n....\\n...G"\n'
CHANGING_MAP = MAP + '[[changes]]\nstep = 50\nmap = "S#..\\n....\\n...G"\n'


@pytest.fixture(autouse=True)
def defer_all_solving(monkeypatch):
    monkeypatch.setattr(learners, "MIN_DEFERRED_STATES", 0)
    monkeypatch.setattr(result_cache, "is_small_model", lambda state_count: False)
    monkeypatch.setattr(result_cache, "DEBOUNCE_SECONDS", 0)


def train_lab(path, episode_count, **settings):
    """Train without a controller, so that the run solves for itself."""
    lab = Lab.from_world(tdtui.load(path), settings)
    list(navigation.run_episodes(lab.timeline, episode_count))
    return lab


def train_eagerly(path, episode_count, **settings):
    with mock.patch.object(learners, "MIN_DEFERRED_STATES", np.inf):
        return train_lab(path, episode_count, **settings).timeline


def forbid_solving_in_process():
    return mock.patch.object(Objective, "_compute_solution", side_effect=AssertionError)


def assert_same_run(timeline, expected):
    assert timeline.learner.position == expected.learner.position
    assert np.array_equal(timeline.learner.q, expected.learner.q)
    assert np.isfinite(expected.curve.measure_sums).all()
    assert np.array_equal(timeline.curve.measure_sums, expected.curve.measure_sums)


@pytest.mark.parametrize("algo", ["td", "td-lambda", "mc-prediction"])
@pytest.mark.parametrize("policy", ["random", "optimal"])
@pytest.mark.parametrize(("text", "max_steps"), [(MAP, 3), (CHANGING_MAP, 100)])
def test_deferred_solving_changes_no_result(tmp_path, algo, policy, text, max_steps):
    path = tmp_path / "w.toml"
    path.write_text(text)
    settings = {"algo": algo, "policy": policy, "max_steps": max_steps}
    timeline = train_lab(path, 15, **settings).timeline
    assert_same_run(timeline, train_eagerly(path, 15, **settings))


def test_lab_steps_at_once_and_solves_only_in_worker(tmp_path):
    path = tmp_path / "w.toml"
    path.write_text(CHANGING_MAP)
    with forbid_solving_in_process(), LabDriver(path, algo="td") as driver:
        with (
            mock.patch.object(Objective, "store_solution"),
            mock.patch.object(type(driver.timeline), "load_solution"),
        ):
            driver.press("space space b")
            assert driver.timeline.steps == 1
            assert driver.timeline.deferred_objective
        driver.press("r")
    assert_same_run(driver.timeline, train_eagerly(path, driver.timeline.episodes, algo="td"))


def test_job_shows_solving_and_can_be_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(result_cache, "DEBOUNCE_SECONDS", 1000)
    path = tmp_path / "w.toml"
    path.write_text(MAP)
    with forbid_solving_in_process(), LabDriver(path, algo="td", policy="optimal") as driver:
        driver.send("r")
        driver.wait_for("solving exactly")
        assert "Stopped" in driver.press("escape")
        assert driver.timeline.steps == 0


def test_run_solves_for_itself_if_worker_fails(tmp_path):
    path = tmp_path / "w.toml"
    path.write_text(MAP)
    driver = LabDriver(path, algo="td")
    driver.controller.worker_pool.call = mock.AsyncMock(side_effect=InputError("killed"))
    with driver:
        driver.press("r")
    assert_same_run(driver.timeline, train_eagerly(path, driver.timeline.episodes, algo="td"))


def test_saved_lab_opens_without_solving_and_replays(tmp_path):
    path = tmp_path / "w.toml"
    path.write_text(MAP)
    save_lab(train_lab(path, 5, algo="td"), tmp_path / "w.lab")
    gc.collect()  # frees the world, and with it the cached solution
    with forbid_solving_in_process():
        lab = load_lab(tmp_path / "w.lab")
        assert lab.timeline.deferred_objective
        with LabDriver(lab) as driver:
            driver.press("B")
            assert not driver.timeline.verification.has_diverged
    assert_same_run(driver.timeline, train_eagerly(path, 4, algo="td"))
