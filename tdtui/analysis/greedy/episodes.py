"""Sample episodes of a table's greedy policy, in source that Numba can compile."""

import math
from typing import NamedTuple

from tdtui.agent.policy import choose_greedy_action, get_row
from tdtui.agent.sampling import draw_outcome, draw_reward, draw_start_state
from tdtui.agent.types import INDEX_MASK, Array
from tdtui.analysis.greedy.chain import NEGLIGIBLE_PROBABILITY, Moments, is_greedy_action
from tdtui.analysis.greedy_path import SearchBuffers
from tdtui.mdp import GOAL, Dynamics

MIN_CYCLE_STEPS = 256


class EpisodeSpec(NamedTuple):
    """The discount and the step limit of greedy episodes, and how many of them to sample."""

    gamma: float
    max_steps: int
    max_episodes: int
    # No episode starts after this many simulated steps and searched states, and none takes more.
    step_budget: int


def sample_greedy_episodes(
    mdp: Dynamics, q: Array, rng: Array, spec: EpisodeSpec, search: SearchBuffers, stop_flag: Array
) -> Moments:
    """Return the moments of a sample of greedy episodes, or NaNs if one exceeds the step budget."""
    success_count = value_sum = return_sum = first_return = square_sum = 0.0
    episode_count = 0
    step_count = 0
    initial_rng = rng[0]
    transient_state = len(q)  # a constant would make Numba compile the episode a second time
    while episode_count < spec.max_episodes and step_count < spec.step_budget:
        success, value, episode_return, steps, transient_state = run_greedy_episode(
            mdp, q, rng, spec, search, transient_state, stop_flag
        )
        if episode_count == 0:
            first_return = episode_return  # subtracted, so that a small variance is not rounded off
        success_count += success
        value_sum += value
        return_sum += episode_return
        square_sum += (episode_return - first_return) * (episode_return - first_return)
        episode_count += 1
        step_count += steps
        if rng[0] == initial_rng:  # an episode that drew no random number would repeat identically
            break
    mean = return_sum / episode_count
    variance = square_sum / episode_count - (mean - first_return) * (mean - first_return)
    if variance < 0:
        variance = 0.0
    return success_count / episode_count, value_sum / episode_count, mean, variance


def run_greedy_episode(
    mdp: Dynamics,
    q: Array,
    rng: Array,
    spec: EpisodeSpec,
    search: SearchBuffers,
    transient_state: int,
    stop_flag: Array,
) -> tuple[float, float, float, int, int]:
    """Run one greedy episode, with ties broken at random.

    Return 1 if it reached a goal and otherwise 0, its discounted and its undiscounted return, its
    use of `spec.step_budget`, and the new `transient_state`. The first three are NaN if it exceeded
    the budget. `transient_state` is a state from which episodes are known to be able to terminate,
    or any number that is not a state. It shortens later searches.

    `spec.max_steps` may be 10¹², so the episode runs in segments of doubling length. If a segment
    ends in its own first state, and the episode cannot terminate from there, its reward is
    extrapolated over all the cycles that fit in the remaining steps. That is exact for a
    deterministic cycle.
    """
    state = draw_start_state(mdp, rng)
    episode_return = value = 0.0
    step_count = 0
    remaining_steps = spec.max_steps
    min_segment_steps = MIN_CYCLE_STEPS
    while remaining_steps and not stop_flag[0]:
        if step_count > spec.step_budget:
            return math.nan, math.nan, math.nan, step_count, transient_state
        first_state = state
        first_discount = math.pow(spec.gamma, float(spec.max_steps - remaining_steps))
        discount = 1.0
        segment_reward = segment_value = 0.0
        segment_steps = 0
        # A segment gets up to twice its minimum length to come back to its first state.
        while (
            segment_steps < remaining_steps
            and segment_steps
            < (min_segment_steps if state == first_state else 2 * min_segment_steps)
            and not stop_flag[0]
        ):
            action, _ = choose_greedy_action(get_row(q, state), rng)
            outcome = draw_outcome(mdp, state * q.shape[1] + action, rng)
            reward = draw_reward(mdp, outcome, rng)
            segment_reward += reward
            segment_value += discount * reward
            segment_steps += 1
            if mdp.terminated[outcome]:
                success = 1.0 if mdp.events[outcome] & GOAL else 0.0
                value += first_discount * segment_value
                episode_return += segment_reward
                return success, value, episode_return, step_count + segment_steps, transient_state
            state = mdp.next_state[outcome] & INDEX_MASK
            discount = discount * spec.gamma if discount > NEGLIGIBLE_PROBABILITY else 0.0

        repeat_count = 1
        if segment_steps and state == first_state:
            can_terminate, state_count = _search_termination(mdp, q, state, transient_state, search)
            step_count += state_count
            if can_terminate:
                transient_state = state
            else:
                repeat_count = remaining_steps // segment_steps
        episode_return += repeat_count * segment_reward
        value += first_discount * segment_value * _sum_powers(discount, repeat_count)
        remaining_steps -= repeat_count * segment_steps
        step_count += segment_steps
        min_segment_steps *= 2
    return 0.0, value, episode_return, step_count, transient_state


def _sum_powers(ratio: float, count: int) -> float:
    """Return 1 + `ratio` + `ratio`² + ..., with `count` terms."""
    if ratio == 1:
        return float(count)
    return (1 - math.pow(ratio, float(count))) / (1 - ratio)


def _search_termination(
    mdp: Dynamics, q: Array, first_state: int, transient_state: int, search: SearchBuffers
) -> tuple[bool, int]:
    """Search breadth-first whether greedy actions reach a terminal outcome or `transient_state`.

    Return that, and the number of states that were searched.
    """
    queue = search.queue
    is_visited = search.depth
    action_count = q.shape[1]
    queue[0] = first_state
    is_visited[first_state] = 1
    queue_head = 0
    queue_length = 1
    can_terminate = False
    while not can_terminate and queue_head < queue_length:
        state = queue[queue_head] & INDEX_MASK
        queue_head += 1
        can_terminate = state == transient_state
        max_value = max(get_row(q, state))
        for action in range(action_count):
            if not is_greedy_action(q[state, action], max_value, action):
                continue
            pair = state * action_count + action
            first_outcome = mdp.outcome_offsets[pair] & INDEX_MASK
            end_outcome = mdp.outcome_offsets[pair + 1] & INDEX_MASK
            for outcome in range(first_outcome, end_outcome):
                next_state = mdp.next_state[outcome]
                if mdp.terminated[outcome]:
                    can_terminate = True
                elif not is_visited[next_state]:
                    queue[queue_length] = next_state
                    is_visited[next_state] = 1
                    queue_length += 1
    for index in range(queue_length):  # the next search needs zeroed buffers
        is_visited[queue[index]] = 0
    return can_terminate, queue_length
