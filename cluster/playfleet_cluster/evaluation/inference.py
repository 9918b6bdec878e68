"""`playfleet train --inference`: one evaluation, recorded like a run but without checkpoints."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.engines import samples_actions
from playfleet.inference import policies
from playfleet.inference.policies import EvalPolicy
from playfleet.runs import contents, replacement
from playfleet.runs.folder import RunFolder
from playfleet.runs.names import file_name
from playfleet.runs.opening import open_run
from playfleet.runs.references import Reference, find_init_path
from playfleet.settings.schema import RunSettings
from playfleet.settings.uris import join_location, parse_location

log = logging.getLogger(__name__)

RUN_ID_SUFFIX = "-inference"


def use_engine_action_mode(settings: RunSettings) -> None:
    """Make every behavior deterministic if the engine plays an exported model that way."""
    if samples_actions(settings.fleet_settings.engine):
        return
    if not settings.behaviors:
        settings.default_settings = settings.behavior("")
    for behavior in filter(None, [*settings.behaviors.values(), settings.default_settings]):
        behavior.network_settings.deterministic = True


def load_policy(settings: RunSettings) -> EvalPolicy:
    """Load the policy to act with. A resume wins over `init_path`, then `--initialize-from`."""
    options = settings.checkpoint_settings
    results = parse_location(options.results_dir)
    if options.resume or (
        options.auto_resume and _is_trained(join_location(results, options.run_id))
    ):
        return policies.read(
            Reference.in_results(options.run_id, options.results_dir, options.run_id)
        )
    run = None
    if options.initialize_from:
        run = Reference.in_results(options.initialize_from, options.results_dir)
    parts = [policies.read(run)] if run else []
    for name, block in [("", settings.default_settings), *settings.behaviors.items()]:
        if block and block.init_path:
            part = policies.read(find_init_path(block.init_path, name, run), name)
            if name and len(part.networks) == 1:
                part = replace(part, networks={file_name(name): n for n in part.networks.values()})
            parts.append(part)
    if not parts:
        raise UsageError(
            "--inference needs a policy to act with. Give --resume, --initialize-from, "
            "or init_path in the config."
        )
    networks = {name: network for part in parts for name, network in part.networks.items()}
    return EvalPolicy(" and ".join(dict.fromkeys(part.name for part in parts)), networks)


@contextmanager
def open_records_folder(settings: RunSettings) -> Iterator[RunFolder]:
    """Open and lock the folder for the records.

    That is the run id's folder, unless it holds a trained run. A trained run is never written to,
    so the records then go to `ID-inference` beside it.
    """
    options = settings.checkpoint_settings
    results, run_id = parse_location(options.results_dir), options.run_id.rstrip("/")
    while _is_trained(join_location(results, run_id)):
        run_id += RUN_ID_SUFFIX
    with open_run(join_location(results, run_id)) as folder, folder.locked():
        _set_records_aside(folder)
        yield folder


def _set_records_aside(folder: RunFolder) -> None:
    """Move an earlier summary and tables away, or their rows would mix with the new ones."""
    parts = [path for path in contents.statistics(folder) if path.suffix == ".parquet"]
    records = [*parts, *(p for p in (folder.summary, folder.configuration) if p.exists())]
    try:
        contents.set_aside(folder, records)
    except OSError as error:
        raise PlayfleetError(
            f"The earlier records in {folder} cannot be set aside: {error}. Free some space, close "
            "any program that holds them open, or choose another --run-id."
        ) from error


def _is_trained(run: Path | str) -> bool:
    with open_run(run) as folder:
        folder.list_remote()
        if folder.holds_a_sweep():
            raise UsageError(
                f"{folder} holds a sweep. Give one of its trials, or a new name, as --run-id."
            )
        trained = contents.checkpoints(folder) or contents.models(folder)
        return bool(trained) or replacement.is_under_way(folder)
