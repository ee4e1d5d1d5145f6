"""The `tdtui` command in a process of its own."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from pty_terminal import drop_root_capabilities

import tdtui

TDTUI = str(Path(sys.executable).with_name("tdtui"))
TIMEOUT = 90  # seconds: enough to compile on a busy machine


def run_process(command, *, cwd=None, **variables):
    """Run an argument list, or a shell command line with `tdtui` on the path, and capture output.

    `variables` are added to the environment.
    """
    path = f"{Path(TDTUI).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["bash", "-c", command] if isinstance(command, str) else list(map(str, command)),
        cwd=cwd,
        env=os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        preexec_fn=drop_root_capabilities,
    )


def copy_package(destination):
    """Copy the package with its bytecode, but without Numba's cache or half-written files."""
    ignore = shutil.ignore_patterns("*.nb?*", "*.sha256", "*.pyc.*")
    shutil.copytree(Path(tdtui.__file__).parent, destination, ignore=ignore)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
