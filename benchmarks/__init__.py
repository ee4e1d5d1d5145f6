"""Benchmarks of tdtui against baselines. Run `python -m benchmarks [SECTION...]`."""
