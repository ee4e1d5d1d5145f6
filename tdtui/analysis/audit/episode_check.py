"""Comparing a user's rule with a built-in one, by replaying whole episodes through both."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tdtui.agent.backup import Backup
from tdtui.agent.rule import Rule
from tdtui.agent.rules import RULES
from tdtui.agent.tables import Tables
from tdtui.agent.types import Floats
from tdtui.agent.user.rule import UserRule
from tdtui.agent.user.tracing import trace_lines
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.causes import Cause
from tdtui.analysis.audit.rule_findings import (
    TERMINAL_WRITE_NOTE,
    Difference,
    Findings,
    Step,
    apply_built_in_rule,
    call_user_function,
    create_unknown_cause,
    find_mismatches,
    find_setting_parameter,
    generate_cause_sets,
    select_differing_pair,
)
from tdtui.analysis.audit.rule_variants import VALID_DEVIATIONS, VARIANT_CLASSES
from tdtui.mdp import MDP

# More states than an episode has steps, so that a table in `TABLES` can buffer an episode.
STATE_COUNT = 16
ACTION_COUNT = 4
TERMINAL_STATE = STATE_COUNT - 1
STATES_PER_EPISODE = 3  # so few that most episodes revisit a pair
GREEDY_PROBABILITY = 0.6
# Each length is used by a terminated episode, and then by a truncated one.
EPISODE_LENGTHS = (3, 5, 8, 1, 10, 6, 9, 2, 10, 7, 10, 8)
EPISODES_PER_CONFIGURATION = 4
# α, γ, λ and n. Each nonzero γλ keeps a trace far above the threshold at which a rule may drop it.
CONFIGURATIONS = (
    (0.5, 0.9, 0.8, 3),
    (0.1, 1.0, 0.6, 2),
    (0.3, 0.8, 1.0, 5),
    (0.7, 0.9, 0.7, 4),
    (0.2, 0.5, 0.0, 1),
    (0.6, 0.95, 0.9, 3),
)


class Replay(NamedTuple):
    """Consecutive episodes, and what a built-in rule learns from them."""

    initial_table: Floats  # [state, column]
    steps: list[Step]
    tables: list[Floats]  # after each step
    backups: list[list[Backup]]  # of each step

    @property
    def episode_count(self) -> int:
        """The number of episodes in `steps`."""
        return sum(step.ends_episode for step in self.steps)


@cache
def generate_replay(algo: str) -> Replay:
    """Return seeded episodes in which the built-in rule `algo` acts mostly greedily, and learns."""
    rule = RULES[algo]
    rng = np.random.default_rng(0)
    tables = _allocate_tables(rule)
    tables.q[:] = rng.uniform(-9, 9, tables.q.shape).round(1)
    # In every third state, the last action ties for the highest value.
    tables.q[2::3, -1] = tables.q[2::3].max(axis=1)
    replay = Replay(tables.q.copy(), [], [], [])
    arrays = {"q": tables.q, "visits": tables.visits, **tables.memory}
    for episode in range(2 * len(EPISODE_LENGTHS)):
        for step in _generate_episode(rule, episode, tables.q, rng):
            tables.visits[step.get_visited_pair(rule)] += 1
            replay.backups.append(apply_built_in_rule(rule, step, arrays))
            replay.steps.append(step)
            replay.tables.append(tables.q.copy())
    return replay


def _allocate_tables(rule: Rule) -> Tables:
    """Return the tables of `rule`. Only the size of their MDP matters."""
    outcomes = [[[(1.0, TERMINAL_STATE, 0.0, True)]] * ACTION_COUNT] * STATE_COUNT
    action_names = list(map(str, range(ACTION_COUNT)))
    return Tables(rule, MDP.from_table(outcomes, {0: 1.0}, action_names), q0=0.0)


def _generate_episode(
    rule: Rule, episode: int, table: Floats, rng: np.random.Generator
) -> Iterator[Step]:
    """Yield the steps of `episode`, whose actions depend on `table` as the caller updates it."""
    alpha, gamma, lambda_, n = CONFIGURATIONS[episode // EPISODES_PER_CONFIGURATION]
    values: dict[str, Any] = {"lambda": lambda_, "n": n}
    rule_settings = {
        setting.key: values.get(setting.key, setting.default) for setting in rule.settings
    }
    states = rng.choice(TERMINAL_STATE, STATES_PER_EPISODE, replace=False)

    def choose_action(state: int) -> int:
        if rng.random() < GREEDY_PROBABILITY and not rule.learns_state_values:
            return int(np.flatnonzero(table[state] == table[state].max())[-1])
        return int(rng.integers(ACTION_COUNT))

    state = int(states[0])
    action = choose_action(state)
    for remaining_count in reversed(range(EPISODE_LENGTHS[episode // 2])):
        terminated = remaining_count == 0 and episode % 2 == 0
        truncated = remaining_count == 0 and not terminated
        next_state = TERMINAL_STATE if terminated else int(rng.choice(states))
        next_action = 0 if terminated else choose_action(next_state)
        yield Step(
            state=state,
            action=action,
            reward=float(rng.integers(-5, 6)),
            next_state=next_state,
            next_action=next_action,
            terminated=terminated,
            truncated=truncated,
            alpha=alpha,
            gamma=gamma,
            epsilon=0.1,
            random=rng.random(),
            rule_settings=rule_settings,
        )
        state, action = next_state, next_action


def check_episodes(rule: UserRule, algo: str) -> Findings:
    """Compare `rule` with the built-in rule `algo` after each step. Raise RuleError if it fails."""
    replay = generate_replay(algo)
    tables = list(_replay_user_rule(rule, algo))
    notes = []
    if any((table != replay.initial_table)[TERMINAL_STATE].any() for table in tables):
        notes.append(TERMINAL_WRITE_NOTE)
    differing_indices = (
        index
        for index, table in enumerate(tables)
        if not _are_tables_close(table, replay.tables[index])
    )
    step_index = next(differing_indices, None)
    if step_index is None:
        return Findings(notes=tuple(notes))

    deviations = _diagnose(rule, algo, tables)
    notes += [cause.title for cause in deviations if cause in VALID_DEVIATIONS]
    mistakes = tuple(cause for cause in deviations if cause not in VALID_DEVIATIONS)
    if not mistakes:
        return Findings(notes=tuple(notes))
    return Findings(mistakes, tuple(notes), _trace_step(rule, algo, step_index))


def _are_tables_close(actual: Floats, expected: Floats) -> bool:
    return not find_mismatches(actual, expected, TERMINAL_STATE).any()


def _replay_user_rule(rule: UserRule, algo: str) -> Iterator[Floats]:
    """Yield a copy of the table, shaped [state, column], after `rule` learns from each step."""
    replay = generate_replay(algo)
    table = replay.initial_table.copy()
    visits = np.zeros(table.shape, np.int64)
    if rule.learns_state_values:
        arrays = {"q": table[:, 0], "v": table[:, 0], "visits": visits[:, 0]}
    else:
        arrays = {"q": table, "visits": visits}
    arrays |= {name: np.zeros_like(arrays["q"]) for name in rule.interface.tables}
    setting_keys = {
        name: setting.key
        for setting in RULES[algo].settings
        if (name := find_setting_parameter(rule, setting.key))
    }
    for step in replay.steps:
        visits[step.get_visited_pair(rule)] += 1
        settings = {name: step.rule_settings[key] for name, key in setting_keys.items()}
        call_user_function(rule, "update", step._asdict() | settings | arrays)
        yield table.copy()


def _trace_step(rule: UserRule, algo: str, step_index: int) -> Difference:
    """Replay a new copy of `rule` up to `step_index`, and record the lines that it then runs."""
    replay = generate_replay(algo)
    rule = rule.copy_with_fresh_globals()
    tables = _replay_user_rule(rule, algo)
    old_table = [replay.initial_table, *islice(tables, step_index)][-1]
    with trace_lines(rule.update.__code__, rule.update_source) as lines:
        table = next(tables)
    mismatches = find_mismatches(table, replay.tables[step_index], TERMINAL_STATE)
    pair = select_differing_pair(mismatches, replay.steps[step_index].get_visited_pair(rule))
    return Difference(
        steps=replay.steps[: step_index + 1],
        is_replay=True,
        is_first_visit=False,
        old_table=old_table,
        pair=pair,
        actual_value=float(table[pair]),
        executed_lines=tuple(lines.values()),
        backups=replay.backups[step_index],
    )


def _diagnose(rule: UserRule, algo: str, tables: list[Floats]) -> tuple[Cause, ...]:
    """Return the fewest deviations from `algo` that reproduce the user's `tables`."""
    initial_table = generate_replay(algo).initial_table
    changes_table = any((table != initial_table).any() for table in tables)
    if changes_table and algo in VARIANT_CLASSES:
        variant_class = VARIANT_CLASSES[algo]
        mistakes = variant_class.list_mistakes(RULES[algo], rule)
        common_causes = [causes.BOOTSTRAPS_FROM_TERMINAL, *variant_class.valid_deviations]
        for deviations in generate_cause_sets(mistakes, common_causes):
            if can_reproduce_tables(algo, deviations, tables):
                return deviations
    return (create_unknown_cause(rule, changes_table),)


def can_reproduce_tables(algo: str, deviations: Sequence[Cause], tables: list[Floats]) -> bool:
    """Return whether `algo` with `deviations` gives `tables`, one per step of its replay."""
    replay = generate_replay(algo)
    variant = VARIANT_CLASSES[algo](RULES[algo], deviations, replay.initial_table)
    for step, table in zip(replay.steps, tables, strict=True):
        variant.apply(step)
        if not _are_tables_close(table, variant.table):
            return False
    return True
