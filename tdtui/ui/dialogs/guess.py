"""The dialog in which the user predicts the next update."""

from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

from rich.segment import Segment
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from tdtui.agent.backup import Backup
from tdtui.agent.settings import Settings
from tdtui.agent.step_record import Update
from tdtui.lab import guessing
from tdtui.render import equations
from tdtui.render.numbers import format_number
from tdtui.render.text import Line, wrap_parts
from tdtui.ui.dialogs.base import CLOSE_HINT, Dialog, Paragraph, TextField
from tdtui.ui.widgets.bars import KeyBar, KeyHint
from tdtui.ui.widgets.base import LinesWidget
from tdtui.world.labels import list_available_actions
from tdtui.world.model import Environment


class Quiz(NamedTuple):
    """An update to predict, and its context."""

    update: Update
    world: Environment
    settings: Settings
    verdict: Line | None = None  # None until the user has guessed


class QuizText(LinesWidget[Quiz]):
    """Shows the transition and the numbers for the update; after the guess, also its arithmetic."""

    def draw_lines(self, quiz: Quiz, width: int, height: int) -> list[Line]:
        palette = self.palette
        rule = quiz.settings.rule
        backup = quiz.update.main_backup
        assert backup
        lines = [
            *equations.render_step_summary(quiz.update, rule, quiz.world, width, palette),
            [],
            *self._draw_values(_collect_parameters(quiz, backup).items(), width),
            *self._draw_values(_collect_target_inputs(quiz, backup), width),
            [],
        ]
        equation, target = equations.render_rule_equation(rule, palette, backup)
        if quiz.verdict is None:
            return [*lines, equation, target]
        arithmetic = equations.render_backup_arithmetic(backup, width, palette, rule.table_symbol)
        return [*lines, target, *arithmetic, [], quiz.verdict]

    def _draw_values(self, labeled_values: Iterable[tuple[str, float]], width: int) -> list[Line]:
        parts = [
            [
                Segment(f"{self.palette.transliterate(label)} ", self.palette.muted),
                Segment(format_number(value, 9, 5)),
            ]
            for label, value in labeled_values
        ]
        return wrap_parts(parts, width, Segment("  "))


def _collect_parameters(quiz: Quiz, backup: Backup) -> dict[str, float]:
    """Return the old value and the parameters that the update uses, keyed by label."""
    rule = quiz.settings.rule
    old_value_label = "V(s) =" if rule.learns_state_values else "Q(s,a) ="
    parameters = {old_value_label: backup.old, "α =": backup.alpha, "γ =": quiz.settings.gamma}
    if rule.reads_next_policy:
        policy = quiz.update.next_policy
        if policy.softmax:
            parameters["τ ="] = policy.temperature
        else:
            parameters["ε ="] = policy.epsilon
    return parameters


def _collect_target_inputs(quiz: Quiz, backup: Backup) -> list[tuple[str, float]]:
    """Return the label and the value of each number for the target that the summary omits."""
    target = backup.target
    if quiz.settings.rule.reads_next_values:
        return [] if target.terminated else _collect_next_values(quiz)
    inputs = [("discounted rewards =", target.reward)]
    if not target.terminated:
        inputs += [
            ("next value's discount =", target.discount),
            ("next value =", target.next_value),
        ]
    return inputs


def _collect_next_values(quiz: Quiz) -> list[tuple[str, float]]:
    update = quiz.update
    actions = list_available_actions(quiz.world.model, update.next_state)
    prefixes = equations.get_value_prefixes(quiz.world)
    labels = [prefixes[action].rstrip() for action in actions]
    labels[0] = f"Q(s′,·): {labels[0]}"
    return list(zip(labels, (update.next_q_before[action] for action in actions), strict=True))


class NumberField(TextField):
    """A field that consumes only the characters of a number, and leaves the rest to bindings."""

    def check_consume_key(self, key: str, character: str | None) -> bool:
        return character is not None and character in "0123456789.,+-−eE"


class GuessDialog(Dialog[bool]):
    """Takes a guess of the new value or its direction. The result True requests another quiz."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,u", "guess_direction(1)", "it rises", key_display="↑", priority=True),
        Binding("down,d", "guess_direction(-1)", "it falls", key_display="↓", priority=True),
        Binding("=,s", "guess_direction(0)", "it stays", key_display="=", priority=True),
        Binding("q", "dismiss", priority=True),
        Binding("enter,space,g", "request_next_quiz"),
    ]
    WIDGET_KEY_HINTS: ClassVar = [KeyHint("enter", "check")]

    def __init__(
        self,
        update: Update,
        world: Environment,
        settings: Settings,
        record_guess: Callable[[bool], str],
    ) -> None:
        """`record_guess` receives whether the guess is correct, and returns the score as text."""
        super().__init__("Guess the update")
        self._quiz = Quiz(update, world, settings)
        self._record_guess = record_guess

    def compose_body(self) -> ComposeResult:
        yield QuizText(self._quiz)
        yield NumberField(placeholder=f"the new {self._quiz.settings.rule.table_symbol}")
        yield Paragraph(classes="error")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            self._show_verdict(guessing.is_number_correct(self._quiz.update, event.value))
        except ValueError:
            self.query_one(Paragraph).set_text("Type a number such as -0.1, or press ↑, ↓ or =.")

    def action_guess_direction(self, direction: int) -> None:
        """Guess the sign of the change: 1, -1 or 0."""
        if self._quiz.verdict is None:
            self._show_verdict(guessing.is_direction_correct(self._quiz.update, direction))

    def action_request_next_quiz(self) -> None:
        if self._quiz.verdict is not None:
            self.dismiss(True)

    def _show_verdict(self, is_correct: bool) -> None:
        if is_correct:
            verdict = Segment("Right.", self.palette.good)
        else:
            verdict = Segment("Not quite.", self.palette.bad)
        score = self._record_guess(is_correct)
        self._quiz = self._quiz._replace(verdict=[verdict, Segment(f" Score: {score}.")])
        self.set_focus(None)
        self.query_one(NumberField).display = False
        self.query_one(Paragraph).set_text("")
        self.query_one(QuizText).set_data(self._quiz)
        self.query_one(KeyBar).set_data([KeyHint("enter", "next"), CLOSE_HINT])
