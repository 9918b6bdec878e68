"""Applies the rules to one behavior, as its evidence comes in."""

from collections.abc import Mapping

from playfleet.core.evidence import Evidence
from playfleet.core.findings import Estimate, Finding
from playfleet.core.specs import BehaviorSpec
from playfleet.core.tags import EXPLAINED_VARIANCE
from playfleet.diagnosis import action_rules, return_rules, reward_rules, sensor_rules
from playfleet.diagnosis.facts import Facts, Peak
from playfleet.diagnosis.progress import Progress
from playfleet.settings.behavior import BehaviorSettings

# While one of these holds, nothing can be learned, and the symptoms would only mislead.
CAUSES = (sensor_rules.unscaled_observation, reward_rules.no_reward)
SYMPTOMS = (
    action_rules.saturated_actions,
    action_rules.unused_choice,
    action_rules.entropy_collapse,
    reward_rules.sparse_reward,
    reward_rules.long_episodes,
    return_rules.unexplained_returns,
)
OTHERS = (
    sensor_rules.constant_observation,
    sensor_rules.drifting_observation,
    reward_rules.timeouts,
    return_rules.reward_hacking,
    return_rules.collapse,
)


class Diagnosis:
    """One behavior's findings. A finding stands only while its rule still holds."""

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: BehaviorSettings,
        untrained: Estimate | None,
        begins_untrained: bool,
        findings: list[Finding],
    ) -> None:
        """`findings` are from before a resume, and stand until there is evidence to judge by."""
        self._spec, self._settings = spec, settings
        self.progress = Progress(untrained, begins_untrained)
        self.findings = findings
        self._explained_variance: float | None = None
        self._game_has_changed = False

    def begin_anew(self) -> None:
        """Forget the returns, which say nothing about another lesson or game."""
        self.progress = Progress(None, begins_untrained=False)
        self._game_has_changed = True

    def add_update(self, metrics: Mapping[str, float]) -> None:
        """Take an update's metrics."""
        if (new := metrics.get(EXPLAINED_VARIANCE)) is not None:
            old = new if self._explained_variance is None else self._explained_variance
            self._explained_variance = old + 0.1 * (new - old)

    def judge(self, evidence: Evidence, updates: int, peak: Peak | None) -> None:
        """Bring `findings` up to date. Each keeps the step at which it was first noticed."""
        step, name = evidence.distributions.step, self._spec.name
        self.progress.close_stages(step)
        facts = Facts(
            step=step,
            updates=updates,
            settings=self._settings,
            can_normalize=self._spec.uses_network_settings,
            game_has_changed=self._game_has_changed,
            evidence=evidence,
            progress=self.progress,
            peak=peak,
            explained_variance=self._explained_variance,
        )
        remarks = [remark for rule in CAUSES for remark in rule(facts)]
        rules = OTHERS if remarks else OTHERS + SYMPTOMS
        remarks += [remark for rule in rules for remark in rule(facts)]
        old = {(finding.kind, finding.subject): finding for finding in self.findings}
        new = {} if facts.knows_the_game else dict(old)
        for kind, message, subject in remarks:
            since = old[kind, subject].step if (kind, subject) in old else step
            new[kind, subject] = Finding(kind, name, since, f"{name}: {message}", subject)
        self.findings = list(new.values())
