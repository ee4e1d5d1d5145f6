"""A trace in any common CSV dialect gives the same verdict as a plain one."""

import csv
import os
import re
import threading
from dataclasses import replace

import pytest
from audit_logs import HEADER, generate_rows, map_columns, run_audit, write_trace

OPTIONS = ["--algo=sarsa", "--alpha=0.5", "--gamma=0.9"]
RIGHT_ROWS = generate_rows("sarsa", row_count=300)
WRONG_ROWS = generate_rows("sarsa", "cut-off-as-terminal", row_count=300)
VALID_START = ",".join(HEADER) + "\n0,a,x,-1,b,False,False,-0.5\n"


def summarize_audit(path):
    result = run_audit(path, *OPTIONS)
    return {key: getattr(result, key) for key in ("line", "cause", "wrong", "updates", "verdict")}


def create_flag_formatters(true_text, false_text):
    return dict.fromkeys(
        ("terminated", "truncated"), lambda flag: true_text if flag else false_text
    )


def create_state_formatters(format_state):
    return {"state": format_state, "next_state": format_state}


# For each case, the function that formats each of some columns.
COLUMN_FORMATTERS = {
    "3 and 3.0": {"next_state": "{}.0".format},
    "numpy labels": {"state": "np.int64({})".format},
    "tuples and arrays": {"state": "(0, {})".format, "next_state": "[0 {}]".format},
    "numpy tuples": {
        "state": "(np.int64(0), np.int64({}))".format,
        "next_state": "(0,{}.0)".format,
    },
    "similar but distinct labels": create_state_formatters(
        ["1", "01", "1.1", "1.10", "a", "A", "1e0", "é"].__getitem__
    ),
    "boards": create_state_formatters(lambda state: "X".rjust(state + 1).ljust(8)),
    "an action named none": {"action": ["none", "-1", "left"].__getitem__},
    "numpy numbers": {"q": "np.float64({})".format, "reward": "tensor({}.)".format},
    "quoted decimal commas": {"q": lambda q: str(q).replace(".", ",")},
    "typeset minus": {"reward": lambda reward: str(reward).replace("-", "−")},
    "TRUE": create_flag_formatters("TRUE", "FALSE"),
    "1": create_flag_formatters("1", "0"),
    "1.0": create_flag_formatters("1.0", "0.0"),
    "yes": create_flag_formatters("yes", "No"),
    "np.True_": create_flag_formatters("np.True_", "np.False_"),
}
TEXT_TRANSFORMS = {
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", ", "),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "headings": lambda text: text.replace("next_state", "Next State").replace(",q", ",Q"),
    "short names": lambda text: text.replace(",".join(HEADER), "ep,s,a,r,s_,done,trunc,new_q"),
    "Gym's names": lambda text: text.replace(",state,", ",obs,").replace("next_", "new_"),
    "pandas index": lambda text: "".join(
        f"{index or ''},{line}" for index, line in enumerate(text.splitlines(True))
    ),
    "reversed, with another column": lambda text: "".join(
        ",".join([*line.split(",")[::-1], "x\n"]) for line in text.splitlines()
    ),
    "trailing commas": lambda text: re.sub(r"(\d)\n", r"\1,\n", text),
    "tuples without quotes": lambda text: re.sub(
        r"(?m)^(\d+),(\d),(\d,-?\d+),(\d)", r"\1,(0, \2),\3,(0, \4)", text
    ),
    "no final newline": str.rstrip,
}


@pytest.mark.parametrize("rows", [RIGHT_ROWS, WRONG_ROWS], ids=["right", "wrong"])
@pytest.mark.parametrize("name", [*COLUMN_FORMATTERS, *TEXT_TRANSFORMS])
def test_file_format_does_not_change_verdict(trace_path, rows, name):
    expected = summarize_audit(write_trace(trace_path, rows))
    assert expected["cause"] == (None if rows is RIGHT_ROWS else "cut-off-as-terminal")
    plain_content = trace_path.read_bytes()
    if name in COLUMN_FORMATTERS:
        write_trace(trace_path, map_columns(rows, **COLUMN_FORMATTERS[name]))
    else:
        trace_path.write_bytes(TEXT_TRANSFORMS[name](trace_path.read_text()).encode())
    assert trace_path.read_bytes() != plain_content
    assert summarize_audit(trace_path) == expected


