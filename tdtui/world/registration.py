"""Registers `tdtui/Grid-v0` with Gymnasium, whichever of the two packages is imported first.

Gymnasium 1.0 removed its plugin entry points, and importing it here would slow every command. If it
is not loaded yet, an import hook registers the environment when it is. `import tdtui` imports this
module, so it must use only the standard library.
"""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

ENVIRONMENT_ID = "tdtui/Grid-v0"


def register_with_gymnasium() -> None:
    """Register the environment now if Gymnasium is loaded, and otherwise when it is imported."""
    if gymnasium := sys.modules.get("gymnasium"):
        _register_environment(gymnasium)
    else:
        sys.meta_path.insert(0, _GymnasiumImportHook())


def _register_environment(gymnasium: ModuleType) -> None:
    if ENVIRONMENT_ID not in gymnasium.registry:
        wrapper = gymnasium.envs.registration.WrapperSpec("StepLimit", "tdtui.gym:StepLimit", {})
        gymnasium.register(ENVIRONMENT_ID, "tdtui.gym:GridEnv", additional_wrappers=(wrapper,))


class _GymnasiumImportHook:
    """A meta path finder that delegates to the other finders, and wraps Gymnasium's loader."""

    def find_spec(self, name: str, *arguments: Any) -> ModuleSpec | None:
        """Return Gymnasium's spec with a loader that also registers, or None for other modules."""
        if name != "gymnasium":
            return None
        other_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, *arguments) for finder in other_finders)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            exec_module = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                exec_module(module)
                if module.__name__ == name:  # one loader may serve several modules
                    _register_environment(module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec
