"""Decoding text files, and writing files so that a failure leaves the old content intact."""

import io
import os
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import webencodings  # type: ignore[import-untyped]

from tdtui.errors import InputError
from tdtui.signals import install_termination_handler

STANDARD_OUTPUT = Path("-")
_CHUNK_SIZE = 65_536  # bytes

_temporary_paths: set[Path] = set()  # of the writes in progress


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decode `data` as UTF-8, or as UTF-16 if it starts with that byte order mark.

    The mark is removed and line endings are kept. `errors` is a codec error handler.
    """
    chunks, _ = _decode_chunks([data], errors)
    return "".join(chunks)


def encode_text(text: str, original: bytes = b"") -> bytes:
    """Encode `text` with the encoding and byte order mark of `original`, by default as UTF-8."""
    chunks, codec = _decode_chunks([original], "strict")
    byte_order_mark = original.removesuffix("".join(chunks).encode(codec))
    return byte_order_mark + text.encode(codec)


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """Open the file or pipe at `path` as a text stream, decoded as by `decode_text`.

    The stream uses constant memory and universal newlines, and is not seekable. Its `fileno()`
    is that of the underlying file. `errors` is a codec error handler.
    """
    with path.open("rb", buffering=0) as file:
        chunks, _ = _decode_chunks(iter(partial(file.read, _CHUNK_SIZE), b""), errors)
        buffer = io.BufferedReader(_Utf8Reader(chunks, file.fileno()))
        with io.TextIOWrapper(buffer, encoding="utf-8", errors="surrogatepass") as stream:
            yield stream


def _decode_chunks(chunks: Iterable[bytes], errors: str) -> tuple[Iterator[str], str]:
    """Return the lazily decoded `chunks` and the name of their codec."""
    decoded_chunks, encoding = webencodings.iter_decode(chunks, "utf-8", errors)
    return decoded_chunks, encoding.codec_info.name


class _Utf8Reader(io.RawIOBase):
    """Adapts decoded chunks to the binary stream that `io.TextIOWrapper` splits into lines."""

    def __init__(self, chunks: Iterator[str], descriptor: int) -> None:
        self._chunks = chunks
        self._descriptor = descriptor
        self._pending = io.BytesIO()

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def readinto(self, buffer: Any) -> int:
        while not (byte_count := self._pending.readinto(buffer)):
            chunk = next(self._chunks, None)
            if chunk is None:
                break
            self._pending = io.BytesIO(chunk.encode("utf-8", "surrogatepass"))
        return byte_count


def is_standard_output(path: Path) -> bool:
    """Return whether `path` is `-`, or is the file behind standard output, such as /dev/stdout."""
    with suppress(OSError):
        return path == STANDARD_OUTPUT or os.path.samestat(path.stat(), os.fstat(1))
    return False


def is_write_protected(path: Path) -> bool:
    """Return whether `path` exists and is read-only, also for root, who may write any file."""
    if not path.exists():
        return False
    has_write_bit = bool(path.stat().st_mode & 0o222)
    return not (has_write_bit and os.access(path, os.W_OK))


def check_outputs(outputs: Mapping[str, Path | None], inputs: Mapping[str, Path | None]) -> None:
    """Raise InputError if an output cannot be written, or would overwrite another file in use.

    Call this before the work begins. The keys of `outputs` and `inputs` name the files in the
    message, as in "--csv" or "the layout".
    """
    descriptions = {path.resolve(): name for name, path in inputs.items() if path}
    for name, path in outputs.items():
        if path is None or path == Path(os.devnull):
            continue
        with _convert_write_errors(path):
            destination = _check_writable(path)
        if destination in descriptions:
            raise InputError(
                f"{name} would overwrite {descriptions[destination]}: give it a file of its own"
            )
        descriptions[destination] = f"the output of {name}"


def _check_writable(path: Path) -> Path:
    """Raise if no file can be created beside `path`. Return the canonical form of `path`."""
    if is_standard_output(path):
        return STANDARD_OUTPUT
    if not _is_stream(path):
        with _open_temporary_file(path, 0o600):
            pass
    return path.resolve()


@contextmanager
def write_atomically(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` only if the block succeeds.

    Standard output, pipes and devices are written directly. With `private`, only the owner can read
    a new file. System errors are raised as InputError.
    """
    with _convert_write_errors(path):
        if is_standard_output(path):
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        elif _is_stream(path):
            with path.open("ab") as file:
                yield file
        else:
            with _open_temporary_file(path, 0o600 if private else 0o666) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
                file.close()
                if path.exists():
                    shutil.copymode(path, file.name)
                Path(file.name).replace(path.resolve())


def write_new_file(path: Path, content: bytes) -> None:
    """Create `path` with `content`. Raise InputError if it exists or cannot be written."""
    try:
        with path.open("xb") as file:
            file.write(content)
    except FileExistsError:
        raise InputError(f"{path} already exists, and is left as it is") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def remove_temporary_files() -> None:
    """Remove the temporary files of the writes in progress, before the process ends abruptly."""
    for path in list(_temporary_paths):
        with suppress(OSError):
            path.unlink()


def _is_stream(path: Path) -> bool:
    """Return whether `path` is a pipe, a device or an open descriptor, which is never replaced."""
    if any(map(path.match, ("/dev/stderr", "/dev/fd/*", "/proc/*/fd/*"))):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def _convert_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def _open_temporary_file(path: Path, mode: int) -> Iterator[BinaryIO]:
    """Create a hidden file beside `path`, which is removed when the block or the process ends."""
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a directory")
    if is_write_protected(path):
        raise InputError(f"cannot write {path}: it is write-protected")

    def open_with_mode(name: str, flags: int) -> int:
        return os.open(name, flags, mode)

    temporary_path = path.resolve().with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.tmp")
    with install_termination_handler(_remove_files_and_terminate), ExitStack() as cleanup:
        _temporary_paths.add(temporary_path)
        cleanup.callback(_temporary_paths.discard, temporary_path)
        cleanup.callback(temporary_path.unlink, missing_ok=True)
        with open(temporary_path, "xb", opener=open_with_mode) as file:
            yield file


def _remove_files_and_terminate(number: int, _frame: object) -> None:
    remove_temporary_files()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
