"""The learner for a user's rule, which may fail at any step without corrupting the run."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tdtui.agent.backup import Backup, Target, compute_alpha, create_backup
from tdtui.agent.kernel import CompiledKernel
from tdtui.agent.learner import MAX_EPISODES_PER_CALL, NO_BREAKPOINT, Learner, Snapshot
from tdtui.agent.settings import Settings
from tdtui.agent.step_record import ExecutedLine, StepRecord, Update
from tdtui.agent.types import (
    NO_ACTION,
    NO_STATE,
    Agent,
    Array,
    Breakpoint,
    Position,
    Transition,
)
from tdtui.agent.user.rule import RuleError, UserRule
from tdtui.agent.user.tracing import trace_lines
from tdtui.mdp import MDP

MAX_BACKUPS = 1000  # the most changed entries that are reported for one step
# The interpreter takes over for this many steps where compiled code raises.
FALLBACK_STEPS = 256
MAX_CONSECUTIVE_FALLBACKS = 50
MIN_TRIAL_STEPS, MAX_TRIAL_STEPS = 3, 300
MAX_TRIAL_ENTRIES = 1_000_000  # steps times the entries of the table
TRIAL_MISMATCH = "compiled code gave other results than Python in a trial"


class UserLearner(Learner):
    """A learner that takes a snapshot before each call, and restores it if the rule fails."""

    rule: UserRule
    _fallback_count = 0  # since compiled code last made `FALLBACK_STEPS` steps in a row
    _executed_lines: tuple[ExecutedLine, ...] = ()

    def configure(self, mdp: MDP, settings: Settings) -> None:
        super().configure(mdp, settings)
        # The built-in rules get a memoryview, but a user's rule is promised a NumPy array.
        self._interpreter_agent = self._interpreter_agent._replace(visits=self.visits)

    def advance(
        self,
        steps: int,
        episodes: int = MAX_EPISODES_PER_CALL,
        breakpoint: Breakpoint = NO_BREAKPOINT,
    ) -> None:
        """Learn for up to `steps` steps and `episodes` episodes, with Python's results.

        A new kernel first has to agree with the interpreter. Steps on which compiled code raises
        are made by the interpreter, which either succeeds or names the line.
        """
        start_time = time.perf_counter()
        snapshot = self.take_snapshot()
        self.overhead_seconds = time.perf_counter() - start_time
        compiled = self.kernel.compiled
        if compiled and compiled.verified_steps < (trial_steps := get_trial_length(self.q)):
            steps = min(steps, trial_steps)
            self._verify_kernel(compiled, snapshot, steps, episodes)
        if compiled and not self.rule.interpreted_reason:
            error = self._advance_until_error(compiled, snapshot, steps, episodes, breakpoint)
            if error is None:
                return
            self._count_fallback(error)
            steps = min(steps, FALLBACK_STEPS)
        if self._advance_until_error(None, snapshot, steps, episodes, breakpoint):
            self.step(
                with_alternatives=False, breakpoint=breakpoint
            )  # names the value and its line

    def _advance_until_error(
        self,
        compiled: CompiledKernel | None,
        snapshot: Snapshot,
        steps: int,
        episodes: int,
        breakpoint: Breakpoint,
    ) -> Exception | None:
        """Make some of the steps, or return the error of the very first one.

        Neither compiled code nor a NaN tells which step failed, so this halves `steps` until the
        failing one is excluded. A `RuleError` does tell, and is raised.
        """
        while True:
            try:
                position, outputs = self._run_loop(compiled, steps, episodes, breakpoint)
                if self.model.find_invalid_values(self.q).any():
                    raise FloatingPointError
            except Exception as error:
                self.restore(snapshot)
                breakpoint.hit[0] = False
                if isinstance(error, RuleError):
                    raise _append_transition(error) from error
                if steps == 1:
                    return error
                steps = min(steps, 1 << 24) // 2
            else:
                if compiled and position.steps - snapshot.position.steps >= FALLBACK_STEPS:
                    self._fallback_count = 0
                self._commit_progress(position, outputs)
                return None

    def _count_fallback(self, error: Exception) -> None:
        self._fallback_count += 1
        if self._fallback_count == MAX_CONSECUTIVE_FALLBACKS:
            self.rule.disable_compilation(str(error))

    def _verify_kernel(
        self, compiled: CompiledKernel, snapshot: Snapshot, steps: int, episodes: int
    ) -> None:
        """Make the next steps at both speeds and undo them. Reject `compiled` if they differ."""
        compiled_state = self._preview_state(compiled, snapshot, steps, episodes)
        if compiled_state is None:  # it leaves one of these steps to the interpreter anyway
            return
        interpreted_state = self._preview_state(None, snapshot, steps, episodes)
        if interpreted_state and all(map(_are_equal, compiled_state, interpreted_state)):
            position: Position = compiled_state[0]
            compiled.verified_steps += position.steps - snapshot.position.steps
        else:
            self.rule.disable_compilation(TRIAL_MISMATCH)

    def _preview_state(
        self, compiled: CompiledKernel | None, snapshot: Snapshot, steps: int, episodes: int
    ) -> list[Any] | None:
        """Return the position and the arrays after the next steps, or None if one raises."""
        try:
            position, _ = self._run_loop(compiled, steps, episodes, NO_BREAKPOINT)
            return [position, *map(np.copy, (self.rng, *self.tables.arrays.values()))]
        except Exception:
            return None
        finally:
            self.restore(snapshot)

    def step(
        self,
        next_action: int = NO_ACTION,
        *,
        with_alternatives: bool = True,
        breakpoint: Breakpoint = NO_BREAKPOINT,
    ) -> StepRecord:
        snapshot = self.take_snapshot()
        try:
            return super().step(
                next_action, with_alternatives=with_alternatives, breakpoint=breakpoint
            )
        except RuleError as error:
            self.restore(snapshot)
            raise _append_transition(error) from error

    def peek_transition(self) -> Transition:
        """Return the next transition, and undo whatever `choose` wrote to its tables."""
        snapshot = self.take_snapshot()
        try:
            return super().peek_transition()
        finally:
            self.restore(snapshot)

    def _record_update(self, agent: Agent, step: Transition, with_alternatives: bool) -> Update:
        update = super()._record_update(agent, step, with_alternatives)
        return replace(update, executed_lines=self._executed_lines)

    def _apply_rule(self, agent: Agent, step: Transition) -> tuple[Backup, ...]:
        """Apply the rule, and return a backup for Q(s,a) and then for each other changed entry."""
        rule = self.rule
        old_q = self.q.copy()
        with (
            trace_lines(rule.update.__code__, rule.update_source) as executed_lines,
            suppress(FloatingPointError),  # the check below also names the entry and the line
        ):
            rule.checked_update_adapter(agent, agent.q, step)
        self._executed_lines = tuple(executed_lines.values())
        if self.model.find_invalid_values(self.q).any():
            raise self._create_invalid_value_error(step)

        visited_pair = rule.get_visited_pair(step)
        alpha = compute_alpha(agent.step_size, agent.visits[visited_pair])
        changed_pairs = map(tuple, np.argwhere(self.q != old_q)[:MAX_BACKUPS].tolist())

        def infer_backup(state: int, action: int) -> Backup:
            """The rule's target is unknown, so this uses the one that α and the change imply."""
            old, new = old_q[state, action], self.q[state, action]
            delta = (new - old) / alpha if alpha else 0.0
            target = Target(
                value=old + delta,
                reward=step.reward,
                discount=agent.gamma,
                next_value=0,
                terminated=step.terminated,
                next_state=NO_STATE,
                next_action=NO_ACTION,
            )
            return create_backup(state, action, target, old, delta, alpha, new, 1.0, 0)

        return tuple(infer_backup(*pair) for pair in dict.fromkeys([visited_pair, *changed_pairs]))

    def _create_invalid_value_error(self, step: Transition) -> RuleError:
        """Name the first invalid entry, and the first line that had a value that is not finite."""
        location = self.rule.name
        for line in self._executed_lines:
            if isinstance(line.value, float) and not np.isfinite(line.value):
                location += f", line {line.number}"
                break
        state, action = np.argwhere(self.model.find_invalid_values(self.q))[0].tolist()
        entry = f"v[{state}]" if self.rule.learns_state_values else f"q[{state}, {action}]"
        message = f"{location}: {entry} became {self.q[state, action]}"
        if self.model.available is not None:
            message += (
                ". An action that is unavailable in a state has the value -inf, and keeps it."
            )
        error = RuleError(message)
        error.transition = step
        return error


def _append_transition(error: RuleError) -> RuleError:
    """Return `error` with the transition that the rule was given appended to its message."""
    step = error.transition
    if step is None:
        return error
    return RuleError(
        f"{error}\nIt was given state={step.state}, action={step.action}, reward={step.reward}, "
        f"next_state={step.next_state}, terminated={step.terminated}."
    )


def get_trial_length(q: Array) -> int:
    """Return how many steps to try a rule for. A step may take as long as `q` is large."""
    return max(MIN_TRIAL_STEPS, min(MAX_TRIAL_STEPS, MAX_TRIAL_ENTRIES // int(q.size)))


def _are_equal(first: Any, second: Any) -> bool:
    return np.array_equal(first, second, equal_nan=True)
