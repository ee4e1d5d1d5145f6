"""Expand worlds and lists of setting values into the variants of a comparison."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, product
from typing import Any, NamedTuple

from tdtui.agent.rule import Rule
from tdtui.agent.rules import DEFAULT_ALGO_PAIR, RULES
from tdtui.agent.setting_spec import Setting
from tdtui.agent.settings import RULE_SETTINGS, SETTINGS, Settings, get_setting
from tdtui.agent.user.rule import load_user_rule
from tdtui.errors import InputError
from tdtui.world.model import Environment

MAX_VARIANTS = 1000


class WorldVariant(NamedTuple):
    """A world, with the layout name and layout keys that distinguish it from the other worlds."""

    world: Environment
    swept_values: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Variant:
    """One combination of a world and settings, of which a comparison trains many seeds.

    `swept_values` has the keys in which the variants differ: "algo", "layout", layout keys and
    settings.
    """

    world: Environment
    settings: Settings
    swept_values: dict[str, Any] = field(default_factory=dict)


class _ParameterGrid(NamedTuple):
    """The validated values of every setting that was given."""

    values_by_algo: dict[str, dict[str, list[Any]]]  # by algorithm name, then by setting key
    value_counts: dict[str, int]  # by setting key: its distinct values over all algorithms
    swept_keys: set[str]  # settings that have several values, or values for each algorithm


def build_variants(worlds: Sequence[WorldVariant], choices: Mapping[str, object]) -> list[Variant]:
    """Return a variant for every combination of `choices` in each of `worlds`.

    `choices` maps a setting's key to one value, to several values, or to a dict of values by
    algorithm name. A rule that ignores a setting gets one variant for all values of that setting.
    """
    choices = dict(choices)
    algo_choice = choices.pop("algo", _select_default_algos(worlds[0].world.settings))
    algos = _validate_values("algo", algo_choice, _resolve_algo)
    user_settings = {
        setting.key: setting
        for algo in algos
        if isinstance(algo, Rule)
        for setting in algo.settings
    }
    grid = _build_parameter_grid(choices, algos, user_settings)
    _validate_swept_settings(grid, algos, user_settings)

    value_lists = [grid.values_by_algo[_get_algo_name(algo)] for algo in algos]
    combination_count = sum(math.prod(map(len, lists.values())) for lists in value_lists)
    validate_variant_count(len(worlds) * combination_count)

    variants = []
    for world, world_values in worlds:
        for algo, values_by_key in zip(algos, value_lists, strict=True):
            base = world.settings.with_changes({"algo": algo})
            for settings, setting_values in _expand_settings(base, values_by_key, grid.swept_keys):
                algo_value = {"algo": settings.algo} if len(algos) > 1 else {}
                swept_values = {**algo_value, **world_values, **setting_values}
                variants.append(Variant(world, settings, swept_values))
    return variants


def validate_variant_count(variant_count: int) -> None:
    """Raise `InputError` unless `variant_count` is from 1 to `MAX_VARIANTS`."""
    if not 1 <= variant_count <= MAX_VARIANTS:
        raise InputError(
            f"a comparison takes 1 to {MAX_VARIANTS:,} variants, not {variant_count:,}"
        )


def collect_keys(mappings: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the distinct keys of `mappings`, in order of first appearance."""
    return list(dict.fromkeys(chain.from_iterable(mappings)))


def _select_default_algos(settings: Settings) -> Sequence[str]:
    if settings.rule.learns_state_values:
        return settings.algo, settings.rule.counterpart_name
    return DEFAULT_ALGO_PAIR


def _resolve_algo(algo: object) -> object:
    """Return a user's rule as a `Rule`, and a built-in rule as its canonical name."""
    rule = load_user_rule(algo)
    if isinstance(rule, Rule):
        return rule if rule.is_user_defined else rule.name
    return get_setting("algo").validate(rule)


def _get_algo_name(algo: object) -> str:
    return algo.name if isinstance(algo, Rule) else str(algo)


