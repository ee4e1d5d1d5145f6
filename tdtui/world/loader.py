"""Loading a world from a path, a built-in name, a text or Gymnasium, and finding layout files."""

import os
import re
import stat
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any

from tdtui.errors import InputError
from tdtui.files import decode_text
from tdtui.text import to_single_line
from tdtui.world import gym_import
from tdtui.world.builder import build_layout_world, build_world
from tdtui.world.model import Environment, LayoutWorld, Source, World
from tdtui.world.overrides import validate_overrides
from tdtui.world.table_csv import has_table_header
from tdtui.world.table_import import import_outcome_dict

MAX_FILE_BYTES = 2_000_000
MAX_CSV_TABLE_BYTES = 32_000_000  # a table needs a line for what a map says in one character
BUILTIN_DIRECTORY = Path(__file__).resolve().parent.parent / "layouts"
GALLERY = (
    "pits",
    "obstacles",
    "cliff",
    "frozenlake",
    "windy",
    "windy-king",
    "teleports",
    "dyna-maze",
    "four-by-three",
    "noisy",
    "frozenlake-8x8",
    "four-rooms",
    "big-maze",
    "key-and-door",
    "coins",
    "bridge",
    "factory",
    "corners",
    "random-walk",
    "random-walk-19",
    "open-field",
    "blocking-maze",
    "shortcut-maze",
    "river-swim",
    "gambler",
    "maximization-bias",
    "inventory",
)

# Limits of `find_layout_files`. The first two apply to each directory.
_MAX_LISTED_ENTRIES = 20_000
_MAX_OPENED_FILES = 500
_SAMPLE_BYTES = 4096
_LAYOUT_SUFFIXES = (".toml", ".map", ".txt", ".csv", ".tsv")  # the most likely first

_STANDARD_TILE = r"[.#SGPCFH]"
_SINGLE_ROW_MAP = re.compile(rf"{_STANDARD_TILE}*S{_STANDARD_TILE}*")
_STANDARD_TILE_IN_ANY_CASE = re.compile(_STANDARD_TILE, re.IGNORECASE)
_CONTENT_ASSIGNMENT = re.compile(r"^\s*(map|transitions)\s*=", re.MULTILINE)
# A string or a list follows.
_CONTENT_ASSIGNMENT_WITH_VALUE = re.compile(r"""\s*(map|transitions)\s*=\s*["'\[]""")
_BRACKET_SEPARATOR_OR_QUOTE = re.compile(r"""[][\t,;"'`]""")


def load(layout: Any, overrides: Mapping[str, object] | None = None) -> Environment:
    """Load a file, a built-in name, a layout's text, a map's rows, or a Gymnasium environment.

    `layout` may also be a dict in the form of Gymnasium's `P`. `overrides` are values by dotted
    key, such as {"slip": 0.2}.
    """
    overrides = validate_overrides(overrides)
    if _is_gym_id(layout):
        return gym_import.import_env_by_id(layout, overrides)
    if isinstance(layout, Mapping):
        return import_outcome_dict(layout, overrides)
    if isinstance(getattr(getattr(layout, "unwrapped", None), "world", None), Environment):
        return gym_import.import_grid_env(layout, overrides)
    if hasattr(layout, "unwrapped") or hasattr(layout, "P"):
        return gym_import.import_env(layout, overrides)
    return build_layout_world(_read_source(layout, overrides))


def load_layout(layout: Any, overrides: Mapping[str, object] | None = None) -> LayoutWorld:
    """Return `load(layout, overrides)` as a world with a source, from which it can be rebuilt."""
    return ensure_layout_world(load(layout, overrides))


def ensure_layout_world(world: Environment) -> LayoutWorld:
    """Return `world` if it has a source, and otherwise a table world with the same transitions."""
    if isinstance(world, LayoutWorld):
        return world
    from tdtui.world.table_writer import convert_to_table_world  # few commands write layouts

    return convert_to_table_world(world)


