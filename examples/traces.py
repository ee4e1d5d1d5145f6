"""SARSA with traces"""

TABLES = ["trace"]


def update(
    q, trace, state, action, reward, next_state, next_action, terminated, truncated, alpha, gamma,
    decay=0.9,
):  # fmt: skip
    target = reward if terminated else reward + gamma * q[next_state, next_action]
    delta = target - q[state, action]
    trace[state, action] = 1
    q += alpha * delta * trace
    trace *= 0 if terminated or truncated else gamma * decay
