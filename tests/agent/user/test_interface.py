"""Functions in their authors' own styles, and the messages for those that need edits."""

import pickle
import re

import numpy as np
import pytest

import tdtui
from tdtui.agent.user.rule import UserRule
from tdtui.aliases import PARAMETER_ALIASES, SETTING_ALIASES, normalize_name

SIGNATURE = "def learn(Q, s, a, r, s_, done, lr, discount):\n"
ERROR = "    error = (r if done else r + discount * Q[s_].max()) - Q[s, a]\n"
IN_PLACE = SIGNATURE + ERROR + "    Q[s][a] += lr * error\n"
STYLES = {
    "in-place": IN_PLACE,
    "returns-same-table": IN_PLACE + "    return Q\n",
    "returns-error": IN_PLACE + "    return error\n",
    "returns-value": SIGNATURE + ERROR + "    return Q[s, a] + lr * error\n",
    "returns-copy": IN_PLACE.replace("    error", "    Q = Q.copy()\n    error") + "    return Q\n",
    "returns-sum": SIGNATURE + ERROR + "    x = Q[s][a]\n    x += lr * error\n    return x\n",
    "returns-copy-and-error": (
        SIGNATURE + ERROR + "    new = Q.copy()\n    new[s, a] += lr * error\n    return new, error"
    ),
    "writes-view": SIGNATURE + ERROR + "    row = Q[s]\n    row[a] += lr * error\n    return error",
    "writes-in-helper": (
        "def add(row, index, change):\n    row[index] += change\n"
        f"{SIGNATURE}{ERROR}    add(Q[s], a, lr * error)\n    return error\n"
    ),
    "writes-with-numpy": (
        f"import numpy as np\n{SIGNATURE}{ERROR}    np.add.at(Q, (s, a), lr * error)\n    return r"
    ),
    "among-others": "from os.path import join\ndef act(Q, s): pass\n" + IN_PLACE,
}


@pytest.fixture(autouse=True)
def disable_automatic_compilation(monkeypatch):
    monkeypatch.setattr("tdtui.agent.training.should_compile", lambda *_: False)


@pytest.fixture
def write_rule(tmp_path):
    def write_rule(text):
        (tmp_path / "mine.py").write_text(text)
        return str(tmp_path / "mine.py")

    return write_rule


def learns_like_q_learning(algo, *, compiled=False):
    runs = [tdtui.Run("pits", algo=name, q0=1, gamma=0.9) for name in (algo, "q-learning")]
    if compiled:
        runs[0]._learner.compile()
        assert runs[0]._learner.is_compiled
    for run in runs:
        run.step()
        run.train(5)
    return np.array_equal(runs[0].q, runs[1].q, equal_nan=True)


def get_load_error(path):
    with pytest.raises(tdtui.InputError) as error:
        UserRule.from_file(path)
    return str(error.value)


def test_no_alias_has_two_meanings():
    groups = [*PARAMETER_ALIASES.values(), *SETTING_ALIASES.values()]
    names = [name for aliases in groups for name in set(map(normalize_name, aliases))]
    assert len(names) == len(set(names))


@pytest.mark.parametrize("style", STYLES)
def test_style_learns_like_built_in_rule(write_rule, style):
    assert learns_like_q_learning(write_rule(STYLES[style]))


def test_saved_interface_with_aliases_runs_without_inspection(write_rule):
    rule = UserRule.from_file(write_rule(STYLES["returns-value"]))
    assert rule.interface.is_valid()
    assert learns_like_q_learning(UserRule(rule.name, rule.interface, rule.text, path=None))


def test_returned_value_is_stored_by_compiled_code(write_rule):
    assert learns_like_q_learning(write_rule(STYLES["returns-value"]), compiled=True)


def get_new_value(q_table, obs, act, rew, nextObs, terminal, learning_rate, gamma):
    target = rew if terminal else rew + gamma * max(q_table[nextObs])
    return q_table[obs, act] + learning_rate * (target - q_table[obs, act])


def test_function_that_returns_value_survives_pickling():
    assert learns_like_q_learning(get_new_value)
    run = tdtui.Run("pits", algo=get_new_value)
    run.step()
    assert pickle.loads(pickle.dumps(run)).step().new == run.step().new


def test_lambda_and_n_reach_parameters_without_default(write_rule):
    path = write_rule("def learn(Q, s, a, lam, n_steps):\n    Q[s, a] = lam + n_steps\n")
    assert tdtui.Run("pits", algo=path, lambda_=0.25, n=2).step().new == 2.25
    assert UserRule.from_file(path).interface.is_valid()


def test_table_and_default_take_precedence_over_alias(write_rule):
    source = 'TABLES = ["a"]\ndef update(q, a, state, action, lr=3, done=None):\n'
    source += "    q[state, action] = lr + a.sum() + (done is None)\n"
    assert tdtui.Run("pits", algo=write_rule(source), lr=5).step().new == 6


@pytest.mark.parametrize(
    "renames",
    [
        {"Q": "table", "s_": "nxt_state", "discount": "g"},
        {"s": "prev_state", "s_": "state"},
        {"s_": "s1", "done": "finished", "lr": "eta"},
    ],
)
def test_suggested_signature_runs_with_unchanged_body(write_rule, renames):
    source = re.sub(r"\w+", lambda match: renames.get(match[0], match[0]), IN_PLACE)
    signature, body = source.split("\n", 1)
    message = get_load_error(write_rule(signature.replace("):", ", env, n_actions):\n") + body))
    assert re.search(r"env +has no likely match", message)
    suggestion = message.partition("Replace its signature with:")[2]
    assert learns_like_q_learning(write_rule(f"{suggestion}\n{body}"))


def test_suggested_changes_make_rule_of_method(write_rule):
    body = (ERROR + "    Q[s, a] += lr * error\n").replace("Q", "self.table")
    body = body.replace("lr", "self.lr").replace("discount", "self.discount")
    source = "class Agent:\n def act(self, s): pass\n def learn(self, s, a, r, s_, done):\n" + body
    message = get_load_error(write_rule(source))
    assert "RecordUpdates(env, q=agent.table" in message
    for old_name, new_name in re.findall(r"(\S+)  ->  (\S+)", message):
        body = body.replace(old_name, new_name)
    assert learns_like_q_learning(write_rule(re.search(r"def .*\n", message)[0] + body))


@pytest.mark.parametrize(
    ("line", "change"),
    [
        ("Q.get((s, a), 0)", "->  Q[s, a]"),
        ("max(Q[s_].values())", "->  Q[s_]"),
        ("if s not in Q: Q[s] = [0] * 4", "s not in Q  ->  False"),
    ],
)
def test_dict_table_is_refused_with_its_change(write_rule, line, change):
    message = get_load_error(write_rule(f"{SIGNATURE}    {line}\n"))
    assert change in message
    assert "tdtui.gym.RecordUpdates" in message


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        (IN_PLACE + IN_PLACE.replace("learn", "other"), "`update = learn`"),
        ("Q = {}\n" + IN_PLACE.replace("(Q, ", "("), "Add Q to its parameters"),
    ],
)
def test_unusable_file_is_refused_with_its_fix(write_rule, source, phrase):
    assert phrase in get_load_error(write_rule(source))
