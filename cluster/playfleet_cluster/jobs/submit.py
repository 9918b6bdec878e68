"""`playfleet train --address http://HEAD:8265`: uploads, trains, and downloads the models."""

import base64
import logging
import secrets
import time
from collections.abc import Iterable
from pathlib import Path

from rich.filesize import decimal

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.scratch import Scratch
from playfleet.engines.builds.chunks import ChunkRef, chunk_name, in_batches
from playfleet.runs import contents, files
from playfleet.runs.folder import RunFolder
from playfleet.runs.references import Reference
from playfleet.settings.schema import RunSettings
from playfleet_cluster.jobs.bundle import JobBundle
from playfleet_cluster.jobs.client import JobsApi, JobState
from playfleet_cluster.jobs.manifest import JobManifest, pack
from playfleet_cluster.jobs.remote import RemoteCall
from playfleet_cluster.reporting import console
from playfleet_cluster.reporting.exit_status import INTERRUPTED, OUTCOME

log = logging.getLogger(__name__)

PACK_BYTES = 32 * 2**20  # and at most one chunk more. The head refuses a request above 100 MiB.
# Uploads wait in the head's memory, for ten minutes at most, until a job stores them.
ROUND_BYTES = 512 * 2**20
ROUND_SECONDS = 120


def submit(settings: RunSettings, notes: list[str]) -> int:
    """Train as a job on the cluster, and return the job's exit code."""
    with console.on_screen():
        for note in notes:
            log.warning("%s", note)
        with Scratch() as scratch:
            bundle = JobBundle(settings, Path(scratch))
            _warn_of_local_run(bundle)
            api = JobsApi(str(settings.fleet_settings.address))
            manifest = send(api, *bundle.make_manifest())
        code = _train(api, manifest)
        if code != UsageError.exit_code:
            _download_models(api, bundle)
        return code


def _warn_of_local_run(bundle: JobBundle) -> None:
    """Warn if the run to resume or start from is on this machine, since it is not uploaded."""
    run = bundle.settings.checkpoint_settings
    wanted = run.run_id if run.resume or run.auto_resume else run.initialize_from
    if wanted and "://" not in wanted and bundle.local_results:
        here = RunFolder(Path(Reference.at(bundle.local_results / wanted).location))
        if here.checkpoints.exists() or here.behavior_folders():
            log.warning(
                "%s is on this machine, and is not sent: the job looks in %s on the head. "
                "To use this one, copy its folder there first, or name it as init_path.",
                *(here.path, run.results_dir),
            )


def send(api: JobsApi, manifest: JobManifest, chunks: dict[str, ChunkRef]) -> str:
    """Upload the manifest and the chunks that the head lacks. Returns the manifest's name."""
    content = manifest.model_dump_json().encode()
    name, uploads, last_missing = chunk_name(content), [_upload(api, [content])], None
    while missing := RemoteCall(api, "receive", name, *uploads).run():
        if missing == last_missing:
            raise PlayfleetError(
                f"Uploads to {api.address} expire before they are complete. Put the build at a "
                "URI that the cluster can read, and give that to --env."
            )
        wanted, last_missing = [chunks[chunk] for chunk in missing], missing
        log.info("%s of %s left to send.", _size(wanted), _size(chunks.values()))
        uploads = _upload_a_round(api, wanted)
    if chunks and last_missing is None:
        log.info("The head already has this run's files (%s).", _size(chunks.values()))
    return name


def _upload_a_round(api: JobsApi, chunks: list[ChunkRef]) -> list[str]:
    uploads, size, deadline = [], 0, time.monotonic() + ROUND_SECONDS
    for batch in in_batches(chunks, PACK_BYTES):
        uploads.append(_upload(api, map(ChunkRef.read, batch)))
        size += sum(chunk.size for chunk in batch)
        if size >= ROUND_BYTES or time.monotonic() > deadline:
            break
    return uploads


def _upload(api: JobsApi, contents: Iterable[bytes]) -> str:
    name = f"playfleet-{secrets.token_hex(8)}.zip"
    api.upload(name, pack(contents))
    return name


def _size(chunks: Iterable[ChunkRef]) -> str:
    return decimal(sum(chunk.size for chunk in chunks))


def _train(api: JobsApi, manifest: str) -> int:
    job = RemoteCall(api, "train", manifest)
    try:
        job.start()
        log.info(
            "The job is %s. Ctrl-C stops it after a checkpoint; closing this terminal does not.\n"
            "To follow it from elsewhere: ray job logs --follow --address %s %s",
            *(job.id, api.address, job.id),
        )
        return _exit_code(job, job.follow())
    except KeyboardInterrupt:
        log.info("Stopping the job, and waiting for its checkpoint. Ctrl-C again ends the wait.")
        api.stop(job.id)
        code = _exit_code(job, job.follow())
        return INTERRUPTED if code > 128 else code


def _exit_code(job: RemoteCall, state: JobState) -> int:
    if reported := OUTCOME.findall(job.output):
        return int(reported[-1])
    if state.status == "STOPPED":
        cause = "It was stopped before it could save"
    elif state.exit_code is not None:
        cause = f"Its process ended with {state.exit_code}; -9 often means a head out of memory"
    else:
        cause = f"Ray says: {state.message.strip().rstrip('.')}"
    raise PlayfleetError(
        f"The job {job.id} did not end cleanly. {cause}. "
        "To go on from the last checkpoint, repeat the command with --auto-resume."
    )


def _download_models(api: JobsApi, bundle: JobBundle) -> None:
    """Copy the run's models here. The run is safe on the head, so a failure only warns."""
    run = bundle.settings.checkpoint_settings
    if bundle.local_results is None:
        return
    here = RunFolder.of(str(bundle.local_results), run.run_id)
    there = f"The run is on the head, in {run.results_dir}/{run.run_id}."
    if here.checkpoints.exists() or here.behavior_folders() or here.is_live():
        log.warning("%s Nothing was copied, since %s holds a run itself.", there, here.path)
        return
    try:
        copies = RemoteCall(api, "collect", run.results_dir, run.run_id).run()
        _keep_copies(
            here, {Path(n).name: base64.b64decode(c) for n, c in copies.items()}, run.force
        )
    except (PlayfleetError, OSError) as error:
        log.warning("%s Its models could not be copied here: %s", there, error)
        return
    if copies:
        log.info("%s Copied to %s: %s.", there, here.path, ", ".join(copies))


def _keep_copies(here: RunFolder, copies: dict[str, bytes], force: bool) -> None:
    """Write the downloaded files, after moving aside any other models of the same names.

    Those may be all that is left of a run on another cluster.
    """
    present = [here.path / name for name in copies if (here.path / name).exists()]
    models = set(contents.models(here)).intersection(present)
    if not force and any(path.read_bytes() != copies[path.name] for path in models):
        contents.set_aside(here, present)
        log.info("The copies that were here before are now in %s.", here.earlier)
    for name, content in copies.items():
        files.write(here.path / name, content)
