"""`RunReport`: which statistics it has, and when it requests the expensive ones."""

from unittest.mock import Mock

import pytest

import tdtui
from tdtui.analysis import run_report
from tdtui.analysis.export import train_and_export
from tdtui.analysis.run_report import add_exact_values, build_run_report, report_finished_run
from tdtui.analysis.table_metrics import TableMetrics


def train_and_report(**overrides):
    world = tdtui.load("pits")
    learner, curve = train_and_export(world, world.settings.with_changes(overrides))
    return report_finished_run(world, learner, curve)


def rebuild_report(report, **options):
    run = report.world, report.learner, report.curve, report.path, report.objective
    return build_run_report(*run, exact=report.exact, **options)


def test_report_without_exact_values_has_path_but_no_errors():
    report = train_and_report()
    assert (report.path.outcome, report.path.move_count) == ("goal", 6)
    assert report.exact is report.errors is report.rms_error is report.greedy_return is None


def test_action_value_rule_gets_mean_errors_and_returns():
    report = add_exact_values(train_and_report())
    assert report.greedy_return == report.optimal.solution.start_value == -6
    assert report.exploring_return < report.greedy_return
    assert report.errors.path_error < report.errors.table_error
    assert report.rms_error is None


def test_state_value_rule_gets_only_rms_error():
    report = add_exact_values(train_and_report(algo="value-iteration"))
    assert report.rms_error == pytest.approx(0)
    assert report.errors is report.greedy_return is report.exploring_return is None


def test_small_table_without_returns_does_not_request_metrics():
    full_report = add_exact_values(train_and_report())
    get_metrics = Mock()
    report = rebuild_report(full_report, get_metrics=get_metrics, with_returns=False)
    get_metrics.assert_not_called()
    assert report.errors == full_report.errors
    assert report.greedy_return is None


def test_large_table_takes_errors_from_metrics_once_available(monkeypatch):
    full_report = add_exact_values(train_and_report())
    monkeypatch.setattr(run_report, "MAX_PAIRS_PER_FRAME", 0)
    assert rebuild_report(full_report, get_metrics=lambda: None).errors is None
    metrics = TableMetrics(path_error=1, table_error=2, greedy_return=3, exploring_return=4)
    assert rebuild_report(full_report, get_metrics=lambda: metrics).errors == (1, 2)
