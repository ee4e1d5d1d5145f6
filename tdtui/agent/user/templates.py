"""The templates of rule files, which `tdtui new` and the lab write."""

from tdtui.agent.rule import Rule
from tdtui.errors import InputError, suggest_choices

_CONTROL_RULE_TEMPLATE = '''\
"""My {label}"""

{imports}# Run it with: tdtui pits --algo {file_name}
# The lab learns afresh each time you save. update gets the parameters that it names:
#   q, visits    tables by state and action
#   state, action, reward, next_state, next_action, terminated, truncated
#   alpha, gamma, epsilon, random
# Any other parameter with a number as its default is a setting of your own.


def update(q, state, action, reward, next_state, {parameters}terminated, alpha, gamma):
{preparation}    next_value = {next_value}
    target = reward if terminated else reward + gamma * next_value
    delta = target - q[state, action]
    q[state, action] += alpha * delta
'''
_PREDICTION_RULE_TEMPLATE = '''\
"""My TD(0)"""

# Run it with: tdtui random-walk --algo {file_name}
# A rule that names v learns the values of --policy. update gets the parameters that it names:
#   v, visits    tables by state
#   state, action, reward, next_state, terminated, truncated, alpha, gamma, random
# Any other parameter with a number as its default is a setting of your own.


def update(v, state, reward, next_state, terminated, alpha, gamma):
    target = reward if terminated else reward + gamma * v[next_state]
    delta = target - v[state]
    v[state] += alpha * delta
'''
_CONTROL_RULE_FIELDS = {
    "q-learning": {
        "label": "Q-learning",
        "parameters": "",
        "imports": "",
        "preparation": "",
        "next_value": "max(q[next_state])",
    },
    "sarsa": {
        "label": "SARSA",
        "parameters": "next_action, ",
        "imports": "",
        "preparation": "",
        "next_value": "q[next_state, next_action]",
    },
    "expected-sarsa": {
        "label": "Expected SARSA",
        "parameters": "epsilon, ",
        "imports": "import math\n\n",
        "preparation": (
            "    total, count = 0.0, 0\n"
            "    for value in q[next_state]:\n"
            "        if value > -math.inf:  # skips unavailable actions\n"
            "            total += value\n"
            "            count += 1\n"
        ),
        "next_value": "(1 - epsilon) * max(q[next_state]) + epsilon * total / count",
    },
}
TEMPLATE_NAMES = (*_CONTROL_RULE_FIELDS, "td")  # the built-in rules that have a template


def select_closest_template(rule: Rule) -> str:
    """Return the name of `rule` if it has a template, or else that of its one-step relative."""
    if rule.name in TEMPLATE_NAMES:
        return rule.name
    if rule.learns_state_values:
        return "td"
    return "sarsa" if rule.is_on_policy else "q-learning"


def render_rule_template(algo: str, file_name: str) -> str:
    """Return the source of a rule file that implements `algo`. Its comments mention `file_name`."""
    name = algo.lower().replace("_", "-")
    if name == "td":
        return _PREDICTION_RULE_TEMPLATE.format(file_name=file_name)
    if name not in _CONTROL_RULE_FIELDS:
        hint = suggest_choices(name, TEMPLATE_NAMES)
        raise InputError(f"there is no rule to start from called {algo!r}. {hint}")
    return _CONTROL_RULE_TEMPLATE.format(file_name=file_name, **_CONTROL_RULE_FIELDS[name])
