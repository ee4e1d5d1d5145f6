"""Starting from a table in a file or an array."""

import re
from dataclasses import replace

import numpy as np
import pytest

import tdtui
from tdtui.analysis.table_reader import describe_missing_states
from tdtui.cli.main import main
from tdtui.mdp import MDP
from tdtui.world.model import Environment

HEADER = "row,column,up,right,down,left\n"


def export_table(path, layout, *options):
    assert main(["train", layout, "--episodes=3", "--no-exact", f"--table={path}", *options]) == 0
    return path


@pytest.mark.parametrize("suffix", [".csv", ".npy"])
@pytest.mark.parametrize(("layout", "algo"), [("key-and-door", "sarsa"), ("pits", "td")])
def test_exported_table_loads_bit_for_bit(tmp_path, suffix, layout, algo):
    path = export_table(tmp_path / f"table{suffix}", layout, f"--algo={algo}")
    trained = tdtui.Run(layout, algo=algo)
    trained.train(3)
    loaded = tdtui.Run(layout, algo=algo, initial_table=path)
    attribute = "v" if algo == "td" else "q"
    assert getattr(trained, attribute).any()
    assert np.array_equal(getattr(loaded, attribute), getattr(trained, attribute))


@pytest.mark.parametrize("suffix", [".csv", ".npy"])
def test_table_loads_after_walls_are_moved(tmp_path, suffix):
    (tmp_path / "old.txt").write_text("S#.\n..G\n")
    path = export_table(tmp_path / f"table{suffix}", str(tmp_path / "old.txt"))
    old = tdtui.Run("S#.\n..G\n", initial_table=path)
    new = tdtui.Run("S..\n#.G\n", initial_table=path, q0=7)
    assert np.array_equal(new.q[0, 0], old.q[0, 0])
    assert (new.q[0, 1] == 7).all()
    assert (new.q[1, 0] == 7).all()
    assert "cell (0,1), so q0" in describe_missing_states(new.settings.initial_table, new.world)


def test_csv_columns_are_matched_by_name(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("Left;Down;Right;Up;Column;Row\n4;3;2,5;1;1;0\n")
    assert tdtui.Run("pits", initial_table=path).q[0, 1].tolist() == [1, 2.5, 3, 4]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADER + "2,3,0,nan,0,0\n", "line 2: Q of cell (2,3) for right is 'nan', which is not a"),
        (HEADER + "2,3,0,0,,0\n", "line 2: Q of cell (2,3) for down is ''"),
        (HEADER + "0,5,0,0,0,0\n", "line 2: cell (0,5) is outside pits, whose size is 5×5"),
        (HEADER + "-1,0,0,0,0,0\n", "cell (-1,0) is outside"),
        (HEADER + "0.5,0,0,0,0,0\n", "row is '0.5', which is not a whole number"),
        (HEADER + "0,0,0,0,0,0\n" * 2, "line 3: cell (0,0) is already on line 2"),
        (HEADER, "no values below the header"),
        ("row,column,v\n0,0,1\n", "the header lacks up, right, down, left"),
        ("layer," + HEADER, "the column 'layer' is not one of row, column, up"),
    ],
)
def test_invalid_csv_is_rejected_with_its_location(tmp_path, text, expected):
    path = tmp_path / "table.csv"
    path.write_text(text)
    with pytest.raises(tdtui.InputError, match=re.escape(expected)):
        tdtui.Run("pits", initial_table=path)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_non_finite_array_entry_is_named(value):
    table = np.zeros((5, 5, 4))
    table[2, 3, 1] = value
    with pytest.raises(tdtui.InputError, match=rf"Q of cell \(2,3\) for right is {value}"):
        tdtui.Run("pits", initial_table=table)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (np.zeros((4, 5, 4)), "4×5×4, so cell (4,0) is missing"),
        (np.zeros((5, 6, 4)), "cell (0,5) is outside the world"),
        (np.zeros((5, 5)), "shape 5×5×4, by row, column, action"),
        (np.full((5, 5, 4), np.nan), "every value is nan"),
        ([[1], [1, 2]], "rows differ in length"),
        ({0: 1}, "must hold real numbers"),
        ("missing.npy", "cannot read the initial table missing.npy"),
    ],
)
def test_invalid_array_is_rejected(table, expected):
    with pytest.raises(tdtui.InputError, match=re.escape(expected)):
        tdtui.Run("pits", initial_table=table)


def test_empty_truncated_and_pickled_npy_files_are_rejected(tmp_path):
    path = tmp_path / "table.npy"
    np.save(path, np.zeros((5, 5, 4)))
    truncated_data = path.read_bytes()[:-8]
    np.save(path, np.full((5, 5, 4), None))
    for data in (b"", truncated_data, path.read_bytes()):
        path.write_bytes(data)
        with pytest.raises(tdtui.InputError, match=r"not a complete \.npy file"):
            tdtui.Run("pits", initial_table=path)


def test_compare_starts_every_seed_from_initial_table():
    table = tdtui.solve("pits").q
    results = tdtui.compare("pits", 16, initial_table=table, epsilon=0, episodes=1, exact=False)
    assert [result.mean_return for result in results] == [-6, -6]
    with pytest.raises(tdtui.InputError, match="cannot serve both sarsa"):
        tdtui.compare("pits", 2, initial_table=table, algo=["sarsa", "td"])


def test_train_refuses_to_overwrite_initial_table(tmp_path, capsys):
    path = export_table(tmp_path / "table.csv", "pits")
    assert main(["train", "pits", f"--initial-table={path}", f"--returns={path}"]) == 2
    assert "the initial table" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("algo", "expected"), [("q-learning", -2.175), ("sarsa", -3.3), ("expected-sarsa", -2.225625)]
)
def test_step_with_next_action_matches_hand_calculation(algo, expected):
    table = np.zeros((5, 5, 4))
    table[0, 0, 1] = -2
    table[0, 1] = -3, -1.5, -4, -2
    run = tdtui.Run("obstacles", algo=algo, alpha=0.5, gamma=0.9, initial_table=table)
    with pytest.raises(tdtui.InputError, match="next_action must be one of up"):
        run.step("up", next_action="north")
    assert run.step("right", next_action="down").new == pytest.approx(expected)
    assert run.step().action == 2
    assert table[0, 0, 1] == -2


def test_unavailable_action_takes_no_initial_value_and_cannot_be_next_action():
    outcomes = [[[(1.0, 1, 0.0, False)]] * 2, [[(1.0, 1, 0.0, True)]] * 2]
    mdp = MDP.from_table(outcomes, {0: 1.0}, ["a", "b"])
    mdp = replace(mdp, available=np.array([[True, True], [True, False]]))
    world = Environment("chain", mdp, tdtui.Settings(algo="sarsa", alpha=1.0))
    for placeholder in (-np.inf, np.nan, 9):
        run = tdtui.Run(world, initial_table=[[1, 2], [3, placeholder]])
        with pytest.raises(tdtui.InputError, match="one of a in the next state, not 'b'"):
            run.step("a", next_action="b")
        assert run.q.tolist() == [[1, 2], [3, -np.inf]]
        assert run.step("a", next_action="a").new == 3
