"""Text encodings of layout files and streams."""

import os
import threading
import tracemalloc

import pytest

import tdtui
from tdtui.errors import InputError
from tdtui.files import open_text
from tdtui.world.editor import LayoutEditor

ENCODINGS = [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]


@pytest.mark.parametrize(("mark", "codec"), ENCODINGS)
def test_editor_preserves_encoding_and_byte_order(tmp_path, mark, codec):
    path = tmp_path / "world.toml"
    text = mark + 'title = "Café"\r\nmap = "S..G"\r\n'
    path.write_bytes(text.encode(codec))
    editor = LayoutEditor(tdtui.load(path))
    editor.place_tile(0, 1, "P")
    editor.save(path)
    assert path.read_bytes() == text.replace("S..G", "SP.G").encode(codec)


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be", "utf-32", "latin-1"])
def test_load_rejects_unsupported_encoding(tmp_path, codec):
    path = tmp_path / "world.toml"
    path.write_bytes('title = "Café"\nmap = "S.G"\n'.encode(codec))
    with pytest.raises(InputError, match=r"line 1: .* Save it as UTF-8"):
        tdtui.load(path)


@pytest.mark.parametrize(("mark", "codec"), ENCODINGS)
def test_open_text_decodes_pipe_written_byte_by_byte(tmp_path, mark, codec):
    path = tmp_path / "pipe"
    os.mkfifo(path)

    def write_bytes():
        with path.open("wb", buffering=0) as pipe:
            for byte in f"{mark}α,😀\r\nlast".encode(codec):
                pipe.write(bytes([byte]))

    threading.Thread(target=write_bytes, daemon=True).start()
    with open_text(path) as stream:
        assert list(stream) == ["α,😀\n", "last"]


def test_open_text_uses_constant_memory(tmp_path):
    path = tmp_path / "large.csv"
    path.write_text(("α" * 199 + "\n") * 20_000, encoding="utf-16")
    tracemalloc.start()
    with open_text(path) as stream:
        line_count = sum(1 for _ in stream)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert line_count == 20_000
    assert peak_bytes < path.stat().st_size / 8
