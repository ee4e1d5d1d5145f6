"""The expansion of lists of settings into variants."""

import numpy as np
import pytest

import tdtui
from tdtui.analysis.compare.variants import WorldVariant, build_variants


def test_build_variants_yields_each_combination_once():
    worlds = [WorldVariant(tdtui.load("cliff"), {})]
    variants = build_variants(worlds, {"alpha": np.array([0.2, 0.4, 0.2]), "lambda_": 0.5})
    all_settings = [variant.settings for variant in variants]
    actual = [
        (settings.algo, settings.alpha, settings.lambda_, settings.max_steps)
        for settings in all_settings
    ]
    assert actual == [
        (algo, alpha, 0.5, 100_000) for algo in ("q-learning", "sarsa") for alpha in (0.2, 0.4)
    ]


def test_rule_that_ignores_swept_setting_runs_once():
    world = tdtui.load("S.P\n..G\n", {"slip": 0.2, "agent.max_steps": 9})
    algos = ["sarsa", "n-step-sarsa", "value-iteration"]
    results = tdtui.compare(world, 2, algo=algos, n=[1, 2], alpha=[0.1, 0.5], episodes=2, sweeps=2)
    expected_algos = ["sarsa"] * 2 + ["n-step-sarsa"] * 4 + ["value-iteration"]
    assert [result.settings.algo for result in results] == expected_algos
    assert [result.seeds for result in results] == [2] * 6 + [1]


def test_dict_gives_each_rule_its_values_and_others_the_default():
    results = tdtui.compare(
        "pits",
        1,
        episodes=2,
        algo=["sarsa", "q-learning", "double-q"],
        alpha={"sarsa": [0.2, 0.3], "q-learning": 0.7, "dyna-q": 0.9},
    )
    default_alpha = tdtui.load("pits").settings.alpha
    expected = [("sarsa", 0.2), ("sarsa", 0.3), ("q-learning", 0.7), ("double-q", default_alpha)]
    assert [(result.settings.algo, result.settings.alpha) for result in results] == expected
    swept_values = [result.swept_values for result in results]
    assert [(values["algo"], values["alpha"]) for values in swept_values] == expected


@pytest.mark.parametrize(
    ("choices", "expected_message"),
    [
        ({"seed": [1, 2]}, "seed takes one number"),
        ({"alpha": []}, "alpha has no values"),
        ({"alpha": [0.1, 7]}, "alpha must be"),
        ({"n": [1, 2]}, "changes nothing without n-step-sarsa"),
        ({"episodes": range(1, 10**9)}, "more than 1,000 values"),
        ({"episodes": range(1, 999), "max_steps": range(1, 999)}, "1,000 variants"),
    ],
)
def test_compare_rejects_invalid_setting_lists(choices, expected_message):
    with pytest.raises(tdtui.InputError, match=expected_message):
        tdtui.compare("pits", **choices)
