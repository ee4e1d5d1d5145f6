"""Twenty whole programs in the styles of public code, of which ten have one planted mistake.

Each takes `record(env, q)`, which wraps its environment, and shares no other code with tdtui.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np


class Learner(NamedTuple):
    train: Callable
    options: str  # what its author would pass to the audit
    cause: str | None  # of the planted mistake


LEARNERS = {}


def register_learner(options, cause=None):
    def register(train):
        LEARNERS[train.__name__] = Learner(train, options, cause)
        return train

    return register


def make_env(name, **arguments):
    env = gym.make(name, **arguments)
    env.reset(seed=random.getrandbits(32))
    env.action_space.seed(random.getrandbits(32))
    return env


def choose_action(values, epsilon):
    if random.random() < epsilon:
        return random.randrange(len(values))
    return max(range(len(values)), key=lambda action: (values[action], random.random()))


class Corridor(gym.Env):
    """Positions -3 to 3 and moves -1 to 1, both numbered with an offset."""

    observation_space = gym.spaces.Discrete(7, start=-3)
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return self.position, {}

    def step(self, action):
        self.position += action if random.random() < 0.8 else -action
        reward = {3: 5, -3: 1}.get(self.position, random.gauss(-0.2, 0.1))
        return self.position, reward, abs(self.position) == 3, False, {}


class Bins(gym.ObservationWrapper):
    """CartPole's angle and angular velocity in six bins each. The space is left as it was."""

    def observation(self, observation):
        edges = np.linspace(-1, 1, 5)
        return np.digitize(observation[2] * 8, edges), np.digitize(observation[3], edges)


@register_learner("--alpha 0.8 --gamma 0.95")
def train_numpy_script_without_terminal_branch(record):
    table = np.zeros((16, 4))
    env = record(make_env("FrozenLake-v1", is_slippery=False), table)
    for episode in range(150):
        state, _ = env.reset()
        for _ in range(99):
            action = choose_action(table[state], 0.05 + math.exp(-0.01 * episode))
            new_state, reward, done, _, _ = env.step(action)
            table[state, action] += 0.8 * (
                reward + 0.95 * np.max(table[new_state, :]) - table[state, action]
            )
            state = new_state
            if done:
                break


class BlackjackAgent:
    def __init__(self):
        self.q_values = defaultdict(lambda: np.zeros(2))
        self.epsilon = 1.0

    def act(self, hand):
        if random.random() < self.epsilon:
            return random.randrange(2)
        return int(self.q_values[hand].argmax())

    def learn(self, hand, action, reward, terminated, next_hand):
        future = 0 if terminated else self.q_values[next_hand].max()
        self.q_values[hand][action] += 0.05 * (reward + 0.95 * future - self.q_values[hand][action])


@register_learner("--alpha 0.05 --gamma 0.95")
def train_blackjack_class_then_evaluate(record):
    agent = BlackjackAgent()
    env = record(make_env("Blackjack-v1"), agent.q_values)
    for episode in range(450):
        is_training = episode < 400
        agent.epsilon = max(0.1, 1 - episode / 300) if is_training else 0
        hand, _ = env.reset()
        done = False
        while not done:
            action = agent.act(hand)
            next_hand, reward, terminated, truncated, _ = env.step(action)
            if is_training:
                agent.learn(hand, action, reward, terminated, next_hand)
            hand, done = next_hand, terminated or truncated


@register_learner("--algo sarsa --alpha 0.5 --gamma 1")
def train_sarsa_with_pair_dict_and_own_step_limit(record):
    table = {}
    env = record(make_env("CliffWalking-v1"), table)

    def act(state):
        return choose_action([table.get((state, action), 0.0) for action in range(4)], 0.1)

    for episode in range(25):
        state, _ = env.reset()
        action = act(state)
        for _ in range(20 + 3 * episode):
            next_state, reward, done, _, _ = env.step(action)
            next_action = act(next_state)
            old = table.get((state, action), 0.0)
            future = table.get((next_state, next_action), 0.0)
            table[state, action] = old + 0.5 * (reward + future - old)
            if done:
                break
            state, action = next_state, next_action


