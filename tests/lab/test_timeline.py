"""After any sequence of commands, a timeline equals a step-by-step replay from its start."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
from agent_cases import capture_learner_state, compile_rule
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from saved_labs import create_trained_lab, run_to_completion, save_lab

import tdtui
from tdtui.agent.episode_stats import EpisodeList
from tdtui.agent.rules import RULES
from tdtui.agent.types import FORCED, NO_ACTION
from tdtui.analysis.learners import create_learner
from tdtui.lab import checkpoints, navigation, serialization
from tdtui.lab.state import Lab
from tdtui.lab.timeline import Timeline
from tdtui.world.loader import load_text

RULES_TEXT = "slip = 0.2\nstep_reward = [-2, 1]\n[agent]\nmax_steps = 12\ngamma = 0.9\n"
WORLDS = [
    load_text(f'map = "{rows}"\n{RULES_TEXT}', is_toml=True)
    for rows in (r"S..G\n.#C.\nS..P", r"S#.G\n....\n.C.P")
]


class Event(NamedTuple):
    step: int
    kind: str  # "settings", "world", "action" or "next_action"
    value: Any


class ReferenceRun:
    """The test oracle: a list of events, replayed with no checkpoints or batches."""

    def __init__(self, world, initial_settings):
        self.base_world = world
        self.initial_settings = initial_settings
        self.events = []
        self.steps = 0

    def discard_future(self):
        """Delete the later events, and move the last world edit among them to the current step."""
        future_edits = [
            event for event in self.events if event.step > self.steps and event.kind == "world"
        ]
        self.events = [event for event in self.events if event.step <= self.steps]
        if future_edits:
            self.events.append(future_edits[-1]._replace(step=self.steps))

    def add_event(self, kind, value):
        self.discard_future()
        self.events.append(Event(self.steps, kind, value))

    def replay(self, until=None):
        """Replay to `steps`, and on to `until` if given. Return the learner and its last update."""
        learner = create_learner(self.base_world.model, self.initial_settings, EpisodeList())
        update = None
        while True:
            next_action = self.apply_due_events(learner)
            if learner.position.steps >= self.steps and (not until or until(learner)):
                self.steps = learner.position.steps
                return learner, update
            update = learner.step(next_action)

    def replay_learner(self):
        learner, _ = self.replay()
        return learner

    def apply_due_events(self, learner):
        """Apply the events at the learner's step, and return the forced next action."""
        next_action = NO_ACTION
        for event in self.events:
            if event.step != learner.position.steps:
                continue
            if event.kind == "settings":
                learner.configure(learner.model, event.value)
            elif event.kind == "world":
                learner.configure(event.value.model, learner.settings)
                learner.restart_episode()
                next_action = NO_ACTION
            elif event.kind == "action":
                learner.force_action(event.value)
            else:
                next_action = event.value
        return next_action


