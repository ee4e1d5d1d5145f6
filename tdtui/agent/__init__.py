"""The learning core: update rules, policies and training loops over a tabular MDP."""
