"""Temporal-difference learning on grid worlds and other small MDPs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tdtui.world.registration import register_with_gymnasium

if TYPE_CHECKING:
    from tdtui.agent.settings import Settings as Settings
    from tdtui.api import Run as Run
    from tdtui.api import compare as compare
    from tdtui.api import solve as solve
    from tdtui.errors import InputError as InputError
    from tdtui.world.loader import load as load
    from tdtui.world.table_import import from_arrays as from_arrays

# The public names are imported on first use, so that `import tdtui` does not load NumPy.
_MODULES_BY_NAME = {
    "InputError": "tdtui.errors",
    "Run": "tdtui.api",
    "Settings": "tdtui.agent.settings",
    "compare": "tdtui.api",
    "from_arrays": "tdtui.world.table_import",
    "load": "tdtui.world.loader",
    "solve": "tdtui.api",
}
__all__ = list(_MODULES_BY_NAME)

register_with_gymnasium()


def __getattr__(name: str) -> Any:
    if name == "gym":
        return import_module("tdtui.gym")
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module 'tdtui' has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_NAME[name]), name)
