"""Backups, which are single changes to a table: their targets, step sizes and reporting."""

import math
from typing import Any, NamedTuple

from tdtui.agent.features import WITH_ALPHA_SCHEDULE, WITH_BREAKPOINTS
from tdtui.agent.types import Array, Breakpoint, StepSize, UpdateLog


class Target(NamedTuple):
    """A target: value = reward + discount × next_value, or the reward alone if terminated."""

    value: float
    reward: float
    discount: float
    next_value: float
    terminated: bool
    next_state: int  # where `next_value` was read, or NO_STATE if it is not a table entry
    next_action: int  # NO_ACTION if `next_value` combines all the actions of `next_state`


class Backup(NamedTuple):
    """One change to one table entry: new = old + alpha × delta × trace."""

    state: int
    action: int
    target: Target
    old: float
    delta: float
    alpha: float
    new: float
    trace: float = 1.0
    table_index: int = 0  # for a rule that has several tables
    annotations: tuple[float, ...] = ()  # extra numbers, for `Rule.format_backup_detail`


def compute_td_target(
    reward: float,
    discount: float,
    next_value: float,
    terminated: bool,
    next_state: int,
    next_action: int,
) -> Target:
    """Return the target r + γ × `next_value`.

    Only termination drops `next_value`. A truncated episode still bootstraps from it.
    """
    value = reward if terminated else reward + discount * next_value
    return Target(value, reward, discount, next_value, terminated, next_state, next_action)


def compute_alpha(step_size: StepSize, count: int) -> float:
    """Return α for the `count`-th update of a state-action pair: constant, or 1/`count`^ω."""
    if WITH_ALPHA_SCHEDULE and step_size.by_visits:
        return _compute_scheduled_alpha(step_size, count)
    return step_size.alpha


def _compute_scheduled_alpha(step_size: StepSize, count: int) -> float:
    if step_size.power == 1:
        return 1.0 / count
    is_cacheable = 0 <= count < len(step_size.alpha_cache)
    if is_cacheable and step_size.alpha_cache[count]:
        return float(step_size.alpha_cache[count])
    alpha = math.pow(float(count), -step_size.power)
    if is_cacheable:
        step_size.alpha_cache[count] = alpha
    return alpha


def apply_backup(
    q: Array, state: int, action: int, target: Target, alpha: float, log: UpdateLog
) -> None:
    """Apply Q(s,a) ← Q(s,a) + α [target − Q(s,a)], and report the change to `log`."""
    old = q[state, action]
    delta = target.value - old
    new = old + alpha * delta
    q[state, action] = new
    report_backup(log, q, state, action, target, old, delta, alpha, new, 1.0, 0)


def report_backup(
    log: UpdateLog,
    q: Array,
    state: int,
    action: int,
    target: Target,
    old: float,
    delta: float,
    alpha: float,
    new: float,
    trace: float,
    table_index: int,
) -> None:
    """Record a change to `q` in `log`, and test the breakpoint against it.

    The parameters from `state` on are the fields of a `Backup`.
    """
    record_backup(log, (state, action, target, old, delta, alpha, new, trace, table_index))
    if WITH_BREAKPOINTS and log.breakpoint.enabled:
        check_breakpoint(log.breakpoint, q, state)


def record_backup(log: UpdateLog, fields: tuple[Any, ...]) -> None:
    """Append `create_backup(*fields)` to `log`, if it records. Compiled code omits this call."""
    if log.backups is not None:
        log.backups.append(create_backup(*fields))


def annotate_backup(log: UpdateLog, annotations: tuple[Any, ...]) -> None:
    """Attach `annotations` to the last backup in `log`. Compiled code omits this call."""
    if log.backups:
        log.backups[-1] = log.backups[-1]._replace(annotations=tuple(map(float, annotations)))


def create_backup(
    state: int,
    action: int,
    target: Target,
    old: float,
    delta: float,
    alpha: float,
    new: float,
    trace: float = 1.0,
    table_index: int = 0,
) -> Backup:
    """Return a `Backup` of Python numbers, whose `repr` is more readable than NumPy scalars'."""
    plain_target = Target(
        float(target.value),
        float(target.reward),
        float(target.discount),
        float(target.next_value),
        bool(target.terminated),
        int(target.next_state),
        int(target.next_action),
    )
    return Backup(
        int(state),
        int(action),
        plain_target,
        float(old),
        float(delta),
        float(alpha),
        float(new),
        float(trace),
        table_index,
    )


def check_breakpoint(breakpoint: Breakpoint, q: Array, state: int) -> None:
    """Set `breakpoint.hit` if the latest update of `state` meets one of its conditions."""
    values = q[state]
    max_value = max(values)
    is_tracked = False
    has_changed = False
    is_allowed = True
    for action in range(len(values)):
        is_greedy = values[action] == max_value
        is_tracked |= breakpoint.greedy_actions[state, action]
        has_changed |= is_greedy != breakpoint.greedy_actions[state, action]
        is_allowed &= breakpoint.allowed_actions[state, action] | (not is_greedy)
    if state == breakpoint.watched_state or (is_tracked and has_changed and is_allowed):
        breakpoint.hit[0] = True
