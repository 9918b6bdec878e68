"""Plans a sweep's trials, and checks the settings of each before any is started."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from playfleet.comparison.history import flatten
from playfleet.core.errors import UsageError
from playfleet.engines.builds.build import locate
from playfleet.engines.support import unused_settings
from playfleet.runs.checkpoints.store import CheckpointStore
from playfleet.runs.names import check_length, check_run_id, excess_length, file_name
from playfleet.runs.opening import Location, open_run
from playfleet.settings.behavior import BehaviorSettings
from playfleet.settings.overrides import EVERY_BEHAVIOR, Override
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import join_location, parse_location, without_credentials
from playfleet_cluster.resolve import join_own_cluster, load_settings
from playfleet_cluster.runtime.ray_job import is_jobs_api, keep_results_out_of_the_job
from playfleet_cluster.training import limits

SHORT_NAME_BYTES = 32  # for a combination's folder, if its full name makes paths too long
_TYPICAL_BEHAVIOR = "x" * 24  # stands for a behavior name that the config does not give

# The sweep sets these itself, for all trials or for each one.
_NOT_SWEPT = (
    *("env_settings.seed", "env_settings.base_port", "fleet_settings.address"),
    *(f"checkpoint_settings.{key}" for key in ("run_id", "results_dir", "inference", "force")),
    *("checkpoint_settings.resume", "checkpoint_settings.auto_resume"),
    "fleet_settings.score",  # or the trials could not be ranked
)


@dataclass(frozen=True, slots=True)
class Trial:
    """One training run of a sweep: a combination of values with one seed."""

    combination: str
    name: str  # its folder, relative to the sweep's
    settings: RunSettings
    # After --force: the number of the last checkpoint of the old sweep's run in this folder.
    old_checkpoint: int | None = None

    @property
    def location(self) -> Location:
        """The path or URI of the trial's run folder."""
        return run_location(self.settings)

    def holds_the_old_run(self) -> bool:
        """Whether the folder still holds a run that `--force` is to replace with this trial."""
        return (
            self.old_checkpoint is not None
            and last_checkpoint(self.location) == self.old_checkpoint
        )


def last_checkpoint(location: Location) -> int:
    """Return the number of a run's newest manifest, or 0. A replacing run counts on from it."""
    with open_run(location) as run:
        run.list_remote()
        return CheckpointStore(run).last_number


def run_location(settings: RunSettings) -> Location:
    """Return the path or URI of the folder that these settings write to."""
    return join_location(
        parse_location(settings.checkpoint_settings.results_dir),
        settings.checkpoint_settings.run_id,
    )