def test_columns_may_be_aligned_with_spaces(audit_program, trace_path):
    expected = audit_program()
    rows = (line.split(",") for line in trace_path.read_text().splitlines())
    trace_path.write_text("".join("".join(f"{cell:>24}" for cell in row) + "\n" for row in rows))
    result = run_audit(trace_path, "--alpha=0.5", "--gamma=0.9")
    assert (result.ok, result.updates) == (True, expected.updates)


def test_line_number_counts_skipped_and_multiline_rows(trace_path):
    line_number = summarize_audit(write_trace(trace_path, WRONG_ROWS))["line"]
    header, first_row, *other_rows = trace_path.read_text().splitlines()
    lines = ["My run", "", f"{header},remark", "", ",,,,,,,,", "# warm"]
    lines += [f'{first_row},"two\nlines"', *other_rows]
    trace_path.write_text("\n".join(lines))
    assert summarize_audit(trace_path)["line"] == line_number + 6


@pytest.mark.parametrize("with_next_action", [False, True])
def test_last_line_may_be_incomplete_at_any_offset(trace_path, with_next_action):
    rows = map_columns(RIGHT_ROWS, action="move {}".format, next_action="move {}".format)
    text = write_trace(trace_path, rows, with_next_action=with_next_action).read_text()
    for end in range(text.rindex("\n", 0, -1), len(text)):
        trace_path.write_text(text[:end])
        result = run_audit(trace_path, *OPTIONS)
        assert (result.ok, result.actions) == (True, 3), text[end - 30 : end]


def test_wrong_last_line_without_newline_is_reported(trace_path):
    write_trace(trace_path, [*RIGHT_ROWS[:-1], replace(RIGHT_ROWS[-1], q=77.5)])
    trace_path.write_text(trace_path.read_text().rstrip())
    assert summarize_audit(trace_path)["line"] == 301


@pytest.mark.parametrize("placeholder", ["", "None", "-1", "nan"])
def test_next_action_may_be_placeholder_at_episode_end(trace_path, placeholder):
    rows = map_columns(RIGHT_ROWS, next_action=float)
    for row in rows:
        if row.terminated or row.truncated:
            row.next_action = placeholder
    write_trace(trace_path, rows, with_next_action=True, quoting=csv.QUOTE_ALL)
    result = run_audit(trace_path, *OPTIONS)
    assert (result.ok, result.actions) == (True, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there is no header"),
        (",".join(HEADER), "there are no updates"),
        (
            VALID_START.replace("terminated", "over"),
            "lacks terminated. Unrecognized columns: over",
        ),
        (VALID_START.replace(",q", ",q,Q"), "two columns are named q"),
        (
            VALID_START + "0,b,x,one,a,False,False,1\n",
            "line 3: reward is 'one', which is not a number",
        ),
        (VALID_START + "0,b,x,one,a,False,False,1", "line 3: reward is 'one'"),
        (VALID_START + "0,b,x,nan,a,False,False,1\n", "line 3: reward is 'nan'"),
        (VALID_START + "0,b,x,1,a,maybe,False,1\n", "line 3: terminated is 'maybe'"),
        (VALID_START + "0,b,x,1,,False,False,1\n", "line 3: next_state is empty"),
        (VALID_START + "0,b,x\n" + VALID_START, "line 3: it has 3 of the header's 8 cells"),
        (VALID_START + "0,b,x,1,a,False,False,0,5\n", "line 3: it has 9 cells"),
        (VALID_START + '0,b,x,"1,000",a,False,False,1\n', "the comma in 1,000"),
        (VALID_START.encode("utf-16-le").decode("latin-1"), "not UTF-8"),
        (
            VALID_START + "".join(f"0,a,{action},0,a,0,0,0\n" for action in range(1000)),
            "more than 1,000 actions",
        ),
    ],
    ids=lambda value: value[-25:],
)
def test_invalid_file_is_rejected_with_reason(trace_path, text, message):
    trace_path.write_bytes(text.encode("latin-1"))
    assert message in run_audit(trace_path, *OPTIONS).error


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf16_is_read_from_file_and_pipe(trace_path, codec):
    expected = summarize_audit(write_trace(trace_path, WRONG_ROWS))
    content = ("\ufeff" + trace_path.read_text()).encode(codec)
    trace_path.write_bytes(content)
    assert summarize_audit(trace_path) == expected

    pipe = trace_path.with_name("pipe")
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_bytes, args=(content,), daemon=True).start()
    assert summarize_audit(pipe) == expected


def test_invalid_utf16_is_rejected(trace_path):
    trace_path.write_bytes(VALID_START.encode("utf-16")[:-1] + b"\0\0\xd8")
    assert "invalid utf-16-le text" in run_audit(trace_path, *OPTIONS).error
