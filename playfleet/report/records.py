"""Reads all that a report shows from a run's folder."""

from collections.abc import Mapping
from dataclasses import dataclass

from playfleet.comparison.curves import Curve, Scalars
from playfleet.comparison.history import History, history_of, read_scalars
from playfleet.core.errors import UsageError
from playfleet.core.findings import Distributions
from playfleet.runs.distributions import read_distributions
from playfleet.runs.references import Reference
from playfleet.runs.summary import BehaviorSummary, Summary
from playfleet.settings import uris


@dataclass(frozen=True, slots=True)
class BehaviorRecords:
    """What a run has recorded of one behavior."""

    name: str
    summary: BehaviorSummary
    scalars: Scalars
    score: Curve | None
    distributions: Distributions | None


@dataclass(frozen=True, slots=True)
class RunRecords:
    """What a run has recorded. A run of mlagents-learn has an empty summary."""

    history: History
    summary: Summary
    behaviors: Mapping[str, BehaviorRecords]


def read_records(run: Reference) -> RunRecords:
    """Read a live or an ended run, and write nothing. Raises UsageError."""
    run.whole_run()
    try:
        with run.open() as folder:
            folder.refuse_a_sweep()
            history = history_of(folder, run.name)
            summary = folder.read_summary() or (Summary() if history.curves else folder.status())
            distributions = read_distributions(folder)
            entries = {
                name: BehaviorSummary(steps=curve.last_step, max_steps=curve.last_step)
                for name, curve in history.curves.items()
            }
            behaviors = {
                name: BehaviorRecords(
                    name,
                    entry,
                    read_scalars(folder, folder.behavior(name)),
                    history.curves.get(name),
                    distributions.get(name),
                )
                for name, entry in (entries | summary.behaviors).items()
            }
    except OSError as error:
        reason = uris.without_credentials(str(error.strerror or error)).rstrip(".")
        raise UsageError(f"{run.name} cannot be read: {reason}. Check the path.") from error
    return RunRecords(history, summary, behaviors)
