"""Train many seeds of several variants, and summarize each variant.

`variants` expands lists of settings into variants, and `config` specifies what is measured.
`runner` divides each variant's seeds into batches and schedules them on threads. A `batch` trains
its seeds, records their `curves` and evaluates their greedy policies. An `accumulator` reduces the
batches of one variant to a `result`. `ranking` orders results, and `export` converts them to JSON
and CSV.
"""

from tdtui.analysis.compare.config import ComparisonSpec
from tdtui.analysis.compare.result import Result
from tdtui.analysis.compare.runner import run_comparison
from tdtui.analysis.compare.variants import Variant, build_variants

__all__ = ["ComparisonSpec", "Result", "Variant", "build_variants", "run_comparison"]
