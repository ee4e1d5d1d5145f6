"""The random number generator, and sampling of start states and outcomes from an MDP.

The generator is SplitMix64. Its whole state is one counter, held in the one-element array `rng`.
NumPy's generators would cost a call for each draw and 60 µs for each entry into compiled code,
and do not guarantee the same numbers in later versions, which saved labs depend on.
"""

import math
from typing import Any

from tdtui.agent.features import WITH_NORMAL_REWARDS, WITH_RANDOM_OUTCOMES
from tdtui.agent.types import INDEX_MASK, Array
from tdtui.mdp import Dynamics

COUNTER_INCREMENT = 0x9E3779B97F4A7C15  # added for each draw
UINT64_MASK = 0xFFFFFFFFFFFFFFFF  # makes Python's integers wrap around as compiled ones do
DRAW_RANGE = 1 << 53  # the number of distinct draws, which is the precision of a float


def hash_counter(bits: Any) -> Any:
    """Return the SplitMix64 hash of `bits`, a 64-bit integer or an array of them.

    Hashing a seed gives an initial counter that is far from those of consecutive seeds.
    """
    bits = ((bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9) & UINT64_MASK
    bits = ((bits ^ (bits >> 27)) * 0x94D049BB133111EB) & UINT64_MASK
    return bits ^ (bits >> 31)


def draw_bits(rng: Array) -> int:
    """Advance `rng` and return a uniform integer in [0, `DRAW_RANGE`)."""
    counter = (rng[0] + COUNTER_INCREMENT) & UINT64_MASK
    rng[0] = counter
    # The mask changes no bit, but makes the result a signed integer for Numba.
    draw: int = (hash_counter(counter) >> 11) & (DRAW_RANGE - 1)
    return draw


def draw_uniform(rng: Array) -> float:
    """Advance `rng` and return a uniform float in [0, 1)."""
    return draw_bits(rng) / DRAW_RANGE


def draw_index(rng: Array, count: int) -> int:
    """Return a uniform integer in [0, `count`). `rng` advances only if `count` is above 1."""
    return int(draw_bits(rng) / DRAW_RANGE * count) if count > 1 else 0


def draw_start_state(mdp: Dynamics, rng: Array) -> int:
    """Sample a start state. `rng` advances only if `mdp` has more than one."""
    low = 0
    high = len(mdp.starts) - 1
    if high:
        draw = draw_uniform(rng) * mdp.start_cumulative[high]
        while low < high:  # a binary search, since Numba cannot compile `bisect`
            middle = (low + high) >> 1
            if draw < mdp.start_cumulative[middle]:
                high = middle
            else:
                low = middle + 1
    return int(mdp.starts[low] & INDEX_MASK)


def draw_outcome(mdp: Dynamics, pair: int, rng: Array) -> int:
    """Sample the index of an outcome of `pair`, which is state × action count + action.

    `rng` advances only if `mdp` is stochastic.
    """
    cumulative = mdp.cumulative
    if WITH_RANDOM_OUTCOMES and len(cumulative):
        draw = draw_uniform(rng)
        outcome: int = mdp.outcome_offsets[pair & INDEX_MASK] & INDEX_MASK
        # The processor cannot predict a branch on a random draw, so the first three outcomes are
        # selected with arithmetic.
        is_past_first = draw >= cumulative[outcome]
        is_past_second = draw >= cumulative[outcome + 1]
        skipped_count: int = is_past_first + (is_past_first & is_past_second)
        outcome += skipped_count
        while draw >= cumulative[outcome & INDEX_MASK]:
            outcome += 1
        return outcome & INDEX_MASK
    return pair & INDEX_MASK


def draw_reward(mdp: Dynamics, outcome: int, rng: Array) -> float:
    """Sample the reward of `outcome`. `rng` advances only if it is normally distributed."""
    reward: float = mdp.reward[outcome]
    if WITH_NORMAL_REWARDS and len(mdp.reward_std) and mdp.reward_std[outcome]:
        # The Box-Muller transform.
        radius = math.sqrt(-2 * math.log(1 - draw_uniform(rng)))
        angle = 2 * math.pi * draw_uniform(rng)
        reward += mdp.reward_std[outcome] * radius * math.cos(angle)
    return reward
