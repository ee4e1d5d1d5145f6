"""Analysis of worlds and runs: exact values, greedy paths, reports, comparisons and audits."""
