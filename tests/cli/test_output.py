"""Commands write text in the encoding of their streams."""

import io
import json
import os
import subprocess
import sys

import pytest
from commands import TDTUI
from lab_terminal import open_lab_terminal

from tdtui.cli.main import COMMANDS, main
from tdtui.render.palette import get_stdout_palette

LAYOUT_NAME = "café倉.toml"
COMPARE = f"compare {LAYOUT_NAME} pits --seeds 2 --episodes 3"


@pytest.fixture(autouse=True)
def layout_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / LAYOUT_NAME
    path.write_text('title = "Café 倉庫"\nmap = "S.G"\n', encoding="utf-8")
    return path


@pytest.fixture
def run_encoded(monkeypatch):
    def run_command(command, encoding, locale_encoding="UTF-8"):
        """Return the exit status, and the bytes of standard output and standard error."""
        streams = [io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2)]
        get_stdout_palette.cache_clear()  # it is cached for the process's standard output
        with monkeypatch.context() as patch:
            patch.setattr("locale.getencoding", lambda: locale_encoding)
            patch.setattr(sys, "stdout", streams[0])
            patch.setattr(sys, "stderr", streams[1])
            try:
                status = main(command.split())
            except SystemExit as error:  # from --help
                status = error.code
        return status, *(stream.buffer.getvalue() for stream in streams)

    yield run_command
    get_stdout_palette.cache_clear()


def test_solve_succeeds_with_pythonioencoding_latin_1():
    environment = os.environ | {"PYTHONIOENCODING": "latin-1", "LC_ALL": "C.UTF-8"}
    process = subprocess.run([TDTUI, "solve", LAYOUT_NAME], env=environment, capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
    assert "café??" in process.stdout.decode("latin-1")


@pytest.mark.parametrize("encoding", ["ascii", "latin-1", "cp1252", "utf-16"])
def test_every_command_succeeds_in_stream_encoding(run_encoded, encoding):
    assert run_encoded("train pits --episodes 3 --trace trace.csv", encoding)[0] == 0
    for command in [
        *(f"{name} --help" for name in ["", *COMMANDS]),
        *(f"{name} {LAYOUT_NAME}" for name in ("solve", "check", "train")),
        COMPARE,
        "book 3.5",
        "list",
        "audit trace.csv",
    ]:
        status, stdout, stderr = run_encoded(command, encoding)
        assert status == 0, (command, stderr.decode(encoding))
        assert stdout.decode(encoding).strip(), command


@pytest.mark.parametrize(
    ("encoding", "expected_name"),
    [("ascii", "cafe??"), ("latin-1", "café??"), ("cp1252", "café??"), ("utf-16", "café倉")],
)
def test_labels_keep_encodable_characters_on_both_streams(run_encoded, encoding, expected_name):
    assert expected_name in run_encoded(COMPARE, encoding)[1].decode(encoding)
    status, _, stderr = run_encoded(f"solve no-{LAYOUT_NAME}", encoding)
    assert status == 2
    assert expected_name in stderr.decode(encoding)


@pytest.mark.parametrize("encoding", ["ascii", "latin-1", "utf-16"])
def test_json_and_csv_keep_labels_whole(run_encoded, encoding):
    json_text = run_encoded(f"{COMPARE} --json", encoding)[1].decode(encoding)
    assert json.loads(json_text)["results"][0]["layout"] == LAYOUT_NAME
    status, csv_bytes, _ = run_encoded(f"{COMPARE} --csv -", encoding)
    assert status == 0
    assert csv_bytes.startswith(b"algo,")
    assert LAYOUT_NAME in csv_bytes.decode("utf-8")


def test_csv_escapes_undecodable_file_name(run_encoded, layout_path):
    path = layout_path.rename(os.fsdecode(b"caf\xe9.toml"))
    status, csv_bytes, _ = run_encoded(f"compare {path} pits --seeds 1 --csv -", "utf-8")
    assert status == 0
    assert rb"caf\udce9.toml" in csv_bytes


def test_ascii_option_and_c_locale_write_only_ascii(run_encoded):
    assert run_encoded(f"solve {LAYOUT_NAME} --ascii", "latin-1")[1].isascii()
    assert run_encoded(f"solve {LAYOUT_NAME}", "utf-8", "ANSI_X3.4-1968")[1].isascii()


def test_lab_draws_ascii_on_latin_1_stream(layout_path):
    with open_lab_terminal(str(layout_path), env={"PYTHONIOENCODING": "latin-1"}) as terminal:
        terminal.wait_for("Cafe ????")
        assert terminal.text.isascii()
