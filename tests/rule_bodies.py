"""A seeded generator of statements for update rules, with operands near the edges of each type."""

import random

HEADER = """\
import math
import numpy as np

TABLES = ["memory"]
SCALE = 0.25
WEIGHTS = np.linspace(-1, 1, 8)


def clip_below(number, minimum=0):
    return minimum if number < minimum else number


def update(
    q, memory, visits, state, action, reward, next_state, terminated, truncated, alpha, random,
    case=0,
):
    count = int(visits[state, action])
    value = 0.0
"""
FOOTER = "    q[state, action] += alpha * (reward + math.tanh(value) - q[state, action])\n"

# In a template, each name in braces stands for another expression of that type.
TERMINALS = {
    "bool": ["terminated", "truncated", "True", "(random < 0.5)", "(q[state, 0] > q[state, 1])"],
    "int": ["count", "visits[state, 0]", "action", "state", "0", "1", "2", "(-1)", "(-3)", "70"],
    "float": ["reward", "alpha", "random", "q[state, action]", "memory[next_state, 1]", "SCALE"],
    "edge": ["0.0", "(-0.5)", "1e308", "math.inf", "np.nan", "2.0", "0.5", "(-1.0)", "3037000500"],
    "vector": ["q[state]", "q[next_state]", "memory[state]", "q[next_state, ::-1]", "WEIGHTS"],
    "counts": ["visits[state]", "visits[next_state]"],
    "mask": ["(q[state] == q[state].max())", "(visits[state] == 0)"],
}
TEMPLATES = {
    "bool": [
        *["({number} < {number})", "({number} == {number})", "({number} != {number})"],
        *["(not {number})", "({bool} and {bool})", "({bool} | {bool})", "bool({number})"],
        *["math.isnan({number})", "{mask}.any()", "np.all({mask})", "({int} in (0, 2))"],
    ],
    "int": [
        *["({int} + {int})", "({int} * {int})", "({int} - {bool})", "({int} // {int})"],
        *["({int} % {int})", "({int} ** ({int} % 70))", "(count ** -1)", "abs({int})"],
        *["int({number})", "round({number})", "math.floor({number})", "math.ceil({number})"],
        *["({int} & {int})", "(~{int})", "{vector}.argmax()", "np.argmin({vector})"],
        *["{counts}.sum()", "sum({mask})", "max({counts})", "len(np.flatnonzero({mask}))"],
        *["min({int}, {int})", "({int} if {bool} else {int})", "np.count_nonzero({mask})"],
        *["(~{bool})", "({bool} + {bool})", "({int} << 3)", "(-{bool})"],
    ],
    "float": [
        *["({number} + {number})", "({number} - {number})", "({number} * {number})"],
        *["({number} / {number})", "({number} // {number})", "({number} % {number})"],
        *["({float} ** {number})", "({number} ** {float})", "({float} ** 2)", "({float} ** 3)"],
        *["({float} * {bool})", "(-{number})", "abs({number})", "float({number})"],
        *["math.sqrt({number})", "math.log({number})", "math.exp({number})", "math.cos({number})"],
        *["np.sqrt({number})", "np.log({number})", "np.exp({number})", "np.sign({number})"],
        *["max({number}, {number})", "min({number}, {number})", "np.maximum({number}, {number})"],
        *["({int} if {bool} else {float})", "({number} or {float})", "clip_below({number})"],
        *["max({vector})", "min({vector})", "sum({vector})", "{vector}.sum()", "{vector}.mean()"],
        *["{vector}.max()", "np.min({vector})", "{vector}[{int}]", "q[{int}, {int}]"],
        *["max([q[state, other] * {number} for other in range({int})])", "q[state, {bool}]"],
        *["sum([item * {number} for item in {vector}])", "math.pow({number}, {number})"],
    ],
    "vector": [
        *["({vector} + {vector})", "({vector} * {number})", "({number} - {vector})"],
        *["({vector} / {counts})", "({number} / {vector})", "({counts} * {float})"],
        *["({mask} * {vector})", "({mask} / {int})", "np.abs({vector})", "np.sqrt({counts})"],
        *["np.exp({vector})", "np.log({vector})", "np.maximum({vector}, {number})"],
        *["np.where({mask}, {vector}, {number})", "np.cumsum({vector})", "{vector}[{int} :]"],
        *["np.full(8, {number})", "{vector}.copy()", "np.sign({vector})", "({vector} ** 2)"],
    ],
    "counts": ["({counts} + {int})", "({counts} * {counts})", "np.cumsum({counts})"],
    "mask": ["({vector} > {number})", "(~{mask})", "({mask} & {mask})", "({vector} != {vector})"],
}
STATEMENTS = [
    *["value = {number}"] * 8,
    "memory[state] = {vector}; value = memory[state, 1]",
    "memory[state] += {vector}; value = memory[state, 1]",
    "memory -= {vector}; value = memory[next_state, 2]",
    "memory *= {number}; memory[state, action] = {number}; value = memory[state, 0]",
    "memory[state] = q[state]; memory[state, 1:] = memory[state, :-1]; value = memory[state, 3]",
    "q[state] -= q[state, ::-1] * 0.5; q[next_state] += q[next_state, ::-1]; value = {number}",
    "first, second = {number}, {number}; value = first - second",
]


def generate_statement(rng: random.Random) -> str:
    """Return one line that assigns to `value`."""
    return _expand(rng.choice(STATEMENTS), rng, depth=rng.choice([1, 2, 2]))


def render_rule(statements: list[str]) -> str:
    """Return a rule file that runs `statements[case]` on line `get_line_number(case)`."""
    branches = [f"    if case == {case}: {line}\n" for case, line in enumerate(statements)]
    return HEADER + "".join(branches) + FOOTER


def get_line_number(case: int) -> int:
    return HEADER.count("\n") + 1 + case


def _expand(template, rng, depth):
    literal, *placeholders = template.split("{")
    for placeholder in placeholders:
        type_name, following = placeholder.split("}")
        literal += _generate_expression(type_name, rng, depth) + following
    return literal


def _generate_expression(type_name, rng, depth):
    if type_name == "number":
        type_name = rng.choice(["int", "int", "float", "float", "float", "float", "edge"])
    if depth == 0 or type_name == "edge":
        return rng.choice(TERMINALS[type_name])
    return _expand(rng.choice(TEMPLATES[type_name]), rng, depth - 1)
