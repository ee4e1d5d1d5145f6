"""A batch whose seeds are trained together, by the compiled loop that interleaves their steps."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tdtui.agent.episode_stats import LearningCurve
from tdtui.agent.features import Feature
from tdtui.agent.interleaving import (
    allocate_lanes,
    get_run_view,
    replicate_tables,
    run_interleaved,
)
from tdtui.agent.kernel import CompiledKernel
from tdtui.agent.learner import Learner
from tdtui.agent.sampling import draw_start_state, hash_counter
from tdtui.agent.training import UNLIMITED
from tdtui.agent.types import TRACE_COLUMNS, Array, LoopOutputs
from tdtui.agent.user.learner import TRIAL_MISMATCH, get_trial_length
from tdtui.agent.user.rule import RuleError, UserRule
from tdtui.analysis.compare.batch import EpisodeBatch, KernelExamples
from tdtui.analysis.compare.config import ComparisonSpec
from tdtui.analysis.compare.variants import Variant
from tdtui.analysis.learners import create_learner

TRIAL_EPISODES = 10  # on which a user's interleaved rule is compared with a single run

_NO_TRACE_ROWS = np.zeros((0, len(TRACE_COLUMNS)))


class InterleavingError(Exception):
    """The compiled code of a user's `rule` failed, so its seeds must be trained one at a time.

    Only a single run can hand a step to the interpreter, which either succeeds or names the line.
    """

    def __init__(self, rule: UserRule) -> None:
        super().__init__(rule.name)
        self.rule = rule


class InterleavedBatch(EpisodeBatch):
    """Runs of a fixed number of episodes, trained by `run_interleaved`.

    Its `learner` is never trained. It provides the settings and the initial tables.
    """

    trains_runs_together = True

    def __init__(
        self, variant: Variant, spec: ComparisonSpec, seeds: range, stop_flag: Array
    ) -> None:
        super().__init__(variant, spec, seeds, stop_flag)
        self._tables = replicate_tables(self.learner.agent, self._rngs)
        self.q = self._tables.q
        self._lanes = allocate_lanes()
        self._kernel = self.learner.kernel._replace(
            function=run_interleaved,
            rule_attributes=(
                "update_adapter",
                "action_selector",
                "needs_next_action",
                "learns_state_values",
            ),
            features=self._select_features(),
        )

    def _select_features(self) -> frozenset[Feature]:
        features = self.learner.kernel.features | {Feature.BRANCHLESS_SELECTION}
        has_schedule = "visits" in (self._settings.alpha_schedule, self._settings.epsilon_schedule)
        if has_schedule or self.learner.rule.may_read_visits:
            return features
        return features - {Feature.VISIT_COUNTS}

    @property
    def is_interpreting_user_rule(self) -> bool:
        return False

    def _count_chunk_episodes(self) -> int:
        """Estimate the count from the lanes, which take the runs in order."""
        chunk_length: int = self._buffer.returns.shape[1]
        finished_run_count = int(self._lanes["run"].min())
        return finished_run_count * chunk_length + int(self._lanes["episode"].sum())

    def _get_training_examples(self) -> KernelExamples:
        return {self._kernel: self._build_arguments(past_episodes=0)}

    def _build_arguments(self, past_episodes: int) -> tuple[Any, ...]:
        buffer = self._buffer
        return (
            self.learner.agent,
            self.learner.model.dynamics,
            self._tables,
            self._lanes,
            past_episodes,
            LoopOutputs(buffer.returns, buffer.lengths, buffer.measures, _NO_TRACE_ROWS),
            self._stop_flag,
        )

    def _train(self) -> None:
        super()._train()
        mdp = self.learner.model
        self.start_visits = self._tables.visits[:, mdp.starts]
        if len(mdp.starts) > 1:
            # A single run ends by drawing its next start state, which evaluation must follow.
            for rng in self._tables.rng:
                draw_start_state(mdp.dynamics, rng.data)

    def _train_chunk(self, chunk: range) -> None:
        rule = self.learner.rule
        compiled = self._kernel.compiled
        if isinstance(rule, UserRule):
            if compiled is None or not self._try_user_rule(rule, compiled, chunk):
                raise InterleavingError(rule)
        else:
            assert compiled
            compiled(*self._build_arguments(chunk.start))
        self._lanes.fill(0)  # so that the progress does not count the chunk twice

    def _try_user_rule(self, rule: UserRule, compiled: CompiledKernel, chunk: range) -> bool:
        """Train `chunk`. Return False if `compiled` is rejected or a step needs the interpreter."""
        try:
            if not compiled.verified_steps and not self._verify_kernel(compiled):
                rule.disable_compilation(TRIAL_MISMATCH)
                return False
            compiled(*self._build_arguments(chunk.start))
        except Exception:
            return False
        return not self.learner.model.find_invalid_values(self.q).any()

    def _verify_kernel(self, compiled: CompiledKernel) -> bool:
        """Return whether a few short episodes give the same tables as in a single run."""
        max_steps = max(1, get_trial_length(self.learner.q) // TRIAL_EPISODES)
        settings = replace(self._settings, max_steps=max_steps, seed=self.seeds[0])
        reference = create_learner(
            self.learner.model, settings, LearningCurve(), self.learner.measure
        )
        tables = replicate_tables(reference.agent, np.array([hash_counter(settings.seed)], "u8"))
        returns, measures = np.empty((2, 1, TRIAL_EPISODES))
        lengths = np.empty((1, TRIAL_EPISODES), np.int64)
        outputs = LoopOutputs(returns, lengths, measures, _NO_TRACE_ROWS)
        never_stop = np.zeros(1, np.bool_)
        dynamics = reference.model.dynamics
        compiled(reference.agent, dynamics, tables, allocate_lanes(), 0, outputs, never_stop)

        _train_reference(reference)
        run_tables = get_run_view(tables, 0)
        actual_arrays = run_tables.q, *run_tables.memory
        expected_arrays = reference.q, *reference.agent.memory
        if not all(map(np.array_equal, actual_arrays, expected_arrays)):
            return False
        compiled.verified_steps = reference.position.steps
        return True


def _train_reference(reference: Learner) -> None:
    with suppress(RuleError):  # compiled code did not raise, so the tables then differ
        while reference.position.episodes < TRIAL_EPISODES:
            reference.advance(UNLIMITED, TRIAL_EPISODES - reference.position.episodes)
