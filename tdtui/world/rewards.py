"""The rewards of a grid layout: fixed, equally likely, weighted or normally distributed."""

import math
from collections.abc import Iterable
from typing import Any, Self

from tdtui.agent.settings import MAX_REWARD
from tdtui.text import join_numbers
from tdtui.world.parse_errors import KeyPath, LayoutError, create_value_error, format_key
from tdtui.world.probabilities import parse_distribution
from tdtui.world.values import is_number_in_range

Reward = tuple[float, ...]  # equally likely values, unless it is a `RewardDistribution`

_NORMAL_KEYS = {"mean", "std"}
_WEIGHTED_KEYS = {"values", "probabilities"}
REWARD_TABLE_KEYS = (_NORMAL_KEYS, _WEIGHTED_KEYS)
_MAX_DESCRIBED_VALUES = 10


class RewardDistribution(tuple[float, ...]):
    """Values with their `probabilities`, plus normal noise with the standard deviation `std`."""

    probabilities: tuple[float, ...]
    std: float

    def __new__(
        cls, values: Iterable[float], probabilities: Iterable[float] = (1.0,), std: float = 0.0
    ) -> Self:
        reward = super().__new__(cls, values)
        reward.probabilities = tuple(probabilities)
        reward.std = std
        return reward

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RewardDistribution) and self.to_dict() == other.to_dict()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((tuple(self), self.probabilities, self.std))

    def to_dict(self) -> dict[str, Any]:
        """Return the table that gives this reward in a layout."""
        if self.std:
            return {"mean": self[0], "std": self.std}
        return {"values": list(self), "probabilities": list(self.probabilities)}


def parse_reward(value: Any, key: KeyPath) -> Reward:
    """Return the reward in `value`: a number, a nonempty list, or a weighted or normal table."""
    if not isinstance(value, dict):
        return _parse_reward_values(value, key)
    if value.keys() == _NORMAL_KEYS:
        return _parse_normal_reward(value["mean"], value["std"], key)
    if value.keys() == _WEIGHTED_KEYS:
        return _parse_weighted_reward(value["values"], value["probabilities"], key)
    raise LayoutError(
        f"{format_key(key)} must have either the keys values and probabilities, or mean and std, "
        f"and it has {', '.join(map(str, value))[:100] or 'none'}",
        key=key,
    )


def _parse_reward_values(value: Any, key: KeyPath) -> Reward:
    is_nonempty_list = isinstance(value, list | tuple) and len(value) > 0
    rewards = value if is_nonempty_list else [value]
    for reward in rewards:
        if not is_number_in_range(reward, -MAX_REWARD, MAX_REWARD):
            expected = f"a finite number from {-MAX_REWARD:g} to {MAX_REWARD:g}, or a list of them"
            raise create_value_error(key, expected, reward)
    return tuple(map(float, rewards))


def _parse_normal_reward(mean: Any, std: Any, key: KeyPath) -> Reward:
    for name, number, minimum in (("mean", mean, -MAX_REWARD), ("std", std, 0)):
        if not is_number_in_range(number, minimum, MAX_REWARD):
            expected = f"a number from {minimum:g} to {MAX_REWARD:g}"
            raise create_value_error((*key, name), expected, number)
    return RewardDistribution([float(mean)], std=float(std)) if std else (float(mean),)


def _parse_weighted_reward(values: Any, probabilities: Any, key: KeyPath) -> Reward:
    rewards = _parse_reward_values(values, (*key, "values"))
    probabilities_key = (*key, "probabilities")
    if not isinstance(probabilities, list | tuple) or len(probabilities) != len(rewards):
        expected = f"a list of length {len(rewards):,}, like values"
        raise create_value_error(probabilities_key, expected, probabilities)
    weights = parse_distribution(probabilities, probabilities_key)
    possible_rewards = [reward for reward, weight in zip(rewards, weights, strict=True) if weight]
    if len(possible_rewards) == 1:
        return tuple(possible_rewards)
    return RewardDistribution(possible_rewards, filter(None, weights))


def list_relative_weights(reward: Reward) -> list[float]:
    """Return each value's probability times the number of values: exactly 1 if all are equal."""
    if isinstance(reward, RewardDistribution):
        return [probability * len(reward) for probability in reward.probabilities]
    return [1.0] * len(reward)


def get_reward_std(reward: Reward) -> float:
    """Return the standard deviation of the normal noise in `reward`, which is 0 without noise."""
    return reward.std if isinstance(reward, RewardDistribution) else 0.0


def is_random_reward(reward: Reward) -> bool:
    """Return whether `reward` has several values or normal noise."""
    return len(reward) > 1 or get_reward_std(reward) > 0


def compute_mean_reward(reward: Reward) -> float:
    """Return the expectation of `reward`."""
    weights = list_relative_weights(reward)
    weighted_values = (value * weight for value, weight in zip(reward, weights, strict=True))
    return math.fsum(weighted_values) / len(reward)


def describe_reward(reward: Reward) -> str:
    """Return `reward` in words, as in "-12 or 10", "-1 (98%) or -40 (2%)" or "0 (std 1)"."""
    if not isinstance(reward, RewardDistribution):
        return join_numbers(reward, " or ")
    if reward.std:
        return f"{reward[0]:.15g} (std {reward.std:.15g})"
    if len(reward) > _MAX_DESCRIBED_VALUES:
        return f"one of {len(reward):,} values (mean {compute_mean_reward(reward):.4g})"
    pairs = zip(reward, reward.probabilities, strict=True)
    return " or ".join(f"{value:.15g} ({100 * probability:.4g}%)" for value, probability in pairs)


def serialize_reward(reward: Reward | None) -> Any:
    """Return `reward` for JSON: a list of equally likely values, or its table in a layout."""
    return reward.to_dict() if isinstance(reward, RewardDistribution) else reward
