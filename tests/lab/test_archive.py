"""The container rejects foreign and corrupted files, and is written atomically."""

import errno
import os

import numpy as np
import pytest
from saved_labs import create_trained_lab, edit_saved_json, save_lab

import tdtui
from tdtui.lab import archive
from tdtui.lab.serialization import load_lab


@pytest.fixture
def saved_path(tmp_path):
    return save_lab(create_trained_lab(algo="dyna-q"), tmp_path / "lab.tdtui")


def test_truncated_or_corrupted_file_is_reported_as_damaged(saved_path):
    original = saved_path.read_bytes()
    corrupted = bytearray(original)
    corrupted[len(original) * 3 // 4] ^= 1
    for data in (original[:10], original[: len(original) // 2], original[:-5], corrupted):
        saved_path.write_bytes(data)
        with pytest.raises(tdtui.InputError, match="cut short or corrupted"):
            load_lab(saved_path)


def test_foreign_file_is_rejected(tmp_path):
    (tmp_path / "text.tdtui").write_text("S.G")
    np.savez(tmp_path / "other.npz", q=np.array([{}], object))
    for name in ("text.tdtui", "other.npz"):
        with pytest.raises(tdtui.InputError, match="is not a saved lab"):
            load_lab(tmp_path / name)


def test_newer_format_is_rejected(saved_path):
    edit_saved_json(saved_path, lambda content: content.update(version=archive.VERSION + 1))
    with pytest.raises(tdtui.InputError, match="newer tdtui"):
        load_lab(saved_path)


def test_oversized_file_is_rejected(saved_path):
    os.truncate(saved_path, archive.MAX_BYTES + 1)
    with pytest.raises(tdtui.InputError, match="too large"):
        load_lab(saved_path)


def test_full_disk_leaves_old_file_intact(saved_path, monkeypatch):
    def raise_disk_full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    original = saved_path.read_bytes()
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(tdtui.InputError, match="No space left"):
        save_lab(create_trained_lab(1), saved_path)
    assert saved_path.read_bytes() == original
    assert list(saved_path.parent.iterdir()) == [saved_path]