def load_text(
    text: str, *, is_toml: bool = False, overrides: Mapping[str, object] | None = None
) -> World:
    """Return the world of `text`, which is a bare map or, with `is_toml`, a TOML layout."""
    return build_world(_create_text_source(text, is_toml, overrides or {}))


def _read_source(layout: object, overrides: Mapping[str, object]) -> Source:
    if isinstance(layout, list | tuple):
        layout = _join_rows(layout)
    if not isinstance(layout, str | os.PathLike):
        raise InputError(f"a world is a name, a path, a map's text or its rows, not {layout!r}")
    if isinstance(layout, str) and _is_layout_text(layout):
        return _create_text_source(layout, bool(_CONTENT_ASSIGNMENT.search(layout)), overrides)
    path = _resolve_path(os.fspath(layout)).absolute()
    return create_file_source(path, read_layout_file(path), overrides)


def _create_text_source(text: str, is_toml: bool, overrides: Mapping[str, object]) -> Source:
    return Source("layout", text.removeprefix("\ufeff"), is_toml, dict(overrides))


def ensure_environment(world: Any) -> Environment:
    """Return `world` if it is an Environment, and otherwise `load(world)`."""
    return world if isinstance(world, Environment) else load(world)


def _is_gym_id(layout: object) -> bool:
    return (
        isinstance(layout, str)
        and layout.startswith(gym_import.ID_PREFIX)
        and not os.path.lexists(layout)
    )


def _is_layout_text(layout: str) -> bool:
    is_like_map = "\n" in layout or _SINGLE_ROW_MAP.fullmatch(layout) is not None
    return is_like_map and not os.path.lexists(layout)


def _join_rows(rows: Sequence[Any]) -> str:
    for row in rows:
        if not (isinstance(row, Sequence) and all(isinstance(cell, str) for cell in row)):
            raise InputError(
                f"the rows of a map must be strings, such as ['S..', '.PG'], not {row!r:.60}"
            )
    return "".join(f"{''.join(row)}\n" for row in rows)


def _resolve_path(layout: str) -> Path:
    """Return the path for `layout`, trying a file, then a built-in name, then any other path."""
    # Unlike the methods of Path, these return False for a name that no file can have.
    is_file = os.path.isfile
    exists = os.path.exists
    path = os.path.expanduser(layout)  # noqa: PTH111
    if is_file(path):
        return Path(path)
    builtin_paths = find_builtin_paths()
    if layout in builtin_paths:
        return builtin_paths[layout]
    if exists(path):
        return Path(path)
    matches = [layout + suffix for suffix in (".toml", ".txt") if is_file(path + suffix)]
    matches += get_close_matches(Path(layout).stem.lower(), builtin_paths, n=1)
    hint = f"Did you mean {matches[0]!r}?" if matches else "`tdtui list` shows the built-in ones."
    raise InputError(f"there is no file or built-in world {layout!r}. {hint}")


def find_builtin_paths() -> dict[str, Path]:
    """Return the paths of the layouts that load by name: the gallery, then any added files."""
    paths = {name: BUILTIN_DIRECTORY / f"{name}.toml" for name in GALLERY}
    for path in sorted(BUILTIN_DIRECTORY.iterdir()):
        if path.suffix in (".toml", ".txt") and not path.name.startswith("."):
            paths.setdefault(path.stem, path)
    return paths


def list_builtin_names() -> list[str]:
    """Return the names of the layouts that load by name."""
    return list(find_builtin_paths())


def is_toml_path(path: Path) -> bool:
    """Return whether `path` ends in `.toml`, in any case."""
    return path.suffix.lower() == ".toml"


def is_builtin_path(path: Path) -> bool:
    """Return whether `path` resolves to one of the gallery's files."""
    target = Path(os.path.realpath(path))
    return target.parent == BUILTIN_DIRECTORY and target.stem in GALLERY and is_toml_path(target)


