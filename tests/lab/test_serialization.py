"""A saved lab continues exactly, and an invalid value in it gives an error that names its key."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from saved_labs import (
    DATA_DIRECTORY,
    create_trained_lab,
    edit_saved_json,
    run_to_completion,
    save_lab,
)

import tdtui
from tdtui.lab import navigation
from tdtui.lab.archive import write_archive
from tdtui.lab.serialization import load_lab, serialize_lab


@pytest.fixture
def saved_path(tmp_path):
    lab = create_trained_lab(algo="dyna-q")
    lab.change_settings({"alpha": 0.5})
    lab.timeline.force_action(0)
    return save_lab(lab, tmp_path / "lab.tdtui")


def test_loaded_lab_continues_without_its_layout_file(tmp_path):
    layout_path = tmp_path / "mine.txt"
    layout_path.write_text("S..\n.P.\n..G\n")
    lab = create_trained_lab(layout=layout_path)
    path = save_lab(lab, tmp_path / "a.tdtui")
    layout_path.unlink()
    loaded_lab = load_lab(path)
    for _ in range(50):
        assert loaded_lab.timeline.step() == lab.timeline.step()


def test_save_during_replay_stores_step_from_before_replay(tmp_path):
    lab = create_trained_lab(200)
    initial_step = lab.timeline.steps
    seek_work = lab.timeline.seek(initial_step - 700)
    next(seek_work)
    path = save_lab(lab, tmp_path / "a.tdtui")
    seek_work.close()
    assert lab.timeline.steps == initial_step
    assert load_lab(path).timeline.step() == lab.timeline.step()


def iterate_json_locations(container):
    """Yield (container, key) for every nested value, except inside `samples`."""
    items = container.items() if isinstance(container, dict) else enumerate(container)
    for key, value in items:
        yield container, key
        if isinstance(value, dict | list) and key != "samples":
            yield from iterate_json_locations(value)


def test_random_invalid_value_gives_input_error_or_working_lab(saved_path):
    rng = random.Random(0)

    def corrupt_one_value(content):
        container, key = rng.choice(list(iterate_json_locations(content)))
        container[key] = rng.choice([None, -1, 99, 10**30, 0.5, "x", [], {}, True])

    original = saved_path.read_bytes()
    rejected_count = 0
    for _ in range(300):
        saved_path.write_bytes(original)
        edit_saved_json(saved_path, corrupt_one_value)
        try:
            timeline = load_lab(saved_path).timeline
        except tdtui.InputError:
            rejected_count += 1
        else:
            timeline.step()
            run_to_completion(navigation.rewind_step(timeline))
    assert rejected_count > 200


@pytest.mark.parametrize(
    ("edit_run", "expected_message"),
    [
        (
            lambda run: run["script"][1].update(action=7),
            "script[1].action must be an integer from -1 to 3, not 7",
        ),
        (lambda run: run.update(source=1), "source must be an integer from 0 to 0, not 1"),
        (lambda run: run.update(anchors="x"), "anchors must be a list, not 'x'"),
        (lambda run: run.pop("steps"), "steps is missing"),
    ],
)
def test_load_error_names_key_value_and_range(saved_path, edit_run, expected_message):
    edit_saved_json(saved_path, lambda content: edit_run(content["experiment"]["runs"][0]))
    with pytest.raises(tdtui.InputError) as error:
        load_lab(saved_path)
    assert str(error.value).endswith(f"is damaged: experiment.runs[0].{expected_message}")


@pytest.mark.parametrize(
    "helpers",
    [
        {"../helpers.py": ""},
        {"helpers.py": 1},
        {"helpers.py": "#" * 200_001},
        {f"module_{index}.py": "" for index in range(101)},
        ["helpers.py"],
    ],
)
def test_load_rejects_malformed_or_oversized_helpers(helpers, tmp_path):
    path = Path(shutil.copy(DATA_DIRECTORY / "format-4.tdtui", tmp_path))
    edit_saved_json(path, lambda content: content["experiment"]["rule"].update(helpers=helpers))
    with pytest.raises(tdtui.InputError, match="is damaged"):
        load_lab(path)


@pytest.mark.parametrize(
    ("table_name", "value"),
    [("tried.state", 25), ("tried.action", 4), ("tried.length", 101), ("visits", -1)],
)
def test_load_rejects_table_entry_out_of_range(table_name, value, tmp_path):
    content = serialize_lab(create_trained_lab(algo="dyna-q"))
    table = content["experiment"]["runs"][0]["checkpoints"][-1]["arrays"][table_name]
    table["values"] = table["values"].astype(np.int64 if value < 0 else np.uint32)
    table["values"][0] = value
    write_archive(tmp_path / "lab.tdtui", content)
    expected_message = f"{table_name} must hold .* for 25 states and 4 actions, not .*{value}"
    with pytest.raises(tdtui.InputError, match=expected_message):
        load_lab(tmp_path / "lab.tdtui")
