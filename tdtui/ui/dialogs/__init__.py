"""Modal dialogs. Each receives the data that it shows, and is dismissed with its result."""
