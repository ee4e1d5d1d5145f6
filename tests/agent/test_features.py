"""A kernel that omits the features that its run does not use gives the interpreter's results."""

from unittest import mock

import pytest
from agent_cases import build_test_learner, capture_learner_state, force_interpreter

import tdtui
from tdtui.agent.features import Feature
from tdtui.agent.learner import select_features
from tdtui.analysis.compare import runner
from tdtui.world.loader import load_text

pytestmark = pytest.mark.specialized_kernels

SETTINGS_BY_FEATURE = {
    Feature.SOFTMAX: {"temperature": 2},
    Feature.EPSILON_SCHEDULE: {"epsilon_schedule": "visits"},
    Feature.ALPHA_SCHEDULE: {"alpha_power": 0.7},
}


@pytest.mark.parametrize("feature", SETTINGS_BY_FEATURE)
def test_interleaved_kernel_with_one_feature_matches_interpreter(feature):
    world = tdtui.load("pits")
    changes = SETTINGS_BY_FEATURE[feature] | {"algo": "expected-sarsa", "episodes": 20}
    assert select_features(world.model, world.settings.with_changes(changes)) == {feature}
    with mock.patch.object(runner, "MAX_INTERPRETED_EPISODES", 0):
        (compiled,) = tdtui.compare(world, 5, threads=1, **changes)
    with force_interpreter():
        (interpreted,) = tdtui.compare(world, 5, **changes)
    assert compiled.curve.tolist() == interpreted.curve.tolist()
    assert compiled.start_value == interpreted.start_value


def test_changing_a_setting_selects_a_kernel_that_has_its_feature():
    world = tdtui.load("pits")

    def train(prepare_kernel):
        learner = build_test_learner(world)
        for changes in ({}, {"epsilon_decay": 0.5}):
            learner.configure(world.model, world.settings.with_changes(changes))
            prepare_kernel(learner)
            learner.advance(300)
        return capture_learner_state(learner)

    with force_interpreter():
        expected = train(lambda learner: None)
    assert train(lambda learner: learner.compile()) == expected


def test_features_include_those_of_later_maps():
    layout = """
        map = ["S.G"]
        tiles.x.reward = [-1, -3]
        [[changes]]
        step = 10
        map = ["SxG"]
    """
    world = load_text(layout, is_toml=True)
    assert world.model.deterministic
    assert select_features(world.model, world.settings) == {Feature.RANDOM_OUTCOMES}
