"""A simple learner with optional mistakes, and helpers that write and audit its trace."""

import csv
import io
import json
import random
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from types import SimpleNamespace

from tdtui.cli.main import main

ALGOS = ["q-learning", "sarsa", "expected-sarsa"]
HEADER = ["episode", "state", "action", "reward", "next_state", "terminated", "truncated", "q"]
STEP_LIMIT = 12


@dataclass
class Row:
    """One update. A cell may hold any object, and is written with `str`."""

    episode: object
    state: object
    action: object
    reward: object
    next_state: object
    terminated: object
    truncated: object
    q: object
    next_action: object = ""


def generate_rows(
    algo="q-learning",
    *mistakes,
    alpha=0.5,
    gamma=0.9,
    epsilon=0.2,
    q0=0.0,
    row_count=600,
    action_count=3,
    state_count=8,
    reward_scale=1,
    noisy_rewards=False,
    dtype=float,
    seed=0,
    list_actions=None,
):
    """Return the rows of a run on a ring of states, with one more state that is terminal.

    `mistakes` are names of causes. `list_actions(state)` gives the actions that a state offers.
    """
    rng = random.Random(seed)
    table = defaultdict(lambda: dtype(q0))
    list_actions = list_actions or (lambda state: range(action_count))
    terminal_state = state_count - 1

    def choose_action(state):
        if rng.random() < epsilon:
            return rng.choice(list_actions(state))
        return max(list_actions(state), key=lambda action: (table[state, action], rng.random()))

    def sample_outcome(state, action):
        move = action - 1 if rng.random() < 0.8 else 1
        terminated = state == state_count // 2 and rng.random() < 0.7
        next_state = terminal_state if terminated else (state + move) % terminal_state
        mean_reward = 10 if terminated else -1
        reward = rng.gauss(-1, 2) if noisy_rewards else mean_reward
        return next_state, reward_scale * reward, terminated

    def compute_next_value(next_state, next_action):
        values = [table[next_state, action] for action in list_actions(next_state)]
        if algo == "q-learning":
            return max(values)
        if algo == "sarsa":
            return table[next_state, next_action]
        return (1 - epsilon) * max(values) + epsilon * sum(values) / len(values)

    takes_next_action = algo == "sarsa" and "next-action-not-taken" not in mistakes
    rows = []
    episode = state = step_count = 0
    action = choose_action(state)
    while len(rows) < row_count:
        step_count += 1
        next_state, reward, terminated = sample_outcome(state, action)
        truncated = step_count == STEP_LIMIT
        next_action = choose_action(next_state)
        next_value = compute_next_value(next_state, next_action)
        if terminated and "bootstraps-from-terminal" not in mistakes:
            next_value = 0
        if truncated and "cut-off-as-terminal" in mistakes:
            next_value = 0
        old_q = table[state, action]
        delta = reward + gamma * next_value - (0 if "missing-old-value" in mistakes else old_q)
        q = table[state, action] = dtype(old_q + alpha * delta)
        rows.append(
            Row(episode, state, action, reward, next_state, terminated, truncated, q, next_action)
        )
        if terminated or truncated:
            episode += 1
            state = step_count = 0
            action = choose_action(state)
        else:
            state = next_state
            action = next_action if takes_next_action else choose_action(state)
    return rows


def map_columns(rows, **converters):
    """Return copies of `rows`, in which each named column has passed through its converter."""
    return [
        replace(row, **{name: convert(getattr(row, name)) for name, convert in converters.items()})
        for row in rows
    ]


def write_trace(path, rows, *, with_next_action=False, format_number=str, **dialect):
    """Write `rows` as CSV and return `path`. `format_number` formats the rewards and q."""
    columns = [*HEADER, "next_action"] if with_next_action else HEADER
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, **dialect)
        writer.writerow(columns)
        for row in map_columns(rows, reward=format_number, q=format_number):
            writer.writerow(getattr(row, name) for name in columns)
    return path


def run_audit(path, *arguments):
    """Return the keys of `tdtui audit --json` as attributes, with standard error as `error`."""
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        status = main(["audit", str(path), *map(str, arguments), "--json"])
    result = json.loads(stdout.getvalue() or "{}")
    assert status == {"right": 0, "wrong": 1}.get(result.get("verdict"), 2)
    return SimpleNamespace(**result, error=stderr.getvalue())


def format_options(settings):
    """Return the command-line options for the dict `settings`."""
    return [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
