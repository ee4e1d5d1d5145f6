"""The multi-step and prediction rules with known deviations, to explain a user's results.

A deviation is a mistake, or one of the `VALID_DEVIATIONS` on which textbooks disagree.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tdtui.agent.rule import Rule
from tdtui.agent.types import Floats
from tdtui.agent.user.rule import UserRule
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.causes import Cause
from tdtui.analysis.audit.rule_findings import Step, list_constants, list_fixed_rates

MAX_FIXED_N = 20  # a larger constant is not tried as the value of n

FIXED_LAMBDA = Cause("lambda", "a different λ", "Give the function a parameter lam.")
FIXED_N = Cause("n", "a different n", "Give the function a parameter n.")
TRACE_OUTLIVES_EPISODE = Cause(
    "trace-outlives-episode",
    "a trace that outlives its episode",
    "The next episode's errors then update this episode's states. Set the trace to 0 when "
    "terminated or truncated is true.",
)
TRACE_OUTLIVES_TRUNCATION = replace(
    TRACE_OUTLIVES_EPISODE, title="a trace that outlives a truncated episode"
)
ACCUMULATING_TRACE = Cause(
    "accumulating-trace",
    "an accumulating trace in place of a replacing one",
    "Both are in use, but the built-in rule sets the visited entry's trace to 1, and does not add "
    "1 to it.",
)
DECAY_WITHOUT_GAMMA = Cause(
    "decay-without-gamma", "a trace that decays by λ alone", "Multiply the trace by γλ."
)
DECAY_BEFORE_UPDATE = Cause(
    "decay-before-update",
    "a trace that decays before it is used",
    "The visited entry is updated with a trace of 1. Decay the trace after the update.",
)
TRACE_NOT_CUT = Cause(
    "trace-not-cut",
    "a trace that is not cut after a non-greedy action",
    "Watkins's Q(λ) sets the trace to 0 when the action taken is not greedy.",
)
TRACE_CUT_ON_TIE = Cause(
    "trace-cut-on-tie",
    "a trace that is cut after an action that ties for the max",
    "Compare the action's value with the max, and not its index with the argmax.",
)
USES_MAX = Cause("uses-max", "the max where the target needs Q(s′,a′)")
USES_NEXT_ACTION = Cause("uses-next-action", "Q(s′,a′) where the target needs the max")
BUFFER_OUTLIVES_TRUNCATION = Cause(
    "buffer-outlives-episode",
    "stored steps that outlive a truncated episode",
    "Update and remove all stored steps when terminated or truncated is true.",
)
DROPS_PENDING_UPDATES = Cause(
    "drops-pending-updates",
    "not updating the last n - 1 steps of an episode",
    "When an episode ends, update every stored step with the rewards that followed it.",
)
N_TOO_LARGE = Cause("n", "a target with n + 1 rewards")
N_TOO_SMALL = Cause("n", "a target with n - 1 rewards")
BOOTSTRAP_DISCOUNTED_ONCE = Cause(
    "bootstrap-discount",
    "discounting the value of s′ by γ and not by γ^n",
    "After k rewards, the value of s′ is multiplied by γ^k.",
)
UNDISCOUNTED_REWARDS = Cause(
    "undiscounted-rewards", "rewards that are not discounted", "Multiply the k-th by γ^(k-1)."
)
EVERY_VISIT = Cause(
    "every-visit",
    "an update for every visit, and not only the first",
    "Both are in use, but the built-in rule is first-visit.",
)
FIRST_VISIT = Cause(
    "first-visit",
    "an update for the first visit only",
    "Both are in use, but the built-in rule is every-visit.",
)
LAST_VISIT = Cause(
    "last-visit",
    "an update for the last visit only",
    "A backward loop that skips the entries it has seen keeps each entry's last visit.",
)

# The title of a valid deviation is the note that reports it.
CUTS_BEFORE_UPDATE = Cause(
    "",
    "It tests whether a′ is greedy before the update, and the built-in rule does so after it. "
    "Both are valid, and they differ only if the update changes the greedy action in s′.",
)
REREADS_NEXT_VALUE = Cause(
    "",
    "After a truncation it reads the value of s′ again for each pending update, and the built-in "
    "rule reads it once. Both are valid.",
)
UPDATES_IN_VISIT_ORDER = Cause(
    "",
    "It updates an episode's visits from first to last, and the built-in rule from last to first. "
    "Both are valid, and they differ only for a state that is visited twice.",
)
VALID_DEVIATIONS = (CUTS_BEFORE_UPDATE, REREADS_NEXT_VALUE, UPDATES_IN_VISIT_ORDER)


class RuleVariant:
    """The built-in `rule` with `deviations`, which learns in `table`. This class is TD(0)."""

    valid_deviations: tuple[Cause, ...] = ()

    def __init__(self, rule: Rule, deviations: Sequence[Cause], table: Floats) -> None:
        self.rule = rule
        self.deviations = deviations
        self.table = table.copy()
        self._fixed_values = {
            cause.name: cause.value for cause in deviations if cause.value is not None
        }
        self._update_counts = np.zeros(table.shape)
        self._pending_steps: list[Step] = []
        self._trace = np.zeros(table.shape)

    @classmethod
    def list_mistakes(cls, rule: Rule, user_rule: UserRule) -> list[Cause]:
        """Return the mistakes that this class models for `rule`, with constants of `user_rule`."""
        mistakes = [causes.TRUNCATION_AS_TERMINAL, causes.MISSING_OLD_VALUE]
        mistakes.append(causes.USES_CURRENT_STATE)
        if rule.needs_next_action:
            mistakes.append(USES_MAX)
        elif not rule.learns_state_values:
            mistakes += [USES_NEXT_ACTION, causes.USES_ARGMAX]
        return mistakes + list_fixed_rates(user_rule, [causes.FITTED_ALPHA, causes.FITTED_GAMMA])

    def apply(self, step: Step) -> None:
        """Learn from `step`."""
        self._update(
            step._replace(
                action=0 if self.rule.learns_state_values else step.action,
                alpha=self._fixed_values.get("alpha", step.alpha),
                gamma=self._fixed_values.get("gamma", step.gamma),
                rule_settings={**step.rule_settings, **self._fixed_values},
            )
        )

    def _update(self, step: Step) -> None:
        self._back_up(step, step.reward + step.gamma * self._read_next_value(step), step.alpha)

    def _read_next_value(self, step: Step) -> float:
        if step.terminated and causes.BOOTSTRAPS_FROM_TERMINAL not in self.deviations:
            return 0.0
        if step.truncated and causes.TRUNCATION_AS_TERMINAL in self.deviations:
            return 0.0
        state = step.state if causes.USES_CURRENT_STATE in self.deviations else step.next_state
        values = self.table[state]
        if causes.USES_ARGMAX in self.deviations:
            return float(values.argmax())
        reads_next_action = self.rule.needs_next_action or USES_NEXT_ACTION in self.deviations
        if reads_next_action and USES_MAX not in self.deviations:
            return float(values[step.next_action])
        return float(values.max())

    def _compute_delta(self, step: Step, target: float) -> float:
        if causes.MISSING_OLD_VALUE in self.deviations:
            return target
        return float(target - self.table[step.state, step.action])

    def _back_up(self, step: Step, target: float, alpha: float) -> None:
        pair = step.state, step.action
        self._update_counts[pair] += 1
        if causes.ALPHA_BY_VISITS in self.deviations:
            alpha = 1 / self._update_counts[pair]
        self.table[pair] += alpha * self._compute_delta(step, target)

    def _compute_return(self, steps: Sequence[Step], next_value: float) -> float:
        """Return the discounted rewards of `steps`, and then the discounted `next_value`."""
        gamma = steps[-1].gamma
        reward_discount = 1.0 if UNDISCOUNTED_REWARDS in self.deviations else gamma
        exponent = 1 if BOOTSTRAP_DISCOUNTED_ONCE in self.deviations else len(steps)
        reward_sum = sum(reward_discount**index * step.reward for index, step in enumerate(steps))
        return reward_sum + gamma**exponent * next_value

    def _flushes_pending_steps(self, step: Step) -> bool:
        if BUFFER_OUTLIVES_TRUNCATION in self.deviations:
            return step.terminated
        return step.ends_episode


class TraceVariant(RuleVariant):
    """A rule with eligibility traces."""

    @classmethod
    def list_mistakes(cls, rule: Rule, user_rule: UserRule) -> list[Cause]:
        return [
            *(TRACE_OUTLIVES_EPISODE, TRACE_OUTLIVES_TRUNCATION, ACCUMULATING_TRACE),
            *(DECAY_WITHOUT_GAMMA, DECAY_BEFORE_UPDATE),
            *super().list_mistakes(rule, user_rule),
            *list_fixed_rates(user_rule, [FIXED_LAMBDA]),
        ]

    def _update(self, step: Step) -> None:
        decay = step.rule_settings["lambda"]
        if DECAY_WITHOUT_GAMMA not in self.deviations:
            decay *= step.gamma
        pair = step.state, step.action
        self._trace[pair] = self._trace[pair] + 1 if ACCUMULATING_TRACE in self.deviations else 1
        weights = self._trace * decay if DECAY_BEFORE_UPDATE in self.deviations else self._trace
        delta = self._compute_delta(step, step.reward + step.gamma * self._read_next_value(step))
        self.table += step.alpha * delta * weights

        is_cleared = step.ends_episode and TRACE_OUTLIVES_EPISODE not in self.deviations
        if step.truncated and TRACE_OUTLIVES_TRUNCATION in self.deviations:
            is_cleared = False
        self._trace *= 0 if is_cleared else decay


class WatkinsVariant(TraceVariant):
    """Watkins's Q(λ), whose trace is cut by a non-greedy action."""

    valid_deviations = (CUTS_BEFORE_UPDATE,)

    @classmethod
    def list_mistakes(cls, rule: Rule, user_rule: UserRule) -> list[Cause]:
        return [TRACE_NOT_CUT, TRACE_CUT_ON_TIE, *super().list_mistakes(rule, user_rule)]

    def _update(self, step: Step) -> None:
        if CUTS_BEFORE_UPDATE in self.deviations:
            is_cut = self._cuts_trace(step.next_state, step.next_action)
            super()._update(step)
            if is_cut:
                self._trace.fill(0)
        else:
            if self._cuts_trace(step.state, step.action):
                self._trace.fill(0)
            super()._update(step)

    def _cuts_trace(self, state: int, action: int) -> bool:
        if TRACE_NOT_CUT in self.deviations:
            return False
        if TRACE_CUT_ON_TIE in self.deviations:
            return bool(action != self.table[state].argmax())
        return bool(self.table[state, action] < self.table[state].max())


