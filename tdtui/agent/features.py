"""Optional features of the training loops, which a kernel omits if its runs do not use them.

Code for a feature is guarded by its constant, as in `if WITH_SOFTMAX and policy.softmax`. The
interpreter sees every constant as true. The compiler replaces those of omitted features with False,
and so drops their code. That makes the kernel both faster and quicker to compile.
"""

from enum import StrEnum, auto


class Feature(StrEnum):
    """A part of the loops that only some runs need."""

    RANDOM_OUTCOMES = auto()
    NORMAL_REWARDS = auto()
    UNAVAILABLE_ACTIONS = auto()
    SOFTMAX = auto()
    EPSILON_SCHEDULE = auto()
    ALPHA_SCHEDULE = auto()
    VISIT_COUNTS = auto()
    MEASURE = auto()
    BREAKPOINTS = auto()
    TRACE_ROWS = auto()
    BRANCHLESS_SELECTION = auto()  # no result depends on this one, only the speed


ALL_FEATURES = frozenset(Feature)

WITH_RANDOM_OUTCOMES = Feature.RANDOM_OUTCOMES
WITH_NORMAL_REWARDS = Feature.NORMAL_REWARDS
WITH_UNAVAILABLE_ACTIONS = Feature.UNAVAILABLE_ACTIONS
WITH_SOFTMAX = Feature.SOFTMAX
WITH_EPSILON_SCHEDULE = Feature.EPSILON_SCHEDULE
WITH_ALPHA_SCHEDULE = Feature.ALPHA_SCHEDULE
WITH_VISIT_COUNTS = Feature.VISIT_COUNTS
WITH_MEASURE = Feature.MEASURE
WITH_BREAKPOINTS = Feature.BREAKPOINTS
WITH_TRACE_ROWS = Feature.TRACE_ROWS
WITH_BRANCHLESS_SELECTION = Feature.BRANCHLESS_SELECTION