def _validate_values(key: str, choice: object, validate: Callable[[object], Any]) -> list[Any]:
    """Return the distinct validated values of `choice`, which is one value or an iterable."""
    if isinstance(choice, str) or not isinstance(choice, Iterable):
        choice = [choice]
    distinct_values: dict[Any, None] = {}
    for value in choice:
        distinct_values[validate(value)] = None
        if len(distinct_values) > MAX_VARIANTS:
            raise InputError(f"{key} has more than {MAX_VARIANTS:,} values")
    if not distinct_values:
        raise InputError(f"{key} has no values: give at least one")
    return list(distinct_values)


def _build_parameter_grid(
    choices: Mapping[str, object], algos: Sequence[object], user_settings: dict[str, Setting]
) -> _ParameterGrid:
    # An unknown key is reported before any invalid value.
    settings_by_key = {
        key: user_settings.get(key)
        or user_settings.get(key.rstrip("_"))
        or get_setting(key, user_settings)
        for key in choices
    }
    algo_names = [_get_algo_name(algo) for algo in algos]
    values_by_algo: dict[str, dict[str, list[Any]]] = {name: {} for name in algo_names}
    value_counts = {}
    swept_keys = set()
    for key, setting in settings_by_key.items():
        setting_values = _split_by_algo(key, choices[key], setting.validate, algo_names)
        for algo_name, values in setting_values.items():
            values_by_algo[algo_name][setting.key] = values
        value_counts[setting.key] = len(set(chain.from_iterable(setting_values.values())))
        if isinstance(choices[key], Mapping):
            swept_keys.add(setting.key)
    swept_keys.update(key for key, value_count in value_counts.items() if value_count > 1)
    return _ParameterGrid(values_by_algo, value_counts, swept_keys)


def _split_by_algo(
    key: str, choice: object, validate: Callable[[object], Any], algo_names: Sequence[str]
) -> dict[str, list[Any]]:
    """Return the valid values of setting `key` for each of `algo_names` that `choice` covers."""
    if not isinstance(choice, Mapping):
        return dict.fromkeys(algo_names, _validate_values(key, choice, validate))
    values_by_algo = {}
    for algo, values in choice.items():
        name = algo if algo in algo_names else _get_algo_name(_resolve_algo(algo))
        if name in algo_names:
            values_by_algo[name] = _validate_values(key, values, validate)
    return values_by_algo


def _validate_swept_settings(
    grid: _ParameterGrid, algos: Sequence[object], user_settings: dict[str, Setting]
) -> None:
    """Reject a sweep over the seed, or over a rule's setting that none of `algos` reads."""
    if "seed" in grid.swept_keys:
        raise InputError("seed takes one number, the first seed of every variant, not a list")
    for key, setting in RULE_SETTINGS.items():
        if grid.value_counts.get(key, 0) <= 1 or key in user_settings:
            continue
        reading_algos = [name for name, rule in RULES.items() if setting in rule.settings]
        if set(reading_algos).isdisjoint(algos):
            raise InputError(
                f"a sweep over {key} changes nothing without {' or '.join(reading_algos)}"
            )


def _expand_settings(
    base: Settings, values_by_key: Mapping[str, list[Any]], swept_keys: set[str]
) -> Iterator[tuple[Settings, dict[str, Any]]]:
    """Yield the settings and the swept values of each combination that the rule distinguishes.

    The first key of `values_by_key` varies slowest. A swept setting that the rule ignores keeps
    its value in `base`.
    """
    base_values = base.to_dict()
    keys = [key for key in values_by_key if key in SETTINGS or key in base.user_settings]
    ordered_swept_keys = [key for key in base_values if key in swept_keys]
    seen_combinations = set()
    for combination in product(*(values_by_key[key] for key in keys)):
        settings = base.with_changes(dict(zip(keys, combination, strict=True)))
        values = settings.to_dict()
        swept_values = {
            key: values[key] for key in ordered_swept_keys if settings.uses_setting(key)
        }
        effective_combination = tuple(swept_values.items())
        if effective_combination in seen_combinations:
            continue
        seen_combinations.add(effective_combination)
        ignored_keys = [key for key in ordered_swept_keys if key not in swept_values]
        yield settings.with_values({key: base_values[key] for key in ignored_keys}), swept_values
