"""Run the benchmark sections, each in its own process so that none warms up another."""

import argparse
import pkgutil
import subprocess
import sys
from importlib import import_module

from rich.console import Console

from benchmarks import sections

SECTION_NAMES = [module.name for module in pkgutil.iter_modules(sections.__path__)]


def run_section(name: str) -> None:
    """Run one section in this process, and print its heading and table."""
    section = import_module(f"{sections.__name__}.{name}")
    console = Console(highlight=False, markup=False)
    console.print(f"{name}: {section.__doc__}".strip(), style="bold")
    console.print(section.run_benchmark())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="SECTION", help=", ".join(SECTION_NAMES))
    names = parser.parse_args().names or SECTION_NAMES
    for name in names:
        if name not in SECTION_NAMES:
            parser.error(f"SECTION must be one of {', '.join(SECTION_NAMES)}, not {name!r}")
    if len(names) == 1:
        run_section(names[0])
        return 0
    statuses = [subprocess.call([sys.executable, "-m", "benchmarks", name]) for name in names]
    return int(any(statuses))


if __name__ == "__main__":
    sys.exit(main())
