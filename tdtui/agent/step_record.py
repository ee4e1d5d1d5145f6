"""Records of single steps, with every number that the update used, for display and inspection."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from tdtui.agent.backup import Backup
from tdtui.agent.policy import Policy
from tdtui.agent.types import (
    BY_POLICY,
    EXPLORED,
    FORCED,
    GREEDY,
    NO_ACTION,
    NO_STATE,
    RANDOM_GREEDY,
    TIE,
    Transition,
)

_CHOICE_KIND_LABELS = {
    GREEDY: "greedy",
    TIE: "tie",
    EXPLORED: "explored",
    RANDOM_GREEDY: "explored, yet greedy",
    FORCED: "driven",
    BY_POLICY: "by the policy",
}


class ExecutedLine(NamedTuple):
    """A source line of a user's rule that ran during a step."""

    number: int
    text: str
    value: Any  # the value that it assigned, or the result of its condition; None if neither
    execution_count: int


@dataclass(frozen=True)
class StepRecord:
    """The changes that one step of any rule made to the table.

    `old`, `target`, `delta` and `new` are those of `main_backup`, or None if there is none.
    """

    algo: str
    step_number: int  # in the run, from 1
    episode: int  # or sweep, from 1
    episode_step: int  # from 1
    backups: tuple[Backup, ...]  # in order; empty while a rule waits for more rewards
    main_backup: Backup | None  # the backup whose equation is shown for the step

    @property
    def state(self) -> int:
        """The state in which the step was made."""
        return self.backups[0].state

    @property
    def ends_episode(self) -> bool:
        """Whether this was the last step of its episode or sweep."""
        raise NotImplementedError

    def get_entries_read(self, backup: Backup) -> dict[int, tuple[int, ...]]:
        """Return the table columns that the target of `backup` is known to have read, by state."""
        raise NotImplementedError

    @property
    def final_main_backup(self) -> Backup | None:
        """The step's last backup of the table entry that `main_backup` changed."""
        main = self.main_backup
        if main is None:
            return None
        for backup in reversed(self.backups):
            if backup.state == main.state and backup.action == main.action:
                return backup
        return None

    @property
    def old(self) -> float | None:
        """The value before the update."""
        return self.main_backup.old if self.main_backup else None

    @property
    def target(self) -> float | None:
        """The target of the update."""
        return self.main_backup.target.value if self.main_backup else None

    @property
    def delta(self) -> float | None:
        """The error δ of the update."""
        return self.main_backup.delta if self.main_backup else None

    @property
    def new(self) -> float | None:
        """The value after the update."""
        return self.main_backup.new if self.main_backup else None


class OutcomeTerm(NamedTuple):
    """The term p [r + γ V(s′)] that one outcome adds to an action value."""

    probability: float
    reward: float
    next_state: int  # NO_STATE if the outcome terminates the episode
    next_value: float


@dataclass(frozen=True)
class ExpectedUpdate(StepRecord):
    """The record of a dynamic programming step: a backup of one state from the model."""

    gamma: float
    terms: tuple[tuple[OutcomeTerm, ...], ...]  # by action
    action_values: tuple[float, ...]  # the sum of each action's terms
    policy_before: tuple[float, ...]  # π(·|s) before the step
    policy: tuple[float, ...]  # π(·|s) after it
    improves_policy: bool  # whether the step made the policy greedy instead of changing V
    ends_sweep: bool

    @property
    def ends_episode(self) -> bool:
        return self.ends_sweep

    def get_entries_read(self, backup: Backup) -> dict[int, tuple[int, ...]]:
        next_states = (term.next_state for action_terms in self.terms for term in action_terms)
        return {state: (0,) for state in next_states if state != NO_STATE}


@dataclass(frozen=True)
class Update(StepRecord):
    """The record of a sampled step: one transition, and every table change that it caused."""

    transition: Transition
    info: dict[str, int]  # the outcome's info, copied because the MDP may be edited later
    q_before: tuple[float, ...]  # Q(s,·)
    next_q_before: tuple[float, ...]  # Q(s′,·)
    next_policy: Policy  # π(·|s′)
    rewards: tuple[float, ...]  # the rewards in a multi-step target, oldest first
    alternatives: dict[str, Backup]  # the backup that each other one-step rule would have made
    executed_lines: tuple[ExecutedLine, ...] = ()  # for a user's rule file

    @property
    def state(self) -> int:
        return self.transition.state

    @property
    def action(self) -> int:
        """The action a that was taken."""
        return self.transition.action

    @property
    def how(self) -> str:
        """How the action was chosen, such as "greedy" or "explored"."""
        return _CHOICE_KIND_LABELS[self.transition.choice_kind]

    @property
    def reward(self) -> float:
        """The reward r."""
        return self.transition.reward

    @property
    def next_state(self) -> int:
        """The next state s′."""
        return self.transition.next_state

    @property
    def next_action(self) -> int | None:
        """The next action a′ if the rule sampled one before its update, and otherwise None."""
        action = self.transition.next_action
        return None if self.terminated or action == NO_ACTION else action

    @property
    def terminated(self) -> bool:
        """Whether the step reached a terminal state."""
        return self.transition.terminated

    @property
    def truncated(self) -> bool:
        """Whether the step reached the episode's step limit without terminating."""
        return self.transition.truncated

    @property
    def ends_episode(self) -> bool:
        return self.terminated or self.truncated

    def get_entries_read(self, backup: Backup) -> dict[int, tuple[int, ...]]:
        target = backup.target
        next_values = self.next_q_before
        if target.terminated or target.next_state == NO_STATE:
            return {}
        if target.next_action != NO_ACTION:
            return {target.next_state: (target.next_action,)}
        if target.next_state == self.next_state and target.next_value == max(next_values):
            return {target.next_state: (next_values.index(target.next_value),)}
        return {target.next_state: tuple(range(len(next_values)))}
