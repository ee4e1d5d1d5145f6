"""Render an update in words, symbols and numbers.

This module only formats the learner's step record, and recomputes no update. It has three parts:
the transition, the arithmetic of a sample update, and the arithmetic of an expected update.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment

from tdtui.agent.backup import Backup
from tdtui.agent.rule import Rule
from tdtui.agent.rules import RULES
from tdtui.agent.step_record import ExpectedUpdate, OutcomeTerm, Update
from tdtui.agent.sweeps import ACTION_VALUE_FORMULA
from tdtui.agent.types import (
    BY_POLICY,
    EXPLORED,
    FORCED,
    GREEDY,
    NO_STATE,
    RANDOM_GREEDY,
    TIE,
    Transition,
)
from tdtui.mdp import BLOWN, BUMPED, COLLECTED, FELL, GOAL, JUMPED, PUSHED, SLIPPED
from tdtui.render.numbers import format_number
from tdtui.render.palette import Palette
from tdtui.render.presenter import create_presenter
from tdtui.render.rounding import FormattedBackup, iter_formatted_backups
from tdtui.render.table import format_label_list
from tdtui.render.text import Line, measure_line, wrap_parts, wrap_text
from tdtui.text import escape_control_characters
from tdtui.world.labels import (
    format_action,
    format_state,
    get_labels,
    list_available_actions,
    pad_label,
)
from tdtui.world.model import Environment
from tdtui.world.moves import MOVE_NAMES, THIN_ARROWS
from tdtui.world.tile import Tile

ACTION_CHOICE_LABELS = {
    GREEDY: "greedy",
    TIE: "a tie",
    EXPLORED: "explored",
    RANDOM_GREEDY: "greedy by chance",
    FORCED: "driven",
    BY_POLICY: "by the policy",
}

_MAX_LISTED_REWARDS = 20
_MAX_TERMS_PER_ACTION = 12
_MAX_SYMBOL_WIDTH = 12
_MAX_POLICY_WIDTH = 20
_MIN_TOTAL_WIDTH = 4  # of an action's symbol and its total

# Takes (terms, gamma, significant digits), and returns the parts between which a line may wrap.
_SumFormatter = Callable[[Sequence[OutcomeTerm], float, int], list[str]]


def format_table_entry(backup: Backup, rule: Rule, world: Environment) -> str:
    """Name the table entry that `backup` updates: its state, and its action unless it is in V."""
    state = format_state(world, backup.state)
    if rule.learns_state_values:
        return state
    action = format_action(world, backup.action)
    return f"{state} {action}" if create_presenter(world).has_map else f"({state}, {action})"


def _get_action_arrows(world: Environment, palette: Palette) -> list[str]:
    """Return each action's arrow, or none for a table, or in ASCII, where they would be unclear."""
    if palette.ascii_only:
        return []
    return [THIN_ARROWS[direction] for direction in create_presenter(world).directions]


def get_value_prefixes(world: Environment) -> list[str]:
    """Return the text before each action's value. A table's labels may themselves be numbers."""
    separator = " " if create_presenter(world).has_map else ": "
    return [label + separator for label in get_labels(world).actions]


def _parenthesize_negative(number: str) -> str:
    return f"({number})" if number.startswith("-") else number


# The transition


def render_step_summary(
    update: Update, rule: Rule, world: Environment, width: int, palette: Palette
) -> list[Line]:
    """Render the transition of `update`, its next action and the rule's note, within `width`."""
    parts = list(render_transition_parts(update.transition, update.info, world, palette))
    if update.next_action is not None:
        choice_kind = update.transition.next_choice_kind
        style = palette.warning if choice_kind == EXPLORED else palette.muted
        next_action = Segment(f"a′ = {format_action(world, update.next_action)}")
        parts.append([next_action, Segment(f" ({ACTION_CHOICE_LABELS[choice_kind]})", style)])
    if update.main_backup and (note := get_update_note(update, rule, world)):
        parts += wrap_text(palette.transliterate(note), width, palette.memory)
    return wrap_parts(parts, width, Segment("  " if width > 45 else " "))


