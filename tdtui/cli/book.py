"""`tdtui book`: reproduce the figures and examples of Sutton and Barto with other commands."""

import shlex
from argparse import REMAINDER, ArgumentParser, Namespace
from typing import NamedTuple

from tdtui.cli import output
from tdtui.errors import InputError


class BookEntry(NamedTuple):
    """A figure or an example of the book, and the `tdtui` arguments that reproduce it."""

    kind: str
    title: str
    conclusion: str
    command: str


_TENTHS = "0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,1"
# The keys are the numbers in the second edition.
BOOK = {
    "3.2": BookEntry(
        kind="Figure",
        title="The values of the random policy",
        conclusion=(
            "A is worth less than the 10 that it pays, and B more than its 5, for where they lead."
        ),
        command="solve teleports --policy random",
    ),
    "3.5": BookEntry(
        kind="Figure",
        title="The optimal values and policy",
        conclusion="The best policy comes round to A every five moves, so A is worth 24.4.",
        command="solve teleports",
    ),
    "4.1": BookEntry(
        kind="Figure",
        title="Iterative policy evaluation",
        conclusion=(
            "The greedy policy is optimal after three sweeps, long before the values settle."
        ),
        command="compare corners --algo policy-evaluation --sweeps 1,2,3,10,1000 --grids",
    ),
    "4.3": BookEntry(
        kind="Figure",
        title="The gambler's problem",
        conclusion="The values rise in steps at 25, 50 and 75, where one bold stake is best.",
        command="compare gambler --algo value-iteration --sweeps 1,2,3,1000 --grids",
    ),
    "6.2": BookEntry(
        kind="Example",
        title="TD against Monte Carlo on a random walk",
        conclusion="TD(0) gets nearer to the true values, and sooner, than Monte Carlo does.",
        command="compare random-walk --algo td,mc-prediction "
        "--alpha td:0.05,0.1,0.15,mc-prediction:0.01,0.02,0.03,0.04 "
        "--episodes 100 --by episode --seeds 500",
    ),
    "6.3": BookEntry(
        kind="Figure",
        title="Three rules on the cliff, by step size",
        conclusion=(
            "Early on a large α helps, but in the long run it harms SARSA, and not the others."
        ),
        command="compare cliff --algo sarsa,q-learning,expected-sarsa --alpha 0.1,0.3,0.5,0.7,0.9 "
        "--episodes 100,100000 --by alpha --seeds 32,100:1000",
    ),
    "6.5": BookEntry(
        kind="Example",
        title="SARSA in the windy gridworld",
        conclusion="The curve steepens: the goal is reached more and more quickly.",
        command="compare windy --algo sarsa --steps 8000 --measure episodes",
    ),
    "6.6": BookEntry(
        kind="Example",
        title="Cliff walking",
        conclusion=(
            "Q-learning learns the optimal path, and yet earns less than SARSA while it explores."
        ),
        command="compare cliff --algo sarsa,q-learning --seeds 5000",
    ),
    "6.7": BookEntry(
        kind="Example",
        title="Maximization bias",
        conclusion="Left is suboptimal. Q-learning prefers it at first, and Double Q does not.",
        command="compare maximization-bias --algo q-learning,double-q --measure suboptimal-rate "
        "--seeds 10000",
    ),
    "7.2": BookEntry(
        kind="Figure",
        title="n-step TD on the 19-state random walk",
        conclusion="An n between the extremes does best.",
        command="compare random-walk-19 --algo n-step-td --n 1,2,4,8,16,32,64,128,256,512 "
        f"--alpha 0.02,0.05,{_TENTHS} --episodes 10 --by alpha",
    ),
    "7.4": BookEntry(
        kind="Figure",
        title="What one episode teaches n-step SARSA",
        conclusion="From the same path, one step raises one value, and ten steps raise up to ten.",
        command="compare open-field --algo n-step-sarsa --n 1,10 --episodes 1 --seeds 1 --grids",
    ),
    "8.2": BookEntry(
        kind="Figure",
        title="Dyna-Q in a maze",
        conclusion="The more it plans, the fewer episodes it needs.",
        command="compare dyna-maze --algo dyna-q --planning-steps 0,5,50 --episodes 50 "
        "--by episode",
    ),
    "8.4": BookEntry(
        kind="Figure",
        title="The blocking maze",
        conclusion="The short way closes at step 1,000, and Dyna-Q+ finds the new one sooner.",
        command="compare blocking-maze --algo dyna-q-plus,dyna-q --steps 3000 "
        "--measure total-reward",
    ),
    "8.5": BookEntry(
        kind="Figure",
        title="The shortcut maze",
        conclusion="A shortcut opens at step 3,000, and only Dyna-Q+ finds it.",
        command="compare shortcut-maze --algo dyna-q-plus,dyna-q --steps 6000 "
        "--measure total-reward",
    ),
}


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `tdtui book` to `parser`."""
    parser.epilog = "For example: tdtui book 8.4 --figure maze.png"
    parser.add_argument("number", metavar="NUMBER", nargs="?", help="without it, they are listed")
    parser.add_argument(
        "options",
        metavar="OPTION",
        nargs=REMAINDER,
        help="for the command behind it, such as --figure FILE, --json or --seeds N",
    )


def run(args: Namespace) -> int:
    """List the entries, or run the command of `args.number`. Return the exit status."""
    from tdtui.cli.main import run_command

    if args.number is None:
        _print_entries()
        return 0
    if args.number not in BOOK:
        raise InputError(f"there is no result {args.number!r}. Choose from: {', '.join(BOOK)}.")
    arguments = [*BOOK[args.number].command.split(), *args.options]
    _print_heading(args.number, arguments, use_stderr=_has_data_on_stdout(args.options))
    return run_command(arguments)


def _has_data_on_stdout(options: list[str]) -> bool:
    # The value follows the equals sign in `--csv=-`, and is an argument of its own in `--csv -`.
    return any(option.rpartition("=")[2] in ("--json", "-") for option in options)


def _print_entries() -> None:
    from rich.text import Text

    console = output.create_console()
    for number, entry in BOOK.items():
        kind = f"  {entry.kind.lower():<8} "
        console.print(Text.assemble((number, "bold cyan"), (kind, "dim"), entry.title))
    output.print_message(
        "\nThese are of Sutton and Barto's second edition. Draw one: tdtui book 6.6"
    )


def _print_heading(number: str, arguments: list[str], *, use_stderr: bool) -> None:
    from rich.text import Text

    entry = BOOK[number]
    console = output.create_console(stderr=use_stderr)
    console.print(Text(f"{entry.kind} {number}: {entry.title}", "bold"))
    console.print(output.spell_out_symbols(entry.conclusion))
    console.print(Text(f"tdtui {shlex.join(arguments)}\n", "cyan"), soft_wrap=True)
