"""Gathers what a submitted job needs: the files that its config names, and that config."""

from pathlib import Path, PurePosixPath, PureWindowsPath

from playfleet.core.errors import UsageError
from playfleet.core.home import expand_user
from playfleet.engines import engine_kind
from playfleet.engines.builds.build import is_archive, locate
from playfleet.engines.builds.chunks import ChunkRef, index_files
from playfleet.engines.builds.files import shipped_files
from playfleet.runs.checkpoints.initial import read_checkpoint, read_external_state
from playfleet.runs.names import check_run_id
from playfleet.runs.references import Reference
from playfleet.settings.behavior import BehaviorSettings, GAILSettings
from playfleet.settings.loading import dump
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import without_credentials
from playfleet_cluster.jobs.manifest import JobManifest

DEFAULT_RESULTS = "results"

_AWS_LOGIN = "a role, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_MLFLOW_LOGIN = "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"


class JobBundle:
    """A job's files, and its settings rewritten with the paths that they have on the head.

    Making one finds and checks everything, before the cluster is contacted.
    """

    def __init__(self, settings: RunSettings, scratch: Path) -> None:
        self.settings = settings = settings.model_copy(deep=True)
        self._scratch = scratch
        self._files: dict[str, Path] = {}
        self._job_paths: dict[Path, str] = {}
        run, fleet = settings.checkpoint_settings, settings.fleet_settings
        check_run_id(run.run_id)
        _refuse_credentials(run.results_dir, run.initialize_from, settings.env_settings.env_path)
        _refuse_credentials(fleet.mlflow, variables=_MLFLOW_LOGIN)
        run.results_dir, self.local_results = results_folders(run.results_dir)
        settings.env_settings.env_path = self._add_build()
        for name, behavior in [*settings.behaviors.items(), ("", settings.default_settings)]:
            if behavior:
                self._add_behavior(name, behavior)
        fleet.side_channels = list(map(self._add_class, fleet.side_channels))
        fleet.statistics_sinks = list(map(self._add_class, fleet.statistics_sinks))
        fleet.address = "auto"

    def make_manifest(self) -> tuple[JobManifest, dict[str, ChunkRef]]:
        """Hash the files. Returns the job's manifest, and where each chunk lies, by its name."""
        try:
            files, chunks = index_files(self._files)
        except OSError as error:
            raise UsageError(f"{error.filename} cannot be read: {error.strerror}.") from error
        run = self.settings.checkpoint_settings
        flags = {"--resume": run.resume, "--auto-resume": run.auto_resume, "--force": run.force}
        manifest = JobManifest(
            config=as_config(self.settings),
            flags=[flag for flag, given in flags.items() if given],
            files=files,
        )
        return manifest, chunks

    def _add_build(self) -> str | None:
        found = locate(self.settings)
        if not found or "://" in found or not self.settings.fleet_settings.ship_build:
            return found
        program = Path(found)
        if not program.is_absolute():  # a name, such as a Gymnasium id
            return found
        for path in [program] if is_archive(found, self.settings) else shipped_files(program):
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
            behavior.init_path = self._add_init_path(expand_user(behavior.init_path), name)

    def _add_init_path(self, path: Path, behavior: str) -> str:
        kind = engine_kind(self.settings.fleet_settings.engine)
        if not read_external_state(path, kind.read_model):
            checkpoint = self._scratch / f"init-{len(self._job_paths)}.pt"
            checkpoint.write_bytes(read_checkpoint(Reference.at(path), behavior).state)
            return self.add(checkpoint)
        if path.is_dir():
            return self.add(path)
        job_path = self.add(path)  # one of the game's model files, which need one another
        beside = (file for file in path.parent.iterdir() if file.suffix == path.suffix)
        self._files |= {str(PurePosixPath(job_path).with_name(file.name)): file for file in beside}
        return job_path

    def _is_left_to_the_head(self, init_path: str) -> bool:
        """Whether an `init_path` is not to be uploaded.

        It may be on the cluster, or be a file of the --initialize-from run. A resume ignores it.
        """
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
        """Add a file, or the files in a folder, and return its path within the job.

        Each gets a numbered folder, since names may repeat.
        """
        path = path.resolve()
        job_path = self._job_paths.setdefault(path, f"files/{len(self._job_paths)}/{path.name}")
        if path.is_dir():
            self._files |= {
                f"{job_path}/{f.name}": f for f in sorted(path.iterdir()) if f.is_file()
            }
        else:
            self._files[job_path] = path
        return job_path


def _refuse_credentials(*locations: str | None, variables: str = _AWS_LOGIN) -> None:
    for location in filter(None, locations):
        if (shown := without_credentials(location)) != location:
            raise UsageError(
                f"{shown} was given with credentials, which would be left on the head's disk. "
                f"Leave them out, and give the head its own: {variables} where Ray is started."
            )


def as_config(settings: RunSettings) -> str:
    """Write the settings as YAML for another process to train with.

    Defaults are left out for a game that runs the policy itself, because it brings its own.
    """
    has_defaults = engine_kind(settings.fleet_settings.engine).runs_policy
    return dump(settings, complete=not has_defaults)


def _is_on_the_cluster(path: str) -> bool:
    return "://" in path or (path.startswith("/") and not _is_here(Path(path)))


def _is_here(path: Path) -> bool:
    return Path(Reference.at(path).location).exists()


def results_folders(results_dir: str) -> tuple[str, Path | None]:
    """Return the head's results folder, and the local one for copies of models, if any."""
    if "://" in results_dir:
        return results_dir, None
    if results_dir.startswith("/"):
        return results_dir, Path(DEFAULT_RESULTS)
    path, local = PureWindowsPath(results_dir), expand_user(results_dir)  # takes / and \
    if path.anchor or ".." in path.parts:
        return f"~/{DEFAULT_RESULTS}", local
    parts = path.parts[1:] if path.parts[:1] == ("~",) else path.parts
    return str(PurePosixPath("~", *parts)), local
