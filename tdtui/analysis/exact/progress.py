"""Progress reporting for computations whose length is not known in advance."""

from collections.abc import Callable

# Receives the fraction done, from 0 to 1. It may raise an exception to cancel the computation.
ProgressCallback = Callable[[float], None]


class ProgressMeter:
    """Reports a fraction that rises towards 1, as each stage completes a part of the remainder."""

    def __init__(self, on_progress: ProgressCallback | None) -> None:
        self._on_progress = on_progress
        self._fraction_done = 0.0

    def advance(self, fraction_of_remainder: float) -> None:
        """Count `fraction_of_remainder` of the remaining work as done, and report the total."""
        self._fraction_done += (1 - self._fraction_done) * fraction_of_remainder
        if self._on_progress:
            self._on_progress(self._fraction_done)

    def report_subtask(self, _subtask_fraction: float) -> None:
        """Advance slightly. Pass this method as the progress callback of a nested computation."""
        self.advance(0.001)
