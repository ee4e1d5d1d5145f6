"""The base class of update rules, and the families that they belong to."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from tdtui.agent.backup import Backup, compute_alpha
from tdtui.agent.memory import MemorySpec
from tdtui.agent.policy import compute_state_policy, select_action
from tdtui.agent.sampling import draw_uniform
from tdtui.agent.setting_spec import Setting
from tdtui.agent.step_record import Update
from tdtui.agent.types import Agent, Array, Transition


class Family(StrEnum):
    """A group of rules that learn the same table from the same source. Its value is its label."""

    CONTROL = "control"
    PLANNING = "planning"
    PREDICTION = "prediction"
    DYNAMIC_PROGRAMMING = "dynamic programming"

    @property
    def learns_state_values(self) -> bool:
        """Whether its rules learn V(s) instead of Q(s,a)."""
        return self is PREDICTION or self is DYNAMIC_PROGRAMMING

    @property
    def is_sample_based(self) -> bool:
        """Whether its rules learn from an agent's sampled steps instead of from the MDP itself."""
        return self is not DYNAMIC_PROGRAMMING

    @property
    def table_symbol(self) -> str:
        """The symbol of the table that its rules learn."""
        return "V" if self.learns_state_values else "Q"

    @property
    def episode_noun(self) -> str:
        """The word that users see for one episode of its rules."""
        return "episode" if self.is_sample_based else "sweep"

    @property
    def step_noun(self) -> str:
        """The word that users see for one step of its rules."""
        return "step" if self.is_sample_based else "backup"


CONTROL = Family.CONTROL
PLANNING = Family.PLANNING
PREDICTION = Family.PREDICTION
DYNAMIC_PROGRAMMING = Family.DYNAMIC_PROGRAMMING
FAMILIES = tuple(Family)

_NEXT_POLICY = (
    "compute_state_policy(agent.exploration, agent.visits, step.next_state, step.epsilon)"
)
# The parameters that an update function can have, each with the expression for its argument.
# The expressions are evaluated with an `Agent`, its table `q` and the `Transition` `step`.
ARGUMENT_EXPRESSIONS = {
    "q": "q",
    "v": "agent.v",
    "visits": "agent.visits",
    "gamma": "agent.gamma",
    "rng": "agent.rng",
    "step_size": "agent.step_size",
    "log": "agent.log",
    "state": "step.state",
    "action": "step.action",
    "reward": "step.reward",
    "next_state": "step.next_state",
    "next_action": "step.next_action",
    "terminated": "step.terminated",
    "truncated": "step.truncated",
    "alpha": "compute_alpha(agent.step_size, agent.visits[step.state, step.action])",
    "next_policy": _NEXT_POLICY,
    "epsilon": f"{_NEXT_POLICY}.epsilon",
    "random": "draw_uniform(agent.rng)",
}
_EXPRESSION_GLOBALS = {
    "compute_alpha": compute_alpha,
    "compute_state_policy": compute_state_policy,
    "draw_uniform": draw_uniform,
}

RuleMemory = Mapping[str, Any]  # a run's data structures, by their names in `Rule.memory`


class Equation(NamedTuple):
    """The formulas that are displayed for a rule."""

    target: str
    terminal_target: str = "r"
    update: str = "Q(s,a) ← Q(s,a) + α [target − Q(s,a)]"


class MemoryMarks(NamedTuple):
    """The markers that show a rule's memory on the grid. Later groups cover earlier ones."""

    legend: str = ""
    groups: Sequence[tuple[str, Array]] = ()  # each marker, with the states that show it


