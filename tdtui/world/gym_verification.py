"""Verifies that an environment's `reset()` and `step()` follow its transition table.

Episodes are sampled with policies that lead to the transitions that a random walk rarely reaches.
"""

import inspect
import math
import random
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from tdtui.errors import InputError
from tdtui.mdp import MDP
from tdtui.world.gym_wrappers import list_wrapper_chain
from tdtui.world.table_mdp import find_real_outcomes

SEED = 0
SAMPLES_PER_TARGET = 100
# By Ville's inequality, correct probabilities reach this ratio with a probability below 1e-12,
# however the number of samples depends on the earlier ones.
MAX_LIKELIHOOD_RATIO = 1e12
_MAX_LISTED_OUTCOMES = 6
_ANY_REWARD = math.nan  # stands for a normally distributed reward, which is not verified

MAX_TARGETS = 8
STEPS_PER_POLICY = 2000
_DISCOUNT = 0.99
_MAX_SWEEPS = 100
_MAX_OUTCOME_UPDATES = 2_000_000  # in all the sweeps for one policy


class _Transition(NamedTuple):
    next_state: Any
    reward: Any
    terminated: bool

    def __str__(self) -> str:
        reward = f"{self.reward:.9g}" if isinstance(self.reward, Real) else repr(self.reward)
        return (
            f"(next state {self.next_state!r:.60}, reward {reward}, terminated {self.terminated})"
        )


class _MismatchError(Exception):
    """The environment did something that its table does not allow."""


@dataclass
class _Distribution:
    """The results that the table allows for one call, and how often each was sampled."""

    call: str  # as error messages name it
    probabilities: Mapping[Any, float]
    counts: Counter[Any] = field(default_factory=Counter)

    def record_result(self, result: Any) -> Any:
        """Count `result`, and return the table's entry for it."""
        if _is_hashable(result) and result in self.probabilities:
            matches = [result]
        else:
            matches = [entry for entry in self.probabilities if _is_close(result, entry)]
        if not matches:
            allowed = [str(entry) for entry in self.probabilities]
            if len(allowed) > _MAX_LISTED_OUTCOMES:
                allowed[_MAX_LISTED_OUTCOMES:] = [f"{len(allowed) - _MAX_LISTED_OUTCOMES} others"]
            raise _MismatchError(
                f"{self.call} returned {result}, but P allows only {' or '.join(allowed)}"
            )
        self.counts[matches[0]] += 1
        return matches[0]

    def list_counts(self) -> list[int]:
        return [self.counts[entry] for entry in self.probabilities]


def verify_dynamics(env: Any, mdp: MDP, name: str, step_limit: int | None) -> int | None:
    """Sample seeded episodes from `env`, and raise InputError if they contradict `mdp`.

    `name` identifies the environment in the error, and `step_limit` is its declared limit, if any.
    Return the step limit in effect, which is lower if `env` truncates every episode earlier.
    """
    if not (hasattr(env, "step") and hasattr(env, "reset")):
        return step_limit
    sampler = _Sampler(env, mdp, step_limit)
    try:
        with _seed_global_generators(), warnings.catch_warnings(action="ignore"):
            for policy in _plan_exploration(mdp):
                sampler.run_policy(policy)
        _verify_frequencies(sampler.list_distributions())
    except NotImplementedError:  # a table with the base class's `step`
        return step_limit
    except _MismatchError as error:
        raise InputError(
            f"{name} does not follow its transition table P: {error}. tdtui learns from the table, "
            "so remove the wrapper or option that changes this, or make the table describe it."
        ) from None
    except Exception as error:  # an environment's own code can raise anything
        raise InputError(
            f"cannot compare {name} with its transition table P, because running an episode "
            f"raised {type(error).__name__}: {error}"
        ) from error
    return sampler.truncation_step or step_limit


