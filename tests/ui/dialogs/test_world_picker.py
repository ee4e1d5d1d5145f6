"""The dialog that opens another world."""

from lab_driver import LabDriver
from ui_helpers import write_open_layout


def test_picker_previews_and_opens_builtin_worlds_and_local_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_open_layout(tmp_path)
    with LabDriver() as driver:
        assert "Cliff walking  4×12" in driver.press("r o down down")
        assert "mine.toml" in driver.text
        assert " Mine " in driver.type("mine").splitlines()[0]
        assert "Pits · episode 100 ends" in driver.press("X")
        driver.press("o")
        assert "absent" in driver.type("absent.txt")
