"""The audit allows for the rounding of a log, and for no more than that."""

import numpy as np
import pytest
from audit_logs import ALGOS, generate_rows, map_columns, run_audit, write_trace
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

PRECISE_FORMATS = {
    "full": str,
    "as a double": lambda number: repr(float(number)),
    "%g": "{:g}".format,
    "spreadsheet": lambda number: format(number, ".2E" if abs(number) < 1e-4 else ".9f"),
}
COARSE_FORMATS = {
    "1 decimal": "{:.1f}".format,
    "2 decimals": "{:.2f}".format,
    "round(4)": lambda number: str(round(float(number), 4)),
    "%.3g": "{:.3g}".format,
    "%.2g": "{:.2g}".format,
    "%.2e": "{:.2e}".format,
}
NUMBER_FORMATS = PRECISE_FORMATS | COARSE_FORMATS


@hypothesis_settings(derandomize=True, deadline=None, max_examples=120)
@given(
    algo=st.sampled_from(ALGOS),
    rates=st.fixed_dictionaries(
        {
            "alpha": st.sampled_from([0.01, 0.1, 1 / 3, 0.5, 1]),
            "gamma": st.sampled_from([0, 0.9, 0.99, 1]),
            "epsilon": st.sampled_from([0, 0.1, 1]),
        }
    ),
    q0=st.sampled_from([0, 0, 5, -0.123456, 100]),
    run=st.fixed_dictionaries(
        {
            "reward_scale": st.sampled_from([1, 1, 0.04, 1e-7, 1e9]),
            "dtype": st.sampled_from([float, np.float32]),
            "noisy_rewards": st.booleans(),
            "row_count": st.sampled_from([1, 3, 20, 400]),
            "seed": st.integers(0, 1000),
        }
    ),
    format_name=st.sampled_from(list(NUMBER_FORMATS)),
    with_next_action=st.booleans(),
)
def test_right_trace_is_never_wrong_in_any_number_format(
    audit_rows, algo, rates, q0, run, format_name, with_next_action
):
    settings = rates | {"q0": q0 * run["reward_scale"]}
    result = audit_rows(
        generate_rows(algo, **settings, **run),
        algo,
        with_next_action=with_next_action,
        format_number=NUMBER_FORMATS[format_name],
        actions=3,
        **settings,
    )
    # Rounding can give exactly the numbers of a mistake, such as a column of zeros.
    # A spreadsheet keeps only three digits of a tiny number.
    is_tiny_in_spreadsheet = format_name == "spreadsheet" and run["reward_scale"] < 1e-4
    is_coarse = format_name in COARSE_FORMATS or is_tiny_in_spreadsheet
    asks_for_digits = is_coarse and "log q in full" in result.message
    assert result.ok or asks_for_digits, result.message


def test_small_error_is_found_in_full_precision_log(audit_rows):
    rows = generate_rows()
    rows[300].q *= 1.0001
    assert audit_rows(rows).line == 302


def test_exact_integers_get_no_rounding_tolerance(audit_rows):
    rows = generate_rows(alpha=1, gamma=1)
    assert audit_rows(rows, alpha=1, gamma=1).ok
    rows[300].q += 1
    assert audit_rows(rows, alpha=1, gamma=1).line == 302
    assert audit_rows(generate_rows(alpha=0.1, dtype=int), alpha=0.1).line == 2


@pytest.mark.parametrize("precision", [8, 5])
def test_rounding_of_numpy_arrays_is_tolerated(trace_path, precision):
    def format_array(value):
        return np.array2string(np.array([value]), precision=precision)

    rows = generate_rows(alpha=0.002, reward_scale=0.03)
    rows = map_columns(rows, terminated=lambda flag: str(np.array([flag])))
    options = ["--alpha=0.002", "--gamma=0.9"]
    assert run_audit(write_trace(trace_path, rows, format_number=format_array), *options).ok
    rows[300].q += 30 * 10**-precision
    assert not run_audit(write_trace(trace_path, rows, format_number=format_array), *options).ok
