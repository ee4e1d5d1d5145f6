"""Executing a rule file and its helpers from their text, in a package private to that rule.

Each execution gets a package with a unique name, and its modules get an `__import__` that turns
`import helpers` into an import of that package's submodule. Python's import system does the rest.
No file is read, so no bytecode cache is involved.
"""

import builtins
import re
import sys
import traceback
import weakref
from collections.abc import Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

from tdtui.agent.user.sources import get_helper_filename

_PACKAGE_PREFIX = "_users_rule_"
_package_numbers = count(1)


class RulePackage:
    """The modules of one execution of a rule. They leave `sys.modules` when this is collected."""

    def __init__(self, name: str, path: Path | None, helpers: Mapping[str, str]) -> None:
        """Prepare the rule `name` from `path`. `helpers` maps relative paths to source text."""
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)
        self._loader = _RuleLoader(name, path or Path(name), helpers)
        weakref.finalize(self, self._loader.unregister_modules)

    def execute_rule(self, text: str) -> dict[str, Any]:
        """Execute `text` as the rule's own module, and return its globals."""
        return self._loader.execute_rule(text)


def find_error_location(error: BaseException) -> tuple[str, int] | None:
    """Return the filename and line of the innermost rule or helper code that `error` passed."""
    location = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        loader = frame.f_globals.get("__loader__")
        if not isinstance(loader, _RuleLoader):
            continue
        if isinstance(error, SyntaxError) and error.filename in loader.filenames:
            return error.filename, error.lineno or 1
        if frame.f_code.co_filename in loader.filenames:
            location = frame.f_code.co_filename, line
    return location


def strip_package_names(message: str) -> str:
    """Return `message` with modules named as the user wrote them, without the private package."""
    return re.sub(rf"{_PACKAGE_PREFIX}\d+\.", "", message)


def _print_to_stderr(*values: object, **options: Any) -> None:
    """Replace `print` in users' modules. Standard output may hold JSON, or the lab's screen."""
    options.setdefault("file", sys.stderr)
    print(*values, **options)


class _RuleLoader(Loader):
    """Creates and executes the modules of one private package."""

    def __init__(self, rule_name: str, rule_path: Path, helpers: Mapping[str, str]) -> None:
        self._rule_name = rule_name
        self._rule_path = rule_path
        self._helpers = helpers
        self._top_level_names = {path.removesuffix(".py").split("/")[0] for path in helpers}
        self._builtins = vars(builtins) | {"__import__": self._import_module}
        self._package_name = f"{_PACKAGE_PREFIX}{next(_package_numbers)}"
        self._module_names: list[str] = []
        self.filenames = {rule_name, *(get_helper_filename(rule_name, path) for path in helpers)}
        self._register_module(ModuleSpec(self._package_name, self, is_package=True))

    def execute_rule(self, text: str) -> dict[str, Any]:
        """Execute `text` as the rule's own module, and return its globals."""
        module = self._register_module(ModuleSpec(f"{self._package_name}.__rule__", self))
        module.__file__ = str(self._rule_path)
        self._execute_source(module, text, self._rule_name)
        return vars(module)

    def create_spec(self, fullname: str) -> ModuleSpec | None:
        """Return the spec of the helper module or package `fullname`, or None if there is none."""
        stem = "/".join(fullname.split(".")[1:])
        for relative_path, is_package in ((f"{stem}/__init__.py", True), (f"{stem}.py", False)):
            if relative_path in self._helpers:
                origin = str(self._rule_path.parent / relative_path)
                spec = ModuleSpec(
                    fullname, self, origin=origin, loader_state=relative_path, is_package=is_package
                )
                spec.has_location = True
                return spec
        if any(path.startswith(f"{stem}/") for path in self._helpers):
            return ModuleSpec(fullname, self, is_package=True)  # a directory without __init__.py
        return None

    def exec_module(self, module: ModuleType) -> None:
        """Execute the helper `module`. The import system calls this."""
        self._module_names.append(module.__name__)
        assert module.__spec__ is not None
        if relative_path := module.__spec__.loader_state:
            filename = get_helper_filename(self._rule_name, relative_path)
            self._execute_source(module, self._helpers[relative_path], filename)

    def unregister_modules(self) -> None:
        """Remove this package's modules from `sys.modules`."""
        for name in self._module_names:
            sys.modules.pop(name, None)

    def _register_module(self, spec: ModuleSpec) -> ModuleType:
        module = sys.modules[spec.name] = module_from_spec(spec)
        self._module_names.append(spec.name)
        return module

    def _execute_source(self, module: ModuleType, text: str, filename: str) -> None:
        vars(module).update(__builtins__=self._builtins, print=_print_to_stderr)
        exec(compile(text, filename, "exec", dont_inherit=True), vars(module))

    def _import_module(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        """Implement `__import__`, with the names of helpers resolved in the private package."""
        if level and globals and level > globals["__package__"].count("."):
            raise ImportError("attempted relative import beyond top-level package")
        top_level_name = name.partition(".")[0]
        if level or top_level_name not in self._top_level_names:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self._package_name}.{name}", fromlist=fromlist)
        if fromlist:
            return module
        return sys.modules[f"{self._package_name}.{top_level_name}"]


class _HelperFinder(MetaPathFinder):
    """Finds the submodules of every private package."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the spec of `fullname` if it is a helper. The import system calls this."""
        if not fullname.startswith(_PACKAGE_PREFIX):
            return None
        package = sys.modules.get(fullname.partition(".")[0])
        if package is not None and isinstance(package.__loader__, _RuleLoader):
            return package.__loader__.create_spec(fullname)
        return None


_FINDER = _HelperFinder()
