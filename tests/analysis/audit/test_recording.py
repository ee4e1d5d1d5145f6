"""Whole programs, audited through `RecordUpdates`."""

import random
from collections import defaultdict

import pytest
from audit_logs import run_audit

pytest.importorskip("gymnasium")

from recorded_learners import LEARNERS, choose_action, make_env

from tdtui.gym import RecordUpdates

OPTIONS = ["--alpha=0.5", "--gamma=0.9"]


def test_twenty_learners_get_their_verdicts(trace_path):
    inconclusive = []
    for name, learner in LEARNERS.items():
        random.seed(0)
        learner.train(lambda env, q: RecordUpdates(env, q=q, path=trace_path))
        result = run_audit(trace_path, *learner.options.split())
        if result.verdict == "cannot tell":
            inconclusive.append(name)
            continue
        assert result.verdict == ("wrong" if learner.cause else "right"), name
        # No row shows the value of a terminal state, so a random table hides this cause.
        if learner.cause == "bootstraps-from-terminal":
            assert "Only steps that end an episode are wrong" in result.message
        else:
            assert result.cause == learner.cause, name
    assert len(LEARNERS) == 2 * sum(bool(learner.cause) for learner in LEARNERS.values()) == 20
    assert len(inconclusive) <= 1


def create_table():
    return defaultdict(lambda: [0.0] * 4)


def record_cliff(path, q):
    random.seed(0)
    return RecordUpdates(make_env("CliffWalking-v1", max_episode_steps=20), q=q, path=path)


def run_episodes(env, table, episode_count, *, alpha=0.5, epsilon=0.3):
    for _ in range(episode_count):
        state, _ = env.reset()
        terminated = truncated = False
        while not (terminated or truncated):
            action = choose_action(table[state], epsilon)
            next_state, reward, terminated, truncated, _ = env.step(action)
            target = reward + 0.9 * max(table[next_state])
            table[state][action] += alpha * (target - table[state][action])
            state = next_state


@pytest.mark.parametrize(
    ("episodes_before", "message"),
    [(0, "The recorded table never changes"), (2, "The table stops changing at line 42")],
)
def test_replaced_table_is_reported(trace_path, episodes_before, message):
    table = create_table()
    with record_cliff(trace_path, table) as env:
        run_episodes(env, table, episodes_before)
        run_episodes(env, create_table(), 5)
    result = run_audit(trace_path, *OPTIONS)
    assert (result.verdict, result.cause) == ("cannot tell", None)
    assert message in result.message
    assert "replaces its table" in result.message


def test_new_run_in_same_recording_is_reported(trace_path):
    table = create_table()
    with record_cliff(trace_path, table) as env:
        run_episodes(env, table, 3)
        env.reset()
        table.clear()
        run_episodes(env, table, 3)
    result = run_audit(trace_path, *OPTIONS)
    assert result.verdict == "cannot tell"
    assert "changed between lines" in result.message


def test_evaluation_episodes_are_left_out(trace_path):
    table = create_table()
    with record_cliff(trace_path, table) as env:
        run_episodes(env, table, 3)
        run_episodes(env, table, 2, alpha=0)
        run_episodes(env, table, 3)
        run_episodes(env, table, 2, alpha=0, epsilon=0)
    result = run_audit(trace_path, *OPTIONS)
    assert (result.message, result.updates) == ("Right.", 120)
    assert result.notes == ["The audit left out 80 steps from which the program did not learn."]


@pytest.mark.parametrize("later_episodes", [0, 2])
def test_step_interrupted_before_update_is_left_out(trace_path, later_episodes):
    table = create_table()
    with record_cliff(trace_path, table) as env:
        run_episodes(env, table, 3)
        env.reset()
        env.step(1)
        run_episodes(env, table, later_episodes)
    result = run_audit(trace_path, *OPTIONS)
    assert (result.message, result.updates) == ("Right.", 60 + 20 * later_episodes)


def test_recorded_initial_value_is_checked_only_if_stated(trace_path):
    table = [[3.0] * 4 for _ in range(48)]
    with record_cliff(trace_path, table) as env:
        run_episodes(env, table, 3)
    assert run_audit(trace_path, *OPTIONS).message == "Right."
    assert run_audit(trace_path, *OPTIONS, "--q0=0").cause == "q0"
