"""Hysteretic Q-learning"""


def update(q, state, action, reward, next_state, terminated, alpha, gamma, beta=0.05):
    target = reward if terminated else reward + gamma * max(q[next_state])
    delta = target - q[state, action]
    rate = alpha if delta > 0 else beta  # bad news is learned more slowly
    q[state, action] += rate * delta