def get_update_note(update: Update, rule: Rule, world: Environment) -> str:
    """Return the rule's note on what it did besides the main backup, or on why it made none."""
    entry = format_table_entry(update.main_backup, rule, world) if update.main_backup else ""
    return rule.format_update_note(update, entry)


def render_transition_parts(
    step: Transition, info: dict[str, int], world: Environment, palette: Palette
) -> Iterator[Line]:
    """Yield the action of `step`, its next state, its reward and its events, as parts to wrap.

    `info` is the outcome's "events" bit mask, the state it "landed" in, and the "move" it made.
    """
    choice_label = palette.transliterate(f" ({ACTION_CHOICE_LABELS[step.choice_kind]})")
    choice_style = palette.warning if step.choice_kind == EXPLORED else palette.muted
    state = format_state(world, step.state)
    action = [
        Segment(format_action(world, step.action), palette.label),
        Segment(choice_label, choice_style),
    ]
    landed_tile = create_presenter(world).get_tile(info["landed"])
    if landed_tile:
        yield [Segment(f"{state} "), *action]
    else:  # a table's labels, which may be bare numbers, do not say what they are
        yield [Segment("s = ", palette.muted), Segment(f"{state},")]
        yield [Segment("a = ", palette.muted), *action]

    if step.terminated and landed_tile and landed_tile.when == "leave":
        yield [Segment("leaves,")]
    else:
        yield [Segment(f"{palette.transliterate('→')} {format_state(world, step.next_state)},")]

    is_fall = landed_tile is not None and _is_fall(info["events"], landed_tile)
    reward_style = palette.bad if is_fall else palette.label
    yield [Segment("r = ", palette.muted), Segment(format_number(step.reward, 8, 6), reward_style)]

    if landed_tile:
        for event in _render_map_events(step, info, landed_tile, world, palette):
            yield [event]
    elif step.terminated:
        yield [Segment("the end.", palette.muted)]
    if step.truncated:
        yield [Segment("step limit: s′ is not terminal.", palette.warning)]


def _render_map_events(
    step: Transition, info: dict[str, int], landed_tile: Tile, world: Environment, palette: Palette
) -> Iterator[Segment]:
    events = info["events"]
    if events & SLIPPED:
        yield Segment(f"slipped: went {MOVE_NAMES[info['move']]}.", palette.warning)
    if events & BUMPED:
        yield Segment("bumped.", palette.muted)
    if events & BLOWN:
        yield Segment("blown by the wind.", palette.warning)
    if events & PUSHED and (start_tile := create_presenter(world).get_tile(step.state)):
        yield Segment(f"pushed {start_tile.push}.", palette.warning)
    if events & COLLECTED:
        yield Segment(escape_control_characters(f"took the {landed_tile.name}."), palette.good)
    if _is_fall(events, landed_tile):
        yield Segment(_describe_fall(events, landed_tile), palette.bad)
    elif events & FELL:
        yield Segment("the end.", palette.muted)
    elif events & JUMPED:
        yield Segment("jumped.", palette.warning)
    if events & GOAL:
        yield Segment("goal.", palette.good)


def _is_fall(events: int, landed_tile: Tile) -> bool:
    """Return whether `events` has a fall. FELL is also set by a neutral tile that terminates."""
    return bool(events & FELL) and landed_tile.kind != "other"


def _describe_fall(events: int, landed_tile: Tile) -> str:
    text = f"fell: {landed_tile.name}" if landed_tile.kind in ("pit", "cliff") else "fell"
    if events & JUMPED and landed_tile.jump == "S":
        text += ", back to S"
    return escape_control_characters(f"{text}.")


# Sample updates


