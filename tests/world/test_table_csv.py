"""The CSV text of a transition table is read as written, or refused with its line."""

import numpy as np
import pytest
from table_cases import COMMUTE, HEADER, format_table_layout, generate_rows, iterate_values

from tdtui import InputError, load, solve
from tdtui.world import loader, table_mdp
from tdtui.world.model import World


@pytest.mark.parametrize("seed", range(30))
def test_random_table_has_values_of_separate_value_iteration(seed):
    rows = generate_rows(seed)
    lines = "".join(",".join(map(str, row)) + "\n" for row in rows)
    world = load(f"from,action,to,prob,reward,done\n{lines}")
    q = solve(world, gamma=0.8).q
    actual = {
        (world.state_names[state], world.model.action_names[action]): q[state, action]
        for state, action in np.argwhere(np.isfinite(q))
    }
    assert actual == pytest.approx(iterate_values(rows, 0.8), abs=1e-9)
    assert world.state_names[world.model.starts[0]] == rows[0][0]


def test_labels_are_in_order_of_their_own_column_with_terminal_states_last():
    world = load(COMMUTE)
    assert world.state_names == ("home", "stop", "work")
    assert world.model.action_names == ("bus", "bike")
    assert world.model.active.tolist() == [True, True, False]
    assert world.model.available.tolist() == [[True, True], [True, False], [True, True]]
    assert (world.notes, world.model.reward_std) == ((), None)


@pytest.mark.parametrize(
    "text",
    [
        COMMUTE.replace(",", ";").replace("3/4", "0,75"),
        COMMUTE.replace(",", "\t").replace("\n", "\r"),
        COMMUTE.replace(",", " , ").replace("\n", "\r\n\r\n"),
        COMMUTE.replace(HEADER, "My commute\n\nState,Action,Next State,P,Reward\n,,,,\n"),
        COMMUTE.replace("3/4", "75%") + "# home,taxi,work,1,0\n",
        COMMUTE.replace("bus,stop", "bus,Stop"),
        COMMUTE.replace("home,bus,stop", "home,BUS,stop").replace("home,bike", "Home,bike"),
    ],
)
def test_formatting_does_not_change_table(text, tmp_path):
    (tmp_path / "commute.csv").write_bytes(text.encode("utf-8-sig"))
    assert load(tmp_path / "commute.csv").model.is_equivalent(load(COMMUTE).model)


def test_optional_columns_may_be_empty():
    world = load(f"{HEADER.strip()},terminated,reward_std\na,x,,1,2,true,0.5\na,y,a,1,1\n")
    assert world.state_names == ("a", "terminal")
    assert world.model.terminated[:2].tolist() == [True, False]
    assert world.model.reward_std[:2].tolist() == [0.5, 0]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (f"{HEADER}1,x,1.0,1,0\n", "The next state '1.0' is read as '1'."),
        (f"{HEADER}a,x,A,1,0\nA,x,a,1,0\n", "'a' and 'A' are different states."),
        (f"{HEADER.strip()},sigma\na,x,a,1,0,1\n", "The column 'sigma' is ignored."),
    ],
)
def test_doubtful_input_gets_note(text, note):
    assert load(text).notes == (note,)


def load_probabilities(probabilities):
    return load(HEADER + "".join(f"a,x,b,{text},0\n" for text in probabilities.split()))


@pytest.mark.parametrize("probabilities", ["0.33 0.33 0.33", "0.13 0.88", "0.5 0.167 0.167 0.167"])
def test_rounded_sum_is_rescaled_with_note(probabilities):
    world = load_probabilities(probabilities)
    assert world.model.probability[:-1].sum() == pytest.approx(1, abs=1e-15)
    assert "rescaled" in world.notes[0]


@pytest.mark.parametrize(
    "probabilities", ["0.5 0.3 0.1", "0.50 0.49", "0.333 0.333 0.33 0.02", "1/3 1/3 33/100", "0"]
)
def test_sum_that_rounding_cannot_explain_is_refused(probabilities):
    with pytest.raises(InputError, match="line 2: the probabilities of action 'x' in state 'a'"):
        load_probabilities(probabilities)


@pytest.mark.parametrize(
    ("old", "new", "line_number", "message"),
    [
        ("1/4", "-0.25", 3, "probability is '-0.25', which is not from 0 to 1"),
        ("1/4", "1/0", 3, "probability is '1/0', which is a division by 0"),
        ("1/4", "nan", 3, "probability is 'nan'"),
        ("1/4", "1/5", 2, "the probabilities .* sum to 0.95, .* lines 2, 3"),
        ("-4", "far", 4, "reward is 'far', which is not a number"),
        ("-4", "1e13", 4, "reward is '1e13'"),
        ("bike,work", "bike,", 4, "next_state is empty"),
        (",-3", "", 5, "it has 4 of the header's 5 cells"),
        ("probability", "odds", 1, "the header lacks probability. Unrecognized columns: odds"),
        (COMMUTE, HEADER, 1, "there are no transitions"),
    ],
)
def test_error_names_line_of_csv_and_toml(old, new, line_number, message):
    text = COMMUTE.replace(old, new)
    with pytest.raises(InputError, match=f"^layout, line {line_number}: {message}"):
        load(text)
    with pytest.raises(InputError, match=f"^layout, line {line_number + 2}: "):
        load(format_table_layout(text, 'title = "Commute"'))


@pytest.mark.parametrize(
    ("limit", "value", "noun"),
    [("MAX_STATES", 2, "states"), ("MAX_ACTIONS", 1, "actions"), ("MAX_OUTCOMES", 6, "outcomes")],
)
def test_table_above_limit_is_refused(limit, value, noun, monkeypatch):
    monkeypatch.setattr(table_mdp, limit, value)
    with pytest.raises(InputError, match=f"{noun}, and the limit is {value}"):
        load(COMMUTE)


def test_csv_table_has_its_own_file_size_limit(tmp_path, monkeypatch):
    path = tmp_path / "commute.csv"
    path.write_text(COMMUTE)
    monkeypatch.setattr(loader, "MAX_FILE_BYTES", 60)
    assert load(path).source.text == COMMUTE
    monkeypatch.setattr(loader, "MAX_CSV_TABLE_BYTES", 80)
    with pytest.raises(InputError, match="the limit is 80 bytes"):
        load(path)


@pytest.mark.parametrize(
    "text", ["P = {0: {0: [(1.0, 0, 2.0, True)]}}\n", "0,0,1,1,5\n1,0,0,1,2\n"]
)
def test_file_of_neither_format_points_to_both(text):
    with pytest.raises(InputError, match=r"a map with .* transition table .* tdtui.load\(P\)"):
        load(text)


@pytest.mark.parametrize("text", ["S,a,r,P\n.,.,.,G\n", "Reward in the terminal state\nSarG\n"])
def test_map_with_column_names_stays_map(text):
    assert isinstance(load(text, {"tiles.a.like": ".", "tiles.r.like": "."}), World)