class SweepPlan:
    """The settings that all trials share (`base`), and those of each combination by its name."""

    def __init__(self, config: Path | None, overrides: Sequence[Override]) -> None:
        if config is None:  # a resume then looks for its settings in the sweep's folder
            overrides = [Override("checkpoint_settings.run_id", "sweep"), *overrides]
        self._config, self._overrides = config, overrides
        base, self.notes = load_settings(config, overrides)
        if "run_id" not in base.checkpoint_settings.model_fields_set:
            base.checkpoint_settings.run_id = "sweep"
        base.env_settings.seed = max(base.env_settings.seed, 0)
        join_own_cluster(base)
        _check(base)
        self.base = keep_results_out_of_the_job(base)
        self.combinations: dict[str, RunSettings] = {}
        self._seen_settings: set[str] = set()

    def add(self, values: Mapping[str, Any]) -> None:
        """Check a combination and add it, unless an equal one exists (1e-3 and 0.001 are equal)."""
        paths = [self._full_key(key) for key in values]
        if len(set(paths)) < len(paths):
            raise UsageError(f"Two of {', '.join(values)} are the same key. Sweep it once.")
        swept = map(Override, paths, values.values(), ["the sweep"] * len(paths))
        settings, notes = load_settings(self._config, [*self._overrides, *swept])
        self.notes = list(dict.fromkeys([*self.notes, *notes]))
        settings.env_settings.seed = self.base.env_settings.seed
        settings.fleet_settings.address = self.base.fleet_settings.address
        settings.checkpoint_settings.results_dir = self.base.checkpoint_settings.results_dir
        self.notes += [n for n in unused_settings.check(settings) if n not in self.notes]
        limits.check_targets(settings)
        if not (build := locate(settings)):
            raise UsageError("Trials cannot share the Editor. Give a build with --env.")
        settings.env_settings.env_path = build
        if (serialized := settings.model_dump_json()) in self._seen_settings:
            return
        self._seen_settings.add(serialized)
        name = _name(values)
        if name.casefold() in map(str.casefold, self.combinations):
            name += (
                f"~{len(self.combinations)}"  # or both would share a folder on Windows and macOS
            )
        self.combinations[name] = settings

    @property
    def seed_step(self) -> int:
        """The gap between seeds. Engine i gets seed + i, so no two trials share a game's seed."""
        return max(settings.env_settings.num_envs for settings in self.combinations.values())

    def trials(self, seeds: int, seed_step: int, stored: Collection[str] = ()) -> list[Trial]:
        """List the trials, ordered by seed, so that early results cover every combination.

        `stored` names the folders that combinations already have, which a resume keeps.
        """
        folders = {name: self._folder(name, stored) for name in self.combinations}
        trials, port, first = [], self.base.fixed_port, self.base.env_settings.seed
        for seed in range(first, first + seeds * seed_step, seed_step):
            for combination, shared in self.combinations.items():
                name, settings = f"{folders[combination]}/seed-{seed}", shared.model_copy(deep=True)
                settings.checkpoint_settings.run_id = f"{self.run_id}/{name}"
                settings.env_settings.seed = seed
                if port:
                    settings.env_settings.base_port = port
                    port += settings.env_settings.num_envs
                check_length(run_location(settings), settings.behaviors)
                trials.append(Trial(combination, name, settings))
        if port and port > 2**16:
            raise UsageError(f"The trials need ports up to {port - 1}. Lower --base-port.")
        return trials

    @property
    def run_id(self) -> str:
        """The sweep's own run id, which begins that of every trial."""
        return self.base.checkpoint_settings.run_id.rstrip("/")

    def _folder(self, combination: str, stored: Collection[str]) -> str:
        """Name a combination's folder, shortened if paths would be too long for Windows."""
        full, short = file_name(combination), file_name(combination, SHORT_NAME_BYTES)
        if full in stored or short in stored:
            return full if full in stored else short
        trial = join_location(
            run_location(self.base), f"{full}/seed-{self.base.env_settings.seed}0000"
        )
        behaviors = [*self.combinations[combination].behaviors, _TYPICAL_BEHAVIOR]
        return short if excess_length(trial, behaviors) else full

    def _full_key(self, key: str) -> str:
        """Expand a short key: `learning_rate` is `behaviors.*.hyperparameters.learning_rate`."""
        if key in _NOT_SWEPT or key == "seed":
            raise UsageError(f"{key} cannot be swept. Set it by its flag; for seeds, use --seeds.")
        if key.partition(".")[0] in RunSettings.model_fields:
            return key
        behaviors = [*self.base.behaviors.values(), self.base.default_settings]
        known = [
            path
            for behavior in behaviors
            for path, _ in flatten((behavior or BehaviorSettings()).model_dump())
        ]
        if paths := [path for path in known if f".{path}".endswith(f".{key}")]:
            return EVERY_BEHAVIOR + min(paths, key=lambda path: path.count("."))
        if "." in key:
            return EVERY_BEHAVIOR + key  # the schema will check it
        near = get_close_matches(key, [path.rpartition(".")[2] for path in known], n=1)
        hint = (
            f"Did you mean '{near[0]}'?" if near else f"Give its path, such as env_settings.{key}."
        )
        raise UsageError(f"The config's behaviors have no key '{key}' to sweep. {hint}")


def _check(base: RunSettings) -> None:
    check_run_id(base.checkpoint_settings.run_id)
    if base.checkpoint_settings.inference:
        raise UsageError("A sweep trains. Remove inference from the config, or use playfleet eval.")
    if is_jobs_api(base.fleet_settings.address):
        raise UsageError(
            "A sweep is not sent through the Jobs API. Run it on one of the cluster's nodes with "
            "--address auto, or send it with: ray job submit --working-dir . -- playfleet sweep ..."
        )


def _name(values: Mapping[str, Any]) -> str:
    """Name a combination like `learning_rate=0.001,beta=0.01`, with full keys only if needed."""
    ends = [key.rpartition(".")[2] for key in values]
    pairs = [
        f"{end if ends.count(end) == 1 and not end.isdecimal() else key}={_text(values[key])}"
        for key, end in zip(values, ends, strict=True)
    ]
    return ",".join(pairs) or "config"


def _text(value: Any) -> str:
    return without_credentials(value if isinstance(value, str) else json.dumps(value, default=str))
