"""Pure functions that render grids, curves and equations as Rich segments, for the UI and CLI."""
