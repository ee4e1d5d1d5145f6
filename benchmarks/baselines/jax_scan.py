"""Training in JAX: `jit` of a `lax.scan` for one run, and `pmap` of `vmap` for many seeds.

This baseline has several advantages over tdtui: float32, settings as constants, a fixed number of
steps, no truncation, no visit counts, and totals instead of each episode's return.

As a script, it takes the number of seeds and the steps per seed for Q-learning and for SARSA. It
imports nothing from tdtui.
"""

import os
import sys
from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

CORE_COUNT = 2
ALPHA, GAMMA, EPSILON = 0.5, 1.0, 0.1
jax.config.update("jax_platforms", "cpu")

u32 = np.uint32
TIE_BREAK_MULTIPLIERS = np.array([0x9E3779B1, 0x85EBCA77, 0xC2B2AE3D, 0x27D4EB2F], u32)

START, GOAL = u32(36), 47
Totals = tuple[int, int, float]  # steps, episodes and reward


def build_cliff_tables() -> tuple[np.ndarray, ...]:
    """Return the next state, the reward and `terminated`, indexed by state × 4 + action."""
    row, column = np.divmod(np.arange(48)[:, None], 12)
    next_row = np.clip(row + np.array([-1, 0, 1, 0]), 0, 3)
    next_column = np.clip(column + np.array([0, 1, 0, -1]), 0, 11)
    destination = (12 * next_row + next_column).ravel()
    is_cliff = (destination > START) & (destination < GOAL)
    next_state = np.where(is_cliff, START, destination).astype(u32)
    return next_state, np.where(is_cliff, -100.0, -1.0), destination == GOAL


def configure_xla() -> None:
    """Set XLA's flags. Call this before JAX's first computation.

    The raised byte threshold makes XLA compile the whole scan to one native loop.
    """
    os.environ["XLA_FLAGS"] = (
        f"--xla_force_host_platform_device_count={CORE_COUNT} "
        "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000 "
        "--xla_cpu_enable_fast_min_max=true --xla_cpu_prefer_vector_width=512"
    )


def hash_counter(counter: Array) -> Array:
    """Return 32 random bits. This is faster than reading bits drawn by `jax.random`."""
    bits = (counter ^ (counter >> 16)) * u32(0x7FEB352D)
    bits = (bits ^ (bits >> 15)) * u32(0x846CA68B)
    return bits ^ (bits >> 16)


def get_unchecked(table: Array, index: Array | tuple[Array, Array]) -> Array:
    """Return `table[index]` without a bounds check."""
    return jnp.asarray(table).at[index].get(mode="promise_in_bounds")


def choose_action(values: Array, bits: Array, batched: bool) -> Array:
    """Choose ε-greedily with random tie-breaking, in the form that XLA runs faster."""
    is_candidate = (bits < u32(EPSILON * 2**32)) | (values == values.max())
    if not batched:
        return lax.argmax(jnp.where(is_candidate, (bits * TIE_BREAK_MULTIPLIERS) | 1, 0), 0, u32)
    cumulative_counts = [is_candidate[0].astype(u32)]
    for action in (1, 2, 3):
        cumulative_counts.append(cumulative_counts[-1] + is_candidate[action])
    candidate_index = ((bits & 0xFFFF) * cumulative_counts[3]) >> 16
    return sum((count <= candidate_index).astype(u32) for count in cumulative_counts[:3])


def run_scan(algo: str, steps: int, seed: Array, *, batched: bool) -> tuple[Array, ...]:
    """Train for `steps` steps, and return the number of episodes and the total reward."""
    next_states, rewards, terminations = build_cliff_tables()
    is_sarsa = algo == "sarsa"

    # Choosing the next action last, also for Q-learning, lets XLA update the table in place.
    def run_step(carry: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], None]:
        q, state, action, counter, episodes, total_reward = carry
        counter += u32(0x9E3779B9)
        bits = hash_counter(counter)
        pair = 4 * state + action
        reward, terminated = get_unchecked(rewards, pair), get_unchecked(terminations, pair)
        next_state = jnp.where(terminated, START, get_unchecked(next_states, pair))
        next_values, old_value = get_unchecked(q, next_state), get_unchecked(q, (state, action))
        if is_sarsa:
            next_action = choose_action(next_values, bits, batched)
            next_value = get_unchecked(q, (next_state, next_action))
        else:
            next_value = next_values.max()
        target = reward + jnp.where(terminated, 0, GAMMA * next_value)
        new_value = old_value + ALPHA * (target - old_value)
        q = q.at[state, action].set(new_value, mode="promise_in_bounds", unique_indices=True)
        if not is_sarsa:
            next_action = choose_action(get_unchecked(q, next_state), bits, batched)
        carry = q, next_state, next_action, counter, episodes + terminated, total_reward + reward
        return carry, None

    q, counter = jnp.zeros((48, 4)), hash_counter(seed)
    initial_carry = q, START, hash_counter(counter) % 4, counter, np.int32(0), np.float32(0)
    (*_, episodes, total_reward), _ = lax.scan(run_step, initial_carry, None, length=steps)
    return episodes, total_reward


@cache
def _compile_scan(algo: str, steps: int, batched: bool) -> Callable:
    function = partial(run_scan, algo, steps, batched=batched)
    return jax.pmap(jax.vmap(function)) if batched else jax.jit(function)


def train(algo: str, steps: int, seed: int) -> Totals:
    episodes, total_reward = _compile_scan(algo, steps, False)(u32(seed))
    return steps, int(episodes), float(total_reward)


def train_batch(algo: str, steps: int, run_count: int, batch_index: int) -> Totals:
    """Train `run_count` seeds for `steps` steps each, on all cores."""
    seeds = np.arange(batch_index * run_count, (batch_index + 1) * run_count, dtype=u32)
    outputs = _compile_scan(algo, steps, True)(seeds.reshape(jax.device_count(), -1))
    episodes, total_reward = map(np.asarray, outputs)
    return steps * run_count, int(episodes.sum()), float(total_reward.sum(dtype=float))


if __name__ == "__main__":
    configure_xla()
    seed_count, *step_counts = map(int, sys.argv[1:])
    for algo, steps in zip(("q-learning", "sarsa"), step_counts, strict=True):
        print(algo, train_batch(algo, steps, seed_count, 0))
