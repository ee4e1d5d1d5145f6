"""The step size of backups."""

from collections import Counter

import pytest
from exact_cases import build_world

import tdtui


@pytest.mark.parametrize("power", [1, 0.6])
def test_alpha_by_visits_is_inverse_power_of_visit_count(power):
    run = tdtui.Run(build_world("S#G"), alpha_power=power)
    visit_counts = Counter()
    for _ in range(40):
        update = run.step()
        visit_counts[update.action] += 1
        assert update.main_backup.alpha == pytest.approx(visit_counts[update.action] ** -power)
