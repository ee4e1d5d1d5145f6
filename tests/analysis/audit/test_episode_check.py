"""Multi-step and prediction rules, written as textbooks give them, with and without mistakes."""

import re
from pathlib import Path

import pytest

from tdtui.agent.rules import RULES
from tdtui.agent.user.rule import UserRule
from tdtui.analysis.audit.episode_check import can_reproduce_tables, generate_replay
from tdtui.analysis.audit.rule_check import CHECKABLE_RULES, check_rule
from tdtui.analysis.audit.rule_variants import VARIANT_CLASSES

EXAMPLES = Path(__file__).parents[3] / "examples"

SARSA_LAMBDA = """
TABLES = ["E"]
def learn(Q, E, s, a, r, s2, a2, done, truncated, lr, gamma, lam=0.5):
    error = r + (0 if done else gamma * Q[s2, a2]) - Q[s, a]
    E[s, a] = 1
    Q += lr * error * E
    E *= gamma * lam
    if done or truncated:
        E[:] = 0
"""
Q_LAMBDA = """
TABLES = ["E"]
def learn(Q, E, s, a, r, s2, a2, done, truncated, lr, gamma, lambd):
    is_greedy = Q[s2, a2] == Q[s2].max()
    error = r + (0 if done else gamma * Q[s2].max()) - Q[s, a]
    E[s, a] = 1
    Q += lr * error * E
    E *= gamma * lambd if is_greedy else 0
    if done or truncated:
        E[:] = 0
"""
N_STEP_SARSA = """
history = []
def learn(Q, s, a, r, s2, a2, done, truncated, lr, gamma, n=7):
    history.append((s, a, r))
    tail = 0 if done else Q[s2, a2]
    while len(history) >= n or (history and (done or truncated)):
        G = sum(gamma**k * step[2] for k, step in enumerate(history))
        G += gamma ** len(history) * tail
        x, u, _ = history.pop(0)
        Q[x, u] += lr * (G - Q[x, u])
"""
MONTE_CARLO = """
history = []
def learn(Q, s, a, r, s2, a2, done, truncated, lr, gamma):
    history.append((s, a, r))
    if done or truncated:
        G = 0 if done else Q[s2, a2]
        for t in reversed(range(len(history))):
            x, u, reward = history[t]
            G = reward + gamma * G
            if (x, u) not in [step[:2] for step in history[:t]]:
                Q[x, u] += lr * (G - Q[x, u])
        history.clear()
"""
PRIORITIZED_SWEEPING = """
model, queue = {}, {}
def learn(Q, s, a, r, s2, done, lr, gamma, planning_steps=1, theta=1.0):
    def compute_error(pair):
        reward, successor, is_terminal = model[pair]
        return reward + (0 if is_terminal else gamma * Q[successor].max()) - Q[pair]
    def push_pair(pair):
        if abs(compute_error(pair)) > theta:
            queue[pair] = max(queue.get(pair, 0), abs(compute_error(pair)))
    model[s, a] = r, s2, done
    push_pair((s, a))
    for _ in range(planning_steps):
        if queue:
            pair = max(queue, key=queue.get)
            del queue[pair]
            Q[pair] += lr * compute_error(pair)
            for other, (_, successor, is_terminal) in model.items():
                if successor == pair[0] and not is_terminal:
                    push_pair(other)
"""
TD = """
def td_zero(V, s, r, s2, done, lr, gamma):
    return V[s] + lr * (r + (0 if done else gamma * V[s2]) - V[s])
"""


def to_prediction(source):
    """Return the rule for V that corresponds to the rule for Q in `source`."""
    source = re.sub(r"\[(\w+), \w+\]", r"[\1]", source).replace("Q", "V")
    return source.replace("s, a, r, s2, a2,", "s, r, s2,").replace("(s, a, r)", "(s, 0, r)")


