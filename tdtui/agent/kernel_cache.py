"""Checksums and a size limit for the kernels in Numba's on-disk cache.

Numba has neither: it executes a damaged file, and it never deletes one.
"""

import hashlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

MAX_CACHE_BYTES = 64_000_000

# Numba names a cache file `<module>.<function>-<line>.<Python version>...`.
_FILE_PREFIX = "jit."
_NUMBA_SUFFIXES = (".nbi", ".nbc")
_CHECKSUM_SUFFIX = ".sha256"


class CacheEntry:
    """The files of one kernel: Numba's index and machine code, and a checksum of both."""

    def __init__(self, directory: Path, kernel_name: str) -> None:
        self.directory = directory
        self._file_pattern = f"{_FILE_PREFIX}{kernel_name}-*"
        self._checksum_path = directory / f"{_FILE_PREFIX}{kernel_name}-files{_CHECKSUM_SUFFIX}"

    def is_valid(self) -> bool:
        """Return whether the kernel is cached, and its files match their checksum."""
        try:
            return self._checksum_path.read_bytes() == self._compute_checksum()
        except OSError:
            return False

    def write_checksum(self) -> None:
        """Record the checksum of the files that Numba has just written."""
        self._checksum_path.write_bytes(self._compute_checksum())

    def mark_used(self) -> None:
        """Make this the most recently used entry, which `prune_cache` deletes last."""
        with suppress(OSError):
            self._checksum_path.touch()

    def delete(self) -> None:
        """Delete the kernel's files. Raises `OSError` if one cannot be deleted."""
        for path in [self._checksum_path, *self._list_numba_files()]:
            path.unlink(missing_ok=True)

    def _list_numba_files(self) -> list[Path]:
        paths = self.directory.glob(self._file_pattern)
        return sorted(path for path in paths if path.suffix in _NUMBA_SUFFIXES)

    def _compute_checksum(self) -> bytes:
        checksum = hashlib.sha256()
        for path in self._list_numba_files():
            checksum.update(path.read_bytes())
        return checksum.hexdigest().encode()


def prune_cache(directory: Path) -> None:
    """Delete the least recently used kernels in `directory` until they fit `MAX_CACHE_BYTES`."""
    sizes: dict[str, int] = defaultdict(int)
    last_used: dict[str, float] = defaultdict(float)
    for path in directory.glob(f"{_FILE_PREFIX}*-*"):
        if path.suffix not in (*_NUMBA_SUFFIXES, _CHECKSUM_SUFFIX):
            continue
        kernel_name = path.name.removeprefix(_FILE_PREFIX).partition("-")[0]
        with suppress(FileNotFoundError):  # another process is pruning too
            status = path.stat()
            sizes[kernel_name] += status.st_size
            last_used[kernel_name] = max(last_used[kernel_name], status.st_mtime)

    total_size = sum(sizes.values())
    for kernel_name in sorted(last_used, key=last_used.__getitem__):
        if total_size <= MAX_CACHE_BYTES:
            break
        with suppress(OSError):
            CacheEntry(directory, kernel_name).delete()
            total_size -= sizes[kernel_name]
