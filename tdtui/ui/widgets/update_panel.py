"""The update panel: the last transition, and the arithmetic of its update."""

from rich.segment import Segment

from tdtui.agent.backup import Backup
from tdtui.agent.step_record import ExpectedUpdate, Update
from tdtui.render import equations
from tdtui.render.code_listing import render_code_listing
from tdtui.render.labels import format_state
from tdtui.render.numbers import format_number
from tdtui.render.text import Line, measure_line, wrap_parts, wrap_text
from tdtui.ui.view_state import RunView, find_backup_index
from tdtui.ui.widgets.base import LinesWidget

SUMMARY_ROW_COUNT = 2  # a shorter step summary is padded, so that the lines below do not move


class UpdatePanel(LinesWidget[RunView]):
    """Explains the displayed update. Before the first one, it describes the world and the rule."""

    def set_data(self, run: RunView) -> None:
        self.set_title(_format_title(run))
        super().set_data(run)

    def draw_lines(self, run: RunView, width: int, height: int) -> list[Line]:
        timeline = run.timeline
        rule = timeline.settings.rule
        update = run.update
        if isinstance(update, ExpectedUpdate):
            return equations.render_expected_update(
                update, rule, timeline.world, width, height, self.palette
            )
        if isinstance(update, Update):
            if rule.is_user_defined:
                return self._draw_user_rule_update(run, update, width, height)
            return self._draw_builtin_update(run, update, width, height)

        rule_lines = self._draw_rule(run, width)
        if prompt := self._draw_next_action_prompt(run, width, brief=False):
            return [*rule_lines, [], *prompt]
        if timeline.steps:
            message = "Learning…" if run.is_running_fast else "Space makes the next update."
            return [*rule_lines, [], [Segment(message, self.palette.muted)]]
        return self._draw_introduction(run, rule_lines, width, height)

    def _draw_rule(self, run: RunView, width: int) -> list[Line]:
        rule = run.timeline.settings.rule
        if rule.is_user_defined:
            return [[Segment("E", self.palette.key), Segment(" edits your rule.")]]
        equation, target = equations.render_rule_equation(rule, self.palette)
        lines = [equation, target] if rule.is_sample_based else [equation]
        return [line for line in lines if measure_line(line) <= width]

    def _draw_introduction(
        self, run: RunView, rule_lines: list[Line], width: int, height: int
    ) -> list[Line]:
        description = []
        if run.world_description:
            description = self.wrap_plain_text(run.world_description, width)
        prompt = [
            Segment("Press "),
            Segment("space", self.palette.key),
            Segment(" for the first update."),
        ]
        candidates = [
            [*description, [], *rule_lines, [], prompt],
            [*description, *rule_lines, prompt],
            [*description[: height - 1], prompt],
        ]
        return _select_first_fitting(candidates, height)

    def _draw_builtin_update(
        self, run: RunView, update: Update, width: int, height: int
    ) -> list[Line]:
        """Return the most complete explanation of `update` that fits in `height` rows."""
        palette = self.palette
        world = run.timeline.world
        rule = run.timeline.settings.rule
        summary = equations.render_step_summary(update, rule, world, width, palette)
        equation, target = equations.render_rule_equation(rule, palette, run.backup)
        arithmetic = self._draw_arithmetic(run, update, target, width)

        inputs: list[Line] = []
        alternatives: list[Line] = []
        if run.backup is update.main_backup:
            inputs = equations.render_target_inputs(update, rule, world, width, palette)
            alternatives = self._draw_alternatives(run, update, width)
        prompt = self._draw_next_action_prompt(run, width, brief=False)
        brief_prompt = self._draw_next_action_prompt(run, width, brief=True)
        footer = [*alternatives, *prompt]

        padding: list[Line] = [[] for _ in range(SUMMARY_ROW_COUNT - len(summary))]
        padded_header = [*summary, *padding, *(inputs or [[]])]
        equation_lines = [equation] if measure_line(equation) <= width else []
        candidates = [
            [*padded_header, [], *equation_lines, *arithmetic, [], *footer],
            [*padded_header, *arithmetic, [], *footer],
            [*padded_header, *arithmetic, *footer],
            [*padded_header, *arithmetic, *alternatives, *brief_prompt],
            [*padded_header, *arithmetic, *(brief_prompt or alternatives[:1])],
            [*summary, *inputs, *arithmetic, *(brief_prompt or alternatives[:1])],
            [*summary, *arithmetic, *(brief_prompt or alternatives[:1])],
            [*summary[: max(1, height - len(arithmetic))], *arithmetic],
        ]
        return _select_first_fitting(candidates, height)

    def _draw_alternatives(self, run: RunView, update: Update, width: int) -> list[Line]:
        """Return the other rules' results, except for a rule whose own run is beside this one."""
        adjacent_rules = [timeline.settings.algo for timeline in run.other_timelines]
        world = run.timeline.world
        return equations.render_alternatives(update, world, width, self.palette, adjacent_rules)

    def _draw_arithmetic(
        self, run: RunView, update: Update, target: Line, width: int
    ) -> list[Line]:
        """Return the calculation of the selected backup, or the reason that there is none."""
        palette = self.palette
        rule = run.timeline.settings.rule
        backup = run.backup
        if backup is None:
            note = equations.get_update_note(update, rule, run.timeline.world)
            return [target, *wrap_text(note, width, palette.warning)]

        lines = []
        if len(update.backups) > 1:
            lines.append(self._draw_backup_selector(run, update, backup, width))
        if detail := rule.format_backup_detail(backup):
            lines.append([Segment(palette.transliterate(detail), palette.memory)])
        if backup.trace == 1:
            lines.append(target)
            lines += equations.render_backup_arithmetic(backup, width, palette, rule.table_symbol)
        else:
            lines += equations.render_trace_arithmetic(backup, rule, palette)
        return lines

    def _draw_backup_selector(
        self, run: RunView, update: Update, backup: Backup, width: int
    ) -> Line:
        """Return which of the step's backups is shown and, if they fit, the keys for the others."""
        palette = self.palette
        number = find_backup_index(update, backup) + 1
        entry = equations.format_table_entry(backup, run.timeline.settings.rule, run.timeline.world)
        label = f"{number:,} of {len(update.backups):,}: {entry}  "
        line = [Segment(label, palette.memory)]
        key_hint = [
            Segment("key ", palette.muted),
            Segment(".", palette.key),
            Segment(" next", palette.muted),
        ]
        if measure_line(line + key_hint) <= width:
            line += key_hint
        return line

    def _draw_user_rule_update(
        self, run: RunView, update: Update, width: int, height: int
    ) -> list[Line]:
        """Return the lines of code that ran, what they changed, and the built-in rules' results."""
        palette = self.palette
        world = run.timeline.world
        footer = [self._draw_value_change(run, update)]
        if prompt := self._draw_next_action_prompt(run, width, brief=False):
            footer += prompt
        else:  # the listing has priority over all but the first alternative
            unused_row_count = height - len(update.executed_lines) - len(footer) - 1
            footer += self._draw_alternatives(run, update, width)[: max(1, unused_row_count)]
        rule = run.timeline.settings.rule
        summary = equations.render_step_summary(update, rule, world, width, palette)
        summary = summary[: max(1, height - len(footer) - len(update.executed_lines))]
        code_height = height - len(summary) - len(footer)
        code = render_code_listing(update.executed_lines, width, code_height, palette)
        return [*summary, *code, *footer]

    def _draw_value_change(self, run: RunView, update: Update) -> Line:
        palette = self.palette
        rule = run.timeline.settings.rule
        backup = run.backup
        assert backup
        entry = equations.format_table_entry(backup, rule, run.timeline.world)
        label = f"{rule.table_symbol} {entry}: {format_number(backup.old)} → "
        line = [
            Segment(palette.transliterate(label)),
            Segment(format_number(backup.new), palette.updated),
        ]
        if other_count := len(update.backups) - 1:
            line += [Segment(f", {other_count:,} more", palette.memory)]
        return line

    def _draw_next_action_prompt(self, run: RunView, width: int, *, brief: bool) -> list[Line]:
        """Return the request for a′ if a driven move waits for it, and unless `brief` the move."""
        transition = run.timeline.pending_transition
        if transition is None or transition.terminated:
            return []
        palette = self.palette
        world = run.timeline.world
        if brief:
            next_state = format_state(world, transition.next_state)
            return [[Segment(f"Next update: choose a′ at {next_state}.", palette.warning)]]
        info = world.model.get_outcome_info(transition.outcome)
        parts = equations.render_transition_parts(transition, info, world, palette)
        return [
            *wrap_parts(parts, width, Segment(" ")),
            *wrap_text("Now choose the next action, a′.", width, palette.warning),
        ]


def _format_title(run: RunView) -> str:
    update = run.update
    if isinstance(update, ExpectedUpdate):
        state = format_state(run.timeline.world, update.state)
        return f"Backup of {state}" if run.presenter.has_map else f"Backup of state {state}"
    if update:
        return f"Update {update.step_number:,}"
    return "Update" if run.timeline.steps else "Ready"


def _select_first_fitting(candidates: list[list[Line]], height: int) -> list[Line]:
    """Return the first candidate with at most `height` lines, or else the last candidate."""
    return next((lines for lines in candidates if len(lines) <= height), candidates[-1])