class NStepVariant(RuleVariant):
    """A rule whose target sums the next n rewards."""

    valid_deviations = (REREADS_NEXT_VALUE,)

    @classmethod
    def list_mistakes(cls, rule: Rule, user_rule: UserRule) -> list[Cause]:
        constants = list_constants(user_rule)
        return [
            *(DROPS_PENDING_UPDATES, BUFFER_OUTLIVES_TRUNCATION, N_TOO_LARGE, N_TOO_SMALL),
            *(BOOTSTRAP_DISCOUNTED_ONCE, UNDISCOUNTED_REWARDS),
            *super().list_mistakes(rule, user_rule),
            *(replace(FIXED_N, value=n) for n in range(1, MAX_FIXED_N + 1) if n in constants),
        ]

    def _update(self, step: Step) -> None:
        n = step.rule_settings["n"]
        if N_TOO_LARGE in self.deviations:
            n += 1
        elif N_TOO_SMALL in self.deviations:
            n = max(1, n - 1)
        is_flushed = self._flushes_pending_steps(step)
        retained_count = 0 if is_flushed and DROPS_PENDING_UPDATES not in self.deviations else n - 1

        pending = self._pending_steps
        pending.append(step)
        next_value = self._read_next_value(step)
        while len(pending) > retained_count:
            if REREADS_NEXT_VALUE in self.deviations:
                next_value = self._read_next_value(step)
            self._back_up(pending[0], self._compute_return(pending, next_value), step.alpha)
            del pending[0]
        if is_flushed:
            pending.clear()


