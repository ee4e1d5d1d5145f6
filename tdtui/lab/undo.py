"""The undo stack: runs and experiments that were reset or replaced, and can be restored."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

from tdtui.lab.experiment import Experiment, has_same_initial_state
from tdtui.lab.worlds import get_source_key

MAX_UNDO_ENTRIES = 5
MAX_UNDO_PAIRS = 2_000_000  # state-action pairs in the tables of all entries


@dataclass(frozen=True, eq=False)
class UndoEntry:
    """An entry holds either a whole experiment, or a copy of one with only a single run."""

    experiment: Experiment
    is_whole_experiment: bool

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> Self:
        """Return an entry that holds all runs of `experiment`."""
        return cls(experiment, is_whole_experiment=True)

    @classmethod
    def from_run(cls, experiment: Experiment, algo: str) -> Self:
        """Return an entry that holds only the run of `algo` in `experiment`."""
        timelines = {algo: experiment.get_or_create_timeline(algo)}
        return cls(replace(experiment, algo=algo, timelines=timelines), is_whole_experiment=False)

    @property
    def pair_count(self) -> int:
        """The total size of the value tables in this entry."""
        return sum(timeline.learner.q.size for timeline in self.experiment.timelines.values())

    def can_merge_into(self, current: Experiment) -> bool:
        """Return whether this is a single run that can be restored among the runs of `current`.

        It must share their world, user rule and initial state. Any other entry replaces `current`.
        """
        stored = self.experiment
        return (
            not self.is_whole_experiment
            and stored.user_rule is current.user_rule
            and get_source_key(stored.source) == get_source_key(current.source)
            and has_same_initial_state(
                stored.active_timeline.settings, current.active_timeline.settings
            )
        )


class UndoStack:
    """This is a bounded stack of entries. Iteration goes from the oldest to the newest."""

    def __init__(self, entries: Iterable[UndoEntry] = ()) -> None:
        self._entries = list(entries)

    def __iter__(self) -> Iterator[UndoEntry]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def push(self, entry: UndoEntry) -> None:
        """Add `entry` on top unless it is pristine, and evict the oldest beyond the limits."""
        if entry.experiment.is_pristine:
            return
        for timeline in entry.experiment.timelines.values():
            timeline.release_memory()
        self._entries.append(entry)
        del self._entries[:-MAX_UNDO_ENTRIES]
        while len(self._entries) > 1 and self._count_pairs() > MAX_UNDO_PAIRS:
            del self._entries[0]

    def rotate(self, restored: UndoEntry, displaced: UndoEntry) -> None:
        """Remove `restored`, and add `displaced` at the bottom unless it is pristine.

        Repeated undo therefore cycles through all entries, and none becomes unreachable.
        """
        self._entries.remove(restored)
        if not displaced.experiment.is_pristine:
            self._entries.insert(0, displaced)

    def discard_experiment(self, experiment: Experiment) -> None:
        """Remove the entries that hold `experiment`."""
        self._entries = [entry for entry in self._entries if entry.experiment is not experiment]

    def find_latest_entries(self, current: Experiment, algos: Iterable[str]) -> list[UndoEntry]:
        """Return the entries that one undo restores for the runs of `algos` in `current`.

        Each run selects the newest entry that would replace it. If any of those holds a single
        run, only the single runs are returned. The result is ordered from oldest to newest.
        """
        latest_by_algo = {}
        for algo in algos:
            for entry in self._entries:
                if entry.experiment.algo == algo or not entry.can_merge_into(current):
                    latest_by_algo[algo] = entry
        entries = [entry for entry in self._entries if entry in latest_by_algo.values()]
        single_run_entries = [entry for entry in entries if entry.can_merge_into(current)]
        return single_run_entries or entries

    def _count_pairs(self) -> int:
        return sum(entry.pair_count for entry in self._entries)
