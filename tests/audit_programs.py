"""Learners in the styles that people write, each right or with one injected mistake.

Nothing here comes from tdtui. A learner computes each update twice, with and without its mistake,
and so knows whether its log reveals the mistake. Tests name programs by their seeds, so the order
of the random draws, and of the lists that they draw from, must not change.
"""

import csv
import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

ACTIONS = range(4)
COMMON_MISTAKES = [
    "bootstraps-from-terminal",
    "cut-off-as-terminal",
    "skips-last-step",
    "never-logs-last-step",
    "missing-old-value",
    "uses-own-state",
    "first-visit-is-reward",
    "gamma",
    "subtracts-future",
    "uses-same-action",
    "assigns-the-step",
    "discounts-the-difference",
]
MISTAKES = {
    "q-learning": [*COMMON_MISTAKES, "uses-next-action", "uses-argmax"],
    "sarsa": [*COMMON_MISTAKES, "uses-max", "next-action-not-taken"],
    "expected-sarsa": [*COMMON_MISTAKES, "uses-max", "epsilon-not-shared", "chances-do-not-add-up"],
}
# Updates that the audit has no cause for, as functions of Q(s,a), α, r, γ and the value of s′.
OPERATOR_MISTAKES = {
    "adds-gamma": lambda q, a, r, g, v: q + a * (r + g + v - q),
    "multiplies-reward": lambda q, a, r, g, v: q + a * (r * g * v - q),
    "adds-old-value": lambda q, a, r, g, v: q + a * (r + g * v + q),
    "subtracts-step": lambda q, a, r, g, v: q - a * (r + g * v - q),
    "scales-reward-only": lambda q, a, r, g, v: q + a * r + g * v - q,
    "scales-target-only": lambda q, a, r, g, v: q + a * (r + g * v) - q,
    "discounts-reward": lambda q, a, r, g, v: q + a * (g * (r + v) - q),
    "omits-reward": lambda q, a, r, g, v: q + a * (g * v - q),
    "future-outside-step": lambda q, a, r, g, v: (1 - a) * q + a * r + g * v,
    "assigns-the-step": lambda q, a, r, g, v: a * (r + g * v - q),
    "discounts-the-difference": lambda q, a, r, g, v: q + a * (r + g * (v - q)),
}
ALPHA_SCHEDULES = {
    "constant": lambda alpha, episode, step, visits: alpha,
    "1/n": lambda alpha, episode, step, visits: 1 / visits,
    "by visits": lambda alpha, episode, step, visits: alpha * 5 / (4 + visits),
    "by episode": lambda alpha, episode, step, visits: max(0.05, alpha * 0.9**episode),
    "by step": lambda alpha, episode, step, visits: alpha / (1 + step / 100),
}
EPSILON_SCHEDULES = {
    "constant": lambda episode: 0.3,
    "stated decay": lambda episode: max(0.01, 0.3 * 0.9**episode),
    "custom decay": lambda episode: 1 / (2 + episode),
}
HEADERS = [
    "episode state action reward next_state terminated truncated q next_action run",
    "ep s a r s2 done trunc new_q a2 run",
    "Episode obs action reward new_state done truncated Q a_next run",
]


class NumberFormat(NamedTuple):
    format_number: Callable[[float], str]
    min_visible_error: float  # relative, and clearly above the rounding


NUMBER_FORMATS = {
    "full": NumberFormat(str, 1e-4),
    "4 decimals": NumberFormat("{:.4f}".format, 1e-3),
    "2 decimals": NumberFormat("{:.2f}".format, 0.1),
}


@dataclass
class Program:
    """A learner, its world and its way of logging. The defaults are plain, right Q-learning."""

    seed: int = 0
    algo: str = "q-learning"
    alpha: float = 0.5
    gamma: float = 0.9
    alpha_schedule: str = "constant"
    epsilon_schedule: str = "constant"
    initial_table: str = "zeros"
    is_q0_stated: bool = False
    is_action_count_stated: bool = False
    rewards: str = "costs"
    slip: float = 0
    grid_size: int = 3
    step_limit: int = 8
    episode_count: int = 40
    run_count: int = 1
    ending_flags: str = "both"
    tie_breaking: str = "random"
    dtype: type = float
    number_format: str = "full"
    header: str = HEADERS[0]
    logs_next_action: bool = False
    logs_run: bool = False
    mistake: str | None = None

    @property
    def logs_done_flag(self):
        """Whether the terminated column is true at the step limit too."""
        return self.ending_flags in ("done", "done as terminated")

    @property
    def stated_settings(self):
        """The settings that the program's author would pass to the audit."""
        settings = {"algo": self.algo, "alpha": self.alpha, "gamma": self.gamma, "epsilon": 0.3}
        if self.epsilon_schedule == "stated decay":
            settings["epsilon_decay"] = 0.9
        if self.is_q0_stated and "random" not in self.initial_table:
            settings["q0"] = 5 if self.initial_table == "optimistic" else 0
        if self.is_action_count_stated:
            settings["actions"] = len(ACTIONS)
        return settings


