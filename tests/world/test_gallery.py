"""The built-in worlds have their published values, and can be learned."""

import json

import pytest
from agent_cases import build_test_learner
from world_cases import compute_start_value, compute_values

from tdtui import Run, compare, load, solve
from tdtui.cli.main import main
from tdtui.world.loader import GALLERY


@pytest.mark.parametrize(
    ("name", "overrides", "expected", "digits"),
    [
        ("pits", {}, -6, 6),
        ("obstacles", {}, 2.527188, 6),
        ("cliff", {}, -13, 6),
        ("frozenlake", {}, 0.542026, 6),
        ("windy", {}, -15, 6),
        ("windy-king", {}, -7, 6),
        ("dyna-maze", {}, 0.95**13, 6),
        ("four-by-three", {}, 0.7053, 4),
        ("four-by-three", {"step_reward": 0, "agent.gamma": 0.9}, 0.4907, 4),
        ("noisy", {}, 0.362656, 6),
        ("four-rooms", {}, 0.95**19, 6),
        ("windy", {"wind_noise": 2 / 3}, -20.628258, 6),
        ("windy-king", {"wind_noise": 2 / 3}, -11.819808, 6),
    ],
)
def test_optimal_start_value_matches_reference(name, overrides, expected, digits):
    assert compute_start_value(load(name, overrides)) == pytest.approx(
        expected, abs=0.5 * 10**-digits
    )


def test_teleports_values_match_sutton_and_barto():
    assert compute_values(load("teleports"))[:5].round(1).tolist() == [22.0, 24.4, 22.0, 19.4, 17.5]


@pytest.mark.parametrize(
    ("name", "gamma", "expected"),
    [
        ("river-swim", 0.95, {"1": 2.80158, "2": 3.047333, "4": 4.143599, "6": 5.683893}),
        ("river-swim", 0.5, {"1": 0.01, "2": 0.005}),
        ("gambler", 1, {"1": 0.002066, "25": 0.16, "50": 0.4, "75": 0.64, "99": 0.964333}),
        ("maximization-bias", 1, {"A": 0, "B": -0.1}),
        ("inventory", 0.9, {"0": 17.53181, "1": 21.721254, "2": 25.444156, "3": 27.53181}),
    ],
)
def test_table_values_match_reference(name, gamma, expected):
    values = dict(zip(load(name).state_names, solve(name, gamma).v, strict=True))
    assert {state: values[state] for state in expected} == pytest.approx(expected, abs=5e-7)


PREDICTION_WORLDS = ("corners", "random-walk", "random-walk-19")


@pytest.mark.parametrize("name", PREDICTION_WORLDS)
def test_prediction_world_is_learned_with_its_settings(name):
    (result,) = compare(name, 20, algo=load(name).settings.algo)
    assert result.curve[-1] < result.curve[0] / 3


def test_gambler_converges_with_its_settings():
    run = Run("gambler")
    run.train()
    assert run.v[:99] == pytest.approx(solve("gambler").v[:99], abs=1e-4)


@pytest.mark.parametrize(
    "name", [name for name in GALLERY if name not in (*PREDICTION_WORLDS, "gambler")]
)
def test_control_world_is_learned_with_its_settings(name):
    """For at least 8 of 10 seeds, the greedy policy's value is within 20% of the optimum."""
    world = load(name)
    build_test_learner(world).compile()
    final_world = world.at_step(10**9)
    optimal_value = compute_start_value(final_world)
    success_count = 0
    for seed in range(10):
        run = Run(world, seed=seed)
        run.train()
        greedy_value = compute_start_value(final_world, policy=run.q.argmax(axis=-1).ravel())
        if greedy_value >= optimal_value - abs(optimal_value) / 5:
            success_count += 1
    assert success_count >= 8


def test_list_command_describes_gallery(capsys):
    assert main(["list", "--json"]) == 0
    entries = json.loads(capsys.readouterr().out)["layouts"][: len(GALLERY)]
    assert [entry["name"] for entry in entries] == list(GALLERY)
    assert all(50 < len(entry["description"]) <= 200 for entry in entries)
    assert not any(load(entry["path"]).notes for entry in entries)
    assert main(["list"]) == 0
    assert "frozenlake-8x8" in capsys.readouterr().out
