"""A cache of worlds by source. Runs store sources, which are small, and look their worlds up."""

import json
from collections.abc import Hashable
from weakref import WeakValueDictionary

from tdtui.errors import InputError
from tdtui.world.builder import build_layout_world
from tdtui.world.loader import find_builtin_paths, read_layout_file
from tdtui.world.model import LayoutWorld, Source

_worlds_by_key: WeakValueDictionary[Hashable, LayoutWorld] = WeakValueDictionary()


def get_source_key(source: Source) -> Hashable:
    """Return a key that is equal for sources that build the same world from the same file."""
    return source.name, source.text, source.is_toml, json.dumps(source.overrides), source.path


def is_source_current(source: Source) -> bool:
    """Return whether the file of `source`, or the built-in of its name, still has its text."""
    path = find_builtin_paths().get(source.name) if source.is_builtin else source.path
    try:
        return path is not None and read_layout_file(path) == source.text
    except InputError:
        return False


def register_world(world: LayoutWorld) -> Source:
    """Cache `world` for as long as something else references it, and return its source."""
    _worlds_by_key[get_source_key(world.source)] = world
    return world.source


def get_or_build_world(source: Source) -> LayoutWorld:
    """Return the cached world of `source`, or build and cache it."""
    world = _worlds_by_key.get(get_source_key(source)) or build_layout_world(source)
    register_world(world)
    return world