def render_rule_equation(rule: Rule, palette: Palette, backup: Backup | None = None) -> list[Line]:
    """Render two lines: the update equation of `rule`, and its target, as used in `backup`."""
    equation = rule.get_equation(backup)
    update_formula = palette.transliterate(equation.update)
    if palette.ascii_only:  # spelled-out symbols make the formula longer
        update_formula = update_formula.replace("alpha [target − ", "alpha[target-")
    is_terminal = backup is not None and backup.target.terminated
    target = palette.transliterate(equation.terminal_target if is_terminal else equation.target)
    target_line = [Segment(f"target = {target}", palette.strong)]
    if is_terminal:
        target_line.append(Segment("  (terminal)", palette.muted))
    return [[Segment(update_formula, palette.muted)], target_line]


def render_backup_arithmetic(
    backup: Backup, width: int, palette: Palette, symbol: str = "Q"
) -> list[Line]:
    """Render the target, δ and new value of `backup`, at a precision that fits and adds up.

    `symbol` names the table. If nothing fits in `width`, the shortest form is returned.
    """
    for numbers in iter_formatted_backups(backup):
        numeric_delta = _parenthesize_negative(numbers.delta)
        for delta_text, is_aligned in ((numeric_delta, True), ("δ", True), ("δ", False)):
            equations = _format_equations(numbers, symbol, delta_text, backup.target.terminated)
            lines = _render_equations(equations, numbers.is_consistent, is_aligned, palette)
            if max(map(measure_line, lines)) <= width:
                return lines
    return lines


class _NumericEquation(NamedTuple):
    """The text of `name = expression = result`."""

    name: str
    expression: str
    result: str


def _format_equations(
    numbers: FormattedBackup, symbol: str, delta_text: str, is_terminal: bool
) -> list[_NumericEquation]:
    target_expression = numbers.reward
    if not is_terminal:
        target_expression += f" + {numbers.discount}×{_parenthesize_negative(numbers.next_value)}"
    delta_expression = f"{numbers.target} − {_parenthesize_negative(numbers.old)}"
    new_expression = f"{numbers.old} + {numbers.alpha}×{delta_text}"
    return [
        _NumericEquation("", target_expression, numbers.target),  # continues the line "target = …"
        _NumericEquation("δ", delta_expression, numbers.delta),
        _NumericEquation(f"new {symbol}", new_expression, numbers.new),
    ]


def _render_equations(
    equations: list[_NumericEquation], is_exact: bool, is_aligned: bool, palette: Palette
) -> list[Line]:
    """Render one line for each of `equations`, and highlight the result of the last."""
    equations = [
        _NumericEquation(palette.transliterate(name), palette.transliterate(expression), result)
        for name, expression, result in equations
    ]
    expression_width = max(len(equation.expression) for equation in equations)
    result_width = max(len(equation.result) for equation in equations)
    equals_sign = " = " if is_exact else " ≈ "
    lines = []
    for equation in equations:
        name, expression, result = equation
        if is_aligned:
            prefix = f"{name:>6} = "
            expression = expression.ljust(expression_width)
            result = result.rjust(result_width)
        else:
            prefix = f"{name} = ".lstrip()
        lines.append(
            [
                Segment(prefix, palette.strong),
                Segment(expression + equals_sign, palette.strong),
                Segment(result, palette.updated if equation is equations[-1] else palette.strong),
            ]
        )
    return lines


def render_trace_arithmetic(backup: Backup, rule: Rule, palette: Palette) -> list[Line]:
    """Render the update of an entry that received the step's δ through its eligibility trace."""
    old, alpha, delta, trace, new = (
        format_number(number, 7, 3)
        for number in (backup.old, backup.alpha, backup.delta, backup.trace, backup.new)
    )
    formula = f" new {rule.table_symbol} = {rule.table_symbol} + α δ e"
    expression = f"       = {old} + {alpha}×{_parenthesize_negative(delta)}×{trace}"
    return [
        [Segment(palette.transliterate(formula), palette.strong)],
        [Segment(palette.transliterate(expression), palette.strong)],
        [Segment("       ≈ ", palette.strong), Segment(new, palette.updated)],
    ]


