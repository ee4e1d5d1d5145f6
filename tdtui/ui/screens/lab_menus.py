"""The lab screen's "Run until" and algorithm menus."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tdtui.agent.rule import CONTROL, Rule
from tdtui.agent.settings import get_setting
from tdtui.lab import breakpoints
from tdtui.lab.commands import Commands
from tdtui.lab.navigation import Navigation
from tdtui.lab.state import Lab
from tdtui.render.presenter import create_presenter
from tdtui.text import pluralize
from tdtui.ui.rule_pages import FAMILY_KEYS, get_rule_page, get_rules_by_key
from tdtui.ui.screens.base import BaseScreen
from tdtui.ui.view_state import ViewState
from tdtui.world.labels import format_state


class StopCondition(NamedTuple):
    """An entry of the "Run until" menu, and the navigation that runs until it holds."""

    description: str
    navigation: Navigation


def open_run_until_menu(screen: BaseScreen, commands: Commands, view_state: ViewState) -> None:
    """Open the menu of stop conditions that apply to the visible runs."""
    from tdtui.ui.dialogs.menu import MenuItem
    from tdtui.ui.dialogs.prompt import PromptDialog

    episode_noun = screen.lab.timeline.settings.rule.episode_noun

    def prompt_for_episode() -> None:
        prompt = PromptDialog(f"Run to the end of {episode_noun}", _parse_episode_number)
        screen.open_dialog(prompt, commands.go_to_episode)

    items = []
    for key, condition in _build_stop_conditions(screen.lab, commands, view_state).items():
        callback = partial(commands.run_until, condition.description, condition.navigation)
        items.append(MenuItem(key, condition.description, callback))
    items.append(MenuItem("n", f"{episode_noun} N…", prompt_for_episode))
    screen.open_menu("Run until", items)


def _build_stop_conditions(
    lab: Lab, commands: Commands, view_state: ViewState
) -> dict[str, StopCondition]:
    """Return the stop conditions that apply to every visible run, keyed by shortcut."""
    presenter = create_presenter(lab.world)
    state = view_state.get_inspected_state(lab.timeline)
    conditions = {
        "f": StopCondition("the next fall", breakpoints.run_until_fall),
        "e": StopCondition(
            f"the next exploratory {presenter.action_noun}", breakpoints.run_until_exploration
        ),
        "g": StopCondition("the goal", breakpoints.run_until_goal),
        "p": StopCondition("a change of the greedy path", breakpoints.run_until_path_change),
        "o": StopCondition("an optimal greedy policy", commands.run_until_optimal_policy),
        "c": StopCondition(
            f"an update of {presenter.state_noun} {format_state(lab.world, state)}",
            partial(breakpoints.run_until_state_update, state=state),
        ),
    }
    if not presenter.has_map:
        conditions["f"] = StopCondition("an ending that is no goal", breakpoints.run_until_failure)
    rules = [timeline.settings.rule for timeline in lab.visible_timelines]
    if any(rule.learns_state_values for rule in rules):
        keys = ("g", "c") if all(rule.is_sample_based for rule in rules) else ("c",)
        conditions = {key: conditions[key] for key in keys}
    elif lab.timeline.settings.rule.is_user_defined:
        conditions |= _build_difference_conditions(lab)
    if not any(rule.is_sample_based for rule in rules):
        if not any(rule.evaluates_fixed_policy for rule in rules):
            change = "a turned arrow" if presenter.has_map else "a changed policy"
            conditions["p"] = StopCondition(
                f"{change}, or settled values", breakpoints.run_until_policy_change
            )
        conditions["s"] = StopCondition("settled values", breakpoints.run_until_convergence)
    elif not presenter.has_map:  # a table shows no greedy path
        conditions.pop("p", None)
    return conditions


def _build_difference_conditions(lab: Lab) -> dict[str, StopCondition]:
    """Return a condition for a difference from each built-in one-step rule, keyed by digit."""
    rules = [rule for rule in lab.rules.values() if rule.is_one_step and not rule.is_user_defined]
    return {
        str(number): StopCondition(
            f"a difference from {rule.label}",
            partial(breakpoints.run_until_difference, algo=rule.name),
        )
        for number, rule in enumerate(rules, 1)
    }


def _parse_episode_number(text: str) -> int:
    return int(get_setting("episodes").parse(text.replace(",", "")))


def open_algorithm_menu(
    screen: BaseScreen, on_select: Callable[[str], None], page: str = CONTROL
) -> None:
    """Open one `page` of the algorithm menu. `on_select` receives the selected rule's name."""
    from tdtui.ui.dialogs.menu import MenuItem

    lab = screen.lab
    active_rule = lab.timeline.settings.rule
    # Highlight the active rule, or else the link to its page.
    initial_key = FAMILY_KEYS.get(get_rule_page(active_rule))
    items = []
    for key, rule in get_rules_by_key(page, lab.rules).items():
        columns = (rule.equation.target, _describe_run_length(lab, rule))
        items.append(MenuItem(key, rule.label, partial(on_select, rule.name), columns))
        if rule is active_rule:
            initial_key = key
    if page == CONTROL:
        for family, key in FAMILY_KEYS.items():
            open_page = partial(open_algorithm_menu, screen, on_select, family)
            items.append(MenuItem(key, f"{family}…", open_page))

    initial_index = next((index for index, item in enumerate(items) if item.key == initial_key), 0)
    title = "Algorithm" if page == CONTROL else page.capitalize()
    screen.open_menu(f"{title}, and its target", items, initial_index=initial_index)


def _describe_run_length(lab: Lab, rule: Rule) -> str:
    """Return the episode count of the run of `rule`, or an empty string if it has not started."""
    timeline = lab.experiment.timelines.get(rule.name)
    if timeline is None or timeline.is_pristine:
        return ""
    return pluralize(max(timeline.episodes, timeline.relearn_target), rule.episode_noun)