@register_learner("--algo expected-sarsa --alpha 0.3 --gamma 0.9 --epsilon 0.5 --epsilon-decay 0.9")
def train_expected_sarsa_in_float32(record):
    table = np.zeros((500, 6), np.float32)
    env = record(make_env("Taxi-v4", max_episode_steps=50), table)
    epsilon = 0.5
    for _ in range(15):
        state, _ = env.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            action = choose_action(table[state], epsilon)
            next_state, reward, terminated, truncated, _ = env.step(action)
            policy = np.full(6, epsilon / 6)
            policy[table[next_state].argmax()] += 1 - epsilon
            target = reward + 0.9 * (policy @ table[next_state]) * (not terminated)
            table[state, action] += 0.3 * (target - table[state, action])
            state = next_state
        epsilon *= 0.9


@register_learner("--gamma 0.99")
def train_binned_cartpole_with_random_table_and_decaying_alpha(record):
    table = np.random.default_rng(random.getrandbits(32)).uniform(-2, 0, (6, 6, 2))
    env = record(Bins(make_env("CartPole-v1", max_episode_steps=40)), table)
    for episode in range(30):
        alpha = max(0.1, min(1.0, 1 - math.log10((episode + 1) / 5)))
        state, _ = env.reset()
        done = False
        while not done:
            action = choose_action(table[state], 0.3)
            next_state, reward, terminated, truncated, _ = env.step(action)
            target = reward if terminated else reward + 0.99 * table[next_state].max()
            table[(*state, action)] = (1 - alpha) * table[(*state, action)] + alpha * target
            state, done = next_state, terminated or truncated


@register_learner("--alpha 0.2 --gamma 0.9")
def train_nested_lists_with_offsets_and_periodic_evaluation(record):
    table = [[2.0] * 3 for _ in range(7)]
    env = record(Corridor(), table)
    for episode in range(60):
        is_evaluation = episode % 10 == 9
        position, _ = env.reset()
        for _ in range(30):
            row = table[position + 3]
            index = choose_action(row, 0 if is_evaluation else 0.3)
            position, reward, terminated, _, _ = env.step(index - 1)
            if not is_evaluation:
                future = 0 if terminated else max(table[position + 3])
                row[index] += 0.2 * (reward + 0.9 * future - row[index])
            if terminated:
                break


class NestedDictAgent:
    def __init__(self):
        self._values = defaultdict(lambda: defaultdict(float))
        self.visits = Counter()

    def get_value(self, state, action):
        return self._values[state][action]

    def learn(self, state, action, target):
        self.visits[state, action] += 1
        error = target - self.get_value(state, action)
        self._values[state][action] += error / self.visits[state, action]


@register_learner("--alpha-schedule visits --gamma 0.9")
def train_private_table_with_sample_averages(record):
    agent = NestedDictAgent()
    env = record(make_env("CliffWalking-v1", max_episode_steps=60), agent.get_value)
    for _ in range(12):
        state, _ = env.reset()
        while True:
            action = choose_action([agent.get_value(state, each) for each in range(4)], 0.2)
            next_state, reward, terminated, truncated, _ = env.step(action)
            best = max(agent.get_value(next_state, each) for each in range(4))
            agent.learn(state, action, reward if terminated else reward + 0.9 * best)
            if terminated or truncated:
                break
            state = next_state


@register_learner("--alpha 0.4 --gamma 0.9 --q0 1")
def train_step_budget_that_resets_before_update(record):
    table = np.ones((16, 4))
    env = record(make_env("FrozenLake-v1", max_episode_steps=12), table)
    state, _ = env.reset()
    for _ in range(700):
        action = choose_action(table[state], 0.2)
        next_state, reward, terminated, truncated, _ = env.step(action)
        target = reward + 0.9 * (1 - terminated) * table[next_state].max()
        if terminated or truncated:
            next_state, _ = env.reset()
        table[state, action] += 0.4 * (target - table[state, action])
        state = next_state


