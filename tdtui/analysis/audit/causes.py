"""The ways in which a program can differ from the stated one, for traces and for rule files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tdtui.agent.rules import RULES
from tdtui.agent.settings import SETTINGS, Settings


@dataclass(frozen=True)
class Cause:
    """One difference between a program and the stated one.

    A cause without an `option` is always a mistake. One with an `option` is a legitimate choice,
    unless the user stated that option. Equality ignores `setting_changes` and `value`, so a fitted
    cause equals the constant that it was made from.
    """

    name: str  # the identifier in JSON and CSV output
    title: str
    advice: str = ""
    option: str = ""
    setting_changes: Mapping[str, Any] = field(default_factory=dict, compare=False)
    value: float | None = field(default=None, compare=False)  # of the setting `name`, once fitted


# Mistakes in the code.
BOOTSTRAPS_FROM_TERMINAL = Cause(
    "bootstraps-from-terminal",
    "bootstrapping from a terminal state",
    "Nothing follows a terminal state. When terminated is true, the target is the reward alone.",
)
TRUNCATION_AS_TERMINAL = Cause(
    "cut-off-as-terminal",
    "treating a cut-off as terminal",
    "A step limit stops the episode, but s′ still has a future. End the loop on terminated or "
    "truncated, and leave s′ out of the target on terminated only.",
)
SKIPS_LAST_STEP = Cause(
    "skips-last-step",
    "not learning from the last step",
    "The step that ends an episode often pays the most. Update first, and then leave the loop.",
)
MISSING_OLD_VALUE = Cause(
    "missing-old-value",
    "a missing - Q(s,a)",
    "The step is α⋅(target - Q(s,a)). With α⋅target alone, values pile up instead of settling.",
)
USES_CURRENT_STATE = Cause(
    "uses-own-state",
    "looking ahead from s and not from s′",
    "The target needs the values of the next state. Move s on only after the update.",
)
USES_SAME_ACTION = Cause(
    "uses-same-action",
    "looking ahead with the action just taken",
    "The target reads Q(s′,a). The next state has its own choice of action.",
)
FIRST_VISIT_IS_REWARD = Cause(
    "first-visit-is-reward",
    "setting Q to r on a first visit",
    "A first update is like any other: it moves the initial value toward the whole target.",
)
USES_ARGMAX = Cause(
    "uses-argmax",
    "argmax in place of max",
    "argmax is the number of the best action. The target needs its value, which is the max.",
)
NOT_THE_MAX = Cause(
    "not-the-max",
    "a value of s′ that is not the max",
    "Q-learning's target needs the largest value among all the actions, whichever is taken next.",
)
NEXT_ACTION_NOT_TAKEN = Cause(
    "next-action-not-taken",
    "updating with one next action and taking another",
    "Draw a′ once, before the update, and carry it over as the action of the next step.",
)
EPSILON_NOT_SHARED = Cause(
    "epsilon-not-shared",
    "an ε that is not shared among the actions",
    "Each of n actions gets ε/n, and the greedy one 1 - ε more, so that the chances add up to 1.",
)
UNNORMALIZED_PROBABILITIES = Cause(
    "chances-do-not-add-up",
    "chances in the expectation that do not add up to 1",
    "Give every action ε/n. Then add 1 - ε to one best action, or share it among those that tie.",
)
INTEGER_TABLE = Cause(
    "integer-table",
    "a table of integers",
    "Such a table drops the fraction of every new value. Fill it with floats: 0.0, not 0.",
)
TIES_TO_FIRST = Cause(
    "ties-to-first",
    "ties that always go to the first action",
    "argmax gives the first of equal values, and a new table is all ties. Draw among them.",
)
IMPOSSIBLE_TRANSITION = Cause(
    "impossible-transition", "a transition that the layout does not allow"
)

# A setting that has another value, which is fitted to the trace.
FITTED_ALPHA = Cause(
    "alpha", "a different α", option="alpha", setting_changes={"alpha_schedule": "constant"}
)
FITTED_GAMMA = Cause("gamma", "a different γ", option="gamma")
FITTED_EPSILON = Cause(
    "epsilon", "a different ε", option="epsilon", setting_changes={"epsilon_schedule": "constant"}
)
FITTED_Q0 = Cause("q0", "a different initial value", option="q0")
SETTING_SYMBOLS = {FITTED_ALPHA: "α", FITTED_GAMMA: "γ", FITTED_EPSILON: "ε", FITTED_Q0: "Q₀"}
FITTED_SETTINGS = frozenset(SETTING_SYMBOLS)

# Choices that a right program may make.
RANDOM_TABLE = Cause("q0", "initial values of its own", option="q0")
CUSTOM_ALPHA_SCHEDULE = Cause("alpha", "its own schedule for α", option="alpha_schedule")
CUSTOM_EPSILON_SCHEDULE = Cause("epsilon", "its own schedule for ε", option="epsilon_schedule")
ALPHA_BY_VISITS = Cause(
    "alpha-by-visits",
    "α = 1/n(s,a) in place of a constant",
    option="alpha_schedule",
    setting_changes={"alpha_schedule": "visits", "alpha_power": 1.0},
)
EXPLORES_NON_GREEDY_ONLY = Cause(
    "epsilon", "an ε that only the other actions share", option="exploration"
)
MASKED_ACTIONS = Cause("masked", "states that offer only some of the actions", option="actions")
UNSEEN_ACTIONS = Cause("actions", "actions that the trace never takes", option="actions")

# These have many free parameters, so they fit more traces than a mistake or a setting does.
NONPARAMETRIC_CAUSES = frozenset({RANDOM_TABLE, CUSTOM_ALPHA_SCHEDULE, CUSTOM_EPSILON_SCHEDULE})


class AuditableRule(NamedTuple):
    """How causes refer to a rule that can be audited."""

    cause_name: str  # of using this rule's target where another rule was stated
    next_value_text: str  # what its target takes from s′


AUDITABLE_RULES = {
    "q-learning": AuditableRule("uses-max", "the max"),
    "sarsa": AuditableRule("uses-next-action", "Q(s′,a′)"),
    "expected-sarsa": AuditableRule("uses-expectation", "the expectation"),
}


def list_mistakes(settings: Settings) -> list[Cause]:
    """Return the known mistakes in the update of `settings.algo`, in the order of reporting."""
    mistakes = [INTEGER_TABLE, BOOTSTRAPS_FROM_TERMINAL, TRUNCATION_AS_TERMINAL, SKIPS_LAST_STEP]
    mistakes += [
        _create_wrong_rule_cause(settings.algo, used_algo)
        for used_algo in AUDITABLE_RULES
        if used_algo != settings.algo
    ]
    if settings.algo == "q-learning":
        mistakes.append(USES_ARGMAX)
    elif settings.algo == "sarsa":
        mistakes.append(NEXT_ACTION_NOT_TAKEN)
    elif has_epsilon_in_target(settings):
        mistakes += [EPSILON_NOT_SHARED, UNNORMALIZED_PROBABILITIES]
    mistakes += [MISSING_OLD_VALUE, USES_CURRENT_STATE, USES_SAME_ACTION, FIRST_VISIT_IS_REWARD]
    if settings.algo == "q-learning":
        mistakes.append(NOT_THE_MAX)  # last, because it subsumes several others
    return mistakes


def _create_wrong_rule_cause(stated_algo: str, used_algo: str) -> Cause:
    stated = AUDITABLE_RULES[stated_algo]
    used = AUDITABLE_RULES[used_algo]
    return Cause(
        used.cause_name,
        f"{used.next_value_text} where {RULES[stated_algo].label} needs {stated.next_value_text}",
        f"That makes it {RULES[used_algo].label}.",
        option="algo",
        setting_changes={"algo": used_algo},
    )


def list_perturbed_settings(settings: Settings) -> list[Cause]:
    """Return causes with valid values near those of `settings`, each setting's farthest first."""
    distances: dict[Cause, tuple[float, ...]] = {
        FITTED_ALPHA: (settings.alpha / 2, settings.alpha / 10),
        FITTED_GAMMA: (0.5, 0.1, 0.01),
        FITTED_EPSILON: (0.1, 0.05) if has_epsilon_in_target(settings) else (),
        FITTED_Q0: (10, 1),
    }
    perturbed = []
    for cause, cause_distances in distances.items():
        setting = SETTINGS[cause.name]
        current_value = getattr(settings, cause.name)
        for distance in cause_distances:
            for offset in (-distance, distance):
                value = round(current_value + offset, 12)
                if offset != 0 and setting.minimum <= value <= setting.maximum:
                    perturbed.append(replace(cause, value=value))
    return perturbed


def has_epsilon_in_target(settings: Settings) -> bool:
    """Return whether the TD target depends on ε, so that a trace can show its value."""
    return settings.algo == "expected-sarsa" and settings.exploration == "epsilon-greedy"


def format_cause(cause: Cause) -> str:
    """Return the title of `cause`, with its fitted value if it has one."""
    if cause.value is None:
        return cause.title
    return f"{cause.title} ({SETTING_SYMBOLS[cause]} = {cause.value:.10g} fits)"


def format_causes(causes: Iterable[Cause]) -> str:
    """Return `causes` as one phrase, joined by "and"."""
    return " and ".join(map(format_cause, causes))


def format_flag(key: str) -> str:
    """Return the command-line option for the setting `key`."""
    return f"--{key.replace('_', '-')}"


def format_options(cause: Cause, settings: Settings) -> str:
    """Return the options that make `cause` legitimate, except those already in `settings`."""
    changes = dict(cause.setting_changes)
    if cause.value is not None:
        changes = {cause.option: cause.value} | changes
    return " ".join(
        f"{format_flag(key)} {value if isinstance(value, str) else format(value, '.10g')}"
        for key, value in changes.items()
        if value != getattr(settings, key)
    )
