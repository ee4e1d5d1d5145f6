"""The verdict on a user's rule, from comparing it with a built-in rule."""

import dis
import inspect
from dataclasses import dataclass, replace

from tdtui.agent.digests import walk_code
from tdtui.agent.rules import RULES
from tdtui.agent.user.rule import RuleError, UserRule
from tdtui.aliases import PARAMETER_ALIASES, resolve_alias
from tdtui.analysis.audit import causes
from tdtui.analysis.audit.causes import AUDITABLE_RULES, Cause
from tdtui.analysis.audit.choose_check import check_choose
from tdtui.analysis.audit.episode_check import check_episodes, generate_replay
from tdtui.analysis.audit.rule_findings import Difference, Findings
from tdtui.analysis.audit.step_check import check_steps, compute_expected_tables
from tdtui.text import pluralize

# The rules that learn from sampled steps, and draw no random numbers of their own.
CHECKABLE_RULES = tuple(
    name
    for name, rule in RULES.items()
    if rule.is_sample_based and "rng" not in rule.parameter_names
)
ERROR_CAUSE_NAME = "error"
ASSUMES_ZERO_TERMINAL = Cause(
    "assumes-zero-terminal",
    "right only while the values of terminal states are 0",
    "It has no terminal branch, so it gives the right table if those values start at 0 and never "
    "change. With --q0 1 they are 1, and the target of a terminating step is r + γ instead of r. "
    "It also fails where an episode ends on leaving a cell, as in four-by-three. To be right "
    "everywhere, use the reward alone as the target when terminated is true.",
)
ZERO_TERMINAL_NOTE = (
    "It also has no terminal branch. That is right only while the values of terminal states are 0, "
    "and wrong with --q0 1."
)
_RATE_SYMBOLS = {"alpha": "α", "gamma": "γ", "epsilon": "ε", "lambda": "λ", "n": "n"}
_OPTIONAL_ARGUMENTS = ("alpha", "gamma", "terminated", "truncated", "next_action")


@dataclass(frozen=True)
class RuleVerdict:
    """The result of checking one rule."""

    is_right: bool
    cause: str | None = None  # the name of a `Cause`, or `ERROR_CAUSE_NAME`
    message: str = ""
    advice: str = ""
    difference: Difference | None = None
    notes: tuple[str, ...] = ()  # findings that do not decide the verdict

    @classmethod
    def from_error(cls, message: str, advice: str = "") -> "RuleVerdict":
        """Return the result for a rule that could not be checked."""
        return cls(False, ERROR_CAUSE_NAME, message, advice)


def prepare_check(algo: str) -> str:
    """Cache the inputs and results of the built-in rule `algo`, and return a phrase for them."""
    if algo in AUDITABLE_RULES:
        return pluralize(len(compute_expected_tables(algo)), "transition")
    return pluralize(generate_replay(algo).episode_count, "episode")


def check_rule(rule: UserRule, algo: str) -> RuleVerdict:
    """Compare the update of `rule` with the built-in rule `algo`, then check its `choose`."""
    built_in_rule = RULES[algo]
    if rule.interface.find_parameter("q", "v") is None:
        table_name = built_in_rule.table_symbol.lower()
        return RuleVerdict.from_error(f"{rule.update.__name__} has no parameter {table_name}")
    if rule.learns_state_values != built_in_rule.learns_state_values:
        choices = [
            name for name in CHECKABLE_RULES if RULES[name].table_symbol == rule.table_symbol
        ]
        return RuleVerdict.from_error(
            f"it learns {rule.table_symbol}, not {built_in_rule.table_symbol}",
            f"Check it against one of: {', '.join(choices)}.",
        )
    try:
        findings = _compare_with_built_in(rule, algo)
        if findings.mistakes and (arguments := _find_withheld_arguments(rule, algo)):
            # The mistakes that remain once those arguments are passed have other causes.
            remaining = _compare_with_built_in(rule.copy_without_defaults(arguments), algo)
            default_causes = [_create_default_cause(rule, *item) for item in arguments.items()]
            mistakes = (*remaining.mistakes, *default_causes)
            findings = Findings(mistakes, remaining.notes, findings.difference)
    except RuleError as error:
        return RuleVerdict.from_error(str(error))
    return _create_verdict(rule, findings)


