"""Parses layouts into worlds, and compiles each world to an MDP."""
