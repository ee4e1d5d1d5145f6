"""Tiles, and the table of the keys that define them.

To add a tile key, add its entry to `TILE_KEYS` and an attribute of the same name to `Tile`.
Parsing, `--set`, suggestions, descriptions and JSON then include it. Its effect on a step belongs
in `transitions.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from tdtui.world import values
from tdtui.world.parse_errors import KeyPath, create_value_error
from tdtui.world.rewards import Reward, describe_reward, parse_reward, serialize_reward

TileKind = Literal["floor", "wall", "start", "goal", "pit", "cliff", "jump", "other"]

DEFAULT_NAME = "tile"
STANDARD_CHARACTERS: dict[TileKind, str] = {
    "floor": ".",
    "wall": "#",
    "start": "S",
    "goal": "G",
    "pit": "P",
    "cliff": "C",
}


@dataclass(frozen=True)
class TileKey:
    """The definition of one key of a `[tiles.X]` table."""

    parse: Callable[[Any, KeyPath], Any]
    default: Any = None
    # Returns a phrase for `Tile.description`. It is not called with the default value.
    describe: Callable[[Any], str] | None = None
    is_attribute: bool = True  # whether `Tile` stores the value
    is_verbatim: bool = False  # whether --set keeps a value such as 12 as a string
    marks_floor: bool = False  # whether a floor tile with this key is drawn as a special tile


def _parse_when(value: Any, key: KeyPath) -> Any:
    if value not in ("enter", "leave"):
        raise create_value_error(key, '"enter" or "leave"', value)
    return value


def _parse_like(value: Any, key: KeyPath) -> Any:
    characters = list(STANDARD_CHARACTERS.values())
    if value not in characters:
        raise create_value_error(key, f"one of {' '.join(characters)}", value)
    return value


def _describe_jump(target: str) -> str:
    return "back to the start" if target == "S" else f"jumps to {target}"


def _describe_exits(exits: tuple[str, ...]) -> str:
    return f"is left only by {' or '.join(exits)}" if exits else "has no exit"


# These names are the keys of layouts and of JSON output. Descriptions follow this order.
TILE_KEYS = {
    "reward": TileKey(parse_reward, describe=lambda reward: f"pays {describe_reward(reward)}"),
    "ends": TileKey(values.parse_boolean, default=False, describe=lambda _: "ends the episode"),
    "jump": TileKey(values.parse_tile_character, describe=_describe_jump, is_verbatim=True),
    "when": TileKey(_parse_when, default="enter"),
    "like": TileKey(_parse_like, is_attribute=False, is_verbatim=True),
    "name": TileKey(values.parse_string, default=DEFAULT_NAME, is_verbatim=True),
    "slip": TileKey(
        values.parse_probability, describe=lambda slip: f"slip {slip:g}", marks_floor=True
    ),
    "exits": TileKey(values.parse_moves, describe=_describe_exits, marks_floor=True),
    "push": TileKey(values.parse_move, describe=lambda move: f"pushes {move}", marks_floor=True),
    "once": TileKey(
        values.parse_boolean, default=False, describe=lambda _: "is taken once", marks_floor=True
    ),
    "needs": TileKey(
        values.parse_tile_character,
        describe=lambda character: f"is a wall until {character} is taken",
        marks_floor=True,
    ),
    "needs_all": TileKey(
        values.parse_tile_character,
        describe=lambda character: f"is a wall until every {character} is taken",
        marks_floor=True,
    ),
}


@dataclass(frozen=True)
class Tile:
    """The behavior of the cells that have one character in a map."""

    character: str
    kind: TileKind
    name: str = TILE_KEYS["name"].default
    reward: Reward | None = TILE_KEYS["reward"].default  # None: the step or bump reward
    ends: bool = TILE_KEYS["ends"].default
    jump: str | None = TILE_KEYS["jump"].default
    when: Literal["enter", "leave"] = TILE_KEYS["when"].default
    slip: float | None = TILE_KEYS["slip"].default  # None: the world's slip
    exits: tuple[str, ...] | None = TILE_KEYS["exits"].default  # None: every move
    push: str | None = TILE_KEYS["push"].default
    once: bool = TILE_KEYS["once"].default
    needs: str | None = TILE_KEYS["needs"].default
    needs_all: str | None = TILE_KEYS["needs_all"].default
    is_kind_inferred: bool = False  # whether only its reward makes it a goal or a pit

    @property
    def requirements(self) -> dict[str, str]:
        """The character that each of `needs` and `needs_all` names. Only a door has any."""
        characters = {"needs": self.needs, "needs_all": self.needs_all}
        return {key: character for key, character in characters.items() if character}

    @property
    def label(self) -> str:
        """The tile's name, or its character if it has no name."""
        return self.character if self.name == DEFAULT_NAME else self.name

    @property
    def symbol(self) -> str:
        """The character to display among numbers, where a digit would be read as a value."""
        if self.character.isdigit():
            return STANDARD_CHARACTERS.get(self.kind, "*")
        return self.character

    @property
    def description(self) -> str:
        """The tile's effects in words, or an empty string if it has none."""
        phrases = []
        for name, tile_key in TILE_KEYS.items():
            is_implied = name == "needs" and self.needs == self.needs_all
            if tile_key.describe and getattr(self, name) != tile_key.default and not is_implied:
                phrases.append(tile_key.describe(getattr(self, name)))
        if phrases and self.when == "leave":
            phrases.insert(0, "on leaving")
        return ", ".join(phrases)

    def to_dict(self) -> dict[str, Any]:
        """Return the tile's JSON object, as `tdtui check --json` prints it."""
        result: dict[str, Any] = {"character": self.character, "kind": self.kind, "name": self.name}
        for name, tile_key in TILE_KEYS.items():
            if tile_key.is_attribute:
                result[name] = getattr(self, name)
        result["reward"] = serialize_reward(self.reward)
        result["inferred"] = self.is_kind_inferred
        return result