def render_target_inputs(
    update: Update, rule: Rule, world: Environment, width: int, palette: Palette
) -> list[Line]:
    """Render the rewards of a multi-step target, or else the next state's Q values, if used."""
    if update.rewards:
        return _render_rewards(update.rewards, width, palette)
    if not update.main_backup or update.terminated or not rule.reads_next_values:
        return []
    read_actions = update.get_entries_read(update.main_backup).get(update.next_state, ())
    actions = list_available_actions(world.model, update.next_state)
    values = {action: update.next_q_before[action] for action in actions}
    return _render_next_values(values, read_actions, world, width, palette)


def _render_rewards(rewards: Sequence[float], width: int, palette: Palette) -> list[Line]:
    """Render `rewards` on one line, or return no lines if they do not fit."""
    if len(rewards) > _MAX_LISTED_REWARDS:
        return []
    parts = [[Segment(format_number(reward))] for reward in rewards]
    lines = wrap_parts([[Segment("rewards", palette.muted)], *parts], width, Segment(" "))
    return lines if len(lines) == 1 else []


def _render_next_values(
    values: Mapping[int, float],
    read_actions: Sequence[int],
    world: Environment,
    width: int,
    palette: Palette,
) -> list[Line]:
    """Render `values` by action on one line, or else only those that the target depends on."""
    heading = Segment("Q(s′,·)", palette.muted)
    named_labels = get_value_prefixes(world)
    formats = [(4, "  ", named_labels), (3, " ", named_labels)]
    if arrows := _get_action_arrows(world, palette):
        spaced_arrows = [f"{arrow} " for arrow in arrows]
        formats += [(4, "  ", spaced_arrows), (3, " ", spaced_arrows), (3, " ", arrows)]
    for digits, separator, labels in formats:
        line = [heading]
        for action, value in values.items():
            style = palette.read if action in read_actions else None
            number = Segment(format_number(value, digits + 2, digits), style)
            line += [Segment(separator), Segment(labels[action], palette.arrow), number]
        if measure_line(line) <= width:
            return [line]

    if len(read_actions) == 1:
        (action,) = read_actions
        label = Segment(f"Q(s′,{format_action(world, action)}) = ", palette.muted)
        return [[label, Segment(format_number(values[action]), palette.read)]]
    minimum, maximum = min(values.values()), max(values.values())
    value_range = f" from {format_number(minimum)} to {format_number(maximum)}"
    return [[heading, Segment(value_range, palette.read)]]


def render_alternatives(
    update: Update,
    world: Environment,
    width: int,
    palette: Palette,
    omitted_rules: Collection[str] = (),
) -> list[Line]:
    """Render a line for the new Q that each other one-step rule would compute from `update`.

    `omitted_rules` has the names of the rules to leave out.
    """
    main_backup = update.main_backup
    if main_backup and (main_backup.state, main_backup.action) != (update.state, update.action):
        return []  # the arithmetic on screen is that of an earlier state-action pair
    lines = []
    for rule_name, backup in update.alternatives.items():
        if rule_name in omitted_rules:
            continue
        rule = RULES[rule_name]
        value = "the same" if backup.new == update.new else format_number(backup.new, 8, 5)
        prefixes = [f"{rule.label} would give ", f"{rule.label}: "]
        if rule.needs_next_action and not update.terminated:
            next_action = format_action(world, backup.target.next_action)
            subject = f"{rule.label} (a′ = {next_action})"
            prefixes = [f"{subject} would give ", f"{subject} gives ", *prefixes]
        fitting_prefixes = (prefix for prefix in prefixes if cell_len(prefix + value) <= width)
        lines.append([Segment(next(fitting_prefixes, prefixes[-1]), palette.muted), Segment(value)])
    return lines


# Expected updates: Σ p [r + γ V(s′)] for each action