def _compare_with_built_in(rule: UserRule, algo: str) -> Findings:
    """Run the checks that apply, until one finds a mistake."""
    if algo in AUDITABLE_RULES:
        findings = check_steps(rule, algo)
        if rule.interface.tables and not findings.mistakes:  # single steps leave its tables at 0
            findings = check_episodes(rule, algo)
    else:
        findings = check_episodes(rule, algo)
    has_right_update = findings.mistakes in ((), (causes.BOOTSTRAPS_FROM_TERMINAL,))
    if rule.interface.choose is not None and has_right_update:
        findings = findings._replace(mistakes=findings.mistakes + check_choose(rule).mistakes)
    return findings


def _find_withheld_arguments(rule: UserRule, algo: str) -> dict[str, str]:
    """Return the argument that each used parameter, such as `lr=0.1`, loses to its default."""
    candidates = [*_OPTIONAL_ARGUMENTS, *(["epsilon"] if RULES[algo].reads_next_policy else [])]
    used_names = set()
    for code in walk_code(rule.update.__code__):
        for instruction in dis.get_instructions(code):
            if "FAST" in instruction.opname or "DEREF" in instruction.opname:
                used_names.update(instruction.argrepr.split(", "))
    arguments: dict[str, str] = {}
    for name, parameter in inspect.signature(rule.update).parameters.items():
        argument = resolve_alias(name, PARAMETER_ALIASES)
        is_missing = argument not in (*rule.parameter_names, *arguments.values())
        has_default = parameter.default is not parameter.empty and name not in rule.interface.tables
        if argument in candidates and is_missing and has_default and name in used_names:
            arguments[name] = argument
    return arguments


def _create_default_cause(rule: UserRule, name: str, argument: str) -> Cause:
    """Return the cause for the parameter `name`, which gets its default instead of `argument`."""
    default = inspect.signature(rule.update).parameters[name].default
    symbol = _RATE_SYMBOLS.get(argument, argument)
    if resolve_alias(name, PARAMETER_ALIASES) == argument:
        advice = f"To make {name} receive {symbol}, remove its default, or rename it {argument}."
    else:
        new_name = "lam" if argument == "lambda" else argument
        advice = f"To make {name} receive {symbol}, rename it {new_name}."
    cause_name = argument if argument in _RATE_SYMBOLS else "unused-default"
    if name in dict(rule.interface.defaults):
        title = f"{name} is a setting fixed at {default:g}, so {symbol} is ignored"
    else:
        title = f"{name} always has its default, {default!r}"
    return Cause(cause_name, title, advice)


def _describe_fixed_value(rule: UserRule, cause: Cause) -> Cause:
    """Return `cause` with its value in the title, and the setting that has this value, if any."""
    if cause.value is None:
        return cause
    names = [name for name, default in rule.interface.defaults if default == cause.value]
    if len(names) == 1 and names[0] in rule.interface.update:
        return _create_default_cause(rule, names[0], cause.name)
    return replace(cause, title=f"{cause.title}, always {cause.value:g}")


def _create_verdict(rule: UserRule, findings: Findings) -> RuleVerdict:
    """Return the verdict for `findings`. A missing terminal branch yields to any other mistake."""
    mistakes = [_describe_fixed_value(rule, cause) for cause in findings.mistakes]
    notes = findings.notes
    if not mistakes:
        return RuleVerdict(is_right=True, notes=notes)
    if causes.BOOTSTRAPS_FROM_TERMINAL in mistakes:
        mistakes.remove(causes.BOOTSTRAPS_FROM_TERMINAL)
        if mistakes:
            notes += (ZERO_TERMINAL_NOTE,)
        else:
            mistakes = [ASSUMES_ZERO_TERMINAL]
    message = ", and ".join(cause.title for cause in mistakes)
    advice = " ".join(cause.advice for cause in mistakes if cause.advice)
    return RuleVerdict(False, mistakes[0].name, message, advice, findings.difference, notes)
