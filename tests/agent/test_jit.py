"""Compiled code is the code that was loaded, and nothing around it can crash a run."""

import json
import shutil
import sys
import time

import pytest
from commands import copy_package, run_process

from tdtui.agent.jit import Compilation
from tdtui.agent.user.templates import render_rule_template

INTERRUPTED_RUN_SCRIPT = """
import os, signal, threading, numpy as np, tdtui
world = tdtui.load("cliff")
run = tdtui.Run(world, algo="sarsa")
for pause in [0.02, 0.05, 0.3, 0.6, *[0.01] * 20]:  # interpreted, compiling, then compiled
    threading.Timer(pause, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        run.train(10**9)
    except KeyboardInterrupt:
        pass
run.train(1)
uninterrupted = tdtui.Run(world, algo="sarsa")
uninterrupted.train(run.episodes)
assert np.array_equal(run.q, uninterrupted.q) and np.array_equal(run.returns, uninterrupted.returns)
print(run.episodes)
"""
# It trains one run compiled and one interpreted. `edit` runs once the source has been imported.
BOTH_SPEEDS_SCRIPT = """
import pathlib, numpy as np, tdtui
compiled, stepped = (tdtui.Run(tdtui.load("pits"), algo="sarsa-lambda") for _ in range(2))
{edit}
compiled._learner.compile()
compiled.train(20)
while stepped.episodes < 20:
    stepped.step()
assert np.array_equal(compiled.q, stepped.q)
print(tdtui.__file__, compiled.q.sum())
"""


def test_interrupted_run_continues_with_same_result():
    result = run_process([sys.executable, "-c", INTERRUPTED_RUN_SCRIPT])
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 10_000


def test_source_edited_after_import_does_not_corrupt_cache(tmp_path):
    def run_with_edit(old, new):
        edit = (
            "path = pathlib.Path('tdtui/agent/rules/control.py'); "
            f"path.write_text(path.read_text().replace({old!r}, {new!r}))"
        )
        script = BOTH_SPEEDS_SCRIPT.format(edit=edit)
        result = run_process([sys.executable, "-c", script], cwd=tmp_path)
        assert result.stderr == ""
        assert str(tmp_path) in result.stdout
        return result.stdout

    copy_package(tmp_path / "tdtui")
    original = run_with_edit("gamma * lambda_", "gamma * lambda_ / 2")
    with_new_code = run_with_edit("MIN_TRACE = 1e-6", "MIN_TRACE = 0.5")
    with_new_constant = run_with_edit("", "")
    assert original != with_new_code != with_new_constant


def test_compare_gives_same_result_with_cold_truncated_or_disabled_cache(tmp_path):
    def run_compare(**variables):
        command = "tdtui compare pits --algo sarsa --seeds 60 --episodes 200 --json"
        result = run_process(command, **variables)
        assert result.stderr == ""
        return json.loads(result.stdout)

    first = run_compare(NUMBA_CACHE_DIR=tmp_path)
    files = sorted(tmp_path.rglob("*.nb?"))
    assert len(files) >= 4
    for path in files[0], files[-1]:  # one kernel's code, and another's index
        path.write_bytes(b"")
    assert run_compare(NUMBA_CACHE_DIR=tmp_path) == first
    assert run_compare(NUMBA_DISABLE_JIT=1) == first


def train_long(cache_directory, algo="q-learning", **variables):
    command = f"tdtui train cliff --episodes 200000 --json --no-exact --algo {algo}"
    result = run_process(command, NUMBA_CACHE_DIR=cache_directory, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["q"]


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    """A cache directory that one training has filled, and the table of that training."""
    directory = tmp_path_factory.mktemp("cache")
    return directory, train_long(directory)


def test_cache_file_damaged_in_the_middle_is_compiled_again(filled_cache, tmp_path):
    directory, expected = filled_cache
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    (path,) = tmp_path.rglob("*.nbc")
    data = bytearray(path.read_bytes())
    start = data.index(b"ELF") + 200  # the machine code, inside a pickle that stays valid
    data[start : start + 2000] = b"\xcc" * 2000
    path.write_bytes(data)
    assert train_long(tmp_path) == expected
    assert path.read_bytes() != data


def test_rule_that_imports_a_numpy_function_is_cached_once(tmp_path):
    rule = tmp_path / "mine.py"
    rule.write_text(
        "from numpy import amax\n" + render_rule_template("q-learning", "").replace("max(", "amax(")
    )
    train_long(tmp_path / "cache", rule)
    files = sorted(tmp_path.rglob("*.nbc"))
    train_long(tmp_path / "cache", rule)
    assert len(files) == 1
    assert sorted(tmp_path.rglob("*.nbc")) == files


IS_CACHED_SCRIPT = """
import numba, tdtui
from tdtui.agent.kernel import find_cold_cache_directory
{change}
print(find_cold_cache_directory(tdtui.Run("cliff")._learner.get_example_arguments()) is None)
"""


def test_kernel_from_another_processor_or_numba_version_is_not_cached(filled_cache):
    def is_cached(change="", **variables):
        command = [sys.executable, "-c", IS_CACHED_SCRIPT.format(change=change)]
        return run_process(command, NUMBA_CACHE_DIR=directory, **variables).stdout.strip()

    directory, _ = filled_cache
    assert is_cached() == "True"
    assert is_cached(NUMBA_CPU_NAME="generic") == "False"
    assert is_cached("numba.__version__ += '.1'") == "False"


def test_cache_drops_least_recently_used_kernels_past_its_size_limit(tmp_path, monkeypatch):
    def is_cached(amount):
        return not Compilation(add, (amount,), 4, (0,)).is_cache_miss

    def use_kernel(amount):
        Compilation(add, (amount,), 4, (0,)).compile()
        time.sleep(0.02)  # file times are coarse

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    use_kernel(1)
    (directory,) = tmp_path.iterdir()
    kernel_size = sum(path.stat().st_size for path in directory.iterdir())
    unrelated_file = directory / "jit.cpython-311.pyc"
    unrelated_file.touch()
    monkeypatch.setattr("tdtui.agent.kernel_cache.MAX_CACHE_BYTES", 2.5 * kernel_size)
    for amount in (2, 1, 3):
        use_kernel(amount)
    assert [is_cached(amount) for amount in (1, 2, 3)] == [True, False, True]
    assert unrelated_file.exists()


def test_long_training_succeeds_with_jit_disabled():
    # With no time to load Numba, any training is long enough to ask for compilation.
    script = (
        "import sys, tdtui.agent.kernel, tdtui.cli.main\n"
        "tdtui.agent.kernel.NUMBA_LOAD_SECONDS = 0\n"
        "assert tdtui.cli.main.main(['train', 'cliff']) == 0 and 'numba' in sys.modules"
    )
    result = run_process([sys.executable, "-c", script], NUMBA_DISABLE_JIT=1)
    assert result.returncode == 0, result.stderr


def add(amount, number):
    return number + amount


def test_concurrent_compilations_do_not_swap_kernels(tmp_path, monkeypatch):
    def compile_adder(amount, cache):
        monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path / cache))
        return Compilation(add, (amount,), 4, (0,)).compile()

    compile_adder(1, "ours"), compile_adder(2, "theirs")
    for code in tmp_path.glob("theirs/*/*.nbc"):  # the other one, unaware of ours, writes last
        shutil.copy(code, tmp_path / "ours" / code.parent.name)
    reloaded = compile_adder(1, "ours")
    assert reloaded.stats.cache_hits
    assert reloaded(10) == 11
