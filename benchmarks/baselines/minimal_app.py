"""A minimal Textual app that imports NumPy and counts key presses."""

import numpy as np
from textual.app import App, ComposeResult
from textual.widgets import Static


class KeyCounterApp(App[None]):
    key_count = np.int64(0)

    def compose(self) -> ComposeResult:
        yield Static("0 keys")

    def on_key(self) -> None:
        self.key_count += 1
        self.query_one(Static).update(f"{self.key_count} keys", layout=False)


if __name__ == "__main__":
    KeyCounterApp().run()