def create_file_source(path: Path, text: str, overrides: Mapping[str, object]) -> Source:
    """Return the source for a file at `path` that contains `text`. The file need not exist."""
    return Source(
        name=path.stem,
        text=text,
        is_toml=is_toml_path(path),
        overrides=dict(overrides),
        path=path,
        is_builtin=is_builtin_path(path),
    )


def read_layout_file(path: Path) -> str:
    """Return the decoded text of the layout file at `path`, with its line endings unchanged."""
    name = to_single_line(str(path))
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):  # reading a pipe could block forever
            file_type = "a directory" if stat.S_ISDIR(mode) else "a pipe or a device"
            raise InputError(f"{name} is {file_type}, not a layout file")
        with path.open("rb") as file:
            max_bytes = MAX_FILE_BYTES
            data = file.read(max_bytes + 1)
            if len(data) > max_bytes and _is_csv_table(path, data[:_SAMPLE_BYTES]):
                max_bytes = MAX_CSV_TABLE_BYTES
                data += file.read(max_bytes + 1 - len(data))
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    if len(data) > max_bytes:
        raise InputError(f"{name} is too large: the limit is {max_bytes:,} bytes")
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
    else:
        if "\0" not in text:
            return text
        line_number = text.count("\n", 0, text.index("\0")) + 1
    raise InputError(f"{name}, line {line_number}: this is not UTF-8 text. Save it as UTF-8.")


def _is_csv_table(path: Path, sample: bytes) -> bool:
    return not is_toml_path(path) and has_table_header(decode_text(sample, errors="replace"))


# Finding layout files


def find_layout_files(*directories: str | Path) -> list[Path]:
    """Return the files in `directories` that look like layouts, by directory and then by name.

    Only the name and the start of each file are examined, so invalid layouts are included.
    """
    paths: dict[str, Path] = {}
    for directory in directories:
        for path in sorted(_list_candidate_files(Path(directory))):
            if _is_probable_layout(path) and not is_builtin_path(path):
                paths.setdefault(os.path.realpath(path), path)
    return list(paths.values())


def _list_candidate_files(directory: Path) -> list[Path]:
    try:
        with os.scandir(directory) as entries:
            names = sorted(entry.name for entry in islice(entries, _MAX_LISTED_ENTRIES))
    except OSError:
        return []
    candidates = (
        name
        for suffix in _LAYOUT_SUFFIXES
        for name in names
        if name.lower().endswith(suffix) and not name.startswith(".")
    )
    return [directory / name for name in islice(candidates, _MAX_OPENED_FILES)]


def _is_probable_layout(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            data = file.read(_SAMPLE_BYTES)
    except OSError:
        return False
    text = decode_text(data, errors="replace")
    if is_toml_path(path):
        return any(map(_CONTENT_ASSIGNMENT_WITH_VALUE.match, text.splitlines()))
    if has_table_header(text):
        return True
    lines = _BRACKET_SEPARATOR_OR_QUOTE.sub("", text).splitlines()
    is_truncated = len(data) == _SAMPLE_BYTES
    return _is_low_variety_rectangle(lines) or _has_mostly_standard_rows(lines, is_truncated)


def _is_low_variety_rectangle(lines: list[str]) -> bool:
    """Return whether `lines` form a rectangle of 2 to 9 distinct characters of any kind."""
    line_lengths = set(map(len, lines[:-1]))  # the last line may be truncated
    return len(lines) > 2 and len(line_lengths) == 1 and 1 < len(set("".join(lines))) < 10


def _has_mostly_standard_rows(lines: list[str], is_truncated: bool) -> bool:
    """Return whether at least half of `lines` are mostly standard tiles, with a possible start."""
    lines = "\n".join(lines).replace(" ", "").split()
    rows = [
        line for line in lines if len(_STANDARD_TILE_IN_ANY_CASE.findall(line)) >= 0.7 * len(line)
    ]
    may_have_start = is_truncated or "S" in "".join(rows).upper()
    return may_have_start and 2 * len(rows) >= max(1, len(lines))
