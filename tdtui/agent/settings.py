"""The settings of a run: those that all rules share, and those that single rules declare.

To add a shared setting, add its record to `_COMMON_SETTINGS` and its field to `CommonSettings`.
A setting that only some rules read is declared in their `Rule.settings` instead.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, make_dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from tdtui.agent.initial_table import InitialTable
from tdtui.agent.rule import DYNAMIC_PROGRAMMING, PREDICTION, Rule
from tdtui.agent.rules import DEFAULT_ALGO, RULES
from tdtui.agent.setting_spec import LAB_GROUP, Setting
from tdtui.agent.types import Exploration, Floats
from tdtui.errors import InputError, suggest_choices

MAX_REWARD = 1e12


def _is_always_used(settings: "Settings") -> bool:
    return True


def _is_sample_based(settings: "Settings") -> bool:
    return settings.rule.is_sample_based


def _is_exploring(settings: "Settings") -> bool:
    return not settings.rule.learns_state_values


def _is_epsilon_greedy(settings: "Settings") -> bool:
    return _is_exploring(settings) and settings.exploration != "softmax"


def _has_epsilon_decay(settings: "Settings") -> bool:
    return _is_epsilon_greedy(settings) and settings.epsilon_schedule == "episode"


_COMMON_SETTINGS = (
    Setting("algo", DEFAULT_ALGO, "the update rule", choices=tuple(RULES), applies=_is_always_used),
    Setting(
        "alpha",
        0.1,
        "step size α",
        symbol="α",
        applies=lambda settings: (
            _is_sample_based(settings) and settings.alpha_schedule == "constant"
        ),
        sweep_values=(0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0),
    ),
    Setting("gamma", 1.0, "discount γ", symbol="γ", applies=_is_always_used),
    Setting(
        "epsilon",
        0.1,
        "chance ε of a random action",
        symbol="ε",
        applies=lambda settings: _is_exploring(settings) and settings.has_uniform_epsilon,
        sweep_values=(0.01, 0.03, 0.1, 0.2, 0.4),
    ),
    Setting(
        "q0",
        0.0,
        "initial value of every Q or V",
        minimum=-MAX_REWARD,
        maximum=MAX_REWARD,
        applies=_is_always_used,
        sweep_values=(-10.0, 0.0, 1.0, 10.0, 100.0),
    ),
    Setting("seed", 0, "seed of the random numbers", maximum=2**63 - 1, applies=_is_sample_based),
    Setting(
        "episodes", 500, "episodes to train for", minimum=1, maximum=10**9, applies=_is_sample_based
    ),
    Setting(
        "max_steps",
        100,
        "step limit of an episode",
        minimum=1,
        maximum=10**12,
        applies=_is_sample_based,
    ),
    Setting(
        "alpha_schedule",
        "constant",
        "visits: α = 1/n(s,a)^ω",
        choices=("constant", "visits"),
        applies=_is_sample_based,
    ),
    Setting(
        "alpha_power",
        1.0,
        "ω in α = 1/n(s,a)^ω",
        symbol="ω",
        applies=lambda settings: _is_sample_based(settings) and settings.alpha_schedule == "visits",
    ),
    Setting(
        "epsilon_schedule",
        "constant",
        "episode: ε decays; visits: 1/√n(s)",
        choices=("constant", "episode", "visits"),
        applies=_is_epsilon_greedy,
    ),
    Setting("epsilon_decay", 0.99, "factor on ε after each episode", applies=_has_epsilon_decay),
    Setting("epsilon_min", 0.01, "floor of ε as it decays by episode", applies=_has_epsilon_decay),
    Setting(
        "exploration",
        "epsilon-greedy",
        "how actions are chosen",
        choices=("epsilon-greedy", "softmax"),
        applies=_is_exploring,
    ),
    Setting(
        "temperature",
        1.0,
        "temperature τ of softmax",
        minimum=1e-9,
        maximum=1e9,
        symbol="τ",
        applies=lambda settings: _is_exploring(settings) and settings.exploration == "softmax",
    ),
    Setting(
        "policy",
        "random",
        "the policy to evaluate",
        choices=("random", "optimal", "map"),
        always_listed=False,
        group=PREDICTION,
        applies=lambda settings: settings.rule.evaluates_fixed_policy,
    ),
    Setting(
        "sweeps",
        1000,
        "most sweeps to make",
        maximum=10**9,
        always_listed=False,
        group=DYNAMIC_PROGRAMMING,
        applies=lambda settings: not _is_sample_based(settings),
    ),
    Setting(
        "on_edit",
        "relearn",
        "when the layout is saved",
        choices=("relearn", "keep-table"),
        always_listed=False,
        group=LAB_GROUP,
        applies=_is_always_used,
    ),
)
RULE_SETTINGS = {setting.key: setting for rule in RULES.values() for setting in rule.settings}
SETTINGS = {setting.key: setting for setting in _COMMON_SETTINGS} | RULE_SETTINGS


def get_setting(key: str, other_keys: Iterable[str] = ()) -> Setting:
    """Return the built-in setting `key`, which may end in an underscore, as `lambda_` does.

    Raise `InputError` if there is none. Its suggestions also draw on `other_keys`.
    """
    setting = SETTINGS.get(key.rstrip("_"))
    if setting is None:
        hint = suggest_choices(key, [*SETTINGS, *other_keys])
        raise InputError(f"there is no setting {key!r}. {hint}")
    return setting


@dataclass(frozen=True)
class CommonSettings:
    """The values of everything that determines a run, apart from the world."""

    algo: str = SETTINGS["algo"].default
    alpha: float = SETTINGS["alpha"].default
    gamma: float = SETTINGS["gamma"].default
    epsilon: float = SETTINGS["epsilon"].default
    q0: float = SETTINGS["q0"].default
    seed: int = SETTINGS["seed"].default
    episodes: int = SETTINGS["episodes"].default
    max_steps: int = SETTINGS["max_steps"].default
    alpha_schedule: str = SETTINGS["alpha_schedule"].default
    alpha_power: float = SETTINGS["alpha_power"].default
    epsilon_schedule: str = SETTINGS["epsilon_schedule"].default
    epsilon_decay: float = SETTINGS["epsilon_decay"].default
    epsilon_min: float = SETTINGS["epsilon_min"].default
    exploration: str = SETTINGS["exploration"].default
    temperature: float = SETTINGS["temperature"].default
    policy: str = SETTINGS["policy"].default
    sweeps: int = SETTINGS["sweeps"].default
    # It is excluded from comparisons because it does not affect what is learned.
    on_edit: str = field(default=SETTINGS["on_edit"].default, compare=False)
    # A user's rule, which is active if `algo` is its name, and the overrides of its settings.
    user_rule: Rule | None = field(default=None, repr=False)
    user_values: tuple[tuple[str, float], ...] = field(default=(), repr=False)
    initial_table: InitialTable | None = field(default=None, repr=False)

    @property
    def rule(self) -> Rule:
        """The rule that `algo` names."""
        return self.rules[self.algo]

    @property
    def rules(self) -> dict[str, Rule]:
        """The built-in rules and the user's rule, by name."""
        if self.user_rule is None:
            return RULES
        return RULES | {self.user_rule.name: self.user_rule}

    @property
    def user_settings(self) -> dict[str, Setting]:
        """The settings that the user's rule declares, by key."""
        if self.user_rule is None:
            return {}
        return {setting.key: setting for setting in self.user_rule.settings}

    @property
    def initial_values(self) -> Floats | None:
        """The values of `initial_table`, if it is the kind of table that the rule learns."""
        table = self.initial_table
        if table is None or table.has_state_values != self.rule.learns_state_values:
            return None
        return table.values

    @property
    def exploration_config(self) -> Exploration:
        """The exploration settings, in the form that the loops read."""
        return Exploration(
            epsilon=self.epsilon,
            by_episode=self.epsilon_schedule == "episode",
            by_visits=self.epsilon_schedule == "visits",
            decay=self.epsilon_decay,
            minimum=self.epsilon_min,
            softmax=self.exploration == "softmax",
            temperature=self.temperature,
        )

    @property
    def has_uniform_epsilon(self) -> bool:
        """Whether exploration is ε-greedy with the same ε in every state."""
        return self.exploration != "softmax" and self.epsilon_schedule != "visits"

    @property
    def training_length(self) -> int:
        """The number of episodes, or for dynamic programming of sweeps, to train for."""
        return self.episodes if self.rule.is_sample_based else self.sweeps

    def get_setting(self, key: str) -> Setting:
        """Return the record of the setting `key`, preferring one that the user's rule declares."""
        user_settings = self.user_settings
        user_setting = user_settings.get(key) or user_settings.get(key.rstrip("_"))
        return user_setting or get_setting(key, user_settings)

    def get_value(self, setting: Setting) -> Any:
        """Return the value of `setting`, which is built in or belongs to the user's rule."""
        if setting is self.user_settings.get(setting.key):
            return dict(self.user_values).get(setting.key, setting.default)
        return getattr(self, setting.attribute)

    def uses_setting(self, key: str) -> bool:
        """Return whether a run with these settings reads the setting `key`."""
        is_user_key = key in self.user_settings
        if is_user_key and self.rule.is_user_defined:
            return True
        if key in SETTINGS:
            return SETTINGS[key].is_used_by(self)
        return not is_user_key

    def with_changes(self, changes: Mapping[str, object]) -> Self:
        """Return a copy with `changes` validated and applied. Their keys are those of `[agent]`.

        Every change takes effect: `epsilon_decay` also enables its schedule, and `alpha` disables
        a schedule that would ignore it, unless `changes` sets the schedule too.
        """
        algo = changes.get("algo")
        base = self.with_values({"algo": algo}) if isinstance(algo, Rule) else self
        values = {}
        for key, value in changes.items():
            if not isinstance(value, Rule):
                setting = base.get_setting(key)
                values[setting.key] = setting.validate(value)
        return base.with_values(self._find_implied_values(values) | values)

    def _find_implied_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return the schedules and the exploration strategy under which `values` take effect."""
        implied: dict[str, Any] = {}
        if "alpha" in values:
            implied["alpha_schedule"] = "constant"
        if "alpha_power" in values:
            implied["alpha_schedule"] = "visits"
        if "epsilon" in values:
            implied["exploration"] = "epsilon-greedy"
            if self.epsilon_schedule == "visits":
                implied["epsilon_schedule"] = "constant"
        if "epsilon_decay" in values or "epsilon_min" in values:
            implied["epsilon_schedule"] = "episode"
        if "temperature" in values:
            implied["exploration"] = "softmax"
        return implied

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with `values` set, and no implied change.

        `values["algo"]` may be a `Rule`. Keys that are neither built in nor declared by the user's
        rule are ignored.
        """
        field_values = {}
        for key in values.keys() & SETTINGS.keys():
            setting = SETTINGS[key]
            with suppress(InputError):  # a user's setting can have the same key and other limits
                field_values[setting.attribute] = setting.validate(values[key])

        user_rule = self.user_rule
        algo = values.get("algo")
        if isinstance(algo, Rule):
            field_values["algo"] = algo.name
            if algo.is_user_defined:
                user_rule = algo

        user_keys = [setting.key for setting in user_rule.settings] if user_rule else []
        merged_values = dict(self.user_values) | dict(values)
        user_values = tuple((key, merged_values[key]) for key in user_keys if key in merged_values)
        return replace(self, **field_values, user_rule=user_rule, user_values=user_values)

    def to_dict(self) -> dict[str, Any]:
        """Return the value of every setting by key, in a form that `with_changes` accepts."""
        records = SETTINGS | self.user_settings if self.rule.is_user_defined else SETTINGS
        return {key: self.get_value(setting) for key, setting in records.items()}

    def to_report_dict(self) -> dict[str, Any]:
        """Return the part of `to_dict` that results show, without settings of unrelated rules."""

        def is_listed(setting: Setting, value: object) -> bool:
            affects_result = self.uses_setting(setting.key) and setting.group != LAB_GROUP
            return setting.always_listed or affects_result or value != setting.default

        values = self.to_dict()
        return {
            key: value for key, value in values.items() if is_listed(self.get_setting(key), value)
        }


# `Settings` adds a field for each of `RULE_SETTINGS`, so a new rule needs no edit in this module.
if TYPE_CHECKING:
    Settings = CommonSettings
else:
    Settings = make_dataclass(
        "Settings",
        [
            (setting.attribute, type(setting.default), setting.default)
            for setting in RULE_SETTINGS.values()
        ],
        bases=(CommonSettings,),
        namespace={"__doc__": CommonSettings.__doc__},
        frozen=True,
    )
    Settings.__module__ = __name__  # pickle looks the class up in this module