def sample_program(seed, *, has_mistake=False):
    """Return the random program for `seed`. A mistake changes none of its other fields."""
    choose = random.Random(seed).choice
    algo = choose(list(MISTAKES))
    return Program(
        seed=seed,
        algo=algo,
        alpha=choose([0.1, 0.5, 0.5, 1]),
        gamma=choose([0.9, 0.9, 0.99, 1]),
        alpha_schedule=choose(["constant"] * 4 + list(ALPHA_SCHEDULES)),
        epsilon_schedule=choose(["constant", *EPSILON_SCHEDULES]),
        initial_table=choose(["zeros", "zeros", "optimistic", "random", "small random"]),
        is_q0_stated=choose([True, False]),
        is_action_count_stated=choose([True, False]),
        rewards=choose(["costs", "costs", "noisy", "goal only", "goal only", "none"]),
        slip=choose([0, 0, 0.3]),
        grid_size=choose([2, 3, 4]),
        step_limit=choose([6, 15, 100]),
        episode_count=choose([1, 3, 12, 40, 40]),
        run_count=choose([1, 1, 1, 3]),
        ending_flags=choose(["both", "both", "done", "done as terminated", "range loop"]),
        tie_breaking=choose(["random", "random", "first"]),
        dtype=choose([float, float, np.float32]),
        number_format=choose(["full", *NUMBER_FORMATS]),
        header=choose(HEADERS),
        logs_next_action=choose([True, False]),
        logs_run=choose([True, False]),
        mistake=choose(MISTAKES[algo]) if has_mistake else None,
    )


def write_program_trace(path, program):
    """Run `program`, write its trace to `path`, and return how many rows reveal its mistake."""
    rng = random.Random(program.seed)
    rows = []
    revealing_count = 0
    with np.errstate(all="ignore"):
        for run in range(program.run_count):
            learner = _Learner(program, rng, run)
            learner.train()
            rows += learner.rows
            revealing_count += learner.revealing_count

    is_logged = {
        "truncated": program.ending_flags != "done",
        "next_action": program.logs_next_action,
        "run": program.logs_run,
    }
    headings = dict(zip(HEADERS[0].split(), program.header.split(), strict=True))
    columns = [name for name in headings if is_logged.get(name, True)]
    with path.open("w", newline="") as file:
        csv.DictWriter(file, columns, extrasaction="ignore").writerows([headings, *rows])
    return revealing_count


class _Step(NamedTuple):
    state: int
    action: int
    reward: float
    next_state: int
    next_action: int
    terminated: bool
    truncated: bool
    alpha: float
    epsilon: float


