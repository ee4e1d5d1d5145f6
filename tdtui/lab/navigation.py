"""Functions that move a timeline. Each one ends with the last update in the log, ready to show."""

from collections.abc import Callable, Sequence
from copy import copy
from itertools import zip_longest

from tdtui.errors import InputError
from tdtui.lab.checkpoints import Checkpoint
from tdtui.lab.timeline import MAX_LOGGED_UPDATES, SlicedWork, Timeline

SHORT_LOG_LENGTH = 8  # up to this many steps are made one by one, which keeps them in the log

Navigation = Callable[[Timeline], SlicedWork]


def run_interleaved(timelines: Sequence[Timeline], navigate: Navigation) -> SlicedWork:
    """Apply `navigate` to all `timelines`, one slice of each in turn. Yield the least progress."""
    for fractions in zip_longest(*map(navigate, timelines), fillvalue=1.0):
        known_fractions = [fraction for fraction in fractions if fraction is not None]
        yield min(known_fractions) if len(known_fractions) == len(fractions) else None


def replay_interleaved(timelines: Sequence[Timeline], navigate: Navigation) -> SlicedWork:
    """Apply a `navigate` that only replays, so that no timeline moves until all have finished."""
    copies = [copy(timeline) for timeline in timelines]
    yield from run_interleaved(copies, navigate)
    for timeline, moved_copy in zip(timelines, copies, strict=True):
        timeline.adopt_position(moved_copy)


def run_step(timeline: Timeline) -> SlicedWork:
    """Make one step."""
    timeline.step()
    yield None


def play_slice(timeline: Timeline, max_steps: int) -> int:
    """Run one slice of at most `max_steps` steps, log the last, and return how many were made."""
    start_step = timeline.steps
    if max_steps > SHORT_LOG_LENGTH and not timeline.deferred_objective:
        timeline.advance(max_steps - 1)
    timeline.step()
    return timeline.steps - start_step


def run_episodes(timeline: Timeline, episode_count: int) -> SlicedWork:
    """Learn until `episode_count` more episodes have ended."""
    target_episode = timeline.episodes + episode_count
    while timeline.episodes < target_episode:
        timeline.advance(max_episodes=target_episode - timeline.episodes)
        remaining_count = target_episode - timeline.episodes
        yield 1 - remaining_count / episode_count if episode_count > 1 else None
    yield from replay_last_update(timeline)


def seek_episode(timeline: Timeline, episode: int) -> SlicedWork:
    """Move forwards or backwards to the end of `episode`, which counts from 1."""
    if episode > timeline.episodes:
        yield from run_episodes(timeline, episode - timeline.episodes)
        return
    timeline.check_deterministic()
    yield from timeline.verify_replay(_find_checkpoint_before(timeline, episode).steps)
    start = _find_checkpoint_before(timeline, episode)  # verifying may have added a later one
    if start.steps < timeline.verification.first_step:
        # The replay diverged, but the episode may end exactly where the verified range begins.
        replay = yield from timeline.replay_to(timeline.verification.first_step)
        if replay.episodes != episode or replay.learner.position.episode_steps:
            raise InputError(timeline.describe_divergence())
    else:
        replay = timeline.create_replay(start)
    yield from run_episodes(replay, episode - replay.episodes)
    timeline.adopt_position(replay)


def _find_checkpoint_before(timeline: Timeline, episode: int) -> Checkpoint:
    """Return the latest checkpoint of `timeline` from before the end of `episode`."""
    earlier_checkpoints = [
        checkpoint
        for checkpoint in timeline.checkpoints
        if checkpoint.curve.episode_count < episode
    ]
    return earlier_checkpoints[-1]


def rewind_step(timeline: Timeline) -> SlicedWork:
    """Move back by one step."""
    yield from timeline.seek(max(0, timeline.steps - 1))


def rewind_episode(timeline: Timeline) -> SlicedWork:
    """Move to the start of the current episode or, if already there, of the previous one."""
    replay = timeline
    if not timeline.learner.position.episode_steps:
        replay = yield from timeline.replay_to(max(0, timeline.steps - 1), log_length=0)
    episode_start_step = replay.steps - replay.learner.position.episode_steps
    replay = yield from replay.replay_to(episode_start_step)
    timeline.adopt_position(replay)


def is_last_update_missing(timeline: Timeline) -> bool:
    """Return whether the last step was made in a batch, and a replay can recover its record."""
    verification = timeline.verification
    if verification.has_diverged and timeline.steps == verification.first_step:
        return False
    return timeline.steps > 0 and not timeline.last_update and timeline.can_replay


def replay_last_update(timeline: Timeline) -> SlicedWork:
    """Recover the records of the last few steps, if they were made in a batch."""
    if is_last_update_missing(timeline):
        yield from timeline.seek(timeline.steps, SHORT_LOG_LENGTH)


def fill_update_log(timeline: Timeline) -> SlicedWork:
    """Replay enough steps to fill the update log."""
    if not timeline.can_replay:
        return
    yield from timeline.seek(timeline.steps, MAX_LOGGED_UPDATES)
    if timeline.steps and not timeline.update_log:
        timeline.check_verified(timeline.steps - 1)


def get_decision_state(timeline: Timeline) -> int:
    """Return the state in which `timeline` would take an action that the user forces."""
    transition = timeline.pending_transition
    if transition and not transition.terminated:
        return transition.next_state
    return timeline.learner.position.state
