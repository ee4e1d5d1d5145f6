"""`tdtui audit` as a command: its documented example, its report, and `train --trace`."""

import csv
import json
import random
import re
from pathlib import Path

import pytest
from audit_logs import ALGOS, Row, generate_rows, run_audit, write_trace

from tdtui.cli.main import main

DOCUMENTATION = (Path(__file__).parents[2] / "docs" / "audit.md").read_text(encoding="utf-8")
EXAMPLE_CODE, EXAMPLE_COMMAND, EXAMPLE_REPORT = (
    re.search(rf"```{language}\n(.*?)```", DOCUMENTATION, re.S)[1]
    for language in ("python", "sh", "text")
)
EXAMPLE_OPTIONS = EXAMPLE_COMMAND.removeprefix("tdtui audit trace.csv").split()
TRACE = Path("trace.csv")
OPTIONS = ["--alpha", "0.5", "--gamma", "0.9", "--epsilon", "0.2"]
TRUNCATION_EDIT = ("r if terminated else", "r if terminated or truncated else")


@pytest.fixture(autouse=True)
def set_directory_and_width(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")


def capture_report(capsys, *options):
    main(["audit", str(TRACE), *options])
    return "".join(f"{line.rstrip()}\n" for line in capsys.readouterr().out.splitlines())


def run_example_code(edit=None):
    """Run the documented training loop, with the replacement `edit`, a pair (old, new)."""
    pytest.importorskip("gymnasium")
    code = EXAMPLE_CODE
    if edit is not None:
        old_text, new_text = edit
        assert code.count(old_text) == 1
        code = code.replace(old_text, new_text)
    exec(code, {})


def test_example_passes_with_no_undetectable_mistake():
    run_example_code()
    result = run_audit(TRACE, *EXAMPLE_OPTIONS)
    assert (result.ok, result.line, result.cause) == (True, None, None)
    assert result.unrevealed == []
    assert run_audit(TRACE, *EXAMPLE_OPTIONS, "--algo=q-learning").cause == "uses-next-action"


@pytest.mark.parametrize(
    ("edit", "cause", "value"),
    [
        (("r if terminated else ", ""), "bootstraps-from-terminal", None),
        (TRUNCATION_EDIT, "cut-off-as-terminal", None),
        (("Q[s2, a2]", "Q[s2].max()"), "uses-max", None),
        (("s, a = s2, a2", "s, a = s2, choose(s2)"), "next-action-not-taken", None),
        (("(target - Q[s, a])", "target"), "missing-old-value", None),
        (("= 0.5, 0.9", "= 0.15, 0.9"), "alpha", 0.15),
        (("= 0.5, 0.9", "= 0.5, 0.995"), "gamma", 0.995),
        (("n), 1.0)", "n), 0.0)"), "q0", 0),
    ],
)
def test_mistake_injected_into_example_is_named(edit, cause, value):
    run_example_code(edit)
    result = run_audit(TRACE, *EXAMPLE_OPTIONS)
    assert result.cause == cause
    assert result.explanations[0][0]["value"] == value


def test_documented_report_matches_output(capsys):
    run_example_code(TRUNCATION_EDIT)
    assert capture_report(capsys, *EXAMPLE_OPTIONS) == EXAMPLE_REPORT


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize("reward_scale", [1, 1e-7, 12345.678])
@pytest.mark.parametrize("is_known_mistake", [True, False])
def test_report_derives_expected_and_logged_values(capsys, algo, reward_scale, is_known_mistake):
    mistakes = ["cut-off-as-terminal"] if is_known_mistake else []
    rows = generate_rows(algo, *mistakes, reward_scale=reward_scale, noisy_rewards=True)
    if not is_known_mistake:
        next(row for row in rows[300:] if not row.terminated).q *= 1.01
    write_trace(TRACE, rows, with_next_action=True)
    options = ["--algo", algo, "--epsilon-schedule=constant", *OPTIONS]
    report = capture_report(capsys, *options)
    result = run_audit(TRACE, *options)

    assert max(map(len, report.splitlines())) <= 80
    printed = [float(text) for text in re.findall(r"(?:where|logged) +([-+\d.e]+)", report)]
    assert printed == pytest.approx([result.logged, result.expected])
    derived = [float(text) for text in re.findall(r"new Q = [^=≈]+ [=≈] +(\S+)", report)]
    expected = [result.expected, result.logged] if is_known_mistake else [result.expected]
    assert derived == pytest.approx(expected, abs=0.05 * reward_scale)


@pytest.mark.parametrize("algo", ALGOS)
@pytest.mark.parametrize(
    ("world", "settings"),
    [
        ("pits", "--alpha 0.1 --gamma 1"),
        ("cliff", "--alpha 0.5 --gamma 1 --q0 3 --epsilon 0.5 --epsilon-decay 0.9"),
        ("windy-king", "--alpha 0.3 --gamma 0.95 --temperature 0.7"),
        ("teleports", "--alpha 0.2 --gamma 0.9 --q0 30"),
        ("frozenlake", "--alpha 0.5 --gamma 0.99 --q0 0.5"),
        ("noisy", "--alpha-power 0.8 --gamma 0.95 --epsilon-schedule visits"),
    ],
)
def test_trace_from_train_passes(algo, world, settings):
    options = ["--algo", algo, *settings.split()]
    train_options = ["--episodes=25", "--max-steps=40", f"--trace={TRACE}"]
    assert main(["train", world, *options, *train_options]) == 0
    result = run_audit(TRACE, *options)
    assert (result.ok, result.notes) == (True, [])
    assert all(warning.startswith("No reward") for warning in result.warnings)
    assert run_audit(TRACE, "--q0=0", *options, "--layout", world).ok
    assert run_audit(TRACE, *options, "--gamma=0.5").cause == "gamma"


def test_report_on_right_trace_lists_undetectable_mistakes(capsys):
    write_trace(TRACE, generate_rows(), format_number="{:.3f}".format)
    report = capture_report(capsys, *OPTIONS)
    assert "trace.csv is right: 600 updates" in report
    assert "could not have revealed:\n  • bootstrapping from a terminal state" in report
    assert "it may be rounded" in report


def test_report_hints_at_q_logged_before_update(capsys):
    rows = generate_rows()
    table = {}
    for row in rows:
        old_q = table.get((row.state, row.action), 0)
        table[row.state, row.action] = row.q
        row.q = old_q
    write_trace(TRACE, rows)
    report = " ".join(capture_report(capsys, *OPTIONS).split())
    assert "No known mistake explains the whole trace" in report
    assert "Is q logged before the update?" in report


def test_report_escapes_markup_and_control_characters_in_labels(capsys):
    write_trace(TRACE, [Row(0, "[/b]\x1b[2J", "[red]", -1, "b", False, False, q=5)])
    assert r"In state [/b]\x1b[2J, action [red] paid" in capture_report(capsys, "--q0=0", *OPTIONS)


def test_report_omits_derivation_from_unknown_old_value(capsys):
    rng = random.Random(0)
    rows = [Row(index, index, 0, 1, "end", True, False, q=2 + rng.random()) for index in range(20)]
    write_trace(TRACE, rows)
    report = capture_report(capsys, "--alpha=1", "--gamma=0.9", "--alpha-schedule=constant")
    assert "? (initial)" in report
    assert "where 1 is right" in report
    assert "δ" not in report


def test_report_computes_expected_value_from_next_row_action(capsys):
    rows = [
        Row(0, "b", 0, 4, "end", True, False, q=2),
        Row(1, "a", 0, 0, "b", False, False, q=0, next_action=1),
        Row(1, "b", 0, 4, "end", True, False, q=3),
        Row(2, "a", 1, 0, "b", False, False, q=0, next_action=1),
    ]
    write_trace(TRACE, rows, with_next_action=True)
    report = capture_report(capsys, "--algo=sarsa", "--q0=0", *OPTIONS)
    assert "logged  0, where 0.9 is right" in report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trace.csv", "--algo", "double-q"], "Double Q cannot be audited"),
        (["trace.csv", "--alpha", "2"], "alpha must be a number from 0 to 1"),
        (["trace.csv", "--actions", "2"], "--actions is 2, but trace.csv names 3"),
        (["absent.csv"], "cannot read absent.csv"),
    ],
)
def test_invalid_arguments_exit_with_message(capsys, arguments, message):
    write_trace(TRACE, generate_rows())
    assert main(["audit", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_summary_of_several_files_includes_unreadable_ones(capsys):
    write_trace(Path("ann.csv"), generate_rows())
    write_trace(Path("=bob.csv"), generate_rows("q-learning", "cut-off-as-terminal"))
    Path("cy.csv").write_text("hello")
    files = ["cy.csv", "=bob.csv", "ann.csv", "absent.csv"]
    assert main(["audit", *files, *OPTIONS, "--csv", "marks.csv"]) == 1
    assert "1 right, 1 wrong, 2 unreadable" in capsys.readouterr().out
    rows = csv.DictReader(Path("marks.csv").read_text().splitlines(keepends=True))
    assert [(row["file"], row["verdict"], row["cause"]) for row in rows] == [
        ("cy.csv", "unreadable", ""),
        ("'=bob.csv", "wrong", "cut-off-as-terminal"),
        ("ann.csv", "right", ""),
        ("absent.csv", "unreadable", ""),
    ]
    assert main(["audit", "cy.csv", "ann.csv", *OPTIONS, "--json"]) == 2
    records = json.loads(capsys.readouterr().out)["traces"]
    assert [record["ok"] for record in records] == [False, True]


def test_csv_output_never_overwrites_trace(capsys):
    content = write_trace(Path("ann.csv"), generate_rows()).read_bytes()
    Path("link.csv").symlink_to("ann.csv")
    assert main(["audit", "ann.csv", "--csv", "link.csv"]) == 2
    assert "would overwrite ann.csv" in capsys.readouterr().err
    assert Path("ann.csv").read_bytes() == content


@pytest.mark.parametrize(
    ("later_rows", "verdict", "message"),
    [
        ('0,"(0, 1)",7,-1,"(0, 2)",1,0,-1', "right", "is right"),
        ("0,1,7,-2,2,1,0,-2", "wrong", "In the layout, that step pays -1."),
        ("0,1,7,-1,2,0,1,-1", "wrong", "In the layout, that step ends the episode."),
        ("0,1,left,-1,2,1,0,-1", "cannot tell", "numbered in another way"),
        ("0,1,7,-1,2,1,0,-1\n1,1,7,-1,2,1,0,-1", "wrong", "no episode starts in that state."),
    ],
)
def test_layout_option_checks_transitions(capsys, later_rows, verdict, message):
    Path("line.toml").write_text('map = "S.G"\n[tiles.G]\nreward = -1\n[agent]\nalpha = 1\n')
    first_row = '0,"(0, 0)",7,-1,"(0, 1)",0,0,-1' if "(" in later_rows else "0,0,7,-1,1,0,0,-1"
    TRACE.write_text(f"ep,s,a,r,s2,done,trunc,q\n{first_row}\n{later_rows}\n")
    assert run_audit(TRACE, "--layout", "line.toml").verdict == verdict
    assert message in " ".join(capture_report(capsys, "--layout", "line.toml").split())


@pytest.mark.parametrize("world", ["key-and-door", "gym:Taxi-v4"])
def test_layout_option_accepts_layered_and_gymnasium_worlds(world):
    assert main(["train", world, "--episodes=25", f"--trace={TRACE}"]) == 0
    assert run_audit(TRACE, "--layout", world).ok
    assert not run_audit(TRACE, "--layout", "cliff").ok


def test_layout_option_rejects_changing_map(capsys):
    assert main(["audit", "trace.csv", "--algo=sarsa", "--layout=blocking-maze"]) == 2
    assert "changes" in capsys.readouterr().err