@contextmanager
def _seed_global_generators() -> Iterator[None]:
    """Seed `random` and `numpy.random`, which many wrappers use, and restore them afterwards."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    random.seed(SEED)
    np.random.seed(SEED)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


class _ExplorationPolicy(NamedTuple):
    """The actions to choose from, and how long to follow them."""

    allowed_actions: NDArray[np.bool_]  # by state and action
    max_steps: int
    target: tuple[float, bool] | None = None  # the reward and `terminated` flag that it seeks


def _plan_exploration(mdp: MDP) -> Iterator[_ExplorationPolicy]:
    """Yield a policy for each rare reward, one that avoids termination, and a random one."""
    source_state = np.arange(mdp.states).repeat(np.diff(mdp.outcome_offsets[:: mdp.actions]))
    is_active = find_real_outcomes(mdp)
    continues = ~mdp.terminated
    edges = mdp.next_state[continues], source_state[continues]
    reversed_graph = csr_matrix((np.ones(len(edges[0])), edges), shape=(mdp.states, mdp.states))

    for reward, terminated in _list_targets(mdp, is_active):
        is_target = is_active & (mdp.reward == reward) & (mdp.terminated == terminated)
        target_states = np.unique(source_state[is_target])
        distance = dijkstra(reversed_graph, indices=target_states, unweighted=True, min_only=True)
        start_distance = distance[mdp.starts].min()
        if np.isfinite(start_distance):
            # These initial values are exact in a deterministic MDP, however long the path is.
            values = _DISCOUNT**distance
            actions = _find_greedy_actions(mdp, is_target, continues & ~is_target, values)
            max_steps = STEPS_PER_POLICY + 4 * int(start_distance)
            yield _ExplorationPolicy(actions, max_steps, (reward, terminated))

    safe_actions = _find_greedy_actions(mdp, continues, continues, np.zeros(mdp.states))
    yield _ExplorationPolicy(safe_actions, STEPS_PER_POLICY)
    all_actions = np.ones_like(safe_actions) if mdp.available is None else mdp.available
    yield _ExplorationPolicy(all_actions, STEPS_PER_POLICY)


def _list_targets(mdp: MDP, is_active: NDArray[np.bool_]) -> list[tuple[float, bool]]:
    """Return the distinct (reward, terminated) pairs, terminal ones first, then by rarity."""
    targets: list[tuple[float, bool]] = []
    for terminated in (True, False):
        selected = is_active & (mdp.terminated == terminated)
        rewards, counts = np.unique(mdp.reward[selected], return_counts=True)
        rarest_rewards = rewards[np.argsort(counts, kind="stable")][:MAX_TARGETS]
        targets += [(reward, terminated) for reward in rarest_rewards.tolist()]
    return targets[:MAX_TARGETS]


def _find_greedy_actions(
    mdp: MDP,
    is_rewarded: NDArray[np.bool_],
    continues: NDArray[np.bool_],
    values: NDArray[np.float64],
) -> NDArray[np.bool_]:
    """Run value iteration from `values`, with reward 1 for the outcomes in `is_rewarded`."""
    sweep_count = min(_MAX_SWEEPS, 1 + _MAX_OUTCOME_UPDATES // len(mdp.reward))
    for _ in range(sweep_count):
        returns = is_rewarded + _DISCOUNT * continues * values[mdp.next_state]
        q = np.add.reduceat(mdp.probability * returns, mdp.outcome_offsets[:-1])
        q = q.reshape(mdp.states, -1)
        if mdp.available is not None:
            q[~mdp.available] = -np.inf
        values = q.max(axis=1)
    return np.isclose(q, values[:, None], rtol=1e-9, atol=0)


class _Sampler:
    """Runs episodes, and checks each result against the table."""

    def __init__(self, env: Any, mdp: MDP, step_limit: int | None) -> None:
        self.truncation_step: int | None = None  # the earliest at which `env` truncated
        self._env = env
        self._mdp = mdp
        self._step_limit = step_limit
        self._longest_continuation = 0  # the latest step after which an episode continued
        self._total_steps = 0
        self._random = random.Random(SEED)
        self._action_counts: Counter[tuple[int, int]] = Counter()
        self._starts: dict[MDP, _Distribution] = {}
        self._transitions: dict[tuple[MDP, int, int], _Distribution] = {}

    def list_distributions(self) -> list[_Distribution]:
        return [*self._starts.values(), *self._transitions.values()]

    def run_policy(self, policy: _ExplorationPolicy) -> None:
        """Follow `policy` for its `max_steps`, or until its target has been sampled enough."""
        target_count = 0
        for step_count, transition in enumerate(self._generate_transitions(policy), 1):
            if (transition.reward, transition.terminated) == policy.target:
                target_count += 1
            if step_count >= policy.max_steps or target_count >= SAMPLES_PER_TARGET:
                return

    def _generate_transitions(self, policy: _ExplorationPolicy) -> Iterator[_Transition]:
        while True:
            mdp = self._mdp.at_step(self._total_steps)
            state = self._get_start_distribution(mdp).record_result(self._reset())
            episode_steps = 0
            done = False
            while not done:
                action = self._choose_action(state, policy)
                result, truncated = self._step(action)
                transition = self._get_transition_distribution(mdp, state, action).record_result(
                    result
                )
                episode_steps += 1
                if not transition.terminated:
                    self._verify_truncation(episode_steps, truncated, state, action)
                yield transition
                state = transition.next_state
                done = transition.terminated or truncated or episode_steps == self._step_limit

    def _choose_action(self, state: int, policy: _ExplorationPolicy) -> int:
        """Return the least sampled of the allowed actions, with ties broken at random."""
        actions: list[int] = policy.allowed_actions[state].nonzero()[0].tolist()
        action = min(actions, key=lambda a: self._action_counts[state, a] + self._random.random())
        self._action_counts[state, action] += 1
        return action

    def _reset(self) -> Any:
        """Return the first state. Older Gym environments take no seed and return no info."""
        keywords = {}
        if self._total_steps == 0:
            if hasattr(getattr(self._env, "action_space", None), "seed"):
                self._env.action_space.seed(SEED)
            if all(map(_has_seed_parameter, list_wrapper_chain(self._env))):
                keywords["seed"] = SEED
        result = self._env.reset(**keywords)
        return _convert_scalar(result[0] if isinstance(result, tuple) else result)

    def _step(self, action: int) -> tuple[_Transition, bool]:
        """Return the transition and `truncated`. Older Gym environments merge the two flags."""
        next_state, reward, terminated, *flags, info = self._env.step(action)
        self._total_steps += 1
        if flags:
            truncated = bool(flags[0])
        else:
            truncated = isinstance(info, dict) and bool(info.get("TimeLimit.truncated"))
            terminated = terminated and not truncated
        result = _Transition(_convert_scalar(next_state), _convert_scalar(reward), bool(terminated))
        return result, truncated

    def _verify_truncation(self, step: int, truncated: bool, state: int, action: int) -> None:
        if truncated:
            self.truncation_step = min(step, self.truncation_step or step)
        else:
            self._longest_continuation = max(step, self._longest_continuation)
        if self.truncation_step and self.truncation_step <= self._longest_continuation:
            raise _MismatchError(
                f"in state {state}, step({action}) returned truncated={truncated} at step {step}. "
                f"One episode was truncated at step {self.truncation_step} and another continued "
                f"after step {self._longest_continuation}, but only a fixed step limit is supported"
            )

    def _get_start_distribution(self, mdp: MDP) -> _Distribution:
        if mdp not in self._starts:
            starts = zip(mdp.starts.tolist(), mdp.start_probability.tolist(), strict=True)
            self._starts[mdp] = _Distribution("reset()", dict(starts))
        return self._starts[mdp]

    def _get_transition_distribution(self, mdp: MDP, state: int, action: int) -> _Distribution:
        key = mdp, state, action
        if key not in self._transitions:
            probabilities: dict[_Transition, float] = defaultdict(float)
            outcomes = mdp.get_outcome_indices(state, action)
            has_noise = mdp.reward_std is not None and mdp.reward_std[outcomes].any()
            for outcome in outcomes:
                transition = _Transition(
                    next_state=mdp.next_state.item(outcome),
                    reward=_ANY_REWARD if has_noise else mdp.reward.item(outcome),
                    terminated=mdp.terminated.item(outcome),
                )
                probabilities[transition] += mdp.probability.item(outcome)
            call = f"in state {state}, step({action})"
            self._transitions[key] = _Distribution(call, dict(probabilities))
        return self._transitions[key]


def _has_seed_parameter(env: Any) -> bool:
    try:
        inspect.signature(env.reset).bind(seed=SEED)
    except TypeError:
        return False
    return True


def _convert_scalar(value: Any) -> Any:
    """Return a NumPy scalar or a one-element array as a Python number, and others unchanged."""
    is_scalar = isinstance(value, np.generic | np.ndarray) and value.size == 1
    return value.item() if is_scalar else value


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _is_close(result: Any, entry: Any) -> bool:
    """Return whether two transitions are equal up to single-precision rounding of the reward."""
    return (
        isinstance(result, _Transition)
        and isinstance(result.reward, int | float)
        and np.array_equal(result.next_state, entry.next_state)
        and result.terminated == entry.terminated
        and (
            entry.reward is _ANY_REWARD
            or math.isclose(result.reward, entry.reward, rel_tol=1e-6, abs_tol=1e-12)
        )
    )


def _verify_frequencies(distributions: Sequence[_Distribution]) -> None:
    """Test each distribution alone, then pooled with those that list the same probabilities.

    Pooling detects a changed slip probability where each state has only a few samples.
    """
    pools = defaultdict(list)
    for distribution in distributions:
        if len(distribution.probabilities) > 1:
            _verify_pool([distribution])
            pools[tuple(distribution.probabilities.values())].append(distribution)
    for pool in pools.values():
        _verify_pool(pool)


def _verify_pool(pool: Sequence[_Distribution]) -> None:
    example = max(pool, key=lambda distribution: distribution.counts.total())
    probabilities = list(example.probabilities.values())
    counts = np.sum([distribution.list_counts() for distribution in pool], axis=0).tolist()
    if _compute_log_likelihood_ratio(counts, probabilities) < math.log(MAX_LIKELIHOOD_RATIO):
        return
    total = sum(counts)
    index = max(range(len(counts)), key=lambda i: abs(counts[i] / total - probabilities[i]))
    entry = list(example.probabilities)[index]
    message = (
        f"{example.call} returned {entry} in {example.counts[entry]:,} of "
        f"{example.counts.total():,} calls, but P gives it probability {probabilities[index]:.3g}"
    )
    if len(pool) > 1:
        message += (
            f". Over {len(pool):,} state-action pairs with the same probabilities, that outcome "
            f"had frequency {counts[index] / total:.3g} in {total:,} calls"
        )
    raise _MismatchError(message)


def _compute_log_likelihood_ratio(counts: Sequence[int], probabilities: Sequence[float]) -> float:
    """Compare the likelihood of `counts` under a uniform Dirichlet prior and `probabilities`."""
    marginal = math.lgamma(len(counts)) - math.lgamma(len(counts) + sum(counts))
    marginal += sum(math.lgamma(count + 1) for count in counts)
    return marginal - sum(n * math.log(p) for n, p in zip(counts, probabilities, strict=True))
