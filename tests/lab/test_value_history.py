"""A cell's history holds the values that the run had at the sampled steps."""

import numpy as np
from saved_labs import create_trained_lab, run_to_completion

import tdtui
from tdtui.lab import navigation
from tdtui.lab.state import Lab
from tdtui.world.loader import load_layout

START_STATE = 20  # cell (4, 0) of pits


def get_start_state_history(timeline):
    return timeline.value_history.get_state_history(timeline.learner, START_STATE, max_rows=1000)


def test_state_history_matches_values_at_sampled_steps():
    timeline = create_trained_lab(60).timeline
    run = tdtui.Run(tdtui.load("pits"))
    values_by_step = {}
    while run.steps < timeline.steps:
        run.step()
        values_by_step[run.steps] = run.q[4, 0].copy()
    sampled_values = [
        values_by_step[sample.steps]
        for sample in timeline.value_history.samples
        if sample.steps < timeline.steps
    ]
    assert len(sampled_values) > 20
    expected = [[0] * 4, *sampled_values, values_by_step[run.steps]]
    np.testing.assert_allclose(get_start_state_history(timeline), expected, rtol=1e-6)


def test_state_history_after_branch_excludes_discarded_future():
    branched_lab = create_trained_lab(40)
    expected_lab = create_trained_lab(0)
    for lab in (branched_lab, expected_lab):
        run_to_completion(navigation.seek_episode(lab.timeline, 5))
        lab.change_settings({"alpha": 0.9})
        run_to_completion(navigation.run_episodes(lab.timeline, 35))
    np.testing.assert_array_equal(
        get_start_state_history(branched_lab.timeline),
        get_start_state_history(expected_lab.timeline),
    )


def test_samples_omit_unavailable_actions():
    timeline = Lab.from_world(load_layout("inventory")).timeline
    timeline.step()
    assert [len(sample.pairs) for sample in timeline.value_history.samples] == [1]
