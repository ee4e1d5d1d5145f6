"""The training loop in c_loop.c, built with the system's C compiler."""

import ctypes
import shutil
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.learning import ALPHA, CLIFF, EPSILON, GAMMA, Totals

COMPILER = shutil.which("cc")


@cache
def _build_library(algo: str) -> ctypes.CDLL:
    constants = {
        "ALPHA": ALPHA,
        "GAMMA": GAMMA,
        "EPSILON": EPSILON,
        "SARSA": int(algo == "sarsa"),
        "START": CLIFF.model.starts[0],
    }
    options = ["-O3", "-march=native", "-shared", "-fPIC"]
    options += [f"-D{name}={value}" for name, value in constants.items()]
    with TemporaryDirectory() as build_directory:
        library_path = f"{build_directory}/{algo}.so"
        source_path = Path(__file__).with_suffix(".c")
        subprocess.run([COMPILER, *options, source_path, "-o", library_path], check=True)
        library = ctypes.CDLL(library_path)
    library.train.restype = ctypes.c_int64
    return library


def train(algo: str, episodes: int, seed: int) -> Totals:
    mdp = CLIFF.model
    total_reward = ctypes.c_double()
    steps = _build_library(algo).train(
        mdp.next_state.ctypes,
        mdp.reward.ctypes,
        mdp.terminated.ctypes,
        ctypes.c_int64(episodes),
        ctypes.c_uint64(seed),
        ctypes.byref(total_reward),
    )
    return Totals(steps, episodes, total_reward.value)
