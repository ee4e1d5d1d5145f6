"""The pages of the lab's rule menus, and the shortcut key of each rule.

A page is named after a family. The first page, `CONTROL`, also has Dyna-Q and the user's rule.
"""

from collections.abc import Mapping

from tdtui.agent.rule import CONTROL, DYNAMIC_PROGRAMMING, PLANNING, PREDICTION, Rule

# The keys that open the other pages from the first one.
FAMILY_KEYS: dict[str, str] = {PLANNING: "m", PREDICTION: "p", DYNAMIC_PROGRAMMING: "d"}
USER_RULE_KEY = "0"
# Rules beyond the ninth of a page get these. No menu and no screen with a rule list binds them.
OVERFLOW_KEYS = "aefginorsuvwxyz"

# These are fixed, so that a new rule changes no existing key wherever it is registered.
_FIRST_PAGE_KEYS = {
    "q-learning": "1",
    "sarsa": "2",
    "expected-sarsa": "3",
    "double-q": "4",
    "n-step-sarsa": "5",
    "sarsa-lambda": "6",
    "q-lambda": "7",
    "dyna-q": "8",
    "monte-carlo": "9",
}


def get_rule_page(rule: Rule) -> str:
    """Return the first page that lists `rule`."""
    if rule.is_user_defined or rule.name in _FIRST_PAGE_KEYS:
        return CONTROL
    return rule.family


def get_rules_by_key(page: str, rules: Mapping[str, Rule]) -> dict[str, Rule]:
    """Return those of `rules` that are on `page`, in their order, keyed by shortcut."""
    if page == CONTROL:
        return _assign_first_page_keys(rules)
    keys = "123456789" + OVERFLOW_KEYS
    page_rules = [
        rule for rule in rules.values() if rule.family == page and not rule.is_user_defined
    ]
    return {keys[index]: rule for index, rule in enumerate(page_rules)}


def _assign_first_page_keys(rules: Mapping[str, Rule]) -> dict[str, Rule]:
    unused_keys = list(OVERFLOW_KEYS)
    rules_by_key = {}
    for rule in rules.values():
        if rule.is_user_defined:
            rules_by_key[USER_RULE_KEY] = rule
        elif rule.name in _FIRST_PAGE_KEYS:
            rules_by_key[_FIRST_PAGE_KEYS[rule.name]] = rule
        elif rule.family is CONTROL:
            rules_by_key[unused_keys.pop(0)] = rule
    return rules_by_key
