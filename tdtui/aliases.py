"""The usual names of a transition's fields, in CSV headings and in a function's parameters."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

_SPACE_SEPARATED_ALIASES = {
    "episode": "episode ep episode_id episode_num i_episode",
    "state": "state s obs observation current_state old_state cur_state curr_state "
    "prev_state previous_state last_state",
    "action": "action a act current_action cur_action curr_action prev_action last_action",
    "reward": "reward r rew",
    "next_state": "next_state new_state state2 state' s2 s' sp ns next_s s_next next_obs new_obs "
    "obs2 next_observation new_s s_new state_next state_new obs_next new_observation",
    "terminated": "terminated term terminal done is_done is_terminal",
    "q": "new_q q_new q_after updated_q q q_value q_sa Q(s,a)",
    "truncated": "truncated trunc",
    "next_action": "next_action action2 action' a2 a' next_a a_next ap new_action new_a "
    "action_next",
    "run": "run run_id",
}
# The names of each column of a trace, the preferred one first. Compare them by `normalize_name`.
COLUMN_ALIASES = {
    column: tuple(aliases.split()) for column, aliases in _SPACE_SEPARATED_ALIASES.items()
}
# The names of each argument of a user's function. There, `q` is the whole table.
PARAMETER_ALIASES = {
    "q": ("q", "q_table", "q_values", "q_vals", "q_matrix", *COLUMN_ALIASES["q"]),
    "v": ("v", "v_table", "v_values", "state_values"),
    "visits": ("visits",),
    "state": COLUMN_ALIASES["state"],
    "action": COLUMN_ALIASES["action"],
    "reward": COLUMN_ALIASES["reward"],
    "next_state": COLUMN_ALIASES["next_state"],
    "next_action": COLUMN_ALIASES["next_action"],
    "terminated": COLUMN_ALIASES["terminated"],
    "truncated": COLUMN_ALIASES["truncated"],
    "alpha": ("alpha", "lr", "learning_rate", "step_size", "α"),
    "gamma": ("gamma", "discount", "discount_factor", "discount_rate", "γ"),
    "epsilon": ("epsilon", "eps", "exploration_rate", "ε"),
    "random": ("random",),
}
# The names that users give to the settings of the multi-step rules, by the settings' keys.
SETTING_ALIASES = {
    "lambda": (
        *("lambda_", "lam", "lambd", "lamb", "lmbda", "lamda", "lmbd", "_lambda", "λ"),
        *("lambda_value", "trace_decay", "decay"),
    ),
    "n": ("n", "n_step", "n_steps", "num_steps"),
}


@lru_cache(maxsize=1024)
def normalize_name(name: str) -> str:
    """Return one form of `name` for "Next State" and "nextState", and for s′, s_ and s_prime."""
    with_apostrophe = re.sub(r"(_|prime|[′’])$", "'", name.strip().lower())
    return re.sub(r"[\s_#-]", "", with_apostrophe)


def resolve_alias(name: str, aliases: Mapping[str, Sequence[str]]) -> str | None:
    """Return the key of `aliases` that lists some spelling of `name`, or None."""
    normalized = normalize_name(name)
    for key, spellings in aliases.items():
        if normalized in map(normalize_name, spellings):
            return key
    return None
