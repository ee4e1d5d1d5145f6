"""The Makefile's virtual environment, and the commands that install missing extras."""

import shlex
import shutil
import sys
from pathlib import Path

import pytest
from commands import run_process

from tdtui.cli.main import main

PROJECT_DIRECTORY = Path(__file__).parent.parent


@pytest.fixture
def checkout(tmp_path):
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(PROJECT_DIRECTORY / name, tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("startup_code", "expected_message"),
    [
        ("sys.version_info = (3, 9, 0)", "needs Python 3.11 or newer"),
        ("sys.modules['ensurepip'] = None", "has no ensurepip module"),
    ],
)
def test_make_run_names_unsuitable_python(checkout, startup_code, expected_message):
    (checkout / "sitecustomize.py").write_text(f"import sys\n{startup_code}\n")
    process = run_process(
        ["make", "run", f"PYTHON={sys.executable}"], cwd=checkout, PYTHONPATH=checkout
    )
    assert process.returncode != 0
    assert expected_message in process.stderr
    assert not (checkout / ".venv").exists()


def test_make_repairs_environment_left_without_pip(checkout):
    assert (
        run_process([sys.executable, "-m", "venv", "--without-pip", checkout / ".venv"]).returncode
        == 0
    )
    process = run_process(["make", ".venv/bin/python", f"PYTHON={sys.executable}"], cwd=checkout)
    assert process.returncode == 0, process.stderr
    assert run_process([checkout / ".venv/bin/python", "-c", "import pip"]).returncode == 0


@pytest.mark.parametrize(
    ("installer", "expected_command"),
    [
        ("pipx", ["pipx", "inject", "tdtui-lab"]),
        ("pip", ["/my tools/python", "-m", "pip", "install"]),
        ("uv", ["uv", "pip", "install", "--python", "/my tools/python"]),
    ],
)
def test_missing_extra_prints_command_for_installer(
    capsys, monkeypatch, tmp_path, installer, expected_command
):
    environment = tmp_path / "tdtui-lab"
    environment.mkdir()
    if installer == "pipx":
        (environment / "pipx_metadata.json").touch()
    if installer == "pip":
        (environment / "pip.py").touch()
        monkeypatch.syspath_prepend(environment)
    else:
        monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.setattr(sys, "prefix", str(environment))
    monkeypatch.setattr(sys, "executable", "/my tools/python")

    assert main(["solve", "pits", "--figure", str(tmp_path / "values.svg")]) == 2
    command = capsys.readouterr().err.partition("Install it with: ")[2]
    assert shlex.split(command) == [*expected_command, "matplotlib"]
