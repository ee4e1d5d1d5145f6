"""Comparing a user's rule with a one-step control rule, on transitions that expose mistakes."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from tdtui.agent.rules import RULES
from tdtui.agent.settings import Settings
from tdtui.agent.types import Floats
from tdtui.agent.user.rule import UserRule
from tdtui.agent.user.tracing import trace_lines
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.causes import Cause
from tdtui.analysis.audit.hypotheses import Hypothesis
from tdtui.analysis.audit.intervals import VALUE, to_exact_intervals
from tdtui.analysis.audit.replay import ScheduleCounter, Updates
from tdtui.analysis.audit.rule_findings import (
    TERMINAL_WRITE_NOTE,
    TOLERANCE,
    Difference,
    Findings,
    Step,
    apply_built_in_rule,
    call_user_function,
    create_unknown_cause,
    find_mismatches,
    generate_cause_sets,
    list_fixed_rates,
    select_differing_pair,
)

STATE_COUNT = 5
ACTION_COUNT = 4
CASES_PER_COMBINATION = 8
DEFAULT_VISIT_COUNT = 3

CHANGES_OTHER_ENTRIES = Cause("unknown", "it changes more than Q(s,a)")


class UpdateCase(NamedTuple):
    """The inputs of one call of a rule's update."""

    q: Floats  # (STATE_COUNT, ACTION_COUNT), before the update
    step: Step
    visit_count: int = DEFAULT_VISIT_COUNT  # of every pair, including this step

    @property
    def pair(self) -> tuple[int, int]:
        """The index of the value in `q` that the update should change."""
        return self.step.state, self.step.action


@cache
def generate_cases() -> list[UpdateCase]:
    """Return the seeded cases. Ordinary steps come first, so the first difference is simple."""
    rng = np.random.default_rng(0)
    alphas_and_gammas = ((0.5, 0.9), (0.1, 1.0), (1.0, 0.5))
    cases = []
    for has_ties, (alpha, gamma), ending, index in product(
        (False, True),
        alphas_and_gammas,
        ("none", "terminated", "truncated"),
        range(CASES_PER_COMBINATION),
    ):
        q = _generate_table(rng, has_ties)
        state, other_state = rng.choice(STATE_COUNT, 2, replace=False).tolist()
        action, next_action = rng.integers(ACTION_COUNT, size=2).tolist()
        # A write to the terminal state's row must not change the visited entry.
        is_self_loop = index == CASES_PER_COMBINATION - 1 and ending != "terminated"
        step = Step(
            state=state,
            action=action,
            reward=float(rng.integers(-5, 6)),
            next_state=state if is_self_loop else other_state,
            next_action=next_action,
            terminated=ending == "terminated",
            truncated=ending == "truncated",
            alpha=alpha,
            gamma=gamma,
            epsilon=0.4 if index % 2 else 0.1,
            random=rng.random(),
            rule_settings={},
        )
        cases.append(UpdateCase(q, step))
    return cases + [_to_first_visit(case) for case in cases[::CASES_PER_COMBINATION]]


def _generate_table(rng: np.random.Generator, has_ties: bool) -> Floats:
    shape = (STATE_COUNT, ACTION_COUNT)
    if has_ties:
        return np.asarray(rng.integers(-2, 2, shape) + 0.5)
    return rng.uniform(-9, 9, shape).round(1)


def _to_first_visit(case: UpdateCase) -> UpdateCase:
    q = case.q.copy()
    q[case.pair] = 0
    return UpdateCase(q, case.step, visit_count=1)


@cache
def compute_expected_tables(algo: str) -> list[Floats]:
    """Return the table after the built-in rule `algo` has updated each case."""
    tables = []
    for case in generate_cases():
        tables.append(case.q.copy())
        apply_built_in_rule(RULES[algo], case.step, {"q": tables[-1]})
    return tables


def check_steps(rule: UserRule, algo: str) -> Findings:
    """Compare `rule` with the built-in rule `algo` on each case. Raise RuleError if it fails."""
    results = [(case, _run_user_update(rule, case)) for case in generate_cases()]
    writes_terminal_row = any(
        (table != case.q)[case.step.next_state].any()
        for case, table in results
        if case.step.terminated
    )
    notes = (TERMINAL_WRITE_NOTE,) if writes_terminal_row else ()
    for (case, table), expected in zip(results, compute_expected_tables(algo), strict=True):
        if find_mismatches(table, expected, case.step.terminal_state).any():
            return Findings(_diagnose(rule, algo, results), notes, _trace_case(rule, case, algo))
    return Findings(notes=notes)


