"""`playfleet train --address http://HEAD:8265`: send, train, follow, and bring the models back."""

import base64
import logging
import secrets
import time
from collections.abc import Iterable
from pathlib import Path

from rich.filesize import decimal

from playfleet.core.errors import PlayfleetError, UsageError
from playfleet.core.scratch import Scratch
from playfleet.runs import contents, files
from playfleet.runs.folder import RunFolder
from playfleet.runs.references import Reference
from playfleet.settings.schema import RunSettings
from playfleet_cluster.jobs.bundle import JobBundle
from playfleet_cluster.jobs.client import JobsApi, JobState
from playfleet_cluster.jobs.pieces import JobManifest, JobPiece, in_packs, name_of, pack
from playfleet_cluster.jobs.remote import RemoteCall
from playfleet_cluster.reporting import console
from playfleet_cluster.reporting.exit_status import INTERRUPTED, OUTCOME

log = logging.getLogger(__name__)

# Uploads wait in the head's memory, for ten minutes at most, until a step stores them.
ROUND_BYTES = 512 * 2**20
ROUND_SECONDS = 120


def submit(settings: RunSettings, notes: list[str]) -> int:
    with console.on_screen():
        for note in notes:
            log.warning("%s", note)
        with Scratch() as scratch:
            luggage = JobBundle(settings, Path(scratch))
            _mention_a_local_run(luggage)
            api = JobsApi(str(settings.fleet_settings.address))
            order = send(api, *luggage.cut())
        code = _train(api, order)
        if code != UsageError.exit_code:
            _bring_back(api, luggage)
        return code


def _mention_a_local_run(luggage: JobBundle) -> None:
    """Someone who moves to a cluster may expect their run to come along."""
    run = luggage.settings.checkpoint_settings
    wanted = run.run_id if run.resume or run.auto_resume else run.initialize_from
    if wanted and "://" not in wanted and luggage.local_results:
        here = RunFolder(Path(Reference.at(luggage.local_results / wanted).location))
        if here.checkpoints.exists() or here.behavior_folders():
            log.warning(
                "%s is on this machine, and is not sent: the job looks in %s on the head. "
                "To use this one, copy its folder there first, or name it as init_path.",
                *(here.path, run.results_dir),
            )


def send(api: JobsApi, order: JobManifest, pieces: dict[str, JobPiece]) -> str:
    """Upload until the head lacks nothing. Returns the order's name there."""
    content = order.model_dump_json().encode()
    name, uploads, before = name_of(content), [_upload(api, [content])], None
    while missing := RemoteCall(api, "receive", name, *uploads).answer():
        if missing == before:
            raise PlayfleetError(
                f"Uploads to {api.address} expire before they are complete. Put the build at a "
                "URI that the cluster can read, and give that to --env."
            )
        wanted, before = [pieces[piece] for piece in missing], missing
        log.info("%s of %s left to send.", _size(wanted), _size(pieces.values()))
        uploads = _upload_a_round(api, wanted)
    if pieces and before is None:
        log.info("The head already has this run's files (%s).", _size(pieces.values()))
    return name


def _upload_a_round(api: JobsApi, pieces: list[JobPiece]) -> list[str]:
    uploads, size, deadline = [], 0, time.monotonic() + ROUND_SECONDS
    for together in in_packs(pieces):
        uploads.append(_upload(api, map(JobPiece.read, together)))
        size += sum(piece.size for piece in together)
        if size >= ROUND_BYTES or time.monotonic() > deadline:
            break
    return uploads


def _upload(api: JobsApi, contents: Iterable[bytes]) -> str:
    name = f"playfleet-{secrets.token_hex(8)}.zip"
    api.upload(name, pack(contents))
    return name


def _size(pieces: Iterable[JobPiece]) -> str:
    return decimal(sum(piece.size for piece in pieces))


def _train(api: JobsApi, order: str) -> int:
    job = RemoteCall(api, "train", order)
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


def _bring_back(api: JobsApi, luggage: JobBundle) -> None:
    """The run is safe where it is, so a failure here is only a warning."""
    run = luggage.settings.checkpoint_settings
    if luggage.local_results is None:
        return
    here = RunFolder.of(str(luggage.local_results), run.run_id)
    there = f"The run is on the head, in {run.results_dir}/{run.run_id}."
    if here.checkpoints.exists() or here.behavior_folders() or here.is_live():
        log.warning("%s Nothing was copied, since %s holds a run itself.", there, here.path)
        return
    try:
        copies = RemoteCall(api, "collect", run.results_dir, run.run_id).answer()
        _keep_copies(
            here, {Path(n).name: base64.b64decode(c) for n, c in copies.items()}, run.force
        )
    except (PlayfleetError, OSError) as error:
        log.warning("%s Its models could not be copied here: %s", there, error)
        return
    if copies:
        log.info("%s Copied to %s: %s.", there, here.path, ", ".join(copies))


def _keep_copies(here: RunFolder, copies: dict[str, bytes], force: bool) -> None:
    """The models that are here may be all that is left of a run on another cluster."""
    present = [here.path / name for name in copies if (here.path / name).exists()]
    models = set(contents.models(here)).intersection(present)
    if not force and any(path.read_bytes() != copies[path.name] for path in models):
        contents.set_aside(here, present)
        log.info("The copies that were here before are now in %s.", here.earlier)
    for name, content in copies.items():
        files.write(here.path / name, content)
