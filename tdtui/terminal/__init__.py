"""Run a Textual app on a POSIX terminal, including slow links and limited terminals.

Input goes from `tty` through `keyboard` to the app. Frames go from `textual_hooks` through
`screen_diff` and `flow_control` to `tty`. `driver` connects them, and `shutdown` handles exits.
"""
