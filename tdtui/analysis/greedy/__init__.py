"""Evaluate the greedy policy of a table under the step limit, for `train`, `compare` and the lab.

`evaluation` is the entry point. Its `kernels` choose a method for each table: the exact moments of
the policy's Markov `chain`, by propagation, by state `reduction` or by `squaring`, or sampled
`episodes` if that chain is too large.
"""
