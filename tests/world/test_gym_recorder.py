"""`RecordUpdates` writes every step exactly, and leaves the program's table as it is."""

import copy
import csv
import pickle
import random
import signal
import sys
import tracemalloc
from collections import defaultdict

import numpy as np
import pytest
from commands import run_process

gym = pytest.importorskip("gymnasium")

from tdtui import InputError  # noqa: E402
from tdtui.gym import RecordUpdates  # noqa: E402
from tdtui.world import gym_recorder  # noqa: E402

Discrete = gym.spaces.Discrete


class SampledEnv(gym.Env):
    """Samples each observation from its space."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = observation_space or Discrete(3)
        self.action_space = action_space or Discrete(2)
        self.observation_space.seed(0)
        self.action_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), np.float32(0.1), False, False, {}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.csv"


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


OFFSET = Discrete(3, start=5)
PAIR = gym.spaces.Tuple([Discrete(3), Discrete(2, start=1)])
VECTOR = gym.spaces.MultiDiscrete([3, 2])
NAMED = gym.spaces.Dict({"agent": VECTOR, "key": Discrete(2)})
# The observation space, the table, and the container and index of the entry for s and a.
TABLE_CASES = {
    "array": (Discrete(3), np.zeros((3, 2)), lambda q, s, a: (q[s], a)),
    "float32": (Discrete(3), np.zeros((3, 2), np.float32), lambda q, s, a: (q[s], a)),
    "lists": (Discrete(3), [[0, 0] for _ in range(3)], lambda q, s, a: (q[s], a)),
    "list of dicts": (Discrete(3), [{} for _ in range(3)], lambda q, s, a: (q[s], a)),
    "shifted array": (OFFSET, np.zeros((3, 2)), lambda q, s, a: (q[s - 5], a)),
    "padded array": (OFFSET, np.zeros((8, 2)), lambda q, s, a: (q[s], a)),
    "tuple axes": (PAIR, np.zeros((3, 2, 2)), lambda q, s, a: (q[s[0], s[1] - 1], a)),
    "vector axes": (VECTOR, np.zeros((3, 2, 2)), lambda q, s, a: (q[tuple(s)], a)),
    "by state": (PAIR, defaultdict(lambda: np.zeros(2)), lambda q, s, a: (q[s], a)),
    "by pair": (PAIR, defaultdict(float), lambda q, s, a: (q, (s, a))),
    "nested dicts": (OFFSET, defaultdict(lambda: defaultdict(float)), lambda q, s, a: (q[s], a)),
    "by vector": (VECTOR, defaultdict(lambda: [0, 0]), lambda q, s, a: (q[tuple(s)], a)),
}


@pytest.mark.parametrize("case", TABLE_CASES)
def test_recorder_writes_exact_values_of_any_table(path, case):
    space, table, locate_entry = TABLE_CASES[case]
    rng = random.Random(0)
    expected = []
    with RecordUpdates(SampledEnv(space), q=table, path=path) as env:
        for _ in range(5):
            state, _ = env.reset()
            for _ in range(5):
                action = env.action_space.sample()
                next_state, *_ = env.step(action)
                container, index = locate_entry(table, state, action)
                container[index] = rng.gauss(0, 1) * 10 ** rng.randint(-20, 20)
                expected.append(float(container[index]))
                state = next_state
    rows = read_rows(path)
    assert [float(row["q"]) for row in rows] == expected
    assert {float(row["reward"]) for row in rows} == {float(np.float32(0.1))}


def test_function_receives_observation_in_its_own_form(path):
    def read_value(state, action):
        return state["agent"].sum() + 10 * state["key"]

    with RecordUpdates(SampledEnv(NAMED), q=read_value, path=path) as env:
        states = [env.reset()[0]] + [env.step(0)[0] for _ in range(20)]
    expected = [read_value(state, 0) for state in states[:-1]]
    assert [float(row["q"]) for row in read_rows(path)] == expected


@pytest.mark.parametrize("row", [None, defaultdict(float)])
def test_recorder_adds_no_key_to_defaultdict(path, row):
    table = defaultdict(lambda: pytest.fail("the default factory was called"))
    if row is not None:
        table.update(dict.fromkeys(range(3), row))
    with RecordUpdates(SampledEnv(), q=table, path=path) as env:
        env.reset()
        env.step(0)
        env.step(1)
    assert not row
    assert [row["q"] for row in read_rows(path)] == ["nan", "nan"]


def test_recorder_writes_terminated_and_truncated_separately(path):
    lake = gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=3)
    with RecordUpdates(lake, q=np.zeros((16, 4)), path=path) as env:
        for actions in ([1, 2], [0, 0, 0]):
            env.reset()
            for action in actions:
                env.step(action)
    flags = [row["episode"] + row["terminated"] + row["truncated"] for row in read_rows(path)]
    assert flags == ["000", "010", "100", "100", "101"]


@pytest.mark.parametrize("ending", ["pass", "1 / 0", f"signal.raise_signal({int(signal.SIGINT)})"])
def test_program_that_ends_without_close_loses_no_row(path, ending):
    code = f"""
import os, signal, gymnasium, tdtui
table = {{}}
env = tdtui.gym.RecordUpdates(gymnasium.make("CliffWalking-v1"), q=table, path="trace.csv")
os.chdir("/")
state, _ = env.reset()
for step in range(5000):
    next_state, *_ = env.step(0)
    table[state, 0] = step
    state = next_state
{ending}
"""
    run_process([sys.executable, "-c", code], cwd=path.parent)
    assert [float(row["q"]) for row in read_rows(path)] == list(range(5000))


def test_memory_does_not_grow_with_steps_or_states(path, monkeypatch):
    monkeypatch.setattr(gym_recorder, "FIELDS_PER_BATCH", 150)
    monkeypatch.setattr(gym_recorder, "MAX_CACHED_TRANSITIONS", 50)
    env = RecordUpdates(SampledEnv(Discrete(10**9)), q=lambda state, action: 0.5, path=path)
    env.reset()
    tracemalloc.start()
    for _ in range(3000):
        env.step(0)
    _, peak_size = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_size < 200_000


def test_later_recorder_replaces_file_and_stops_earlier_one(path):
    path.write_text("old content")
    earlier = RecordUpdates(SampledEnv(), q=np.zeros((3, 2)), path=path)
    earlier.reset()
    earlier.step(0)
    with RecordUpdates(SampledEnv(), q=np.ones((3, 2)), path=path) as later:
        later.reset()
        later.step(0)
    with pytest.raises(InputError, match="its own path"):
        earlier.step(0)
    earlier.close()
    assert [row["q"] for row in read_rows(path)] == ["1"]


def test_copied_recorder_does_not_record(path):
    with RecordUpdates(SampledEnv(), q=lambda state, action: 1, path=path) as env:
        env.reset()
        env.step(0)
        for duplicate in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
            duplicate.step(0)
            duplicate.close()
    assert len(read_rows(path)) == 1


@pytest.mark.parametrize(
    ("space", "table", "name", "message"),
    [
        (Discrete(3), None, "trace.csv", "q must be an array.*not NoneType"),
        (Discrete(3), np.zeros(3), "trace.csv", "q has no number for state"),
        (Discrete(3), {}, "absent/trace.csv", "cannot write"),
        (gym.spaces.Box(0, 1, (2,)), {}, "trace.csv", "needs discrete states"),
    ],
)
def test_invalid_input_raises_error_that_names_cause(tmp_path, space, table, name, message):
    with pytest.raises(InputError, match=message):
        env = RecordUpdates(SampledEnv(space), q=table, path=tmp_path / name)
        env.reset()
        env.step(0)
