"""The command palette and the quit action."""

from lab_driver import LabDriver

from tdtui.lab import autosave


def test_command_palette_runs_commands_and_switches_algorithms_and_worlds():
    with LabDriver() as driver:
        for query, expected in [
            ("cliff", "Cliff walking"),
            ("dyna-q", " Dyna-Q · "),
            ("batch", "episode 100 ends"),
        ]:
            driver.press("ctrl+p")
            driver.type(query)
            driver.wait_for(expected)


def test_quit_asks_for_confirmation_when_autosave_fails(state_directory):
    state_directory.write_text("a file in place of the directory")
    autosave.get_fallback_directory().mkdir()
    autosave.get_fallback_directory().chmod(0o777)  # as if another user had created it
    with LabDriver() as driver:
        assert "could not save itself" in driver.press("n q")
        driver.press("b")
        assert driver.app.return_code is None
        driver.press("q q")
        assert driver.app.return_code == 0