class MonteCarloVariant(RuleVariant):
    """A rule that updates when an episode ends: every visit of V, or first visits of Q."""

    valid_deviations = (UPDATES_IN_VISIT_ORDER,)

    @classmethod
    def list_mistakes(cls, rule: Rule, user_rule: UserRule) -> list[Cause]:
        return [
            FIRST_VISIT if rule.learns_state_values else EVERY_VISIT,
            *(LAST_VISIT, BUFFER_OUTLIVES_TRUNCATION, causes.ALPHA_BY_VISITS),
            *super().list_mistakes(rule, user_rule),
        ]

    def _update(self, step: Step) -> None:
        pending = self._pending_steps
        pending.append(step)
        if not self._flushes_pending_steps(step):
            return
        next_value = self._read_next_value(step)
        indices = self._select_visits([(visit.state, visit.action) for visit in pending])
        for index in sorted(indices, reverse=UPDATES_IN_VISIT_ORDER not in self.deviations):
            target = self._compute_return(pending[index:], next_value)
            self._back_up(pending[index], target, step.alpha)
        pending.clear()

    def _select_visits(self, pairs: list[tuple[int, int]]) -> list[int]:
        """Return the indices of the visits among an episode's `pairs` that are updated."""
        if LAST_VISIT in self.deviations:
            return [index for index, pair in enumerate(pairs) if pair not in pairs[index + 1 :]]
        is_every_visit = self.rule.learns_state_values or EVERY_VISIT in self.deviations
        if is_every_visit and FIRST_VISIT not in self.deviations:
            return list(range(len(pairs)))
        return [index for index, pair in enumerate(pairs) if pair not in pairs[:index]]


# By the name of a built-in rule. A difference from any other rule has no known cause.
VARIANT_CLASSES: dict[str, type[RuleVariant]] = {
    "n-step-sarsa": NStepVariant,
    "sarsa-lambda": TraceVariant,
    "q-lambda": WatkinsVariant,
    "monte-carlo": MonteCarloVariant,
    "td": RuleVariant,
    "n-step-td": NStepVariant,
    "td-lambda": TraceVariant,
    "mc-prediction": MonteCarloVariant,
}
