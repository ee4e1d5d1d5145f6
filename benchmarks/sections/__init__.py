"""One module per section. Its docstring is the heading, and `run_benchmark` returns its table."""
