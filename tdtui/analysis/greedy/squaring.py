"""The exact statistics of a greedy chain's episodes under any step limit, by repeated squaring.

The time is cubic in the number of states, and logarithmic in the step limit. Chains of one size
are stacked, so that NumPy's cost for each call is shared among them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tdtui.agent.types import Booleans, Floats
from tdtui.analysis.exact.progress import ProgressMeter
from tdtui.analysis.greedy.chain import (
    FAILURE_STATE,
    FIRST_STATE,
    NEGLIGIBLE_PROBABILITY,
    NEGLIGIBLE_STEPS,
    SUCCESS_STATE,
    VARIANCE_TOLERANCE,
    ChainBuffers,
)

SIZE_MULTIPLE = 8  # chains are padded to a multiple of this many states, so that more can stack


class Segment(NamedTuple):
    """What happens in a fixed number of steps. Each array is [chain, first state, column]."""

    transitions: Floats  # by last state: its probability
    deviations: Floats  # by last state: E[(return − `mean`) × 1{ending there}]
    value: Floats  # this and the following have one column
    mean: Floats
    variance: Floats

    def select_chains(self, mask: Booleans) -> "Segment":
        """Return the segments of the chains for which `mask` is true."""
        return Segment._make(array[mask] for array in self)


def get_padded_size(state_count: int) -> int:
    """Return the number of states in the segments of a chain of `state_count` states."""
    return -(-state_count // SIZE_MULTIPLE) * SIZE_MULTIPLE


def build_one_step_segment(chain: ChainBuffers, state_count: int, edge_count: int) -> Segment:
    """Return the segment of one step of `chain`, as a stack of one."""
    size = get_padded_size(state_count)
    sources, targets, probabilities, rewards = (array[:edge_count] for array in chain[:4])
    mean, mean_square = np.zeros((2, size))
    mean[FIRST_STATE:state_count] = chain.mean_reward[FIRST_STATE:state_count]
    mean_square[FIRST_STATE:state_count] = chain.mean_square_reward[FIRST_STATE:state_count]
    transitions, deviations = np.zeros((2, size, size))
    transitions[:FIRST_STATE, :FIRST_STATE] = np.eye(FIRST_STATE)
    transitions[state_count:, FAILURE_STATE] = 1
    np.add.at(transitions, (sources, targets), probabilities)
    np.add.at(deviations, (sources, targets), probabilities * (rewards - mean[sources]))
    variance = mean_square - mean**2
    variance[variance < VARIANCE_TOLERANCE * mean_square] = 0
    mean_column = mean[None, :, None]
    return Segment(
        transitions[None], deviations[None], mean_column, mean_column, variance[None, :, None]
    )


@np.errstate(all="ignore")
def compute_moments_by_squaring(
    one_step_segments: Sequence[Segment],
    start_probability: Floats,
    gamma: float,
    max_steps: int,
    meter: ProgressMeter,
) -> Floats:
    """Return the `Moments` of each chain, shaped [chain, 4]. The segments must have one size.

    An episode is composed of segments of 1, 2, 4... steps, one for each set bit of `max_steps`.
    """
    segment = Segment._make(map(np.concatenate, zip(*one_step_segments, strict=True)))
    chain_count, size, _ = segment.transitions.shape
    negligible_variance = VARIANCE_TOLERANCE * (segment.variance + segment.mean**2).max(axis=(1, 2))
    distribution = np.zeros((chain_count, 1, size))
    distribution[..., FIRST_STATE : FIRST_STATE + len(start_probability)] = start_probability
    episode = Segment(distribution, np.zeros_like(distribution), *np.zeros((3, chain_count, 1, 1)))

    moments = np.zeros((chain_count, 4))
    unfinished_chains = np.arange(chain_count)
    episode_steps = 0
    for bit in range(max_steps.bit_length()):
        meter.advance(1 / max_steps.bit_length())
        segment_steps = 1 << bit
        running_mass = segment.transitions[..., FIRST_STATE:].sum(axis=2).max(axis=1)
        is_last_bit = bit == max_steps.bit_length() - 1
        # If every episode ends within this segment, the rest of the step limit adds nothing.
        is_finished = (running_mass * max_steps < NEGLIGIBLE_STEPS) | is_last_bit
        is_bit_set = max_steps & segment_steps != 0
        if is_bit_set or is_finished.any():
            extended = _concatenate_segments(episode, segment, gamma**episode_steps)
            moments[unfinished_chains[is_finished]] = _get_moments(extended)[is_finished]
            if is_bit_set:
                episode = extended
                episode_steps += segment_steps
        if is_finished.all():
            break
        if is_finished.any():
            unfinished_chains = unfinished_chains[~is_finished]
            episode = episode.select_chains(~is_finished)
            segment = segment.select_chains(~is_finished)
        segment = _concatenate_segments(segment, segment, gamma**segment_steps)
    variance = moments[:, 3]
    variance[variance < negligible_variance] = 0
    return moments


def _get_moments(episode: Segment) -> Floats:
    success_rate = episode.transitions[:, :, SUCCESS_STATE, None]
    return np.concatenate([success_rate, episode.value, episode.mean, episode.variance], 2)[:, 0]


def _concatenate_segments(first: Segment, second: Segment, discount: float) -> Segment:
    """Return the segment of `first` and then `second`, by the law of total variance.

    `discount` is γ to the power of the number of steps in `first`.
    """
    second_mean = first.transitions @ second.mean
    offsets = second.mean.mT - second_mean  # by first state and middle state
    middle_deviations = first.deviations + first.transitions * offsets
    added_variance = np.vecdot(middle_deviations + first.deviations, offsets)[..., None]
    transitions = first.transitions @ second.transitions
    deviations = middle_deviations @ second.transitions + first.transitions @ second.deviations
    is_significant = transitions >= NEGLIGIBLE_PROBABILITY
    transitions *= is_significant
    deviations *= is_significant
    # Without normalizing, the rounding error in a row's sum would double with each squaring.
    ones = np.ones((transitions.shape[2], 1))  # a product sums short rows faster than `sum`
    transitions /= transitions @ ones
    deviations -= transitions * (deviations @ ones)
    return Segment(
        transitions=transitions,
        deviations=deviations,
        value=first.value + discount * (first.transitions @ second.value),
        mean=first.mean + second_mean,
        variance=first.variance + first.transitions @ second.variance + added_variance,
    )
