"""The exception for invalid input, and the parts that its messages share."""

import shlex
import sys
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path

_EXTRA_PACKAGES = {"gym": "Gymnasium", "plot": "Matplotlib"}


class InputError(ValueError):
    """Invalid input. The message names the cause, and commands show it without a traceback."""


def suggest_choices(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the choice closest to the unknown `word`, or all `choices`."""
    choices = list(choices)
    close_matches = get_close_matches(word.lower(), choices, n=1)
    if close_matches:
        return f"Did you mean '{close_matches[0]}'?"
    return f"Choose from: {', '.join(choices)}."


def format_missing_extra(feature: str, extra: str) -> str:
    """Return the message that `feature` needs `extra`, ending in the command that installs it.

    The command installs the extra's package into the running environment. It never requests
    `tdtui[extra]`, because the `tdtui` on PyPI is an unrelated program.
    """
    package = _EXTRA_PACKAGES[extra]
    environment = Path(sys.prefix)
    if (environment / "pipx_metadata.json").exists():
        installer = ["pipx", "inject", environment.name]
    elif find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:  # uv creates environments without pip
        installer = ["uv", "pip", "install", "--python", sys.executable]
    command = shlex.join([*installer, package.lower()])
    return f"{feature} needs {package}, the {extra} extra. Install it with: {command}"


def describe_error(error: InputError | OSError) -> str:
    """Return the message for invalid input, or for a system error such as an unreadable file."""
    if not isinstance(error, OSError):
        return str(error)
    if error.filename:
        return f"cannot use {error.filename}: {error.strerror}"
    if isinstance(error, FileNotFoundError) and error.filename is None:  # from os.getcwd
        return "the working directory no longer exists, so give a full path"
    return str(error)
