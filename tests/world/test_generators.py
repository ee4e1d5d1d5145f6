"""Random mazes and lakes, and `tdtui new`, which writes them."""

import pytest
from world_cases import compute_start_value

from tdtui import load
from tdtui.cli.main import main
from tdtui.world.generators import generate_lake, generate_maze
from tdtui.world.loader import load_text


@pytest.mark.parametrize("shape", [(2, 2), (2, 9), (7, 2), (3, 3), (6, 6), (9, 12)])
def test_generated_maps_are_solvable(shape):
    for seed in range(5):
        maze = load_text("\n".join(generate_maze(*shape, seed)))
        lake = load_text("\n".join(generate_lake(*shape, seed)))
        assert maze.shape == lake.shape == shape
        assert compute_start_value(maze) > -shape[0] * shape[1]
        assert "H" in lake.tiles
        assert compute_start_value(lake, gamma=1) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("options", [[], ["--from", "pits"], ["--maze", "5x8"], ["--lake", "4x6"]])
@pytest.mark.parametrize("name", ["new.toml", "new.txt"])
def test_new_writes_layout_and_never_overwrites(tmp_path, capsys, options, name):
    path = tmp_path / name
    assert main(["new", str(path), *options]) == 0
    assert "G" in load(path).tiles
    path.write_text("mine")
    assert main(["new", str(path), *options]) == 2
    assert "already exists" in capsys.readouterr().err
    assert path.read_text() == "mine"


def test_seed_determines_generated_map(tmp_path):
    for name, seed in (("a.txt", "1"), ("b.toml", "1"), ("c.txt", "2")):
        main(["new", str(tmp_path / name), "--maze", "9x9", "--seed", seed])
    first, same_seed, other_seed = (load(path).rows for path in sorted(tmp_path.iterdir()))
    assert first == same_seed != other_seed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--from", "windy"], "ends in .toml"),
        (["--maze", "big"], "rows by columns"),
        (["--lake", "1x9"], "at least 2 rows"),
        (["--maze", "513x512"], "262,144"),
        (["--seed", "3"], "goes with"),
    ],
)
def test_new_rejects_invalid_options_without_writing(tmp_path, capsys, arguments, message):
    assert main(["new", str(tmp_path / "new.txt"), *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
