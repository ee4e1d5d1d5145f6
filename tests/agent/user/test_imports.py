"""The modules that a rule imports from its directory, through Python and the commands."""

import gc
import json
import os
import pickle
import sys
from pathlib import Path

import commands
import pytest

import tdtui

UPDATE = """
def update(q, state, action, reward, next_state, terminated, gamma):
    {statement}
    target = reward if terminated else reward + gamma * max(q[next_state])
    q[state, action] += {step_size} * (target - q[state, action])
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_rule(directory, helpers, header="import helpers", step_size="helpers.ALPHA", body="pass"):
    rule_text = header + UPDATE.format(statement=body, step_size=step_size)
    for relative_path, text in {"rule.py": rule_text, **helpers}.items():
        path = Path(directory, relative_path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return f"{directory}/rule.py"


def train_table(**settings):
    run = tdtui.Run("pits", **settings)
    run.train(3)
    return run.q.tolist()


IMPORT_STYLES = {
    "module": ({"helpers.py": "ALPHA = {}"}, "import helpers", "helpers.ALPHA"),
    "function_body": ({"helpers.py": "ALPHA = {}"}, "", "ALPHA", "from helpers import ALPHA"),
    "transitive": (
        {"helpers.py": "from rates import *", "rates.py": "ALPHA = {}"},
        "import helpers",
        "helpers.ALPHA",
    ),
    "circular": (
        {"helpers.py": "import rates\nALPHA = rates.ALPHA", "rates.py": "import helpers\nALPHA={}"},
        "import helpers",
        "helpers.ALPHA",
    ),
    "package": (
        {"pkg/__init__.py": "", "pkg/sub.py": "from . import rates", "pkg/rates.py": "ALPHA = {}"},
        "from pkg.sub import rates",
        "rates.ALPHA",
    ),
    "namespace_package": ({"pkg/a/b.py": "ALPHA = {}"}, "import pkg.a.b", "pkg.a.b.ALPHA"),
    "package_star": (
        {"pkg/__init__.py": "__all__ = ['rates']", "pkg/rates.py": "ALPHA = {}"},
        "from pkg import *",
        "rates.ALPHA",
    ),
    "dataclass": (
        {
            "helpers.py": "from dataclasses import dataclass\n"
            "@dataclass\nclass Rates:\n    alpha: 'float' = {}"
        },
        "from helpers import Rates",
        "Rates().alpha",
    ),
    "reload": (
        {"helpers.py": "ALPHA = {}"},
        "import helpers, importlib\nimportlib.reload(helpers)",
        "helpers.ALPHA",
    ),
    "own_sys_path_entry": (
        {"helpers.py": "ALPHA = {}"},
        "import os, sys\nsys.path.insert(0, os.path.dirname(__file__))\nimport helpers",
        "helpers.ALPHA",
    ),
}


@pytest.mark.parametrize("style", IMPORT_STYLES)
def test_each_rule_imports_its_own_helpers(style, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    templates, *rule_parts = IMPORT_STYLES[style]
    for directory, alpha in (("ann", 0.25), ("bob", 0.5)):
        helpers = {path: text.format(alpha) for path, text in templates.items()}
        rule = write_rule(directory, helpers, *rule_parts)
        assert train_table(algo=rule) == train_table(alpha=alpha)
    assert not {"helpers", "rates", "pkg"} & sys.modules.keys()


def test_compare_command_runs_each_rule_with_its_own_helper():
    write_rule("ann", {"helpers.py": "ALPHA = 0.25\nprint('loading')"})
    write_rule("bob", {"helpers.py": "ALPHA = 0.5"})
    Path("helpers.py").write_text("ALPHA = 1")  # `python -m` puts this directory on sys.path
    arguments = "compare pits --algo ann/rule.py,bob/rule.py --seeds 2 --episodes 5 --json"
    process = commands.run_process([sys.executable, "-m", "tdtui", *arguments.split()])
    expected = tdtui.compare("pits", 2, algo="q-learning", alpha=[0.25, 0.5], episodes=5)
    mean_returns = [result["mean_return"] for result in json.loads(process.stdout)["results"]]
    assert mean_returns == [result.mean_return for result in expected]
    assert mean_returns[0] != mean_returns[1]


def test_check_command_judges_each_rule_with_its_own_helper():
    for directory, function in (("ann", "max"), ("bob", "min")):
        Path(directory).mkdir()
        Path(directory, "helpers.py").write_text(f"select = {function}")
        Path(directory, "rule.py").write_text(
            "from helpers import select\n"
            "def update(q, state, action, reward, next_state, terminated, alpha, gamma):\n"
            "    target = reward if terminated else reward + gamma * select(q[next_state])\n"
            "    q[state, action] += alpha * (target - q[state, action])\n"
        )
    process = commands.run_process(
        "tdtui check ann/rule.py bob/rule.py --against q-learning --json"
    )
    assert [rule["ok"] for rule in json.loads(process.stdout)["rules"]] == [True, False]


def test_rule_leaves_no_sys_path_entry_module_or_bytecode(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    rule = write_rule("ann", {"helpers.py": "ALPHA = 0.25"})
    search_path = list(sys.path)
    train_table(algo=rule)
    gc.collect()
    assert sys.path == search_path
    assert sorted(path.name for path in Path("ann").iterdir()) == ["helpers.py", "rule.py"]
    filenames = [str(vars(module).get("__file__")) for module in sys.modules.copy().values()]
    assert not [name for name in filenames if name.startswith(str(Path("ann").absolute()))]


def test_helper_edit_with_same_size_and_mtime_is_loaded():
    rule = write_rule("ann", {"helpers.py": "ALPHA = 0.2"})
    commands.run_process([sys.executable, "-m", "compileall", "ann"])
    status = Path("ann/helpers.py").stat()
    Path("ann/helpers.py").write_text("ALPHA = 0.5")
    os.utime("ann/helpers.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert train_table(algo=rule) == train_table(alpha=0.5)


def test_helper_does_not_shadow_standard_library_or_installed_package():
    helpers = dict.fromkeys(["colorsys.py", "numpy.py", "tomlkit/__init__.py"], "1 / 0")
    rule = write_rule("ann", helpers, "import colorsys, numpy, tomlkit", "0.5")
    assert train_table(algo=rule) == train_table(alpha=0.5)


def test_unpickled_run_uses_original_helper_text_in_another_process():
    rule = write_rule("ann", {"helpers.py": "ALPHA = 0.25"}, header="", body="import helpers")
    Path("run.pickle").write_bytes(pickle.dumps(tdtui.Run("pits", algo=rule)))
    Path("ann/helpers.py").write_text("ALPHA = 0.5")
    program = "import pickle; run = pickle.load(open('run.pickle', 'rb')); run.train(3)"
    process = commands.run_process([sys.executable, "-c", f"{program}; print(run.q.tolist())"])
    assert json.loads(process.stdout) == train_table(alpha=0.25)


@pytest.mark.parametrize("header", ["import helpers", ""])
@pytest.mark.parametrize(
    ("helper_text", "expected"),
    [
        ("\n1 / 0", r"^ann/helpers.py, line 2: ZeroDivisionError"),
        ("\n\ndef get_alpha(:", r"^ann/helpers.py, line 3: "),
        ("def get_alpha():\n    return [][1]", r"^ann/helpers.py, line 2: IndexError"),
        ("raise SystemExit", r"^ann/helpers.py, line 1: SystemExit"),
        ("import absent", r"^ann/helpers.py, line 1: ModuleNotFoundError: .*'absent'"),
        ("from . import absent", r"^ann/helpers.py, line 1: ImportError: attempted relative"),
        ("", r"^ann/rule.py, line 5: AttributeError: module 'helpers' has no"),
    ],
)
def test_helper_error_names_its_file_and_line(header, helper_text, expected):
    helpers = {"helpers.py": helper_text}
    rule = write_rule("ann", helpers, header, "helpers.get_alpha()", "import helpers")
    with pytest.raises(tdtui.InputError, match=expected):
        train_table(algo=rule)


def test_helper_prints_to_standard_error(capsys):
    helpers = {"helpers.py": "def get_alpha():\n    print('called')\n    return 0.5"}
    tdtui.Run("pits", algo=write_rule("ann", helpers, step_size="helpers.get_alpha()")).step()
    assert capsys.readouterr() == ("", "called\n")


@pytest.mark.parametrize(
    ("file_count", "file_size", "expected"),
    [
        (1, 200_001, "ann/module_0.py is too large"),
        (6, 190_000, "1,000,000 characters in total"),
        (101, 1, "too many files .* 100"),
    ],
)
def test_helpers_over_size_limit_are_refused(file_count, file_size, expected):
    names = [f"module_{index}" for index in range(file_count)]
    helpers = {f"{name}.py": "#" * file_size for name in names}
    rule = write_rule("ann", helpers, f"import {', '.join(names)}", "0.5")
    with pytest.raises(tdtui.InputError, match=expected):
        tdtui.Run("pits", algo=rule)


def test_update_imported_from_helper_shows_its_own_lines():
    rule = write_rule("ann", {"helpers.py": UPDATE.format(statement="pass", step_size=0.5)})
    Path(rule).write_text("from helpers import update\n")
    lines = tdtui.Run("pits", algo=rule).step().executed_lines
    assert lines[-1].text == "q[state, action] += 0.5 * (target - q[state, action])"
