"""The user's display choices, and the data that the widgets need to draw one run."""

from collections.abc import Sequence
from dataclasses import dataclass

from tdtui.agent.backup import Backup
from tdtui.agent.step_record import StepRecord, Update
from tdtui.analysis.run_report import RunReport
from tdtui.lab import navigation
from tdtui.lab.timeline import Timeline
from tdtui.render.presenter import Presenter, clamp_cell, create_presenter
from tdtui.render.shading import View
from tdtui.render.zoom import ZoomLevel
from tdtui.world.model import Cell, LayoutWorld


@dataclass(frozen=True)
class ViewState:
    """The state of the lab screen that is no part of the lab, and is not saved."""

    view: View = "value"
    zoom_level: ZoomLevel | None = None  # None selects the level that fits
    cursor: Cell | None = None  # None follows the updates
    layer: int | None = None  # None follows the agent
    is_driving: bool = False
    selected_action: int = 0  # while driving in a table; if unavailable, its neighbor is selected
    cell_panel_override: bool | None = None  # None shows the panel only while there is a cursor
    # The offset from a step's default backup applies only while the active run displays the anchor.
    backup_anchor: StepRecord | None = None
    backup_offset: int = 0

    @property
    def is_cell_panel_visible(self) -> bool:
        if self.cell_panel_override is None:
            return self.cursor is not None
        return self.cell_panel_override

    def get_backup_offset(self, active_update: StepRecord | None) -> int:
        """Return the backup offset that applies while the active run displays `active_update`."""
        return self.backup_offset if self.backup_anchor is active_update else 0

    def select_backup(
        self, update: StepRecord | None, active_update: StepRecord | None
    ) -> Backup | None:
        """Return the backup of `update` to display, while the active run shows `active_update`."""
        default_backup = update.final_main_backup if update else None
        if not update or not default_backup:
            return None
        index = find_backup_index(update, default_backup) + self.get_backup_offset(active_update)
        return update.backups[index % len(update.backups)]

    def get_displayed_layer(self, timeline: Timeline) -> int:
        """Return the index of the layer that the grid shows for `timeline`."""
        if self.layer is None:
            return get_agent_layer(timeline)
        return self.layer % create_presenter(timeline.world).layer_count

    def get_inspected_cell(self, timeline: Timeline) -> Cell:
        """Return the cell under the cursor, or else the last updated cell, or else the agent's."""
        presenter = create_presenter(timeline.world)
        if self.cursor:
            return clamp_cell(self.cursor, presenter.shape)
        update = timeline.last_update
        if update and update.main_backup:
            return presenter.get_cell(update.main_backup.state, update.main_backup.action)
        return presenter.get_cell(update.state if update else timeline.learner.position.state)

    def get_inspected_state(self, timeline: Timeline) -> int:
        """Return the state of the inspected cell in the displayed layer."""
        cell = self.get_inspected_cell(timeline)
        return create_presenter(timeline.world).get_state(cell, self.get_displayed_layer(timeline))

    def get_driving_cell(self, timeline: Timeline) -> Cell:
        """Return the state of a table in which the user drives next, and the selected action."""
        state = navigation.get_decision_state(timeline)
        action = create_presenter(timeline.world).get_action((state, self.selected_action))
        return state, action or 0


@dataclass(frozen=True, eq=False)
class RunView:
    """The data that the widgets draw for one run.

    A widget may redraw after the timeline has advanced, so values that must be consistent with
    each other are stored here and not read from the timeline.
    """

    timeline: Timeline
    report: RunReport[LayoutWorld]
    view_state: ViewState
    update: StepRecord | None
    backup: Backup | None  # the selected backup of `update`
    world_description: str  # empty while the answers are hidden
    exact_placeholder: str  # drawn in place of an exact value that is unavailable
    is_running_fast: bool  # too fast for the viewport to follow the agent
    other_timelines: Sequence[Timeline]  # the runs displayed beside this one

    @property
    def presenter(self) -> Presenter:
        return create_presenter(self.report.world)

    @property
    def is_side_by_side(self) -> bool:
        return bool(self.other_timelines)


def find_backup_index(update: StepRecord, backup: Backup) -> int:
    """Return the index of `backup` in `update.backups`, by identity: two backups can be equal."""
    return next(index for index, candidate in enumerate(update.backups) if candidate is backup)


def get_agent_state(timeline: Timeline) -> int:
    """Return the state in which the agent is drawn; in a sweep, the state last backed up."""
    if pending := timeline.pending_transition:
        return pending.next_state
    final_update = _get_episode_end_update(timeline)
    if isinstance(final_update, Update):
        return final_update.info["landed"] if final_update.terminated else final_update.next_state
    if not timeline.settings.rule.is_sample_based and (update := timeline.last_update):
        return update.state
    return timeline.learner.position.state


def get_agent_layer(timeline: Timeline) -> int:
    """Return the index of the layer in which the agent is drawn."""
    return create_presenter(timeline.world).get_layer(get_agent_state(timeline))


def describe_position(timeline: Timeline) -> str:
    """Return the run's position as text, such as "episode 3, step 12"."""
    rule = timeline.settings.rule
    if final_update := _get_episode_end_update(timeline):
        episode = f"{final_update.episode:,} ends"
        step_number = final_update.episode_step
    else:
        position = timeline.learner.position
        episode = f"{position.episodes + 1:,}"
        step_number = position.episode_steps
    return f"{rule.episode_noun} {episode}, {rule.step_noun} {step_number:,}"


def _get_episode_end_update(timeline: Timeline) -> StepRecord | None:
    """Return the last update if it ended an episode. It stays on screen until the next step."""
    if timeline.pending_transition:
        return None
    update = timeline.last_update
    return update if update and update.ends_episode else None