@register_learner("--algo sarsa --alpha 0.25 --gamma 0.98")
def train_sarsa_with_lazy_random_rows(record):
    table = defaultdict(lambda: [random.gauss(0, 0.1) for _ in range(4)])
    env = record(make_env("FrozenLake-v1", max_episode_steps=10), table)
    for episode in range(90):
        epsilon = 1 / (1 + episode / 20)
        state, _ = env.reset()
        action = choose_action(table[state], epsilon)
        while True:
            next_state, reward, terminated, truncated, _ = env.step(action)
            if terminated:
                table[state][action] += 0.25 * (reward - table[state][action])
                break
            next_action = choose_action(table[next_state], epsilon)
            target = reward + 0.98 * table[next_state][next_action]
            table[state][action] += 0.25 * (target - table[state][action])
            if truncated:
                break
            state, action = next_state, next_action


@register_learner("--alpha 1 --gamma 1")
def train_dict_of_dicts_that_ignores_truncation(record):
    table = {state: dict.fromkeys(range(4), 0) for state in range(48)}
    env = record(make_env("CliffWalking-v1", max_episode_steps=30), table)
    for _ in range(8):
        state, done = env.reset()[0], False
        while not done:
            action = choose_action(list(table[state].values()), 0.1)
            next_state, reward, done, *_ = env.step(action)
            table[state][action] = reward + max(table[next_state].values())
            state = next_state
        env.close()


@register_learner("--alpha 0.1 --gamma 0.6", "cut-off-as-terminal")
def train_taxi_with_old_done_flag(record):
    table = np.zeros([500, 6])
    env = record(make_env("Taxi-v4", max_episode_steps=80), table)
    for _ in range(15):
        state, _ = env.reset()
        done = False
        while not done:
            is_exploring = random.uniform(0, 1) < 0.1
            action = env.action_space.sample() if is_exploring else np.argmax(table[state])
            next_state, reward, terminated, truncated, _ = env.step(action)
            done = terminated or truncated
            target = reward + 0.6 * np.max(table[next_state]) * (1 - done)
            table[state, action] = 0.9 * table[state, action] + 0.1 * target
            state = next_state


@register_learner("--alpha 0.5 --gamma 0.9", "bootstraps-from-terminal")
def train_random_table_without_terminal_branch(record):
    table = np.random.default_rng(random.getrandbits(32)).random((16, 4))
    env = record(make_env("FrozenLake-v1"), table)
    for _ in range(80):
        state, _ = env.reset()
        done = False
        while not done:
            action = choose_action(table[state], 0.3)
            next_state, reward, terminated, truncated, _ = env.step(action)
            error = reward + 0.9 * max(table[next_state]) - table[state][action]
            table[state][action] += 0.5 * error
            state, done = next_state, terminated or truncated


@register_learner("--algo sarsa --alpha 0.5 --gamma 0.95", "next-action-not-taken")
def train_sarsa_that_draws_next_action_twice(record):
    table = defaultdict(lambda: np.zeros(4))
    env = record(make_env("CliffWalking-v1"), table)
    for _ in range(10):
        state, _ = env.reset()
        for _ in range(70):
            action = choose_action(table[state], 0.2)
            next_state, reward, done, _, _ = env.step(action)
            future = table[next_state][choose_action(table[next_state], 0.2)]
            table[state][action] += 0.5 * (reward + 0.95 * future - table[state][action])
            if done:
                break
            state = next_state


@register_learner("--alpha 0.1 --gamma 0.9", "uses-argmax")
def train_blackjack_array_with_argmax(record):
    table = np.zeros((32, 11, 2, 2))
    env = record(make_env("Blackjack-v1"), table)
    for _ in range(400):
        hand, _ = env.reset()
        terminated = False
        while not terminated:
            action = choose_action(table[hand], 0.3)
            next_hand, reward, terminated, _, _ = env.step(action)
            future = 0 if terminated else np.argmax(table[next_hand])
            table[hand][action] += 0.1 * (reward + 0.9 * future - table[hand][action])
            hand = next_hand


@register_learner("--alpha 0.3 --gamma 0.9", "skips-last-step")
def train_pair_dict_that_breaks_before_update(record):
    table = {}
    env = record(Corridor(), table)

    def list_values(position):
        return [table.get((position, move), 0) for move in (-1, 0, 1)]

    for _ in range(40):
        position, _ = env.reset()
        while True:
            move = choose_action(list_values(position), 0.3) - 1
            next_position, reward, done, _, _ = env.step(move)
            if done:
                break
            old = table.get((position, move), 0)
            target = reward + 0.9 * max(list_values(next_position))
            table[position, move] = old + 0.3 * (target - old)
            position = next_position


