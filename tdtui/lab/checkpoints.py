"""Checkpoints to replay a run from: pruning them, and verifying those that were loaded.

A saved lab may come from a processor whose `exp` differs in the last bit. A replay then diverges
from the stored run, so it is not shown until it has reached the next stored checkpoint.
"""

from bisect import bisect_right
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tdtui.agent.episode_stats import LearningCurve
from tdtui.agent.learner import Learner, Snapshot
from tdtui.agent.types import Array

MAX_SAVED_ANCHORS = 2


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A checkpoint holds the complete state of a run at one step."""

    snapshot: Snapshot
    curve: LearningCurve
    applied_change_count: int  # how many changes of the script had been applied

    @property
    def steps(self) -> int:
        """The number of steps that the run had made."""
        return self.snapshot.position.steps


class CheckpointLimits(NamedTuple):
    """A run keeps `max_count` checkpoints, or as few as `min_count` if they exceed `max_bytes`."""

    min_count: int
    max_count: int
    max_bytes: int


# With fewer than `min_count`, a short rewind would replay much of a long run.
ACTIVE_LIMITS = CheckpointLimits(min_count=10, max_count=48, max_bytes=48 << 20)
INACTIVE_LIMITS = CheckpointLimits(min_count=5, max_count=48, max_bytes=12 << 20)


def prune_checkpoints(
    checkpoints: list[Checkpoint],
    current_step: int,
    limits: CheckpointLimits,
    pinned_steps: Collection[int],
) -> list[Checkpoint]:
    """Return the `checkpoints` that fit within `limits`, densest around `current_step`.

    The first checkpoint is always kept, and so is the latest that is not after `current_step`.
    Checkpoints at `pinned_steps` are kept in addition, and do not count towards the limits.
    """
    pinned = [checkpoint for checkpoint in checkpoints if checkpoint.steps in pinned_steps]
    kept = [checkpoint for checkpoint in checkpoints if checkpoint.steps not in pinned_steps]
    while _exceeds_limits(kept, limits):
        del kept[_find_least_useful_index(kept, current_step)]
    return sorted([*kept, *pinned], key=lambda checkpoint: checkpoint.steps)


def _exceeds_limits(checkpoints: list[Checkpoint], limits: CheckpointLimits) -> bool:
    byte_count = sum(checkpoint.snapshot.nbytes for checkpoint in checkpoints)
    allowed_count = limits.max_count if byte_count <= limits.max_bytes else limits.min_count
    return len(checkpoints) > allowed_count


def _find_least_useful_index(checkpoints: list[Checkpoint], current_step: int) -> int:
    """Find the checkpoint whose removal leaves the smallest gap relative to its distance."""
    steps = [checkpoint.steps for checkpoint in checkpoints]
    required_index = bisect_right(steps, current_step) - 1
    candidates = [index for index in range(1, len(checkpoints)) if index != required_index]
    steps.append(max(current_step, steps[-1]))  # the end of the last checkpoint's gap

    def compute_relative_gap(index: int) -> float:
        gap = steps[index + 1] - steps[index - 1]
        return gap / (abs(current_step - steps[index]) + 1)

    return min(candidates, key=compute_relative_gap)


@dataclass
class Verification:
    """This records the verified range of one run. All copies of its timeline share the object.

    An anchor is the step of a checkpoint that a replay may be unable to reach from an earlier one.
    Such a checkpoint is never pruned, because what was learned after it replays only from there.
    """

    first_step: int = 0  # replays from the checkpoint at this step, or a later one, are correct
    has_diverged: bool = False  # whether the replay up to `first_step` was tried and differed
    loaded_anchors: dict[int, bool] = field(default_factory=dict)  # step: whether it diverged

    def select_anchors(self) -> dict[int, bool]:
        """Return the anchors to keep: those with a known divergence first, then the latest."""
        anchors = {
            step: diverged
            for step, diverged in self.loaded_anchors.items()
            if step <= self.first_step
        }
        if self.first_step:
            anchors[self.first_step] = self.has_diverged or anchors.get(self.first_step, False)
        steps = sorted(anchors, key=lambda step: (anchors[step], step))[-MAX_SAVED_ANCHORS:]
        return {step: anchors[step] for step in steps}

    def get_pinned_steps(self) -> set[int]:
        """Return the steps of the checkpoints that must not be pruned."""
        return {self.first_step, *self.select_anchors()} - {0}


def matches_checkpoint(learner: Learner, curve: LearningCurve, checkpoint: Checkpoint) -> bool:
    """Return whether `learner` and its `curve` have reached `checkpoint`.

    This overwrites the tables of `learner` with those of `checkpoint`.
    """
    snapshot = checkpoint.snapshot
    tables = learner.tables
    if learner.position != snapshot.position or int(learner.rng[0]) != snapshot.rng_counter:
        return False
    # Format 1 did not store the unused entries of a built-in rule's other arrays.
    names = list(tables.arrays) if learner.rule.is_user_defined else ["q", "visits"]
    replayed_arrays = {name: tables.arrays[name].copy() for name in names}
    tables.restore(snapshot.arrays)
    return _is_identical(curve.return_sums, checkpoint.curve.return_sums) and all(
        _is_identical(array, tables.arrays[name]) for name, array in replayed_arrays.items()
    )


def _is_identical(actual: Array, expected: Array) -> bool:
    return bool(np.array_equal(actual, expected, equal_nan=True))
