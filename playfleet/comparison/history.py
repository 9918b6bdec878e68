"""Finds and reads runs to compare: playfleet's or mlagents-learn's, live or ended, at any URI."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from playfleet.comparison.curves import Columns, Curve, Scalars, curve_of
from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.measure import Measure
from playfleet.core.tags import RETURN
from playfleet.runs.folder import EVENT_FILES, RunFolder
from playfleet.runs.metrics import parquet
from playfleet.runs.names import file_name
from playfleet.runs.opening import Location, open_run
from playfleet.runs.reading import read_table
from playfleet.runs.references import candidates, suggest_run_id
from playfleet.runs.summary import IncidentSummary, Summary
from playfleet.settings import uris
from playfleet.settings.credentials import for_sharing
from playfleet.settings.loading import load
from playfleet.settings.schema import RunSettings

log = logging.getLogger(__name__)

BLOCK = "(set)"  # the value shown for a block of settings, whose own keys follow
MAX_RUN_DEPTH = 3  # below a folder of runs: results/SWEEP/COMBINATION/SEED
# Keys in which the seeds of one experiment differ, or that say nothing about it.
_IGNORED_KEYS = (
    *("env_settings.seed", "env_settings.base_port", "fleet_settings.fixed_ports", "debug"),
    *("sampler_parameters.seed", "fleet_settings.statistics_sinks"),
    *("fleet_settings.wandb", "fleet_settings.mlflow"),
)


@dataclass(frozen=True, slots=True)
class History:
    """What one run has recorded: its status, curves, settings and incidents."""

    name: str
    status: str
    message: str = ""
    curves: Mapping[str, Curve] = field(default_factory=dict)  # by behavior
    settings: RunSettings | None = None
    trainer: str = "playfleet"
    incidents: list[IncidentSummary] = field(default_factory=list)  # the newest
    incident_count: int = 0
    tags: frozenset[str] = frozenset()
    build_hash: str | None = None

    def settings_of(self, behavior: str) -> dict[str, Any]:
        """Return the settings that matter to a comparison, by dotted key, the behavior's first."""
        if not self.settings:
            return {"trainer": self.trainer}
        data = for_sharing(self.settings).model_dump(
            mode="json", exclude={"behaviors", "default_settings"}
        )
        options = data.pop("checkpoint_settings")
        data |= {key: options[key] for key in ("initialize_from", "inference")}
        with suppress(PlayfleetError):  # a resume's config may have dropped it
            data = self.settings.behavior(behavior).model_dump(mode="json") | data
        kept = {key: value for key, value in flatten(data) if not key.endswith(_IGNORED_KEYS)}
        return {"trainer": self.trainer, "build": self.build_hash and self.build_hash[:8]} | kept


