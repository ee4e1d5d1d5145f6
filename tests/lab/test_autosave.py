"""Each lab autosaves to a private file of its own, and the number of files is bounded."""

from saved_labs import create_trained_lab

from tdtui.lab.autosave import MAX_FILES, Autosave, get_state_directory, list_autosaves
from tdtui.lab.serialization import load_lab


def test_each_modified_lab_saves_to_its_own_private_file():
    for lab in (create_trained_lab(5), create_trained_lab(7), create_trained_lab(0, "cliff")):
        Autosave(lab).save()
    assert sorted(load_lab(path).timeline.episodes for path in list_autosaves()) == [5, 7]
    assert get_state_directory().stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in list_autosaves()} == {0o600}


def test_resumed_lab_replaces_its_autosave_and_original_saves_again():
    original_autosave = Autosave(create_trained_lab(5))
    original_autosave.save()
    [path] = list_autosaves()
    lab = load_lab(path)
    resumed_autosave = Autosave(lab, path)
    resumed_autosave.save()
    assert list_autosaves() == [path]

    lab.timeline.step()
    resumed_autosave.save()
    [new_path] = list_autosaves()
    assert load_lab(new_path).timeline.steps == lab.timeline.steps
    original_autosave.save()
    assert len(list_autosaves()) == 2


def test_autosave_count_is_bounded_and_newest_is_kept():
    lab = create_trained_lab(1)
    for _ in range(MAX_FILES + 5):
        lab.timeline.step()
        Autosave(lab).save()
    assert len(list_autosaves()) == MAX_FILES
    assert load_lab(list_autosaves()[0]).timeline.steps == lab.timeline.steps
