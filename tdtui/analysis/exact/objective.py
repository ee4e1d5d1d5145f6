"""Which exact values an update rule converges to, and a cache of those values."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tdtui.agent.policy import compute_episode_epsilon
from tdtui.agent.settings import Settings
from tdtui.agent.types import UNAVAILABLE, Floats
from tdtui.analysis.exact.evaluation import evaluate
from tdtui.analysis.exact.model import apply_exploration, restrict_policy
from tdtui.analysis.exact.progress import ProgressCallback
from tdtui.analysis.exact.solution import Solution, solve
from tdtui.errors import InputError
from tdtui.mdp import MDP

MAX_AUTO_SOLVE_STATES = 40_000  # solving a larger world can take longer than learning it
MAX_CACHED_SOLUTIONS = 1000  # for one MDP
MAX_CACHED_VALUES = 1 << 23  # action values, for one MDP

_solution_cache: WeakKeyDictionary[MDP, dict["Objective", Solution]] = WeakKeyDictionary()


class Objective(NamedTuple):
    """Identifies exact values: Q*, those of the best exploring policy, or of a fixed policy."""

    gamma: float
    epsilon: float = 0.0
    temperature: float | None = None  # of softmax exploration
    policy: str = "optimal"  # or a fixed policy: "random" or "map"

    @classmethod
    def from_settings(cls, settings: Settings, episodes: int) -> "Objective":
        """Return the objective of a run with `settings` that has finished `episodes` episodes."""
        if settings.rule.evaluates_fixed_policy:
            return cls(settings.gamma, policy=settings.policy)
        if not settings.rule.is_on_policy:
            return cls(settings.gamma)
        if settings.exploration == "softmax":
            return cls(settings.gamma, temperature=settings.temperature)
        if settings.epsilon_schedule == "visits":  # ε decays to 0 in every visited state
            return cls(settings.gamma)
        return cls(settings.gamma, compute_episode_epsilon(settings.exploration_config, episodes))

    @property
    def is_optimal(self) -> bool:
        """Whether the values are Q*."""
        return self == Objective(self.gamma)

    def solve(self, mdp: MDP, progress: ProgressCallback | None = None) -> Solution:
        """Return the cached or newly computed values. A fixed policy's actions are `best`."""
        solution = self.get_cached_solution(mdp)
        if solution is None:
            solution = self._compute_solution(mdp, progress)
            self.store_solution(mdp, solution)
        return solution

    def get_cached_solution(self, mdp: MDP) -> Solution | None:
        """Return the values in `mdp` if they are cached, or else None."""
        return _solution_cache.get(mdp, {}).get(self)

    def store_solution(self, mdp: MDP, solution: Solution) -> None:
        """Cache `solution` as the values in `mdp`. It may come from another process."""
        solutions = _solution_cache.setdefault(mdp, {})
        capacity = min(MAX_CACHED_SOLUTIONS, MAX_CACHED_VALUES // (mdp.states * mdp.actions))
        if len(solutions) > capacity:
            solutions.clear()
        solutions[self] = solution

    def _compute_solution(self, mdp: MDP, progress: ProgressCallback | None) -> Solution:
        if self.policy == "optimal":
            return solve(
                mdp, self.gamma, self.epsilon, temperature=self.temperature, progress=progress
            )
        policy = self.build_exploring_policy(mdp)
        v = evaluate(mdp, policy, self.gamma, progress=progress)
        remark = ""
        if not np.isfinite(v[mdp.active]).all():
            remark = (
                "From some states this policy may never end, so at γ = 1 they have no finite value."
            )
        return Solution(
            q=np.where(mdp.active[:, None], compute_action_values(mdp, v, self.gamma), np.nan),
            v=v,
            best=(policy > 0) & mdp.active[:, None],
            start_value=float(mdp.average_over_starts(v[mdp.starts])),
            remark=remark,
        )

    def build_exploring_policy(self, mdp: MDP) -> Floats:
        """Return `build_policy_table(mdp)`, mixed with a random action of probability ε."""
        return apply_exploration(self.build_policy_table(mdp), self.epsilon, mdp.available)

    def build_policy_table(self, mdp: MDP) -> Floats:
        """Return π(a|s) by [state, action]. The optimal policy is uniform over the best actions."""
        if self.policy == "random":
            return restrict_policy(np.ones((mdp.states, mdp.actions)), mdp.available)
        if self.policy == "optimal":
            best = self.solve(mdp).best
            return restrict_policy(best | ~best.any(axis=1, keepdims=True), mdp.available)
        if mdp.policy is None:
            raise InputError(
                "this world has no policy drawn. Give its layout a policy key with a map of "
                "^ > v <, or name a file of them with --policy."
            )
        return mdp.policy

    def __str__(self) -> str:
        if self.policy != "optimal":
            return "the drawn policy" if self.policy == "map" else "the random policy"
        if self.temperature is not None:
            return f"softmax at τ {self.temperature:g}"
        return f"best at ε {self.epsilon:.3g}" if self.epsilon else "Q*"


def get_exact_table(solution: Solution, settings: Settings) -> Floats:
    """Return the exact values in the shape of the learned table: Q, or V as a single column."""
    return solution.v[:, None] if settings.rule.learns_state_values else solution.q


@np.errstate(all="ignore")
def compute_action_values(mdp: MDP, v: Floats, gamma: float) -> Floats:
    """Return Σ p [r + γ V(s′)] by [state, action]: one Bellman backup of the state values `v`."""
    next_values = np.where(mdp.terminated | (gamma == 0), 0, gamma * v[mdp.next_state])
    offsets = mdp.outcome_offsets[:-1].astype(np.intp)
    q = np.add.reduceat(mdp.probability * (mdp.reward + next_values), offsets)
    q = q.reshape(mdp.states, mdp.actions)
    return q if mdp.available is None else np.where(mdp.available, q, UNAVAILABLE)