def flatten(data: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key of nested settings with its value, which for a block is BLOCK."""
    if path.endswith(".curriculum"):
        data = dict(enumerate(data))
    if isinstance(data, dict):
        if path:
            yield path, BLOCK
        for key, value in data.items():
            yield from flatten(value, f"{path}.{key}" if path else key)
    else:
        yield path, data


def find(text: str, results_dir: str = "results") -> dict[Location, str]:
    """Find the run that a path, URI or id names, or else the runs below it, with their names."""
    references = [each for each in candidates(text, results_dir) if not each.has_selector]
    name = uris.without_credentials(text)
    prefix = name if isinstance(uris.parse_location(text), str) else Path(name)
    for depths in ([0], range(1, MAX_RUN_DEPTH + 1)):  # a run wins over a folder of the same name
        for reference in references:
            with reference.open() as folder:
                paths = [p for d in depths for p in _folders(folder.path, d) if _is_run(p)]
                inner = sorted(path.relative_to(folder.path).as_posix() for path in paths)
            root = reference.location
            root = root.resolve() if isinstance(root, Path) else root
            if inner == ["."]:
                return {root: name.rstrip("/\\")}
            if inner:
                return {
                    uris.join_location(root, each): str(uris.join_location(prefix, each))
                    for each in inner
                }
    raise UsageError(
        f"There is no run in {name}. Name a folder that playfleet or mlagents-learn has trained "
        f"in, or its id and --results-dir.{suggest_run_id(text, results_dir)}"
    )


def holds_runs(folder: Path) -> bool:
    """Whether a local folder is a run, or has runs below it."""
    return any(_is_run(p) for depth in range(MAX_RUN_DEPTH + 1) for p in _folders(folder, depth))


def _folders(root: Path, depth: int) -> list[Path]:
    return list(root.glob("/".join("*" * depth))) if depth else [root]


def _is_run(path: Path) -> bool:
    return (path / "summary.json").is_file() or any(path.glob(f"*/{EVENT_FILES}"))


def read(location: Location, name: str, metric: str | None = None) -> History:
    """Read a run. Its curves are of the statistic `metric`, or else of the score."""
    try:
        with open_run(location) as run:
            run.list_remote()
            return history_of(run, name, metric)
    except OSError as error:
        reason = uris.without_credentials(str(error.strerror or error)).rstrip(".")
        raise UsageError(f"{name} cannot be read: {reason}. Check the path.") from error


def history_of(run: RunFolder, name: str, metric: str | None = None) -> History:
    """Read a run that is open, and whose files have been listed."""
    live = run.is_live()  # first, as a run writes its last summary before it unlocks
    recorded = run.read_summary()
    summary = recorded or Summary()
    status, message = summary.status if recorded else "unknown", summary.message
    if status == "running" and not live:
        status, message = "failed", "Its process was killed."
    # The summary of a run that has not ended is ahead of its other files.
    reached = {
        b: each.steps for b, each in summary.behaviors.items() if summary.status != "running"
    }
    episodes = _episodes(run) if Measure(metric or RETURN).names(RETURN) else {}
    behaviors = {file_name(behavior): behavior for behavior in (*summary.behaviors, *episodes)}
    curves, tags = {}, set[str]()
    for folder in sorted({*behaviors, *(path.name for path in run.behavior_folders())}):
        behavior, scalars = behaviors.get(folder, folder), read_scalars(run, run.path / folder)
        tags |= scalars.points.keys()
        if curve := curve_of(scalars, episodes.get(behavior), metric, reached.get(behavior, 0)):
            if behavior in summary.behaviors and not metric:  # an earlier game's scores are void
                curve = curve.after(summary.behaviors[behavior].game_start)
            curves[behavior] = curve
    return History(
        name=name,
        status=status,
        message=message,
        curves=curves,
        settings=_settings(run),
        trainer="playfleet" if recorded else "mlagents-learn",
        incidents=summary.incidents,
        incident_count=summary.incident_count,
        tags=frozenset(tags),
        build_hash=summary.build_hash,
    )


def read_scalars(run: RunFolder, folder: Path) -> Scalars:
    """Read the TensorBoard scalars in a behavior's folder."""
    scalars = Scalars()
    for path in sorted(folder.glob(EVENT_FILES)):
        scalars.add_file(path.name, run.read(path))
    return scalars


def _episodes(run: RunFolder) -> dict[str, Columns]:
    """Read the episodes table as columns, by behavior. A null becomes NaN."""
    table = read_table(run, run.episodes, parquet.EPISODES)
    wanted = "step", "time", "return", "group_return", "score", "lessons_done"
    columns = {name: table[name].to_numpy().astype(float) for name in wanted}
    names = table["behavior"].combine_chunks().dictionary_encode()
    indices = names.indices.to_numpy()
    return {
        behavior: {name: values[indices == index] for name, values in columns.items()}
        for index, behavior in enumerate(names.dictionary.to_pylist())
    }


def _settings(run: RunFolder) -> RunSettings | None:
    """Load the run's settings, if it has any: mlagents-learn writes them only when it ends."""
    if not run.configuration.exists():
        return None
    run.read(run.configuration)  # which fetches it from a store
    try:
        return load(run.configuration).settings
    except UsageError as error:
        log.warning("The settings of %s are unknown: %s", run, error)
        return None
