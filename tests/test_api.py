"""The Python interface, as scripts use it."""

import subprocess
import sys

import pytest

import tdtui

PITS = tdtui.load("pits")


def test_short_run_imports_neither_textual_nor_numba():
    script = (
        "import sys, tdtui; run = tdtui.Run(tdtui.load('cliff')); run.step(); run.train(20);"
        "print(run.episodes, *sorted({'textual', 'numba'} & set(sys.modules)))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout == "20\n", process.stderr


def test_run_keywords_override_layout_and_defaults():
    cliff = tdtui.load("cliff")
    assert [run.settings.alpha for run in (tdtui.Run(PITS), tdtui.Run(cliff))] == [0.1, 0.5]
    assert tdtui.Run(cliff, alpha=0.3).settings.alpha == 0.3


def test_train_continues_from_previous_call():
    run, fractions = tdtui.Run(PITS, episodes=7), []
    run.train(progress=fractions.append)
    run.train(0)
    run.train(5)
    assert (run.episodes, len(run.returns), run.q.shape) == (12, 12, (5, 5, 4))
    assert run.steps == run.lengths.sum() == run.visits.sum()
    assert fractions[0] == 0 and fractions == sorted(fractions)


@pytest.mark.parametrize(
    ("invalid_settings", "message"),
    [
        ({"alpha": 1.5}, "alpha must be a number from 0 to 1"),
        ({"gamma": float("nan")}, "gamma must be"),
        ({"q0": float("inf")}, "q0 must be"),
        ({"epsilon": "0.1"}, "epsilon must be"),
        ({"epsilon": True}, "epsilon must be"),
        ({"temperature": 0}, "temperature must be"),
        ({"n": 2.5}, "n must be a whole number"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"seed": -1}, "seed must be"),
        ({"seed": 10**400}, "seed must be"),
        ({"algo": "sarssa"}, "Did you mean 'sarsa'"),
        ({"alhpa": 0.1}, "Did you mean 'alpha'"),
    ],
)
def test_run_rejects_invalid_setting(invalid_settings, message):
    with pytest.raises(tdtui.InputError, match=message):
        tdtui.Run(PITS, **invalid_settings)


@pytest.mark.parametrize("episodes", [-1, 2.5, "10"])
def test_train_rejects_invalid_episode_count(episodes):
    with pytest.raises(tdtui.InputError, match="episodes"):
        tdtui.Run(PITS).train(episodes)


def test_change_applies_mid_run_and_rejected_change_has_no_effect():
    run = tdtui.Run(PITS)
    run.train(3)
    run.change(alpha=0.7)
    for key, value in {"algo": "sarsa", "seed": 1, "q0": 1}.items():
        with pytest.raises(tdtui.InputError, match=f"{key} cannot change"):
            run.change(alpha=0.2, **{key: value})
    assert (run.step().main_backup.alpha, run.episodes) == (0.7, 3)


def test_change_of_window_or_step_limit_applies_immediately():
    run = tdtui.Run(tdtui.load("teleports"), algo="n-step-sarsa", n=10)
    assert not any(run.step().backups for _ in range(6))
    run.change(n=2)
    assert len(run.step().backups) == 6
    run.change(max_steps=3)
    assert run.step().truncated


def test_api_accepts_map_text_and_action_names():
    assert tdtui.load(["S.", ".G"]).rows == tdtui.load("S.\n.G").rows == ("S.", ".G")
    assert tdtui.solve("S..G").v[0, :3].tolist() == [-3, -2, -1]
    run = tdtui.Run("pits")
    assert (run.step("up").next_state, run.step(1).next_state) == (15, 16)
    assert "Q-learning on pits: 0 episodes, 2 steps" in repr(run)
    assert "SPPPG" in str(run.world)
    for invalid_call in (
        lambda: tdtui.Run(3),
        lambda: run.step("north"),
        lambda: tdtui.load([1, 2]),
    ):
        with pytest.raises(tdtui.InputError):
            invalid_call()
