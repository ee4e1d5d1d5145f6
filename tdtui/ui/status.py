"""Selects the content of the lab's status line."""

from tdtui.agent.sweeps import is_converged
from tdtui.lab.controller import Controller, Notice
from tdtui.lab.state import Lab
from tdtui.render.presenter import create_presenter
from tdtui.text import pluralize
from tdtui.ui.driving import create_driving_keys
from tdtui.ui.view_state import ViewState
from tdtui.ui.widgets.bars import ProgressLine

MAX_BATCH_TIP_EPISODES = 300  # the tip about running a batch is not shown after this many


def build_status(controller: Controller, view_state: ViewState) -> ProgressLine | list[Notice]:
    """Return the most urgent of the job's progress, errors, notices, warnings and a tip."""
    scheduler = controller.scheduler
    if scheduler.is_waiting:
        return ProgressLine("solving exactly", controller.prediction_solver.progress)
    if job := scheduler.job:
        label = f"{job.label} (compiling)" if scheduler.compiler.is_busy else job.label
        return ProgressLine(label, job.progress)

    notices = [controller.notice] if controller.notice else []
    if reload_error := _describe_reload_error(controller):
        return [Notice(reload_error, "bad"), *notices]

    layout_warnings = controller.layout_warnings
    file_warnings = _describe_outdated_files(controller)
    if notices or file_warnings:
        # The notice about an edit must not hide a layout warning that the edit caused.
        warnings = [*file_warnings, *layout_warnings[:1]]
        return [*(Notice(warning, "warning") for warning in warnings), *notices]

    if controller.solve_progress is not None:
        return ProgressLine("solving exactly", controller.solve_progress)
    if view_state.is_driving and not scheduler.is_playing:  # it names the selected action
        return [Notice(create_driving_keys(controller.lab, view_state).describe_choice())]
    if layout_warnings:
        text = layout_warnings[0]
        if len(layout_warnings) > 1:
            text += f" (? lists {len(layout_warnings) - 1} more)"
        return [Notice(text, "warning")]
    if diagnosis := controller.active_report.diagnosis:
        return [Notice(diagnosis, "warning")]
    if _is_answer_due(controller, view_state):
        return [Notice(f"Answer: {controller.lab.world.answer}", "good")]
    return [Notice(_select_tip(controller, view_state))]


def describe_speed(steps_per_second: int | None) -> str:
    """Return a phrase for a play speed, where None is unlimited."""
    if steps_per_second is None:
        return "at full speed"
    return f"at {steps_per_second:,} a second"


def _describe_reload_error(controller: Controller) -> str | None:
    if error := controller.layout_watcher.error:
        return f"{error}\nThe last good world runs on until the file is fixed."
    if error := controller.rule_watcher.error:
        return f"{error}\nThe last good rule runs on until the file is fixed."
    return None


def _describe_outdated_files(controller: Controller) -> list[str]:
    is_outdated_by_kind = {
        "layout": controller.layout_watcher.is_outdated,
        "rule": controller.rule_watcher.is_outdated,
    }
    return [
        f"The {kind} file differs from what runs here. Saving it again loads it."
        for kind, is_outdated in is_outdated_by_kind.items()
        if is_outdated
    ]


def _has_answer(lab: Lab) -> bool:
    """Return whether the world has an answer that may be shown for the active run's rule."""
    rule = lab.timeline.settings.rule
    is_same_family = rule.is_sample_based == lab.world.settings.rule.is_sample_based
    return bool(lab.world.answer) and is_same_family and not lab.preferences.hide_answers


def _is_answer_due(controller: Controller, view_state: ViewState) -> bool:
    """Return whether the active run is trained, and the user is not stepping or inspecting it."""
    lab = controller.lab
    timeline = lab.timeline
    is_busy = controller.scheduler.is_playing or view_state.is_driving or view_state.cursor
    if is_busy or not _has_answer(lab) or timeline.learner.position.episode_steps:
        return False
    if timeline.settings.rule.is_sample_based:
        return timeline.episodes >= lab.world.settings.episodes
    return is_converged(timeline.curve.recent_returns)


def _select_tip(controller: Controller, view_state: ViewState) -> str:
    """Return a remark on the current mode or rule, or else a suggestion for the next key."""
    scheduler = controller.scheduler
    rule = controller.lab.timeline.settings.rule
    exact = controller.active_report.exact
    if scheduler.is_playing:
        return f"Playing {describe_speed(scheduler.speed)}. + faster, - slower, p pauses."
    if view_state.cursor and _has_values_at_cursor(controller.lab, view_state):
        presenter = create_presenter(controller.lab.world)
        return (
            f"Enter sets this {presenter.state_noun}'s values, "
            f"d lets you choose the {presenter.action_noun}s, and esc leaves."
        )
    if not rule.is_deterministic:
        return "This rule does not repeat itself, so it cannot go back. See TABLES and random."
    if rule.interpreted_reason:
        return rule.interpreted_reason
    if exact and exact.solution.remark:
        return exact.solution.remark
    return _suggest_next_key(controller)


def _has_values_at_cursor(lab: Lab, view_state: ViewState) -> bool:
    return bool(lab.world.model.active[view_state.get_inspected_state(lab.timeline)])


def _suggest_next_key(controller: Controller) -> str:
    lab = controller.lab
    timeline = lab.timeline
    presenter = create_presenter(lab.world)
    noun = presenter.state_noun
    if not timeline.settings.rule.is_sample_based:
        if is_converged(timeline.curve.recent_returns):
            return "The values have settled. v shows the exact ones."
        return f"Space backs up one {noun}, and n finishes the sweep."
    if not timeline.steps:
        start = "The agent starts at S." if presenter.has_map else "@ is the agent."
        return f"{start} The arrow keys pick a {noun}, and enter sets its values."
    if not controller.analyzer.is_solving_enabled(lab.world):
        return "v solves and checks this large world, which takes a while."
    if timeline.episodes < min(MAX_BATCH_TIP_EPISODES, lab.world.settings.episodes // 2):
        batch = pluralize(lab.preferences.batch_size, "episode")
        return f"r learns for {batch}. The arrow keys inspect any {noun}."
    if lab.other_algo not in lab.experiment.timelines:
        return f"The | key puts {lab.rules[lab.other_algo].label} beside this run."
    if _has_answer(lab) and timeline.episodes < lab.world.settings.episodes:
        return f"The answer appears after episode {lab.world.settings.episodes:,}. u can run to it."
    return ""
