"""The files that a config names, and the config as the head is to read it."""

from pathlib import Path, PurePosixPath, PureWindowsPath

from playfleet.core.errors import UsageError
from playfleet.core.home import expand_user
from playfleet.engines import ExternalActing, engine_kind
from playfleet.engines.builds.build import files_of, is_archive, locate
from playfleet.runs.checkpoints.initial import own_origin, read_checkpoint
from playfleet.runs.names import check_run_id
from playfleet.runs.references import Reference
from playfleet.settings.behavior import BehaviorSettings, GAILSettings
from playfleet.settings.loading import dump
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import without_credentials
from playfleet_cluster.jobs.pieces import JobManifest, JobPiece, cut

DEFAULT_RESULTS = "results"


class JobBundle:
    """Everything is found and checked here, before the cluster is asked anything."""

    def __init__(self, settings: RunSettings, scratch: Path) -> None:
        self.settings = settings = settings.model_copy(deep=True)
        self._scratch = scratch
        self._files: dict[str, Path] = {}
        self._places: dict[Path, str] = {}
        run, fleet = settings.checkpoint_settings, settings.fleet_settings
        check_run_id(run.run_id)
        _refuse_credentials(run.results_dir, run.initialize_from, settings.env_settings.env_path)
        run.results_dir, self.local_results = results_folders(run.results_dir)
        settings.env_settings.env_path = self._add_build()
        for name, behavior in [*settings.behaviors.items(), ("", settings.default_settings)]:
            if behavior:
                self._add_behavior(name, behavior)
        fleet.side_channels = list(map(self._add_class, fleet.side_channels))
        fleet.statistics_sinks = list(map(self._add_class, fleet.statistics_sinks))
        fleet.address = "auto"

    def cut(self) -> tuple[JobManifest, dict[str, JobPiece]]:
        try:
            pieces = {name: list(cut(path)) for name, path in self._files.items()}
        except OSError as error:
            raise UsageError(f"{error.filename} cannot be read: {error.strerror}.") from error
        run = self.settings.checkpoint_settings
        flags = {"--resume": run.resume, "--auto-resume": run.auto_resume, "--force": run.force}
        order = JobManifest(
            config=as_config(self.settings),
            flags=[flag for flag, given in flags.items() if given],
            files={name: [piece.name for piece in each] for name, each in pieces.items()},
        )
        return order, {piece.name: piece for each in pieces.values() for piece in each}

    def _add_build(self) -> str | None:
        found = locate(self.settings)
        if not found or "://" in found or not self.settings.fleet_settings.ship_build:
            return found
        program = Path(found)
        if not program.is_absolute():  # a name, such as a Gymnasium id
            return found
        for path in [program] if is_archive(found, self.settings) else files_of(program):
            self._files[f"build/{path.relative_to(program.parent).as_posix()}"] = path
        return f"build/{program.name}"

    def _add_behavior(self, name: str, behavior: BehaviorSettings) -> None:
        _refuse_credentials(behavior.init_path)
        signals = [s for s in behavior.reward_signals.values() if isinstance(s, GAILSettings)]
        for block in [*signals, behavior.behavioral_cloning]:
            if block and not _is_on_the_cluster(block.demo_path):
                engine_kind(self.settings.fleet_settings.engine).read_demonstrations(
                    block.demo_path
                )
                block.demo_path = self.add(expand_user(block.demo_path))
        if behavior.init_path and not self._is_left_to_the_head(behavior.init_path):
            behavior.init_path = self._add_origin(expand_user(behavior.init_path), name)

    def _add_origin(self, path: Path, behavior: str) -> str:
        kind = engine_kind(self.settings.fleet_settings.engine)
        if not (isinstance(kind, ExternalActing) and own_origin(path, kind.read_model)):
            checkpoint = self._scratch / f"init-{len(self._places)}.pt"
            checkpoint.write_bytes(read_checkpoint(Reference.at(path), behavior).state)
            return self.add(checkpoint)
        if path.is_dir():
            return self.add(path)
        place = self.add(path)  # one of the game's model files, which need one another
        beside = (file for file in path.parent.iterdir() if file.suffix == path.suffix)
        self._files |= {str(PurePosixPath(place).with_name(file.name)): file for file in beside}
        return place

    def _is_left_to_the_head(self, init_path: str) -> bool:
        """A resume ignores it, and a bare name can be a file of the --initialize-from run."""
        run, path = self.settings.checkpoint_settings, expand_user(init_path)
        in_other_run = bool(run.initialize_from) and len(path.parts) == 1
        return _is_on_the_cluster(init_path) or (
            not _is_here(path) and (run.resume or in_other_run)
        )

    def _add_class(self, reference: str) -> str:
        source, _, name = reference.rpartition(":")
        if not source.lower().endswith(".py") or _is_on_the_cluster(source):
            return reference
        path = expand_user(source).absolute()
        if not path.is_file():
            raise UsageError(f"'{reference}': there is no file {path}. Correct the path.")
        return f"{self.add(path)}:{name}"

    def add(self, path: Path) -> str:
        """A file, or the files in a folder. Each gets a place of its own, as names may repeat."""
        path = path.resolve()
        place = self._places.setdefault(path, f"files/{len(self._places)}/{path.name}")
        if path.is_dir():
            self._files |= {f"{place}/{f.name}": f for f in sorted(path.iterdir()) if f.is_file()}
        else:
            self._files[place] = path
        return place


def _refuse_credentials(*places: str | None) -> None:
    for place in filter(None, places):
        if (shown := without_credentials(place)) != place:
            raise UsageError(
                f"{shown} was given with credentials, which would be left on the head's disk. "
                "Leave them out, and give the head its own: a role, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY where Ray is started."
            )


def as_config(settings: RunSettings) -> str:
    """A game that brings defaults of its own must still see which keys were not given."""
    has_defaults = isinstance(engine_kind(settings.fleet_settings.engine), ExternalActing)
    return dump(settings, complete=not has_defaults)


def _is_on_the_cluster(path: str) -> bool:
    return "://" in path or (path.startswith("/") and not _is_here(Path(path)))


def _is_here(path: Path) -> bool:
    return Path(Reference.at(path).location).exists()


def results_folders(results_dir: str) -> tuple[str, Path | None]:
    """Where the head keeps runs, and where this machine gets copies of their models."""
    if "://" in results_dir:
        return results_dir, None
    if results_dir.startswith("/"):
        return results_dir, Path(DEFAULT_RESULTS)
    path, local = PureWindowsPath(results_dir), expand_user(results_dir)  # either slash
    if path.anchor or ".." in path.parts:
        return f"~/{DEFAULT_RESULTS}", local
    return str(PurePosixPath("~", *path.parts[path.parts[:1] == ("~",) :])), local
