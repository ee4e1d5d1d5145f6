"""Importing Gymnasium environments from their transition tables."""

import json
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

import tdtui
from tdtui.cli.main import main


def test_optimal_policy_earns_its_value_in_taxi():
    env = gymnasium.make("Taxi-v4")
    world = tdtui.load(env)
    solution = tdtui.solve(env)
    assert (solution.q.shape, world.settings.max_steps, len(world.model.starts)) == (
        (500, 6),
        200,
        300,
    )
    for seed in range(30):
        state, _ = env.reset(seed=seed)
        episode_return = 0
        terminated = False
        expected_return = solution.v[state]
        while not terminated:
            state, reward, terminated, _, _ = env.step(solution.q[state].argmax())
            episode_return += reward
        assert episode_return == pytest.approx(expected_return)


def test_imported_frozen_lake_equals_builtin_with_reversed_actions():
    imported = tdtui.solve("gym:FrozenLake-v1", gamma=0.99)
    builtin = tdtui.solve("frozenlake")
    assert np.allclose(imported.q[:, ::-1], builtin.q.reshape(16, 4), equal_nan=True)


def run_json_command(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_commands_accept_gym_id_and_keywords(capsys, tmp_path):
    lake = "gym:FrozenLake-v1", "--set", "is_slippery=False"
    assert run_json_command(capsys, "solve", *lake, "--gamma", "0.5")["start_value"] == 0.5**5
    assert run_json_command(capsys, "solve", lake[0])["goal_chance"] == pytest.approx(
        0.7442, abs=5e-5
    )
    table_path = tmp_path / "q.csv"
    result = run_json_command(
        capsys, "train", "gym:CliffWalking-v1", "--alpha", "0.5", "--table", str(table_path)
    )
    assert (result["greedy"]["moves"], np.shape(result["q"])) == (13, (48, 4))
    assert table_path.read_text().startswith("state,0,1,2,3\n")
    for command in (["train"], ["solve"], ["compare", "--seeds", "2"]):
        assert main([*command, *lake]) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "gym:CartPole-v1"], "no table of its outcomes"),
        (["solve", "gym:Taxxi-v4"], "cannot make gym:Taxxi-v4"),
    ],
)
def test_commands_reject_env_without_table(capsys, arguments, message):
    assert main(arguments) == 2
    assert message in capsys.readouterr().err


def test_load_rejects_reward_wrapper():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("Taxi-v4"), abs)
    with pytest.raises(tdtui.InputError, match="TransformReward changes"):
        tdtui.load(env)


def test_load_reads_and_validates_custom_table():
    def create_env(*outcomes):
        table = {0: {0: list(outcomes)}, 1: {0: [(1.0, 1, 0, True)]}}
        return SimpleNamespace(P=table, reset=lambda seed: (0, {}))

    assert tdtui.solve(
        create_env((0.5, 0, -1, False), (0.5, 1, 3, True))
    ).start_value == pytest.approx(2)
    for invalid_env in (
        create_env((0.5, 1, 0, True)),
        create_env((1.0, 2, 0, True)),
        create_env((1.0, 1, 0)),
    ):
        with pytest.raises(tdtui.InputError, match=r"must list \(probability"):
            tdtui.load(invalid_env)
