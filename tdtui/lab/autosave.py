"""Saving the lab automatically, periodically and on exit. Each lab has a file of its own."""

import asyncio
import math
import os
import shlex
import stat
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from tdtui.errors import InputError
from tdtui.lab import archive
from tdtui.lab.serialization import read_lab_summary, serialize_lab
from tdtui.lab.state import Lab
from tdtui.lab.worlds import get_source_key

SAVE_INTERVAL_SECONDS = 30
MAX_FILES = 20  # this many of the newest autosaves are kept, and as many of the longest
MAX_TOTAL_BYTES = 1 << 30
ALWAYS_RETAINED_COUNT = 2  # this many of the newest are kept, whatever their size
STALE_TEMPORARY_FILE_SECONDS = 3600


def get_state_directory() -> Path:
    """Return the user's directory for autosaves."""
    from platformdirs import user_state_path

    return user_state_path("tdtui")


def get_fallback_directory() -> Path:
    """Return the directory to use if the state directory is full or read-only.

    Raise OSError if there is no usable temporary directory.
    """
    # `gettempdir` skips a TMPDIR that is full, but the autosaves in it must still be found.
    parent = os.environ.get("TMPDIR") or tempfile.gettempdir()
    return Path(parent, f"tdtui-{os.getuid()}")


def list_autosaves() -> list[Path]:
    """Return the paths of all autosaves, newest first."""
    modified_times = {}
    for get_directory in (get_state_directory, get_fallback_directory):
        with suppress(OSError):
            directory = get_directory()
            if not _is_trusted_directory(directory):
                continue
            for path in directory.glob(f"autosave-*{archive.SUFFIX}"):
                with suppress(OSError):  # another lab may have just deleted it
                    modified_times[path] = path.stat().st_mtime_ns
    return sorted(modified_times, key=lambda path: (modified_times[path], path), reverse=True)


def _is_trusted_directory(directory: Path) -> bool:
    """Any user could have created the fallback directory, so it must be private to this one."""
    status = directory.lstat()
    mode = status.st_mode & ~stat.S_ISGID
    is_private = status.st_uid == os.getuid() and mode == stat.S_IFDIR | 0o700
    return is_private or directory == get_state_directory()


class _PendingSave(NamedTuple):
    """The serialized `content` of a lab, and the lab's `fingerprint` at that time."""

    fingerprint: object
    content: dict[str, Any]


