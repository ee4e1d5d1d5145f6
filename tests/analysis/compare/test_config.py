"""The defaults and the limits of a comparison."""

import os

import pytest
from exact_cases import build_world

import tdtui
from tdtui.analysis.compare.config import resolve_thread_count


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"seeds": 0}, "seeds must be"),
        ({"seeds": 2.5}, "seeds must be"),
        ({"threads": 0}, "threads must be"),
        ({"seed": 2**63 - 1}, "100 seeds from seed .* exceed the maximum seed"),
        ({"measure": "rms"}, "no measure 'rms'"),
        ({"measure": "return", "algo": "value-iteration"}, "has no return"),
        ({"measure": "largest-change"}, "has no largest-change"),
        ({"steps": 0}, "steps must be"),
        ({"algo": "value-iteration", "sweeps": 0}, "sweeps must be at least 1"),
    ],
)
def test_compare_rejects_invalid_arguments(arguments, expected_message):
    with pytest.raises(tdtui.InputError, match=expected_message):
        tdtui.compare("pits", **arguments)


def test_large_world_lowers_variant_limit():
    world = build_world(" ".join(["S" + "." * 99] + ["." * 100] * 99))
    with pytest.raises(tdtui.InputError, match="up to 838 variants"):
        tdtui.compare(world, episodes=range(1, 501))


def test_thread_count_prefers_argument_then_environment_then_affinity(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1, 4, 6}, raising=False)
    monkeypatch.delenv("TDTUI_THREADS", raising=False)
    assert resolve_thread_count(None) == 3
    monkeypatch.setenv("TDTUI_THREADS", "5")
    assert resolve_thread_count(None) == 5
    assert resolve_thread_count(2) == 2
    monkeypatch.setenv("TDTUI_THREADS", "many")
    with pytest.raises(tdtui.InputError, match="TDTUI_THREADS"):
        resolve_thread_count(None)


def test_default_metric_is_steps_if_only_goal_has_reward():
    world = tdtui.load("dyna-maze")
    (result,) = tdtui.compare(world, seeds=1, algo="dyna-q", episodes=8)
    run = tdtui.Run(world, algo="dyna-q")
    run.train(8)
    assert result.curve_of == "steps"
    assert result.curve.tolist() == run.lengths.tolist()
    assert result.mean_steps == run.lengths.mean()
