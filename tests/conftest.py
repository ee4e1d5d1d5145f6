import gc
import os
import signal
import tempfile
from pathlib import Path

import pytest

from tdtui.agent.features import ALL_FEATURES, Feature

# The program makes these three settings too.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("NUMBA_OPT", "1")
gc.set_threshold(100_000)
# A shell starts background jobs with Ctrl+C ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def state_directory(tmp_path_factory, monkeypatch):
    """Redirect autosaves away from the user's state directory, and return their directory."""
    # `mktemp` would list all the earlier tests' directories to number this one.
    home = Path(tempfile.mkdtemp(prefix="state", dir=tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("XDG_STATE_HOME", str(home))
    monkeypatch.setenv("TMPDIR", str(home))
    return home / "tdtui"


@pytest.fixture(autouse=True)
def general_kernels(request, monkeypatch):
    """Let the lab's kernel serve all the settings and worlds of a built-in rule in this process.

    Otherwise the tests would compile a kernel for each combination of features. Those that are
    marked `specialized_kernels`, and all child processes, select features as the product does.
    """
    from tdtui.agent.learner import select_features  # NumPy must see OPENBLAS_NUM_THREADS

    def select_general_features(mdp, settings):
        if settings.rule.is_user_defined:  # its kernel is its own anyway
            return select_features(mdp, settings)
        return ALL_FEATURES - {Feature.TRACE_ROWS, Feature.BRANCHLESS_SELECTION}

    if not request.node.get_closest_marker("specialized_kernels"):
        monkeypatch.setattr("tdtui.agent.learner.select_features", select_general_features)


@pytest.fixture(autouse=True)
def reset_interpreted_seconds(monkeypatch):
    """Keep the time that earlier tests spent in the interpreter from causing a compilation."""
    monkeypatch.setattr("tdtui.agent.kernel._interpreted_seconds", 0.0)
