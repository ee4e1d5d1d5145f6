"""Watching the files of the layout and of the user's rule for edits.

The files are polled, because that also detects a save by rename and works over NFS.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from tdtui.agent.settings import Settings
from tdtui.agent.user.rule import UserRule
from tdtui.agent.user.sources import list_dependency_paths
from tdtui.analysis.learners import check_determinism
from tdtui.errors import InputError, describe_error
from tdtui.lab.state import Lab
from tdtui.lab.worlds import get_source_key, is_source_current
from tdtui.mdp import MDP
from tdtui.signals import run_in_background
from tdtui.world.builder import build_layout_world
from tdtui.world.loader import create_file_source, read_layout_file
from tdtui.world.model import LayoutWorld, Source

POLL_SECONDS = 0.1
DEBOUNCE_SECONDS = 0.04  # a file that changes again within this time is still being written

Content = TypeVar("Content")


class FileStamp(NamedTuple):
    """A stamp is the metadata of a file that changes whenever it is saved."""

    inode: int
    size: int
    mtime_ns: int
    ctime_ns: int


class FileWatcher(ABC, Generic[Content]):
    """A watcher polls the file behind one part of `lab`, and loads its content after each save."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._target: Source | UserRule | None = None
        self._last_stamp: object = None
        self.error = ""  # why the saved file could not be used, until it is saved again
        self.is_outdated = False  # whether the file already differed when watching began
        self.restart()

    @abstractmethod
    def _get_target(self) -> Source | UserRule | None:
        """Return the object in the lab that was loaded from the file."""

    @abstractmethod
    def _read_stamp(self) -> object:
        """Return a value that changes whenever the file is saved, or None if there is no file."""

    @abstractmethod
    def _matches_file(self) -> bool:
        """Return whether the file still has the text of the target."""

    @abstractmethod
    def _create_loader(self) -> Callable[[], Content | None] | None:
        """Return a function for a thread that loads the file, or returns None if it is unchanged.

        Return None if the file must not be loaded.
        """

    def restart(self) -> None:
        """Watch the current target from now on.

        A loaded lab or a restored undo entry may be older than its file. That sets `is_outdated`.
        """
        self._last_stamp = self._read_stamp()
        self.mark_loaded()
        self.is_outdated = self._last_stamp is not None and not self._matches_file()

    def mark_loaded(self) -> None:
        """Record that the lab now uses the content that was read last."""
        self._target = self._get_target()
        self.error = ""
        self.is_outdated = False

    async def poll(
        self,
        can_reload: Callable[[], bool],
        on_edit: Callable[[Content], None],
        on_status_change: Callable[[], None],
    ) -> None:
        """Call `on_edit` with the content of each save, once `can_reload` returns True.

        `on_status_change` is called when `error` or `is_outdated` may have changed.
        """
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self._get_target() is not self._target:
                self.restart()
                on_status_change()
            stamp = self._read_stamp()
            if stamp == self._last_stamp or not can_reload():
                continue
            await asyncio.sleep(DEBOUNCE_SECONDS)
            if self._read_stamp() != stamp:
                continue
            load_content = self._create_loader()
            if load_content is None:
                continue

            content = None
            error_message = ""
            try:
                content = await asyncio.wrap_future(run_in_background(load_content))
            except (InputError, OSError) as error:
                error_message = describe_error(error)
            if not can_reload() or self._get_target() is not self._target:
                continue  # the lab changed while the file was loading
            self._last_stamp = stamp
            self.error = error_message
            self.is_outdated = False
            if content:
                on_edit(content)
            on_status_change()


class LayoutWatcher(FileWatcher[LayoutWorld]):
    """This watches the layout file of the current experiment."""

    def _get_target(self) -> Source:
        return self._lab.experiment.source

    def _read_stamp(self) -> FileStamp | None:
        path = self._get_target().path
        return _read_file_stamp(path) if path else None

    def _matches_file(self) -> bool:
        return is_source_current(self._get_target())

    def _create_loader(self) -> Callable[[], LayoutWorld | None] | None:
        source = self._get_target()
        return partial(_load_edited_world, source, source.path) if source.path else None


class RuleWatcher(FileWatcher[UserRule]):
    """This watches the file of the user's rule, and the paths at which it looks for helpers."""

    def __init__(self, lab: Lab) -> None:
        self._dependency_paths: list[Path] = []
        self._stamps_at_last_scan: dict[Path, FileStamp | None] = {}
        super().__init__(lab)

    def _get_target(self) -> UserRule | None:
        return self._lab.experiment.user_rule

    def _read_stamp(self) -> dict[Path, FileStamp | None] | None:
        """Follow the imports on disk, so that fixing a helper that never loaded is noticed too."""
        rule = self._get_target()
        if rule is None or rule.path is None:
            return None
        stamps = self._read_all_stamps(rule.path)
        if stamps != self._stamps_at_last_scan:
            self._stamps_at_last_scan = stamps  # from before the scan, so that no save is missed
            self._dependency_paths = list_dependency_paths(rule.path)
            stamps = self._read_all_stamps(rule.path)
        return stamps if stamps[rule.path] else None

    def _read_all_stamps(self, rule_path: Path) -> dict[Path, FileStamp | None]:
        return {path: _read_file_stamp(path) for path in [rule_path, *self._dependency_paths]}

    def _matches_file(self) -> bool:
        rule = self._get_target()
        return rule is None or rule.matches_file()

    def _create_loader(self) -> Callable[[], UserRule | None] | None:
        rule = self._get_target()
        if rule is None or not rule.is_allowed:
            return None
        mdp = self._lab.timeline.base_world.model
        settings = self._lab.experiment.get_run_settings(rule.name)
        return partial(_load_edited_rule, rule, mdp, settings)


def _read_file_stamp(path: Path) -> FileStamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return FileStamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _load_edited_world(old_source: Source, path: Path) -> LayoutWorld | None:
    source = create_file_source(path, read_layout_file(path), old_source.overrides)
    return (
        None if get_source_key(source) == get_source_key(old_source) else build_layout_world(source)
    )


def _load_edited_rule(old_rule: UserRule, mdp: MDP, settings: Settings) -> UserRule | None:
    rule = UserRule.from_file(old_rule.name, old_rule.path)
    check_determinism(mdp, settings.with_values({"algo": rule}))
    return None if rule.sources == old_rule.sources else rule
