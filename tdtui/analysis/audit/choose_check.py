"""Checking that a user's `choose` is ε-greedy."""

import math

import numpy as np

from tdtui.agent.types import Floats
from tdtui.agent.user.rule import UserRule
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.causes import Cause
from tdtui.analysis.audit.rule_findings import Findings, call_user_function
from tdtui.analysis.audit.step_check import ACTION_COUNT, DEFAULT_VISIT_COUNT, STATE_COUNT

CHOOSE_SAMPLE_SIZE = 1000
# Five standard errors, for a `choose` that draws its own random numbers.
FREQUENCY_TOLERANCE = 5 * math.sqrt(0.25 / CHOOSE_SAMPLE_SIZE)

REVERSED_EPSILON = Cause(
    "reversed-epsilon",
    "a reversed ε test",
    "ε is the chance of a random action, so explore when the draw is below it.",
)


def check_choose(rule: UserRule) -> Findings:
    """Check that the rule's `choose` is ε-greedy, and does not always break ties one way."""
    epsilon = 0.3
    action_values = [-1.0, 0.5, 2.0, -3.0]
    greedy_action = int(np.argmax(action_values))
    greedy_policy = np.eye(ACTION_COUNT)[greedy_action]
    frequencies = _measure_action_frequencies(rule, action_values, epsilon)

    def is_near_policy(policy: Floats) -> bool:
        return bool((abs(frequencies - policy) < FREQUENCY_TOLERANCE).all())

    if is_near_policy(epsilon * greedy_policy + (1 - epsilon) / ACTION_COUNT):
        return Findings((REVERSED_EPSILON,))
    if not is_near_policy((1 - epsilon) * greedy_policy + epsilon / ACTION_COUNT):
        message = (
            f"choose is not ε-greedy: at ε {epsilon}, it takes the greedy action "
            f"{frequencies[greedy_action]:.0%} of the time"
        )
        return Findings((Cause("unknown", message),))

    tied_values = [-1.0, 2.0, 2.0, 2.0]
    if _measure_action_frequencies(rule, tied_values, epsilon=0.0)[np.argmax(tied_values)] == 1:
        return Findings((causes.TIES_TO_FIRST,))
    return Findings()


def _measure_action_frequencies(
    rule: UserRule, action_values: list[float], epsilon: float
) -> Floats:
    """Return how often `choose` takes each action, over evenly spaced values of `random`."""
    q = np.tile(action_values, (STATE_COUNT, 1))
    counts = np.zeros(ACTION_COUNT)
    for random in (np.arange(CHOOSE_SAMPLE_SIZE) + 0.5) / CHOOSE_SAMPLE_SIZE:
        visits = np.full(q.shape, DEFAULT_VISIT_COUNT)
        inputs = {"q": q, "state": 1, "epsilon": epsilon, "random": random, "visits": visits}
        action = call_user_function(rule, "choose", inputs)
        counts[rule.validate_action(action, ACTION_COUNT)] += 1
    return counts / CHOOSE_SAMPLE_SIZE
