"""The `tdtui` command: runs a subcommand, and converts errors to messages and exit statuses."""

import atexit
import gc
import os
import re
import sys
import warnings
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module
from typing import NoReturn

from tdtui.cli import output
from tdtui.errors import InputError, describe_error
from tdtui.text import expand_symbols

# Each command is the module `tdtui.cli.<name>`, with `add_arguments(parser)` and `run(args)`.
COMMANDS = {
    "train": "one run without a screen: its policy, curve and summary",
    "solve": "the exact values and the best policy",
    "compare": "algorithms or settings side by side, over many seeds",
    "book": "the figures and examples of Sutton and Barto",
    "check": "what is wrong with a layout, or with your own rule",
    "list": "the built-in worlds",
    "new": "write a layout or a rule to start from",
    "audit": "find the first wrong update in your own implementation's log",
}
EXAMPLES = {
    "tdtui": "open the lab, where ? lists the keys",
    "tdtui cliff --algo sarsa": "open it on another world and rule",
    "tdtui train frozenlake": "train, and report the greedy policy",
    "tdtui compare cliff --alpha 0.1,0.5": "rank settings over many seeds",
}


class _CommandParser(ArgumentParser):
    """Raises `InputError` instead of exiting, and prints its help in ASCII if required."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def format_help(self) -> str:
        text = super().format_help()
        return expand_symbols(text) if output.is_ascii() else text


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    arguments = list(sys.argv[1:] if argv is None else argv)
    _configure_process()
    output.configure_streams(ascii_only="--ascii" in arguments)
    try:
        status = run_command([argument for argument in arguments if argument != "--ascii"])
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader closed the pipe, as `head` does. Keep Python's final flush from failing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (InputError, OSError) as error:
        output.print_message(f"tdtui: {describe_error(error)}")
        return 2
    return status


def run_command(arguments: list[str]) -> int:
    """Parse `arguments` and run their command, which by default is the lab. Errors propagate."""
    if arguments == ["--version"]:
        from importlib.metadata import version

        print(f"tdtui {version('tdtui-lab')}")
        return 0
    name, arguments = _split_command(arguments)
    parser = _create_parser(name)
    command = import_module(f"tdtui.cli.{name}")
    command.add_arguments(parser)
    parser.add_argument("--ascii", action="store_true", help="write nothing but ASCII")
    status: int = command.run(parser.parse_args(_join_negative_values(arguments)))
    return status


def _configure_process() -> None:
    # The matrices are small, so a BLAS thread pool only slows them down and loads the host.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("NUMBA_OPT", "1")  # compiles faster, and the loops run as fast
    # Libraries create many permanent objects. Scanning them for garbage, during imports and at
    # exit, would take a quarter of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.showwarning = lambda message, *_: output.print_message(str(message))


def _split_command(arguments: list[str]) -> tuple[str, list[str]]:
    """Return the name of the command's module, and the remaining arguments."""
    if arguments and arguments[0] not in COMMANDS and not os.path.lexists(arguments[0]):
        if arguments[0] == "help":
            arguments = [*arguments[1:], "--help"]
        elif matches := get_close_matches(arguments[0], COMMANDS, n=1, cutoff=0.75):
            raise InputError(
                f"there is no file or command {arguments[0]!r}. Did you mean '{matches[0]}'?"
            )
    if arguments and arguments[0] in COMMANDS:
        return arguments[0], arguments[1:]
    return "lab", arguments


def _create_parser(command_name: str) -> ArgumentParser:
    if command_name in COMMANDS:
        return _CommandParser(prog=f"tdtui {command_name}", description=COMMANDS[command_name])
    examples = "\n".join(f"  {command:<37} {purpose}" for command, purpose in EXAMPLES.items())
    commands = "\n".join(f"  tdtui {name:<8} {summary}" for name, summary in COMMANDS.items())
    return _CommandParser(
        prog="tdtui",
        usage="tdtui [LAYOUT] [options], or tdtui COMMAND ...",
        description=(
            "Step through temporal-difference learning on a grid.\n\n"
            f"examples:\n{examples}\n\n"
            f"commands, each with its own --help:\n{commands}\n\n"
            "Without a command, tdtui opens the lab, which takes the arguments below."
        ),
        formatter_class=RawDescriptionHelpFormatter,
    )


def _join_negative_values(arguments: list[str]) -> list[str]:
    """Rewrite `--q0 -1e3` as `--q0=-1e3`. Before Python 3.14, argparse reads -1e3 as an option."""
    joined: list[str] = []
    for argument in arguments:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and re.match(r"-(\.?\d|=)", argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined
