"""Resolving, reading and finding layout files."""

import os
import re
from dataclasses import replace

import pytest

from tdtui import InputError, load
from tdtui.world.builder import build_world
from tdtui.world.loader import MAX_FILE_BYTES, find_layout_files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_build_world_does_not_need_source_file(tmp_path, encoding):
    path = tmp_path / "Mine.TOML"
    path.write_bytes('title = "Café"\r\nmap = "S.G"\r\n'.encode(encoding))
    source = load(path, {"slip": 0.5}).source
    path.unlink()
    world = build_world(replace(source))
    assert (world.name, world.title, world.rows, world.rules.slip) == (
        "Mine",
        "Café",
        ("S.G",),
        0.5,
    )


def test_file_shadows_builtin_name_but_directory_does_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pits").write_text("SG")
    (tmp_path / "cliff").mkdir()
    assert (load("pits").shape, load("pits").source.is_builtin) == ((1, 2), False)
    assert (load("cliff").shape, load("cliff").source.is_builtin) == ((4, 12), True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("clif", "Did you mean 'cliff'?"),
        ("mine", "Did you mean 'mine.txt'?"),
        ("trian", "tdtui list"),
        ("x" * 5000, "no file"),
        ("a\0b", "no file"),
        (".", "is a directory"),
        ("pipe", "is a pipe"),
        ("picture.png", "not UTF-8"),
        ("huge.txt", "too large"),
        ("mine.txt", "mine.txt, line 1, column 2"),
    ],
    ids=range(10),
)
def test_load_reports_missing_or_unreadable_file(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    (tmp_path / "mine.txt").write_text("S?G")
    (tmp_path / "picture.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    (tmp_path / "huge.txt").write_bytes(b"S" * (MAX_FILE_BYTES + 1))
    with pytest.raises(InputError, match=re.escape(message)):
        load(name)


def test_find_layout_files_excludes_other_files(tmp_path):
    layouts = {"a.toml": "# mine\nmap = 'S'", "broken.txt": "S..X\n..G", "c.csv": "Map\ns,f\nh,g"}
    layouts["digits.txt"] = "2 0 0\n1 1 0\n3 0 0\n"
    other_files = {
        "pyproject.toml": "[project]\nname = 'map'",
        "requirements.txt": "####\nnumpy\nscipy\n",
        "returns.csv": "episode,return\n1,-5.5\n",
        "empty.txt": "",
        ".hidden.txt": "S.G",
    }
    for name, text in (layouts | other_files).items():
        (tmp_path / name).write_text(text)
    os.mkfifo(tmp_path / "pipe.txt")
    gallery_directory = load("pits").source.path.parent
    paths = find_layout_files(tmp_path, tmp_path / "missing", tmp_path, gallery_directory)
    assert [path.name for path in paths if path.parent == tmp_path] == list(layouts)
    assert gallery_directory / "pits.toml" not in paths
