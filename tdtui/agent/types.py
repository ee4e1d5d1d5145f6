"""The data that the training loops work on, as named tuples that Numba can compile."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]
# A NumPy array, or a memoryview of one, which the interpreter indexes faster.
Array: TypeAlias = Any

NO_STATE = -1
NO_ACTION = -1
UNAVAILABLE = -math.inf  # the value of an action that cannot be taken in its state
# `index & INDEX_MASK` equals `index`, but lets the compiler omit its check for a negative index.
INDEX_MASK = 0xFFFFFFFF

# The values of `choice_kind`, which tells how an action was chosen. Saved labs store them.
GREEDY = 0
TIE = 1  # drawn among several greedy actions
EXPLORED = 2  # drawn at random, and not greedy
RANDOM_GREEDY = 3  # drawn at random, and greedy by coincidence
FORCED = 4  # chosen by the user
BY_POLICY = 5  # drawn from the policy that is being evaluated

# The columns of a recorded trace. The last is Q(s,a) after the update.
TRACE_COLUMNS = (
    "state",
    "action",
    "reward",
    "next_state",
    "next_action",
    "terminated",
    "truncated",
    "q",
)


class Position(NamedTuple):
    """The progress of a run between two steps."""

    state: int
    action: int  # the action already chosen in `state`, or NO_ACTION
    choice_kind: int  # of `action`
    steps: int  # the number of steps in the whole run
    episodes: int  # the number of finished episodes
    episode_steps: int
    episode_return: float


class Transition(NamedTuple):
    """One step of the agent in the MDP."""

    state: int
    action: int
    reward: float
    next_state: int
    next_action: int  # NO_ACTION unless the rule needs it
    terminated: bool
    truncated: bool
    epsilon: float  # of the current episode
    outcome: int  # an index into the MDP's outcome arrays
    choice_kind: int  # of `action`
    next_choice_kind: int  # of `next_action`


class StepSize(NamedTuple):
    """The step size α and its schedule: constant, or 1/n^ω after n visits."""

    alpha: float
    by_visits: bool
    power: float  # ω
    # 1/n^ω by n, or 0 until it is first needed. One `pow` costs as much as a whole step.
    alpha_cache: Array


class Exploration(NamedTuple):
    """The exploration strategy, and the schedule of ε."""

    epsilon: float
    by_episode: bool  # ε is multiplied by `decay` after each episode, down to `minimum`
    by_visits: bool  # ε is 1/√n(s)
    decay: float
    minimum: float
    softmax: bool
    temperature: float
    has_unavailable_actions: bool = False  # a property of the MDP, which the learner sets


class Breakpoint(NamedTuple):
    """The conditions that stop a batch of steps early. Any one of them is enough."""

    enabled: bool
    event_mask: int  # stop on an outcome with one of these bits of `MDP.events`
    on_exploration: bool  # stop on an action that is not greedy
    watched_state: int  # stop on an update of this state
    # Stop when a state's greedy actions differ from `greedy_actions` and are all among
    # `allowed_actions`. Both are [state, action]. A state with no greedy action is ignored.
    greedy_actions: Array
    allowed_actions: Array
    hit: Array  # one element, which the loop sets when it stops


class UpdateLog(NamedTuple):
    """The receivers of each table change that a rule reports."""

    breakpoint: Breakpoint
    backups: list[Any] | None  # receives a `Backup` for each change, if the step is recorded


class LoopOutputs(NamedTuple):
    """The buffers that a training loop fills."""

    returns: Array  # [episode]
    lengths: Array  # [episode]
    measures: Array  # [episode]; zeros, which a run without a measure need not overwrite
    trace_rows: Array  # [step, column of `TRACE_COLUMNS`]; empty unless steps are recorded


class Agent(NamedTuple):
    """An agent's mutable tables, and its settings in the form that the loops read."""

    q: Array  # [state, action]; a single column for a rule that learns V
    v: Array  # [state]: a view of that single column
    visits: Array  # shaped like `q`
    policy: Array  # [state, action]: π(a|s), for a rule that evaluates a fixed policy
    exact_values: Array  # shaped like `q`, if the error is measured
    rng: Array  # one element: the generator's counter
    action_buffer: Array  # [action]: scratch space, because compiled code cannot allocate
    memory: tuple[Any, ...]  # in the order of `Rule.memory`
    rule_settings: tuple[Any, ...]  # in the order of `Rule.settings`
    step_size: StepSize
    exploration: Exploration
    gamma: float
    max_steps: int
    log: UpdateLog
