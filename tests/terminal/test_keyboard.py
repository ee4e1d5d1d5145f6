"""Escape, Alt keys and split escape sequences, on a pseudo-terminal."""

import string

import pytest
from lab_terminal import load_autosaved_timeline, open_lab_terminal, press_and_wait, quit_lab

# Each is followed by a pause, since Alt+[ and Alt+O are also the prefixes of sequences.
ALT_PREFIX_KEYS = ["\x1b[", "\x1bO"]
ALT_KEYS = [
    f"\x1b{key}"
    for key in [*string.ascii_letters, *string.digits, *"]?|:. é\r\t", "\x1b[D"]
    if key != "O"
]


def send_chunks(terminal, chunks, pause_seconds):
    for chunk in chunks:
        terminal.send(chunk)
        terminal.pause_typing(pause_seconds)


@pytest.mark.parametrize("pause_seconds", [0.05, 0.3])
def test_keys_typed_after_escape_are_all_handled(pause_seconds):
    with open_lab_terminal() as terminal:
        step_count = 0
        for key in "[O]":
            for chunks in (["\x1b", key, " "], ["\x1b", f"{key} "], [f"\x1b{key}", " "]):
                send_chunks(terminal, chunks, pause_seconds)
                step_count += 1
                terminal.wait_for(f"Update {step_count} ", timeout=5)
        send_chunks(terminal, ["\x1b", "["], pause_seconds)
        quit_lab(terminal)


@pytest.mark.parametrize("pause_seconds", [0.05, 0.3])
def test_escape_then_bracket_closes_dialog_and_changes_layer(pause_seconds):
    with open_lab_terminal("key-and-door") as terminal:
        for key, expected in ("[", "shows layer 2 of"), ("]", "shows layer 1 of"):
            press_and_wait(terminal, "s", "Settings")
            send_chunks(terminal, ["\x1b", key], pause_seconds)
            terminal.wait_for(expected, timeout=5)
            assert "Settings" not in terminal.text


def test_alt_keys_run_no_command_and_close_no_dialog():
    dialogs = [("", "q quit"), ("s", "Settings"), ("u", "Run until"), (":", "Search for commands")]
    with open_lab_terminal() as terminal:
        press_and_wait(terminal, "space space", "Update 2 ")
        for step_count, (keys, title) in enumerate(dialogs, start=3):
            press_and_wait(terminal, keys, title)
            terminal.send("".join(ALT_KEYS))
            send_chunks(terminal, ALT_PREFIX_KEYS, 0.15)
            terminal.read_until_quiet(0.3)
            assert title in terminal.text
            press_and_wait(terminal, "escape space", f"Update {step_count} ")
        quit_lab(terminal)
    assert load_autosaved_timeline().steps == 2 + len(dialogs)


def test_alt_keys_edit_words_in_text_field():
    with open_lab_terminal() as terminal:
        press_and_wait(terminal, "o", "Open a world")
        terminal.send("one two\x1bbX\x1bfY\x1bx\x1b1 three\x1b\x7fend")
        terminal.wait_for("one XtwoY end", timeout=5)


def test_split_arrow_sequence_is_one_key():
    split_up_arrows = [
        (["\x1b", "[", "A"], 0.03),
        (["\x1b", "[A"], 0.3),
        (["\x1b", "OA"], 0.3),
        (["\x1b[", "A"], 0.3),
        (["\x1bO", "A"], 0.3),
        (["\x1b", "[1;", "1A"], 0.3),
    ]
    with open_lab_terminal() as terminal:
        for chunks, pause_seconds in split_up_arrows:
            send_chunks(terminal, chunks, pause_seconds)
            terminal.wait_for("Cell (3,0)", timeout=5)
            assert "Algorithm" not in terminal.text, chunks
            terminal.press("escape")
            terminal.wait_until(lambda: "Cell (" not in terminal.text, timeout=5)
