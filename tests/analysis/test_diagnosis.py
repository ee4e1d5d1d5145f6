"""The diagnosis of a run that is stuck, and the effect of following its advice."""

import json

import pytest
from lab_driver import LabDriver

import tdtui
from tdtui.cli.main import main

CORRIDOR = """
map = "c.S.......G"
[tiles.c]
reward = 0.5
[tiles.G]
reward = 30
[agent]
alpha = 0.5
gamma = 0.95
episodes = 120
"""


@pytest.fixture
def layout_path(tmp_path):
    path = tmp_path / "corridor.toml"
    path.write_text(CORRIDOR)
    return path


@pytest.fixture
def train(capsys, layout_path):
    def run_training(*options):
        """Return the outcome of the greedy path, and the diagnosis."""
        assert main(["train", str(layout_path), *options, "--json"]) == 0
        result = json.loads(capsys.readouterr().out)
        return result["greedy"]["outcome"], result["stuck"]

    return run_training


def train_and_diagnose(capsys, *arguments):
    assert main(["train", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["stuck"] or ""


def test_sarsa_loop_at_high_alpha_gets_alpha_advice_that_reduces_loops(capsys):
    diagnoses = [
        train_and_diagnose(capsys, "cliff", "--algo", "sarsa", "--seed", seed) for seed in range(30)
    ]
    loop_diagnoses = [diagnosis for diagnosis in diagnoses if "loops" in diagnosis]
    assert loop_diagnoses
    assert all("α 0.5" in diagnosis and "go on" not in diagnosis for diagnosis in loop_diagnoses)
    cliff = tdtui.load("cliff")
    high, low = tdtui.compare(cliff, 300, algo="sarsa", alpha=[0.5, 0.1], episodes=3000)
    assert low.greedy.get("loop", 0) < high.greedy["loop"] / 4


def test_loop_of_unconverged_values_gets_advice_to_continue(capsys):
    assert "go on" in train_and_diagnose(capsys, "cliff", "--alpha", 0.05, "--episodes", 100)


def test_q0_advice_is_given_only_while_no_value_changes(capsys):
    assert "raise q0" not in train_and_diagnose(capsys, "frozenlake-8x8", "--episodes", 12)
    assert "raise q0" in train_and_diagnose(capsys, "frozenlake-8x8", "--episodes", 12, "--q0", 0)


@pytest.mark.parametrize("algo", ["q-learning", "sarsa"])
@pytest.mark.parametrize("slip", [0, 0.1])
def test_repeating_reward_gets_q0_advice_that_reaches_goal(train, algo, slip):
    options = f"--algo={algo}", f"--set=slip={slip}"
    outcome, diagnosis = train(*options)
    assert outcome == "loop"
    assert "collects a repeating reward" in diagnosis
    assert diagnosis.endswith("raise q0 to 30.")
    assert train(*options, "--q0=30") == ("goal", None)


def test_undiscounted_free_loop_gets_gamma_advice_that_reaches_goal(train):
    free_loop = "--set=tiles.c.reward=0"
    assert train(free_loop, "--gamma=1")[1].endswith("lower γ, and set q0 to 30.")
    assert train(free_loop, "--gamma=0.95", "--q0=30") == ("goal", None)


def test_optimal_repeating_reward_is_reported_as_optimal(train):
    outcome, diagnosis = train("--set=tiles.c.reward=5")
    assert outcome == "loop"
    assert "That is optimal" in diagnosis
    assert "raise" not in diagnosis


def test_world_without_goal_gets_no_diagnosis(capsys):
    assert main(["train", "teleports", "--episodes=20", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["stuck"] is None


def test_limit_below_best_path_gets_limit_advice_that_reaches_goal(train):
    no_reward = "--set=tiles.c.reward=-1"
    _, diagnosis = train(no_reward, "--max-steps=5")
    assert diagnosis.endswith("raise it, since the best path takes 8 moves.")
    assert train(no_reward, "--max-steps=50") == ("goal", None)


def test_pessimistic_q0_gets_q0_advice_that_reaches_goal(train):
    no_reward = "--set=tiles.c.reward=-1"
    assert train(no_reward, "--q0=-100")[1].endswith("raise ε, or q0.")
    assert train(no_reward, "--q0=0") == ("goal", None)


def test_lab_shows_repeating_reward_diagnosis(layout_path):
    with LabDriver(layout_path) as lab:
        lab.press("r")
        screen = " ".join(lab.wait_for("repeating reward").split())
        assert "but a goal pays more: raise q0 to 30." in screen
