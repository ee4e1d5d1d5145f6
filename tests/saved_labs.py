"""Helpers that create, save and edit labs."""

import json
import zipfile
from pathlib import Path

import tdtui
from tdtui.lab import archive, navigation, serialization
from tdtui.lab.state import Lab

DATA_DIRECTORY = Path(__file__).parent / "data"


def run_to_completion(work):
    """Run all slices of the generator `work`."""
    for _ in work:
        pass


def create_trained_lab(episode_count=20, layout="pits", **settings):
    """Return a lab whose active run has learned for `episode_count` episodes."""
    lab = Lab.from_world(tdtui.load(layout), settings)
    run_to_completion(navigation.run_episodes(lab.timeline, episode_count))
    return lab


def save_lab(lab, path):
    """Save `lab` to `path`, and return `path`."""
    archive.write_archive(path, serialization.serialize_lab(lab))
    return path


def edit_saved_json(path, edit_content):
    """Call `edit_content` on the JSON of the saved lab at `path`, and store the result."""
    with zipfile.ZipFile(path) as old_archive:
        content = json.loads(old_archive.read("lab.json"))
        array_data = old_archive.read("arrays.bin")
    edit_content(content)
    with zipfile.ZipFile(path, "w") as new_archive:
        new_archive.writestr("lab.json", json.dumps(content))
        new_archive.writestr("arrays.bin", array_data)
