"""The registry of built-in update rules.

To add a rule, define its class in the module of its family and add an instance to `_REGISTRY`.
"""

from tdtui.agent.rule import Rule
from tdtui.agent.rules import control, dynamic_programming, planning, prediction

# Menus, help and comparisons list the rules in this order.
_REGISTRY = (
    control.QLearning(),
    control.Sarsa(),
    control.ExpectedSarsa(),
    control.DoubleQ(),
    control.NStepSarsa(),
    control.SarsaLambda(),
    control.QLambda(),
    planning.DynaQ(),
    control.MonteCarlo(),
    planning.DynaQPlus(),
    planning.PrioritizedSweeping(),
    prediction.TD(),
    prediction.NStepTD(),
    prediction.TDLambda(),
    prediction.MonteCarloPrediction(),
    dynamic_programming.PolicyEvaluation(),
    dynamic_programming.ValueIteration(),
    dynamic_programming.PolicyIteration(),
)

RULES: dict[str, Rule] = {rule.name: rule for rule in _REGISTRY}
DEFAULT_ALGO = control.QLearning.name
# The two rules that are compared unless others are named.
DEFAULT_ALGO_PAIR: tuple[str, ...] = (DEFAULT_ALGO, control.Sarsa.name)