class LabMachine(RuleBasedStateMachine):
    @initialize(algo=st.sampled_from(list(RULES)), seed=st.integers(0, 99))
    def open_lab(self, algo, seed):
        compile_rule("sarsa")  # so that both compiled and interpreted batches are covered
        self.lab = Lab.from_world(WORLDS[0], {"algo": algo, "seed": seed, "on_edit": "keep-table"})
        self.references = {algo: ReferenceRun(WORLDS[0], self.lab.timeline.settings)}

    @property
    def reference(self):
        return self.references[self.lab.experiment.algo]

    @rule(count=st.integers(1, 5))
    def run_steps(self, count):
        for _ in range(count):
            self.lab.timeline.step()
        self.reference.steps += count

    @rule(count=st.integers(1, 25))
    def run_episodes(self, count):
        target_episode = self.reference.replay_learner().position.episodes + count
        run_to_completion(navigation.run_episodes(self.lab.timeline, count))
        self.reference.replay(until=lambda learner: learner.position.episodes == target_episode)

    @rule(count=st.integers(1, 4))
    def rewind_steps(self, count):
        for _ in range(count):
            run_to_completion(navigation.rewind_step(self.lab.timeline))
        self.reference.steps = max(0, self.reference.steps - count)

    @rule()
    def rewind_episode(self):
        run_to_completion(navigation.rewind_episode(self.lab.timeline))
        reference = self.reference
        if reference.replay_learner().position.episode_steps == 0:
            reference.steps = max(0, reference.steps - 1)
        reference.steps -= reference.replay_learner().position.episode_steps

    @rule(
        key=st.sampled_from(
            ["alpha", "epsilon", "gamma", "lambda", "epsilon_decay", "temperature"]
        ),
        value=st.sampled_from([0.25, 0.5, 1.0]),
    )
    def change_setting(self, key, value):
        old_values = self.lab.timeline.settings.to_dict()
        new_values = self.lab.timeline.settings.with_changes({key: value}).to_dict()
        changes = {
            name: new_value
            for name, new_value in new_values.items()
            if name == key or new_value != old_values[name]
        }
        for reference in self.references.values():
            old_settings = reference.replay_learner().settings
            new_settings = tdtui.Settings().with_changes(old_settings.to_dict() | changes)
            if not reference.steps and not reference.events:
                reference.initial_settings = new_settings
            elif new_settings != old_settings:
                reference.add_event("settings", new_settings)
        self.lab.change_settings({key: value})

    @precondition(lambda self: self.lab.timeline.settings.rule.is_sample_based)
    @rule(action=st.integers(0, 3))
    def force_action(self, action):
        reference = self.reference
        needs_next_action = RULES[self.lab.experiment.algo].needs_next_action

        def find_pending_update():
            learner = reference.replay_learner()
            if needs_next_action and learner.position.choice_kind == FORCED:
                return learner.step()
            return None

        reference.discard_future()
        pending_update = find_pending_update()
        completes_update = pending_update and not pending_update.terminated
        reference.add_event("next_action" if completes_update else "action", action)
        if completes_update or not needs_next_action:
            reference.steps += 1
        pending_update = find_pending_update()
        if pending_update and pending_update.terminated:
            reference.steps += 1
        self.lab.timeline.force_action(action)

    @precondition(lambda self: all(reference.steps for reference in self.references.values()))
    @rule(world=st.sampled_from(WORLDS))
    def reload_world_keeping_tables(self, world):
        assert self.lab.reload_world(world)
        for algo, reference in self.references.items():
            reference.add_event("settings", self.lab.experiment.timelines[algo].settings)
            reference.add_event("world", world)

    @rule(algo=st.sampled_from(list(RULES)))
    def switch_algorithm(self, algo):
        self.lab.switch_algorithm(algo)
        self.references.setdefault(algo, ReferenceRun(self.lab.world, self.lab.timeline.settings))

    @precondition(lambda self: self.reference.steps)
    @rule(save_in_between=st.booleans())
    def reset_and_undo(self, save_in_between):
        self.lab.reset_runs()
        assert self.lab.timeline.steps == 0
        if save_in_between:
            self.save_and_load()
        self.lab.restore_undo_entry(*self.lab.find_undo_entries())

    @rule()
    def save_and_load(self):
        with tempfile.TemporaryDirectory() as directory:
            self.lab = serialization.load_lab(save_lab(self.lab, Path(directory, "lab.tdtui")))

    @invariant()
    def check_timeline_equals_reference(self):
        timeline = self.lab.timeline
        learner, update = self.reference.replay()
        assert timeline.learner.position == learner.position
        assert timeline.settings == learner.settings
        assert capture_learner_state(timeline.learner) == capture_learner_state(learner)
        returns = learner.episode_sink.returns
        assert timeline.curve.return_sums[: len(returns)].tolist() == returns.tolist()
        assert timeline.curve.recent_returns.tolist() == returns[-100:].tolist()
        assert timeline.last_update == update


LabMachine.TestCase.settings = settings(
    max_examples=30, stateful_step_count=25, derandomize=True, deadline=None
)
TestTimelineEqualsReference = LabMachine.TestCase


def record_replay_start_steps(monkeypatch):
    """Return a list that receives the start step of every later replay."""
    start_steps = []
    create_replay = Timeline.create_replay

    def record_and_create_replay(timeline, checkpoint):
        start_steps.append(checkpoint.steps)
        return create_replay(timeline, checkpoint)

    monkeypatch.setattr(Timeline, "create_replay", record_and_create_replay)
    return start_steps


def test_rewind_step_after_million_episodes_has_short_replay_and_few_checkpoints(monkeypatch):
    compile_rule("q-learning")
    timeline = create_trained_lab(1_000_000).timeline
    assert len(timeline.checkpoints) <= checkpoints.ACTIVE_LIMITS.max_count
    end_step = timeline.steps
    expected_q = timeline.learner.q.copy()

    start_steps = record_replay_start_steps(monkeypatch)
    for _ in range(50):
        run_to_completion(navigation.rewind_step(timeline))
    assert timeline.steps == end_step - 50
    assert min(start_steps) > end_step - 1000
    for _ in range(50):
        timeline.step()
    assert np.array_equal(timeline.learner.q, expected_q)


def test_rewind_episode_in_large_world_replays_in_proportion_to_distance(monkeypatch):
    compile_rule("q-learning")
    rows = ["S" + "." * 511, *["." * 512] * 510, "." * 511 + "G"]
    world = load_text(f"map = {rows}\nslip = 0.2", is_toml=True)
    timeline = Lab.from_world(world).timeline
    for _ in range(60):  # a checkpoint for each episode, however fast this machine is
        run_to_completion(navigation.run_episodes(timeline, 1))
        timeline.add_checkpoint()
    end_step = timeline.steps

    start_steps = record_replay_start_steps(monkeypatch)
    for _ in range(6):
        run_to_completion(navigation.rewind_episode(timeline))
        assert end_step - min(start_steps) < 4 * (end_step - timeline.steps)


@pytest.mark.parametrize("episode", [1, 40, 99, 100, 130])
def test_seek_episode_matches_direct_training_in_both_directions(episode):
    timeline = create_trained_lab(100).timeline
    run_to_completion(navigation.seek_episode(timeline, episode))
    run = tdtui.Run(tdtui.load("pits"))
    run.train(episode)
    assert timeline.steps == run.steps == timeline.last_update.step_number
    assert np.array_equal(timeline.learner.q.ravel(), run.q.ravel())
