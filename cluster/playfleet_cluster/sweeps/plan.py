"""A sweep's trials, each with settings that have been checked before any starts."""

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

SHORT_NAME = 32  # bytes, of a combination's folder where the whole name would not fit
_TYPICAL_BEHAVIOR = "x" * 24  # for one that only the game will name

# The sweep sets these itself, alike for all trials or apart for each.
_NOT_SWEPT = (
    *("env_settings.seed", "env_settings.base_port", "fleet_settings.address"),
    *(f"checkpoint_settings.{key}" for key in ("run_id", "results_dir", "inference", "force")),
    *("checkpoint_settings.resume", "checkpoint_settings.auto_resume"),
)


@dataclass(frozen=True, slots=True)
class Trial:
    combination: str
    name: str  # of its folder, from the sweep's
    settings: RunSettings
    given_up: int | None = None  # the last checkpoint of an earlier sweep's run in its folder

    @property
    def place(self) -> Location:
        return place_of(self.settings)

    def holds_the_earlier_run(self) -> bool:
        """Until this trial's first checkpoint has replaced it."""
        return self.given_up is not None and last_checkpoint(self.place) == self.given_up


def last_checkpoint(place: Location) -> int:
    """The number of a run's newest manifest, or 0. A run that replaces it counts on from there."""
    with open_run(place) as run:
        run.list_remote()
        return CheckpointStore(run).last_number


def place_of(settings: RunSettings) -> Location:
    return join_location(
        parse_location(settings.checkpoint_settings.results_dir),
        settings.checkpoint_settings.run_id,
    )


class SweepPlan:
    def __init__(self, config: Path | None, overrides: Sequence[Override]) -> None:
        self._config, self._overrides = config, overrides
        base, self.notes = load_settings(config, overrides)
        if "run_id" not in base.checkpoint_settings.model_fields_set:
            base.checkpoint_settings.run_id = "sweep"
        base.env_settings.seed = max(base.env_settings.seed, 0)
        join_own_cluster(base)
        _check(base)
        self.base = keep_results_out_of_the_job(base)
        self.combinations: dict[str, RunSettings] = {}
        self._meanings: set[str] = set()

    def add(self, values: Mapping[str, Any]) -> None:
        """Values that mean the same, such as 1e-3 and 0.001, make one combination."""
        paths = [self._path(key) for key in values]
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
        if (meaning := settings.model_dump_json()) in self._meanings:
            return
        self._meanings.add(meaning)
        name = _name(values)
        if name.casefold() in map(str.casefold, self.combinations):
            name += f"~{len(self.combinations)}"  # one folder on Windows and macOS
        self.combinations[name] = settings

    @property
    def seed_step(self) -> int:
        """Engine i gets the seed + i, so seeds this far apart share no game's."""
        return max(settings.env_settings.num_envs for settings in self.combinations.values())

    def trials(self, seeds: int, seed_step: int, stored: Collection[str] = ()) -> list[Trial]:
        """Every combination's first seed comes first, so that an early look sees them all.

        `stored` are the folders that combinations already have, which a resume keeps.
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
                check_length(place_of(settings), settings.behaviors)
                trials.append(Trial(combination, name, settings))
        if port and port > 2**16:
            raise UsageError(f"The trials need ports up to {port - 1}. Lower --base-port.")
        return trials

    @property
    def run_id(self) -> str:
        return self.base.checkpoint_settings.run_id.rstrip("/")

    def _folder(self, combination: str, stored: Collection[str]) -> str:
        """Its name, which is shortened where Windows' limit on paths leaves too little room."""
        whole, short = file_name(combination), file_name(combination, SHORT_NAME)
        if whole in stored or short in stored:
            return whole if whole in stored else short
        trial = join_location(
            place_of(self.base), f"{whole}/seed-{self.base.env_settings.seed}0000"
        )
        behaviors = [*self.combinations[combination].behaviors, _TYPICAL_BEHAVIOR]
        return short if excess_length(trial, behaviors) else whole

    def _path(self, key: str) -> str:
        """`learning_rate` is short for `behaviors.*.hyperparameters.learning_rate`."""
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
            return EVERY_BEHAVIOR + key  # for the schema to judge
        near = get_close_matches(key, [path.rpartition(".")[2] for path in known], n=1)
        cure = (
            f"Did you mean '{near[0]}'?" if near else f"Give its path, such as env_settings.{key}."
        )
        raise UsageError(f"The config's behaviors have no key '{key}' to sweep. {cure}")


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
    """`learning_rate=0.001,beta=0.01`, with as much of each key as tells them apart."""
    ends = [key.rpartition(".")[2] for key in values]
    pairs = [
        f"{end if ends.count(end) == 1 and not end.isdecimal() else key}={_text(values[key])}"
        for key, end in zip(values, ends, strict=True)
    ]
    return ",".join(pairs) or "config"


def _text(value: Any) -> str:
    return without_credentials(value if isinstance(value, str) else json.dumps(value, default=str))
