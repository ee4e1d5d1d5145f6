"""The container of a saved lab: an uncompressed zip file of JSON and raw arrays.

Reading one never runs code. This module owns the header (`format`, `version` and `folder`) and the
array references. `serialization` defines all other keys.
"""

import json
import reprlib
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdtui.errors import InputError
from tdtui.files import write_atomically

SUFFIX = ".tdtui"
FORMAT = "tdtui-lab"
VERSION = 5
MAX_BYTES = 2 << 30
MAX_JSON_BYTES = 256 << 20

_JSON_MEMBER = "lab.json"
_ARRAYS_MEMBER = "arrays.bin"
_ARRAY_KEY = "$array"  # its value is [dtype, byte offset, element count]
_DTYPES = ("<f8", "<f4", "<i8", "<u8", "<u4", "|u1", "|b1")
_ZIP_SIGNATURE = b"PK\x03\x04"
_ZIP_OVERHEAD_BYTES = 4096


class DamagedLabError(Exception):
    """This is raised for a file that is a saved lab, but whose content is invalid."""


def write_archive(path: Path, content: dict[str, Any], *, private: bool = False) -> None:
    """Write `content`, which is JSON data that may contain NumPy arrays, atomically to `path`.

    With `private`, only the file's owner can read it.
    """
    arrays: list[NDArray[Any]] = []
    array_bytes = 0

    def encode_array(array: NDArray[Any]) -> dict[str, Any]:
        nonlocal array_bytes
        little_endian = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        reference = {_ARRAY_KEY: [little_endian.dtype.str, array_bytes, array.size]}
        arrays.append(little_endian)
        array_bytes += array.nbytes
        return reference

    header = {"format": FORMAT, "version": VERSION, "folder": str(path.resolve().parent)}
    text = json.dumps(header | content, default=encode_array)
    if array_bytes + len(text) > MAX_BYTES - _ZIP_OVERHEAD_BYTES or len(text) > MAX_JSON_BYTES:
        raise InputError(f"this lab is larger than the {MAX_BYTES >> 30} GB that a file may hold")
    with write_atomically(path, private=private) as file, zipfile.ZipFile(file, "w") as zip_file:
        zip_file.writestr(_JSON_MEMBER, text)
        with zip_file.open(_ARRAYS_MEMBER, "w") as member:
            for array in arrays:
                member.write(array.data)


def read_archive(path: Path, *, load_arrays: bool = True) -> dict[str, Any]:
    """Return the header and the content of the saved lab at `path`, as one dictionary.

    Without `load_arrays`, arrays stay references. Raise InputError if the file is not a saved lab
    of a supported format, and DamagedLabError if it is corrupted.
    """
    try:
        if not path.is_file():
            raise InputError(f"there is no saved lab at {path}")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is too large for a saved lab: over {MAX_BYTES >> 30} GB")
        if not _has_zip_signature(path):
            raise InputError(f"{path} is not a saved lab")
        with zipfile.ZipFile(path) as zip_file:
            _check_members(zip_file, path)
            text = zip_file.read(_JSON_MEMBER)
            content: dict[str, Any] = json.loads(text)
            _check_header(content, path)
            if load_arrays:
                return _parse_with_arrays(text, zip_file.read(_ARRAYS_MEMBER))
            return content
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (zipfile.BadZipFile, EOFError, RuntimeError) as error:
        raise DamagedLabError("it is cut short or corrupted") from error


def is_saved_lab_path(path: Path) -> bool:
    """Return whether `path` should be opened as a saved lab rather than as a layout."""
    try:
        return path.suffix.lower() == SUFFIX or (path.is_file() and _has_zip_signature(path))
    except OSError:
        return False


def _has_zip_signature(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE


def _check_members(zip_file: zipfile.ZipFile, path: Path) -> None:
    # Refusing compression ensures that a small file cannot expand to a huge one.
    is_compressed = any(info.compress_type != zipfile.ZIP_STORED for info in zip_file.infolist())
    if is_compressed or _JSON_MEMBER not in zip_file.namelist():
        raise InputError(f"{path} is not a saved lab")
    if zip_file.getinfo(_JSON_MEMBER).file_size > MAX_JSON_BYTES:
        raise InputError(
            f"{path} is too large for a saved lab: its {_JSON_MEMBER} is over "
            f"{MAX_JSON_BYTES >> 20} MB"
        )


def _check_header(content: object, path: Path) -> None:
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is not a saved lab")
    version = content.get("version")
    if not isinstance(version, int | float):
        raise DamagedLabError(
            f"version must be an integer from 1 to {VERSION}, not {reprlib.repr(version)}"
        )
    if version > VERSION:
        raise InputError(
            f"{path} was saved by a newer tdtui, in format {version}; "
            f"this one reads up to format {VERSION}. Upgrade to open it."
        )


def _parse_with_arrays(text: bytes, array_data: bytes) -> dict[str, Any]:
    def decode_array(json_object: dict[str, Any]) -> Any:
        if _ARRAY_KEY not in json_object:
            return json_object
        dtype, offset, count = json_object[_ARRAY_KEY]
        if dtype not in _DTYPES:
            raise DamagedLabError(
                f"the type of an {_ARRAY_KEY} must be one of {', '.join(_DTYPES)}, "
                f"not {reprlib.repr(dtype)}"
            )
        if count < 0:
            raise DamagedLabError(f"the count of an {_ARRAY_KEY} must be 0 or more, not {count}")
        return np.frombuffer(array_data, dtype, count, offset)

    content: dict[str, Any] = json.loads(text, object_hook=decode_array)
    return content
