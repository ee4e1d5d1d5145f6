"""The `Setting` record, which describes one setting, and the validation of its values."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from keyword import iskeyword
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from tdtui.errors import InputError, suggest_choices

if TYPE_CHECKING:
    from tdtui.agent.settings import Settings

# The values of `Setting.group`, besides the members of `Family`.
COMMON_GROUP = "common"
LAB_GROUP = "lab"


@dataclass(frozen=True)
class Setting:
    """The description of one setting.

    Its value is one of `choices` if there are any. Otherwise it has the type of `default`: a
    boolean, or an integer or float from `minimum` to `maximum`.
    """

    key: str
    default: Any
    description: str
    minimum: float = 0
    maximum: float = 1
    choices: tuple[str, ...] = ()
    symbol: str = ""  # replaces the key where space is short
    always_listed: bool = True  # whether results list it even if it is unused and at its default
    group: str = COMMON_GROUP  # the section of `--help` that shows its option
    # Whether a run with the given settings reads it. None means: if it is in `Rule.settings`.
    applies: Callable[["Settings"], bool] | None = None
    sweep_values: tuple[float, ...] = ()  # the values that the lab's comparison can sweep over

    @property
    def attribute(self) -> str:
        """The key as a Python identifier: `lambda` becomes `lambda_`."""
        return f"{self.key}_" if iskeyword(self.key) else self.key

    def is_used_by(self, settings: "Settings") -> bool:
        """Return whether a run with `settings` reads this setting."""
        if self.applies is None:
            return self in settings.rule.settings
        return self.applies(settings)

    def parse(self, text: str) -> Any:
        """Return the validated value of `text`, as typed by a user."""
        return self.validate(parse_number(text))

    def validate(self, value: object) -> Any:
        """Return `value` converted to the setting's type. Raise `InputError` if it is invalid."""
        if self.choices:
            return self._validate_choice(value)
        if isinstance(self.default, bool):
            return self._validate_boolean(value)
        if isinstance(self.default, int):
            return self._validate_integer(value)
        return self._validate_float(value)

    def _validate_choice(self, value: object) -> str:
        name = str(value).strip().lower().replace("_", "-")
        if name not in self.choices:
            hint = suggest_choices(name, self.choices)
            raise InputError(f"{self.key} cannot be {value!r}. {hint}")
        return name

    def _validate_boolean(self, value: object) -> bool:
        text = str(value).strip().lower()
        if text not in ("true", "false"):
            raise InputError(f"{self.key} must be true or false, not {value!r}")
        return text == "true"

    def _validate_integer(self, value: Any) -> int:
        if self._is_in_range(value) and (isinstance(value, Integral) or float(value).is_integer()):
            return int(value)
        limits = f"{self.minimum:,} to {self.maximum:,}"
        raise InputError(f"{self.key} must be a whole number from {limits}, not {value!r}")

    def _validate_float(self, value: Any) -> float:
        if self._is_in_range(value):
            return float(value)
        limits = f"{self.minimum:g} to {self.maximum:g}"
        raise InputError(f"{self.key} must be a number from {limits}, not {value!r}")

    def _is_in_range(self, value: Any) -> bool:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        return is_number and bool(self.minimum <= value <= self.maximum)


def parse_number(text: str) -> Any:
    """Return `text` as an integer or a float, or unchanged if it is neither."""
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(text)
    return text
