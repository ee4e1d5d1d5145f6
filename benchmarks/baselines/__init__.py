"""The baselines: other implementations of Q-learning and SARSA on the cliff, and a minimal app."""