class _Learner:
    """One run on a square grid, from the top left to the bottom right."""

    def __init__(self, program, rng, run):
        self.program = program
        self.rng = rng
        self.run = run
        sample_initial_value = {
            "zeros": lambda: 0,
            "optimistic": lambda: 5,
            "random": lambda: rng.uniform(-1, 1),
            "small random": lambda: 0.01 * rng.random(),
        }[program.initial_table]
        self.q = [
            [program.dtype(sample_initial_value()) for _ in ACTIONS]
            for _ in range(program.grid_size**2)
        ]
        self.visits = Counter()
        self.rows = []
        self.revealing_count = 0
        self.has_terminated_early = False

    def train(self):
        for episode in range(self.program.episode_count):
            self.run_episode(episode)

    def run_episode(self, episode):
        program = self.program
        mistake = program.mistake
        compute_alpha = ALPHA_SCHEDULES[program.alpha_schedule]
        epsilon = EPSILON_SCHEDULES[program.epsilon_schedule](episode)
        uses_next_action = "sarsa" in program.algo or mistake == "uses-next-action"
        draws_again = mistake == "next-action-not-taken" or not uses_next_action

        state = 0
        action = self.choose_action(state, epsilon)
        for step_number in range(1, program.step_limit + 1):
            next_state, reward, terminated = self.sample_outcome(state, action)
            next_action = self.choose_action(next_state, epsilon)
            is_at_limit = step_number == program.step_limit
            if terminated and mistake == "never-logs-last-step":
                if episode < program.episode_count - 1 and step_number > 1 and not is_at_limit:
                    self.revealing_count += 1
                return
            taken_action = self.choose_action(next_state, epsilon) if draws_again else next_action
            visit_count = self.visits[state, action] + 1
            alpha = compute_alpha(program.alpha, episode, len(self.rows), visit_count)
            truncated = is_at_limit and not terminated
            step = _Step(
                state,
                action,
                reward,
                next_state,
                next_action,
                terminated,
                truncated,
                alpha,
                epsilon,
            )
            new_q = program.dtype(self.compute_new_q(step, mistake))
            if (
                self.differs_from_right_values(step, taken_action, new_q)
                and self.is_ending_known(step, episode, is_at_limit)
                and self.are_inputs_known(step)
            ):
                self.revealing_count += 1

            self.q[state][action] = new_q
            self.visits[state, action] += 1
            self.log_row(episode, step, new_q)
            if terminated:
                self.has_terminated_early |= not is_at_limit
                return
            state = next_state
            action = taken_action

    def sample_outcome(self, state, action):
        size = self.program.grid_size
        if self.rng.random() < self.program.slip:
            action = self.rng.randrange(len(ACTIONS))
        row, column = divmod(state, size)
        row = min(max(row + (-1, 0, 1, 0)[action], 0), size - 1)
        column = min(max(column + (0, 1, 0, -1)[action], 0), size - 1)
        terminated = row == column == size - 1
        rewards = {
            "costs": 10 if terminated else -1,
            "noisy": self.rng.gauss(-1, 1),
            "goal only": int(terminated),
            "none": 0,
        }
        return row * size + column, rewards[self.program.rewards], terminated

    def choose_action(self, state, epsilon):
        if self.rng.random() < epsilon:
            return self.rng.randrange(len(ACTIONS))
        values = self.q[state]
        # Unlike ==, this leaves some action greedy after the values have become NaN.
        greedy = [action for action in ACTIONS if not values[action] < max(values)]
        return greedy[0] if self.program.tie_breaking == "first" else self.rng.choice(greedy)

    def compute_next_value(self, step, mistake):
        if step.terminated and mistake != "bootstraps-from-terminal":
            return 0
        if step.truncated and mistake == "cut-off-as-terminal":
            return 0
        values = self.q[step.state if mistake == "uses-own-state" else step.next_state]
        greedy_term = (1 - step.epsilon) * max(values)
        random_term = step.epsilon * sum(values) / len(ACTIONS)
        next_values = {
            "q-learning": max(values),
            "uses-max": max(values),
            "uses-argmax": values.index(max(values)),
            "sarsa": values[step.next_action],
            "uses-next-action": values[step.next_action],
            "expected-sarsa": greedy_term + random_term,
            "epsilon-not-shared": greedy_term + step.epsilon * sum(values),
            "chances-do-not-add-up": values.count(max(values)) * greedy_term + random_term,
            "uses-same-action": values[step.action],
        }
        return next_values.get(mistake, next_values[self.program.algo])

    def compute_new_q(self, step, mistake):
        old_q = self.q[step.state][step.action]
        if mistake == "skips-last-step" and step.terminated:
            return old_q
        if mistake == "first-visit-is-reward" and not self.visits[step.state, step.action]:
            return step.reward
        next_value = self.compute_next_value(step, mistake)
        gamma = self.program.gamma
        if mistake == "gamma":
            gamma = 0.6
        elif mistake == "subtracts-future":
            gamma = -gamma
        if mistake in OPERATOR_MISTAKES:
            return OPERATOR_MISTAKES[mistake](old_q, step.alpha, step.reward, gamma, next_value)
        baseline = 0 if mistake == "missing-old-value" else old_q
        return old_q + step.alpha * (step.reward + gamma * next_value - baseline)

    def differs_from_right_values(self, step, taken_action, new_q):
        """Return whether `new_q` is visibly far from all that a right program could have logged."""
        alphas = [step.alpha]
        if self.program.alpha_schedule != "constant" and not self.visits[step.state, step.action]:
            alphas.append(1)  # a schedule may start at 1
        # After a truncation, SARSA may have drawn any action.
        next_actions = ACTIONS if step.truncated else [taken_action]
        right_values = [
            self.compute_new_q(step._replace(alpha=alpha, next_action=next_action), mistake=None)
            for alpha in alphas
            for next_action in next_actions
        ]
        margin = NUMBER_FORMATS[self.program.number_format].min_visible_error * max(1, abs(new_q))
        return math.isfinite(new_q) and all(abs(new_q - value) > margin for value in right_values)

    def is_ending_known(self, step, episode, is_at_limit):
        """Return whether the log so far distinguishes termination from truncation at this step."""
        if not (self.program.logs_done_flag and is_at_limit):
            return True
        if step.terminated:
            return self.has_terminated_early  # or else the goal looks like a truncation
        return episode > 0 and any(self.visits[step.next_state, action] for action in ACTIONS)

    def are_inputs_known(self, step):
        """Return whether the log or the options show every value that a right update reads."""
        program = self.program
        is_q0_known = "q0" in program.stated_settings
        if not (is_q0_known or self.visits[step.state, step.action]):
            return False
        # An expectation also depends on how many untried actions there are.
        needs_action_count = program.algo == "expected-sarsa" and not program.is_action_count_stated
        if step.terminated or (is_q0_known and not needs_action_count):
            return True
        return all(self.visits[step.next_state, action] for action in ACTIONS)

    def log_row(self, episode, step, new_q):
        format_number = NUMBER_FORMATS[self.program.number_format].format_number
        self.rows.append(
            {
                "episode": episode,
                "state": step.state,
                "action": step.action,
                "reward": format_number(step.reward),
                "next_state": step.next_state,
                "terminated": step.terminated or (step.truncated and self.program.logs_done_flag),
                "truncated": step.truncated and self.program.ending_flags == "both",
                "q": format_number(new_q),
                "next_action": step.next_action,
                "run": self.run,
            }
        )
