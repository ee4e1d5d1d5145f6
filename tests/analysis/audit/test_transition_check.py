"""`--layout` with a transition table: labels, unavailable actions and normal rewards."""

import random
from dataclasses import replace

import pytest
from audit_logs import ALGOS, Row, run_audit, write_trace

# The outcomes of each available action, as (next state, mean reward, standard deviation).
OUTCOMES = {
    "High": {"search": [("High", -2, 0), ("Low", -1, 0)], "wait": [("High", -3, 1)]},
    "Low": {"search": [("Flat", -9, 0), ("Low", -1, 0)], "Charge": [("High", -1, 0)]},
}
INTEGER_LABELS = {"High": 2, "Low": 0, "Flat": 1, "search": 2, "wait": 0, "Charge": 1}
INDICES = {"High": 0, "Low": 1, "Flat": 2, "search": 0, "wait": 1, "Charge": 2}
OPTIONS = ["--alpha=0.5", "--gamma=0.9", "--epsilon=0.4"]


def write_table(path, labels):
    lines = ["state,action,next_state,probability,reward,reward_std"]
    for state, actions in OUTCOMES.items():
        for action, outcomes in actions.items():
            for next_state, mean, deviation in outcomes:
                names = [labels.get(name, name) for name in (state, action, next_state)]
                lines.append(",".join(map(str, [*names, 1 / len(outcomes), mean, deviation])))
    path.write_text("\n".join(lines) + "\n")
    return path


def generate_rows(algo, *, counts_unavailable=False):
    rng = random.Random(0)
    table = {state: dict.fromkeys(actions, 0.0) for state, actions in OUTCOMES.items()}
    rows = []
    for episode in range(40):
        state, action = "High", rng.choice(["search", "wait"])
        for step in range(6):
            next_state, mean, deviation = rng.choice(OUTCOMES[state][action])
            reward = rng.gauss(mean, deviation)
            terminated = next_state == "Flat"
            next_row = table.get(next_state, {"none": 0.0})
            next_action = rng.choice(list(next_row))
            values = list(next_row.values())
            if counts_unavailable:
                values.append(0.0)
            next_value = {
                "q-learning": max(values),
                "sarsa": next_row[next_action],
                "expected-sarsa": 0.6 * max(values) + 0.4 * sum(values) / len(values),
            }[algo]
            table[state][action] += 0.5 * (reward + 0.9 * next_value - table[state][action])
            q = table[state][action]
            rows.append(Row(episode, state, action, reward, next_state, terminated, step == 5, q))
            if terminated:
                break
            state, action = next_state, next_action
    return rows


def relabel_rows(rows, labels):
    return [
        replace(
            row,
            state=labels[row.state],
            action=labels[row.action],
            next_state=labels[row.next_state],
        )
        for row in rows
    ]


@pytest.fixture
def audit_table(tmp_path, trace_path):
    def audit(rows, algo="q-learning", labels=None):
        layout = write_table(tmp_path / "robot.csv", labels or {})
        write_trace(trace_path, rows)
        return run_audit(trace_path, *OPTIONS, f"--algo={algo}", "--layout", layout)

    return audit


@pytest.mark.parametrize("algo", ALGOS)
def test_unavailable_actions_count_in_no_target(audit_table, algo):
    result = audit_table(generate_rows(algo), algo)
    assert (result.message, result.warnings) == ("Right.", [])


def test_maximum_over_unavailable_actions_is_wrong(audit_table):
    assert audit_table(generate_rows("q-learning", counts_unavailable=True)).verdict == "wrong"


@pytest.mark.parametrize(
    ("table_labels", "trace_labels"),
    [
        ({}, INDICES),
        ({}, {name: repr(name.lower()) for name in INDICES}),
        (INTEGER_LABELS, INTEGER_LABELS),
        (INTEGER_LABELS, INDICES),
    ],
)
def test_states_may_be_labels_or_indices(audit_table, table_labels, trace_labels):
    rows = relabel_rows(generate_rows("q-learning"), trace_labels)
    assert audit_table(rows, labels=table_labels).message == "Right."


@pytest.mark.parametrize(
    ("action", "reward", "cause"),
    [
        ("wait", 50, None),
        ("search", 50, "impossible-transition"),
        ("Charge", 0, "impossible-transition"),
    ],
)
def test_only_outcomes_of_available_actions_are_possible(audit_table, action, reward, cause):
    result = audit_table([Row(0, "High", action, reward, "High", False, True, q=reward / 2)])
    assert (result.ok, result.cause) == (cause is None, cause)


def test_csv_output_never_overwrites_table(tmp_path, trace_path):
    layout = write_table(tmp_path / "robot.csv", {})
    write_trace(trace_path, generate_rows("q-learning"))
    assert (
        "overwrite the layout" in run_audit(trace_path, "--layout", layout, "--csv", layout).error
    )


def test_message_names_impossible_transition_despite_unconfirmed_cause(
    audit_program, tmp_path, trace_path
):
    result = audit_program(initial_table="random", mistake="bootstraps-from-terminal")
    assert "no known mistake is confirmed" in result.message
    # A missing row makes that verdict inconclusive, so the transitions are checked.
    lines = trace_path.read_text().splitlines(keepends=True)
    trace_path.write_text("".join(lines[:-3] + lines[-2:]))
    layout = tmp_path / "grid.toml"
    layout.write_text('map = """\nS..\n...\n..G\n"""\n[tiles.G]\nreward = 3\n')
    result = run_audit(trace_path, "--alpha=0.5", "--gamma=0.9", "--layout", layout)
    assert result.cause == "impossible-transition"
    assert result.message == f"Line {result.line}: a transition that the layout does not allow."