@register_learner("--alpha 0.7 --gamma 0.9", "integer-table")
def train_table_filled_with_integers(record):
    table = np.full((48, 4), 0)
    env = record(make_env("CliffWalking-v1", max_episode_steps=50), table)
    for _ in range(12):
        state, _ = env.reset()
        terminated = truncated = False
        while not terminated and not truncated:
            action = choose_action(table[state], 0.1)
            next_state, reward, terminated, truncated, _ = env.step(action)
            error = reward + 0.9 * table[next_state].max() - table[state, action]
            table[state, action] = table[state, action] + 0.7 * error
            state = next_state


@register_learner("--algo sarsa --gamma 0.9", "uses-max")
def train_sarsa_with_max_and_decaying_alpha(record):
    table = np.full((16, 4), 0.5, np.float32)
    env = record(make_env("FrozenLake-v1"), table)
    alpha = 0.6
    for episode in range(90):
        is_evaluation = episode >= 80
        epsilon = 0 if is_evaluation else 0.3
        state, _ = env.reset()
        action = choose_action(table[state], epsilon)
        done = False
        while not done:
            next_state, reward, terminated, truncated, _ = env.step(action)
            next_action = choose_action(table[next_state], epsilon)
            if not is_evaluation:
                target = reward if terminated else reward + 0.9 * table[next_state].max()
                table[state, action] += alpha * (target - table[state, action])
            state, action, done = next_state, next_action, terminated or truncated
        alpha *= 0.98


@register_learner("--alpha 0.1 --gamma 0.9", "missing-old-value")
def train_pair_defaultdict_without_old_value(record):
    table = defaultdict(float)
    env = record(Bins(make_env("CartPole-v1")), table)
    for _ in range(20):
        state, _ = env.reset()
        done = False
        while not done:
            action = choose_action([table[state, 0], table[state, 1]], 0.5)
            next_state, reward, terminated, truncated, _ = env.step(action)
            future = 0 if terminated else max(table[next_state, 0], table[next_state, 1])
            table[state, action] += 0.1 * (reward + 0.9 * future)
            state, done = next_state, terminated or truncated


@register_learner(
    "--algo expected-sarsa --alpha 0.5 --gamma 0.9 --epsilon 0.1", "epsilon-not-shared"
)
def train_expected_sarsa_with_unshared_epsilon(record):
    table = [[0.0] * 4 for _ in range(48)]
    env = record(make_env("CliffWalking-v1"), table)
    for _ in range(8):
        state, _ = env.reset()
        for _ in range(80):
            action = choose_action(table[state], 0.1)
            next_state, reward, done, _, _ = env.step(action)
            expectation = 0.9 * max(table[next_state]) + 0.1 * sum(table[next_state])
            table[state][action] += 0.5 * (reward + 0.9 * expectation - table[state][action])
            state = next_state
            if done:
                break


class LazyDictAgent:
    def __init__(self, gamma=0.9, alpha=0.2):
        self.gamma = gamma
        self.alpha = alpha
        self.table = {}

    def get_row(self, state):
        return self.table.setdefault(str(state), [0.0] * 6)

    def learn(self, state, action, reward, next_state, terminated):
        target = reward if terminated else reward + self.gamma * max(self.get_row(next_state))
        self.get_row(state)[action] += self.alpha * (target - self.get_row(state)[action])


@register_learner("--alpha 0.2 --gamma 0.9", "alpha+gamma")
def train_string_keys_with_swapped_arguments(record):
    agent = LazyDictAgent(0.2, 0.9)
    env = record(make_env("Taxi-v4"), lambda state, action: agent.table[str(state)][action])
    for _ in range(4):
        state, _ = env.reset()
        done = False
        while not done:
            is_exploring = random.random() < 0.3
            action = random.randrange(6) if is_exploring else np.argmax(agent.get_row(state))
            next_state, reward, terminated, truncated, _ = env.step(action)
            agent.learn(state, action, reward, next_state, terminated)
            state, done = next_state, terminated or truncated
