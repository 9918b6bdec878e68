"""Keeps a run's findings, and tells the user of each one once."""

import logging
from collections.abc import Iterable, Sequence

from playfleet.core.findings import Estimate, Finding, Stage
from playfleet.core.learning import UpdateResult
from playfleet.core.lease import Episode, Statistics
from playfleet.core.specs import BehaviorSpec
from playfleet.diagnosis.diagnosis import Diagnosis
from playfleet.diagnosis.facts import Peak
from playfleet.runs.checkpoints.state import Best
from playfleet.runs.summary import BehaviorSummary, Summary
from playfleet.settings.behavior import BehaviorSettings
from playfleet_cluster.reporting.scoring import Window

log = logging.getLogger(__name__)


class Findings:
    """Passes what happens to the diagnosis of each behavior that is being trained."""

    def __init__(self, initial: Summary) -> None:
        """A resume goes on with the findings in `initial`, and does not warn of them again."""
        self._diagnoses: dict[str, Diagnosis] = {}
        self._carried = initial.findings
        self._earlier = dict(initial.behaviors)  # of the present game and lesson
        self._told: set[tuple[str, ...]] = {(f.behavior, f.kind, f.subject) for f in self._carried}

    @property
    def current(self) -> list[Finding]:
        """The findings that stand."""
        carried = [each for each in self._carried if each.behavior not in self._diagnoses]
        return carried + [each for of in self._diagnoses.values() for each in of.findings]

    def add_baselines_to(self, name: str, entry: BehaviorSummary) -> None:
        """Put into a behavior's summary what its returns and successes are compared with."""
        entry.untrained_return, entry.success_stages = self._baselines(name)

    def open(self, spec: BehaviorSpec, settings: BehaviorSettings, untrained: bool) -> None:
        """Begin to diagnose a behavior, or go on after a rollback."""
        earlier = [each for each in self.current if each.behavior == spec.name]
        first_return, stages = self._baselines(spec.name)
        self._diagnoses[spec.name] = Diagnosis(spec, settings, first_return, untrained, earlier)
        self._diagnoses[spec.name].progress.restore_stages(stages)

    def begin_anew(self, names: Iterable[str] | None = None) -> None:
        """Forget the returns of these behaviors, or of all, for another lesson or game."""
        for name in [*self._earlier, *self._diagnoses] if names is None else names:
            self._earlier.pop(name, None)
            if name in self._diagnoses:
                self._diagnoses[name].begin_anew()

    def add_episodes(self, name: str, episodes: Sequence[Episode]) -> None:
        """Take episodes of the present lesson and game."""
        if name in self._diagnoses:
            self._diagnoses[name].progress.add_episodes(episodes)

    def add_statistics(self, statistics: Statistics) -> None:
        """Take the game's own statistics.

        Of several behaviors, each gets those that name it: one's success may be another's failure.
        """
        for name, diagnosis in self._diagnoses.items():
            for (tag, _), values in statistics.items():
                if len(self._diagnoses) == 1 or name.casefold() in tag.casefold():
                    diagnosis.progress.add_statistic(tag, values)

    def add_update(
        self,
        name: str,
        result: UpdateResult,
        version: int,
        window: Window | None,
        best: Best | None,
    ) -> None:
        """Take an update, and judge the behavior if it has brought evidence."""
        diagnosis = self._diagnoses[name]
        diagnosis.add_update(result.metrics)
        if window and (result.evidence or diagnosis.progress.awaits_untrained):
            diagnosis.progress.note_returns([sample.total_return for sample in window.samples])
        if not result.evidence:
            return
        before = {(each.kind, each.subject) for each in diagnosis.findings}
        peak = Peak(best.steps, best.mean_return) if best else None
        diagnosis.judge(result.evidence, version, peak)
        for finding in diagnosis.findings:
            if self._is_news(name, finding.kind, finding.subject):
                log.warning("Finding: %s", finding.message)
        for kind, subject in before - {(each.kind, each.subject) for each in diagnosis.findings}:
            if self._is_news(name, kind, subject, "withdrawn"):
                log.info("%s: the finding %s no longer holds.", name, kind)

    def _baselines(self, name: str) -> tuple[Estimate | None, dict[str, list[Stage]]]:
        if diagnosis := self._diagnoses.get(name):
            return diagnosis.progress.untrained, diagnosis.progress.key_stages
        entry = self._earlier.get(name)
        return (entry.untrained_return, entry.success_stages) if entry else (None, {})

    def _is_news(self, *key: str) -> bool:
        is_new = key not in self._told
        self._told.add(key)
        return is_new
