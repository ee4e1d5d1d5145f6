"""A training loop over Gymnasium's CliffWalking, with a NumPy array as the table."""

import gymnasium
import numpy as np

from benchmarks.learning import ALPHA, EPSILON, GAMMA, Totals


def train(algo: str, episodes: int, seed: int) -> Totals:
    env = gymnasium.make("CliffWalking-v1")
    rng = np.random.default_rng(seed)
    q = np.zeros((48, 4))
    is_sarsa = algo == "sarsa"

    def choose_action(state: int) -> int:
        if rng.random() < EPSILON:
            return int(rng.integers(4))
        best_actions = np.flatnonzero(q[state] == q[state].max())
        return int(best_actions[0] if len(best_actions) == 1 else rng.choice(best_actions))

    steps = total_reward = 0
    for _ in range(episodes):
        state, _ = env.reset()
        action, terminated = choose_action(state), False
        while not terminated:
            next_state, reward, terminated, _, _ = env.step(action)
            if is_sarsa:
                next_action = choose_action(next_state)
                next_value = q[next_state, next_action]
            else:
                next_value = q[next_state].max()
            target = reward if terminated else reward + GAMMA * next_value
            q[state, action] += ALPHA * (target - q[state, action])
            if not is_sarsa:
                next_action = choose_action(next_state)
            state, action = next_state, next_action
            steps += 1
            total_reward += reward
    return Totals(steps, episodes, total_reward)
