"""Fixtures that audit traces from learners that share no code with the audit."""

from dataclasses import replace

import pytest
from audit_logs import format_options, run_audit, write_trace
from audit_programs import Program, sample_program, write_program_trace


@pytest.fixture
def trace_path(tmp_path):
    return tmp_path / "trace.csv"


@pytest.fixture(scope="module")  # Hypothesis does not accept a fixture of function scope
def audit_rows(tmp_path_factory):
    """A function that audits rows. It states the defaults of `generate_rows`, and `settings`."""
    path = tmp_path_factory.mktemp("audit") / "trace.csv"

    def audit(rows, algo="q-learning", *, with_next_action=False, format_number=str, **settings):
        write_trace(path, rows, with_next_action=with_next_action, format_number=format_number)
        defaults = {"algo": algo, "alpha": 0.5, "gamma": 0.9, "epsilon": 0.2, "q0": 0}
        return run_audit(path, *format_options(defaults | settings))

    return audit


@pytest.fixture
def audit_program(trace_path):
    """A function that audits `Program(**fields)` in `trace_path`, with further `arguments`."""

    def audit(*arguments, **fields):
        program = Program(**fields)
        write_program_trace(trace_path, program)
        return run_audit(trace_path, *format_options(program.stated_settings), *arguments)

    return audit


@pytest.fixture
def audit_seed(trace_path):
    """A function that audits a seed's program with `mistake`, and adds `revealing_count`."""

    def audit(seed, mistake):
        program = replace(sample_program(seed), mistake=mistake)
        revealing_count = write_program_trace(trace_path, program)
        result = run_audit(trace_path, *format_options(program.stated_settings))
        result.revealing_count = revealing_count
        return result

    return audit
