"""Output of the commands: results go to standard output, and messages to standard error."""

import codecs
import io
import json
import locale
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tdtui.files import is_standard_output, write_atomically
from tdtui.text import escape_control_characters, expand_symbols, to_ascii

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from rich.console import Console

    from tdtui.world.model import Environment

PROGRESS_DELAY_SECONDS = 0.4  # work that finishes sooner shows no progress bar


def _transliterate_unencodable(error: UnicodeError) -> tuple[str, int]:
    """Handle a codec error by substituting similar ASCII characters."""
    assert isinstance(error, UnicodeEncodeError)
    return to_ascii(error.object[error.start : error.end]), error.end


def _is_unicode(encoding: str) -> bool:
    return encoding.lower().startswith("utf")


def configure_streams(*, ascii_only: bool) -> None:
    """Make stdout and stderr replace unencodable characters. `ascii_only` forces ASCII."""
    codecs.register_error("transliterate", _transliterate_unencodable)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Under LC_ALL=C, Python opens the streams as UTF-8 although the locale is ASCII.
            exceeds_locale = stream.encoding == "utf-8" and not _is_unicode(locale.getencoding())
            encoding = "ascii" if ascii_only or exceeds_locale else stream.encoding
            stream.reconfigure(encoding=encoding, errors="transliterate")


def is_ascii() -> bool:
    """Return whether to draw with ASCII symbols, because standard output is not Unicode."""
    return not _is_unicode(sys.stdout.encoding or "utf-8")  # a StringIO has no encoding


def spell_out_symbols(text: str) -> str:
    """Return `text`, with symbols such as α replaced by their names if the output is ASCII."""
    return expand_symbols(text).replace("±", "+/-") if is_ascii() else text


def create_console(*, stderr: bool = False) -> "Console":
    """Create a Rich console that interprets no markup and no emoji codes."""
    from rich.console import Console

    class PlainConsole(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError  # Rich would exit with 1, the status of a failed check

    return PlainConsole(stderr=stderr, markup=False, emoji=False, highlight=False)


def create_report_console(output_paths: Iterable[Path | None]) -> "Console":
    """Create a console on standard output, or on standard error if an output file uses that."""
    return create_console(stderr=any(path and is_standard_output(path) for path in output_paths))


def print_message(message: str) -> None:
    """Write a message to standard error."""
    print(escape_control_characters(message), file=sys.stderr)


def print_json(result: dict[str, Any]) -> None:
    """Print strict JSON, in which a number that is not finite is null."""
    try:
        print(json.dumps(result, allow_nan=False))
    except ValueError:
        print(json.dumps(_replace_non_finite(result)))


def write_csv(path: Path, header: list[str], rows: Iterable[list[Any]]) -> None:
    """Write `header` and `rows` to `path` atomically, as UTF-8."""
    from tdtui.analysis.compare.export import format_csv

    with write_atomically(path) as file:
        file.write(format_csv(header, rows).encode(errors="backslashreplace"))


def serialize_table(world: "Environment", table: "NDArray[Any]") -> Any:
    """Convert `table[state, ...]` to nested lists, by row and column if `world` is a grid.

    Inactive states and non-finite numbers become None.
    """
    import numpy as np

    is_active = world.model.active
    entries = table[is_active].astype(object)
    if table.dtype.kind == "f":
        entries[~np.isfinite(table[is_active])] = None
    entry_by_state = np.full(world.model.states, None)
    entry_by_state[is_active] = np.fromiter(entries.tolist(), object, len(entries))
    return world.reshape_table(entry_by_state).tolist()


def serialize_policy(world: "Environment", action_mask: "NDArray[Any]") -> Any:
    """Convert `action_mask[state, action]` to lists of action names, like `serialize_table`."""
    import numpy as np

    # Few rows are distinct, so each list of names is built once and shared.
    packed_rows = np.packbits(action_mask, axis=1)
    row_keys = packed_rows.view(f"V{packed_rows.shape[1]}")
    _, unique_states, row_indices = np.unique(row_keys, return_index=True, return_inverse=True)
    names = (list(compress(world.model.action_names, row)) for row in action_mask[unique_states])
    unique_names = np.fromiter(names, object, len(unique_states))
    return serialize_table(world, unique_names[row_indices.ravel()])


def _replace_non_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback for the fraction done. It shows a bar if work on a terminal takes long."""
    show_time = time.monotonic() + PROGRESS_DELAY_SECONDS
    bar = None
    with ExitStack() as stack:

        def update_bar(fraction: float) -> None:
            nonlocal bar
            if bar is None and sys.stderr.isatty() and time.monotonic() > show_time:
                from rich.progress import Progress

                console = create_console(stderr=True)
                bar = Progress(console=console, transient=True, redirect_stdout=False)
                stack.enter_context(bar).add_task(label, total=1)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=fraction)

        yield update_bar
