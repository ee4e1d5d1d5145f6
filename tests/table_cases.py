"""Transition tables for tests, and a value iteration that shares no code with the solver."""

import random
from fractions import Fraction

HEADER = "state,action,next_state,probability,reward\n"
COMMUTE = f"""{HEADER}\
home,bus,work,3/4,-2
home,bus,stop,1/4,-1
home,bike,work,1,-4
stop,bus,work,1,-3
"""


def format_table_layout(table, keys=""):
    return f'{keys}\ntransitions = """\n{table}"""\n'


def generate_rows(seed):
    """Return shuffled (state, action, next state, probability, reward, terminated) rows."""
    generator = random.Random(seed)
    states = [f"s{index}" for index in range(generator.randint(1, 6))]
    rows = []
    for state in states:
        for action in generator.sample("abcd", generator.randint(1, 4)):
            weights = [generator.randint(1, 9) for _ in range(generator.randint(1, 4))]
            for weight in weights:
                next_state = generator.choice([*states, "won", "lost"])
                outcome = Fraction(weight, sum(weights)), generator.randint(-9, 3)
                rows.append((state, action, next_state, *outcome, generator.random() < 0.1))
    generator.shuffle(rows)
    return rows


def iterate_values(rows, gamma):
    """Return Q by (state, action) of `rows`, which are as from `generate_rows`."""
    rows = [(*row[:3], float(row[3]), *row[4:]) for row in rows]
    v = {}
    for _ in range(150):
        q = {}
        for state, action, next_state, probability, reward, terminated in rows:
            next_value = 0 if terminated else v.get(next_state, 0)
            term = probability * (reward + gamma * next_value)
            q[state, action] = q.get((state, action), 0) + term
        v = {state: max(q[pair] for pair in q if pair[0] == state) for state, _ in q}
    return q