FIRST_VISIT_TEST = "(x, u) not in [step[:2] for step in history[:t]]"
SOURCES = {
    "sarsa-lambda": SARSA_LAMBDA,
    "q-lambda": Q_LAMBDA,
    "n-step-sarsa": N_STEP_SARSA,
    "monte-carlo": MONTE_CARLO,
    "prioritized-sweeping": PRIORITIZED_SWEEPING,
    "td": TD,
    "td-lambda": to_prediction(SARSA_LAMBDA),
    "n-step-td": to_prediction(N_STEP_SARSA),
    "mc-prediction": to_prediction(MONTE_CARLO).replace(FIRST_VISIT_TEST, "True"),
}
TRACE_RULES = ("sarsa-lambda", "q-lambda", "td-lambda")
N_STEP_RULES = ("n-step-sarsa", "n-step-td")
MONTE_CARLO_RULES = ("monte-carlo", "mc-prediction")
# The rules, a pattern in their source, its replacement, and the expected cause.
MISTAKES = [
    (VARIANT_CLASSES, "0 if done else", "0 if False else", "assumes-zero-terminal"),
    (VARIANT_CLASSES, r"lr \*", "0.25 *", "alpha"),
    (VARIANT_CLASSES, r"lr \*", "lr * lr *", "unknown"),
    (SOURCES.keys() - {"td", "prioritized-sweeping"}, "done else", "done or truncated else",
     "cut-off-as-terminal"),
    (TRACE_RULES, "if done or truncated:", "if False:", "trace-outlives-episode"),
    (TRACE_RULES, "if done or truncated:", "if done:", "trace-outlives-episode"),
    (TRACE_RULES, r"\] = 1", "] += 1", "accumulating-trace"),
    (TRACE_RULES, r"gamma \* lam", "lam", "decay-without-gamma"),
    (TRACE_RULES, r"gamma \* lam\w*", "gamma * 0.75", "lambda"),
    (["sarsa-lambda"], r"Q\[s2, a2\]", "Q[s2].max()", "uses-max"),
    (["sarsa-lambda"], r"( +Q \+=.*\n)(.*\n)", r"\2\1", "decay-before-update"),
    (["q-lambda"], " if is_greedy else 0", "", "trace-not-cut"),
    (["q-lambda"], "is_greedy = .*", "is_greedy = a2 == Q[s2].argmax()", "trace-cut-on-tie"),
    (N_STEP_RULES, ">= n", "> n", "n"),
    (N_STEP_RULES, ">= n", ">= 3", "n"),
    (N_STEP_RULES, r"gamma \*\* len\(history\)", "gamma", "bootstrap-discount"),
    (N_STEP_RULES, r"gamma\*\*k \* ", "", "undiscounted-rewards"),
    (N_STEP_RULES, r"(?s) or \(history and \(done or truncated\)\)(.*)",
     r"\1    if done or truncated: history.clear()", "drops-pending-updates"),
    (N_STEP_RULES + MONTE_CARLO_RULES, "done or truncated", "done", "buffer-outlives-episode"),
    (["monte-carlo"], re.escape(FIRST_VISIT_TEST), "True", "every-visit"),
    (["monte-carlo"], r"history\[:t\]", "history[t + 1 :]", "last-visit"),
    (["mc-prediction"], "if True", f"if {FIRST_VISIT_TEST}", "first-visit"),
    (["prioritized-sweeping"], r"max\(queue, key", "min(queue, key", "unknown"),
]  # fmt: skip


@pytest.fixture
def check_source(tmp_path):
    def check_source(source, algo):
        (tmp_path / "mine.py").write_text(source)
        return check_rule(UserRule.from_file(str(tmp_path / "mine.py")), algo)

    return check_source


def test_every_checkable_rule_is_tested():
    assert {*SOURCES, "q-learning", "sarsa", "expected-sarsa"} == set(CHECKABLE_RULES)


@pytest.mark.parametrize("algo", SOURCES)
def test_right_rule_passes(check_source, algo):
    verdict = check_source(SOURCES[algo], algo)
    assert verdict.is_right, verdict.message


@pytest.mark.parametrize(
    ("algo", "pattern", "replacement", "cause"),
    [(algo, *mistake) for algos, *mistake in MISTAKES for algo in sorted(algos)],
)
def test_planted_mistake_gets_its_cause(check_source, algo, pattern, replacement, cause):
    verdict = check_source(re.sub(pattern, replacement, SOURCES[algo]), algo)
    assert verdict.cause == cause
    difference = verdict.difference
    expected_table = generate_replay(algo).tables[len(difference.steps) - 1]
    assert difference.actual_value != pytest.approx(expected_table[difference.pair])
    assert difference.executed_lines


@pytest.mark.parametrize("algo", VARIANT_CLASSES)
def test_variant_equals_built_in_rule_only_without_deviations(algo):
    tables = generate_replay(algo).tables
    assert can_reproduce_tables(algo, [], tables)
    rule = UserRule.from_function(lambda q: None)
    for mistake in VARIANT_CLASSES[algo].list_mistakes(RULES[algo], rule):
        assert not can_reproduce_tables(algo, [mistake], tables), mistake


def test_valid_deviation_passes_with_note(check_source):
    rereading = N_STEP_SARSA.replace("* tail", "* (0 if done else Q[s2, a2])")
    verdict = check_source(rereading, "n-step-sarsa")
    assert verdict.is_right
    assert "reads the value of s′ again" in verdict.notes[0]


def test_example_with_traces_is_sarsa_lambda_and_not_sarsa():
    rule = UserRule.from_file(str(EXAMPLES / "traces.py"))
    assert check_rule(rule, "sarsa-lambda").is_right
    assert not check_rule(rule, "sarsa").is_right
