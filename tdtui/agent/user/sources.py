"""Reading a rule file and its helpers: the modules beside it that it imports. Nothing is run.

Helpers are found from `import` statements, including those that have not been executed yet, so
the source text of a rule is complete before its first step.
"""

import ast
import os
import sys
import tokenize
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path

from tdtui.errors import InputError

MAX_FILE_BYTES = 200_000
MAX_HELPER_COUNT = 100
MAX_TOTAL_HELPER_CHARACTERS = 1_000_000

# A copy from before any rule has run, because a rule may add its own directory to sys.path.
_STARTUP_SEARCH_PATH = tuple(sys.path)


def read_source(name: str, path: Path) -> str:
    """Return the text of the Python file at `path`. Error messages call the file `name`."""
    try:
        if not path.is_file():
            raise InputError(f"there is no rule file {name}. `tdtui new {name}` writes one.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{name} is too large: the limit is {MAX_FILE_BYTES:,} bytes")
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"cannot read {name} as UTF-8 text: {error}") from error


def read_helpers(name: str, path: Path, text: str) -> dict[str, str]:
    """Return the text of each helper that `text` imports, directly or through another helper.

    `text` is the source of the rule `name` at `path`. The keys are paths relative to the rule's
    directory, such as "package/module.py".
    """
    scanner = _ImportScanner(name, path.parent)
    scanner.scan_source(text, name, package=())
    return scanner.helpers


def list_dependency_paths(path: Path) -> list[Path]:
    """Return the paths whose creation, change or removal would change the rule at `path`."""
    scanner = _ImportScanner(path.name, path.parent)
    with suppress(InputError):  # the file that caused the error is already in the list
        scanner.scan_source(read_source(path.name, path), path.name, package=())
    return [path, *scanner.probed_paths]


def get_helper_filename(rule_name: str, relative_path: str) -> str:
    """Return the name that messages use for the helper `relative_path` of the rule `rule_name`."""
    return str(Path(rule_name).parent / relative_path)


def check_helpers(rule_name: str, helpers: Mapping[str, str]) -> None:
    """Raise InputError if the `helpers` of `rule_name` are malformed or exceed a size limit."""
    for relative_path, text in helpers.items():
        parts = relative_path.removesuffix(".py").split("/")
        if not relative_path.endswith(".py") or not all(part.isidentifier() for part in parts):
            raise InputError(
                f"a helper's path must be like 'package/module.py', not {relative_path!r}"
            )
        if not isinstance(text, str) or len(text) > MAX_FILE_BYTES:
            raise InputError(f"{relative_path} must be text of at most {MAX_FILE_BYTES:,} bytes")
    if len(helpers) > MAX_HELPER_COUNT:
        raise InputError(
            f"{rule_name} imports too many files from its directory: "
            f"the limit is {MAX_HELPER_COUNT}"
        )
    if sum(map(len, helpers.values())) > MAX_TOTAL_HELPER_CHARACTERS:
        raise InputError(
            f"the files that {rule_name} imports from its directory are too large: "
            f"the limit is {MAX_TOTAL_HELPER_CHARACTERS:,} characters in total"
        )


class _ImportScanner:
    """Follows import statements through the files in one directory tree."""

    def __init__(self, rule_name: str, directory: Path) -> None:
        self._rule_name = rule_name
        self._directory = directory
        self._library_path = _get_library_path(directory)
        self.helpers: dict[str, str] = {}
        self.probed_paths: list[Path] = []  # including those that do not exist

    def scan_source(self, text: str, filename: str, package: tuple[str, ...]) -> None:
        """Add the helpers that `text` imports. Relative imports start from `package`."""
        try:
            tree = ast.parse(text, filename)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return  # the error is reported if the file is executed
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self._add_module(tuple(alias.name.split(".")))
            elif isinstance(node, ast.ImportFrom) and node.level <= len(package):
                self._add_import_from(node, package)

    def _add_import_from(self, node: ast.ImportFrom, package: tuple[str, ...]) -> None:
        """Any imported name may be a submodule, and `*` may import any through `__all__`."""
        parts = package[: len(package) - node.level + 1] if node.level else ()
        if node.module:
            parts += tuple(node.module.split("."))
        self._add_module(parts)
        names = [alias.name for alias in node.names]
        if names == ["*"]:
            names = sorted(path.stem for path in self._directory.joinpath(*parts).glob("*"))
        for name in filter(str.isidentifier, names):
            self._add_module((*parts, name))

    def _add_module(self, parts: tuple[str, ...]) -> None:
        """Add the module with the dotted name `parts`, and the packages that contain it."""
        if _is_installed(parts[0], self._library_path):
            return
        for depth in range(1, len(parts) + 1):
            stem = "/".join(parts[:depth])
            is_package = self._add_file(f"{stem}/__init__.py")
            if not is_package and self._add_file(f"{stem}.py"):
                return

    def _add_file(self, relative_path: str) -> bool:
        """Read and scan the file at `relative_path`. Return whether it exists."""
        if relative_path in self.helpers:
            return True
        path = self._directory / relative_path
        if path not in self.probed_paths:
            self.probed_paths.append(path)
        if not os.path.isfile(path):  # noqa: PTH113 - unlike Path.is_file, this never raises
            return False
        filename = get_helper_filename(self._rule_name, relative_path)
        text = self.helpers[relative_path] = read_source(filename, path)
        check_helpers(self._rule_name, self.helpers)
        self.scan_source(text, filename, package=tuple(relative_path.split("/")[:-1]))
        return True


def _get_library_path(rule_directory: Path) -> list[str]:
    """Return sys.path without the rule's, the main script's and the working directory."""
    with suppress(FileNotFoundError):  # the working directory has been removed
        script_directory = Path(os.path.realpath(sys.argv[0])).parent
        excluded = set(map(os.path.realpath, (rule_directory, script_directory, Path())))
        return [entry for entry in _STARTUP_SEARCH_PATH if os.path.realpath(entry) not in excluded]
    return list(_STARTUP_SEARCH_PATH)


def _is_installed(name: str, library_path: list[str]) -> bool:
    """Return whether the top-level module `name` is in the standard library or is installed."""
    if name in sys.stdlib_module_names or name == "tdtui":
        return True
    for finder in sys.meta_path:
        if not hasattr(finder, "find_spec"):  # Python 3.11 still allows the older protocol
            continue
        spec = finder.find_spec(name, library_path if finder is PathFinder else None)
        if spec is not None and spec.origin is not None:  # a namespace package has no origin
            return True
    return False
