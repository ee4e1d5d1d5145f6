"""Double Q, by hand"""

import math

TABLES = ["a", "b"]


def update(q, a, b, state, action, reward, next_state, terminated, alpha, gamma, random):
    own, other = (a, b) if random < 0.5 else (b, a)
    best, highest = 0, -math.inf
    for candidate in range(q.shape[1]):
        is_available = q[next_state, candidate] > -math.inf  # a and b are 0 for the others
        if is_available and own[next_state, candidate] > highest:
            best, highest = candidate, own[next_state, candidate]
    target = reward if terminated else reward + gamma * other[next_state, best]
    own[state, action] += alpha * (target - own[state, action])
    q[state, action] = (a[state, action] + b[state, action]) / 2  # the agent acts on q
