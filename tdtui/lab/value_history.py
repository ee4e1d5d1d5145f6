"""Samples of a run's value table over time, from which the inspector plots any cell's history."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tdtui.agent.learner import Learner
from tdtui.agent.types import UNAVAILABLE

LARGE_TABLE_PAIRS = 20_000
STEP_RATIO = 1.2  # between the steps of consecutive samples
LARGE_TABLE_STEP_RATIO = 4


@dataclass(frozen=True, eq=False)
class Sample:
    """A sample is a sparse copy of the table after `steps` steps."""

    steps: int
    pairs: NDArray[np.uint32]  # the sorted flat indices of the visited or changed entries
    values: NDArray[np.float32]  # one for each of `pairs`


class ValueHistory:
    """This samples a table of `pair_count` entries at geometrically spaced steps.

    Learning slows down as it proceeds, so few samples describe even a long run.
    """

    def __init__(self, pair_count: int) -> None:
        self._step_ratio = STEP_RATIO if pair_count <= LARGE_TABLE_PAIRS else LARGE_TABLE_STEP_RATIO
        self.samples: list[Sample] = []

    def find_next_sample_step(self, step: int) -> int:
        """Return the first step after `step` at which a sample is due."""
        exponent = int(math.log(step + 1, self._step_ratio)) - 1
        while (sample_step := math.ceil(self._step_ratio**exponent)) <= step:
            exponent += 1
        return sample_step

    def record_if_due(self, learner: Learner) -> None:
        """Sample the table of `learner`, if a sample is due and no earlier pass has taken it."""
        step = learner.position.steps
        if self.find_next_sample_step(step - 1) != step:
            return
        if any(sample.steps == step for sample in self.samples):
            return
        is_changed = (learner.q != learner.settings.q0) & (learner.q != UNAVAILABLE)
        pairs = np.flatnonzero((learner.visits != 0) | is_changed)
        with np.errstate(over="ignore"):
            values = learner.q.take(pairs).astype(np.float32)
        self.samples.append(Sample(step, pairs.astype(np.uint32), values))
        self.samples.sort(key=lambda sample: sample.steps)

    def discard_after(self, step: int) -> None:
        """Delete the samples that are later than `step`."""
        self.samples = [sample for sample in self.samples if sample.steps <= step]

    def get_state_history(self, learner: Learner, state: int, max_rows: int) -> NDArray[np.float64]:
        """Return Q(`state`, ·) over time, with shape [time, action] and at most `max_rows` rows.

        The first row holds the initial values and the last the current ones. The rows between
        are samples from the first visit of `state` onwards.
        """
        action_count = learner.q.shape[1]
        pair_bounds = np.array([state * action_count, (state + 1) * action_count], np.uint32)
        matches = []
        for sample in self.samples:
            start, stop = sample.pairs.searchsorted(pair_bounds)
            if stop > start and sample.steps < learner.position.steps:
                matches.append((sample, slice(start, stop)))
        sample_count = min(len(matches), max_rows - 2)
        history = np.full((sample_count + 2, action_count), learner.settings.q0)
        if (initial_values := learner.settings.initial_values) is not None:
            np.copyto(history[0], initial_values[state], where=~np.isnan(initial_values[state]))
        for index in range(sample_count):
            sample, entries = matches[index * len(matches) // sample_count]
            history[index + 1, sample.pairs[entries] - pair_bounds[0]] = sample.values[entries]
        history[-1] = learner.q[state]
        return history