def _run_user_update(rule: UserRule, case: UpdateCase) -> Floats:
    """Return the table after the user's update of `case`."""
    q = case.q.copy()
    tables = {"q": q, "visits": np.full(q.shape, case.visit_count)}
    call_user_function(rule, "update", case.step._asdict() | tables)
    return q


def _trace_case(rule: UserRule, case: UpdateCase, algo: str) -> Difference:
    """Run the user's update on `case` again, and record the lines that it executes."""
    with trace_lines(rule.update.__code__, rule.update_source) as lines:
        table = _run_user_update(rule, case)
    expected = case.q.copy()
    backups = apply_built_in_rule(RULES[algo], case.step, {"q": expected})
    pair = select_differing_pair(
        find_mismatches(table, expected, case.step.terminal_state), case.pair
    )
    return Difference(
        steps=[case.step],
        is_replay=False,
        is_first_visit=case.visit_count == 1,
        old_table=case.q,
        pair=pair,
        actual_value=float(table[pair]),
        executed_lines=tuple(lines.values()),
        backups=backups,
    )


def _diagnose(
    rule: UserRule, algo: str, results: list[tuple[UpdateCase, Floats]]
) -> tuple[Cause, ...]:
    """Return the mistakes that reproduce `results`, the user's table for each case."""
    mistakes = _explain_visited_entries(rule, algo, results)
    changes_other_entries = any(_changes_other_entries(case, table) for case, table in results)
    if mistakes is None and RULES[algo].needs_next_action and not rule.needs_next_action:
        return (causes.NEXT_ACTION_NOT_TAKEN,)
    if changes_other_entries:
        return (*(mistakes or ()), CHANGES_OTHER_ENTRIES)
    changes_table = any((table != case.q).any() for case, table in results)
    if mistakes and changes_table:
        return mistakes
    return (create_unknown_cause(rule, changes_table),)


def _changes_other_entries(case: UpdateCase, table: Floats) -> bool:
    mismatches = find_mismatches(table, case.q, case.step.terminal_state)
    mismatches[case.pair] = False
    return bool(mismatches.any())


def _explain_visited_entries(
    rule: UserRule, algo: str, results: list[tuple[UpdateCase, Floats]]
) -> tuple[Cause, ...] | None:
    """Return the fewest mistakes that give the user's Q(s,a) in every case, or None if none do."""
    settings = Settings(algo=algo)
    excluded = (causes.NEXT_ACTION_NOT_TAKEN, causes.BOOTSTRAPS_FROM_TERMINAL)
    mistakes = [cause for cause in causes.list_mistakes(settings) if cause not in excluded]
    rate_causes = [causes.FITTED_ALPHA, causes.FITTED_GAMMA]
    if causes.has_epsilon_in_target(settings):
        rate_causes.append(causes.FITTED_EPSILON)
    mistakes += list_fixed_rates(rule, rate_causes)

    samples = [(case, table[case.pair]) for case, table in results]
    for cause_set in [(), *generate_cause_sets(mistakes, [causes.BOOTSTRAPS_FROM_TERMINAL])]:
        if all(_can_reproduce_value(algo, cause_set, *sample) for sample in samples):
            return cause_set
    return None


def _can_reproduce_value(
    algo: str, mistakes: tuple[Cause, ...], case: UpdateCase, new_value: float
) -> bool:
    """Return whether `algo` with `mistakes` gives Q(s,a) the `new_value` in `case`."""
    step = case.step
    settings = Settings(algo=algo, alpha=step.alpha, gamma=step.gamma, epsilon=step.epsilon)
    prediction = Hypothesis(settings, ACTION_COUNT, mistakes).predict(_to_updates(case, new_value))
    return bool(abs(prediction.q[VALUE, 0] - new_value) <= TOLERANCE)


def _to_updates(case: UpdateCase, new_value: float) -> Updates:
    """Return `case` as one row of a trace without rounding, which logged `new_value`."""
    step = case.step
    return Updates(
        q=to_exact_intervals(np.array([new_value])),
        reward=to_exact_intervals(np.array([step.reward])),
        state_values=to_exact_intervals(case.q[step.state, :, None]),
        next_state_values=to_exact_intervals(case.q[step.next_state, :, None]),
        action=np.array([step.action]),
        next_action=np.array([step.next_action]),
        next_row_action=np.array([step.next_action]),
        terminated=np.array([step.terminated]),
        truncated=np.array([step.truncated]),
        is_ending_ambiguous=np.array([False]),
        has_overflow=np.array([False]),
        counters={ScheduleCounter.PAIR_VISITS: np.array([case.visit_count])},
    )