def render_expected_update(
    update: ExpectedUpdate,
    rule: Rule,
    world: Environment,
    width: int,
    height: int,
    palette: Palette,
) -> list[Line]:
    """Render a dynamic programming backup in the most detail that fits `width` by `height`."""
    symbols = _get_action_symbols(world, update.state, palette)
    if update.improves_policy:
        formula = f"π(s) ← argmax {ACTION_VALUE_FORMULA}"
        result_parts = _render_policy_change(update, symbols, palette)
    else:
        formula = rule.equation.update
        result_parts = _render_value_change(update, rule, symbols, palette)
    header = wrap_text(palette.transliterate(formula), width, palette.strong)
    result = wrap_parts(result_parts, width, Segment(" "))[0]  # trailing parts are optional
    symbol_width = min(_MAX_SYMBOL_WIDTH, max(map(cell_len, symbols.prefixes.values())))

    def render_action_sum(action: int, format_sum: _SumFormatter, digits: int) -> Iterator[Line]:
        terms = _merge_equal_outcomes(update.terms[action])
        parts = [
            [Segment(palette.transliterate(text))]
            for text in format_sum(terms, update.gamma, digits)
        ]
        total = format_number(update.action_values[action], digits + 3, digits)
        total_style = palette.strong if update.policy[action] else palette.muted
        parts.append([Segment(f"= {total}", total_style)])
        prefix = f"{pad_label(symbols.prefixes[action], symbol_width)} "
        for line in wrap_parts(parts, width - symbol_width - 1, Segment(" ")):
            yield [Segment(prefix, palette.arrow), *line]
            prefix = " " * (symbol_width + 1)

    for format_sum, digits in (
        (_format_expanded_sum, 4),
        (_format_expanded_sum, 3),
        (_format_factored_sum, 3),
        (_format_factored_sum, 2),
    ):
        if len(symbols.names) > height:  # each sum needs at least a line
            break
        sums = [
            line
            for action in symbols.names
            for line in render_action_sum(action, format_sum, digits)
        ]
        for lines in ([*header, [], *sums, [], result], [*header, *sums, result]):
            if len(lines) <= height and max(map(measure_line, sums)) <= width:
                return lines

    # Not all sums fit, so show that of the best action, and only the totals of the others.
    ranked_actions = sorted(symbols.names, key=lambda action: -update.action_values[action])
    lines = [*header, *render_action_sum(ranked_actions[0], _format_factored_sum, 3)]

    def render_totals(actions: Sequence[int]) -> list[Line]:
        totals = [
            [
                Segment(f"{symbols.prefixes[action]} ", palette.arrow),
                Segment(format_number(update.action_values[action], 6, 3)),
            ]
            for action in sorted(actions)
        ]
        if omitted_count := len(ranked_actions) - len(actions):
            totals.append([Segment(f"+{omitted_count} no higher", palette.muted)])
        return wrap_parts(totals, width, Segment("  "))

    free_row_count = height - 1 - len(lines)
    max_count = min(len(ranked_actions), free_row_count * width // _MIN_TOTAL_WIDTH)
    for count in range(max_count, 0, -1):
        total_lines = render_totals(ranked_actions[:count])
        if len(total_lines) <= free_row_count:
            lines += total_lines
            break
    return [*lines[: height - 1], result]


class _ActionSymbols(NamedTuple):
    """The arrows or names of the actions that are available in one state, by action."""

    names: dict[int, str]
    prefixes: dict[int, str]  # the same, as written before a value
    are_arrows: bool


def _get_action_symbols(world: Environment, state: int, palette: Palette) -> _ActionSymbols:
    arrows = _get_action_arrows(world, palette)
    names = arrows or get_labels(world).actions
    prefixes = arrows or get_value_prefixes(world)
    actions = list_available_actions(world.model, state)
    return _ActionSymbols(
        names={action: names[action] for action in actions},
        prefixes={action: prefixes[action].rstrip() for action in actions},
        are_arrows=bool(arrows),
    )


def _merge_equal_outcomes(terms: Sequence[OutcomeTerm]) -> list[OutcomeTerm]:
    """Combine the `terms` that have the same reward and next state, adding their probabilities."""
    probabilities: dict[tuple[float, int, float], float] = defaultdict(float)
    for term in terms:
        probabilities[term.reward, term.next_state, term.next_value] += term.probability
    return [OutcomeTerm(probability, *outcome) for outcome, probability in probabilities.items()]


def _insert_plus_signs(addends: list[str]) -> list[str]:
    """Prefix each addend but the first with a plus, and elide those beyond the limit."""
    if len(addends) > _MAX_TERMS_PER_ACTION:
        addends = [*addends[:_MAX_TERMS_PER_ACTION], "…"]
    return [addends[0], *(f"+ {addend}" for addend in addends[1:])]


def _format_expanded_sum(terms: Sequence[OutcomeTerm], gamma: float, digits: int) -> list[str]:
    """Format `terms` as p[r + γ×V(s′)] + …, with one part for each term."""
    addends = []
    for term in terms:
        text = format_number(term.reward, digits + 3, digits)
        if term.next_state != NO_STATE:
            next_value = format_number(term.next_value, digits + 3, digits)
            text += f" + {gamma:g}×{_parenthesize_negative(next_value)}"
        if len(terms) > 1:
            text = f"{format_number(term.probability, 6, 3)}[{text}]"
        addends.append(text)
    return _insert_plus_signs(addends)


def _format_factored_sum(terms: Sequence[OutcomeTerm], gamma: float, digits: int) -> list[str]:
    """Format `terms` as Σ p r + γ(p×V(s′) + …), without spaces or leading zeros."""
    if len(terms) == 1:
        return _format_expanded_sum(terms, gamma, digits)

    def format_compact(number: float) -> str:
        text = format_number(number, digits + 3, digits)
        return text.replace("0.", ".", 1) if abs(number) < 1 else text

    products = []
    for term in terms:
        if term.next_state != NO_STATE:
            next_value = _parenthesize_negative(format_compact(term.next_value))
            products.append(f"{format_compact(term.probability)}×{next_value}")
    expected_reward = sum(term.probability * term.reward for term in terms)
    if not products:
        return [format_compact(expected_reward)]
    parts = [part.replace(" ", "") for part in _insert_plus_signs(products)]
    if gamma != 1:
        parts[0] = f"{format_compact(gamma)}({parts[0]}"
        parts[-1] += ")"
    if expected_reward:
        parts[0] = f"{format_compact(expected_reward)}+{parts[0]}"
    return ["".join(parts)] if len(parts) <= 3 else parts


def _render_policy_change(
    update: ExpectedUpdate, symbols: _ActionSymbols, palette: Palette
) -> list[Line]:
    if update.policy == update.policy_before:
        comment = "as before"
    else:
        comment = f"changed from {_format_policy(update.policy_before, symbols)}"
    new_policy = Segment(_format_policy(update.policy, symbols), palette.updated)
    return [
        [Segment(palette.transliterate("π(s) = "), palette.strong), new_policy],
        [Segment(comment, palette.muted)],
    ]


def _render_value_change(
    update: ExpectedUpdate, rule: Rule, symbols: _ActionSymbols, palette: Palette
) -> list[Line]:
    backup = update.main_backup
    assert backup
    source = _format_policy(update.policy, symbols)
    has_several_actions = sum(map(bool, update.policy)) > 1
    if has_several_actions and "max" not in rule.equation.target:
        source = "mean of all" if source == "any" else f"mean of {source}"
    elif not symbols.are_arrows:
        source = f"a = {source}"
    return [
        [Segment("new V = ", palette.strong), Segment(format_number(backup.new), palette.updated)],
        [Segment(f"({source})", palette.muted)],
        [Segment(f"was {format_number(backup.old)}", palette.muted)],
    ]


def _format_policy(policy: Sequence[float], symbols: _ActionSymbols) -> str:
    """List the `symbols` of the actions to which `policy` gives a nonzero probability."""
    names = [name for action, name in symbols.names.items() if policy[action]]
    if len(names) == len(symbols.names) > 2:
        return "any"
    return " ".join(names) if symbols.are_arrows else format_label_list(names, _MAX_POLICY_WIDTH)