class Autosave:
    """This saves `lab` whenever it has changed.

    `resumed_path` is the autosave that the lab was loaded from. The first save replaces it.
    """

    def __init__(self, lab: Lab, resumed_path: Path | None = None) -> None:
        self.path = resumed_path  # where the lab was last saved
        self._lab = lab
        timestamp = time.strftime("%Y%m%d-%H%M%S")
        self._file_name = f"autosave-{timestamp}-{os.urandom(4).hex()}{archive.SUFFIX}"
        self._resumed_path = resumed_path
        self._resumed_mtime_ns = resumed_path.stat().st_mtime_ns if resumed_path else None
        self._saved_fingerprint = _compute_fingerprint(lab)
        self._was_pristine = lab.is_pristine
        self._lock = threading.RLock()  # periodic saves are written by another thread

    def save(self) -> None:
        """Save now, if there is anything new. Raise InputError if no directory is writable."""
        with self._lock:
            if pending_save := self._prepare_save():
                self._write_save(pending_save)

    async def save_periodically(self, on_warning: Callable[[str], None]) -> None:
        """Save at intervals until cancelled. Call `on_warning` once for each series of failures."""
        has_warned = False
        while True:
            await asyncio.sleep(SAVE_INTERVAL_SECONDS)
            try:
                if pending_save := self._prepare_save():
                    await asyncio.to_thread(self._write_save, pending_save)
                has_warned = False
            except InputError as error:
                if not has_warned:
                    on_warning(f"Not saved: {error}. w saves elsewhere.")
                has_warned = True

    def close(self) -> None:
        """Save, and make this the newest autosave even if nothing in it has changed."""
        self.save()
        if self.path:
            with suppress(OSError):
                os.utime(self.path)

    def get_exit_messages(self) -> list[str]:
        """Return the lines that tell the user how to find the saved work again."""
        if self.path is None:
            return []
        messages = []
        state_directory = get_state_directory()
        if self.path.parent != state_directory:
            messages.append(
                f"tdtui: cannot write {state_directory}, so the lab is saved in "
                f"{self.path.parent}, which may not outlast a restart. "
                "tdtui --resume finds it there."
            )
        if self._lab.unsaved_edits:
            quoted_path = shlex.quote(str(self.path))
            messages.append(f"The unsaved painting comes back with: tdtui {quoted_path}")
        return messages

    def _prepare_save(self) -> _PendingSave | None:
        """Serialize the lab, unless it is unchanged and either on disk or not worth saving."""
        fingerprint = _compute_fingerprint(self._lab)
        # Unlike Path.exists, this does not raise if the directory is unreadable.
        is_safe = os.path.exists(self.path) if self.path else self._was_pristine  # noqa: PTH110
        if is_safe and fingerprint == self._saved_fingerprint:
            return None
        return _PendingSave(fingerprint, serialize_lab(self._lab))

    def _write_save(self, pending_save: _PendingSave) -> None:
        """Write `pending_save`. This does not read the lab, so it can run in another thread."""
        with self._lock:
            try:
                path = self._write_into(get_state_directory(), pending_save.content)
            except InputError as error:
                try:
                    path = self._write_into(get_fallback_directory(), pending_save.content)
                except (InputError, OSError):
                    raise error from None
            self._saved_fingerprint = pending_save.fingerprint
            self.path = path
            with suppress(OSError):
                self._delete_resumed_file()
                _delete_old_files(path)

    def _write_into(self, directory: Path, content: dict[str, Any]) -> Path:
        try:
            directory.mkdir(0o700, parents=True, exist_ok=True)
            if not _is_trusted_directory(directory):
                raise InputError(f"{directory} must be a directory of this user with mode 700")
        except OSError as error:
            raise InputError(f"cannot write {directory}: {error.strerror}") from error
        path = directory / self._file_name
        archive.write_archive(path, content, private=True)
        return path

    def _delete_resumed_file(self) -> None:
        """Delete the autosave that this lab continues, unless another lab still writes to it."""
        path = self._resumed_path
        self._resumed_path = None
        if path and path.exists() and path.stat().st_mtime_ns == self._resumed_mtime_ns:
            path.unlink()


def _compute_fingerprint(lab: Lab) -> object:
    """Return a cheap value that is equal whenever the saved lab would be."""
    experiment = lab.experiment
    runs = [
        (timeline.initial_settings, timeline.steps, tuple(timeline.script))
        for timeline in experiment.timelines.values()
    ]
    return (
        get_source_key(experiment.source),
        experiment.algo,
        dict(experiment.overrides),
        lab.other_algo,
        experiment.user_rule,
        runs,
        [id(entry) for entry in lab.undo_stack],
        replace(lab.preferences),
        list(lab.unsaved_edits),
    )


def _delete_old_files(current_path: Path) -> None:
    """Delete the autosaves beyond the limits, and the temporary files of labs that were killed."""
    paths = list_autosaves()
    retained_paths = _select_autosaves_to_keep(paths)
    for path in paths:
        if path not in retained_paths and path != current_path:
            path.unlink()
    for temporary_path in current_path.parent.glob(".autosave-*.tmp"):
        if temporary_path.stat().st_mtime < time.time() - STALE_TEMPORARY_FILE_SECONDS:
            temporary_path.unlink()


def _select_autosaves_to_keep(newest_first: list[Path]) -> set[Path]:
    """Select the newest autosaves, the longest ones, and all that hold an unsaved painting."""
    if len(newest_first) <= MAX_FILES:
        total_bytes = sum(path.stat().st_size for path in newest_first)
        if total_bytes <= MAX_TOTAL_BYTES:
            return set(newest_first)

    retained_paths = set(newest_first[:ALWAYS_RETAINED_COUNT])
    lengths: dict[Path, float] = {}
    for path in newest_first:
        summary = read_lab_summary(path)
        if summary.has_unsaved_painting:  # there may be no other copy of it
            retained_paths.add(path)
            lengths[path] = math.inf
        else:
            lengths[path] = summary.step_count
    longest_first = sorted(newest_first, key=lambda path: lengths[path], reverse=True)

    # The newest and the longest take turns at the available space.
    alternating_paths = chain(*zip(newest_first[:MAX_FILES], longest_first, strict=False))
    available_bytes = MAX_TOTAL_BYTES
    for path in dict.fromkeys(alternating_paths):
        size = path.stat().st_size
        if size <= available_bytes:
            retained_paths.add(path)
            available_bytes -= size
    return retained_paths
