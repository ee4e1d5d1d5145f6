"""Q-learning with UCB"""

import math


def update(q, state, action, reward, next_state, terminated, alpha, gamma):
    target = reward if terminated else reward + gamma * max(q[next_state])
    q[state, action] += alpha * (target - q[state, action])


def choose(q, state, visits, c=2.0):
    """The action with the highest upper confidence bound. Untried ones come first."""
    best, highest = 0, -math.inf
    for action in range(q.shape[1]):
        if q[state, action] == -math.inf:  # the action is unavailable in this state
            continue
        if visits[state, action] == 0:
            return action
        bonus = c * math.sqrt(math.log(visits[state].sum()) / visits[state, action])
        if q[state, action] + bonus > highest:
            best, highest = action, q[state, action] + bonus
    return best
