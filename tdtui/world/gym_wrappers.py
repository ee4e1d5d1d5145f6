"""Inspects and copies the wrapper chain of a Gymnasium environment."""

from contextlib import suppress
from copy import deepcopy
from typing import Any

from tdtui.errors import InputError

# Wrappers that only draw or write files. Qualified names avoid importing their packages.
_OUTPUT_WRAPPERS = {
    "gymnasium.wrappers.rendering.HumanRendering",
    "gymnasium.wrappers.rendering.RecordVideo",
    "gymnasium.wrappers.rendering.RenderCollection",
    "stable_baselines3.common.monitor.Monitor",
}
# The classes that `gymnasium.make("tdtui/Grid-v0")` instantiates.
_DEFAULT_CLASSES = {
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "gymnasium.wrappers.common.TimeLimit",
    "tdtui.gym.GridEnv",
    "tdtui.gym.StepLimit",
}
_SHARED_ATTRIBUTES = ("P", "world")  # large, and only read by `step`


def list_wrapper_chain(env: Any) -> list[Any]:
    """Return the wrappers of `env` from the outermost inwards, followed by the base environment."""
    base = getattr(env, "unwrapped", env)
    chain = [env]
    while chain[-1] is not base and hasattr(chain[-1], "env"):
        chain.append(chain[-1].env)
    return chain


def is_default_grid_env(env: Any) -> bool:
    """Return whether `env` is tdtui's own environment with no wrapper beyond the default ones."""
    return all(_get_class_name(layer) in _DEFAULT_CLASSES for layer in list_wrapper_chain(env))


def list_time_limits(env: Any) -> list[int]:
    """Return the `max_episode_steps` of the spec of `env` and of each `TimeLimit` in its chain."""
    limits = [getattr(layer, "_max_episode_steps", None) for layer in list_wrapper_chain(env)]
    limits.append(getattr(getattr(env, "spec", None), "max_episode_steps", None))
    return [limit for limit in limits if limit is not None and limit > 0]


def reject_transforming_wrappers(env: Any, name: str) -> None:
    """Raise InputError if `env`, called `name`, has an observation, action or reward wrapper."""
    for wrapper in list_wrapper_chain(env)[:-1]:
        for method in ("observation", "action", "reward"):
            if hasattr(type(wrapper), method):
                raise InputError(
                    f"{type(wrapper).__name__} changes the {method}s of {name}, and its transition "
                    "table does not show that. Pass the environment without this wrapper."
                )


def copy_environment(env: Any) -> Any:
    """Return a copy of `env` that does not render, and whose episodes leave `env` unchanged.

    Attributes that cannot be copied, such as windows and open files, are shared.
    """
    memo: dict[int, Any] = {}
    copied_layers = []
    for layer in reversed(list_wrapper_chain(env)):
        if _get_class_name(layer) in _OUTPUT_WRAPPERS:
            memo[id(layer)] = memo[id(layer.env)]
        else:
            layer_class: Any = type(layer)
            memo[id(layer)] = layer_class.__new__(layer_class)
            copied_layers.append(layer)
    for layer in copied_layers:
        attributes = vars(memo[id(layer)])
        for name, value in vars(layer).items():
            attributes[name] = value if name in _SHARED_ATTRIBUTES else _try_deepcopy(value, memo)
        if attributes.get("render_mode") == "human":
            attributes["render_mode"] = None
    return memo[id(env)]


def _try_deepcopy(value: Any, memo: dict[int, Any]) -> Any:
    """Return a deep copy of `value`, or `value` itself if it cannot be copied."""
    updated_memo = dict(memo)  # a failed copy would leave incomplete objects in `memo`
    with suppress(Exception):
        value = deepcopy(value, updated_memo)
        memo.update(updated_memo)
    return value


def _get_class_name(layer: Any) -> str:
    return f"{type(layer).__module__}.{type(layer).__qualname__}"
