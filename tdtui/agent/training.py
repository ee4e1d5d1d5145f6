"""Long training runs, split into chunks so that progress and interrupts are handled in between."""

import time
from collections.abc import Callable

from tdtui.agent.kernel import should_compile
from tdtui.agent.learner import MAX_EPISODES_PER_CALL, NO_BREAKPOINT, Learner, SweepLearner
from tdtui.agent.types import Breakpoint
from tdtui.signals import defer_interrupts

UNLIMITED = 1 << 62  # a number of steps or episodes that no run reaches
CHUNK_SECONDS = 0.03  # the interval between progress reports, and the latency of Ctrl+C

_FIRST_INTERPRETED_CHUNK_STEPS = 16
_FIRST_COMPILED_CHUNK_STEPS = 4096
_MAX_CHUNK_GROWTH = 64
_MIN_MEASURED_SECONDS = 1e-7


class ChunkSizer:
    """Advances a learner in chunks of about `seconds`, each sized from the previous one's time.

    The cost of a step varies 10,000-fold with the rule and with compilation.
    """

    def __init__(self, seconds: float = CHUNK_SECONDS) -> None:
        self._target_seconds = seconds
        self._chunk_steps: int | None = None

    def advance(
        self,
        learner: Learner,
        steps: int = UNLIMITED,
        episodes: int = MAX_EPISODES_PER_CALL,
        breakpoint: Breakpoint = NO_BREAKPOINT,
    ) -> None:
        """Call `learner.advance` for one chunk of at most `steps` steps and `episodes` episodes."""
        steps_before = learner.position.steps
        start_time = time.perf_counter()
        learner.advance(min(steps, self._get_chunk_steps(learner)), episodes, breakpoint)
        elapsed_seconds = time.perf_counter() - start_time
        step_count = learner.position.steps - steps_before
        self._resize_chunk(step_count, elapsed_seconds, learner.overhead_seconds)

    def _get_chunk_steps(self, learner: Learner) -> int:
        if self._chunk_steps is not None:
            return self._chunk_steps
        if learner.is_compiled:
            return _FIRST_COMPILED_CHUNK_STEPS
        return _FIRST_INTERPRETED_CHUNK_STEPS

    def _resize_chunk(
        self, step_count: int, elapsed_seconds: float, overhead_seconds: float
    ) -> None:
        """Size the next chunk from the time that the steps took, without the fixed cost of a call.

        A chunk stays long enough for that cost not to dominate it.
        """
        fixed_seconds = 2 * overhead_seconds
        step_seconds = max(
            elapsed_seconds - fixed_seconds, fixed_seconds / 4, _MIN_MEASURED_SECONDS
        )
        target_seconds = max(self._target_seconds, 2 * fixed_seconds)
        target_steps = step_count * target_seconds / step_seconds
        self._chunk_steps = max(1, int(min(target_steps, _MAX_CHUNK_GROWTH * step_count)))


def train_learner(
    learner: Learner,
    episodes: int,
    progress: Callable[[float], None] | None = None,
    steps: int = UNLIMITED,
) -> None:
    """Train for `episodes` more episodes or `steps` more steps, whichever ends first.

    The loop is compiled once that saves time. `progress` is called with the fraction done.
    """
    start = learner.position
    start_time = time.perf_counter()
    chunk_sizer = ChunkSizer()
    while True:
        remaining_episodes = start.episodes + episodes - learner.position.episodes
        remaining_steps = start.steps + steps - learner.position.steps
        if not remaining_episodes or not remaining_steps:
            return
        fraction_done = 1 - min(remaining_episodes / episodes, remaining_steps / steps)
        if progress:
            progress(fraction_done)
        _compile_if_worthwhile(learner, start_time, fraction_done)
        with defer_interrupts():
            chunk_sizer.advance(learner, remaining_steps, remaining_episodes)


def train_to_completion(learner: Learner, progress: Callable[[float], None] | None = None) -> None:
    """Train for `learner.settings.training_length`. Sweeps stop early once V has converged.

    `progress` is called with the fraction done.
    """
    training_length = learner.settings.training_length
    if not isinstance(learner, SweepLearner):
        train_learner(learner, training_length, progress)
        return
    start_time = time.perf_counter()
    for sweep_count in range(training_length):
        if learner.has_converged:
            break
        fraction_done = sweep_count / training_length
        if progress:
            progress(fraction_done)
        _compile_if_worthwhile(learner, start_time, fraction_done)
        train_learner(learner, 1)


def _compile_if_worthwhile(learner: Learner, start_time: float, fraction_done: float) -> None:
    if not learner.is_compiled and should_compile(time.perf_counter() - start_time, fraction_done):
        learner.compile()