class Rule:
    """An update rule. A subclass sets the attributes, and is listed in `tdtui.agent.rules`.

    `update` is a plain function that Numba can compile. Its arguments are passed according to the
    names of its parameters: keys of `ARGUMENT_EXPRESSIONS`, keys of `memory`, and attributes of
    `settings`. With a `next_action` parameter, a′ is sampled before the update and taken after it.

    An update that changes only Q(s,a) or V(s) returns its target and the next value in that
    target. Any other has a `log` parameter, and reports each change to it.
    """

    name: str  # the value of --algo
    label: str
    short_label: str
    family = CONTROL
    counterpart_name = "sarsa"  # the rule that it is compared with by default
    equation: Equation
    update: Callable[..., Any]
    settings: tuple[Setting, ...] = ()
    memory: ClassVar[Mapping[str, MemorySpec]] = {}  # saved labs store these keys
    is_on_policy = False  # whether it learns the values of the exploring policy instead of Q*
    reads_next_values = True  # whether Q(s′,·) is all that its target reads from the table

    # Only a `UserRule` overrides these.
    is_user_defined = False
    is_allowed = True  # whether its code may run
    is_deterministic = True  # whether the same steps always give the same table
    interpreted_reason = ""  # why it cannot be compiled, if it cannot

    def get_equation(self, backup: Backup | None) -> Equation:
        """Return the equation that `backup` followed, or the general one for None."""
        return self.equation

    def select_main_backup(self, backups: Sequence[Backup], transition: Transition) -> Backup:
        """Return the one of a step's `backups` whose equation is shown for the step."""
        return backups[0]

    def get_pending_rewards(self, memory: RuleMemory, transition: Transition) -> tuple[float, ...]:
        """Return the rewards that the update for `transition` will sum, if it shows several."""
        return ()

    def format_update_note(self, update: Update, pair: str) -> str:
        """Return a sentence on what `update` did besides its main backup, or why it made none.

        `pair` is the label of the table entry that the main backup changed.
        """
        return ""

    def format_backup_detail(self, backup: Backup) -> str:
        """Return an extra equation line that is built from `backup.annotations`."""
        return ""

    def build_memory_marks(self, memory: RuleMemory, backups: Sequence[Backup]) -> MemoryMarks:
        """Return the markers for `memory`, and for `backups`, which are the latest step's."""
        return MemoryMarks()

    def compute_digest(self) -> str:
        """Return a digest of whatever the rule's code reads that can change once it is compiled."""
        return ""

    def get_visited_pair(self, step: Transition) -> tuple[int, int]:
        """Return the row and column of the table entry that `step` visits."""
        column = 0 if self.learns_state_values else step.action
        return step.state, column

    @property
    def learns_state_values(self) -> bool:
        """Whether it learns V(s) instead of Q(s,a)."""
        return self.family.learns_state_values

    @property
    def is_sample_based(self) -> bool:
        """Whether it learns from an agent's sampled steps instead of from the MDP itself."""
        return self.family.is_sample_based

    @property
    def table_symbol(self) -> str:
        """The symbol of its table: Q or V."""
        return self.family.table_symbol

    @property
    def episode_noun(self) -> str:
        """The word for one of its episodes: episode or sweep."""
        return self.family.episode_noun

    @property
    def step_noun(self) -> str:
        """The word for one of its steps: step or backup."""
        return self.family.step_noun

    @cached_property
    def parameter_names(self) -> tuple[str, ...]:
        """The names of the parameters of `update`."""
        return tuple(inspect.signature(self.update).parameters)

    @property
    def evaluates_fixed_policy(self) -> bool:
        """Whether it learns the values of the policy that the `policy` setting names."""
        return self.family is PREDICTION or "policy" in self.parameter_names

    @property
    def needs_next_action(self) -> bool:
        """Whether a′ must be sampled before the update."""
        return "next_action" in self.parameter_names

    @property
    def reads_next_policy(self) -> bool:
        """Whether the update reads π(·|s′)."""
        return "next_policy" in self.parameter_names

    @property
    def reports_changes(self) -> bool:
        """Whether the update reports its changes to `log` instead of returning its target."""
        return "log" in self.parameter_names

    @property
    def is_one_step(self) -> bool:
        """Whether it changes only Q(s,a) and has no memory."""
        return not (self.reports_changes or self.memory or self.learns_state_values)

    @property
    def may_read_visits(self) -> bool:
        """Whether it can depend on the visit counts when α and ε do not."""
        return "visits" in self.parameter_names or (self.is_user_defined and not self.is_one_step)

    @cached_property
    def update_adapter(self) -> Callable[[Agent, Array, Transition], Any]:
        """`update` with the signature that the loops call: (agent, q, step)."""
        expressions = self.argument_expressions
        arguments = ", ".join(expressions[name] for name in self.parameter_names)
        return self._compile_lambda(f"agent, q, step: update({arguments})", update=self.update)

    @cached_property
    def action_selector(self) -> Callable[..., tuple[int, int]]:
        """The function that chooses actions, with the signature of `select_action`."""
        return select_action

    @cached_property
    def checked_update_adapter(self) -> Callable[[Agent, Array, Transition], Any]:
        """`update_adapter` for the interpreter. A user's rule adds error locations to it."""
        return self.update_adapter

    @cached_property
    def checked_action_selector(self) -> Callable[..., tuple[int, int]]:
        """`action_selector` for the interpreter. A user's rule adds validation to it."""
        return self.action_selector

    @property
    def argument_expressions(self) -> dict[str, str]:
        """The source of the argument for each parameter that `update` can have."""
        expressions = dict(ARGUMENT_EXPRESSIONS)
        for index, name in enumerate(self.memory):
            expressions[name] = f"agent.memory[{index}]"
        if self.learns_state_values:
            expressions["alpha"] = "compute_alpha(agent.step_size, agent.visits[step.state, 0])"
        for index, setting in enumerate(self.settings):
            expressions[setting.attribute] = f"agent.rule_settings[{index}]"
        return expressions

    @staticmethod
    def _compile_lambda(source: str, **names: Any) -> Callable[..., Any]:
        """Return the function `lambda {source}`, with `names` among its globals.

        A closure cannot replace it, because Numba cannot select arguments by name at run time.
        """
        function: Callable[..., Any] = eval(f"lambda {source}", _EXPRESSION_GLOBALS | names)
        return function
